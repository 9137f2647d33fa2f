"""Timestamps, rating probabilities and user features in `bayes`, through the command and the Python interface."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from support import get_cli_error, make_frames, run_cli, run_cli_json, write_file

import recsys_core

SMALL_BAYES = {"model": "bayes", "rank": 4, "draws": 24}


@pytest.fixture(scope="module")
def session_problem():
    """Integer ratings from four sessions, in each of which a user has a different bias."""
    ratings, rng = make_frames(150, 60, 5000)[0], np.random.default_rng(0)
    users, sessions = pd.factorize(ratings.user)[0], rng.integers(4, size=len(ratings))
    ratings["timestamp"] = 1_600_000_000 + sessions * 10**6 + rng.integers(600, size=len(ratings))
    ratings["rating"] = (ratings.rating + rng.normal(0, 0.7, (150, 4))[users, sessions]).round().clip(1, 5)
    train, test = ratings[ratings.index % 5 > 0], ratings[::5]
    return train, test, recsys_core.train(train, popularity_weight=0, **SMALL_BAYES)


def compute_rmse(predictions, test):
    return np.sqrt(np.mean(np.square(predictions.prediction.to_numpy() - test.rating.to_numpy())))


def sum_contributions(command):
    return sum(row["value"] for row in run_cli_json(command))


def test_timestamps_affect_only_the_pairs_that_have_them(session_problem):
    train, test, model = session_problem
    untimed = model.predict(test[["user", "item"]])
    assert compute_rmse(model.predict(test), test) < 0.9 * compute_rmse(untimed, test)
    untimed_model = recsys_core.train(train.drop(columns="timestamp"), popularity_weight=0, **SMALL_BAYES)
    assert_frame_equal(untimed_model.predict(test), untimed)
    assert_allclose(model.predict(test.assign(timestamp=3e9)).prediction, untimed.prediction, atol=1e-5)


def test_predictions_do_not_depend_on_the_time_unit(session_problem):
    train, test, model = session_problem
    train_ms, test_ms = (frame.assign(timestamp=1000 * frame.timestamp) for frame in (train, test))
    model_ms = recsys_core.train(train_ms, popularity_weight=0, **SMALL_BAYES)
    assert_allclose(model_ms.predict(test_ms).prediction, model.predict(test).prediction, atol=1e-3)


def test_fold_in_and_explanations_use_timestamps(session_problem):
    train, test, model = session_problem
    history, pairs = (frame[frame.user == "u3"].assign(user="new") for frame in (train, test))
    predictions = model.predict(pairs, history).prediction
    assert_allclose(predictions, model.predict(pairs.assign(user="u3")).prediction, atol=0.03)
    item, time = pairs["item"].iloc[0], pd.Timestamp(pairs.timestamp.iloc[0], unit="s")
    contributions = model.explain("new", item, history, time=time).set_index("part").value
    assert contributions.sum() == pytest.approx(predictions[0], abs=2e-4)
    assert contributions["time of rating"] != 0


def test_command_and_python_agree_on_probabilities_and_timestamps(session_problem):
    train, test, model = session_problem
    train.to_csv("train.csv", index=False)
    test.to_csv("test.csv", index=False)
    model.save("m.ursim")
    run_cli("predict m.ursim --pairs test.csv --probabilities --out p.parquet")
    actual, level_columns = pd.read_parquet("p.parquet"), [f"p_{level}" for level in range(1, 6)]
    assert list(actual) == ["user", "item", "prediction", "low", "high", "median", *level_columns, "fallback"]
    assert_allclose(actual.iloc[:, 2:-1], model.predict(test, probabilities=True).iloc[:, 2:-1], atol=1e-6)
    assert_allclose(actual[level_columns].sum(axis=1), 1, atol=1e-5)

    (row,) = run_cli_json("compare --ratings train.csv --test test.csv --models bayes --rank 4 --draws 24")
    likelihoods = actual[level_columns].to_numpy()[np.arange(len(test)), test.rating.astype(int) - 1]
    assert row["rmse"] == pytest.approx(compute_rmse(actual, test), rel=0.02)
    assert row["log_loss"] == pytest.approx(-np.log(likelihoods).mean(), rel=0.02)
    assert row["mae_of_median"] < row["mae"]
    assert row["calibration_error"] < 0.02

    user, item, _, time = test.iloc[0]
    command = f"explain m.ursim --user {user} --item {item} --time"
    assert sum_contributions(f"{command} {time}") == pytest.approx(actual.prediction[0], abs=2e-4)
    assert "Write a date" in get_cli_error(f"{command} noon", 2)
    assert "same at every time" in get_cli_error(f"{command} {time} --score", 2)


def test_time_split_uses_only_the_past(session_problem):
    """Other ratings and timestamps in the test period change no prediction."""
    original, predictions = session_problem[0], []
    is_late = original.timestamp >= 1_603_000_300
    is_changed = is_late & (original.index % 2 == 0)
    changed = original.assign(
        rating=original.rating.where(~is_late, 6 - original.rating), timestamp=original.timestamp + is_changed
    )
    for ratings in (original, changed):
        recsys_core.evaluate(ratings, split="time", test_from=1_603_000_300, predictions="p.csv", **SMALL_BAYES)
        predictions.append(pd.read_csv("p.csv").merge(original[~is_changed][["user", "item"]]).prediction)
    assert len(predictions[0]) > 100
    assert_allclose(*predictions, atol=1e-6)


def test_continuous_scale_has_no_probabilities(session_problem):
    train = session_problem[0]
    continuous = train.assign(rating=train.rating + np.random.default_rng(0).random(len(train)))
    assert "log_loss" not in recsys_core.evaluate(continuous, **SMALL_BAYES)
    with pytest.raises(recsys_core.UrsimError, match="gives no probabilities"):
        recsys_core.train(continuous, popularity_weight=0, **SMALL_BAYES).predict(train, probabilities=True)


@pytest.fixture(scope="module")
def user_feature_problem():
    """Older users prefer the first items, and younger ones the last. The last 30 users have no training ratings."""
    rng = np.random.default_rng(0)
    users = pd.DataFrame({"user": [f"u{n}" for n in range(180)], "age": rng.integers(18, 70, 180)})
    users["country"] = rng.choice(["NZ", "PE", "IS"], 180)
    pairs = users.merge(pd.DataFrame({"item": range(20)}), how="cross").sample(frac=0.6, random_state=0)
    preferences = (pairs.age - 44) * (10 - pairs["item"]) / 150 + (pairs.country == "NZ")
    ratings = pairs.assign(rating=3 + preferences + rng.normal(0, 0.3, len(pairs)))[["user", "item", "rating"]]
    is_cold = ratings.user.isin(users.user[150:])
    train, test = ratings[~is_cold], ratings[is_cold]
    return train, test, users, recsys_core.train(train, user_features=users, popularity_weight=0, **SMALL_BAYES)


def test_user_features_lower_the_error_on_cold_users(user_feature_problem):
    train, test, users, model = user_feature_problem
    model.save("m.ursim")
    predictions = recsys_core.load("m.ursim").predict(test)
    assert compute_rmse(predictions, test) < 0.4 < 0.7 < test.rating.std()
    assert (predictions.fallback == "unseen_user").all()
    user, item, prediction = predictions.loc[predictions.prediction.idxmin()].iloc[:3]
    contributions = model.explain(user, item).set_index("part").value
    assert contributions.sum() == pytest.approx(prediction, abs=2e-4)
    assert contributions["the user's traits"] < -0.5
    oldest, youngest = users[150:].sort_values("age").user.iloc[[-1, 0]]
    assert model.best(oldest, 1).items[0] < 4 < 15 < model.best(youngest, 1).items[0]

    for name, frame in (("train", train), ("test", test), ("users", users)):
        frame.to_csv(f"{name}.csv", index=False)
    command = "compare --ratings train.csv --test test.csv --allow-unseen --models bayes --rank 4 --draws 24"
    assert (
        run_cli_json(f"{command} --user-features users.csv")[0]["rmse"] < 0.4 < 0.7 < run_cli_json(command)[0]["rmse"]
    )


def test_features_of_a_new_user_are_encoded_as_in_training(user_feature_problem):
    """One row cannot show a column's type or variance, yet it gives what the same features gave in training."""
    train, test, users, model = user_feature_problem
    model.save("m.ursim")
    user, age, country = users.iloc[-1]
    expected = model.recommend(user).drop(columns="user")
    write_file("new.csv", f"Country,shoe,User ID,Age\n{country.lower()},9,ann,{age}\n")
    actual = pd.DataFrame(run_cli_json("recommend m.ursim --user-features new.csv"))
    assert set(actual.user) == {"ann"}
    assert_allclose(actual.score, expected.score, atol=1e-5)
    features = {"age": age, "country": country}
    assert_frame_equal(model.recommend(user_features=features).drop(columns="user"), expected, atol=1e-5)

    history = test[test.user == user][:2]
    history[["item", "rating"]].to_csv("history.csv", index=False)
    write_file("pairs.csv", "user,item\nann,0\n")
    expected = model.predict(pd.DataFrame({"user": [user], "item": [0]}), history).prediction[0]
    arguments = "m.ursim --user-features new.csv --history history.csv"
    assert run_cli_json(f"predict {arguments} --pairs pairs.csv")[0]["prediction"] == pytest.approx(expected, abs=1e-4)
    assert sum_contributions(f"explain {arguments} --item 0") == pytest.approx(expected, abs=2e-4)

    write_file("other.csv", "user,height\nann,170\n")
    assert "Give the model's columns, age, country" in get_cli_error("recommend m.ursim --user-features other.csv", 3)
    with pytest.raises(recsys_core.UrsimError, match="takes no features of new users"):
        recsys_core.train(train, model="baseline").recommend(user_features=features)
