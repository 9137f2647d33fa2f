"""A correction from the time of a rating: ratings within a session are correlated, and users drift.

At each of several time scales s, from the data's shortest gaps to its longest, the user's rating j has the weight
k_j = exp(-|t - t_j| / s). Let n = sum k, e be the residuals, and d a prediction minus the user's mean prediction:

    local bias     sum k e / (n + 4)            how far the ratings at that time exceeded their predictions
    local quality  sum k d / (n + 4)            how good the items were that the user rated at that time
    density        d_ui n / (n + 4)             whether an item's quality matters less among many ratings
    local slope    (d_ui - mean_k d) * slope    the slope is that of e on d: how sharply the user discriminated then

Each term decays to 0 far from the user's ratings, and none depends on the unit of time.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.jit import inline_kernel, kernel
from recsys_core.compute.simd import get_row_range
from recsys_core.data.sparse import CsrArrays, CsrMatrix
from recsys_core.data.time_order import argsort_by_time
from recsys_core.storage.records import Stored
from recsys_core.storage.validation import check_condition, check_shape

_SCALE_COUNT, _EFFECT_COUNT = 8, 4
_TERM_COUNT = _EFFECT_COUNT * _SCALE_COUNT
# The effect that each term belongs to.
TERM_GROUPS = np.repeat(np.arange(_EFFECT_COUNT), _SCALE_COUNT)
# The weighted sums of 1, e, d, d e and d^2.
_MOMENT_COUNT = 5
_DAMPING, _SLOPE_DAMPING = 4.0, 3.0


@dataclass(frozen=True, eq=False)
class TemporalEffects:
    time_scales: Annotated[Array, Stored("spans")]
    # (term_count, output_count), by effect and then by time scale. A fitted model has one output.
    coefficients: Annotated[Array, Stored("gains")]

    @staticmethod
    def from_timestamps(ratings: CsrMatrix, timestamps: Array) -> TemporalEffects | None:
        """An instance with one output for each term. None if no user has ratings at two different times."""
        sorted_times = timestamps[argsort_by_time(ratings, timestamps)]
        gaps = np.diff(sorted_times)[np.diff(ratings.get_row_indices()) == 0]
        if not gaps.any():
            return None
        has_ratings = ratings.nnz_per_row > 0
        durations = sorted_times[ratings.indptr[1:][has_ratings] - 1] - sorted_times[ratings.indptr[:-1][has_ratings]]
        shortest, longest = np.quantile(gaps[gaps > 0], 0.02) / 2, np.quantile(durations[durations > 0], 0.9)
        return TemporalEffects(np.geomspace(shortest, longest, _SCALE_COUNT), np.eye(_TERM_COUNT, dtype=np.float32))

    def predict(
        self, ratings: CsrMatrix, residuals: Array, timestamps: Array, pairs: CsrMatrix, pair_timestamps: Array
    ) -> Array:
        """The corrections, of shape (pair_count, output_count).

        Args:
            ratings: The users' standardised ratings.
            residuals: One for each of `ratings`.
            timestamps: One for each of `ratings`.
            pairs: The query pairs of the same users, with their low-rank predictions as values.
            pair_timestamps: One for each of `pairs`.
        """
        order = argsort_by_time(ratings, timestamps)
        history = timestamps[order].astype(np.float64), (ratings.data - residuals)[order], residuals[order]
        query = pairs.arrays, pair_timestamps.astype(np.float64)
        return np.asarray(_compute_corrections(ratings.indptr, *history, *query, self.time_scales, self.coefficients))

    def validate(self) -> None:
        check_shape("time_scales", self.time_scales, (_SCALE_COUNT,))
        check_shape("coefficients", self.coefficients, (_TERM_COUNT, 1))
        check_condition("min(time_scales)", self.time_scales.min(), self.time_scales.min() > 0, "a positive number")


@inline_kernel
def _accumulate_moments(moments: Array, row: int, previous: int, decays: Array, d: float, e: float) -> None:
    for s in range(_SCALE_COUNT):
        for m, value in enumerate((1.0, e, d, d * e, d * d)):
            moments[row, s, m] = decays[s] * moments[previous, s, m] + value


@kernel
def _compute_corrections(
    indptr: Array,
    timestamps: Array,
    predictions: Array,
    residuals: Array,
    pairs: CsrArrays,
    pair_timestamps: Array,
    time_scales: Array,
    coefficients: Array,
) -> Array:
    """k_j is the product of the decays over the gaps in between, so two running sums serve all of a user's pairs."""
    corrections = np.empty((len(pairs.data), coefficients.shape[1]), np.float32)
    moments, terms = np.empty(_MOMENT_COUNT), np.empty(_TERM_COUNT)
    for user in range(len(indptr) - 1):
        start, count = indptr[user], indptr[user + 1] - indptr[user]
        times = timestamps[start : start + count]
        mean_prediction = np.float64(predictions[start : start + count].sum()) / max(count, 1)
        # Row j is for the gap before rating j: the moments as of the rating before the gap, and of the one after it.
        forward = np.zeros((count + 1, _SCALE_COUNT, _MOMENT_COUNT))
        backward, decays = np.zeros_like(forward), np.zeros((count + 1, _SCALE_COUNT))
        for j in range(count):
            for s in range(_SCALE_COUNT if j else 0):
                # A rating without a timestamp has the time +inf, and inf - inf is NaN.
                decays[j, s] = 1.0 if times[j - 1] == times[j] else np.exp((times[j - 1] - times[j]) / time_scales[s])
            d, e = predictions[start + j] - mean_prediction, np.float64(residuals[start + j])
            _accumulate_moments(forward, j + 1, j, decays[j], d, e)
        for j in range(count - 1, -1, -1):
            d, e = predictions[start + j] - mean_prediction, np.float64(residuals[start + j])
            _accumulate_moments(backward, j, j + 1, decays[j + 1], d, e)
        for p in get_row_range(pairs.indptr, user):
            time, d = pair_timestamps[p], pairs.data[p] - mean_prediction
            gap = np.searchsorted(times, time)
            for s in range(_SCALE_COUNT):
                forward_decay = np.exp((times[gap - 1] - time) / time_scales[s]) if gap else 0.0
                backward_decay = np.exp((time - times[gap]) / time_scales[s]) if gap < count else 0.0
                for m in range(_MOMENT_COUNT):
                    moments[m] = forward_decay * forward[gap, s, m] + backward_decay * backward[gap, s, m]
                n, sum_e, sum_d, sum_de, sum_dd = moments[0], moments[1], moments[2], moments[3], moments[4]
                mean_d = sum_d / (n + 1)
                slope = (sum_de - sum_e * mean_d) / (sum_dd - sum_d * mean_d + _SLOPE_DAMPING)
                terms[s] = sum_e / (n + _DAMPING)
                terms[_SCALE_COUNT + s] = sum_d / (n + _DAMPING)
                terms[2 * _SCALE_COUNT + s] = d * n / (n + _DAMPING)
                terms[3 * _SCALE_COUNT + s] = (d - mean_d) * slope
            for output in range(coefficients.shape[1]):
                total = 0.0
                for term in range(_TERM_COUNT):
                    total += terms[term] * coefficients[term, output]
                corrections[p, output] = total
    return corrections
