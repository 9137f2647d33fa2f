"""Individual predictions against Surprise, an independent library."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import make_frames

import recsys_core

surprise = pytest.importorskip("surprise")


def make_item_knn_params(name):
    return {"k": 8, "sim_options": {"name": name, "user_based": False}, "verbose": False}


@pytest.mark.parametrize(
    ("params", "surprise_class", "surprise_params"),
    [
        ({"model": "baseline"}, "BaselineOnly", {"verbose": False}),
        ({"model": "knn-baseline"}, "KNNBaseline", make_item_knn_params("pearson")),
        ({"model": "knn-baseline", "similarity": "cosine"}, "KNNBaseline", make_item_knn_params("cosine")),
        ({"model": "knn-baseline", "similarity": "msd"}, "KNNBaseline", make_item_knn_params("msd")),
        (
            {"model": "knn-baseline", "similarity": "pearson-baseline"},
            "KNNBaseline",
            make_item_knn_params("pearson_baseline"),
        ),
        ({"model": "knn-means"}, "KNNWithMeans", make_item_knn_params("pearson")),
        ({"model": "item-knn", "similarity": "msd"}, "KNNBasic", make_item_knn_params("msd")),
    ],
)
def test_predictions_agree(params, surprise_class, surprise_params):
    ratings = make_frames(users=300, items=30, ratings=6000)[0][["user", "item", "rating"]]
    # Continuous ratings, since Surprise breaks ties between neighbours by row order.
    ratings["rating"] = (ratings.rating + np.random.default_rng(0).uniform(-0.2, 0.2, len(ratings))).clip(0.5, 5)
    train, test = ratings[ratings.index % 5 > 0], ratings[::5]
    data = surprise.Dataset.load_from_df(train, surprise.Reader(rating_scale=(0.5, 5)))
    model = getattr(surprise, surprise_class)(**surprise_params).fit(data.build_full_trainset())
    expected = [model.predict(user, item).est for user, item, _ in test.to_numpy()]
    assert_allclose(recsys_core.train(train, k=8, **params).predict(test).prediction, expected, atol=1e-4)
