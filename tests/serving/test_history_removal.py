"""Model files without the users' histories."""

import gc
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from support import (
    RANKING_MODEL_PARAMS,
    RATING_MODEL_PARAMS,
    get_cli_error,
    make_frames,
    normalise_whitespace,
    run_cli,
    run_cli_json,
)

import recsys_core
from recsys_core.data.interactions import UserInteractions
from recsys_core.data.sparse import CsrMatrix
from recsys_core.persistence import model_file
from recsys_core.serving.history_removal import remove_histories
from recsys_core.storage.records import walk_record

# No other dimension of a test model has this size, so it identifies an array with a row or column for each user.
USER_COUNT = 83
RATINGS, FEATURES = make_frames(users=USER_COUNT, items=30, ratings=900)
RATINGS["user"] = "secret-" + RATINGS.user
EVENTS = RATINGS[:37].assign(item="i0", event="view", session="secret-session").drop(columns="rating")
USER_FEATURES = pd.DataFrame({"user": RATINGS.user.unique()}).assign(age=lambda frame: 20 + frame.index % 40)
HISTORY = pd.DataFrame({"user": list("aabbb"), "item": ["i1", "i7", "i2", "i7", "i9"], "rating": [5, 2, 4, 4, 1]})
MODELS = (
    RATING_MODEL_PARAMS
    | RANKING_MODEL_PARAMS
    | {
        "default": {"rank": 4, "draws": 8, "user_features": USER_FEATURES},
        "knn-content": {"model": "knn-content"},
        "knn-table": {"model": "knn-baseline", "model_size": 12},
        "regression-table": {"model": "item-knn", "prediction": "regression", "model_size": 12},
    }
)
REFUSED_MODELS = {"knn-baseline", "item-knn", "regression", "knn-means", "user-knn", "user-lists", "gf-cf", "chebycf"}
REFUSED_MODELS |= {"tifu-knn"}
# "default" covers both.
REDUNDANT_MODELS = {"bayes", "blend"}
MODELS_WITHOUT_SIMILARITY = {"baseline", "popularity", "recent-popularity", "user-frequency"}


@pytest.mark.parametrize("name", [name for name in MODELS if name not in REFUSED_MODELS | REDUNDANT_MODELS])
def test_the_file_holds_no_user_and_serves_new_users_as_the_full_file_does(name):
    full = recsys_core.train(RATINGS, FEATURES, events=EVENTS, **MODELS[name])
    model_file.save(remove_histories(full._model), Path("m"), full._access)
    assert b"secret" not in Path("m").read_bytes()
    model = recsys_core.load("m")
    for (key, _), value in walk_record(model._model):
        if isinstance(value, UserInteractions):
            assert value.ratings.row_count == 1
            assert not value.full_log.event_count
        elif isinstance(value, np.ndarray | CsrMatrix) and key not in ("columns", "values"):
            assert not {USER_COUNT, USER_COUNT + 1} & set(value.shape), key

    queries = [
        lambda model: model.recommend(["a", "b", "c"], history=HISTORY, reasons=True),
        lambda model: model.recommend(history={"i3": 4}, events=["i5", "i4"], include_seen="view"),
        lambda model: model.recommend(history=[]),
        lambda model: model.explain("a", "i3", HISTORY, score=True),
        lambda model: pd.DataFrame(model.best(history={"i3": 4, "i8": 2})._asdict()),
    ]
    if "prediction" in full.recommend("nobody"):
        queries.append(lambda model: model.predict([("a", "i3"), ("b", "cold"), ("c", "i3")], HISTORY))
    if "user_features" in MODELS[name]:
        queries.append(lambda model: model.recommend(user_features={"age": 33}, popularity_weight=0))
    if model.about["model"] in MODELS_WITHOUT_SIMILARITY:
        with pytest.raises(recsys_core.UrsimError, match="by the users that they share"):
            model.similar("i1")
    else:
        queries.append(lambda model: model.similar(n=30))
    for query in queries:
        assert_frame_equal(query(model), query(full), check_exact=True)
    assert model.inspect() == full.inspect() | {"histories": "not stored"}
    assert repr(model) == repr(full)


@pytest.mark.parametrize("name", sorted(REFUSED_MODELS))
def test_a_model_that_needs_its_training_users_is_refused(name):
    with pytest.raises(recsys_core.SettingsError, match=r"histories=False does not work with .*: .*training"):
        recsys_core.train(RATINGS, histories=False, **MODELS[name])


def test_the_histories_are_released_from_memory():
    trained = recsys_core.train(RATINGS, model="ease")._model
    ratings, without_histories = weakref.ref(trained.histories.ratings), remove_histories(trained)
    del trained
    gc.collect()
    assert ratings() is None
    assert without_histories.rating_count == len(RATINGS)


def test_the_command_serves_only_by_history():
    RATINGS.to_csv("ratings.csv", index=False)
    HISTORY.to_csv("history.csv", index=False)
    HISTORY[:2].drop(columns="user").to_csv("one.csv", index=False)
    assert "user ids" not in run_cli("train --ratings ratings.csv --model svd --no-histories --out m").stderr
    assert (
        run_cli_json("recommend m --user a --history one.csv") == run_cli_json("recommend m --history history.csv")[:10]
    )
    for query in (
        "recommend m --user secret-u1",
        "recommend m --all-users",
        "recommend m --candidates history.csv",
        "predict m --pairs history.csv",
        "explain m --user secret-u1 --item i1",
        "explain m --user secret-u1 --item i1 --history history.csv",
    ):
        assert "trained with --no-histories, so it knows no user" in normalise_whitespace(get_cli_error(query, 5))
    with pytest.raises(recsys_core.UrsimError, match="histories=False, so it knows no user"):
        recsys_core.load("m").best("secret-u1")
    error = get_cli_error("train --ratings ratings.csv --model knn-baseline --no-histories --out m", 2)
    assert "--model-size 200" in normalise_whitespace(error)
