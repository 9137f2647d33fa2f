"""How a history is read, and merged with what a model stores."""

import numpy as np
import pandas as pd
import pytest
from support import get_cli_error, make_frames, normalise_whitespace, run_cli, run_cli_json, write_file

import recsys_core
from recsys_core.errors import DataError

RATINGS, _ = make_frames(users=330, items=30, ratings=3500)
USER_RATINGS = RATINGS[RATINGS.user == "u1"]
UNSEEN_ITEMS = sorted(set(RATINGS["item"]) - set(USER_RATINGS["item"]))

pytestmark = pytest.mark.filterwarnings("ignore:Left out of the history")


@pytest.fixture(scope="module")
def model():
    return recsys_core.train(RATINGS, rank=4, draws=8)


@pytest.fixture
def model_path(model):
    model.save("model.ursim")
    return "model.ursim"


@pytest.mark.parametrize("column", ["quantity", "Qty Ordered", "units", "play_count"])
@pytest.mark.parametrize("quantities", [[1, 2, 1], [1], [12, 1, 3]])
def test_quantities_are_events(model, model_path, column, quantities):
    items = ["i1", "i2", "i3"][: len(quantities)]
    basket = pd.DataFrame({"item": items, column: quantities})
    basket.to_csv("basket.csv", index=False)
    expected = model.recommend(events=items)
    assert model.recommend(history=basket).equals(expected)
    assert model.best(history=basket).items == expected["item"].tolist()
    assert [row["item"] for row in run_cli_json(f"recommend {model_path} --history basket.csv")] == expected[
        "item"
    ].tolist()


def test_a_rating_column_takes_precedence_over_a_quantity_column(model):
    expected = model.recommend(history={"i1": 1, "i2": 5})
    history = pd.DataFrame({"item": ["i1", "i2"], "quantity": [1, 5]})
    assert model.recommend(history=history, rating_column="quantity").equals(expected)
    assert model.recommend(history=history.assign(rating=[1, 5], quantity=2)).equals(expected)


def test_a_rating_model_refuses_quantities():
    recsys_core.train(RATINGS, model="baseline", popularity_weight=0).save("baseline.ursim")
    write_file("basket.csv", "item,quantity\ni1,1\ni2,2\n")
    assert "'quantity' holds quantities" in normalise_whitespace(
        get_cli_error("recommend baseline.ursim --history basket.csv", 3)
    )


def test_a_model_of_counts_accepts_any_count():
    plays = RATINGS[["user", "item"]].assign(plays=np.random.default_rng(0).geometric(0.4, len(RATINGS)))
    model = recsys_core.train(plays, model="baseline", popularity_weight=0)
    low, high = (
        model.recommend(history=pd.DataFrame({"item": ["i1", "i2", "i3"], "plays": count})) for count in (1, 500)
    )
    assert high.prediction[0] > low.prediction[0]


def test_an_untimed_repeat_of_a_stored_rating_changes_no_score(model):
    row = USER_RATINGS.sort_values("timestamp").iloc[0]
    actual = model.recommend("u1", history={row["item"]: row.rating})
    assert actual.score.tolist() == model.recommend("u1").score.tolist()


@pytest.mark.parametrize("role", ["history", "events"])
def test_an_untimed_row_is_the_latest_and_keeps_the_stored_times(model, model_path, role):
    untimed = pd.DataFrame({"item": UNSEEN_ITEMS[:2]} | ({"rating": 5} if role == "history" else {}))
    offsets = 1 if role == "history" else pd.Series([1, 2])  # Events are in order, and ratings are not.
    expected = model.recommend("u1", **{role: untimed.assign(timestamp=RATINGS.timestamp.max() + offsets)})
    assert model.recommend("u1", **{role: untimed}).score.tolist() == expected.score.tolist()
    untimed.to_csv("untimed.csv", index=False)
    actual = run_cli_json(f"recommend {model_path} --user u1 --{role} untimed.csv")
    assert [row["score"] for row in actual] == pytest.approx(expected.score.tolist(), abs=1e-4)


def test_untimed_rows_keep_the_time_effect_of_stored_ratings(model):
    history, time = dict.fromkeys(UNSEEN_ITEMS[:2], 4), USER_RATINGS.timestamp.iloc[0]
    parts = model.explain("u1", UNSEEN_ITEMS[2], history, time=time).set_index("part").value
    assert abs(parts["time of rating"]) > 0


@pytest.mark.parametrize("history", [{"unknown": 4}, ["unknown"], pd.DataFrame({"item": ["unknown"], "rating": [4]})])
def test_an_unknown_item_leaves_a_known_users_list_unchanged(model, history):
    expected = model.best("u1").items
    assert model.recommend("u1", history=history)["item"].tolist() == expected
    assert model.best("u1", history=history).items == expected
    with pytest.raises(DataError, match="knows none of the history's items"):
        model.recommend(history=history)


@pytest.mark.parametrize("content", ["user,item,rating\nu1,unknown,4\n", "item,rating\nunknown,4\n", "unknown,4\n"])
def test_the_command_reports_an_unknown_item_of_a_known_user(model_path, content):
    write_file("history.csv", content)
    command = f"recommend {model_path} --user u1"
    assert "Left out of the history" in normalise_whitespace(run_cli(f"{command} --history history.csv").stderr)
    assert [row["item"] for row in run_cli_json(f"{command} --history history.csv")] == [
        row["item"] for row in run_cli_json(command)
    ]
