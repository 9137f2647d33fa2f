"""Ranking models that store the k nearest neighbours of each item or user."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.memory import MemoryEstimate
from recsys_core.compute.threads import run_tasks, split_range
from recsys_core.data.interactions import UserInteractions
from recsys_core.data.size import DataSize
from recsys_core.data.sparse import CsrMatrix, RowRange
from recsys_core.errors import cite
from recsys_core.models.base import Contribution, Model
from recsys_core.models.common.user_rows import replace_user_fields, shared_cached_property
from recsys_core.models.ranking import kernels, sparse_products, weighting
from recsys_core.models.ranking.config import NeighbourListsConfig, Rp3betaConfig, UserListsConfig
from recsys_core.models.ranking.linear import ImplicitFeedbackRanker, LinearRanker, summarise_contributions
from recsys_core.models.ranking.similarity import Similarity
from recsys_core.models.training_set import TrainingSet
from recsys_core.storage.records import Stored
from recsys_core.storage.validation import check_shape


def estimate_neighbour_memory(size: DataSize, entry_count: int) -> MemoryEstimate:
    return MemoryEstimate(32 * entry_count + 12 * size.n_ratings, f"lower {cite('k')}")


@dataclass(frozen=True, eq=False)
class ItemLists(LinearRanker):
    """Item kNN: W_ji is the `Similarity` of the items j and i, if j is among the k nearest neighbours of i.

    The items' vectors are the weighted rows of B', and scores use the weighted B too. Each weight is an item's factor,
    which is multiplied into row j of W, times a user's idf, which is omitted because it changes no ranking.
    """

    uses_blas = False

    weights: Annotated[CsrMatrix, Stored("weights")]

    @classmethod
    def estimate_memory(cls, size: DataSize, config: NeighbourListsConfig | Rp3betaConfig) -> MemoryEstimate:
        return estimate_neighbour_memory(size, min(config.k * size.n_items, size.item_pairs))

    @classmethod
    def fit(cls, training: TrainingSet, config: NeighbourListsConfig) -> Self:
        interactions = training.interactions
        vectors = weighting.apply_weighting(interactions.transpose(), config.weighting)
        weights = Similarity.from_config(config).find_neighbours(vectors, config.k).transpose()
        if config.weighting == "bm25":
            weights = sparse_products.scale_rows(weights, weighting.compute_item_factors(interactions, "bm25"))
        return cls(interactions, weights)

    @shared_cached_property
    def _transposed_weights(self) -> CsrMatrix:
        return self.weights.transpose()

    def score_users(self, users: Array, shape: tuple[int, int]) -> Array:
        if len(users) != 1:
            return super().score_users(users, shape)
        # A view of the single row avoids a copy, which would take a fifth of the request's time.
        user, scores = users.item(), np.zeros((1, self.weights.column_count), np.float32)
        row = self.interactions.arrays._replace(indptr=self.interactions.indptr[user : user + 2])
        kernels.accumulate_product(row, self.weights.arrays, scores)
        return scores

    def apply_weights(self, rows: CsrMatrix) -> Array:
        return sparse_products.multiply_to_dense(rows, self.weights)

    def get_weight_columns(self, items: Array) -> Array:
        return self._transposed_weights.take_rows(items).to_dense()

    def compute_item_similarities(self, items: Array) -> Array:
        return self.get_weight_columns(items)

    def validate(self) -> None:
        item_count = self.interactions.column_count
        check_shape("weights", self.weights, (item_count, item_count))


@dataclass(frozen=True, eq=False)
class Rp3beta(ItemLists):
    """RP3beta (Paudel et al. 2016): a random walk from an item through a user to an item, penalised by popularity.

        W_ij = d_i^-alpha d_j^-beta sum_u B_ui B_uj d_u^-alpha

    Each row is truncated to its k largest entries and scaled to a sum of 1, which cancels d_i. Then each column is
    truncated to its k largest entries.
    """

    @classmethod
    def fit(cls, training: TrainingSet, config: Rp3betaConfig) -> Self:  # type: ignore[override]
        interactions = training.interactions
        rows = sparse_products.compute_random_walk_weights(interactions, config.alpha, config.beta, config.k)
        identity = CsrMatrix.create_identity(interactions.column_count)
        columns = sparse_products.select_top_products(rows.transpose(), identity, identity.data, config.k)
        return cls(interactions, columns.transpose())

    def compute_item_similarities(self, items: Array) -> Array:
        """The walks that start at the item. Those that end at it start mostly at items with a single user."""
        return LinearRanker.compute_item_similarities(self, items)


@dataclass(frozen=True, eq=False)
class UserLists(ImplicitFeedbackRanker):
    """User kNN: scores = S B, where S_uv is the `Similarity` of the users u and v, if u is among the k nearest of v.

    So each training user v contributes to k others, and a very active one cannot dominate all recommendations.
    `interactions` always holds the training users, also after fold-in. B is weighted as for `ItemLists`, in both S and
    the scores. A correlation r enters S as 1 / (2 - r), which is 1 / (1 + the correlation distance).
    """

    personal_reason = "users like you chose it"

    neighbours: Annotated[CsrMatrix, Stored("neighbours")]  # S
    # For each training user, the k-th largest similarity, or 0. That user contributes to any new user who reaches it.
    min_similarities: Annotated[Array, Stored("least_cosines")]
    similarity: Annotated[Similarity, Stored("similarity")]

    @classmethod
    def estimate_memory(cls, size: DataSize, config: UserListsConfig) -> MemoryEstimate:
        return estimate_neighbour_memory(size, min(config.k * size.n_users, size.user_pairs))

    @classmethod
    def fit(cls, training: TrainingSet, config: UserListsConfig) -> Self:
        interactions = training.interactions
        similarity = Similarity.from_config(config, is_centred=config.user_similarity == "correlation")
        vectors = weighting.weight_histories(interactions, interactions, config.weighting)
        nearest = similarity.find_neighbours(vectors, config.k)
        has_neighbours, min_similarities = nearest.nnz_per_row > 0, np.zeros(nearest.row_count, np.float32)
        min_similarities[has_neighbours] = np.minimum.reduceat(nearest.data, nearest.indptr[:-1][has_neighbours])
        min_similarities[nearest.nnz_per_row < config.k] = 0
        return cls(interactions, _to_neighbour_weights(nearest.transpose(), similarity), min_similarities, similarity)

    @shared_cached_property
    def _vectors(self) -> CsrMatrix:
        return weighting.weight_histories(self.interactions, self.interactions, self.similarity.weighting)

    @shared_cached_property
    def _by_item(self) -> CsrMatrix:
        return self._vectors.transpose()

    @shared_cached_property
    def _scaling(self) -> kernels.ProductScaling:
        return self.similarity.compute_scaling(self._vectors)

    def score_users(self, users: Array, shape: tuple[int, int]) -> Array:
        return sparse_products.multiply_to_dense(self.neighbours.take_rows(users), self._vectors)

    def select_users(self, users: Array, user_count: int) -> Model:
        return replace_user_fields(self, neighbours=self.neighbours.take_rows(users))

    def fold_in_users(self, histories: UserInteractions) -> Self:
        new_users = weighting.weight_histories(histories.interactions, self.interactions, self.similarity.weighting)
        training_user_count = self.interactions.row_count

        def find_neighbours(block: RowRange) -> tuple[Array, Array, Array]:
            queries = new_users.take_rows(np.arange(*block))
            similarities = self.similarity.compare(queries, self._by_item, self._scaling)
            is_neighbour = (similarities > 0) & (similarities >= self.min_similarities)
            return is_neighbour.sum(axis=1), np.nonzero(is_neighbour)[1].astype(np.uint32), similarities[is_neighbour]

        blocks = run_tasks(find_neighbours, split_range(new_users.row_count, max(1, 2**20 // training_user_count)))
        nearest = sparse_products.stack_row_blocks(blocks, training_user_count)
        return replace_user_fields(self, neighbours=_to_neighbour_weights(nearest, self.similarity))

    def explain(self, user: int, items: Array) -> list[list[Contribution]]:
        entries = self.neighbours.get_row_slice(user)
        neighbours, weights = self.neighbours.indices[entries].astype(np.int64), self.neighbours.data[entries]
        item_values = self._vectors.take_rows(neighbours).transpose().take_rows(items).to_dense()
        return [summarise_contributions("similar user", neighbours, terms) for terms in item_values * weights]

    def validate(self) -> None:
        user_count = self.interactions.row_count
        check_shape("neighbours", self.neighbours, (user_count, user_count))
        check_shape("min_similarities", self.min_similarities, (user_count,))


def _to_neighbour_weights(similarities: CsrMatrix, similarity: Similarity) -> CsrMatrix:
    return similarities.with_data(1 / (2 - similarities.data)) if similarity.is_centred else similarities
