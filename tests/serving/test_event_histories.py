"""Serving from event logs: ordered histories, resent events, returns and `include_seen`."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from support import ROOT, run_cli_json, write_file

import recsys_core

START_TIME = 1_700_000_000
COLUMNS = ["user", "item", "event", "timestamp"]
_rng = np.random.default_rng(0)
_ROWS = [
    (f"u{_rng.integers(40)}", f"i{_rng.integers(25)}", _rng.choice(["view", "purchase"]), START_TIME + 600 * index)
    for index in range(600)
]
ANN_EVENTS = pd.DataFrame(
    [("ann", "i1", "view", START_TIME), ("ann", "i2", "view", START_TIME), ("ann", "i2", "purchase", START_TIME)],
    columns=COLUMNS,
)
EVENTS = pd.concat([pd.DataFrame(_ROWS, columns=COLUMNS), ANN_EVENTS], ignore_index=True)
RATINGS = EVENTS[::3].drop_duplicates(["user", "item"]).drop(columns="event").assign(rating=lambda f: f.index % 5 + 1)


class LatestTimes:
    """Scores each item by the time of the user's latest event on it."""

    def fit(self, data):
        self.scores_by_user = np.zeros(data.ratings.shape)

    def for_users(self, ratings, log):
        self.scores_by_user = np.zeros(ratings.shape)
        self.scores_by_user[log["user"], log["item"]] = log["time"] - START_TIME

    def scores(self, users):
        return self.scores_by_user[users]


@cache
def get_trained_model(name, data="events"):
    tables = {
        "events": {"events": EVENTS},
        "untyped": {"events": EVENTS.drop(columns="event")},
        "untimed": {"events": EVENTS[["user", "item"]]},
        "both": {"ratings": RATINGS, "events": EVENTS},
    }
    return recsys_core.train(model=name, **tables[data])


def list_items(model, *arguments, **options):
    return list(model.recommend(*arguments, n=99, **options)["item"])


@pytest.mark.parametrize(
    ("name", "data"),
    [("blend", "events"), ("blend", "both"), ("user-frequency", "events"), ("user-frequency", "untimed")],
)
def test_every_form_of_a_history_gives_the_same_list(name, data):
    model = get_trained_model(name, data)
    for history in (["i9", "i2", "i11"], ["i9", "i2", "i9", "i11"], {"i9": 2, "i2": 1}):
        table = pd.DataFrame({"item": list(history)} | ({"rating": history.values()} if type(history) is dict else {}))
        for include_seen in (False, True, *{"events": ["view"], "untimed": [], "both": ["rating"]}[data]):
            expected = model.recommend(n=99, history=table, include_seen=include_seen, reasons=True)
            assert_frame_equal(
                model.recommend(n=99, history=history, include_seen=include_seen, reasons=True), expected
            )
            best = model.best(n=99, history=history, include_seen=include_seen)
            assert (best.items, best.scores.tolist()) == (list(expected["item"]), list(expected.score))


@pytest.mark.parametrize("name", ["blend", "user-frequency", "ease"])
def test_resent_events_change_nothing(name):
    model, events = get_trained_model(name), EVENTS[EVENTS.user == "u3"]
    expected = model.recommend("u3", include_seen=True)
    in_milliseconds = events.assign(timestamp=1000 * events.timestamp)
    with_dates = events.assign(timestamp=pd.to_datetime(events.timestamp, unit="s"), session="s1")
    for history in (events, events[-3:], in_milliseconds, with_dates, events.drop(columns="user")):
        assert_frame_equal(model.recommend("u3", history=history, include_seen=True), expected)


def test_a_resent_repeat_counts_once_in_a_log_without_types():
    model, events = get_trained_model("blend", "untyped"), EVENTS[EVENTS.user == "u3"].drop(columns="event")
    assert_frame_equal(model.recommend(history=events[events.duplicated("item")]), model.recommend("u3"))


def test_an_event_of_another_type_at_the_same_time_replaces_nothing():
    model = get_trained_model("ease")
    assert "i2" not in list_items(model, history=ANN_EVENTS[:2], include_seen="view")


def test_a_return_is_netted_against_a_stored_purchase_of_the_same_time():
    purchases = EVENTS.drop(columns="event").assign(quantity=2)
    model = recsys_core.train(events=purchases, model="user-frequency")
    for quantity, is_listed in ((-1, True), (-3, False)):
        history = ANN_EVENTS[:1].drop(columns="event").assign(quantity=quantity)
        assert ("i1" in list_items(model, history=history, include_seen=True)) == is_listed


@pytest.mark.filterwarnings("ignore:.*without a time")
def test_a_missing_time_does_not_depend_on_the_other_users():
    model = get_trained_model(LatestTimes, "both")
    rows = [("a", "i1", START_TIME), ("a", "i2", None), ("b", "i3", START_TIME + 10**7)]
    events = pd.DataFrame(rows, columns=["user", "item", "timestamp"])
    actual = model.recommend("a", 2, events=events, include_seen=True)
    assert actual["item"][0] == "i2"
    assert_frame_equal(actual, model.recommend("a", 2, events=events[:2], include_seen=True))


@pytest.mark.parametrize("history", [[], {}])
def test_an_empty_history_adds_nothing(history):
    model = get_trained_model("blend")
    assert model.best(history=history).fallback
    assert model.best(history=history).items == model.best("nobody").items
    assert model.best("u3", history=history).items == model.best("u3").items


def test_the_command_includes_seen_items_by_type():
    get_trained_model("blend").save("m")
    for flag, expected in (("", set()), ("--include-seen", {"i1", "i2"}), ("--include-seen view", {"i1"})):
        rows = run_cli_json(f"recommend m --user ann -n 99 --reasons {flag}")
        assert {row["item"] for row in rows} & {"i1", "i2"} == expected


@pytest.mark.parametrize("header", ["item,event", "sku,action"])
def test_a_history_file_of_items_and_types_has_a_header(header):
    get_trained_model("ease").save("m")
    write_file("history.csv", f"{header}\ni1,view\ni2,purchase\ni3,view\ni3,return\ni3,return\n")
    rows = run_cli_json("recommend m --history history.csv -n 99 --include-seen view")
    assert {row["item"] for row in rows} & {"i1", "i2", "i3"} == {"i1"}


def test_best_serves_the_named_user_whatever_user_the_history_has():
    model = get_trained_model("ease")
    assert model.best("u3", 99, history=ANN_EVENTS, include_seen=[]).items == list_items(model, "u3")


@pytest.mark.parametrize("name", ["default", "blend", "ease", "svd"])
def test_a_file_of_an_earlier_format_takes_an_event_log(name):
    model = recsys_core.load(ROOT / f"tests/fixtures/{name}.ursim")
    assert not {"i1", "i2"} & set(list_items(model, events=ANN_EVENTS))
    assert {"i1", "i2"} & set(list_items(model, events=ANN_EVENTS, include_seen="view")) == {"i1"}


@pytest.mark.parametrize("name", ["blend", "user-frequency"])
def test_a_model_without_histories_keeps_the_latest_time_and_the_event_types(name):
    model, full = recsys_core.train(events=EVENTS, model=name, histories=False), get_trained_model(name)
    for history in (["i9", "i2", "i9"], ANN_EVENTS.drop(columns="user")):
        options = {"history": history, "include_seen": "purchase", "reasons": True}
        assert_frame_equal(model.recommend(**options), full.recommend(**options), check_exact=True)
    with pytest.raises(recsys_core.DataError, match="cannot be put in one order"):
        model.recommend(history=ANN_EVENTS.assign(timestamp=[1, 2, 3]))
