"""Weighted neighbour lists, content kNN and s_ui as a ranking signal."""

import numpy as np
import pandas as pd
import pytest
import reference_ranking as reference
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from support import fit_test_model, make_frames, make_training_set, run_cli, run_cli_json

import recsys_core
from recsys_core.compute.threads import limit_threads
from recsys_core.data.interactions import UserInteractions
from recsys_core.data.sparse import CsrMatrix
from recsys_core.errors import NotApplicableError
from recsys_core.models.ranking.similarity import Similarity

seeds = st.integers(0, 10**6)
weightings = st.sampled_from(["none", "tf-idf", "bm25"])
normalisations = st.sampled_from([{"shrinkage": 0}, {"shrinkage": 7.5}, {"normalise": False}])
layouts = st.sampled_from(["dense", "sparse"])


def make_problem(seed, user_count=30, item_count=25, feature_count=40):
    """B and sparse, non-negative features. User 0 and item 1 have no interactions, and item 2 has no features."""
    rng = np.random.default_rng(seed)
    b = (rng.random((user_count, item_count)) < 0.3).astype(float)
    features = rng.random((item_count, feature_count)) * (rng.random((item_count, feature_count)) < 0.2)
    b[0] = b[:, 1] = features[2] = 0
    return b, features.astype(np.float32).astype(float)


def fit_ranker(b, features=None, layout="sparse", **parameters):
    ratings = np.where(b > 0, 1 + np.arange(b.shape[1]) % 5, np.nan)
    return fit_test_model(make_training_set(ratings, features, layout), **parameters)


def score_all(model, b):
    return model.score_users(np.arange(len(b)), b.shape)


def assert_close(actual, expected):
    assert_allclose(actual, expected, atol=2e-5 * abs(expected).max())


@settings(max_examples=25)
@given(seeds, st.integers(1, 200), st.sampled_from([0.004, 0.02, 0.5]), st.sampled_from([0, 3]))
def test_neighbour_search_is_exact_with_ties(seed, k, density, dense_column_count):
    """Small integers have exact products. The densities select the sparse and the dense accumulator."""
    rng = np.random.default_rng(seed)
    rows = rng.integers(-1, 4, (190, 40)) * (rng.random((190, 40)) < density)
    actual = Similarity("none", False, 0, False).find_neighbours(CsrMatrix.from_dense(rows), k, dense_column_count)
    assert_allclose(actual.transpose().to_dense(), reference.find_neighbours(rows.astype(float), k, normalise=False))


def test_neighbour_search_is_exact_if_its_sample_holds_all_the_large_values():
    rows = 1.0 + 100 * (np.arange(340) % 17 == 0)[:, None]
    actual = Similarity("none", False, 0, False).find_neighbours(CsrMatrix.from_dense(rows), 40)
    assert_allclose(actual.transpose().to_dense(), reference.find_neighbours(rows, 40, normalise=False))


@settings(max_examples=20)
@given(seeds, weightings, normalisations, st.sampled_from(["cosine", "correlation"]))
def test_weighted_neighbour_lists(seed, weighting, options, user_similarity):
    """Without truncation, since rounding would decide between the tied similarities of 0/1 vectors."""
    b, options = make_problem(seed, item_count=29)[0], options | {"k": 99, "weighting": weighting}
    assert_close(score_all(fit_ranker(b, model="item-lists", **options), b), reference.score_item_lists(b, **options))
    if options.get("normalise", True):
        options |= {"user_similarity": user_similarity}
    assert_close(score_all(fit_ranker(b, model="user-lists", **options), b), reference.score_user_lists(b, **options))


@settings(max_examples=20)
@given(seeds, weightings, normalisations, st.sampled_from(["cosine", "correlation"]))
def test_a_folded_in_user_has_the_neighbours_of_the_same_training_user(seed, weighting, options, user_similarity):
    """The only addition is that training user, whose items are all seen."""
    b = make_problem(seed)[0]
    model = fit_ranker(b, model="user-lists", k=30, weighting=weighting, user_similarity=user_similarity, **options)
    folded_in = model.fold_in_users(UserInteractions(CsrMatrix.from_dense(b)))
    assert_close(score_all(folded_in, b)[b == 0], score_all(model, b)[b == 0])


@settings(max_examples=25)
@given(seeds, st.integers(1, 30), weightings, normalisations, layouts, st.sampled_from([None, 0.3, 2]))
def test_content_knn(seed, k, weighting, options, layout, feature_weight):
    b, features = make_problem(seed)
    options = options | {"k": k, "weighting": weighting}
    if feature_weight:  # Items that share only users may tie.
        options |= {"feature_weight": feature_weight, "k": 99}
    model = fit_ranker(b, features, layout, model="item-knn-cfcbf" if feature_weight else "item-knn-cbf", **options)
    assert_close(score_all(model, b), reference.score_content_knn(b, features, **options))


@pytest.mark.parametrize(
    ("layout", "sign", "expected_weighting"), [("sparse", 1, "tf-idf"), ("dense", 1, "none"), ("sparse", -1, "none")]
)
def test_auto_weighting_is_tf_idf_only_for_sparse_counts(layout, sign, expected_weighting):
    b, features = make_problem(0)
    features[:12] *= sign
    model = fit_ranker(b, features, layout, model="item-knn-cbf", k=5, shrinkage=0)
    assert_close(score_all(model, b), reference.score_content_knn(b, features, 5, expected_weighting))


@pytest.mark.parametrize(("model", "parameter"), [("item-knn-cbf", "weighting"), ("ranking-sui", "profile_weighting")])
def test_weighting_rejects_negative_features(model, parameter):
    b, features = make_problem(0)
    with pytest.raises(
        NotApplicableError, match=f"bm25 needs non-negative features.*--{parameter.replace('_', '-')} none"
    ):
        fit_ranker(b, -features, model=model, **{parameter: "bm25"})


@settings(max_examples=15)
@given(seeds, st.sampled_from(["norm", "w-biased"]), st.sampled_from(["pearson", "cosine"]), weightings, st.booleans())
def test_s_ui_scores_contributions_and_attributions(seed, profile, measure, weighting, has_base_model):
    b, features = make_problem(seed, user_count=40)
    b[1] = np.arange(b.shape[1]) == 5
    parameters = {"profile": profile, "measure": measure, "profile_weighting": weighting}
    if has_base_model:
        parameters |= {"base_model": "item-lists", "k": 99, "profile_weight": 0.4}
    model, vectors = (
        fit_ranker(b, features, model="ranking-sui", **parameters),
        reference.apply_weighting(features, weighting),
    )

    def score_reference(histories):
        s_ui = reference.score_s_ui(histories, vectors, profile, measure)
        base_scores = reference.score_base_model(histories, reference.find_neighbours(b.T, 99))
        return base_scores + 0.4 * s_ui if has_base_model else s_ui

    expected, items = score_reference(b), np.arange(b.shape[1])
    assert_close(score_all(model, b), expected)
    for user in (1, 2):
        assert_close([sum(term.value for term in terms) for terms in model.explain(user, items)], expected[user])
        losses = expected[user] - score_reference(b[user] - np.eye(len(items))[b[user] > 0])
        (attributions,) = model.compute_attributions(CsrMatrix.from_cartesian_product(np.array([user]), items, b.shape))
        assert_allclose(attributions.values[:, 0], losses.max(axis=0, initial=0), atol=1e-4)


@pytest.mark.parametrize("model", ["item-knn-cbf", "item-knn-cfcbf", "ranking-sui"])
def test_sparse_features_give_the_same_bits_at_any_thread_count(model):
    (b, features), scores = make_problem(0, item_count=700), []
    for thread_count in (1, 3):
        with limit_threads(thread_count):
            scores.append(score_all(fit_ranker(b, features, model=model), b))
    assert np.array_equal(*scores)


@pytest.mark.parametrize(
    "parameters",
    [
        {"model": "user-lists", "k": 6, "weighting": "bm25", "shrinkage": 3, "user_similarity": "correlation"},
        {"model": "ials", "factors": 5, "scale_regularisation": False},
    ],
    ids=["user-lists", "ials"],
)
def test_a_saved_model_folds_in_with_its_own_settings(parameters):
    events = make_frames()[0][["user", "item"]]
    trained = recsys_core.train(events=events, **parameters)
    trained.save("m.ursim")
    folded_in = recsys_core.load("m.ursim").recommend(n=5, history=events[events.user == "u3"][["item"]])
    assert_frame_equal(folded_in[["item", "score"]], trained.recommend("u3", 5)[["item", "score"]], atol=1e-4)


@pytest.mark.parametrize("model", ["item-knn-cbf", "item-knn-cfcbf", "ranking-sui"])
def test_the_command_recommends_an_item_without_interactions_by_its_features(model):
    topics = {f"i{n}": f"topic{n % 10}|word{n}" for n in range(30)} | {"new": "topic3|novel"}
    pd.DataFrame({"item": list(topics), "genres": list(topics.values())}).to_csv("features.csv", index=False)
    events = [(f"u{n % 10}", f"i{n}") for n in range(30)]
    pd.DataFrame(events, columns=["user", "item"]).to_csv("events.csv", index=False)
    run_cli(f"train --events events.csv --features features.csv --model {model} --out m.ursim")
    (row,) = run_cli_json("recommend m.ursim --user u3 -n 1 --reasons")
    assert row["item"] == "new"
    assert "you chose" in row["reasons"]
    skipped = run_cli_json(f"compare --events events.csv --models {model},item-lists")[0]
    assert skipped["status"] == "skipped"
    assert "needs item features" in skipped["error"]


def test_search_tunes_the_profile_weight_and_keeps_the_base_model():
    ratings, features = make_frames()
    parameters = {"model": "ranking-sui", "base_model": "rp3beta", "k": 7}
    rows = recsys_core.tune(events=ratings[["user", "item"]], features=features, trials=3, folds=2, **parameters).rows
    assert rows.profile_weight.nunique() == 3
    assert set(zip(rows.base_model, rows.k)) == {("rp3beta", 7)}
