"""How a self-tuning ranker validates beside a test set that the user supplies. It reads only that set's times."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from recsys_core.data.interactions import UserInteractions
from recsys_core.splitting.base import HoldoutStrategy, Splitter, TrainTestSplit, split_by_time_masks
from recsys_core.splitting.sampling import compute_first_timestamps, has_time_order
from recsys_core.splitting.temporal_splitters import LeaveLastOutSplitter, TimeSplitter

# The fraction of the test users whose test data must follow their training data.
_MIN_LATER_FRACTION = 0.95


@dataclass(frozen=True)
class _LaterTestHoldout(HoldoutStrategy):
    """Rankings are validated as `protocol` would, but on each user's whole last basket where it takes one event."""

    protocol: Splitter

    @property
    def future_fraction(self) -> float:  # type: ignore[override]
        return self.protocol.future_fraction

    @property
    def include_seen(self) -> bool | str:
        return self.protocol.include_seen

    @property
    def fingerprint(self) -> str:
        return super().fingerprint + self.protocol.fingerprint

    def iter_ranking_holdouts(
        self, training: UserInteractions, fraction: float, rng: Generator
    ) -> Iterator[TrainTestSplit]:
        if self.future_fraction or not training.log or training.auxiliary_log:
            return self.protocol.iter_ranking_holdouts(training, fraction, rng)
        sequences, basket_numbers = training.log.sequences, np.cumsum(training.log.mask_basket_starts())
        first_baskets = basket_numbers[sequences.repeat_per_entry(sequences.indptr[:-1])]
        last_baskets = basket_numbers[sequences.repeat_per_entry(sequences.indptr[1:] - 1)]
        mask = (basket_numbers == last_baskets) & (basket_numbers > first_baskets)
        return iter([split_by_time_masks(training, ~mask, mask)])


def infer_holdout_strategy(split: TrainTestSplit, default: Splitter) -> HoldoutStrategy:
    """A later period if the test set follows all training data, and the last basket if it follows each user's."""
    training, test_timestamps = split.training, split.test_timestamps
    if test_timestamps is None or not has_time_order(training):
        return default
    events, timestamps = (
        (training.log.sequences, training.log.timestamps) if training.log else training.merged_interactions
    )
    assert timestamps is not None
    if np.isnan(timestamps).any() or np.isnan(test_timestamps).any():
        return default
    if test_timestamps.min() >= timestamps.max():
        return _LaterTestHoldout(TimeSplitter(default.options))
    first_test_times = compute_first_timestamps(split.test, test_timestamps)
    last_training_times = -compute_first_timestamps(events, -timestamps)
    is_later = (first_test_times >= last_training_times)[first_test_times < math.inf]
    return (
        _LaterTestHoldout(LeaveLastOutSplitter(default.options)) if is_later.mean() >= _MIN_LATER_FRACTION else default
    )
