"""No threshold or weight depends on a few extreme ratings."""

import numpy as np
import pytest
from support import make_frames

import recsys_core
from recsys_core.data.rating_scale import RatingScale


def make_ratings(frequencies):
    return np.repeat(list(frequencies), list(frequencies.values())).astype(np.float32)


def get_thresholds(scale):
    return scale.levels.dislike_threshold, scale.levels.like_threshold, scale.rating_unit


def compute_precision(model, test):
    recommendations = model.recommend(test.user.unique())
    return len(recommendations.merge(test, on=["user", "item"])) / len(recommendations)


FIVE_STARS = {1: 60, 2: 110, 3: 270, 4: 340, 5: 220}


@pytest.mark.parametrize("outliers", [{}, {6: 1}, {10: 1}, {10: 5}, {0: 1}, {-5: 2, 20: 3}])
def test_outliers_change_the_bounds_and_no_threshold(outliers):
    values = make_ratings(FIVE_STARS | outliers)
    scale = RatingScale.from_ratings(values)
    assert get_thresholds(scale) == (3, 4, 1)
    assert (scale.low, scale.high) == (values.min(), values.max())


@pytest.mark.parametrize(
    ("frequencies", "expected"),
    [
        ({1: 1, 2: 2, 3: 100, 4: 500, 5: 400}, (3, 4, 1)),
        ({1: 1, 4: 1, 5: 1000}, (3, 4, 1)),
        ({0.5: 20, 3: 500, 5: 200}, (2.75, 3.875, 1)),
        ({1: 400, 2: 300, 3: 100, 4: 100, 5: 100}, (3, 4, 1)),
        ({-1: 300, 1: 700}, (0, 0.5, 0.5)),
        ({0: 970, 1: 30}, (1, 1, 0.25)),
        ({0: 998, 1: 2}, (1, 1, 0.25)),
    ],
)
def test_thresholds_of_skewed_rating_scales(frequencies, expected):
    assert get_thresholds(RatingScale.from_ratings(make_ratings(frequencies))) == expected


def test_a_declared_scale_sets_the_thresholds_unless_only_outliers_reach_its_top_quarter():
    assert get_thresholds(RatingScale.from_ratings(make_ratings({60: 500, 90: 500}), (0, 100))) == (50, 75, 25)
    assert get_thresholds(RatingScale.from_ratings(make_ratings(FIVE_STARS | {50: 1}), (1, 50))) == (3, 4, 1)


@pytest.mark.parametrize("distribution", ["zipf", "geometric", "poisson"])
def test_every_positive_count_is_liked(distribution):
    parameter = {"zipf": 2.0, "geometric": 0.6, "poisson": 2.0}[distribution]
    counts = getattr(np.random.default_rng(0), distribution)(parameter, 5000).astype(np.float32)
    levels = RatingScale.from_ratings(counts).levels
    assert (levels.is_count_data, levels.dislike_threshold, levels.like_threshold) == (True, 1, 1)


@pytest.fixture(scope="module")
def train_test_split():
    ratings, _ = make_frames(users=300, items=120, ratings=6000)
    ratings = ratings.drop(columns="timestamp")
    test = ratings[::5]
    return ratings.drop(test.index), test


def test_one_outlier_changes_neither_the_relevance_threshold_nor_the_precision(train_test_split):
    train, test = train_test_split
    with_outlier = train.copy()
    with_outlier.loc[train.rating.idxmax(), "rating"] = 10
    expected, actual = (
        recsys_core.evaluate(ratings, test=test, model="blend", top_n=10).iloc[0] for ratings in (train, with_outlier)
    )
    assert actual.relevant_from == expected.relevant_from
    assert actual.precision == pytest.approx(expected.precision, rel=0.03)


def test_play_counts_rank_equally_well_as_ratings_and_as_events(train_test_split):
    train, test = train_test_split
    plays = train[["user", "item"]].assign(plays=np.random.default_rng(0).zipf(2.0, len(train)))
    from_ratings = recsys_core.train(plays, rating_column="plays", model="blend")
    from_events = recsys_core.train(events=plays, model="blend")
    assert compute_precision(from_ratings, test) > 0.95 * compute_precision(from_events, test)


def test_a_model_file_stores_the_levels(train_test_split):
    train = train_test_split[0].copy()
    train.loc[train.rating.idxmax(), "rating"] = 10
    model = recsys_core.train(train, model="knn-baseline", popularity_weight=0)
    model.save("model.ursim")
    reasons = recsys_core.load("model.ursim").recommend(reasons=True).reasons
    assert reasons.str.contains("you gave 4 to").any()
    assert reasons.equals(model.recommend(reasons=True).reasons)
