"""Item and user features, as a dense or a sparse matrix."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np

from recsys_core.compute.simd import LANES, allocate_aligned_zeros
from recsys_core.data.sparse import CsrMatrix, as_dense
from recsys_core.storage.files import compute_digest
from recsys_core.storage.npz import compute_fingerprint
from recsys_core.storage.records import Stored
from recsys_core.storage.validation import check_equal, check_shape

# A vector whose variance is under this fraction of its mean square is constant up to rounding.
MIN_RELATIVE_VARIANCE = 1e-10
_MAX_BLOCK_COLUMNS = 96


class FeatureMoments(NamedTuple):
    """Statistics of each feature vector, with shape (rows,). The inverse of a zero norm is 0."""

    means: np.ndarray
    inverse_norms: np.ndarray
    inverse_centred_norms: np.ndarray


@dataclass(frozen=True, eq=False)
class FeatureMatrix:
    """Item features or user features, with shape (rows, len(names)). Exactly one of `dense` and `sparse` is set."""

    names: Annotated[list[str], Stored("names")]
    dense: Annotated[np.ndarray | None, Stored("dense")]
    sparse: Annotated[CsrMatrix | None, Stored("sparse")]

    @property
    def matrix(self) -> np.ndarray | CsrMatrix:
        matrix = self.sparse if self.dense is None else self.dense
        assert matrix is not None
        return matrix

    @cached_property
    def nonempty_mask(self) -> np.ndarray:
        """True for each row that has any feature."""
        matrix = self.matrix
        return matrix.nnz_per_row > 0 if isinstance(matrix, CsrMatrix) else np.asarray(matrix.any(axis=1))

    def check_row_count(self, field_name: str, row_count: int) -> None:
        """Validates features from a model file, where they are the field `field_name`."""
        check_equal(f"the number of layouts in {field_name}", (self.dense is not None) + (self.sparse is not None), 1)
        check_shape(field_name, self.matrix, (row_count, len(self.names)))

    def take_rows(self, rows: np.ndarray) -> FeatureMatrix:
        subset = take_rows(self.matrix, rows)
        return replace(self, sparse=subset) if isinstance(subset, CsrMatrix) else replace(self, dense=subset)

    @property
    def size_bytes(self) -> int:
        return 8 * len(self.matrix) if isinstance(self.matrix, CsrMatrix) else self.matrix.nbytes

    @cached_property
    def fingerprint(self) -> str:
        matrix = self.matrix
        matrix_fingerprint = matrix.fingerprint if isinstance(matrix, CsrMatrix) else compute_fingerprint(matrix)
        return compute_digest(self.names, matrix_fingerprint)

    def get_vectors(self, rows: np.ndarray) -> np.ndarray:
        """Returns a dense float64 array with shape (len(rows), features)."""
        return np.asarray(as_dense(take_rows(self.matrix, rows.astype(np.int64))), np.float64)

    def get_vector(self, row: int) -> np.ndarray:
        return np.asarray(self.get_vectors(np.array([row]))[0])

    @cached_property
    def column_blocks(self) -> np.ndarray:
        """`dense` with shape (blocks, rows, block width), zero-padded. A block fits in the CPU cache."""
        assert self.dense is not None
        row_count, column_count = self.dense.shape
        block_count = -(-column_count // _MAX_BLOCK_COLUMNS)
        block_width = -(-column_count // (block_count * 2 * LANES)) * 2 * LANES
        blocks = allocate_aligned_zeros((block_count, row_count, block_width))
        for index, block in enumerate(blocks):
            columns = self.dense[:, index * block_width : (index + 1) * block_width]
            block[:, : columns.shape[1]] = columns
        return blocks

    @cached_property
    def moments(self) -> FeatureMoments:
        matrix = self.matrix
        if isinstance(matrix, CsrMatrix):
            values = matrix.data.astype(np.float64)
            sums, squares = matrix.sum_per_row(values), matrix.sum_per_row(values**2)
        else:
            sums = matrix.sum(axis=1, dtype=np.float64)
            squares = np.einsum("if,if->i", matrix, matrix, dtype=np.float64)
        means = sums / len(self.names)
        inverse_centred_norms = compute_inverse_sqrt(squares - sums * means, MIN_RELATIVE_VARIANCE * squares)
        return FeatureMoments(means, compute_inverse_sqrt(squares, 0.0), inverse_centred_norms)


def take_rows(matrix: np.ndarray | CsrMatrix, rows: np.ndarray) -> np.ndarray | CsrMatrix:
    """Returns a copy of `rows` of `matrix`. The index -1 gives an empty row."""
    if isinstance(matrix, CsrMatrix):
        return matrix.take_rows(rows[rows >= 0]).scatter_rows(np.flatnonzero(rows >= 0), len(rows))
    subset: np.ndarray = matrix[rows]
    subset[rows < 0] = 0
    return subset


def normalise_rows(matrix: np.ndarray) -> np.ndarray:
    """Scales each row to unit L2 norm. A zero row stays zero."""
    return np.asarray(matrix * compute_inverse_sqrt(np.square(matrix).sum(axis=1, keepdims=True), 0.0), np.float32)


def compute_inverse_sqrt(squares: np.ndarray, threshold: np.ndarray | float) -> np.ndarray:
    """Returns 1 / sqrt(squares) where `squares` exceeds `threshold`, and 0 elsewhere."""
    is_valid = squares > threshold
    return np.where(is_valid, np.where(is_valid, squares, 1.0) ** -0.5, 0.0)
