"""Similarities between the rows of a matrix: items by their ratings or features, or users by their ratings."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.simd import allocate_aligned_zeros
from recsys_core.compute.threads import get_thread_count, run_tasks, split_into_blocks, split_range, use_serial_blas
from recsys_core.data.features import MIN_RELATIVE_VARIANCE, FeatureMatrix, compute_inverse_sqrt
from recsys_core.data.sparse import CsrArrays, CsrMatrix, RowRange, as_dense, build_indptr, partition_by_cost
from recsys_core.models.baseline.biases import Biases
from recsys_core.models.knn import similarity_kernels as kernels
from recsys_core.models.knn.config import ContentSimilarity, Cosine, PearsonBaseline, RatingSimilarity
from recsys_core.models.knn.similarity_kernels import VectorNormalisation

# Sparse output is faster once the matrix has this many times more entries than nonzeros.
_MIN_SPARSITY_RATIO = 16
# In additions: the target cost of a tile, and the cost of computing one output entry from its sums.
_TILE_COST, _ENTRY_COST = 20_000_000, 32
_NO_PATTERN = CsrMatrix.create_empty(0, 0).arrays

# Names from `similarity_kernels.FORMULAS`.
type Formulas = tuple[str, ...]


class Similarity(ABC):
    """A similarity matrix of shape (row_count, column_count) that is computed on demand, by tiles of rows."""

    row_count: int
    column_count: int

    @property
    def max_entry_count(self) -> int:
        """An upper bound on the number of nonzero similarities."""
        return self.row_count * self.column_count

    @cached_property
    def is_sparse(self) -> bool:
        return _MIN_SPARSITY_RATIO * self.max_entry_count < self.row_count * self.column_count

    @abstractmethod
    def fill(self, tile: RowRange, out: Array, lower_only: bool = False) -> None:
        """Writes the rows of `tile` to `out`. With `lower_only`, only the lower triangle is required."""

    @abstractmethod
    def plan_tiles(self) -> list[RowRange]:
        """Row ranges of similar cost that cover the matrix."""

    def compute_rows(self, tile: RowRange) -> Array | CsrMatrix:
        """The rows of `tile`: dense, or a sparse matrix with unsorted indices where `is_sparse`."""
        out = np.empty((tile[1] - tile[0], self.column_count), np.float32)
        self.fill(tile, out)
        return out

    def compute_matrix(self) -> Array:
        """The full square matrix. It is symmetric, so only its lower triangle is computed."""
        matrix = np.zeros((self.column_count, self.column_count), np.float32)
        with use_serial_blas():
            run_tasks(lambda tile: self.fill(tile, matrix[slice(*tile)], True), self.plan_tiles()[::-1], "similarity")
        make_symmetric(matrix)
        return matrix


def make_symmetric(matrix: Array) -> None:
    run_tasks(lambda block: kernels.make_rows_symmetric(*block, matrix), split_range(len(matrix), 64))


class _SparseSimilarity(Similarity):
    """Compares `rows` with the columns of `by_column`, as in the product `rows @ by_column`."""

    def __init__(self, rows: CsrMatrix, by_column: CsrMatrix) -> None:
        self.row_count, self.column_count = rows.row_count, by_column.column_count
        self._rows, self._by_column = rows, by_column

    @cached_property
    def _product_counts(self) -> Array:
        """The number of multiplications for each row."""
        return self._rows.sum_per_row(self._by_column.nnz_per_row.astype(float), per_column=True).astype(np.int64)

    @property
    def max_entry_count(self) -> int:
        return int(np.minimum(self._product_counts, self.column_count).sum())

    def plan_tiles(self) -> list[RowRange]:
        # The cost of the output entries also limits a tile to a few megabytes.
        entry_counts = np.minimum(self._product_counts, self.column_count) + 1 if self.is_sparse else self.column_count
        cumulative_costs = build_indptr(self._product_counts + _ENTRY_COST * entry_counts)
        # Each tile zeroes a sum for every column, which must remain a small fraction of its cost.
        tile_cost = max(_TILE_COST, 200 * self.column_count)
        return partition_by_cost(cumulative_costs, int(cumulative_costs[-1]) // tile_cost + 1)

    def _find_pattern(self, tile: RowRange) -> CsrMatrix:
        """The entries of `tile` that may be nonzero, with uninitialised values."""
        capacity = int(np.minimum(self._product_counts[slice(*tile)], self.column_count).sum()) + 1
        indptr = np.zeros(tile[1] - tile[0] + 1, np.int64)
        pattern = CsrArrays(indptr, np.empty(capacity, np.uint32), np.empty(capacity, np.float32))
        kernels.find_nonzero_pattern(*tile, self._rows.arrays, self._by_column.arrays, self.column_count, pattern)
        return CsrMatrix(indptr, pattern.indices[: indptr[-1]], pattern.data[: indptr[-1]], self.column_count)

    def compute_rows(self, tile: RowRange) -> Array | CsrMatrix:
        if not self.is_sparse:
            return super().compute_rows(tile)
        pattern = self._find_pattern(tile)
        self.fill(tile, pattern.data[None], pattern=pattern.arrays)
        return pattern

    @abstractmethod
    def fill(self, tile: RowRange, out: Array, lower_only: bool = False, pattern: CsrArrays = _NO_PATTERN) -> None: ...


class CoRatedSimilarity(_SparseSimilarity):
    """A formula of the count, sums, squares and products over the columns that two rows share."""

    def __init__(self, rows: CsrMatrix, by_column: CsrMatrix, formula: str, shrinkage: float = 0.0) -> None:
        super().__init__(rows, by_column)
        self._formula, self._shrinkage = formula, shrinkage
        is_exact = all(_is_exact_in_float32(matrix.data, int(rows.nnz_per_row.max())) for matrix in (rows, by_column))
        self._sum_dtype = np.float32 if is_exact else np.float64

    def fill(self, tile: RowRange, out: Array, lower_only: bool = False, pattern: CsrArrays = _NO_PATTERN) -> None:
        self.fill_formulas(tile, (self._formula,), out[None], lower_only, pattern)

    def fill_formulas(
        self, tile: RowRange, formulas: Formulas, out: Array, lower_only: bool = False, pattern: CsrArrays = _NO_PATTERN
    ) -> None:
        codes = np.array([kernels.FORMULAS.index(formula) for formula in formulas])
        sums = allocate_aligned_zeros((kernels.SUM_VECTOR_LENGTH * self.column_count,), self._sum_dtype)
        kernels.compute_co_rated_similarities(
            *tile, self._rows.arrays, self._by_column.arrays, lower_only, codes, self._shrinkage, sums, pattern, out
        )

    def compute_entries(self, tile: RowRange, formulas: Formulas, query: CsrMatrix) -> Array:
        """The formulas at every entry of `query`, even with no co-rater, of shape (len(formulas), len(query))."""
        pattern = self._find_pattern(tile)
        values = np.zeros((len(formulas), 1, len(pattern) + 1), np.float32)
        values[:, 0, -1] = [formula == "slope" for formula in formulas]  # The kernel's values for no co-rater.
        self.fill_formulas(tile, formulas, values, pattern=pattern.arrays)
        keys = np.append(pattern.get_flat_indices(), np.iinfo(np.int64).max)
        order = np.argsort(keys)
        query_keys = query.get_flat_indices()
        indices = order[np.searchsorted(keys[order], query_keys)]
        return np.ascontiguousarray(values[:, 0, np.where(keys[indices] == query_keys, indices, -1)])


def count_co_rated_pairs(ratings: CsrMatrix) -> int:
    """The number of ordered pairs of ratings by the same user."""
    return int((ratings.nnz_per_row**2).sum())


def is_half_integer(values: Array) -> bool:
    def check_block(block: Array) -> bool:
        halves = 2 * block
        return bool((halves == np.rint(halves)).all())

    return all(run_tasks(check_block, split_into_blocks(values, 2**17)))


def _is_exact_in_float32(values: Array, max_term_count: int) -> bool:
    """Products of multiples of 0.5 sum exactly in float32, which is faster, while 4 * sum is below 2^24."""
    max_doubled_value = 2 * float(max(values.max(initial=0.5), -values.min(initial=0)))
    return max_doubled_value**2 * max_term_count < 2**24 and is_half_integer(values)


class SparseCosineSimilarity(_SparseSimilarity):
    """The cosine or correlation of sparse vectors, over all their dimensions."""

    def __init__(
        self, rows: CsrMatrix, by_column: CsrMatrix, row_norms: VectorNormalisation, column_norms: VectorNormalisation
    ) -> None:
        super().__init__(rows, by_column)
        self._normalisations = row_norms, column_norms

    @property
    def max_entry_count(self) -> int:
        """Centred vectors are correlated even if they share no nonzero dimension."""
        is_centred = any(side.shifts.any() for side in self._normalisations)
        return self.row_count * self.column_count if is_centred else super().max_entry_count

    def fill(self, tile: RowRange, out: Array, lower_only: bool = False, pattern: CsrArrays = _NO_PATTERN) -> None:
        kernels.compute_cosine_similarities(
            *tile, self._rows.arrays, self._by_column.arrays, lower_only, *self._normalisations, pattern, out
        )


class DenseCosineSimilarity(Similarity):
    def __init__(self, vectors: Array, means: Array, scales: Array) -> None:
        self.row_count = self.column_count = len(vectors)
        self._unit_vectors = (vectors - means.astype(np.float32)[:, None]) * scales.astype(np.float32)[:, None]

    def plan_tiles(self) -> list[RowRange]:
        return split_range(self.row_count, _get_dense_tile_row_count(self.column_count))

    def fill(self, tile: RowRange, out: Array, lower_only: bool = False) -> None:
        limit = tile[1] if lower_only else self.column_count
        np.matmul(self._unit_vectors[slice(*tile)], self._unit_vectors[:limit].T, out=out[:, :limit])


def _get_dense_tile_row_count(column_count: int) -> int:
    return max(16, min(256, 2**23 // column_count))


def estimate_tile_bytes(width: int, uses_features: bool) -> int:
    """The memory of all threads' tiles of `width` columns: their similarities, sort keys and neighbours."""
    entry_count = width * _get_dense_tile_row_count(width) if uses_features else _TILE_COST // _ENTRY_COST + 8 * width
    return 20 * min(get_thread_count() * entry_count, width**2)


def standardise_features(features: FeatureMatrix) -> FeatureMatrix:
    """(q - mean) / deviation for each feature, over the items that have any. Other items stay 0."""
    matrix, has_features = features.matrix, features.nonempty_mask
    vectors = as_dense(matrix)[has_features]
    standardised = np.zeros(matrix.shape, np.float32)
    if len(vectors):
        means = vectors.mean(axis=0, dtype=np.float64)
        vectors -= means.astype(np.float32)
        variances = np.einsum("if,if->f", vectors, vectors, dtype=np.float64) / len(vectors)
        vectors *= compute_inverse_sqrt(variances, MIN_RELATIVE_VARIANCE * means**2).astype(np.float32)
        standardised[has_features] = vectors
    return FeatureMatrix(features.names, standardised, None)


def build_feature_similarity(features: FeatureMatrix, config: ContentSimilarity) -> Similarity:
    if config.standardise_features:
        features = standardise_features(features)
    moments, matrix = features.moments, features.matrix
    means = moments.means if config.is_centred else np.zeros_like(moments.means)
    scales = moments.inverse_centred_norms if config.is_centred else moments.inverse_norms
    if not isinstance(matrix, CsrMatrix):
        return DenseCosineSimilarity(matrix, means, scales)
    normalisation = VectorNormalisation(means * np.sqrt(matrix.column_count), scales)
    return SparseCosineSimilarity(matrix, matrix.transpose(), normalisation, normalisation)


def build_item_similarity(vectors: CsrMatrix, config: RatingSimilarity) -> Similarity:
    return _build_rating_similarity(vectors.transpose(), vectors, config)


def build_user_similarity(
    training: CsrMatrix, query: CsrMatrix, config: RatingSimilarity, rating_unit: float, biases: tuple[Biases, Biases]
) -> Similarity:
    """The similarity of each user in the ratings `query` with each in `training`. `biases` are (training, query)."""
    training_vectors = centre_ratings(training, config, rating_unit, biases[0], training)
    query_vectors = centre_ratings(query, config, rating_unit, biases[1], training)
    return _build_rating_similarity(query_vectors, training_vectors.transpose(), config)


def centre_ratings(
    ratings: CsrMatrix, config: RatingSimilarity, unit: float, biases: Biases | None, training: CsrMatrix | None = None
) -> CsrMatrix:
    """Centres `ratings` as `config` requires, on `biases` for pearson-baseline. For MSD, divides them by `unit`.

    `training` is set only when users are compared, and supplies the item means.
    """
    if config.centre == "nothing":
        return ratings.with_data(ratings.data / unit) if config.formula == "msd" and unit != 1 else ratings
    # Between users the roles swap: correlation centres each user, and adjusted cosine each item.
    centre_on_users = "user mean" if training is None else "item mean"
    if config.centre == "baseline":
        assert biases
        offsets = biases.predict(ratings)
    elif config.centre == centre_on_users:
        offsets = ratings.repeat_per_entry(compute_row_means(ratings).astype(np.float32))
    else:
        item_means = compute_column_means(ratings if training is None else training)
        offsets = item_means.astype(np.float32)[ratings.indices]
    return ratings.with_data(np.subtract(ratings.data, offsets, out=offsets))


def is_over_co_raters(config: RatingSimilarity) -> bool:
    return not (isinstance(config, Cosine) and config.norm == "whole")


def _build_rating_similarity(rows: CsrMatrix, by_column: CsrMatrix, config: RatingSimilarity) -> Similarity:
    if is_over_co_raters(config):
        shrinkage = config.shrinkage if isinstance(config, PearsonBaseline) else 0.0
        return CoRatedSimilarity(rows, by_column, config.formula, shrinkage)
    squared_norms = rows.sum_per_row(np.square(rows.data)), by_column.sum_per_column(np.square(by_column.data))
    norms = (VectorNormalisation(np.zeros(len(side)), compute_inverse_sqrt(side, 0.0)) for side in squared_norms)
    return SparseCosineSimilarity(rows, by_column, *norms)


def compute_row_means(matrix: CsrMatrix, default: float = 0.0) -> Array:
    counts = matrix.nnz_per_row
    return np.where(counts > 0, matrix.sum_per_row(matrix.data) / np.maximum(counts, 1), default)


def compute_column_means(matrix: CsrMatrix, default: float = 0.0) -> Array:
    counts = matrix.nnz_per_column
    return np.where(counts > 0, matrix.sum_per_column(matrix.data) / np.maximum(counts, 1), default)
