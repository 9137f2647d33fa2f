"""Two baselines that count events: recent best sellers, and "buy it again".

recent-popularity   score_ui = p_i
user-frequency      score_ui = n_ui + p_i / (1 + max p)

p_i counts the positive events on item i in the latest `period`, and n_ui those of user u at any time.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.memory import MemoryEstimate
from recsys_core.data.event_log import EventLog
from recsys_core.data.interactions import UserInteractions
from recsys_core.data.size import DataSize
from recsys_core.data.sparse import CsrMatrix
from recsys_core.data.time_units import are_positions
from recsys_core.models import protocols
from recsys_core.models.base import Contribution, RankingModel
from recsys_core.models.baseline.config import RecentPopularityConfig, UserFrequencyConfig
from recsys_core.models.common.attributions import Attributions
from recsys_core.models.common.user_rows import replace_user_fields
from recsys_core.models.training_set import TrainingSet
from recsys_core.parameters.fields import parse_duration
from recsys_core.storage.records import Axis, Stored

_BYTES_PER_EVENT = 48


def count_recent_events(log: EventLog, period: str) -> Array:
    """p, as float32. Every event counts if `period` is "all", or if it has a unit and the log has no dates."""
    timestamps = log.timestamps
    if period != "all" and timestamps is not None:
        length, has_unit = parse_duration(period)
        if not (has_unit and are_positions(timestamps)):
            log = log.filter_events(timestamps > timestamps.max() - length)
    return log.sequences.nnz_per_column.astype(np.float32)


@dataclass(frozen=True, eq=False)
class RecentPopularity(RankingModel, protocols.SupportsFoldIn, protocols.SupportsExplanation):
    uses_rating_values = uses_blas = False

    item_scores: Annotated[Array, Stored("item_scores", Axis.ITEM)]

    @classmethod
    def estimate_memory(cls, size: DataSize, config: RecentPopularityConfig) -> MemoryEstimate:
        return MemoryEstimate(_BYTES_PER_EVENT * size.n_events)

    @classmethod
    def fit(cls, training: TrainingSet, config: RecentPopularityConfig) -> Self:
        return cls(count_recent_events(training.positive_log, config.period))

    def score_users(self, users: Array, shape: tuple[int, int]) -> Array:
        return np.tile(self.item_scores, (len(users), 1))

    def fold_in_users(self, histories: UserInteractions) -> Self:
        return self

    def explain(self, user: int, items: Array) -> list[list[Contribution]]:
        return [[Contribution("recent events", float(self.item_scores[item]))] for item in items]


@dataclass(frozen=True, eq=False)
class UserFrequency(
    RankingModel, protocols.SupportsFoldIn, protocols.SupportsExplanation, protocols.SupportsAttribution
):
    uses_rating_values = uses_blas = False

    # The score of each item that the user has.
    pair_scores: Annotated[CsrMatrix, Stored("pair_scores", Axis.USER_BY_ITEM)]
    # p / (1 + max p)
    item_scores: Annotated[Array, Stored("item_scores", Axis.ITEM)]
    lists_new_items: Annotated[bool, Stored("lists_new_items")]
    prefers_first_items: Annotated[bool, Stored("prefers_first_items")]

    @classmethod
    def estimate_memory(cls, size: DataSize, config: UserFrequencyConfig) -> MemoryEstimate:
        return MemoryEstimate(_BYTES_PER_EVENT * size.n_events)

    @classmethod
    def fit(cls, training: TrainingSet, config: UserFrequencyConfig) -> Self:
        counts = count_recent_events(training.positive_log, config.period)
        no_users = CsrMatrix.create_empty(0, len(counts))
        model = cls(no_users, counts / (1 + counts.max()), config.fill, config.frequency_ties == "first")
        return replace(model, pair_scores=model._compute_pair_scores(training))

    def _compute_pair_scores(self, histories: UserInteractions) -> CsrMatrix:
        log = histories.positive_log
        counts, first_positions = EventLog(log.sequences.with_ones(), log.compute_positions()).net_pairs
        assert first_positions is not None
        if not self.prefers_first_items:
            return counts.with_data(counts.data + self.item_scores[counts.indices])
        event_counts = counts.repeat_per_entry(log.sequences.nnz_per_row)
        return counts.with_data(counts.data + 1 - (1 + first_positions) / event_counts)

    def score_users(self, users: Array, shape: tuple[int, int]) -> Array:
        new_item_scores = self.item_scores if self.lists_new_items else np.full(shape[1], -np.inf, np.float32)
        scores, rows = np.tile(new_item_scores, (len(users), 1)), self.pair_scores.take_rows(users)
        scores[rows.get_row_indices(), rows.indices] = rows.data
        return scores

    def fold_in_users(self, histories: UserInteractions) -> Self:
        return replace_user_fields(self, pair_scores=self._compute_pair_scores(histories))

    def explain(self, user: int, items: Array) -> list[list[Contribution]]:
        scores = np.maximum(self.score_users(np.array([user]), self.pair_scores.shape)[0, items], 0)
        return [
            [Contribution("your events", float(count)), Contribution("tie-break", float(fraction))]
            for count, fraction in zip(*np.divmod(scores, 1))
        ]

    def compute_attributions(self, pairs: CsrMatrix) -> list[Attributions]:
        """An item that the user has is its own reason."""
        attributions, is_repeat = Attributions.create_empty(len(pairs)), pairs.mask_entries_in(self.pair_scores)
        entries = np.searchsorted(self.pair_scores.get_flat_indices(), pairs.get_flat_indices()[is_repeat])
        attributions.indices[is_repeat, 0] = pairs.indices[is_repeat]
        attributions.values[is_repeat, 0] = self.pair_scores.data[entries] - self.item_scores[pairs.indices[is_repeat]]
        return [attributions]
