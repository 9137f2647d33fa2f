"""The truncated SVD of a sparse or dense matrix X, from the leading eigenpairs of A = X'X or XX', whichever is smaller.

The eigenpairs come from block Lanczos with thick restarts (Wu and Simon 2000). The basis Q grows by A times its last
block, orthogonalised against all earlier blocks. Each eigenvector y of the small matrix Q'AQ gives the Ritz vector Q y.
A full basis restarts from the leading Ritz vectors. Both the product with A and the orthogonalisation are bound by
memory bandwidth, so a block costs little more than one vector.
"""

from collections.abc import Callable

import numpy as np
import scipy.linalg
from numpy import ndarray as Array

from recsys_core.compute.simd import LANES
from recsys_core.compute.threads import run_tasks, split_into_slices, use_serial_blas
from recsys_core.data.sparse import CsrMatrix
from recsys_core.errors import ModelError, cite

type Matrix = CsrMatrix | Array
type LinearOperator = Callable[[Array], Array]

# An eigenpair has converged once |A v - value v| <= tolerance * value.
EXACT_TOLERANCE = 1e-4
# Enough to reduce the dimension of features, and as a rule met without a restart.
APPROXIMATE_TOLERANCE = 0.2
_BLOCK_SIZE = LANES
# In single precision, an eigenvalue or a residual below this fraction of the largest eigenvalue is rounding error.
_RELATIVE_EPSILON = 1e-6
# Even a nearly flat spectrum takes about ten.
_MAX_RESTARTS = 300
_ROWS_PER_TASK = 2048


def compute_right_singular_vectors(
    matrix: Matrix, count: int, rng: np.random.Generator, tolerance: float = APPROXIMATE_TOLERANCE
) -> Array:
    """V of X = U S V', without the vectors whose singular value is 0.

    Args:
        matrix: X, of shape (row_count, column_count).
        count: The maximum number of vectors.
        rng: Draws the starting block.
        tolerance: The maximum relative residual of a squared singular value and its vector.

    Returns:
        Shape (column_count, at most `count`), in descending order of singular value.
    """
    transposed = matrix.transpose()
    if matrix.shape[0] >= matrix.shape[1]:
        return _decompose_gram(matrix, transposed, count, rng, tolerance)[1]
    singular_values, left_vectors = _decompose_gram(transposed, matrix, count, rng, tolerance)
    return matmul(transposed, left_vectors / singular_values)


def compute_row_components(matrix: Matrix, count: int, rng: np.random.Generator) -> Array:
    """X V, of shape (row_count, at most `count`). For a wide X it never allocates V, which could be far larger."""
    if matrix.shape[0] >= matrix.shape[1]:
        return matmul(matrix, compute_right_singular_vectors(matrix, count, rng))
    transposed = matrix.transpose()
    singular_values, vectors = _decompose_gram(transposed, matrix, count, rng, APPROXIMATE_TOLERANCE)
    # X X'U / S equals U S, but is exactly 0 in the rows where X is.
    for columns in split_into_slices(len(singular_values), _BLOCK_SIZE):
        vectors[:, columns] = matmul(matrix, matmul(transposed, vectors[:, columns] / singular_values[columns]))
    return vectors


def matmul(matrix: Matrix, dense: Array) -> Array:
    """`matrix @ dense` in single precision."""
    return matrix.matmul(dense) if isinstance(matrix, CsrMatrix) else np.asarray(matrix @ dense.astype(np.float32))


def _decompose_gram(
    matrix: Matrix, transposed: Matrix, count: int, rng: np.random.Generator, tolerance: float
) -> tuple[Array, Array]:
    """The leading nonzero singular values of `matrix`, and its right singular vectors."""
    with use_serial_blas():
        eigenvalues, vectors = compute_leading_eigenpairs(
            lambda block: matmul(transposed, matmul(matrix, block)), matrix.shape[1], count, rng, tolerance
        )
    is_nonzero = eigenvalues > _RELATIVE_EPSILON * eigenvalues[0]
    return np.sqrt(eigenvalues[is_nonzero]), np.ascontiguousarray(vectors[:, is_nonzero])


def compute_leading_eigenpairs(
    operator: LinearOperator, size: int, count: int, rng: np.random.Generator, tolerance: float = EXACT_TOLERANCE
) -> tuple[Array, Array]:
    """The `count` largest eigenvalues of a symmetric matrix A in descending order, and a column for each.

    Args:
        operator: Multiplies A, of shape (size, size), with a block of columns.
    """
    if tolerance < APPROXIMATE_TOLERANCE:
        restart_size = _BLOCK_SIZE * (count * 5 // 4 // _BLOCK_SIZE + 2)
        basis_size = 2 * restart_size + 4 * _BLOCK_SIZE
    else:  # A smaller basis suffices, and takes a third of the time.
        restart_size = _BLOCK_SIZE * (count // _BLOCK_SIZE + 1)
        basis_size = restart_size + 8 * _BLOCK_SIZE
    if size < basis_size + 2 * _BLOCK_SIZE:
        identity = np.eye(size, dtype=np.float32)
        dense = np.hstack([operator(identity[:, columns]) for columns in split_into_slices(size, _BLOCK_SIZE)])
        eigenvalues, vectors = _decompose_symmetric(dense)
        return eigenvalues[:count], vectors[:, :count]

    basis, projected = np.empty((size, basis_size), np.float32), np.zeros((basis_size, basis_size))
    block, filled_count = _decompose_qr(rng.standard_normal((size, _BLOCK_SIZE), np.float32))[0], 0
    for _ in range(_MAX_RESTARTS):
        for start in range(filled_count, basis_size, _BLOCK_SIZE):
            end = start + _BLOCK_SIZE
            basis[:, start:end] = block
            block, projected[:end, start:end], remainder = _compute_next_block(operator(block), basis[:, :end], rng)
        eigenvalues, rotation = _decompose_symmetric(projected)
        _rotate_basis(basis, rotation[:, :restart_size])
        residuals = np.linalg.norm(remainder @ rotation[-_BLOCK_SIZE:, :count], axis=0)
        is_converged = residuals <= tolerance * eigenvalues[:count] + _RELATIVE_EPSILON * eigenvalues[0]
        if is_converged.all():
            return eigenvalues[:count], basis[:, :count].copy()
        projected[:restart_size, :restart_size], filled_count = np.diag(eigenvalues[:restart_size]), restart_size
    raise ModelError(
        f"Lanczos did not converge: after {_MAX_RESTARTS} restarts, {np.count_nonzero(~is_converged)} of {count} "
        f"singular vectors have a relative residual above {tolerance:g}. "
        f"Change {cite('seed')}, or {cite('vectors')} if the model has it."
    )


def _decompose_symmetric(upper_triangle: Array) -> tuple[Array, Array]:
    """All eigenpairs, in descending order."""
    eigenvalues, vectors = np.linalg.eigh(upper_triangle.astype(np.float64), "U")
    return eigenvalues[::-1], vectors[:, ::-1].astype(np.float32, order="C")


def _decompose_qr(block: Array) -> tuple[Array, Array]:
    orthonormal, triangular = scipy.linalg.qr(block, mode="economic", check_finite=False)
    return np.ascontiguousarray(orthonormal), triangular


def _compute_next_block(product: Array, basis: Array, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """Decomposes `product` as basis @ coefficients + block @ remainder, and reorthogonalises `block`."""
    coefficients = _orthogonalise_in_place(product, basis)
    block, remainder = _decompose_qr(product)
    while True:
        _orthogonalise_in_place(block, basis)
        block, correction = _decompose_qr(block)
        remainder = correction @ remainder
        if scipy.linalg.svdvals(correction).min() > 0.5:
            return block, coefficients, remainder
        # The Krylov space is exhausted, as when A has a low rank. Slight noise supplies new directions.
        block += np.float32(_RELATIVE_EPSILON / np.sqrt(len(block))) * rng.standard_normal(block.shape, np.float32)


def _orthogonalise_in_place(block: Array, basis: Array) -> Array:
    """Subtracts from `block` its projection on `basis`, and returns the projection's coefficients."""
    row_slices = split_into_slices(len(basis), _ROWS_PER_TASK)
    coefficients: Array = np.sum(run_tasks(lambda rows: basis[rows].T @ block[rows], row_slices), axis=0)

    def subtract_projection(rows: slice) -> None:
        block[rows] -= basis[rows] @ coefficients

    run_tasks(subtract_projection, row_slices)
    return coefficients


def _rotate_basis(basis: Array, rotation: Array) -> None:
    def rotate_rows(rows: slice) -> None:
        basis[rows, : rotation.shape[1]] = basis[rows] @ rotation

    run_tasks(rotate_rows, split_into_slices(len(basis), _ROWS_PER_TASK))
