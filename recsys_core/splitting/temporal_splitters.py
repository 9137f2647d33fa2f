"""Splitters and holdouts that select events or ratings by time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from recsys_core.compute.messages import log_info
from recsys_core.errors import DataError, cite
from recsys_core.parameters.fields import parse_duration
from recsys_core.splitting import base
from recsys_core.splitting.base import HoldoutStrategy, Splitter, TrainTestSplit, create_sampler, drop_events_from

if TYPE_CHECKING:
    from numpy import ndarray as Array
    from numpy.random import Generator

    from recsys_core.data.event_log import EventLog
    from recsys_core.data.interactions import UserInteractions
    from recsys_core.splitting.sampling import PairSampler

# With this many events after the users' first, they do not ascend by chance.
_MIN_SORTED_EVIDENCE = 20
# A served model is validated on this many seconds, if they hold a fraction of the data in this range.
_SERVING_PERIOD, _SERVING_FRACTIONS = 28 * 86_400, (0.03, 0.25)
_TEMPORAL_USER_FRACTION = 1 / 3


class _TemporalSplitter(Splitter):
    """Its one validation split repeats the protocol inside the training data."""

    requires_timestamps = True
    is_stochastic = False

    @property
    def validation_split_count(self) -> int:
        return 1


def _create_ranking_sampler(training: UserInteractions, rng: Generator) -> PairSampler:
    """A sampler of the events of implicit feedback, and otherwise of the pairs of `training.seen`."""
    if training.log or not training.events:
        return base.create_time_sampler(training, rng)
    return create_sampler(*training.merged_interactions, rng)


def _hold_out_for_ranking(training: UserInteractions, mask: Array) -> TrainTestSplit:
    """`mask` is from `_create_ranking_sampler`."""
    if not training.log:
        return base.hold_out_pairs(training, mask)
    return drop_events_from(base.split_by_time_masks(training, ~mask, mask), cutoff=None)


def _hold_out_window(training: UserInteractions, sampler: PairSampler, window_mask: Array) -> TrainTestSplit:
    """One cutoff is closest to the future, but may leave too few users with pairs on both of its sides."""
    start = sampler.require_timestamps()[window_mask].min(initial=math.inf)
    return drop_events_from(_hold_out_for_ranking(training, window_mask), float(start))


class TimeSplitter(_TemporalSplitter):
    """One cutoff for all users: `test_from`, or else the one that holds out `test_period` or `test_size`."""

    name = "time"
    description = "by time"
    future_fraction = 1.0

    def get_params(self) -> dict[str, Any]:
        params = {name: value for name in ("test_from", "test_period") if (value := getattr(self.options, name))}
        return params or super().get_params()

    def split_interactions(self, data: UserInteractions, rng: Generator, fold_index: int) -> TrainTestSplit:
        sampler = self.create_sampler(data, rng)
        bounds = self._compute_window_bounds(sampler)
        return self._split_at(data, sampler, bounds[fold_index], bounds[fold_index + 1], self.cite_params())

    def split_training(self, training: UserInteractions, rng: Generator, index: int) -> TrainTestSplit:
        sampler = self.create_sampler(training, rng)
        start = self._find_latest_windows(sampler, window_count=1)[0]
        return self._split_at(training, sampler, start, math.inf, f"The validation split of {self.cite_params()}")

    def _compute_window_bounds(self, sampler: PairSampler) -> list[float]:
        """The start of each of the `fold_count` test windows, and then the end of the last."""
        from recsys_core.splitting.cutoffs import resolve_cutoff

        options, window_count = self.options, self.fold_count
        if not options.test_from:
            return [*self._find_latest_windows(sampler, window_count), math.inf]
        timestamps = sampler.require_timestamps()
        start = resolve_cutoff(options.test_from, options.numeric_time_unit, timestamps)
        if options.test_period:
            return [start + index * self._get_period(sampler) for index in range(window_count + 1)]
        step = max(timestamps.max() - start, 0) / window_count
        return [*(start + index * step for index in range(window_count)), math.inf]

    def _find_latest_windows(self, sampler: PairSampler, window_count: int) -> list[float]:
        """The starts of consecutive windows, of which the last ends with the data."""
        if self.options.test_period:
            end, period = sampler.require_timestamps().max(), self._get_period(sampler)
            return [math.nextafter(end - count * period, math.inf) for count in range(window_count, 0, -1)]
        fraction = self.options.test_size / self.fold_count
        return [sampler.find_cutoff(count * fraction) for count in range(window_count, 0, -1)]

    def _get_period(self, sampler: PairSampler) -> float:
        from recsys_core.splitting.cutoffs import check_has_dates

        assert self.options.test_period is not None
        period, has_unit = parse_duration(self.options.test_period)
        if has_unit and self.options.numeric_time_unit == "auto":
            check_has_dates(sampler.require_timestamps(), cite("test_period", self.options.test_period))
        return period

    def _split_at(
        self, data: UserInteractions, sampler: PairSampler, start: float, stop: float, cited_params: str
    ) -> TrainTestSplit:
        from recsys_core.data.time_units import describe_range

        timestamps = sampler.require_timestamps()
        is_training = timestamps < start
        split = base.split_by_time_masks(data, is_training, ~is_training & (timestamps < stop))
        try:
            base.check_split(split, cited_params)
        except DataError as error:
            raise DataError(f"{error.template} The times are {describe_range(timestamps)}.") from None
        return drop_events_from(split, start)

    def select_protocol_holdout(self, sampler: PairSampler, fraction: float) -> Array | None:
        """The latest `test_period`, unless that is most of the data; or else the latest `fraction`."""
        if self.options.test_period:
            mask = sampler.require_timestamps() >= self._find_latest_windows(sampler, window_count=1)[0]
            if mask.mean() < 0.5:
                return mask
        return sampler.select_latest(fraction)

    def iter_ranking_holdouts(
        self, training: UserInteractions, fraction: float, rng: Generator
    ) -> Iterator[TrainTestSplit]:
        sampler = _create_ranking_sampler(training, rng)
        mask = self.select_protocol_holdout(sampler, fraction)
        assert mask is not None
        yield _hold_out_window(training, sampler, mask)
        yield _hold_out_for_ranking(training, sampler.select_latest_per_user(fraction))


class RollingSplitter(TimeSplitter):
    """`folds` consecutive test windows. Each is predicted from everything before it."""

    name = "rolling"
    description = "consecutive windows"
    has_ordered_folds = True

    def get_params(self) -> dict[str, Any]:
        return super().get_params() | {"folds": self.options.folds}

    @property
    def fold_count(self) -> int:
        return self.options.folds


class LeaveLastOutSplitter(_TemporalSplitter):
    name = "last"
    description = "the last event of each user"

    def get_params(self) -> dict[str, Any]:
        return {}

    def split_interactions(self, data: UserInteractions, rng: Generator, fold_index: int) -> TrainTestSplit:
        if data.log and data.log.timestamps is None and not data.auxiliary_log:
            data = data.with_log(_order_by_row(data))
        return super().split_interactions(data, rng, fold_index)

    def split_training(self, training: UserInteractions, rng: Generator, index: int) -> TrainTestSplit:
        mask = self.create_sampler(training, rng).select_last_per_user()
        return self.apply_mask(training, mask, f"The validation split of {self.cite_params()}")

    def select_test_pairs(self, sampler: PairSampler, fold_index: int) -> Array:
        sampler.require_timestamps()
        return sampler.select_last_per_user()

    def drop_leaking_events(self, split: TrainTestSplit) -> TrainTestSplit:
        return drop_events_from(split, cutoff=None)

    def select_protocol_holdout(self, sampler: PairSampler, fraction: float) -> Array | None:
        return sampler.select_last_per_user()

    def iter_ranking_holdouts(
        self, training: UserInteractions, fraction: float, rng: Generator
    ) -> Iterator[TrainTestSplit]:
        yield _hold_out_for_ranking(training, _create_ranking_sampler(training, rng).select_last_per_user())


def _order_by_row(data: UserInteractions) -> EventLog:
    """The log with positions as its times. Raises `DataError` if its rows are merely sorted by item."""
    assert data.log is not None
    keys = data.log.sequences.get_flat_indices()
    if len(data.ratings) >= data.ratings.row_count + _MIN_SORTED_EVIDENCE and (keys[1:] >= keys[:-1]).all():
        raise DataError(
            f"{cite('split', 'last')} needs timestamps or rows in time order, and this data is sorted by item. "
            f"Name the timestamps with {cite('time_column')}."
        )
    log_info("The events have no timestamps, so each user's last row is taken as the last event.")
    return replace(data.log, timestamps=data.log.compute_positions())


@dataclass(frozen=True)
class ServingHoldout(HoldoutStrategy):
    """For a model that will be served. Where times order the histories, it validates rankings on the latest period.

    With `protocol`, which is a splitter that the user named, it validates as that splitter does.
    """

    protocol: Splitter | None = None

    future_fraction = 1.0
    is_for_serving = True

    @property
    def fingerprint(self) -> str:
        return super().fingerprint + (self.protocol.fingerprint if self.protocol else "")

    def select_protocol_holdout(self, sampler: PairSampler, fraction: float) -> Array | None:
        return self.protocol.select_protocol_holdout(sampler, fraction) if self.protocol else None

    def iter_ranking_holdouts(
        self, training: UserInteractions, fraction: float, rng: Generator
    ) -> Iterator[TrainTestSplit]:
        from recsys_core.data.time_units import are_positions
        from recsys_core.splitting.sampling import has_time_order

        if self.protocol or not has_time_order(training):
            yield from (self.protocol or HoldoutStrategy()).iter_ranking_holdouts(training, fraction, rng)
            return
        sampler = _create_ranking_sampler(training, rng)
        timestamps = sampler.require_timestamps()
        if not are_positions(timestamps):  # Positions may not be comparable between users.
            mask = timestamps > timestamps.max() - _SERVING_PERIOD
            is_usual_size = _SERVING_FRACTIONS[0] <= mask.mean() <= _SERVING_FRACTIONS[1]
            yield _hold_out_window(training, sampler, mask if is_usual_size else sampler.select_latest(fraction))
        if training.log:
            yield _hold_out_for_ranking(training, sampler.select_latest_per_user(fraction))
        else:  # The order of ratings says less of what comes next, so most users' pairs are held out at random.
            yield base.hold_out_pairs(training, sampler.sample_latest_or_random(fraction, _TEMPORAL_USER_FRACTION))
