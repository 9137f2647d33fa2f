"""The blend's behaviour, on synthetic data in which each effect was planted."""

import numpy as np
import pandas as pd
import pytest
from support import run_cli, run_cli_json

import recsys_core
from recsys_core.data.sparse import CsrMatrix

SERIES = ["Alder", "Birch", "Cedar", "Dahlia", "Elm", "Fern", "Gorse", "Hazel"]


def make_series_data(user_count=400, seed=0):
    """Eight series of ten parts. A user rates consecutive parts of three series, and dislikes the third."""
    rng, rows = np.random.default_rng(seed), []
    for user in range(user_count):
        history = []
        for index, series in enumerate(rng.permutation(8)[:3]):
            first = rng.integers(5)
            history += [(series, part, 1 if index == 2 else 5) for part in range(first, first + rng.integers(2, 7))]
        # The order of the series in time is independent of their ratings.
        start_times = rng.permutation(8) * 10**6
        for series, part, rating in history:
            rows.append((f"u{user}", f"{SERIES[series]}{part}", rating, len(rows) + start_times[series]))
    items = [(f"{name}{part}", f"{name} {part}", f"g{n % 4}") for n, name in enumerate(SERIES) for part in range(10)]
    ratings = pd.DataFrame(rows, columns=["user", "item", "rating", "timestamp"])
    return ratings, pd.DataFrame(items, columns=["item", "title", "genres"])


RATINGS, FEATURES = make_series_data()
FEATURES_WITH_SEQUEL = pd.concat([FEATURES, pd.DataFrame([{"item": "new", "title": "Cedar Returns", "genres": "g2"}])])


@pytest.fixture(scope="module")
def model():
    return recsys_core.train(RATINGS, FEATURES_WITH_SEQUEL, model="blend")


def evaluate_ndcgs(models, **options):
    return recsys_core.evaluate(RATINGS, FEATURES, model=models, top_n=10, **options).ndcg.tolist()


def test_blend_outperforms_ease_and_reports_validation_metrics(model):
    blend_ndcg, ease_ndcg = evaluate_ndcgs(["blend", "ease"])
    assert blend_ndcg > 1.08 * ease_ndcg
    summary = model.inspect()
    assert summary["members"] > 10
    assert summary["held out: nDCG@10"] > summary["held out: nDCG@10 of popularity alone"]


def test_timestamps_improve_next_item_prediction():
    timed_ndcg = recsys_core.evaluate(RATINGS, model="blend", split="last", top_n=10).ndcg[0]
    train, test = (frame.drop(columns="timestamp") for frame in recsys_core.split(RATINGS, split="last"))
    assert timed_ndcg > 1.2 * recsys_core.evaluate(train, test=test, model="blend", top_n=10).ndcg[0]


def test_blend_outperforms_content_knn_on_cold_items():
    blend_ndcg, content_ndcg = evaluate_ndcgs(["blend", "knn-content"], split="items")
    assert blend_ndcg > content_ndcg


@pytest.mark.parametrize("user_count", [400, 12])
def test_disliked_item_does_not_count_as_liked(user_count):
    model = recsys_core.train(make_series_data(user_count)[0], model="blend")
    for liked, disliked in (("Alder", "Birch"), ("Birch", "Alder")):
        history = {f"{name}{part}": 5 if name == liked else 1 for name in (liked, disliked) for part in (3, 4)}
        recommended = model.recommend(n=4, history=history)["item"]
        assert recommended[0].startswith(liked)
        assert not recommended.str.startswith(disliked).any()


def test_too_few_validation_users_leave_one_base_model():
    assert recsys_core.train(make_series_data(12)[0], model="blend").inspect()["members"] == 1


def test_new_sequel_ranks_high_for_a_user_who_liked_the_series(model):
    same_series, other_series = (
        model.recommend(n=80, history={f"{name}{part}": 5 for part in range(10)}, reasons=True)
        .set_index("item")
        .loc["new"]
        for name in ("Cedar", "Elm")
    )
    assert 2 * same_series["rank"] < other_series["rank"]
    assert "to Cedar" in same_series.reasons
    assert model.similar("new", 5)["item"].str.startswith("Cedar").all()


def test_attribution_equals_the_fall_in_score_without_that_item(model):
    """For the full blend, with iALS among its base models."""
    blend, items = model._model.model, np.arange(0, 80, 7)
    shape = blend.histories.ratings.shape
    for users in np.arange(5)[:, None]:
        (attributions,) = blend.compute_attributions(CsrMatrix.from_cartesian_product(users, items, shape))
        history, scores = blend.histories.select_users(users), blend.score_users(users, shape)[0]
        for item, history_item, value in zip(items, attributions.indices[:, 0], attributions.values[:, 0]):
            if value > 0:
                reduced = blend.fold_in_users(history.filter_ratings(history.ratings.indices != history_item))
                reduced_score = reduced.score_users(np.array([0]), shape)[0, item]
                assert scores[item] - reduced_score == pytest.approx(value, abs=0.03)


def test_events_beside_ratings_personalise_recommendations():
    is_rated = RATINGS.user.str[1:].astype(int) % 2 == 0
    model = recsys_core.train(RATINGS[is_rated], events=RATINGS[~is_rated].drop(columns="rating"), model="blend")
    assert model.recommend(n=2, events=["Elm3", "Elm4", "Elm5"])["item"].str.startswith("Elm").all()


def test_default_model_file_recommends_with_the_blend(model):
    RATINGS.to_csv("ratings.csv", index=False)
    FEATURES_WITH_SEQUEL.sample(frac=1, random_state=0).to_csv("features.csv", index=False)
    run_cli("train --ratings ratings.csv --features features.csv --draws 5 --out m.ursim")
    actual = pd.DataFrame(run_cli_json("recommend m.ursim --user u3"))
    assert actual[["item", "score"]].to_dict("list") == model.recommend("u3")[["item", "score"]].to_dict("list")
    assert actual.prediction.between(1, 5).all()


@pytest.mark.parametrize("seed", range(3))
def test_unrelated_items_without_interactions_are_rarely_recommended(seed):
    unsold = pd.DataFrame(
        {"item": list("vwxyz"), "title": ["Vase", "Whisk", "Xylophone", "Yoyo", "Zip"], "genres": "g1"}
    )
    events = RATINGS.drop(columns="rating")
    recommendations = recsys_core.train(events=events, features=pd.concat([FEATURES, unsold]), seed=seed).recommend()
    assert (recommendations.ratings == 0).mean() < 0.01
