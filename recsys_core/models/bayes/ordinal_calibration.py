"""The probability of each level k of a discrete rating scale, such as stars.

    P(k) is proportional to exp(g_1 ln N_ui(k) + g_2 ln h_u(k) + g_3 ln N_u(k) + b_k)

N_ui(k) is the mass of the pair's predictive Gaussian that lies nearest to level k. h_u is the user's smoothed histogram
of levels, and N_u is a Gaussian with the mean and variance of h_u. So the terms in h_u and N_u capture how the user
uses the scale, such as never giving half stars. g and b maximise the penalised likelihood of the validation ratings.
"""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from numpy import ndarray as Array
from scipy.special import ndtr, softmax

from recsys_core.data.sparse import CsrMatrix
from recsys_core.models.base import find_nearest_levels
from recsys_core.models.common.softmax_regression import SoftmaxExamples, fit_softmax_regression
from recsys_core.storage.records import Stored
from recsys_core.storage.validation import check_shape

_MAX_LEVEL_COUNT = 21
_MIN_RATINGS_PER_LEVEL = 10
# A user's histogram is smoothed with this many pseudo-counts from the global one.
_PSEUDO_COUNT = 5
_MIN_PROBABILITY = 1e-4
_TERM_COUNT = 3
_PENALTY = 2.0


@dataclass(frozen=True, eq=False)
class OrdinalCalibration:
    """Its methods take each user's `ratings`, the query `pairs`, and each pair's predictive mean and deviation."""

    levels: Annotated[Array, Stored("values")]  # Ascending.
    frequencies: Annotated[Array, Stored("shares")]  # The global histogram of the levels, with a sum of 1.
    coefficients: Annotated[Array, Stored("gains")]  # g, and then b.

    @staticmethod
    def from_ratings(ratings: CsrMatrix) -> OrdinalCalibration | None:
        """An uncalibrated instance, for which P = N_ui. None if the scale is continuous."""
        if len(np.unique(ratings.data[:1000])) > _MAX_LEVEL_COUNT:  # Avoids the full sort for most continuous scales.
            return None
        levels, counts = np.unique(ratings.data, return_counts=True)
        if len(levels) > min(_MAX_LEVEL_COUNT, len(ratings) / _MIN_RATINGS_PER_LEVEL):
            return None
        return OrdinalCalibration(levels, counts / len(ratings), np.eye(_TERM_COUNT + len(levels))[0])

    def calibrate(self, ratings: CsrMatrix, pairs: CsrMatrix, means: Array, deviations: Array) -> OrdinalCalibration:
        """Fits the coefficients to the validation ratings in `pairs`, with a slight penalty on changing them."""
        one_hot = np.eye(len(self.levels), dtype=np.float32)
        terms = self._compute_terms(ratings, pairs, means, deviations)
        level_indicators = np.broadcast_to(one_hot, (len(pairs), *one_hot.shape))
        inputs = np.concatenate([terms, level_indicators], axis=2, dtype=np.float32)
        targets = one_hot[find_nearest_levels(self.levels, pairs.data)]
        examples = SoftmaxExamples(inputs, targets, np.ones(targets.shape, bool))
        penalties = np.full(len(self.coefficients), _PENALTY)
        return replace(self, coefficients=fit_softmax_regression([examples], penalties, self.coefficients))

    def predict_probabilities(self, ratings: CsrMatrix, pairs: CsrMatrix, means: Array, deviations: Array) -> Array:
        """Shape (pair_count, level_count)."""
        term_coefficients, intercepts = np.split(self.coefficients, [_TERM_COUNT])
        logits = self._compute_terms(ratings, pairs, means, deviations) @ term_coefficients + intercepts
        return np.asarray(softmax(logits, axis=1), np.float32)

    def _compute_terms(self, ratings: CsrMatrix, pairs: CsrMatrix, means: Array, deviations: Array) -> Array:
        """Shape (pair_count, level_count, `_TERM_COUNT`)."""
        level_count = len(self.levels)
        bins = ratings.get_row_indices() * np.int64(level_count) + find_nearest_levels(self.levels, ratings.data)
        counts = np.bincount(bins, minlength=ratings.row_count * level_count).reshape(-1, level_count)
        histograms = (counts + _PSEUDO_COUNT * self.frequencies) / (ratings.nnz_per_row[:, None] + _PSEUDO_COUNT)
        user_means = histograms @ self.levels
        user_deviations = np.sqrt((histograms * np.square(self.levels - user_means[:, None])).sum(axis=1))
        user_terms = np.log([histograms, self._compute_gaussian_masses(user_means, user_deviations)])
        pair_terms = np.log(self._compute_gaussian_masses(means, deviations))
        return np.stack([pair_terms, *user_terms[:, pairs.get_row_indices()]], axis=2)

    def _compute_gaussian_masses(self, means: Array, deviations: Array) -> Array:
        midpoints = (self.levels[1:] + self.levels[:-1]) / 2
        cumulative = ndtr((midpoints - means[:, None]) / deviations[:, None])
        return np.asarray(np.diff(cumulative, axis=1, prepend=0, append=1) + _MIN_PROBABILITY)

    def validate(self) -> None:
        level_count = self.levels.size
        check_shape("levels", self.levels, (level_count,))
        check_shape("frequencies", self.frequencies, (level_count,))
        check_shape("coefficients", self.coefficients, (_TERM_COUNT + level_count,))
