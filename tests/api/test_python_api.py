"""The Python functions give the same results as the commands."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import SMALL_DEMO_FLAGS, get_cli_error, make_frames, run_cli, run_cli_json

import recsys_core
from recsys_core.api.keywords import format_keyword

DEMO = {"dataset": "demo", "demo_users": 150, "demo_items": 60, "demo_ratings": 3000}
RATINGS, FEATURES = make_frames()
INTEGER_ID_RATINGS = RATINGS.assign(user=RATINGS.user.str[1:].astype(int), item=RATINGS["item"].str[1:].astype(int))


def test_dir_lists_the_public_names_without_importing_numba():
    script = "import recsys_core, sys; print(*dir(recsys_core), 'numba' in sys.modules)"
    *names, is_loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"train", "load", "evaluate", "compare", "split", "tune", "reproduce", "audit", "paired_test"} <= set(names)
    assert is_loaded == "False"


@pytest.mark.parametrize(
    ("name", "command"), [("reproduce", "reproduce paper"), ("audit", "audit"), ("compare", "compare")]
)
def test_a_study_has_the_commands_metrics_and_renders_in_a_notebook(name, command):
    findings = getattr(recsys_core, name)(**DEMO, repeats=1)
    run_cli(f"{command} {SMALL_DEMO_FLAGS} --repeats 1")
    assert set(findings.rows.rmse) == {row["rmse"] for row in run_cli_json("results")}
    assert "<table" in findings._repr_html_()
    assert "synthetic" in repr(findings)
    assert all(figure.png.startswith(b"\x89PNG") for figure in findings.figures.values())
    assert (findings.save() / "report.html").is_file()


def test_tuning_takes_an_array_and_its_winner_trains():
    tuning = recsys_core.tune(RATINGS, model="knn-baseline", k=np.array([1, 20]))
    assert tuning.best["k"] == 20
    assert "k=20" in repr(recsys_core.train(RATINGS, **tuning.best))


def test_a_paired_test_gives_the_gain_between_two_rows():
    better, worse = {"model": "baseline"}, {"model": "knn-means", "k": 1}
    (row,) = recsys_core.paired_test(RATINGS, better=better, worse=worse).to_dict("records")
    errors = [recsys_core.evaluate(RATINGS, **side).rmse[0] for side in (better, worse)]
    assert row["gain"] == pytest.approx(errors[1] - errors[0], abs=1e-6)
    assert 0 < row["low"] < row["gain"] < row["high"]


@pytest.mark.parametrize("model", ["svd", "svdpp"])
def test_factors_give_the_predictions(model):
    recommender = recsys_core.train(INTEGER_ID_RATINGS, model=model, factors=3)
    users, items, mean = recommender.factors()
    user_rows, item_rows = (
        users.loc[INTEGER_ID_RATINGS.user].to_numpy(),
        items.loc[INTEGER_ID_RATINGS["item"]].to_numpy(),
    )
    expected = mean + user_rows[:, -1] + item_rows[:, -1] + (user_rows[:, :-1] * item_rows[:, :-1]).sum(axis=1)
    assert_allclose(
        recommender.predict(INTEGER_ID_RATINGS).prediction,
        expected.clip(*INTEGER_ID_RATINGS.rating.agg(["min", "max"])),
        atol=1e-4,
    )


def test_integer_ids_merge_back_without_a_cast():
    recsys_core.train(INTEGER_ID_RATINGS, model="baseline").save("m.ursim")
    model = recsys_core.load("m.ursim")
    assert len(INTEGER_ID_RATINGS.merge(model.predict(INTEGER_ID_RATINGS), on=["user", "item"])) == len(
        INTEGER_ID_RATINGS
    )
    assert model.recommend(3)["item"].isin(INTEGER_ID_RATINGS["item"]).all()
    assert sum(
        len(INTEGER_ID_RATINGS.merge(frame, on=["user", "item"])) for frame in recsys_core.split(INTEGER_ID_RATINGS)
    ) == len(INTEGER_ID_RATINGS)


def test_a_split_of_held_out_users_has_their_histories():
    split = recsys_core.split(RATINGS, split="held-out-users")
    assert set(split.test.user) <= set(split.history.user)
    assert set(split.history.user).isdisjoint(split.train.user)
    assert len(split.train) + len(split.history) + len(split.test) == len(RATINGS)
    assert recsys_core.split(RATINGS).history is None


@pytest.mark.parametrize(
    ("settings", "keyword"), [({"model": "baseline-sui"}, "features="), ({"test_size": 2}, "test_size")]
)
def test_errors_name_keywords_and_not_flags(settings, keyword):
    with pytest.raises(recsys_core.UrsimError, match=keyword) as caught:
        recsys_core.evaluate(RATINGS, **settings)
    assert "--" not in str(caught.value)


def test_each_front_end_spells_the_parameters_of_the_same_error():
    with pytest.raises(recsys_core.SettingsError) as caught:
        recsys_core.compare(RATINGS, metric="mae")
    assert caught.value.parameters == ["metric", "models"]
    assert "needs --models" in get_cli_error(f"compare {SMALL_DEMO_FLAGS} --metric mae", 2)
    assert "needs model=..." in str(caught.value)


def test_data_that_looks_like_a_flag_is_quoted_unchanged():
    recommender = recsys_core.train(RATINGS, model="baseline")
    with pytest.raises(recsys_core.DataError, match="'a --seed 3'"):
        recommender.explain("u1", "a --seed 3")


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("top_n", 10, "top_n=10"),
        ("split", "time", "split='time'"),
        ("force", True, "force=True"),
        ("repeats", 0, "repeats=0"),
        ("features", None, "features=..."),
        ("history", "FILE", "history=..."),
        ("set.damping", "VALUE", "damping=..."),
        ("range", "k=5..200", "ranges={'k': (5, 200)}"),
    ],
)
def test_format_keyword(name, value, expected):
    assert format_keyword(name, value) == expected
