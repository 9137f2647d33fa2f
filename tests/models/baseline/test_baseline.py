from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support import (
    fit_test_model,
    make_all_pairs,
    make_dense_problem,
    make_frames,
    make_training_set,
    predict_all_pairs,
    to_dense_with_nan,
)

import recsys_core
from recsys_core.data.rating_scale import RatingScale
from recsys_core.errors import ModelError

PROFILES, MEASURES = ("norm", "biased", "w-biased"), ("cosine", "pearson")
seeds = st.integers(0, 10**6)


@given(seeds, st.sampled_from(["als", "sgd"]))
def test_plain_baseline(seed, optimizer):
    r, _ = make_dense_problem(seed)
    assert_allclose(
        predict_all_pairs(make_training_set(r), optimizer=optimizer),
        getattr(reference, f"fit_{optimizer}")(r),
        atol=1e-5,
    )


@pytest.mark.parametrize("layout", ["dense", "sparse"])
@pytest.mark.parametrize("profile", PROFILES)
@given(seeds, st.sampled_from(MEASURES), st.sampled_from([5, 16, 37, 150]))
def test_profiles_and_s_ui(layout, profile, seed, measure, feature_count):
    r, q = make_dense_problem(seed, features=feature_count)
    training = make_training_set(r, q, layout)
    profiles = fit_test_model(training, profile=profile, measure=measure).profiles
    assert_allclose(
        [profiles.compute_vector(u) for u in range(len(r))],
        reference.compute_profiles(r, q, profile, reference.fit_als(r)),
        atol=1e-4,
    )
    expected = reference.compute_s_ui(r, q, profile, measure, reference.fit_als(r))
    assert_allclose(profiles.compute_s_ui(make_all_pairs(training)).query_values.reshape(r.shape), expected, atol=2e-4)
    assert_allclose(profiles.compute_s_ui(training.ratings).query_values, expected[~np.isnan(r)], atol=2e-4)


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("rule", ["paper", "least-squares", "sgd", "explicit"])
def test_omega_fitted_jointly_with_the_biases(profile, rule):
    r, q = make_dense_problem(1)
    is_rated = ~np.isnan(r)
    s = reference.compute_s_ui(
        r, q, profile, "pearson", reference.fit_sgd(r) if rule == "sgd" else reference.fit_als(r)
    )
    settings, expected = {
        "paper": ({"omega": "paper"}, reference.fit_als(r, s, 0.4 * is_rated.sum())),
        "explicit": ({"omega": "paper", "lambda_omega": -20}, reference.fit_als(r, s, is_rated.sum() - 20)),
        "least-squares": ({"omega": "least-squares"}, reference.fit_als(r, s, (s[is_rated] ** 2).sum())),
        "sgd": ({"omega": "paper", "optimizer": "sgd"}, reference.fit_sgd(r, s)),
    }[rule]
    assert_allclose(predict_all_pairs(make_training_set(r, q), profile=profile, **settings), expected, atol=1e-4)


@pytest.mark.parametrize("model", ["baseline", "knn-content", "knn-baseline"])
@pytest.mark.parametrize(("optimizer", "profile"), [("als", "w-biased"), ("als", "norm"), ("sgd", "biased")])
def test_holdout_omega_is_the_validation_slope_with_refitted_biases(model, optimizer, profile):
    r, q = make_dense_problem(2, users=60, items=25)
    training = make_training_set(r, q)
    inner_training, validation = training.split_validation()
    assert len(validation) == round(len(training.ratings) / 10)
    scale = training.scale.low, training.scale.high

    def predict(ratings, omega):
        baseline = reference.fit_biases_for_omega(ratings, q, profile, optimizer, omega, scale)
        if model == "baseline":
            return baseline
        similarities = reference.compute_similarities(
            ratings, "content-pearson" if model == "knn-content" else "pearson", q
        )
        return reference.predict_knn(ratings, similarities, 6, baseline)

    prediction_at_0, prediction_at_1 = (
        predict(to_dense_with_nan(inner_training.ratings), omega)[validation.get_row_indices(), validation.indices]
        for omega in (0, 1)
    )
    term = prediction_at_1 - prediction_at_0
    omega = term @ (validation.data - prediction_at_0) / (term @ term)
    actual = predict_all_pairs(training, model=model, profile=profile, optimizer=optimizer, k=6)
    assert abs(omega) > 0.02
    assert_allclose(actual, predict(r, omega), atol=1e-3)


@pytest.mark.parametrize("profile", PROFILES)
def test_holdout_keeps_the_offset_of_s_ui_out_of_cold_predictions(profile):
    """With positive features, a norm profile's s_ui is near 1 for every pair. Only the biases cancel that."""
    ratings, features = make_frames(users=200, items=60, ratings=5000)
    numeric = features.select_dtypes("number").columns
    features[numeric] = features[numeric].abs() + 0.2
    model = recsys_core.train(ratings, features, model="baseline", profile=profile, measure="cosine")
    plain = recsys_core.train(ratings, features, model="baseline")
    new_user = pd.DataFrame({"user": "nobody", "item": ratings.item.unique()})
    assert_allclose(model.predict(new_user).prediction, plain.predict(new_user).prediction, atol=1e-5)
    new_item = pd.DataFrame({"user": ratings.user.unique(), "item": "cold"})
    assert abs((model.predict(new_item).prediction - plain.predict(new_item).prediction).mean()) < 0.5


def test_the_papers_lambda_omega_is_rejected_on_small_data():
    with pytest.raises(ModelError, match="denominator"):
        predict_all_pairs(
            make_training_set(*make_dense_problem(0)), profile="biased", omega="paper", lambda_omega=-9_500_000
        )


def test_a_diverged_omega_is_flagged():
    r, q = make_dense_problem(0, users=200, items=120)
    model = fit_test_model(make_training_set(r, 5 + abs(q)), profile="norm", measure="cosine", omega="paper")
    assert model.get_diagnostics()["omega_diverged"]
    assert not fit_test_model(make_training_set(r, q), profile="w-biased", omega="paper").get_diagnostics()[
        "omega_diverged"
    ]


@pytest.mark.parametrize(
    "settings", [{"optimizer": "sgd", "baseline_rate": 3}, {"model": "svd", "rate": 2}, {"model": "svdpp", "rate": 2}]
)
def test_divergence_is_an_error_and_not_a_rating(settings):
    with pytest.raises(ModelError, match="diverged"):
        predict_all_pairs(make_training_set(make_dense_problem(0)[0]), **settings)


@pytest.mark.parametrize("layout", ["dense", "sparse"])
def test_the_papers_worked_example(layout):
    """Two films, 0.9 and 0.05 romantic, with weights 0.7 and 0.72."""
    training = replace(
        make_training_set(np.array([[0.7, 0.72]]), np.array([[0.9], [0.05]]), layout), scale=RatingScale(0, 1)
    )
    profiles = fit_test_model(training, profile="norm", omega="paper").profiles
    assert profiles.compute_vector(0)[0] == pytest.approx(0.333, abs=5e-4)
    assert replace(profiles, profile="w-biased").compute_vector(0)[0] == pytest.approx(0.854, abs=5e-4)
