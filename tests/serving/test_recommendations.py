"""Recommendations, filters and similar items, for every model and through the command."""

import logging
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from support import (
    RANKING_MODEL_PARAMS,
    RATING_MODEL_PARAMS,
    get_cli_error,
    make_frames,
    normalise_whitespace,
    run_cli,
    run_cli_json,
    write_file,
)
from threadpoolctl import threadpool_info, threadpool_limits

import recsys_core
from recsys_core.compute.threads import use_serial_blas
from recsys_core.models.ranking import kernels as ranking_kernels


class ItemMeans:
    def fit(self, data):
        self.means = np.ravel(data.ratings.sum(axis=0)) / (data.ratings.getnnz(axis=0) + 2)

    def predict(self, users, items):
        return self.means[items]

    def for_users(self, ratings):
        pass


class CoRated(ItemMeans):
    def fit(self, data):
        super().fit(data)
        self.for_users(data.ratings)
        self.cooccurrences = self.rated.T @ self.rated

    def scores(self, users):
        return self.rated[users] @ self.cooccurrences

    def for_users(self, ratings):
        self.rated = ratings.toarray()


RATINGS, FEATURES = make_frames()
ODD_ITEMS = [f"i{n}" for n in range(1, 40, 2)]
GENRES = FEATURES.assign(genres=np.where(FEATURES["item"].isin(ODD_ITEMS), "Odd|Film", "Even|Film"))
EVENTS = pd.DataFrame({"user": ["u3", "u3", "viewer"], "item": ["i0", "i1", "i2"]})
MODELS = (
    RATING_MODEL_PARAMS
    | RANKING_MODEL_PARAMS
    | {"default": {"draws": 8}, "predicts": {"model": ItemMeans}, "scores": {"model": CoRated}}
)


@cache
def get_trained_model(name):
    return recsys_core.train(RATINGS, GENRES, events=EVENTS, **MODELS[name])


@pytest.fixture(params=MODELS)
def model(request):
    return get_trained_model(request.param)


def assert_same_lists(actual, expected):
    """Sums may round differently in a larger batch."""
    columns = actual.columns.drop("rank")
    assert_frame_equal(
        *(table[columns].reset_index(drop=True) for table in (actual, expected)), atol=1e-4, check_dtype=False
    )


def test_a_user_subset_gets_the_same_recommendations(model):
    users, all_users = ["u9", "u3", "u70"], model.recommend(n=4, reasons=True)
    expected = pd.concat([all_users[all_users.user == user] for user in users])
    assert_same_lists(model.recommend(users, 4, reasons=True), expected)


@pytest.mark.parametrize("user", ["u3", "viewer", "nobody"])
def test_best_matches_recommend(model, user):
    frame, best = model.recommend(user, 99), model.best(user, 99)
    assert (best.items, best.fallback) == (list(frame["item"]), frame.fallback[0] == "unseen_user")
    assert_allclose(best.scores, frame.score, atol=1e-5)


def test_best_reads_a_history_as_recommend_does(model):
    histories = [{"i7": 5, "i30": 1, "i12": 4.5}, {"i7": 5, "unknown": 2}]
    if model.about.get("lists", model.about["model"]) in RANKING_MODEL_PARAMS:
        histories += [["i7", "i30", "i12"], ["i7", "i7", "i12"]]
    for history in histories:
        table = pd.DataFrame({"item": list(history)} | ({"rating": history.values()} if type(history) is dict else {}))
        frame, best = model.recommend(history=table), model.best(history=history)
        assert (best.items, best.fallback) == (list(frame["item"]), False)
        assert_allclose(best.scores, frame.score, atol=1e-5)


@pytest.mark.parametrize("rating", [9, np.inf, "good"])
def test_best_refuses_a_rating_that_is_not_on_the_scale(rating):
    with pytest.raises(recsys_core.DataError):
        get_trained_model("svd").best(history={"i1": 4, "i2": 3, "i3": rating})


def test_filters_and_candidates_change_no_score(model):
    unfiltered, subset = model.recommend("u3", 99), ["i20", "i5", "i0", "i33", "i8", "i27"]
    is_in_subset = unfiltered["item"].isin(subset)
    assert is_in_subset.sum() > 1
    assert_same_lists(model.recommend("u3", 99, only=subset), unfiltered[is_in_subset])
    assert_same_lists(model.recommend("u3", candidates=[*subset, "unknown"]), unfiltered[is_in_subset])
    assert_same_lists(model.recommend("u3", 3, exclude=subset), unfiltered[~is_in_subset][:3])
    assert_same_lists(
        model.recommend("u3", 3, label=["odd", "Film"]), unfiltered[unfiltered["item"].isin(ODD_ITEMS)][:3]
    )


def test_exactly_the_seen_items_are_excluded(model):
    seen = {*RATINGS[RATINGS.user == "u3"]["item"], "i0", "i1"}
    assert set(model.recommend("u3", 99)["item"]) - {"cold"} == set(RATINGS["item"]) - seen
    assert not {"i4", "i5"} & set(model.recommend(n=99, history={"i4": 3}, events=["i5"])["item"])


def test_a_batch_keeps_its_order_and_marks_fallbacks(model):
    actual = model.recommend(["u9", "nobody", "u3", "viewer", "u9"], 1)
    event_only_fallback = (
        "" if model.about.get("lists", model.about["model"]) in RANKING_MODEL_PARAMS else "unseen_user"
    )
    assert list(actual.user) == ["u9", "nobody", "u3", "viewer"]
    assert list(actual.fallback) == ["", "unseen_user", "", event_only_fallback]


def test_similar_items_come_best_first_and_without_the_item_itself(model):
    actual, all_items = model.similar(["i9", "unknown", "i2"], 4), model.similar(n=4)
    assert list(actual.like.unique()) == ["i9", "i2"]
    assert (all_items.like != all_items["item"]).all()
    assert (all_items.score > 0).all()
    assert (all_items.groupby("like").score.diff().dropna() <= 0).all()
    assert_same_lists(actual, pd.concat([all_items[all_items.like == item] for item in ("i9", "i2")]))
    assert set(model.similar("i9", label="Odd", exclude=["i1"])["item"]) <= set(ODD_ITEMS) - {"i1"}


@pytest.mark.parametrize("name", [*RATING_MODEL_PARAMS, *RANKING_MODEL_PARAMS, "default"])
def test_contributions_sum_to_the_score(name):
    model = get_trained_model(name)
    for item, score in model.recommend("u3", 2)[["item", "score"]].to_numpy():
        assert model.explain("u3", item, score=True).value.sum() == pytest.approx(score, abs=1e-3)


@pytest.mark.parametrize("name", ["knn-baseline", "ease", "rp3beta", "item-lists", "gf-cf", "chebycf"])
def test_an_item_that_a_few_users_share_is_not_the_most_similar(name):
    rng = np.random.default_rng(0)
    ratings = [(user, item, user % 5 + rng.normal()) for user in range(60) for item in ("film", "sequel")]
    ratings += [(user, "obscure", rating) for user, item, rating in ratings[:6] if item == "film"]
    ratings += [(user, f"other{rng.integers(9)}", user % 3) for user in range(60, 99)]
    assert recsys_core.train(ratings, model=name).similar("film")["item"][0] == "sequel"


@pytest.mark.parametrize("name", ["baseline", "knn-baseline", "svd"])
def test_the_tuned_popularity_weight_beats_the_popularity_baseline(name):
    """Evaluated on test ratings, which the tuning of the weight did not see."""
    ratings, _ = make_frames(1500, 300, 40_000)
    train, test = recsys_core.split(ratings)
    weight = recsys_core.train(train, model=name).inspect()["popularity_weight"]
    actual = recsys_core.evaluate(train, test=test, model=name, top_n=10, popularity_weight=[0, weight]).ndcg
    popularity = recsys_core.evaluate(train, test=test, model="popularity", top_n=10).ndcg[0]
    assert actual[0] < popularity < actual[1]


def test_a_popularity_weight_makes_the_default_model_rank_with_bayes():
    bayes = recsys_core.train(RATINGS, GENRES, events=EVENTS, model="bayes", draws=8, popularity_weight=0.3)
    assert_same_lists(get_trained_model("default").recommend("u3", popularity_weight=0.3), bayes.recommend("u3"))
    assert_same_lists(
        get_trained_model("default").recommend("u3").drop(columns="prediction"),
        get_trained_model("blend").recommend("u3"),
    )


def test_an_ignored_popularity_weight_is_logged(caplog):
    caplog.set_level(logging.INFO, "ursim")
    recsys_core.train(RATINGS, model="ease", popularity_weight=1).recommend("u3", popularity_weight=1)
    assert caplog.text.count("changes nothing") == 2


class TestTheCommand:
    @pytest.fixture(autouse=True)
    def default_model_file(self, working_directory):
        get_trained_model("default").save("m")

    @staticmethod
    def list_items(command):
        return [row["item"] for row in run_cli_json(command)]

    def test_filters(self):
        unfiltered = self.list_items("recommend m --user u3 -n 99")
        subset = write_file("some.txt", "\n".join([unfiltered[4], unfiltered[1], "unknown"]))
        assert self.list_items(f"recommend m --user u3 --only {subset}") == [unfiltered[1], unfiltered[4]]
        assert self.list_items(f"recommend m --user u3 -n 3 --exclude {subset}") == [unfiltered[0], *unfiltered[2:4]]
        assert self.list_items("recommend m --user u3 -n 99 --label odd") == [
            item for item in unfiltered if item in ODD_ITEMS
        ]
        assert "'unknown'" in run_cli(f"recommend m --user u3 --only {subset}").stderr
        assert "left to list for 1 user" in run_cli(f"recommend m --user u3 --only {subset} --exclude {subset}").stderr
        assert "nearest valid name" in get_cli_error("recommend m --user u3 --label Od", 3)

    @pytest.mark.parametrize("text", ["", "item\n"])
    def test_an_empty_table_is_valid_for_exclude_but_not_for_only(self, text):
        write_file("none.csv", text)
        assert run_cli_json("recommend m --user u3 --exclude none.csv") == run_cli_json("recommend m --user u3")
        assert len(get_trained_model("default").recommend("u3", exclude=pd.DataFrame({"item": []}))) == 10
        assert "none.csv" in get_cli_error("recommend m --user u3 --only none.csv", 3)

    def test_per_user_candidates_and_exclusions(self):
        u9_items, u3_items = (self.list_items(f"recommend m --user {user}") for user in ("u9", "u3"))
        pairs = [("u9", u9_items[5]), ("u3", u3_items[0]), ("u9", u9_items[2]), ("nobody", "i1")]
        pd.DataFrame(pairs, columns=["user", "item"]).to_csv("pairs.csv", index=False)
        actual = run_cli_json("recommend m --candidates pairs.csv")
        assert [(row["user"], row["item"]) for row in actual] == [pairs[2], pairs[0], pairs[1], pairs[3]]
        assert [row["fallback"] for row in actual] == ["", "", "", "unseen_user"]
        assert self.list_items("recommend m --user u9 --user u3 -n 1 --exclude pairs.csv") == [u9_items[0], u3_items[1]]

    def test_a_history_may_be_a_column_of_items(self):
        actual = run_cli_json(f"recommend m --history {write_file('seen.txt', 'i7\ni12\n')}")
        assert [row["item"] for row in actual] == get_trained_model("default").best(history=["i7", "i12"]).items

    def test_similar(self):
        assert run_cli_json("similar m --item i9 -n 3") == get_trained_model("default").similar("i9", 3).to_dict(
            "records"
        )
        assert "title of the item 'cold'" in normalise_whitespace(get_cli_error("similar m --item 'Not yet rated'", 3))
        assert "--all-items" in get_cli_error("similar m", 2)
        get_trained_model("ease").save("ease")
        assert "No similar item" in run_cli(f"similar ease --item i9 --only {write_file('one.txt', 'i9')}").stderr

    def test_explain_a_score(self):
        (first,) = run_cli_json("recommend m --user u3 -n 1")
        for option, column in (("--score", "score"), ("", "prediction")):
            parts = run_cli_json(f"explain m --user u3 --item {first['item']} {option}")
            assert sum(part["value"] for part in parts) == pytest.approx(first[column], abs=1e-3)

    def test_inspect(self):
        (actual,) = run_cli_json("inspect m")
        assert actual == get_trained_model("default").inspect()
        assert (actual["model"], actual["lists by"], actual["draws"]) == ("bayes", "blend", 8)
        assert (actual["users"], actual["items"], actual["ratings"]) == (81, 41, len(RATINGS))
        assert abs(pd.Timestamp(actual["trained on"]) - pd.Timestamp.now()) < pd.Timedelta(days=2)
        run_cli("train --dataset demo --model baseline --out named")
        (summary,) = run_cli_json("inspect named")
        assert summary["held out: nDCG@10"] >= summary["held out: nDCG@10 of popularity alone"] > 0
        get_trained_model("ease").save("ease")
        assert "held nothing out" in run_cli("inspect ease").stdout


@pytest.mark.parametrize("name", ["gf-cf", "chebycf"])
def test_a_warmed_up_graph_filter_recommends_without_graph_propagation(name, monkeypatch):
    model = recsys_core.train(RATINGS, **RANKING_MODEL_PARAMS[name])
    model.save("m")
    expected = pd.DataFrame(run_cli_json("recommend m --user u3"))
    monkeypatch.delattr(ranking_kernels, "apply_chebyshev_step")
    assert_same_lists(model.recommend("u3"), expected)


def test_overlapping_callers_restore_the_blas_thread_count():
    def get_blas_thread_counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    first, second = use_serial_blas(), use_serial_blas()
    with threadpool_limits(2, "blas"):
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert get_blas_thread_counts() == {1}
        assert get_blas_thread_counts() == {2}
