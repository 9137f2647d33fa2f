"""The regressors of the priors of `bayes`: the implicit feedback, the rating counts and the item features."""

import numpy as np
from numpy import ndarray as Array

from recsys_core.data.features import FeatureMatrix, take_rows
from recsys_core.data.sparse import CsrMatrix
from recsys_core.models.common.truncated_svd import compute_right_singular_vectors, compute_row_components, matmul

# The rank to which the implicit feedback, the item features and the user features are each reduced.
COMPONENT_COUNT = 192


def build_unit_indicators(ratings: CsrMatrix) -> CsrMatrix:
    """The 0/1 matrix of rated pairs, with each row scaled to unit norm."""
    inverse_norms = (np.maximum(ratings.nnz_per_row, 1) ** -0.5).astype(np.float32)
    return ratings.with_data(ratings.repeat_per_entry(inverse_norms))


def compute_log_counts(ratings: CsrMatrix) -> Array:
    """ln(1 + each row's rating count), of shape (row_count, 1)."""
    return np.log1p(ratings.nnz_per_row).astype(np.float32)[:, None]


def compute_rms_norm(rows: Array) -> np.float32:
    """The root mean square of the rows' norms, or 1 if that is only rounding error, so that it can be a divisor."""
    norm = np.sqrt(np.square(rows).sum(axis=1).mean())
    return np.float32(norm if norm > 1e-6 else 1)


def reduce_item_features(
    features: FeatureMatrix | None, rated_items: Array, item_count: int, rng: np.random.Generator
) -> Array:
    """The leading components of every item's features. Over `rated_items` they have mean 0 and an RMS norm of 1.

    Returns:
        Shape (item_count, at most `COMPONENT_COUNT`), with no columns if `features` is None.
    """
    if features is None:
        return np.zeros((item_count, 0), np.float32)
    matrix = features.matrix
    if isinstance(matrix, CsrMatrix) and matrix.column_count > matrix.row_count:
        components = compute_row_components(matrix, COMPONENT_COUNT, rng)
    else:
        vectors = compute_right_singular_vectors(take_rows(matrix, rated_items), COMPONENT_COUNT, rng)
        components = matmul(matrix, vectors)
    components -= components[rated_items].mean(axis=0)
    return np.asarray(components / compute_rms_norm(components[rated_items]), np.float32)
