"""Item-based kNN: kNNBaseline and kNNContent (Eq. 1), mean-centred kNN, and Sarwar's two rules.

    baseline, mean-centred   b_ui + sum s_ij (r_uj - b_uj) / sum |s_ij|
    weighted sum             sum s_ij r_uj / sum |s_ij|
    regression               the same, with alpha_ij r_uj + beta_ij in place of r_uj

The sums run over the k items j most similar to i that user u has rated. If there is none, the prediction is b_ui.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute import memory
from recsys_core.compute.memory import MemoryEstimate
from recsys_core.compute.threads import get_thread_count
from recsys_core.data.interactions import UserInteractions
from recsys_core.data.size import DataSize
from recsys_core.data.sparse import CsrMatrix
from recsys_core.errors import cite
from recsys_core.models.base import Contribution, Prediction, RatingModel
from recsys_core.models.baseline.model import BaselineModel
from recsys_core.models.common import attributions
from recsys_core.models.common.attributions import Attributions
from recsys_core.models.common.user_rows import replace_user_fields, shared_cached_property
from recsys_core.models.knn import neighbour_kernels, shared_search
from recsys_core.models.knn.config import ContentSimilarity, ItemKnnConfig
from recsys_core.models.knn.item_neighbours import SimilaritySpec, build_item_selector, estimate_max_entry_count
from recsys_core.models.knn.neighbour_table import (
    NeighbourSource,
    NeighbourTable,
    build_neighbour_contributions,
    compute_pair_means,
    fill_item_means,
    find_top_rated_neighbours,
)
from recsys_core.models.knn.shared_search import CENTRED_RULES, PairsByItem, combine_with_baseline
from recsys_core.models.knn.similarity import estimate_tile_bytes
from recsys_core.models.protocols import (
    SupportsAttribution,
    SupportsExplanation,
    SupportsFoldIn,
    SupportsItemSimilarity,
)
from recsys_core.models.training_set import TrainingSet
from recsys_core.parameters.plugin_code import PluginCall
from recsys_core.storage.npz import CorruptFileError
from recsys_core.storage.records import Axis, Stored
from recsys_core.storage.validation import check_condition, check_equal, check_shape

# A larger neighbour table is not stored, so that a model file's size is linear in the number of ratings.
_MAX_STORED_ENTRIES_PER_RATING = 8
# From this mean neighbour count and this batch size on, `compute_means_by_item` is the faster kernel.
_MIN_MEAN_NEIGHBOURS_BY_ITEM, _MIN_USERS_BY_ITEM = 400, 100
# The baseline, the neighbours' mean, the `has_neighbours` flag and the result.
_BYTES_PER_SCORE = 13
# With a table, a batch must exceed `_MIN_USERS_BY_ITEM`. Without, it must amortise selecting all the neighbours.
_BATCH_SIZE_WITH_TABLE, _BATCH_SIZE_WITHOUT_TABLE = 500, 2000


@dataclass
class _WarmUpState:
    """The results of `warm_up`."""

    table: NeighbourTable | None = None
    # The memory budget of each call of `score_users`.
    batch_bytes: int = 2**26


def _is_symmetric(config: ItemKnnConfig) -> bool:
    """Whether the neighbour table equals its transpose, as it does for a built-in similarity without truncation."""
    return config.search.model_size is None and not isinstance(config.search.similarity, PluginCall)


def _get_bytes_per_entry(rule: str) -> int:
    return 16 if rule == "regression" else 8


def _is_table_small(training: TrainingSet, config: ItemKnnConfig) -> bool:
    entry_count = estimate_max_entry_count(DataSize.from_data(training), config)
    max_entry_count = memory.get_available_bytes(training.memory) // 2 // _get_bytes_per_entry(config.prediction)
    return entry_count <= min(max_entry_count, _MAX_STORED_ENTRIES_PER_RATING * len(training.ratings))


@dataclass(frozen=True, eq=False)
class ItemKnn(RatingModel, SupportsFoldIn, SupportsExplanation, SupportsAttribution, SupportsItemSimilarity):
    rule: Annotated[str, Stored("rule")]
    k: Annotated[int, Stored("k")]
    baseline: Annotated[BaselineModel, Stored("baseline")]
    ratings: Annotated[CsrMatrix, Stored("ratings", Axis.USER_BY_ITEM)]
    # Either the table and its transpose are stored, or the neighbours are computed on demand from `similarity_spec`.
    neighbours: Annotated[NeighbourTable | None, Stored("lists")]
    reverse_neighbours: Annotated[CsrMatrix | None, Stored("listed_by")]
    similarity_spec: Annotated[SimilaritySpec | None, Stored("recipe")]

    @classmethod
    def estimate_memory(cls, size: DataSize, config: ItemKnnConfig) -> MemoryEstimate:
        working_bytes = BaselineModel.estimate_memory(size, config.baseline).size_bytes + 20 * size.n_ratings
        working_bytes += estimate_tile_bytes(size.n_items, isinstance(config.search.similarity, ContentSimilarity))
        if config.uses_features:
            working_bytes += size.feature_bytes
        if getattr(config.search.similarity, "standardise_features", False):
            working_bytes += 12 * size.n_items * size.n_features  # Three dense copies.
        if _is_symmetric(config):
            return MemoryEstimate(working_bytes)
        table_bytes = 2 * _get_bytes_per_entry(config.prediction) * estimate_max_entry_count(size, config)
        if isinstance(config.search.similarity, PluginCall):
            working_bytes += 12 * size.n_items**2
            return MemoryEstimate(working_bytes + table_bytes, "use a built-in similarity, which needs no matrix")
        return MemoryEstimate(working_bytes + table_bytes, f"keep fewer neighbours with {cite('model_size')}")

    @classmethod
    def fit(cls, training: TrainingSet, config: ItemKnnConfig) -> Self:
        ratings, is_symmetric = training.ratings, _is_symmetric(config)
        estimate = shared_search.fit_baseline_estimate(training, CsrMatrix.create_empty(*ratings.shape), config)
        if config.baseline.uses_holdout_omega:
            estimate = estimate.with_omega(shared_search.fit_holdout_omegas(training, [config])[config])
        fields = config.prediction, config.k, estimate.model, ratings
        if is_symmetric and not _is_table_small(training, config):
            return cls(*fields, None, None, SimilaritySpec.from_training_set(training, config))
        table = build_item_selector(training, config).build_table()
        return cls(*fields, table, table.similarities if is_symmetric else table.similarities.transpose(), None)

    fit_predict_many = staticmethod(shared_search.fit_predict_many)

    @shared_cached_property
    def _warm_up_state(self) -> _WarmUpState:
        return _WarmUpState()

    @property
    def _source(self) -> NeighbourSource:
        if table := self.neighbours or self._warm_up_state.table:
            return table
        assert self.similarity_spec
        return self.similarity_spec.selector

    @property
    def _has_many_neighbours(self) -> bool:
        source = self._source
        min_entry_count = _MIN_MEAN_NEIGHBOURS_BY_ITEM * self.ratings.column_count
        return isinstance(source, NeighbourTable) and len(source.similarities) >= min_entry_count

    def warm_up(self, memory_limit: int | None) -> None:
        """Half of the available memory may go to the neighbour table, and half of the remainder to the scores."""
        state, available_bytes = self._warm_up_state, memory.get_available_bytes(memory_limit)
        if self.similarity_spec and not state.table:
            table_bytes = _get_bytes_per_entry(self.rule) * self.similarity_spec.source.max_entry_count
            state.table = self.similarity_spec.selector.build_table() if table_bytes <= available_bytes // 2 else None
        state.batch_bytes = available_bytes // (4 if state.table else 2) // get_thread_count()

    def get_user_batch_size(self, item_count: int) -> int:
        """Without a neighbour table, each batch selects every item's neighbours again."""
        default_size, has_table = super().get_user_batch_size(item_count), isinstance(self._source, NeighbourTable)
        if self.rule == "regression" or (has_table and not self._has_many_neighbours):
            return default_size
        target_size = _BATCH_SIZE_WITH_TABLE if has_table else _BATCH_SIZE_WITHOUT_TABLE
        return max(default_size, min(target_size, self._warm_up_state.batch_bytes // (_BYTES_PER_SCORE * item_count)))

    def _get_table_for(self, items: Array) -> tuple[NeighbourTable, Array]:
        """A neighbour table that covers `items`, and the row of each item in it."""
        source = self._source
        if isinstance(source, NeighbourTable):
            return source, items
        unique_items, rows = np.unique(items, return_inverse=True)
        return replace(source, tiles=[(item, item + 1) for item in unique_items.tolist()]).build_table(), rows

    def _compute_channel(self, users: Array) -> CsrMatrix:
        """The values that are averaged, with a row for each of the ascending `users`: ratings or their residuals."""
        ratings = self.ratings.take_rows(users)
        if self.rule not in CENTRED_RULES:
            return ratings
        baseline = self.baseline.predict(ratings.scatter_rows(users, self.ratings.row_count))
        return ratings.with_data(ratings.data - baseline.values)

    def predict(self, pairs: CsrMatrix) -> Prediction:
        users = np.flatnonzero(pairs.nnz_per_row)
        channel, by_item = self._compute_channel(users), PairsByItem(pairs.take_rows(users))
        values = channel.data[:, None].copy()
        means, has_neighbours = compute_pair_means(self._source, by_item.query_pairs, channel, values, [self.k])
        means, has_neighbours = by_item.restore_order(means[0, 0]), by_item.restore_order(has_neighbours)
        return combine_with_baseline(self.rule, self.baseline.predict(pairs), means, has_neighbours)

    def score_users(self, users: Array, shape: tuple[int, int]) -> Array:
        if self.rule == "regression":
            return super().score_users(users, shape)
        baseline = self.baseline.score_users(users, shape)
        means, has_neighbours = np.empty_like(baseline), np.empty(baseline.shape, bool)
        channel, source = self._compute_channel(users), self._source
        if isinstance(source, NeighbourTable) and not (self._has_many_neighbours and len(users) >= _MIN_USERS_BY_ITEM):
            reverse = source.similarities if self.reverse_neighbours is None else self.reverse_neighbours
            neighbour_kernels.compute_means_by_user(
                source.similarities.arrays, reverse.arrays, channel.arrays, self.k, means, has_neighbours
            )
        else:
            fill_item_means(source, channel, self.k, means, has_neighbours)
        if self.rule in CENTRED_RULES:
            return np.add(baseline, means, out=baseline)
        return np.where(has_neighbours, means, baseline)

    def fold_in_users(self, histories: UserInteractions) -> Self:
        baseline = self.baseline.fold_in_users(histories)
        if self.rule == "mean-centred":
            zero_biases = np.zeros(histories.ratings.row_count)
            baseline = replace(baseline, biases=replace(baseline.biases, user_bias=zero_biases))
        return replace_user_fields(self, baseline=baseline, ratings=histories.ratings)

    def explain(self, user: int, items: Array) -> list[list[Contribution]]:
        channel, ratings = self._compute_channel(np.array([user])), self.ratings.data[self.ratings.get_row_slice(user)]
        explanations, (table, rows) = self.baseline.explain(user, items), self._get_table_for(items)
        for row, contributions in zip(rows, explanations):
            entries, rating_indices = find_top_rated_neighbours(table, row, channel.indices, self.k)
            values = channel.data[rating_indices].astype(float)
            if self.rule == "regression":
                slopes, intercepts = table.regression_coefficients[:, entries]
                values = slopes * values + intercepts
            if self.rule not in CENTRED_RULES and len(entries):
                contributions.clear()
            contributions += build_neighbour_contributions("neighbour", table, entries, values, ratings[rating_indices])
        return explanations

    def compute_attributions(self, pairs: CsrMatrix) -> list[Attributions]:
        """Returns no attributions under regression, where each neighbour's value depends on the target item."""
        if self.rule == "regression":
            return []
        users, biases = np.flatnonzero(pairs.nnz_per_row), self.baseline.biases
        channel = self._compute_channel(users).scatter_rows(users, pairs.row_count)

        def compute_effects(user: int, items: Array) -> Array:
            table, rows = self._get_table_for(items.astype(np.int64))
            if self.rule in CENTRED_RULES:
                fallbacks = np.zeros(len(items))
            else:  # Without its only neighbour, a weighted sum falls back on the baseline.
                fallbacks = biases.mean + biases.item_bias[items] + biases.user_bias[user]
            entries = channel.get_row_slice(user)
            history = channel.indices[entries], channel.data[entries]
            return neighbour_kernels.compute_leave_one_out_effects(
                table.similarities.arrays, rows, fallbacks, *history, self.k, channel.column_count
            )

        by_item = attributions.compute_attributions_by_user(pairs, channel, compute_effects)
        return [by_item, *self.baseline.compute_attributions(pairs)]

    def compute_item_similarities(self, items: Array) -> Array:
        table, rows = self._get_table_for(items)
        neighbours = table.similarities.take_rows(rows)
        similarities = np.zeros(neighbours.shape, np.float32)
        similarities[neighbours.get_row_indices(), neighbours.indices] = neighbours.data
        return similarities

    def get_diagnostics(self) -> dict[str, float | bool]:
        return self.baseline.get_diagnostics()

    def validate(self) -> None:
        """The messages name the fields by their stored keys."""
        item_count, table, uses_regression = self.ratings.column_count, self.neighbours, self.rule == "regression"
        check_condition("k", self.k, self.k > 0, "at least 1")
        if self.similarity_spec is not None:
            check_equal("the presence of lists beside recipe", table is not None, False)
            self.similarity_spec.validate_shapes(item_count, uses_regression)
            return
        if table is None or self.reverse_neighbours is None:
            raise CorruptFileError("lists or listed_by is missing; expected both, or else recipe")
        check_shape("ranked", table.similarities, (item_count, item_count))
        check_shape("listed_by", self.reverse_neighbours, (item_count, item_count))
        check_shape("lines", table.regression_coefficients, (2, len(table.similarities)) if uses_regression else (0, 0))
        max_length = table.similarities.nnz_per_row.max()
        check_condition("the longest row of ranked", max_length, max_length <= item_count, f"at most {item_count}")
