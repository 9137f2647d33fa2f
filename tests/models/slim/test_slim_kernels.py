"""Both solvers of SLIM against scikit-learn's ElasticNet and the conditions for a minimum."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference_ranking import truncate_rows
from sklearn.linear_model import ElasticNet
from support import fit_test_model, make_training_set

from recsys_core.data.sparse import CsrMatrix
from recsys_core.models.slim import solver

MAX_GRAM_BYTES = {"gram": 2**31, "residuals": 0}


def make_interactions(seed, user_count, item_count):
    """Items of very different popularity, the first of which has no user."""
    rng = np.random.default_rng(seed)
    b = rng.random((user_count, item_count)) < rng.random(item_count) ** 2
    b[0, -1], b[:, 0] = True, False
    return b.astype(float)


def fit_weights(b, method, **parameters):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(solver, "_MAX_GRAM_BYTES", MAX_GRAM_BYTES[method])
        patch.setattr(solver, "_MIN_GRAM_DENSITY", 0)
        training = make_training_set(np.where(b > 0, 1, np.nan))
        return fit_test_model(training, model="slim", tolerance=1e-5, **parameters).weights.to_dense()


def fit_reference_weights(b, alpha, l1_ratio):
    b = b[b.any(axis=1)]
    regression = ElasticNet(alpha, l1_ratio=l1_ratio, positive=True, fit_intercept=False, tol=1e-10, max_iter=10**5)
    return np.transpose([regression.fit(b * (1 - mask), b @ mask).coef_.copy() for mask in np.eye(b.shape[1])])


def assert_is_minimum(weights, b, alpha, l1_ratio):
    """The derivative is 0 at each positive weight, and is not negative at the others."""
    derivatives = b.T @ (b @ weights - b) / b.any(axis=1).sum() + alpha * (l1_ratio + (1 - l1_ratio) * weights)
    np.fill_diagonal(derivatives, 0)
    assert weights.min() >= 0
    assert not weights.diagonal().any()
    assert derivatives.min() > -2e-4
    assert_allclose(derivatives[weights > 0], 0, atol=2e-4)


@pytest.mark.parametrize("method", MAX_GRAM_BYTES)
@pytest.mark.parametrize(("alpha", "l1_ratio", "k"), [(0.05, 0.3, 99), (0.5, 0.001, 99), (0.1, 0.01, 3)])
def test_weights_match_scikit_learn(method, alpha, l1_ratio, k):
    b = make_interactions(3, 90, 21)
    expected = truncate_rows(fit_reference_weights(b, alpha, l1_ratio).T, k).T
    assert np.count_nonzero(expected) > 30
    assert_allclose(fit_weights(b, method, alpha=alpha, l1_ratio=l1_ratio, k=k), expected, atol=2e-4)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10**6),
    shape=st.tuples(st.integers(1, 60), st.integers(2, 150)),
    alpha=st.sampled_from([0.02, 0.3, 5]),
    l1_ratio=st.sampled_from([0, 0.01, 0.5, 1]),
    method=st.sampled_from(list(MAX_GRAM_BYTES)),
)
def test_weights_minimise_the_objective(seed, shape, alpha, l1_ratio, method):
    b = make_interactions(seed, *shape)
    assert_is_minimum(fit_weights(b, method, alpha=alpha, l1_ratio=l1_ratio), b, alpha, l1_ratio)


@pytest.mark.parametrize("copy_count", [1, 40])
def test_an_item_may_have_more_weights_than_the_working_set(copy_count, monkeypatch):
    """Copies of an item tie in the selection of the working set."""
    monkeypatch.setattr(solver, "_MAX_WORKING_SET_SIZE", 16)
    b = np.tile(make_interactions(1, 50, 120 // copy_count), copy_count)
    weights = fit_weights(b, "gram", alpha=5, l1_ratio=0)
    assert np.count_nonzero(weights, axis=0).max() > 32
    assert_is_minimum(weights, b, 5, 0)


def test_counts_above_16_bits_do_not_overflow():
    b = np.ones((2**16 + 5, 2))
    b[:3, 0] = 0
    weights = solver.solve_weights(CsrMatrix.from_dense(b), 0, 1000, 9, 1e-5).to_dense()
    assert_allclose(weights, (2**16 + 2) / (b.sum(axis=0)[:, None] + 1000) * (1 - np.eye(2)), rtol=1e-5)


def test_small_groups_among_many_users_are_solved_independently():
    """With so few candidates for each target, the residual solver clears only their users' predictions."""
    group = np.repeat([[1.0, 1], [1, 0], [0, 1]], [30, 10, 20], axis=0)
    b = np.kron(np.eye(40), group)
    expected = np.kron(np.eye(40), [[0, 30 / (40 + 24)], [30 / (50 + 24), 0]])
    assert_allclose(fit_weights(b, "residuals", alpha=0.01, l1_ratio=0), expected, atol=1e-6)
