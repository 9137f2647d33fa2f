"""Reasons are faithful: removing the item that a reason names lowers the score."""

import re

import pandas as pd
import pytest
from support import RANKING_MODEL_PARAMS, RATING_MODEL_PARAMS, make_frames

import recsys_core

RATINGS, FEATURES = make_frames(120, 60, 2400)
ITEM_IDS_BY_TITLE = dict(zip(FEATURES.title, FEATURES["item"]))
MODEL_PARAMS = {
    name: params | {"popularity_weight": 0.3} for name, params in RATING_MODEL_PARAMS.items()
} | RANKING_MODEL_PARAMS
ATTRIBUTING_MODELS = [
    "knn-baseline",
    "knn-content-sui",
    "item-knn",
    "knn-means",
    "bayes",
    *RANKING_MODEL_PARAMS.keys() - {"user-lists", "tifu-knn", "recent-popularity", "user-frequency"},
]


def parse_named_items(reasons):
    """The item ids in `reasons`, each with its quoted rating or None."""
    matches = re.findall(r"you (?:chose|gave ([\d.]+) to) ([^;]+)", reasons)
    return {ITEM_IDS_BY_TITLE[title]: float(rating) if rating else None for rating, title in matches}


@pytest.mark.parametrize("name", sorted(ATTRIBUTING_MODELS))
def test_the_score_falls_without_a_named_item(name):
    model, checked_count = recsys_core.train(RATINGS, FEATURES, **MODEL_PARAMS[name]), 0
    for user, length in enumerate([2, 3, 4, 6, 9, 99, 99, 99]):
        user_ratings = RATINGS[RATINGS.user == f"u{user}"][:length]
        history = dict(zip(user_ratings["item"], user_ratings.rating))
        for row in model.recommend(n=5, history=history, reasons=True).itertuples():
            for item, rating in parse_named_items(row.reasons).items():
                assert rating in (None, history[item])
                assert history[item] >= 3, "A reason must not name a disliked item."
                ablated = model.best(n=99, history={other: history[other] for other in history if other != item})
                assert ablated.scores[ablated.items.index(row.item)] < row.score, (history, row)
                checked_count += 1
    assert checked_count >= 20


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"model": "baseline", "popularity_weight": 1}, "popular and well rated"),
        ({"model": "baseline", "popularity_weight": 0}, "well rated"),
        ({"model": "popularity"}, "popular"),
        ({"model": "ease"}, "popular"),
    ],
)
def test_a_general_reason_names_only_what_the_score_rewards(settings, expected):
    ratings = [(user, f"item{(user + n) % 20}", 1 + (user + 2 * n) % 4) for user in range(40) for n in range(3)]
    ratings += [(user, "hit", 5) for user in range(40)] + [(0, "flop", 1)]
    actual = recsys_core.train(ratings, **settings).recommend("nobody", 99, reasons=True).set_index("item").reasons
    assert (actual["hit"], actual["flop"]) == (expected, "nothing lifts it")


def test_a_named_feature_is_one_of_the_items_that_the_user_likes():
    ratings = [(user, item, 5 if (user + item) % 2 else 1) for user in range(30) for item in range(20) if item != user]
    genres = {"item": range(20), "genres": ["Western|Film", "Musical|Film"] * 10}
    model = recsys_core.train(ratings, pd.DataFrame(genres), model="baseline-sui", popularity_weight=0)
    actual = model.recommend(n=1, history={1: 5, 3: 5, 2: 1}, reasons=True)
    assert (actual["item"][0] % 2, actual.reasons[0]) == (1, "your taste for Musical")
