"""Item kNN on large catalogues: sparse similarities, and neighbours that are computed on demand."""

from pathlib import Path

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
    make_training_set,
    predict_all_pairs,
    run_cli,
    run_cli_json,
    to_csr_matrix,
    write_frames,
)

import recsys_core
from recsys_core.compute.threads import limit_threads, split_range
from recsys_core.data.sparse import CsrMatrix
from recsys_core.models.baseline.biases import fit_plain_biases
from recsys_core.models.baseline.config import BiasConfig
from recsys_core.models.knn import item_knn, similarity
from recsys_core.models.knn.config import SIMILARITIES, ContentSimilarity

seeds = st.integers(0, 10**6)
RULES = ["baseline", "mean-centred", "weighted-sum", "regression"]
PADDED_COLUMN_COUNT = 400


@pytest.fixture(autouse=True)
def use_several_tiles(monkeypatch):
    for similarity_class in (similarity._SparseSimilarity, similarity.DenseCosineSimilarity):
        monkeypatch.setattr(
            similarity_class, "plan_tiles", lambda self: split_range(self.row_count, self.row_count // 3 + 1)
        )


def pad_columns(matrix, seed, fill_value=np.nan):
    """Scatters the columns, in order, among empty ones. Returns the matrix and the columns' new indices."""
    columns = np.sort(np.random.default_rng(seed).choice(PADDED_COLUMN_COUNT, matrix.shape[1], replace=False))
    wide = np.full((len(matrix), PADDED_COLUMN_COUNT), fill_value)
    wide[:, columns] = matrix
    return wide, columns


@pytest.mark.parametrize("name", [name for name in SIMILARITIES if name != "content-pearson"])
@settings(max_examples=4)
@given(seeds, st.sampled_from(["co-rated", "whole"]), st.booleans())
def test_sparse_similarity(name, seed, norm, half_integers):
    r, q = make_dense_problem(seed, halves=half_integers)
    r[:12, :8] = r[12:, 10:] = np.nan  # Some items then share no user.
    (wide, columns), features = pad_columns(r, seed), pad_columns(q.T, seed, 0.0)[0].T
    training, config = make_training_set(wide, features, "sparse"), SIMILARITIES[name].from_params({"norm": norm})
    if isinstance(config, ContentSimilarity):
        similarity_matrix = similarity.build_feature_similarity(training.features, config)
    else:
        vectors = similarity.centre_ratings(training.ratings, config, 1, fit_plain_biases(training, BiasConfig()))
        similarity_matrix = similarity.build_item_similarity(vectors, config)
    tiles = [similarity_matrix.compute_rows(tile) for tile in similarity_matrix.plan_tiles()]
    assert all(isinstance(tile, CsrMatrix) for tile in tiles)
    assert sum(map(len, tiles)) <= min(similarity_matrix.max_entry_count, len(q) ** 2)
    actual, expected = (
        np.vstack([tile.to_dense() for tile in tiles]),
        np.zeros((PADDED_COLUMN_COUNT, PADDED_COLUMN_COUNT)),
    )
    expected[np.ix_(columns, columns)] = reference.compute_similarities(r, name, q, norm)
    is_off_diagonal = ~np.eye(PADDED_COLUMN_COUNT, dtype=bool)
    assert_allclose(actual[is_off_diagonal], expected[is_off_diagonal], atol=2e-5)


def test_centred_features_are_never_treated_as_sparse():
    """They are correlated even where they share no nonzero feature."""
    r, q = make_dense_problem(0)
    training = make_training_set(pad_columns(r, 0)[0], pad_columns(q.T, 0, 0.0)[0].T, "sparse")
    assert not similarity.build_feature_similarity(training.features, SIMILARITIES["content-pearson"]()).is_sparse


@pytest.fixture
def forbid_dense_rows(monkeypatch):
    monkeypatch.delattr("recsys_core.models.knn.neighbour_table.NeighbourSelector._select_from_dense")


@pytest.mark.parametrize("rule", RULES)
@settings(max_examples=5)
@given(seeds, st.sampled_from([1, 4, 1000]), st.booleans(), st.sampled_from([None, 3]))
def test_item_knn_on_sparse_similarities(forbid_dense_rows, rule, seed, k, negative, model_size):
    r, _ = make_dense_problem(seed, users=30)
    baseline = reference.compute_means(r, 0) + np.zeros(r.shape) if rule == "mean-centred" else reference.fit_als(r)
    similarities = reference.compute_similarities(r, "adjusted-cosine", norm="whole")
    expected = reference.predict_knn(
        r, similarities, k, baseline, rule.replace("mean-centred", "baseline"), negative, model_size
    )
    wide, columns = pad_columns(r, seed)
    actual = predict_all_pairs(
        make_training_set(wide), model="item-knn", prediction=rule, k=k, negative=negative, model_size=model_size
    )
    assert_allclose(actual[:, columns], expected, atol=2e-4)


@settings(max_examples=4)
@given(seeds, st.sampled_from([2, 50]))
def test_user_knn_on_sparse_similarities(forbid_dense_rows, seed, k):
    r, _ = make_dense_problem(seed, users=12, items=60)
    expected = reference.predict_knn(
        r.T,
        reference.compute_similarities(r.T, "correlation"),
        k,
        (reference.compute_means(r, 1) + np.zeros(r.shape)).T,
    ).T
    tall, columns = pad_columns(r.T, seed)
    assert_allclose(
        predict_all_pairs(make_training_set(tall.T), model="user-knn", norm="co-rated", k=k)[columns],
        expected,
        atol=2e-4,
    )


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(
    ("name", "is_sparse"), [("pearson-baseline", False), ("adjusted-cosine", True), ("content-pearson", False)]
)
def test_on_demand_neighbours_match_a_stored_table(rule, name, is_sparse, monkeypatch):
    r, q = make_dense_problem(1, users=30)
    baseline = reference.compute_means(r, 0) + np.zeros(r.shape) if rule == "mean-centred" else reference.fit_als(r)
    expected = reference.predict_knn(
        r,
        reference.compute_similarities(r, name, q, "whole"),
        3,
        baseline,
        rule.replace("mean-centred", "baseline"),
        True,
    )
    wide, columns = pad_columns(r, 1) if is_sparse else (r, np.arange(len(q)))
    training = make_training_set(wide, None if is_sparse else q)
    parameters = {"model": "item-knn", "similarity": name, "prediction": rule, "k": 3, "negative": True}
    monkeypatch.setattr(item_knn, "_MAX_STORED_ENTRIES_PER_RATING", 1000)
    stored = fit_test_model(training, **parameters)
    monkeypatch.setattr(item_knn, "_MAX_STORED_ENTRIES_PER_RATING", 0)
    model = fit_test_model(training, **parameters)
    assert (stored.similarity_spec, model.neighbours) == (None, None)
    model.validate()
    unrated = np.full(wide.shape, np.nan)
    unrated[3:9, columns] = np.where(np.isnan(r[3:9]), 0, np.nan)

    def assert_matches_reference():
        assert_allclose(
            model.predict(make_all_pairs(training)).values.reshape(wide.shape)[:, columns], expected, atol=2e-4
        )
        assert_allclose(model.score_users(np.array([2, 7]), wide.shape)[:, columns], expected[[2, 7]], atol=2e-4)
        assert_allclose(
            [sum(contribution.value for contribution in contributions) for contributions in model.explain(5, columns)],
            expected[5],
            atol=2e-4,
        )
        assert_allclose(
            model.compute_item_similarities(columns[::-2]), stored.compute_item_similarities(columns[::-2]), atol=1e-6
        )
        for actual_attributions, expected_attributions in zip(
            model.compute_attributions(to_csr_matrix(unrated)),
            stored.compute_attributions(to_csr_matrix(unrated)),
            strict=True,
        ):
            assert_array_equal(actual_attributions.indices, expected_attributions.indices)

    model.warm_up(1)
    assert model._warm_up_state.table is None
    assert_matches_reference()
    with limit_threads(1):
        single_thread_scores = model.score_users(np.arange(len(r)), wide.shape)
    with limit_threads(3):
        assert_array_equal(model.score_users(np.arange(len(r)), wide.shape), single_thread_scores)
    model.warm_up(None)
    assert model._warm_up_state.table is not None
    assert_matches_reference()
    assert_allclose(model.score_users(np.arange(len(r)), wide.shape), single_thread_scores, atol=1e-6)
    monkeypatch.setattr(item_knn, "_MIN_MEAN_NEIGHBOURS_BY_ITEM", 0)
    monkeypatch.setattr(item_knn, "_MIN_USERS_BY_ITEM", 1)
    assert_matches_reference()


def test_regression_keeps_the_rating_of_a_neighbour_with_no_co_rater():
    r, q = np.array([[4, np.nan], [np.nan, 2]]), np.ones((2, 1))
    wide, columns = pad_columns(r, 0)
    parameters = {"model": "item-knn", "similarity": "content-cosine", "prediction": "regression"}
    assert predict_all_pairs(make_training_set(r, q), **parameters)[0, 1] == 4
    training = make_training_set(wide, pad_columns(q.T, 0, 0.0)[0].T, "sparse", memory=1)
    assert predict_all_pairs(training, **parameters)[0, columns[1]] == 4


def test_model_file_size_is_linear_in_the_ratings(monkeypatch):
    ratings, _ = write_frames(users=60, items=400, ratings=6000)
    train_command = "train --ratings ratings.csv --model knn-baseline --popularity-weight 0 --out"
    run_cli(f"{train_command} small")
    monkeypatch.setattr(item_knn, "_MAX_STORED_ENTRIES_PER_RATING", 10**6)
    run_cli(f"{train_command} full")
    assert Path("small").stat().st_size < 30 * len(ratings) < Path("full").stat().st_size / 2
    for user_flags in ("--user u3", "--all-users"):
        small, full = (run_cli_json(f"recommend {name} {user_flags}") for name in ("small", "full"))
        assert [(row["user"], row["item"]) for row in small] == [(row["user"], row["item"]) for row in full]
    small, full = (recsys_core.load(name).predict(ratings).prediction for name in ("small", "full"))
    assert_array_equal(small, full)
