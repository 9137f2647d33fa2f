"""A similarity and a profile formula, each as one function.

ursim knn --dataset demo --similarity pearson,examples/formulas.py:jaccard --smoothing 0,10
ursim baseline --dataset demo --profile w-biased,examples/formulas.py:favourites
"""

import numpy as np


def jaccard(data, smoothing: float = 0.0) -> np.ndarray:
    """users who rated both / (users who rated either + smoothing), for each pair of items"""
    rated = data.ratings.copy()
    rated.data[:] = 1
    intersection = (rated.T @ rated).toarray()
    union = intersection.diagonal()[:, None] + intersection.diagonal() - intersection
    return intersection / np.maximum(union + smoothing, 1)


def favourites(ratings: np.ndarray, residuals: np.ndarray, features: np.ndarray, count: int = 5) -> np.ndarray:
    """The mean features of the items that the user liked most, minus those of all the user's items."""
    top_indices = np.argsort(-residuals, kind="stable")[:count]
    return features[top_indices].mean(axis=0) - features.mean(axis=0)
