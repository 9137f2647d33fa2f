"""A Python caller is warned when input is dropped or ignored, and when only some runs fail."""

import warnings

import pandas as pd
import pytest
from support import make_frames, run_cli, write_frames

import recsys_core
from recsys_core import UrsimWarning

RATINGS, _ = make_frames()


class Failing:
    def fit(self, data):
        raise ValueError("no convergence")

    def predict(self, users, items):
        return users


def test_clean_data_gives_no_warning():
    with warnings.catch_warnings(action="error", category=UrsimWarning):
        assert recsys_core.evaluate(RATINGS, model="baseline").status.tolist() == ["ok"]
        assert len(recsys_core.train(RATINGS, model="baseline").recommend("u1")) == 10


@pytest.mark.parametrize(
    ("ratings", "settings", "expected"),
    [
        (RATINGS.assign(rating=RATINGS.rating.mask(RATINGS.index < 3)), {"skip_broken_rows": True}, "dropped 3 of"),
        (pd.concat([RATINGS, RATINGS[:2]]), {}, "Dropped 2 ratings of a repeated user and item"),
        (RATINGS.assign(timestamp="soon"), {"model": "bayes", "rank": 2, "draws": 4}, "get no timestamps"),
        (RATINGS, {"k": 7}, r"No chosen model reads k=\.\.\."),
    ],
    ids=["missing ratings", "repeated pairs", "unreadable times", "unused setting"],
)
def test_dropped_or_ignored_input_is_a_warning_at_the_callers_line(ratings, settings, expected):
    with pytest.warns(UrsimWarning, match=expected) as caught:
        recsys_core.evaluate(ratings, **{"model": "baseline"} | settings)
    assert [warning.filename for warning in caught] == [__file__]


def test_unknown_history_items_are_a_warning():
    model = recsys_core.train(RATINGS, model="baseline")
    with pytest.warns(UrsimWarning, match="'absent'"):
        model.recommend(history=pd.DataFrame({"item": ["i1", "i2", "absent"], "rating": [5, 2, 4]}))


@pytest.mark.parametrize("function", [recsys_core.evaluate, recsys_core.compare, recsys_core.tune])
def test_a_failed_run_among_others_is_a_warning(function):
    with pytest.warns(UrsimWarning, match=r"1 of \d runs failed .*Failing.fit raised ValueError"):
        function(RATINGS, model=["baseline", Failing])


def test_a_skipped_run_among_others_is_a_warning():
    with pytest.warns(UrsimWarning, match="1 of 2 runs did not apply .*knn-content"):
        recsys_core.evaluate(RATINGS, model=["baseline", "knn-content"])


def test_the_command_prints_a_warning_once_whether_or_not_the_data_is_cached():
    ratings, _ = write_frames()
    pd.concat([ratings, ratings[:2]]).to_csv("ratings.csv", index=False)
    with warnings.catch_warnings(action="error", category=UrsimWarning):
        for _ in range(2):
            assert run_cli("baseline --ratings ratings.csv").stderr.count("Dropped 2 ratings") == 1
