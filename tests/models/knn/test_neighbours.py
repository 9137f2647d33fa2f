import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import (
    fit_test_model,
    make_all_pairs,
    make_dense_problem,
    make_run_config,
    make_training_set,
    predict_all_pairs,
    to_csr_matrix,
)

from recsys_core.compute import memory
from recsys_core.config.experiment_config import ExperimentConfig
from recsys_core.config.sweeps import parse_sweep
from recsys_core.data.sparse import CsrMatrix
from recsys_core.models.baseline.biases import fit_plain_biases
from recsys_core.models.baseline.config import BiasConfig
from recsys_core.models.baseline.profiles import UserProfiles
from recsys_core.models.knn import panels, shared_search
from recsys_core.models.knn.config import SIMILARITIES, ContentSimilarity
from recsys_core.models.knn.item_knn import ItemKnn
from recsys_core.models.knn.neighbour_table import NO_REGRESSION, NeighbourTable, compute_pair_means
from recsys_core.models.knn.similarity import build_feature_similarity, build_item_similarity, centre_ratings
from recsys_core.storage.stages import StageCache

seeds = st.integers(0, 10**6)


@pytest.mark.parametrize("name", SIMILARITIES)
@settings(max_examples=8)
@given(seeds, st.sampled_from(["co-rated", "whole"]), st.sampled_from(["dense", "sparse"]), st.booleans())
def test_similarity(name, seed, norm, layout, half_integers):
    r, q = make_dense_problem(seed, items=40, halves=half_integers)
    training = make_training_set(r, q, layout)
    config = SIMILARITIES[name].from_params({"norm": norm})
    if isinstance(config, ContentSimilarity):
        similarity_matrix = build_feature_similarity(training.features, config)
    else:
        similarity_matrix = build_item_similarity(
            centre_ratings(training.ratings, config, 1, fit_plain_biases(training, BiasConfig())), config
        )
    expected, is_off_diagonal = reference.compute_similarities(r, name, q, norm), ~np.eye(len(q), dtype=bool)
    assert_allclose(similarity_matrix.compute_matrix()[is_off_diagonal], expected[is_off_diagonal], atol=2e-5)
    assert_allclose(similarity_matrix.compute_rows((0, len(q)))[is_off_diagonal], expected[is_off_diagonal], atol=2e-5)


@pytest.mark.parametrize("rule", ["baseline", "mean-centred", "weighted-sum", "regression"])
@settings(max_examples=10)
@given(seeds, st.sampled_from([1, 4, 1000]), st.booleans(), st.sampled_from([None, 3, 8]), st.booleans())
def test_item_knn(rule, seed, k, negative, model_size, symmetric):
    r, _ = make_dense_problem(seed, users=30)
    baseline = reference.compute_means(r, 0) + np.zeros(r.shape) if rule == "mean-centred" else reference.fit_als(r)
    similarities = reference.compute_similarities(r, "adjusted-cosine", norm="whole")
    expected = reference.predict_knn(
        r, similarities, k, baseline, rule.replace("mean-centred", "baseline"), negative, model_size, symmetric
    )
    parameters = {"model": "item-knn", "prediction": rule, "k": k, "negative": negative, "model_size": model_size}
    parameters["symmetric_lists"] = symmetric
    training = make_training_set(r)
    model = fit_test_model(training, **parameters)
    assert_allclose(predict_all_pairs(training, **parameters), expected, atol=2e-4)
    assert_allclose(model.predict(make_all_pairs(training)).values.reshape(r.shape), expected, atol=2e-4)
    assert_allclose(model.score_users(np.arange(len(r)), r.shape), expected, atol=2e-4)


def test_many_neighbours_and_many_users():
    r, q = make_dense_problem(0, users=300, items=140, features=20)
    expected = reference.predict_knn(
        r, reference.compute_similarities(r, "content-cosine", q), 45, reference.fit_als(r)
    )
    assert_allclose(
        predict_all_pairs(make_training_set(r, q), model="knn-content", similarity="cosine", k=45), expected, atol=2e-4
    )


def test_neighbours_baselines_include_s_ui():
    r, q = make_dense_problem(5)
    baseline = reference.fit_als(
        r, reference.compute_s_ui(r, q, "w-biased", "pearson", reference.fit_als(r)), 0.4 * np.isfinite(r).sum()
    )
    expected = reference.predict_knn(r, reference.compute_similarities(r, "content-pearson", q), 4, baseline)
    assert_allclose(
        predict_all_pairs(make_training_set(r, q), model="knn-content-sui", omega="paper", k=4), expected, atol=2e-4
    )


@settings(max_examples=10)
@given(seeds, st.sampled_from([2, 50]))
def test_user_knn(seed, k):
    r, _ = make_dense_problem(seed, items=60)
    expected = reference.predict_knn(
        r.T,
        reference.compute_similarities(r.T, "correlation"),
        k,
        (reference.compute_means(r, 1) + np.zeros(r.shape)).T,
    ).T
    assert_allclose(
        predict_all_pairs(make_training_set(r), model="user-knn", norm="co-rated", k=k), expected, atol=2e-4
    )


def test_ties_are_broken_by_the_lower_item_index():
    r = np.array([[np.nan, 1, 5, 3], [2, 4, 4, 2]])
    parameters = {"model": "item-knn", "similarity": "content-cosine", "k": 1}
    assert predict_all_pairs(make_training_set(r, np.ones((4, 2))), **parameters)[0, 0] == 1


@pytest.mark.parametrize("similarity", ["pearson", "adjusted-cosine", "content-pearson"])
def test_a_batched_shared_search_matches_separate_fits(similarity, monkeypatch):
    r, q = make_dense_problem(3)
    parameters = {"model": "knn-baseline", "similarity": similarity, "k": [2, 5, 9], "profile": ["none", "biased"]}
    runs = [
        run.model for run in ExperimentConfig(parse_sweep(parameters | {"omega": ["paper", "holdout"]})).expand_runs()
    ]
    training = make_training_set(r, q)
    pairs = make_all_pairs(training)
    expected_by_run = {run: ItemKnn.fit(training, run).predict(pairs).values for run in runs}
    for budget_bytes in (2**29, 100):
        monkeypatch.setattr(memory, "_MAX_SCRATCH_BYTES", budget_bytes)
        actual_by_run = {
            run: prediction.values for run, prediction, _ in ItemKnn.fit_predict_many(training, pairs, runs)
        }
        assert actual_by_run.keys() == expected_by_run.keys()
        for run in runs:
            assert_allclose(actual_by_run[run], expected_by_run[run], atol=1e-5)


def test_item_indices_past_65536():
    r, _ = make_dense_problem(0, halves=True)
    wide = np.hstack([np.full((len(r), 70_000), np.nan), r])
    training, query = make_training_set(wide), np.full(wide.shape, np.nan)
    query[:, 70_000:] = 0
    config = make_run_config(model="knn-baseline").model
    ((_, prediction, _),) = ItemKnn.fit_predict_many(training, to_csr_matrix(query), [config])
    assert_array_equal(
        prediction.values.reshape(r.shape), predict_all_pairs(make_training_set(r), model="knn-baseline")
    )


@pytest.mark.parametrize("name", ["pearson", "cosine", "msd"])
@settings(max_examples=5)
@given(seeds, st.sampled_from([(0.5, 5), (-10, 10), (0, 1), (3, 3), (90, 100)]), st.sampled_from([3, 64, 70]))
def test_panel_similarities_equal_co_rated_similarities_bitwise(name, seed, scale, item_count):
    """On the widest scale, 39 raters fill a 16-bit sum."""
    rng, (low, high) = np.random.default_rng(seed), scale
    r = np.minimum(rng.integers(2 * low, 4 * high - 2 * low + 1, (150, item_count)) / 2, high)
    r[rng.random(r.shape) > rng.random(item_count)] = r[:, 1] = np.nan
    r[0, 0] = low
    actual = panels.compute_similarity_matrix(to_csr_matrix(r), name)
    assert_array_equal(
        actual,
        build_item_similarity(to_csr_matrix(r), SIMILARITIES[name].from_params({"norm": "co-rated"})).compute_matrix(),
    )
    is_off_diagonal = ~np.eye(len(actual[:12]), dtype=bool)
    assert_allclose(
        actual[:12, :12][is_off_diagonal],
        reference.compute_similarities(r[:, :12], name, norm="co-rated")[is_off_diagonal],
        atol=2e-5,
    )


def test_panels_apply_only_to_dense_ratings_with_few_levels():
    ratings = np.random.default_rng(0).integers(1, 6, (30, 200)).astype(float)
    assert panels.is_applicable(to_csr_matrix(ratings), 10**6)
    assert not panels.is_applicable(to_csr_matrix(ratings), 100)
    for other in (ratings / 3, ratings * 20, np.where(np.eye(30, 200), ratings, np.nan)):
        assert not panels.is_applicable(to_csr_matrix(other), 10**6)


@settings(max_examples=25)
@given(seeds, st.sampled_from([70, 900, 2**16 - 1, 2**16]), st.lists(st.integers(1, 200), min_size=1, max_size=3))
def test_the_search_finds_the_top_rated_neighbours_at_any_rank(seed, column_count, k_values):
    rng, k_values = np.random.default_rng(seed), sorted(k_values)
    neighbours = rng.permutation(column_count)[: rng.integers(column_count // 2, column_count + 1)]
    weights = np.sort(rng.normal(size=len(neighbours)).astype(np.float32))[::-1].copy()
    table = CsrMatrix(np.array([0, len(neighbours)]), neighbours.astype(np.uint32), weights, column_count)
    r = np.full((5, column_count), np.nan)
    for user, items in enumerate(
        [neighbours[:300], neighbours[-300:], neighbours[[0, -1]], rng.permutation(column_count)[:500]]
    ):
        r[user, items] = rng.integers(1, 6, len(items))
    rated, query = to_csr_matrix(r), to_csr_matrix(np.zeros((1, len(r))))
    means, has_neighbours = compute_pair_means(
        NeighbourTable(table, NO_REGRESSION), query, rated, rated.data[:, None].copy(), k_values
    )
    assert has_neighbours.tolist() == [True] * 4 + [False]
    for user in range(4):
        rated_ranks = np.flatnonzero(~np.isnan(r[user, neighbours]))
        expected = [
            weights[rated_ranks[:k]] @ r[user, neighbours[rated_ranks[:k]]] / np.abs(weights[rated_ranks[:k]]).sum()
            for k in k_values
        ]
        assert_allclose(means[:, 0, user], expected, atol=1e-5)


def test_the_search_tolerates_the_duplicate_ratings_of_a_corrupt_file():
    table = CsrMatrix(np.array([0, 2]), np.array([2, 1], np.uint32), np.ones(2, np.float32), 3)
    rated = CsrMatrix(np.array([0, 100]), np.ones(100, np.uint32), np.full(100, 4, np.float32), 3)
    means, _ = compute_pair_means(
        NeighbourTable(table, NO_REGRESSION), to_csr_matrix(np.zeros((1, 1))), rated, rated.data[:, None].copy(), [3]
    )
    assert means.item() == 4


def test_profiles_are_built_once_even_if_their_stage_is_evicted(monkeypatch):
    calls, compute_s_ui = [], UserProfiles.compute_s_ui_by_measure
    monkeypatch.setattr(
        UserProfiles, "compute_s_ui_by_measure", lambda *arguments: calls.append(arguments) or compute_s_ui(*arguments)
    )
    monkeypatch.setattr(
        shared_search,
        "compute_pair_means",
        evict_stages_before(stages := StageCache(), shared_search.compute_pair_means),
    )
    with stages.activate():
        predict_all_pairs(make_training_set(*make_dense_problem(0)), model="knn-content-sui", omega="paper")
    assert len(calls) == 1


def evict_stages_before(stages, function):
    return lambda *arguments: stages._results.clear() or function(*arguments)
