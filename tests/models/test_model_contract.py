"""The behaviour that every rating model must have."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from support import (
    RANKING_MODEL_PARAMS,
    RATING_MODEL_PARAMS,
    format_flags,
    make_frames,
    make_run_config,
    run_cli,
    run_cli_json,
    write_frames,
)

import recsys_core
from recsys_core.models.registry import MODELS

RATINGS, FEATURES = make_frames()
PAIRS = pd.merge(
    pd.DataFrame({"user": ["u3", "u1", "nobody"]}), pd.DataFrame({"item": [*FEATURES["item"], "?"]}), how="cross"
)


@pytest.fixture(params=RATING_MODEL_PARAMS)
def params(request):
    return RATING_MODEL_PARAMS[request.param]


@pytest.fixture
def model(params):
    return recsys_core.train(RATINGS, FEATURES, **params)


def test_every_registered_model_has_test_params():
    all_params = (RATING_MODEL_PARAMS | RANKING_MODEL_PARAMS).values()
    tested_names = {make_run_config(**params).model.name for params in all_params}
    assert tested_names == {make_run_config(model=name).model.name for name in MODELS}


def test_predictions_are_finite_in_order_and_mark_fallbacks(model):
    actual = model.predict(PAIRS)
    assert actual[["user", "item"]].to_numpy().tolist() == PAIRS.to_numpy().tolist()
    assert actual.prediction.between(RATINGS.rating.min(), RATINGS.rating.max()).all()
    assert (actual.fallback.str.contains("unseen_user") == (actual.user == "nobody")).all()
    assert (actual.fallback.str.contains("unseen_item") == actual["item"].isin(["cold", "?"])).all()


def test_a_saved_model_gives_identical_outputs(model):
    model.save("model.ursim")
    loaded = recsys_core.load("model.ursim")
    assert_frame_equal(loaded.predict(PAIRS), model.predict(PAIRS), check_exact=True)
    assert_frame_equal(loaded.recommend(reasons=True), model.recommend(reasons=True), check_exact=True)


def test_contributions_sum_to_the_prediction(model):
    for user, item, prediction in model.predict(PAIRS[:40:4]).iloc[:, :3].to_numpy():
        assert model.explain(user, item).value.sum() == pytest.approx(prediction, abs=2e-4)


def test_recommendations_are_the_top_unrated_items(model):
    actual, rated = model.recommend("u3", 5, popularity_weight=0), RATINGS[RATINGS.user == "u3"]["item"]
    assert list(actual["rank"]) == [1, 2, 3, 4, 5]
    assert not actual["item"].isin(rated).any()
    assert_allclose(actual.prediction, model.predict(actual).prediction, atol=1e-4)
    unlisted = model.predict(PAIRS[(PAIRS.user == "u3") & ~PAIRS["item"].isin([*rated, *actual["item"], "?", "cold"])])
    assert unlisted.prediction.max() <= actual.prediction.min() + 1e-4


def test_a_known_users_history_adds_to_the_stored_ratings(model):
    """Repeating some stored ratings is equivalent to folding in all of them under a new id."""
    history = RATINGS[RATINGS.user == "u3"]
    repeated = model.recommend(history=history[:2])
    assert_frame_equal(repeated.iloc[:, 1:], model.recommend(history=history.assign(user="new")).iloc[:, 1:])


def test_a_new_user_is_served_like_a_fitted_one(model, params):
    history = RATINGS[RATINGS.user.isin(["u1", "u3"])].assign(user=lambda frame: "new " + frame.user)
    pairs = PAIRS[(PAIRS.user != "nobody") & ~PAIRS["item"].isin(history["item"])]
    served = model.predict(pairs.assign(user="new " + pairs.user), history)
    is_exact = params["model"] in ("baseline-sui", "knn-baseline", "knn-content-sui", "item-knn", "knn-means")
    differences = abs(served.prediction - model.predict(pairs).prediction)
    assert differences.max() < 1e-4 if is_exact else differences.mean() < 0.02
    assert not served.fallback.str.contains("unseen_user").any()
    contributions = model.explain("new u1", pairs["item"].iloc[-3], history)
    assert contributions.value.sum() == pytest.approx(served.prediction.iloc[-3], abs=2e-4)


@pytest.mark.parametrize(("factor", "shift"), [(20, -10), (0.2, -0.1), (4, -12)])
def test_rmse_is_invariant_to_the_rating_scale(params, factor, shift):
    if params.get("negative"):  # With negative neighbours, a weighted sum of raw ratings depends on where zero is.
        shift = 0
    original_rmse = recsys_core.evaluate(RATINGS, FEATURES, **params).rmse[0]
    rescaled_rmse = recsys_core.evaluate(
        RATINGS.assign(rating=factor * RATINGS.rating + shift), FEATURES, **params
    ).rmse[0]
    assert rescaled_rmse / factor == pytest.approx(original_rmse, rel=0.01)


def run_predictions(params):
    flags = "--ratings train.csv --test test.csv --features features.csv --cache-size 0 --predictions p.csv"
    run_cli(f"compare {flags} {format_flags(params)}")
    return pd.read_csv("p.csv", dtype=str).drop(columns="rating")


def test_test_ratings_and_row_order_change_no_prediction(params):
    ratings, features = write_frames()
    train, test = ratings[ratings.index % 5 > 0], ratings[::5]
    train.to_csv("train.csv", index=False)
    test.to_csv("test.csv", index=False)
    expected = run_predictions(params)
    train.sample(frac=1, random_state=0).to_csv("train.csv", index=False)
    test.assign(rating=90 - test.rating)[::-1].to_csv("test.csv", index=False)
    features[::-1].to_csv("features.csv", index=False)
    assert_frame_equal(run_predictions(params), expected)


def test_metrics_do_not_depend_on_the_thread_count(params):
    flags = "--dataset demo --demo-users 3000 --demo-items 700 --demo-ratings 330000 --cache-size 0"
    serial, parallel = (
        run_cli_json(f"compare {flags} {format_flags(params)} --threads {count}")[0] for count in (1, 3)
    )
    assert (serial["rmse"], serial["mae"]) == (parallel["rmse"], parallel["mae"])


def test_the_command_and_python_agree(params, model):
    write_frames()
    data = f"--ratings ratings.csv --features features.csv {format_flags(params)}"
    assert run_cli_json(f"compare {data}")[0]["rmse"] == recsys_core.evaluate(RATINGS, FEATURES, **params).rmse[0]
    run_cli(f"train {data} --out model.ursim")
    assert run_cli_json("recommend model.ursim --user u3") == model.recommend("u3").to_dict("records")


def test_minimal_dataset(params):
    ratings = pd.DataFrame({"user": ["a", "a", "b"], "item": ["x", "y", "x"], "rating": [0, 1, 1]})
    model = recsys_core.train(ratings, pd.DataFrame({"item": ["x", "y"], "size": [1, 1]}), **params)
    assert np.isfinite(model.predict(ratings).prediction).all()
    assert model.recommend()[["user", "item"]].to_numpy().tolist() == [["b", "y"]]
