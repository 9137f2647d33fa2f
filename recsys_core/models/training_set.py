"""The input of `Model.fit`."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from recsys_core.compute.random_streams import RandomStream, create_rng
from recsys_core.data.dataset import Dataset
from recsys_core.data.exclusions import get_excluded_pairs
from recsys_core.data.features import FeatureMatrix
from recsys_core.data.interactions import UserInteractions
from recsys_core.data.rating_scale import RatingScale
from recsys_core.data.sparse import CsrMatrix, take_optional
from recsys_core.errors import NotApplicableError, cite
from recsys_core.metrics.ranking import MIN_VALIDATION_USERS
from recsys_core.models.config import Capability, ResultSource
from recsys_core.splitting.base import HoldoutStrategy
from recsys_core.storage.files import compute_digest
from recsys_core.storage.npz import compute_fingerprint
from recsys_core.storage.stages import cache_stage

_VALIDATION_FRACTION = 0.1


class TrainingOptions(Protocol):
    """The options of a run that a training set depends on."""

    @property
    def scale(self) -> tuple[float, float] | None: ...
    @property
    def seed(self) -> int: ...
    @property
    def splitter(self) -> HoldoutStrategy: ...


@dataclass(frozen=True, eq=False)
class TrainingSet(UserInteractions):
    """The training interactions, of shape (user_count, item_count), and their context.

    Attributes:
        scale: The bounds, unit and levels of the ratings.
        features: Item features, of shape (item_count, feature_count).
        seed: The seed of the model's random streams.
        memory: The memory limit in bytes, or None for the system's limit.
        user_ids: The raw id of each row.
        item_ids: The raw id of each column.
        is_implicit: Whether `ratings` holds summed event weights (implicit feedback).
        titles: The title of each item.
        splitter: Selects the validation data of a model that tunes itself.
    """

    scale: RatingScale
    features: FeatureMatrix | None = None
    seed: int = 0
    memory: int | None = None
    user_ids: list[str] = field(default_factory=list)
    item_ids: list[str] = field(default_factory=list)
    is_implicit: bool = False
    titles: list[str] = field(default_factory=list)
    splitter: HoldoutStrategy = field(default_factory=HoldoutStrategy)

    @staticmethod
    def from_split(
        dataset: Dataset, train: UserInteractions, options: TrainingOptions, memory: int | None
    ) -> TrainingSet:
        """`train` is the training part of `dataset`."""
        return TrainingSet(
            **train.fill_missing_timestamps().get_interaction_fields(),
            scale=dataset.compute_scale(train.ratings, options.scale),
            features=dataset.features,
            seed=options.seed,
            memory=memory,
            user_ids=dataset.user_ids,
            item_ids=dataset.item_ids,
            is_implicit=dataset.is_implicit,
            titles=dataset.titles,
            splitter=options.splitter,
        )

    @cached_property
    def fingerprint(self) -> str:
        tables = self.ratings, self.events, self.features, self.user_features, self.log, self.auxiliary_log
        table_fingerprints = [None if table is None else table.fingerprint for table in tables]
        timestamp_arrays = self.timestamps, self.event_timestamps, self.row_numbers
        times = [None if array is None else compute_fingerprint(array) for array in timestamp_arrays]
        ids = compute_digest("\0".join(self.user_ids), "\0".join(self.item_ids))
        return compute_digest(table_fingerprints, self.scale, self.seed, times, ids, self.splitter.fingerprint)

    @cached_property
    def mean(self) -> float:
        return float(self.ratings.data.mean(dtype=np.float64))

    @property
    def relevance_threshold(self) -> float:
        """The lowest rating that counts as relevant. Every event is relevant."""
        return 0.0 if self.is_implicit else self.scale.levels.like_threshold

    def check_supported(self, config: ResultSource) -> None:
        if self.is_implicit and Capability.LEARN_FROM_EVENTS not in config.capabilities:
            raise NotApplicableError(
                f"{config.name} learns from ratings, and this data has only events. "
                "Choose a model that ranks, such as ease."
            )

    def require_item_features(self, purpose: str) -> FeatureMatrix:
        if self.features is None:
            raise NotApplicableError(f"{purpose} needs item features, and this data has none. Give {cite('features')}.")
        return self.features

    def split_validation(self) -> tuple[TrainingSet, CsrMatrix]:
        """A training set, and a validation set of about 10% of the ratings that the splitter selects."""
        holdout = _compute_holdout(self)
        timestamps = take_optional(self.timestamps, ~holdout.validation_mask)
        row_numbers = take_optional(self.row_numbers, ~holdout.validation_mask)
        training = replace(self, ratings=holdout.train, timestamps=timestamps, row_numbers=row_numbers, log=None)
        return training.drop_events_on_pairs(holdout.validation), holdout.validation

    def split_ranking_validation(self, fraction: float, rng: np.random.Generator) -> RankingValidation:
        """From the first of the splitter's ranking holdouts that has enough users, or else from its last."""
        for split in self.splitter.iter_ranking_holdouts(self, fraction, rng):
            training, holdout = replace(self, **split.training.get_interaction_fields()), split.test
            excluded = get_excluded_pairs(training, include_seen=False)
            repeats = holdout.filter_entries(holdout.mask_entries_in(training.seen))
            holdout = holdout.filter_entries(~holdout.mask_entries_in(excluded))
            threshold = np.float32(self.relevance_threshold)
            relevant = holdout.filter_entries(holdout.data >= threshold)
            if np.count_nonzero(relevant.nnz_per_row) < 2 * MIN_VALIDATION_USERS:
                relevant = holdout.filter_entries(~(holdout.data < threshold))  # Adds the events, whose value is NaN.
            users = np.flatnonzero(relevant.nnz_per_row * training.seen.nnz_per_row)
            if len(users) >= 4 * MIN_VALIDATION_USERS:
                break
        return RankingValidation(training, holdout, relevant, excluded, users, repeats, split.test_start)


class RankingValidation(NamedTuple):
    """Every matrix has shape (users, items).

    Attributes:
        training: What is left to fit on.
        holdout: The held-out pairs that are new to their users.
        relevant: Those that count as hits.
        excluded: The pairs that may not be ranked.
        users: The ascending indices of those who have both a relevant item and a history.
        repeats: The held-out pairs that `training` has too.
        start_time: Where the holdout is everything from one time on, that time.
    """

    training: TrainingSet
    holdout: CsrMatrix
    relevant: CsrMatrix
    excluded: CsrMatrix
    users: np.ndarray
    repeats: CsrMatrix
    start_time: float | None


@dataclass(frozen=True, eq=False)
class _Holdout:
    validation_mask: np.ndarray
    train: CsrMatrix
    validation: CsrMatrix


@cache_stage("holdout", on_disk=False)
def _compute_holdout(training: TrainingSet) -> _Holdout:
    ratings, rng = training.ratings, create_rng(training.seed, RandomStream.HOLDOUT)
    mask = training.splitter.sample_rating_holdout(training, _VALIDATION_FRACTION, rng)
    return _Holdout(mask, ratings.filter_entries(~mask), ratings.filter_entries(mask))
