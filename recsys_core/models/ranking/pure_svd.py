"""PureSVD (Cremonesi et al. 2010). scores = b V V', where V holds the leading right singular vectors of B."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.memory import MemoryEstimate
from recsys_core.data.size import DataSize
from recsys_core.data.sparse import CsrMatrix
from recsys_core.errors import cite
from recsys_core.models.base import LatentFactors
from recsys_core.models.common.dense_products import PackedMatrix, multiply
from recsys_core.models.common.user_rows import shared_cached_property
from recsys_core.models.protocols import SupportsLatentFactors
from recsys_core.models.ranking.config import PureSvdConfig
from recsys_core.models.ranking.graph_filters import compute_singular_vectors, estimate_svd_bytes
from recsys_core.models.ranking.linear import LinearRanker
from recsys_core.models.training_set import TrainingSet
from recsys_core.storage.records import Axis, Stored
from recsys_core.storage.validation import check_equal


@dataclass(frozen=True, eq=False)
class PureSvd(LinearRanker, SupportsLatentFactors):
    uses_blas = False

    item_vectors: Annotated[Array, Stored("item_vectors", Axis.ITEM)]  # V

    @classmethod
    def estimate_memory(cls, size: DataSize, config: PureSvdConfig) -> MemoryEstimate:
        size_bytes = estimate_svd_bytes(size, config.factors) + 12 * size.n_ratings
        return MemoryEstimate(size_bytes, f"lower {cite('factors')}")

    @classmethod
    def fit(cls, training: TrainingSet, config: PureSvdConfig) -> Self:
        interactions = training.interactions
        vectors = compute_singular_vectors(interactions, config.factors, training.seed)
        # Lanczos leaves rounding errors in the rows of items without interactions, which would break their ties.
        return cls(interactions, vectors * (interactions.nnz_per_column > 0)[:, None])

    @shared_cached_property
    def _packed_vectors(self) -> PackedMatrix:
        return PackedMatrix.from_dense(self.item_vectors.T)

    def apply_weights(self, rows: CsrMatrix) -> Array:
        return multiply(rows.matmul(self.item_vectors), self._packed_vectors)

    def get_weight_columns(self, items: Array) -> Array:
        return multiply(self.item_vectors[items], self._packed_vectors)

    def get_latent_factors(self) -> LatentFactors:
        sides = self.interactions.matmul(self.item_vectors), self.item_vectors
        users, items = (np.pad(factors, ((0, 0), (0, 1))) for factors in sides)
        return LatentFactors(users, items, 0.0)

    def validate(self) -> None:
        check_equal("item_vectors.ndim", self.item_vectors.ndim, 2)
