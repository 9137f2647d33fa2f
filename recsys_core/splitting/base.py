"""The splitter interface. Configs import it, so NumPy is imported only inside the methods that need it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

from recsys_core.errors import DataError, cite

if TYPE_CHECKING:
    from numpy import ndarray as Array
    from numpy.random import Generator

    from recsys_core.data.dataset import Dataset
    from recsys_core.data.event_log import EventLog
    from recsys_core.data.interactions import UserInteractions
    from recsys_core.data.sparse import CsrMatrix
    from recsys_core.parameters.plugin_code import PluginCode
    from recsys_core.splitting.options import SplitSettings
    from recsys_core.splitting.sampling import PairSampler


@dataclass(frozen=True, eq=False)
class TrainTestSplit:
    """Every matrix has the dataset's shape, (users, items).

    Args:
        training: What a model is fitted on.
        test: The ratings that it is scored on.
        test_timestamps: Shape (test ratings,), if the data has timestamps.
        fold_in: The test users' histories, if they are absent from `training` and given to the fitted model.
        test_log: For implicit feedback, the events whose positive pairs are `test`.
        test_start: The cutoff, if all users have the same one.
    """

    training: UserInteractions
    test: CsrMatrix
    test_timestamps: Array | None = None
    fold_in: UserInteractions | None = None
    test_log: EventLog | None = None
    test_start: float | None = None

    @staticmethod
    def from_sides(training: UserInteractions, test: UserInteractions) -> TrainTestSplit:
        return TrainTestSplit(training, test.ratings, test.timestamps, test_log=test.log)


class HoldoutStrategy:
    """How a model that tunes itself holds out a part of its training data. By default, it holds out random pairs."""

    # Whether the pairs to be predicted are selected by time. Events are then split before they are aggregated.
    requires_timestamps = False
    # The fraction of the pairs to be predicted that are taken to be later than all the training data.
    future_fraction: ClassVar[float] = 0.0
    # Whether the model is trained to be served rather than evaluated.
    is_for_serving: ClassVar[bool] = False

    @property
    def fingerprint(self) -> str:
        """Identifies the holdouts in the key of a cached stage."""
        return type(self).__qualname__

    @property
    def include_seen(self) -> bool | str:
        """Which of a user's earlier items may be ranked. See `get_excluded_pairs`."""
        return False

    def sample_rating_holdout(self, training: UserInteractions, fraction: float, rng: Generator) -> Array:
        """Returns a mask over `training.ratings` of about `fraction` of them, for validating predicted ratings."""
        sampler = create_sampler(training.ratings, training.timestamps, rng, training.row_numbers)
        mask = self.select_protocol_holdout(sampler, fraction)
        return mask if mask is not None and mask.any() and not mask.all() else sampler.sample_pairs(fraction)

    def select_protocol_holdout(self, sampler: PairSampler, fraction: float) -> Array | None:
        """A mask that imitates the test set, or None if random pairs do."""
        return None

    def iter_ranking_holdouts(
        self, training: UserInteractions, fraction: float, rng: Generator
    ) -> Iterator[TrainTestSplit]:
        """Yields splits that hold out about `fraction` of `training.seen`, for validating rankings.

        The preferred split comes first. A model takes the next one if a split leaves it too few validation users.
        A held-out pair that has only auxiliary events has the value NaN.
        """
        yield hold_out_pairs(training, create_sampler(training.seen, None, rng).sample_pairs(fraction))


@dataclass(frozen=True)
class Splitter(HoldoutStrategy):
    """Divides a dataset into training and test data, and the training data into validation splits.

    A subclass sets `name` and `description`, and is listed in `registry.SPLITTERS`. It implements `select_test_pairs`,
    or `split_interactions` if a mask of test pairs cannot express its split.
    """

    # The value of the setting `split`.
    name: ClassVar[str]
    # Follows "Split:" in a report.
    description: ClassVar[str]
    # Whether another seed gives another test set. If not, the setting `repeats` changes only the models' seeds.
    is_stochastic = True
    # Whether each fold's test data is later than the first fold's training data, on which all folds can then be tuned.
    has_ordered_folds: ClassVar[bool] = False

    options: SplitSettings

    def get_params(self) -> dict[str, Any]:
        """The options that it reads, apart from `seed` and `repeats`. They are result columns and enter `cache_key`."""
        return {"test_size": self.options.test_size}

    @property
    def include_seen(self) -> bool | str:
        return self.options.include_seen

    @property
    def fingerprint(self) -> str:
        return repr((type(self).__qualname__, self.options.test_period, self.include_seen))

    def list_plugins(self) -> list[PluginCode]:
        return []

    @property
    def cache_key(self) -> tuple[Any, ...]:
        """With the dataset and the split's index, this determines the split."""
        plugin_keys = [code.cache_key for code in self.list_plugins()]
        return self.name, *self.get_params().items(), self.options.seed, self.include_seen, *plugin_keys

    @property
    def fold_count(self) -> int:
        """The number of test sets in one repeat."""
        return 1

    @property
    def split_count(self) -> int:
        return self.fold_count * self.options.repeats

    @property
    def validation_split_count(self) -> int:
        return self.options.folds

    def split(self, dataset: Dataset, split_index: int) -> TrainTestSplit:
        """Returns one split. If `dataset` has its own test set, that is used.

        Args:
            dataset: Its ratings are split. Events beside the ratings are never tested on.
            split_index: In range(split_count). The folds of one repeat are consecutive.
        """
        from recsys_core.compute.random_streams import RandomStream, create_rng
        from recsys_core.data.interactions import UserInteractions

        data = UserInteractions.from_dataset(dataset)
        if dataset.test is not None:
            fold_in = UserInteractions.from_log(dataset.fold_in_log) if dataset.fold_in_log else None
            return TrainTestSplit(
                data.drop_events_on_pairs(dataset.test), dataset.test, dataset.test_timestamps, fold_in
            )
        repeat, fold_index = divmod(split_index, self.fold_count)
        rng = create_rng(self.options.seed, RandomStream.SPLIT, repeat if self.is_stochastic else 0)
        if self.requires_timestamps and dataset.superseded_ratings:
            data = _add_superseded_ratings(data, dataset.superseded_ratings)
        return self.split_interactions(data, rng, fold_index)

    def validation_splits(self, dataset: Dataset, split_index: int, indices: Iterable[int]) -> Iterator[TrainTestSplit]:
        """Yields splits for tuning, none of which holds the test data of `split(dataset, split_index)`.

        Args:
            dataset: As for `split`.
            split_index: As for `split`.
            indices: Which validation splits to yield, each in range(validation_split_count).
        """
        from recsys_core.compute.random_streams import RandomStream, create_rng

        training = self.split(dataset, split_index).training
        for index in indices:
            yield self.split_training(training, create_rng(self.options.seed, RandomStream.VALIDATION_FOLDS), index)

    def split_interactions(self, data: UserInteractions, rng: Generator, fold_index: int) -> TrainTestSplit:
        """Holds out `select_test_pairs`, and drops the auxiliary events that would reveal them."""
        test_mask = self.select_test_pairs(self.create_sampler(data, rng), fold_index)
        return self.apply_mask(data, test_mask, self.cite_params())

    def create_sampler(self, data: UserInteractions, rng: Generator) -> PairSampler:
        """A sampler of the events if it splits implicit feedback by time, and otherwise of the pairs."""
        return (
            create_time_sampler(data, rng)
            if self.requires_timestamps
            else create_sampler(data.ratings, data.timestamps, rng)
        )

    def apply_mask(self, data: UserInteractions, test_mask: Array, cited_params: str) -> TrainTestSplit:
        """Splits by a mask from `create_sampler`. `cited_params` names the cause if either side is empty."""
        if self.requires_timestamps:
            split = check_split(split_by_time_masks(data, ~test_mask, test_mask), cited_params)
        else:
            split = apply_test_mask(data, test_mask, cited_params)
        return self.drop_leaking_events(split) if split.training.auxiliary_log else split

    def split_training(self, training: UserInteractions, rng: Generator, index: int) -> TrainTestSplit:
        """Returns validation split `index`: by default, a random fold. `rng` has the same state for every `index`."""
        mask = create_sampler(training.ratings, training.timestamps, rng).sample_fold(self.options.folds, index)
        return apply_test_mask(training, mask, cite("folds", self.options.folds))

    def select_test_pairs(self, sampler: PairSampler, fold_index: int) -> Array:
        """Returns a mask of the test entries of `sampler`. `fold_index` is in range(fold_count)."""
        raise NotImplementedError

    def drop_leaking_events(self, split: TrainTestSplit) -> TrainTestSplit:
        """Called if `split.training` has auxiliary events. Unless it splits by time, none is on a test pair."""
        return split

    def cite_params(self) -> str:
        """Names the splitter and its options in a message."""
        params = " and ".join(cite(name, value) for name, value in self.get_params().items())
        return cite("split", self.name) + (params and f" with {params}")


def create_sampler(
    pairs: CsrMatrix,
    timestamps: Array | None,
    rng: Generator,
    row_numbers: Array | None = None,
    is_ordered: bool = False,
) -> PairSampler:
    from recsys_core.splitting.sampling import PairSampler

    return PairSampler(pairs, timestamps, rng, row_numbers, is_ordered)


def create_time_sampler(data: UserInteractions, rng: Generator) -> PairSampler:
    """A sampler of the events of `data.log`, or else of the ratings."""
    if data.log:
        return create_sampler(data.log.sequences, data.log.timestamps, rng, is_ordered=True)
    return create_sampler(data.ratings, data.timestamps, rng, data.row_numbers)


def check_split(split: TrainTestSplit, cited_params: str) -> TrainTestSplit:
    """Returns `split`, or raises `DataError` if a side is empty. `cited_params` names the cause."""
    if not (split.training.ratings and split.test):
        side, pair_count = "training" if split.test else "testing", len(split.training.ratings) + len(split.test)
        raise DataError(
            f"{cited_params} leaves none of the {pair_count:,} pairs for {side}. Use more data or another split."
        )
    return split


def apply_test_mask(data: UserInteractions, test_mask: Array, cited_params: str) -> TrainTestSplit:
    """Moves the pairs in `test_mask`, which has shape (len(data.ratings),), and all their events to the test set."""
    test = replace(data, log=None).filter_ratings(test_mask)
    test = replace(test, log=data.log and data.log.filter_events(data.log.mask_events_on(test.ratings)))
    training = data.filter_ratings(~test_mask).drop_events_on_pairs(test.ratings)
    return check_split(TrainTestSplit.from_sides(training, test), cited_params)


def hold_out_pairs(data: UserInteractions, holdout_mask: Array) -> TrainTestSplit:
    """Holds out the pairs of `data.seen` in `holdout_mask`, with their ratings and all their events."""
    holdout = data.seen.filter_entries(holdout_mask)
    is_training = ~data.ratings.mask_entries_in(holdout) if data.events else ~holdout_mask
    return TrainTestSplit(data.filter_ratings(is_training).drop_events_on_pairs(holdout), holdout)


def split_by_time_masks(data: UserInteractions, training_mask: Array, test_mask: Array) -> TrainTestSplit:
    """The masks are over the events of `data.log` or else the ratings. Each side is aggregated after the split."""

    def select_side(mask: Array) -> UserInteractions:
        if data.log:
            return data.with_log(data.log.filter_events(mask))
        side = data.filter_ratings(mask)
        is_superseded = side.ratings.mask_duplicates()
        return side.filter_ratings(~is_superseded) if is_superseded.any() else side

    return TrainTestSplit.from_sides(select_side(training_mask), select_side(test_mask))


def _add_superseded_ratings(data: UserInteractions, superseded: EventLog) -> UserInteractions:
    """The result has several entries for a pair that was rated again, from the earliest to the latest."""
    import numpy as np

    assert superseded.timestamps is not None
    assert data.timestamps is not None
    ratings, order = superseded.sequences.concatenate_entries(data.ratings)
    timestamps = np.concatenate([superseded.timestamps, data.timestamps])[order]
    row_numbers = None if data.row_numbers is None else np.pad(data.row_numbers, (superseded.event_count, 0))[order]
    return replace(data, ratings=ratings, timestamps=timestamps, row_numbers=row_numbers)


def drop_events_from(split: TrainTestSplit, cutoff: float | None) -> TrainTestSplit:
    """Drops the auxiliary events at or after `cutoff`. With None, each user's cutoff is their first test timestamp."""
    from recsys_core.splitting.sampling import compute_first_timestamps

    def mask_earlier_events(log: EventLog) -> Array:
        # Loading fails if the splitter requires timestamps and the auxiliary events have none.
        assert log.timestamps is not None
        if cutoff is not None:
            return log.timestamps < cutoff
        test, test_timestamps = (
            (split.test_log.sequences, split.test_log.timestamps)
            if split.test_log
            else (split.test, split.test_timestamps)
        )
        assert test_timestamps is not None
        return log.timestamps < log.sequences.repeat_per_entry(compute_first_timestamps(test, test_timestamps))

    return replace(split, training=split.training.filter_auxiliary_events(mask_earlier_events), test_start=cutoff)
