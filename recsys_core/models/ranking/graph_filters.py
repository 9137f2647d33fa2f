"""Graph filters, which need no training. N = D_u^-1/2 B D_i^-1/2, and V holds N's leading right singular vectors.

    GF-CF (Shen et al. 2021)     b N'N + alpha b D_i^-1/2 V V' D_i^1/2
    ChebyCF (Kim et al. 2025)    b D_i^-beta (sum_k c_k T_k(I - 2 N'N) + alpha V V') D_i^beta

T_k are the Chebyshev polynomials. Each is applied to a block of users by sparse products, so no matrix of items by
items is needed. N'N is (T_0 - T_1) / 2, so GF-CF is a polynomial of the first degree.

If there are so many users that N'N is no larger than N, it is computed once and used instead. So the item count bounds
the cost of scoring one user.
"""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.memory import MemoryEstimate
from recsys_core.compute.random_streams import RandomStream, create_rng
from recsys_core.compute.simd import LANES, allocate_aligned_zeros
from recsys_core.compute.threads import split_range
from recsys_core.data.size import DataSize
from recsys_core.data.sparse import CsrMatrix
from recsys_core.errors import cite
from recsys_core.models.common.dense_products import PackedMatrix, multiply
from recsys_core.models.common.truncated_svd import EXACT_TOLERANCE, compute_right_singular_vectors
from recsys_core.models.common.user_rows import shared_cached_property
from recsys_core.models.ranking import kernels
from recsys_core.models.ranking.config import ChebyCfConfig, GfCfConfig
from recsys_core.models.ranking.linear import LinearRanker
from recsys_core.models.ranking.sparse_products import compute_gram, compute_powers, scale_rows
from recsys_core.models.training_set import TrainingSet
from recsys_core.storage.records import Axis, Stored
from recsys_core.storage.stages import cache_stage
from recsys_core.storage.validation import check_equal, check_shape

_USERS_PER_BLOCK = 2 * LANES
# One interaction takes as much memory in N and its transpose as this many entries of N'N.
_GRAM_ENTRIES_PER_PAIR = 4


@dataclass(frozen=True, eq=False)
class GraphFilter(LinearRanker):
    adjacency: Annotated[CsrMatrix, Stored("graph")]  # N
    order: Annotated[int, Stored("order")]
    coefficients: Annotated[Array, Stored("coefficients")]  # c, of shape (order + 1,)
    # The exponents of D_i around the polynomial, and around the projection V V'.
    polynomial_exponent: Annotated[float, Stored("polynomial_power")]
    projection_exponent: Annotated[float, Stored("vectors_power")]
    alpha: Annotated[float, Stored("alpha")]
    item_vectors: Annotated[Array, Stored("item_vectors", Axis.ITEM)]  # V

    @classmethod
    def estimate_memory(cls, size: DataSize, config: GfCfConfig | ChebyCfConfig) -> MemoryEstimate:
        svd_bytes = estimate_svd_bytes(size, config.vectors)
        gram_bytes = 4 * size.n_items**2 if size.n_items**2 <= _GRAM_ENTRIES_PER_PAIR * size.n_ratings else 0
        return MemoryEstimate(svd_bytes + gram_bytes + 24 * size.n_ratings, f"lower {cite('vectors')}")

    @classmethod
    def _build(
        cls,
        training: TrainingSet,
        config: GfCfConfig | ChebyCfConfig,
        coefficients: Array,
        exponents: tuple[float, float],
    ) -> Self:
        adjacency = normalise_adjacency(training.interactions)
        vectors = compute_singular_vectors(adjacency, config.vectors if config.alpha else 0, training.seed)
        polynomial = len(coefficients) - 1, coefficients.astype(np.float32)
        return cls(training.interactions, adjacency, *polynomial, *exponents, config.alpha, vectors)

    @shared_cached_property
    def _by_item(self) -> CsrMatrix:
        return self.adjacency.transpose()

    @shared_cached_property
    def _gram(self) -> Array | None:
        """N'N, with padded rows. It rounds differently from the sparse products, so only the data selects it."""
        is_small = self.adjacency.column_count**2 <= _GRAM_ENTRIES_PER_PAIR * len(self.adjacency)
        return compute_gram(self.adjacency) if is_small else None

    @shared_cached_property
    def _packed_vectors(self) -> PackedMatrix:
        return PackedMatrix.from_dense(self.item_vectors.T)

    def warm_up(self, memory_limit: int | None) -> None:
        _ = self._gram  # Computed once, before several threads read it.

    def apply_weights(self, rows: CsrMatrix) -> Array:
        return self._apply_filter(rows, sign=1)

    def get_weight_columns(self, items: Array) -> Array:
        """The columns of W are the rows of the same filter with negated exponents."""
        return self._apply_filter(CsrMatrix.create_identity(self.adjacency.column_count).take_rows(items), sign=-1)

    def _apply_filter(self, rows: CsrMatrix, sign: int) -> Array:
        def compute_scales(exponent: float) -> Array:
            return compute_powers(self.adjacency.nnz_per_column, sign * exponent)

        def scale_input(exponent: float) -> CsrMatrix:
            return rows.with_data(rows.data * compute_scales(-exponent)[rows.indices])

        projections = self.alpha * scale_input(self.projection_exponent).matmul(self.item_vectors)
        scores = multiply(projections, self._packed_vectors)
        scores *= compute_scales(self.projection_exponent)
        signals, output_scales = scale_input(self.polynomial_exponent), compute_scales(self.polynomial_exponent)
        for start, end in split_range(rows.row_count, _USERS_PER_BLOCK):
            scores[start:end] += self._apply_polynomial(signals.take_rows(np.arange(start, end))).T * output_scales
        return scores

    def _apply_polynomial(self, signals: CsrMatrix) -> Array:
        """A column for each signal x.  T_0 = x,  T_1 = L x  and  T_k = 2 L T_k-1 - T_k-2,  for L = I - 2 N'N."""
        if self._gram is not None:
            return self._apply_polynomial_with_gram(signals.to_dense().T, self._gram)
        user_count, item_count = self.adjacency.shape
        previous, current, total = (allocate_aligned_zeros((item_count, _USERS_PER_BLOCK)) for _ in range(3))
        user_values, by_item = allocate_aligned_zeros((user_count, _USERS_PER_BLOCK)), self._by_item.arrays
        current[signals.indices, signals.get_row_indices()] = signals.data
        np.multiply(current, self.coefficients[0], out=total)
        for degree, coefficient in enumerate(self.coefficients[1:], 1):
            kernels.multiply_sparse_dense(self.adjacency.arrays, current, user_values)
            kernels.apply_chebyshev_step(by_item, user_values, min(degree, 2), coefficient, current, previous, total)
            previous, current = current, previous
        return total[:, : signals.row_count]

    def _apply_polynomial_with_gram(self, signals: Array, gram: Array) -> Array:
        previous, current, total = np.zeros_like(signals), signals, self.coefficients[0] * signals
        for degree, coefficient in enumerate(self.coefficients[1:], 1):
            previous, current = current, min(degree, 2) * (current - 2 * multiply(gram, current)) - previous
            total += coefficient * current
        return np.asarray(total)

    def validate(self) -> None:
        check_shape("adjacency", self.adjacency, self.interactions.shape)
        check_shape("coefficients", self.coefficients, (self.order + 1,))
        check_equal("item_vectors.ndim", self.item_vectors.ndim, 2)


@dataclass(frozen=True, eq=False)
class GfCf(GraphFilter):
    @classmethod
    def fit(cls, training: TrainingSet, config: GfCfConfig) -> Self:
        return cls._build(training, config, np.array([0.5, -0.5]), (0.0, 0.5))


@dataclass(frozen=True, eq=False)
class ChebyCf(GraphFilter):
    @classmethod
    def fit(cls, training: TrainingSet, config: ChebyCfConfig) -> Self:
        coefficients = compute_chebyshev_coefficients(config.order, config.flatness)
        return cls._build(training, config, coefficients, (config.beta, config.beta))


def normalise_adjacency(interactions: CsrMatrix) -> CsrMatrix:
    """N = D_u^-1/2 B D_i^-1/2"""
    item_scales = compute_powers(interactions.nnz_per_column, -0.5)[interactions.indices]
    return scale_rows(interactions.with_data(item_scales), compute_powers(interactions.nnz_per_row, -0.5))


def compute_chebyshev_coefficients(order: int, flatness: float) -> Array:
    """The coefficients of h(x) = (1 - sign(x) |x|^phi) / 2, computed as in the authors' code.

    h is sampled at x_j = -cos(j pi / K), with both rounded to three decimals, and interpolated as though those were
    the first-kind nodes t_j:  c_k = 2 / (K + 1) sum_j h_j T_k(t_j), with c_0 halved. K is `order`, and phi `flatness`.
    """
    j = np.arange(order + 1)
    x = np.round(-np.cos(j * np.pi / order), 3)
    h = np.round((1 - np.sign(x) * np.abs(x) ** flatness) / 2, 3)
    nodes = -np.cos((j + 0.5) * np.pi / (order + 1))
    coefficients: Array = 2 / (order + 1) * h @ np.polynomial.chebyshev.chebvander(nodes, order)
    coefficients[0] /= 2
    return coefficients


def estimate_svd_bytes(size: DataSize, vector_count: int) -> int:
    return 40 * vector_count * (size.n_users + size.n_items)


@cache_stage("vectors")
def compute_singular_vectors(adjacency: CsrMatrix, count: int, seed: int) -> Array:
    """V, of shape (item_count, at most `count`)."""
    if not count:
        return np.zeros((adjacency.column_count, 0), np.float32)
    rng = create_rng(seed, RandomStream.SINGULAR_VECTORS)
    return compute_right_singular_vectors(adjacency, count, rng, EXACT_TOLERANCE)
