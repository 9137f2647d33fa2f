"""TIFU-KNN (Hu et al. 2020), as its authors' code computes it.

Basket j of a user's t has the weight basket_decay^(t - j). The baskets form g = min(t, m) consecutive groups of
floor(t / g), of which the latest t mod g have one more. With G_i the mean of the weighted baskets of group i,

    v_u = sum_i group_decay^(m - i) G_i / g        scores = own_weight v_u + (1 - own_weight) mean(v_n)

over the k training users n whose vectors are nearest to v_u in Euclidean distance.
"""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.memory import MemoryEstimate
from recsys_core.data.event_log import EventLog
from recsys_core.data.interactions import UserInteractions
from recsys_core.data.size import DataSize
from recsys_core.data.sparse import CsrMatrix, build_indptr
from recsys_core.models import protocols
from recsys_core.models.base import Contribution, RankingModel
from recsys_core.models.common.attributions import Attributions
from recsys_core.models.common.sparse_scores import SparseSelector
from recsys_core.models.common.user_rows import replace_user_fields, shared_cached_property
from recsys_core.models.ranking.linear import summarise_contributions
from recsys_core.models.ranking.sparse_products import multiply_to_dense
from recsys_core.models.sequential import kernels
from recsys_core.models.sequential.config import TifuKnnConfig
from recsys_core.models.training_set import TrainingSet
from recsys_core.storage.records import Axis, Stored
from recsys_core.storage.validation import check_condition, check_equal

_BYTES_PER_EVENT, _BYTES_PER_USER, _BYTES_PER_NEIGHBOUR = 64, 64, 48
_MAX_NEIGHBOURS_PER_BATCH = 2**19


@dataclass(frozen=True, eq=False)
class TifuKnn(RankingModel, protocols.SupportsFoldIn, protocols.SupportsExplanation, protocols.SupportsAttribution):
    """Neighbours are searched for when a user is scored. A training user is among their own."""

    personal_reason = "users like you chose it"
    uses_rating_values = uses_blas = False

    vectors: Annotated[CsrMatrix, Stored("vectors", Axis.USER_BY_ITEM)]
    # The training users' `vectors`, also after fold-in.
    training_vectors: Annotated[CsrMatrix, Stored("training_vectors")]
    k: Annotated[int, Stored("k")]
    basket_groups: Annotated[int, Stored("basket_groups")]
    basket_decay: Annotated[float, Stored("basket_decay")]
    group_decay: Annotated[float, Stored("group_decay")]
    own_weight: Annotated[float, Stored("own_weight")]

    @classmethod
    def estimate_memory(cls, size: DataSize, config: TifuKnnConfig) -> MemoryEstimate:
        neighbour_count = min(min(config.k, size.n_users) * size.n_users, _MAX_NEIGHBOURS_PER_BATCH)
        data_bytes = _BYTES_PER_EVENT * size.n_events + _BYTES_PER_USER * size.n_users
        return MemoryEstimate(data_bytes + _BYTES_PER_NEIGHBOUR * neighbour_count)

    @classmethod
    def fit(cls, training: TrainingSet, config: TifuKnnConfig) -> Self:
        decays = config.basket_groups, config.basket_decay, config.group_decay
        vectors = _compute_vectors(training.positive_log, *decays)
        return cls(vectors, vectors, min(config.k, vectors.row_count), *decays, config.own_weight)

    def fold_in_users(self, histories: UserInteractions) -> Self:
        vectors = _compute_vectors(histories.positive_log, self.basket_groups, self.basket_decay, self.group_decay)
        return replace_user_fields(self, vectors=vectors)

    @shared_cached_property
    def _selector(self) -> SparseSelector:
        """The nearest vectors v have the highest v_u . v - |v|^2 / 2. A user without events is no neighbour."""
        vectors = self.training_vectors
        offsets = np.where(vectors.nnz_per_row > 0, -vectors.sum_per_row(vectors.data**2) / 2, -np.inf)
        return SparseSelector(vectors.transpose(), offsets.astype(np.float32), np.zeros(vectors.row_count, np.int64))

    def warm_up(self, memory_limit: int | None, /) -> None:
        _ = self._selector

    def get_user_batch_size(self, item_count: int) -> int:
        return max(1, min(super().get_user_batch_size(item_count), _MAX_NEIGHBOURS_PER_BATCH // self.k))

    def _find_neighbours(self, vectors: CsrMatrix) -> CsrMatrix:
        """The weight of each training user in each row's scores. An empty row has no neighbours."""
        user_count = self.training_vectors.row_count
        nearest, _ = self._selector.select_top_items(
            vectors, CsrMatrix.create_empty(vectors.row_count, user_count), self.k
        )
        is_neighbour = (nearest >= 0) & (vectors.nnz_per_row > 0)[:, None]
        counts = is_neighbour.sum(axis=1)
        weights = np.repeat(((1 - self.own_weight) / np.maximum(counts, 1)).astype(np.float32), counts)
        return CsrMatrix(build_indptr(counts), nearest[is_neighbour].astype(np.uint32), weights, user_count)

    def score_users(self, users: Array, shape: tuple[int, int]) -> Array:
        vectors = self.vectors.take_rows(users)
        scores = multiply_to_dense(self._find_neighbours(vectors), self.training_vectors)
        scores[vectors.get_row_indices(), vectors.indices] += self.own_weight * vectors.data
        return scores

    def explain(self, user: int, items: Array) -> list[list[Contribution]]:
        vector = self.vectors.take_rows(np.array([user]))
        neighbours, own_terms = self._find_neighbours(vector), self.own_weight * vector.to_dense()[0, items]
        values = self.training_vectors.take_rows(neighbours.indices).transpose().take_rows(items).to_dense()
        return [
            [Contribution("your events", own_term), *summarise_contributions("similar user", neighbours.indices, terms)]
            for own_term, terms in zip(own_terms.tolist(), values * neighbours.data)
        ]

    def compute_attributions(self, pairs: CsrMatrix) -> list[Attributions]:
        """An item that the user has is its own reason."""
        attributions, is_repeat = Attributions.create_empty(len(pairs)), pairs.mask_entries_in(self.vectors)
        attributions.indices[is_repeat, 0] = pairs.indices[is_repeat]
        attributions.values[is_repeat, 0] = self.own_weight * self.vectors.data[self.vectors.mask_entries_in(pairs)]
        return [attributions]

    def validate(self) -> None:
        check_equal("training_vectors.shape", self.training_vectors.shape, self.vectors.shape)
        user_count = self.training_vectors.row_count
        check_condition("k", self.k, 1 <= self.k <= user_count, f"1 to {user_count}")
        check_condition("basket_groups", self.basket_groups, 1 <= self.basket_groups < 2**31, "a positive int32")


def _compute_vectors(log: EventLog, basket_groups: int, basket_decay: float, group_decay: float) -> CsrMatrix:
    """v, of shape (user_count, item_count), without the entries that underflow to 0."""
    sequences = log.sequences
    weights = kernels.weigh_basket_events(
        sequences.arrays, log.mask_basket_starts(), sequences.column_count, basket_groups, basket_decay, group_decay
    )
    return EventLog(sequences.with_data(weights)).positive_pairs.matrix
