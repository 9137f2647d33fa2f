"""A minimal model: each item's mean rating, shrunk towards the global mean.

ursim compare --dataset demo --models baseline,examples/item_mean.py:ItemMean --damping 0,5,50
"""

import numpy as np


class ItemMean:
    """prediction = mean + sum (r - mean) / (count + damping), over the item's ratings"""

    cache_inputs = ()  # It reads no files, so its results may be cached.

    def __init__(self, damping: float = 5.0) -> None:
        self.damping = damping

    def fit(self, data) -> None:
        ratings = data.ratings
        self.mean = ratings.data.mean()
        counts = np.bincount(ratings.indices, minlength=ratings.shape[1])
        sums = np.bincount(ratings.indices, ratings.data - self.mean, minlength=ratings.shape[1])
        self.offsets = sums / np.maximum(counts + self.damping, 1)

    def predict(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self.mean + self.offsets[items]

    def explain(self, user: int, item: int) -> dict[str, float]:
        return {"mean": self.mean, "item offset": self.offsets[item]}
