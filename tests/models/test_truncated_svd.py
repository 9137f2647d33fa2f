"""The truncated SVD against a dense SVD."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from recsys_core.compute.threads import limit_threads
from recsys_core.data.sparse import CsrMatrix
from recsys_core.models.common import truncated_svd
from recsys_core.models.common.truncated_svd import compute_right_singular_vectors, compute_row_components
from recsys_core.models.ranking.graph_filters import compute_singular_vectors, normalise_adjacency

LAYOUTS = [np.asarray, CsrMatrix.from_dense]


def make_graph(kind, shape, rng):
    if kind == "low rank":  # Below the number of requested vectors.
        return (rng.random((4, shape[1])) < 0.3)[rng.integers(4, size=shape[0])]
    if kind == "one pair":
        return np.arange(np.prod(shape)).reshape(shape) == 0
    mask = rng.random(shape) < 0.08
    if kind == "disconnected":  # Each component has a singular value of exactly 1.
        mask &= np.arange(shape[0])[:, None] % 5 == np.arange(shape[1]) % 5
    return mask


@pytest.mark.parametrize("kind", ["random", "disconnected", "low rank", "one pair"])
@pytest.mark.parametrize("shape", [(60, 40), (30, 90), (400, 230), (230, 400)])
def test_exact_vectors_match_a_dense_svd_at_any_thread_count(kind, shape, monkeypatch):
    monkeypatch.setattr(truncated_svd, "_ROWS_PER_TASK", 100)
    adjacency = normalise_adjacency(CsrMatrix.from_dense(make_graph(kind, shape, np.random.default_rng(0))))
    dense = adjacency.to_dense().astype(float)
    singular_values = np.linalg.svd(dense, compute_uv=False)[:12]
    with limit_threads(1):
        vectors = compute_singular_vectors(adjacency, 12, 0)
    assert_allclose(np.linalg.norm(dense @ vectors, axis=0), singular_values[singular_values > 1e-3], atol=1e-5)
    assert_allclose(vectors.T @ vectors, np.eye(vectors.shape[1]), atol=1e-5)
    with limit_threads(3):
        assert_array_equal(compute_singular_vectors(adjacency, 12, 0), vectors)


@pytest.mark.parametrize("to_layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(50, 30), (400, 230), (230, 400)])
def test_approximate_decomposition_finds_a_planted_subspace(shape, to_layout):
    rng = np.random.default_rng(0)
    dense = (rng.normal(size=(shape[0], 3)) @ rng.normal(size=(3, shape[1])) + 0.01 * rng.normal(size=shape)).astype(
        "f"
    )
    dense[7] = 0
    expected_vectors = np.linalg.svd(dense)[2][:3].T
    vectors = compute_right_singular_vectors(to_layout(dense), 3, rng)
    assert_allclose(vectors @ vectors.T, expected_vectors @ expected_vectors.T, atol=1e-3)
    components = compute_row_components(to_layout(dense), 3, rng)
    assert_allclose(abs(components), abs(dense @ expected_vectors), atol=1e-2)
    assert not components[7].any()


@pytest.mark.parametrize("to_layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(5, 9), (400, 230)])
def test_zero_matrix_has_no_components(shape, to_layout):
    components = compute_row_components(to_layout(np.zeros(shape, np.float32)), 3, np.random.default_rng(0))
    assert components.shape == (shape[0], 0)
