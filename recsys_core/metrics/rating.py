"""Predicted ratings with their errors: the input of rating metrics."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.jit import kernel
from recsys_core.metrics.aggregation import MetricInput
from recsys_core.metrics.base import STRATUM_COUNT, InputKind, UserSums


@dataclass(frozen=True, eq=False, kw_only=True)
class Predictions(MetricInput):
    """A row for each test rating.

    Args:
        items: Shape (rows,), item indices.
        ratings: Shape (rows,), the true ratings.
        predictions: Shape (rows,), clipped to the rating scale.
        is_cold_user: Shape (users,), whether the model was given no rating of the user's.
        item_strata: Shape (items,), each item's popularity stratum in range(STRATUM_COUNT).
    """

    input_kind = InputKind.PREDICTIONS
    row_fields = "items", "ratings", "predictions"

    items: Array
    ratings: Array
    predictions: Array
    is_cold_user: Array
    item_strata: Array

    @cached_property
    def _error_sums(self) -> Array:
        sums = np.zeros((len(self.is_cold_user), STRATUM_COUNT, 3))
        _sum_errors(self.users, self.items, self.ratings, self.predictions, self.item_strata, sums)
        return sums

    @property
    def squared_errors(self) -> UserSums:
        """Shape (users, item strata)."""
        return UserSums(self._error_sums[..., 0], self._error_sums[..., 1])

    @property
    def absolute_errors(self) -> UserSums:
        """Shape (users, item strata)."""
        return UserSums(self._error_sums[..., 0], self._error_sums[..., 2])


@dataclass(frozen=True, eq=False, kw_only=True)
class RatingProbabilities(MetricInput):
    """A row for each test rating, from a model that gives each level of the rating scale a probability.

    Args:
        ratings: Shape (rows,), the true ratings.
        probabilities: Shape (rows, levels).
        true_probabilities: Shape (rows,), the probability of the level that is nearest to the true rating.
        median_ratings: Shape (rows,), the median of each row's distribution.
        levels: Shape (levels,), ascending.
    """

    input_kind = InputKind.PROBABILITIES
    row_fields = "ratings", "probabilities", "true_probabilities", "median_ratings"

    ratings: Array
    probabilities: Array
    true_probabilities: Array
    median_ratings: Array
    levels: Array


@kernel
def _sum_errors(users: Array, items: Array, ratings: Array, predictions: Array, strata: Array, sums: Array) -> None:
    """Adds each row's count, squared error and absolute error to sums[user, strata[item]]."""
    for row in range(len(users)):
        user, stratum = users[row], strata[items[row]]
        error = np.float64(predictions[row]) - ratings[row]
        sums[user, stratum, 0] += 1
        sums[user, stratum, 1] += error * error
        sums[user, stratum, 2] += abs(error)
