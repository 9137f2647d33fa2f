"""A prior for items that have no interactions, in a blend that is trained for serving.

A validation set cannot distinguish an unpopular item from a newly released one, and treats both as unpopular. So such
an item gets the popularity of a rare item, and rises from there if its title resembles those in the user's history.
"""

import numpy as np
from numpy import ndarray as Array

from recsys_core.models.blend.base_models import BaseModels
from recsys_core.models.blend.item_terms import IS_NEW, POPULARITY, POPULARITY_SQUARED
from recsys_core.models.blend.model_selection import TITLE_MODEL_NAME
from recsys_core.models.blend.weighting import BlendWeights

_POPULARITY_QUANTILE = 0.1
_MIN_TITLE_WEIGHT = 1.0


def apply_cold_start_prior(weights: BlendWeights, models: BaseModels, terms: Array) -> tuple[BlendWeights, Array]:
    """Adjusted copies of `weights`, and of the item `terms` of shape (term_count, item_count)."""
    terms, is_new = terms.copy(), terms[IS_NEW] > 0
    popularity = np.quantile(terms[POPULARITY, ~is_new], _POPULARITY_QUANTILE)
    terms[POPULARITY, is_new], terms[POPULARITY_SQUARED, is_new] = popularity, popularity**2
    weights = BlendWeights(weights.model_coefficients.copy(), weights.term_coefficients.copy())
    weights.term_coefficients[IS_NEW] = 0
    for model, coefficients in zip(models.all, weights.model_coefficients):
        if model.name == TITLE_MODEL_NAME:
            a, b, c = coefficients
            coefficients[2] = max(c, _MIN_TITLE_WEIGHT - a - b * popularity)
    return weights, terms
