"""The weightings of a history. Each gives a weight x to every item of a user. Model files store their names.

seen       1
chosen     0 for a disliked item, which is one rated below `dislike_threshold`, and otherwise 1
liked      the same, but 1/2 for a rating below `like_threshold` or for an event
opinion    the rating minus the user's mean, in rating units; for events and counts, the same of ln(1 + weight)
recent     chosen * 0.9^r, where the recency rank r counts the user's later items
latest     chosen * 0.5^r
last       chosen * 0.1^r
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np
from numpy import ndarray as Array

from recsys_core.data.interactions import UserInteractions
from recsys_core.data.sparse import CsrMatrix
from recsys_core.models.blend import kernels
from recsys_core.models.blend.attributions import MAX_RECENCY_RANK, LeaveOneOutWeights
from recsys_core.models.training_set import TrainingSet
from recsys_core.storage.records import Stored

_DECAYS = {"recent": 0.9, "latest": 0.5, "last": 0.1}
WEIGHTING_NAMES = ("seen", "chosen", "liked", "opinion", *_DECAYS)
# Shrinks a user's mean towards the global mean, so that a single rating already has a nonzero opinion weight.
_PSEUDO_COUNT = 3


@dataclass(frozen=True)
class RatingStatistics:
    """Rating thresholds and mean strength, computed from the training set."""

    # True for events, and for counts that were given as ratings.
    is_count_data: Annotated[bool, Stored("are_events")]
    dislike_threshold: Annotated[float, Stored("middle")]
    like_threshold: Annotated[float, Stored("least_liked")]
    rating_unit: Annotated[float, Stored("star")]
    mean_strength: Annotated[float, Stored("mean_strength")]

    @staticmethod
    def from_training_set(training: TrainingSet) -> RatingStatistics:
        scale = training.scale
        is_count_data = training.is_implicit or scale.levels.is_count_data
        thresholds = 0.0 if training.is_implicit else scale.levels.dislike_threshold, training.relevance_threshold
        uncentred = RatingStatistics(is_count_data, *thresholds, scale.rating_unit, mean_strength=0.0)
        strengths = uncentred.compute_strengths(training.ratings.data)
        return replace(uncentred, mean_strength=float(strengths.mean(dtype=np.float64)))

    def compute_strengths(self, values: Array) -> Array:
        """ln(1 + count), or the rating in rating units; minus `mean_strength`. Clipping bounds outliers."""
        if self.is_count_data:
            strengths = np.log1p(np.maximum(values, 0))
        else:
            offset = np.float32(self.like_threshold / self.rating_unit)
            strengths = np.clip(values / np.float32(self.rating_unit) - offset, -8, 8)
        return np.asarray(strengths - np.float32(self.mean_strength))


class HistoryWeights:
    """Maps each weighting's name to a matrix with the entries of `seen`, which is computed on first use."""

    def __init__(self, histories: UserInteractions, statistics: RatingStatistics) -> None:
        self.seen, self._timestamps = histories.merged_interactions
        self._histories = histories
        self._statistics, self._matrices = statistics, dict[str, CsrMatrix]()

    def __getitem__(self, weighting: str) -> CsrMatrix:
        if weighting not in self._matrices:
            self._matrices[weighting] = self.seen.with_data(self._compute_weights(weighting))
        return self._matrices[weighting]

    def _compute_weights(self, weighting: str) -> Array:
        ratings, statistics = self.seen.data, self._statistics
        if weighting == "seen":
            return np.ones(len(ratings), np.float32)
        if weighting == "opinion":
            return self._centred_strengths[0]
        binary = np.where(ratings < np.float32(statistics.dislike_threshold), np.float32(0), np.float32(1))
        if weighting == "liked":
            return np.where(ratings >= np.float32(statistics.like_threshold), binary, binary / 2)
        if weighting == "chosen":
            return binary
        # The floor avoids subnormal numbers in the products, which are slow.
        decays = np.maximum(_DECAYS[weighting] ** np.arange(MAX_RECENCY_RANK + 1), 1e-9)
        return np.asarray(binary * decays[self._recency_ranks])

    @cached_property
    def _centred_strengths(self) -> tuple[Array, Array]:
        """The opinion weights, and the fall in the user's mean without each item."""
        return kernels.centre_rows(self.seen.indptr, self._statistics.compute_strengths(self.seen.data), _PSEUDO_COUNT)

    @cached_property
    def _recency_ranks(self) -> Array:
        """Without timestamps, all of a user's items are equally recent."""
        if self._timestamps is None:
            return np.zeros(len(self.seen), np.int64)
        ranks: Array = kernels.count_later_entries(self.seen.indptr, self._get_latest_times(self._timestamps))
        return np.minimum(ranks, MAX_RECENCY_RANK)

    def _get_latest_times(self, first_times: Array) -> Array:
        """The time of each pair's latest event."""
        times, histories = np.array(first_times, np.float64), self._histories
        if (histories.log or histories.auxiliary_log) and (log := histories.positive_log).timestamps is not None:
            times[np.searchsorted(self.seen.get_flat_indices(), log.sequences.get_flat_indices())] = log.timestamps
        return times

    def get_leave_one_out_weights(self, weighting: str) -> LeaveOneOutWeights:
        shifts = self._centred_strengths[1] if weighting == "opinion" else np.zeros(len(self.seen), np.float32)
        boost = 1 / _DECAYS[weighting] - 1 if weighting in _DECAYS else 0.0
        return LeaveOneOutWeights(self[weighting].data, shifts, ~np.isnan(self.seen.data), self._recency_ranks, boost)
