"""The validation split that a blend is tuned on. The splitter holds it out in the same way as the test set."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.random_streams import RandomStream, create_rng
from recsys_core.compute.threads import run_tasks, split_into_blocks, use_serial_blas
from recsys_core.data.interactions import UserInteractions
from recsys_core.data.sparse import CsrMatrix
from recsys_core.metrics.ranking import MIN_VALIDATION_USERS, compute_user_ndcg
from recsys_core.models.blend.base_models import BaseRanker
from recsys_core.models.blend.history_weights import HistoryWeights, RatingStatistics
from recsys_core.models.common.top_n import select_top_items
from recsys_core.models.training_set import TrainingSet

_VALIDATION_FRACTION = 0.13
# The maximum number of users that are scored to fit the weights, and to select a hyperparameter.
_MAX_WEIGHTING_USERS, _MAX_TUNING_USERS = 6000, 2048
_SCORES_PER_BATCH = 2**20
NDCG_CUTOFF = 10


@dataclass(frozen=True, eq=False)
class ValidationBatch:
    """Some validation users, renumbered from 0.

    Its methods take `scores` of shape (user_count, item_count), and `item_counts`, which break ties by popularity.
    """

    histories: UserInteractions
    history_weights: HistoryWeights
    relevant: CsrMatrix
    excluded: CsrMatrix
    # Shape (item_count,): -inf for an item that could not have been known, and otherwise 0.
    availability: Array

    def select_top_items(self, scores: Array, item_offsets: Array, item_counts: Array, n: int) -> Array:
        """Each user's `n` best items outside `excluded` under `scores + item_offsets`, padded with -1."""
        users = np.arange(len(scores))
        return select_top_items(
            scores, item_offsets + self.availability, item_counts, users, self.excluded, min(n, len(item_counts))
        )

    def compute_ndcgs(self, scores: Array, item_counts: Array) -> Array:
        top_items = self.select_top_items(scores, np.zeros(len(item_counts), np.float32), item_counts, NDCG_CUTOFF)
        return compute_user_ndcg(top_items, np.arange(len(scores)), self.relevant)


@dataclass(frozen=True, eq=False)
class BlendValidation:
    train: TrainingSet
    relevant: CsrMatrix
    excluded: CsrMatrix
    # Those who have both a relevant item and a history, in random order.
    users: Array
    # See `RankingValidation`.
    repeats: CsrMatrix
    start_time: float | None

    @staticmethod
    def from_training_set(training: TrainingSet) -> BlendValidation:
        holdout_rng = create_rng(training.seed, RandomStream.BLEND_HOLDOUT)
        split = training.split_ranking_validation(_VALIDATION_FRACTION, holdout_rng)
        users = create_rng(training.seed, RandomStream.VALIDATION_USERS).permutation(split.users)
        return BlendValidation(split.training, split.relevant, split.excluded, users, split.repeats, split.start_time)

    @cached_property
    def batches(self) -> list[ValidationBatch]:
        return self._build_batches(self.users, self.relevant)

    @cached_property
    def repeat_batches(self) -> list[ValidationBatch]:
        """Batches in which repeats are relevant too."""
        relevant = self.relevant.concatenate_entries(self.repeats)[0]
        users = np.flatnonzero(relevant.nnz_per_row * self.train.seen.nnz_per_row)
        return self._build_batches(
            create_rng(self.train.seed, RandomStream.VALIDATION_USERS).permutation(users), relevant
        )

    def _build_batches(self, users: Array, relevant: CsrMatrix) -> list[ValidationBatch]:
        statistics, batches = RatingStatistics.from_training_set(self.train), []
        batch_size = int(np.clip(_SCORES_PER_BATCH // relevant.column_count, 4, 32))
        for batch_users in split_into_blocks(users[:_MAX_WEIGHTING_USERS], batch_size):
            histories = self.train.select_users(batch_users)
            rows = relevant.take_rows(batch_users), self.excluded.take_rows(batch_users)
            batches.append(ValidationBatch(histories, HistoryWeights(histories, statistics), *rows, self._availability))
        return batches

    @cached_property
    def _availability(self) -> Array:
        """An item with neither an interaction nor features is in a temporal split only because it is chosen later."""
        splitter, features = self.train.splitter, self.train.features
        is_known = (self.train.seen.nnz_per_column > 0) | (features.nonempty_mask if features else False)
        is_temporal = splitter.requires_timestamps or splitter.is_for_serving
        return np.where(is_known | (not is_temporal), np.float32(0), np.float32(-np.inf))

    def compute_mean_ndcg(self, item_scores: Array) -> float:
        """Of one ranking for all users, on the second half of them, as the blend's own metrics are."""
        batches, counts = self.batches[len(self.batches) // 2 :], self.train.seen.nnz_per_column
        ndcgs = [batch.compute_ndcgs(np.tile(item_scores, (batch.relevant.row_count, 1)), counts) for batch in batches]
        return float(np.concatenate(ndcgs).mean())

    def select_best(self, models: list[BaseRanker]) -> int:
        """The index of the model with the highest nDCG, or 0 if there are too few users."""
        if len(self.users) < MIN_VALIDATION_USERS:
            return 0
        counts = self.train.seen.nnz_per_column

        def sum_ndcgs(batch: ValidationBatch) -> list[float]:
            return [batch.compute_ndcgs(model.score(batch.history_weights).raw, counts).sum() for model in models]

        with use_serial_blas():
            sums = run_tasks(sum_ndcgs, self.batches[: _MAX_TUNING_USERS // self.batches[0].relevant.row_count])
        return int(np.sum(sums, axis=0).argmax())
