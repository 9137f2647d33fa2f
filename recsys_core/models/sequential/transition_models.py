"""Next-item models over transition counts (Petrov et al. 2026).

    score(a) = sum_j w_j W[h_j, a] + item_scores[a]

h_1 is the user's newest item. C is the matrix of `transitions.count_transitions`, and n_a the event count of item a.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated, Any, Self

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.memory import MemoryEstimate
from recsys_core.compute.simd import LANES, allocate_aligned_zeros
from recsys_core.compute.threads import run_tasks, split_range
from recsys_core.data.interactions import UserInteractions
from recsys_core.data.size import DataSize
from recsys_core.data.sparse import CsrMatrix
from recsys_core.errors import cite
from recsys_core.models import protocols
from recsys_core.models.base import Contribution, RankingModel
from recsys_core.models.common.attributions import Attributions
from recsys_core.models.common.sparse_scores import SparseScores, truncate_rows
from recsys_core.models.common.top_n import compute_popularity_bonuses
from recsys_core.models.common.user_rows import replace_user_fields, shared_cached_property
from recsys_core.models.ranking import kernels as ranking_kernels
from recsys_core.models.ranking.linear import summarise_contributions
from recsys_core.models.ranking.sparse_products import scale_rows
from recsys_core.models.sequential import kernels
from recsys_core.models.sequential.config import MarkovConfig, PctmConfig, SequentialRulesConfig, TransitionConfig
from recsys_core.models.sequential.recency import Recency
from recsys_core.models.sequential.transitions import compute_distance_weights, count_transitions, drop_latest_events
from recsys_core.models.training_set import TrainingSet
from recsys_core.storage.records import Axis, Stored
from recsys_core.storage.validation import check_float32, check_shape

_PANEL_WIDTH = 2 * LANES
# W is multiplied as a dense matrix if it has at least this fraction of its entries, and a history this many events.
_MIN_DENSITY, _MIN_DENSE_HISTORY = 0.2, 30
_DENSE_BATCH_SIZE = 512
_USERS_PER_TASK = 256
# An entry of W, its transposed copy and its flat index, or else the blocks that it is stacked from.
_BYTES_PER_ENTRY = 32
_BYTES_PER_EVENT = 48


@dataclass(frozen=True, eq=False)
class TransitionModel(
    RankingModel,
    protocols.SupportsFoldIn,
    protocols.SupportsExplanation,
    protocols.SupportsAttribution,
    protocols.SupportsItemSimilarity,
):
    personal_reason = "it follows your latest items"
    uses_rating_values = uses_blas = False

    sequences: Annotated[CsrMatrix, Stored("sequences", Axis.USER_BY_ITEM)]
    recency: Annotated[Recency, Stored("recency")]  # w
    weights: Annotated[CsrMatrix, Stored("weights")]  # W
    item_scores: Annotated[Array, Stored("item_scores", Axis.ITEM)]

    @staticmethod
    def _estimate_memory(size: DataSize, window: int, max_entries: int, advice: str) -> MemoryEstimate:
        entry_count = min(window * size.n_events, size.item_pairs, max_entries)
        return MemoryEstimate(_BYTES_PER_ENTRY * entry_count + _BYTES_PER_EVENT * size.n_events, advice)

    @cached_property
    def _histories(self) -> CsrMatrix:
        return self.recency.weigh_histories(self.sequences)

    @property
    def _is_dense(self) -> bool:
        """It depends on the item parameters alone, because the two products round differently."""
        has_many_entries = len(self.weights) >= _MIN_DENSITY * self.weights.column_count**2
        return has_many_entries and self.recency.length >= _MIN_DENSE_HISTORY

    @shared_cached_property
    def _panels(self) -> Array:
        """W in dense blocks of columns that fit the cache, of shape (panel_count, item_count, `_PANEL_WIDTH`)."""
        item_count = self.weights.column_count
        panels = allocate_aligned_zeros((-(-item_count // _PANEL_WIDTH), item_count, _PANEL_WIDTH))
        run_tasks(lambda rows: kernels.fill_panels(*rows, self.weights.arrays, panels), self.weights.partition_rows())
        return panels

    def warm_up(self, memory_limit: int | None, /) -> None:
        if self._is_dense:
            _ = self._panels

    def get_user_batch_size(self, item_count: int) -> int:
        return _DENSE_BATCH_SIZE if self._is_dense else super().get_user_batch_size(item_count)

    def get_sparse_scores(self) -> SparseScores | None:
        return None if self._is_dense else SparseScores(self._histories, self.weights, self.item_scores)

    def score_users(self, users: Array, shape: tuple[int, int]) -> Array:
        histories = self.recency.weigh_histories(self.sequences.take_rows(users))
        scores = np.tile(self.item_scores, (len(users), 1))
        if self._is_dense:
            kernels.accumulate_panel_product(histories.arrays, self._panels, scores)
        else:
            ranking_kernels.accumulate_product(histories.arrays, self.weights.arrays, scores)
        return scores

    def fold_in_users(self, histories: UserInteractions) -> Self:
        return replace_user_fields(self, sequences=histories.positive_log.sequences)

    def compute_item_similarities(self, items: Array) -> Array:
        """The rows of W: the items that follow each of `items`."""
        similarities = np.zeros((len(items), self.weights.column_count), np.float32)
        rows = self.weights.take_rows(items)
        similarities[rows.get_row_indices(), rows.indices] = rows.data
        return similarities

    @shared_cached_property
    def _sorted_entries(self) -> tuple[Array, Array]:
        """The ascending flat indices of the transposed W and their values, followed by a sentinel."""
        transposed = self.weights.transpose()
        return np.append(transposed.get_flat_indices(), np.iinfo(np.int64).max), np.append(
            transposed.data, np.float32(0)
        )

    def _get_weights(self, sources: Array, targets: Array) -> Array:
        """W[sources, targets], transposed to shape (len(targets), len(sources))."""
        flat_indices, values = self._sorted_entries
        queries = targets.astype(np.int64)[:, None] * self.weights.row_count + sources
        entries = np.searchsorted(flat_indices, queries)
        return np.asarray(values[entries] * (flat_indices[entries] == queries))

    def explain(self, user: int, items: Array) -> list[list[Contribution]]:
        history = self.recency.weigh_histories(self.sequences.take_rows(np.array([user])))
        sources, inverse = np.unique(history.indices, return_inverse=True)
        terms = self._get_weights(sources, items) * np.bincount(inverse, history.data)
        explanations = [summarise_contributions("your item", sources, item_terms) for item_terms in terms]
        if self.item_scores.any():
            for contributions, item in zip(explanations, items):
                contributions.append(Contribution("popularity", float(self.item_scores[item])))
        return explanations

    def compute_attributions(self, pairs: CsrMatrix) -> list[Attributions]:
        """Removing an item's events makes the earlier events more recent, so each removal is scored afresh."""
        attributions, length = Attributions.create_empty(len(pairs)), self.recency.length
        users = np.flatnonzero(pairs.nnz_per_row * self.sequences.nnz_per_row)

        def attribute_block(block: tuple[int, int]) -> None:
            for user in users[slice(*block)].tolist():
                events, entries = (
                    self.sequences.indices[self.sequences.get_row_slice(user)][::-1],
                    pairs.get_row_slice(user),
                )
                sources, latest_events = np.unique(events[:length], return_index=True)
                # No removal brings an earlier event into the history.
                events = events[: length + np.unique_counts(events).counts.max()]
                is_included = np.vstack([np.ones(len(events), bool), events != sources[:, None]])
                event_weights = self.recency.weigh_subsequences(is_included)
                terms = self._get_weights(events, pairs.indices[entries])
                losses = np.einsum("te,se->ts", terms, event_weights[0] - event_weights[1:])
                # An item that adds nothing itself is no reason, even if its removal would lower the score.
                attributions.update_top(entries, sources, losses * (terms[:, latest_events] > 0))

        run_tasks(attribute_block, split_range(len(users), _USERS_PER_TASK))
        return [attributions]

    def get_diagnostics(self) -> dict[str, Any]:
        return {"transitions": len(self.weights)}

    def validate(self) -> None:
        item_count = self.sequences.column_count
        check_shape("weights", self.weights, (item_count, item_count))
        check_float32("item_scores", self.item_scores, (item_count,))


def _select_counted_events(training: TrainingSet, config: TransitionConfig) -> tuple[CsrMatrix, bool]:
    """The sequences to count, and whether a user's repeated transitions must be merged."""
    sequences = training.positive_log.sequences
    has_repeats = len(sequences) > len(training.seen)
    return drop_latest_events(sequences, config.skip_latest), has_repeats and not config.count_repeats


@dataclass(frozen=True, eq=False)
class Markov(TransitionModel):
    """A first-order Markov chain: score(a) = N_1[h_1, a]."""

    @classmethod
    def estimate_memory(cls, size: DataSize, config: MarkovConfig) -> MemoryEstimate:
        return cls._estimate_memory(size, 1, size.item_pairs, "use less data")

    @classmethod
    def fit(cls, training: TrainingSet, config: MarkovConfig) -> Self:
        counted, once_per_user = _select_counted_events(training, config)
        counts = count_transitions(counted, np.ones(1, np.float32), once_per_user)
        no_scores = np.zeros(counts.column_count, np.float32)
        return cls(training.positive_log.sequences, Recency.from_weights(np.ones(1)), counts, no_scores)


@dataclass(frozen=True, eq=False)
class SequentialRules(TransitionModel):
    """W holds the `model_size` largest entries of each row of C, and w_j = j^-history_power.

    With `idf_scaling`, row b is multiplied by ln(users / n_b), min-max scaled to 0..1.
    """

    @classmethod
    def estimate_memory(cls, size: DataSize, config: SequentialRulesConfig) -> MemoryEstimate:
        max_entries = (config.model_size or size.n_items) * size.n_items
        return cls._estimate_memory(size, config.window, max_entries, f"lower {cite('window')} or {cite('model_size')}")

    @classmethod
    def fit(cls, training: TrainingSet, config: SequentialRulesConfig) -> Self:
        counted, once_per_user = _select_counted_events(training, config)
        prune = partial(truncate_rows, k=config.model_size) if config.model_size else None
        rules = count_transitions(counted, compute_distance_weights(config), once_per_user, prune)
        if config.idf_scaling:
            rules = scale_rows(rules, _compute_idf_scales(counted.nnz_per_column))
        recency = Recency.from_weights(np.arange(1.0, config.history_length + 1) ** -config.history_power)
        return cls(training.positive_log.sequences, recency, rules, np.zeros(rules.column_count, np.float32))


def _compute_idf_scales(item_counts: Array) -> Array:
    """ln(users / n_b) scaled to 0..1 over the items with events, which cancels `users`. It is 1 if all are equal."""
    log_counts = np.log(np.maximum(item_counts, 1))
    high = log_counts.max()
    low = log_counts[item_counts > 0].min(initial=high)
    return np.asarray((high - log_counts) / (high - low) if high > low else np.ones(len(item_counts)), np.float32)


@dataclass(frozen=True, eq=False)
class Pctm(TransitionModel):
    """W = ln(1 + C items / smoothing), item_scores = popularity_power ln(1 + n), and the w_j sum to 1.

    `items` counts those that have an event. In the head, w_j is proportional to history_decay^(j - 1).
    """

    @classmethod
    def estimate_memory(cls, size: DataSize, config: PctmConfig) -> MemoryEstimate:
        return cls._estimate_memory(size, config.window, size.item_pairs, f"lower {cite('window')}")

    @classmethod
    def fit(cls, training: TrainingSet, config: PctmConfig) -> Self:
        sequences = training.positive_log.sequences
        counted, once_per_user = _select_counted_events(training, config)
        scale = np.float32(np.count_nonzero(sequences.nnz_per_column) / config.smoothing if config.smoothing else 1)

        def compute_evidence(counts: CsrMatrix) -> CsrMatrix:
            return counts.with_data(np.log1p(counts.data * scale))

        evidence = count_transitions(counted, compute_distance_weights(config), once_per_user, compute_evidence)
        head_weights = config.history_decay ** np.arange(min(config.head_length, config.history_length), dtype=float)
        recency = Recency(config.history_length, len(head_weights), head_weights, config.tail_weight)
        item_scores = compute_popularity_bonuses(counted.nnz_per_column, config.popularity_power)
        return cls(sequences, recency, evidence, item_scores)
