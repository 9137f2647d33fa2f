"""Each ranking model against its reference implementation."""

import numpy as np
import pytest
import reference_ranking as reference
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support import fit_test_model, make_dense_problem, make_training_set, to_csr_matrix

from recsys_core.compute.random_streams import RandomStream, create_rng
from recsys_core.compute.threads import limit_threads
from recsys_core.models.ranking import ease, graph_filters, ials, sparse_products

seeds = st.integers(0, 10**6)


def make_interactions(seed, user_count, item_count):
    return np.isfinite(make_dense_problem(seed, user_count, item_count)[0]).astype(float)


def fit_ranker(b, **parameters):
    ratings = np.where(b > 0, 1 + np.arange(b.shape[1]) % 5, np.nan)
    return fit_test_model(make_training_set(ratings), **parameters)


def fit_and_score(b, **parameters):
    return fit_ranker(b, **parameters).score_users(np.arange(len(b)), b.shape)


@pytest.mark.parametrize("item_count", [5, 16, 37, 70])
def test_ease(item_count, monkeypatch):
    monkeypatch.setattr(ease, "_TILE_SIZE", 16)
    b = make_interactions(item_count, 40, item_count)
    assert_allclose(fit_and_score(b, model="ease", ridge=3), reference.score_ease(b, 3), atol=2e-4)


@pytest.mark.parametrize("ridge", [0.01, 3, 1e6])
def test_ease_uses_the_dual_form_if_it_is_well_conditioned(ridge, monkeypatch):
    sizes, invert = [], ease.invert_in_place
    monkeypatch.setattr(ease, "_TILE_SIZE", 16)
    monkeypatch.setattr(ease, "invert_in_place", lambda matrix, label: [sizes.append(len(matrix)), invert(matrix)])
    b = make_interactions(0, 70, 150)
    actual, expected = fit_and_score(b, model="ease", ridge=ridge), reference.score_ease(b, ridge)
    assert sizes == [150 if ridge == 0.01 else 70]
    assert_allclose(actual, expected, atol=(1e-2 if ridge == 0.01 else 1e-4) * abs(expected).max())


def test_dual_ease_does_not_depend_on_the_thread_count():
    b, weights = make_interactions(0, 300, 400), []
    for thread_count in (1, 3):
        with limit_threads(thread_count):
            weights.append(fit_ranker(b, model="ease").item_weights)
    assert np.array_equal(*weights)


@given(seeds, st.integers(1, 30), st.sampled_from([0.3, 1]))
def test_top_products_break_ties_by_the_lower_column(seed, k, density):
    """At the low density, rows have fewer products than columns, which selects the other accumulator."""
    b = make_interactions(seed, 23, 25)
    b *= np.random.default_rng(seed + 1).random(b.shape) < density
    left, right = (to_csr_matrix(operand, np.logical_not) for operand in (b.T, b))
    actual, products = sparse_products.select_top_products(left, right, np.ones(25, np.float32), k), b.T @ b
    np.fill_diagonal(products, 0)
    assert_allclose(actual.transpose().to_dense().T, reference.truncate_rows(products, k))


@given(seeds)
def test_pruning_keeps_the_largest_magnitudes(seed):
    rng = np.random.default_rng(seed)
    weights, limits = rng.integers(-3, 4, (6, 15)).astype(np.float32), rng.integers(1, 20, 6)
    expected = [np.sign(row) * reference.truncate_rows(abs(row)[None], k)[0] for row, k in zip(weights, limits)]
    actual = sparse_products.prune_rows(weights, limits)
    assert_allclose(actual.to_dense(), expected)
    assert actual.data.all()


@pytest.mark.parametrize("k", [1, 5, 1000])
@pytest.mark.parametrize(
    ("name", "score_reference", "shape", "parameters"),
    [
        ("rp3beta", reference.score_rp3beta, (900, 12), {"alpha": 0.7, "beta": 0.3}),
        ("item-lists", reference.score_item_lists, (900, 12), {}),
        ("user-lists", reference.score_user_lists, (12, 900), {}),
    ],
)
def test_neighbour_models(name, score_reference, shape, parameters, k):
    """On enough data that no two neighbours tie, since rounding would decide between them."""
    b = make_interactions(k, *shape)
    assert_allclose(fit_and_score(b, model=name, k=k, **parameters), score_reference(b, k, **parameters), atol=1e-5)


@pytest.mark.parametrize("shape", [(45, 20), (20, 45)])
@pytest.mark.parametrize("factors", [1, 7, 100])
def test_pure_svd(shape, factors):
    b = make_interactions(factors, *shape)
    model = fit_ranker(b, model="pure-svd", factors=factors)
    actual, (users, items, _) = model.score_users(np.arange(len(b)), shape), model.get_latent_factors()
    assert_allclose(actual, reference.score_pure_svd(b, factors), atol=1e-3)
    assert_allclose(users @ items.T, actual, atol=1e-5)
    assert not actual[:, ~b.any(axis=0)].any()


def draw_initial_factors(b, factors):
    normals, is_seen = np.zeros((b.shape[1], factors)), b.any(axis=0)
    normals[is_seen] = create_rng(0, RandomStream.INITIAL_FACTORS).standard_normal((is_seen.sum(), factors), np.float32)
    return 0.1 / np.sqrt(factors) * normals


@pytest.mark.parametrize("factors", [1, 6, 16, 19])
def test_ials_with_enough_steps_is_the_exact_solution(factors, monkeypatch):
    monkeypatch.setattr(ials, "_CG_STEPS", 60)
    b = make_interactions(0, 60, 40)
    actual = fit_and_score(b, model="ials", factors=factors, epochs=3, regularisation=0.02)
    assert_allclose(actual, reference.score_ials(b, draw_initial_factors(b, factors), 3, 0.02, 0.1), atol=1e-3)


def test_ials_with_unscaled_regularisation_is_the_confidence_model(monkeypatch):
    monkeypatch.setattr(ials, "_CG_STEPS", 60)
    b, confidence, ridge = make_interactions(0, 60, 40), 11, 2
    parameters = {"unobserved_weight": 1 / (confidence - 1), "regularisation": ridge / confidence}
    model = fit_ranker(b, model="ials", factors=6, epochs=3, scale_regularisation=False, **parameters)
    scale = confidence / (confidence - 1)
    expected = reference.score_confidence_ials(b, np.sqrt(scale) * draw_initial_factors(b, 6), 3, confidence, ridge)
    assert_allclose(scale * model.score_users(np.arange(60), b.shape), expected, atol=1e-3)
    (contributions,) = model.explain(5, np.array([7]))
    assert scale * sum(term.value for term in contributions) == pytest.approx(expected[5, 7], abs=1e-3)


def test_ials_with_the_default_steps_is_near_the_exact_solution(monkeypatch):
    b, parameters = make_interactions(0, 60, 40), {"model": "ials", "factors": 8, "regularisation": 0.02}
    default_scores = fit_and_score(b, **parameters)
    monkeypatch.setattr(ials, "_CG_STEPS", 60)
    assert abs(default_scores - fit_and_score(b, **parameters)).mean() < 0.02


@pytest.mark.parametrize("gram_entries", [0, 10**6], ids=["sparse products", "Gram matrix"])
@settings(max_examples=6)
@given(seed=seeds, vectors=st.sampled_from([0, 3, 12]))
def test_graph_filters(monkeypatch, gram_entries, seed, vectors):
    monkeypatch.setattr(graph_filters, "_GRAM_ENTRIES_PER_PAIR", gram_entries)
    b = make_interactions(seed, 45, 20)
    assert_allclose(fit_and_score(b, model="gf-cf", vectors=vectors), reference.score_gf_cf(b, vectors, 0.3), atol=1e-3)
    expected = reference.score_chebycf(b, vectors, 0.2, 0.4, 8, 1.5)
    assert_allclose(fit_and_score(b, model="chebycf", vectors=vectors), expected, atol=1e-3)
