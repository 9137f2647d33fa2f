"""A list is the same whether it is requested alone or in a batch."""

import pandas as pd
import pytest
from support import RANKING_MODEL_PARAMS, RATING_MODEL_PARAMS, make_frames

import recsys_core

MODELS = RATING_MODEL_PARAMS | RANKING_MODEL_PARAMS


@pytest.fixture(scope="module")
def duplicated_items():
    """Each item has a copy with the same ratings and features, so that their scores tie."""
    ratings, features = make_frames(users=110, items=35, ratings=1200)
    return [pd.concat([table, table.assign(item=table["item"] + "-copy")]) for table in (ratings, features)]


@pytest.mark.parametrize(
    "name", ["svd", "bayes", "ials", "bpr", "gf-cf", "chebycf", "blend", "ease", "knn-content-sui"]
)
def test_lists_and_scores_do_not_depend_on_the_batch(name, duplicated_items):
    model = recsys_core.train(*duplicated_items, **MODELS[name])
    for user, expected in list(model.recommend(n=20).groupby("user"))[::10]:
        for actual in (model.recommend(user, n=20), model.recommend(user, candidates=expected["item"].tolist()[::-1])):
            assert actual["item"].tolist() == expected["item"].tolist()
            assert actual.score.tolist() == expected.score.tolist()
        assert model.best(user, 20).items == expected["item"].tolist()
    for item, expected in list(model.similar(n=20).groupby("like"))[::10]:
        actual = model.similar(item, n=20)
        assert actual["item"].tolist() == expected["item"].tolist()
        assert actual.score.tolist() == expected.score.tolist()

    histories = duplicated_items[0].query("user in ['u1', 'u2', 'u3']").assign(user=lambda table: "new-" + table.user)
    for user, expected in model.recommend(history=histories).groupby("user"):
        actual = model.recommend(history=histories[histories.user == user])
        assert actual.score.tolist() == expected.score.tolist()
