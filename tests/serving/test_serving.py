"""Training a model and serving from it, through the command and Python."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import SMALL_DEMO_FLAGS, get_cli_error, make_frames, run_cli, run_cli_json, write_file, write_frames

import recsys_core
from recsys_core.models import base


def test_ranking_metrics_match_the_served_recommendations():
    ratings, _ = make_frames()
    train, test = ratings[ratings.index % 4 > 0], ratings[::4]
    results = recsys_core.evaluate(train, test=test, model="knn-baseline", top_n=5, relevant=4, popularity_weight=0.3)
    row = results.iloc[0]
    relevant_items = test[test.rating >= 4].groupby("user")["item"].agg(set)
    lists = (
        recsys_core.train(train, model="knn-baseline", popularity_weight=0.3)
        .recommend(relevant_items.index, 5)
        .groupby("user")["item"]
        .agg(list)
    )
    hits = np.array([[item in relevant_items[user] for item in lists[user]] for user in relevant_items.index])
    relevant_counts, discounts = relevant_items.map(len).to_numpy(), 1 / np.log2(np.arange(2, 7))
    assert row.precision == pytest.approx(hits.mean())
    assert row.recall == pytest.approx(np.mean(hits.sum(axis=1) / relevant_counts))
    assert row.ndcg == pytest.approx(np.mean(hits @ discounts / [discounts[:size].sum() for size in relevant_counts]))
    assert row.coverage == pytest.approx(lists.explode().nunique() / ratings["item"].nunique())


def test_compare_adds_a_popularity_row_and_states_the_candidates():
    text = run_cli(f"compare {SMALL_DEMO_FLAGS} --models svd --top-n 5").stdout
    assert all(phrase in text for phrase in ("Popularity", "nDCG@5", "candidates are all items"))


@pytest.fixture
def model_file():
    write_frames()
    run_cli("train --ratings ratings.csv --features features.csv --model knn-content-sui --k 5 --out m.ursim")
    for name in ("ratings.csv", "features.csv"):
        Path(name).unlink()
    run_cli("cache --clear")


@pytest.mark.usefixtures("model_file")
class TestServingWithoutTheTrainingFiles:
    def test_repeated_pairs_keep_their_rows(self):
        actual = run_cli_json(f"predict m.ursim --pairs {write_file('p.csv', 'u2,i5\nu1,i1\nu2,i5\nu1,cold')}")
        assert [(row["user"], row["item"]) for row in actual] == [
            ("u2", "i5"),
            ("u1", "i1"),
            ("u2", "i5"),
            ("u1", "cold"),
        ]
        assert actual[0] == actual[2]

    def test_all_users_in_small_batches(self, monkeypatch):
        expected = run_cli("recommend m.ursim --all-users -n 3").stdout
        monkeypatch.setattr(base, "_SCORES_PER_TASK", 50)
        run_cli("recommend m.ursim --all-users -n 3 --out lists.csv")
        run_cli("recommend m.ursim --all-users -n 3 --out lists.json")
        assert Path("lists.csv").read_text() == expected
        assert len(pd.read_csv("lists.csv")) == len(json.loads(Path("lists.json").read_text())) == 3 * 80

    def test_an_explanation_names_features_and_neighbours(self):
        parts = pd.DataFrame(run_cli_json("explain m.ursim --user u1 --item cold"))
        assert list(parts.part[:4]) == ["mean", "user bias", "item bias", "feature"]
        neighbours = parts[parts.part == "neighbour"]
        assert neighbours.share.sum() == pytest.approx(1)
        assert neighbours.name.str.startswith("Synthetic").all()
        assert neighbours.rating.notna().all()

    def test_fold_in_ratings_affect_a_cold_item(self):
        def predict_cold_item(rating):
            write_file("h.csv", f"item,rating\ni0,{rating}\ni1,3\ni2,3\nunknown,3\n")
            return sum(part["value"] for part in run_cli_json("explain m.ursim --history h.csv --item cold"))

        assert predict_cold_item(5) > predict_cold_item(1) + 0.5

    def test_invalid_requests(self):
        pairs = write_file("p.csv", "user,item\nu1,i1\n")
        assert "no column 'usr'" in get_cli_error(f"predict m.ursim --pairs {pairs} --user-column usr", 3)
        assert "--history" in get_cli_error("explain m.ursim --user nobody --item i1", 3)
        assert "--all-users" in get_cli_error("recommend m.ursim", 2)
        assert "no item" in get_cli_error("explain m.ursim --user u1 --item nothing", 3)
        assert "outside the scale" in get_cli_error(f"recommend m.ursim --history {write_file('h.csv', 'i1,9')}", 3)


def test_lists_are_ranked_before_clipping():
    ratings = [("fan", f"other{n}", 5) for n in range(60)] + [
        (f"u{u}", f"other{n}", 1) for u in range(9) for n in range(60)
    ]
    ratings += [(f"u{u}", item, rating) for u in range(9) for item, rating in (("a good", 4), ("the best", 5))]
    actual = recsys_core.train(pd.DataFrame(ratings), model="baseline").recommend("fan")
    assert actual[["item", "prediction"]].to_numpy().tolist() == [["the best", 5], ["a good", 5]]


def test_python_writes_no_files_and_accepts_integer_ids():
    ratings = pd.DataFrame({"userId": [1, 1, 2, 2], "movieId": [10, 20, 10, 30], "rating": [1, 5, 2, 4]})
    assert list(recsys_core.train(ratings, model="baseline").recommend(1)["item"]) == [30]
    assert not list(Path().iterdir())
    with pytest.raises(recsys_core.SettingsError, match="'factors'"):
        recsys_core.train(ratings, factor=3)


def test_histories_stay_separate_and_reuse_the_training_column_names():
    ratings, _ = make_frames()
    history = pd.DataFrame(
        {"Who": ["ann", "ann", "bob", "bob"], "item": ["i1", "i2", "i3", "i4"], "rating": [5, 1, 5, 1]}
    )
    with pytest.raises(recsys_core.DataError, match="'Who' could be one"):
        recsys_core.train(ratings, model="baseline").recommend(history=history)
    model = recsys_core.train(ratings.rename(columns={"user": "Who"}), model="baseline", user_column="Who")
    assert list(model.recommend(n=1, history=history).user) == ["ann", "bob"]
    assert len(model.predict(history)) == len(model.predict(ratings[:4])) == 4


def test_a_fitted_users_history_adds_to_their_ratings():
    ratings, _ = make_frames()
    model = recsys_core.train(ratings, model="knn-baseline")
    first, *rest = model.recommend("u3", 99)["item"]
    assert set(model.recommend("u3", 99, history=pd.DataFrame({"item": [first], "rating": [5]}))["item"]) == set(rest)


def test_experiments_apply_no_popularity_weight_by_default():
    command = f"compare {SMALL_DEMO_FLAGS} --models svd --top-n 5"
    unweighted, weighted = run_cli_json(command)[0], run_cli_json(f"{command} --popularity-weight 0.3")[0]
    assert unweighted["ndcg"] == run_cli_json(f"{command} --popularity-weight 0")[0]["ndcg"] != weighted["ndcg"]
    assert "popularity_weight" not in run_cli(command).stdout
    assert "popularity_weight" in run_cli(f"{command} --popularity-weight 0.3").stdout


def test_tune_does_not_ignore_the_popularity_weight():
    command = f"tune {SMALL_DEMO_FLAGS} --model knn-baseline --k 3,9"
    assert "cannot choose" in get_cli_error(f"{command} --top-n 5 --popularity-weight 0,1", 2)
    assert "changes nothing" in run_cli(f"{command} --popularity-weight 1").stderr
    test_row = run_cli_json(f"{command} --top-n 5 --popularity-weight 1 --out best.yaml")[-1]
    assert (test_row["popularity_weight"], test_row["ndcg"]) == (1, run_cli_json("compare -c best.yaml")[0]["ndcg"])


@pytest.mark.parametrize("is_preprocessed", [False, True])
def test_train_uses_the_demo_only_when_it_is_named(is_preprocessed):
    write_frames()
    run_cli("train --ratings ratings.csv --model baseline --out m")
    original_content = Path("m").read_bytes()
    if is_preprocessed:
        run_cli(f"preprocess {SMALL_DEMO_FLAGS}")
    assert "--dataset demo" in get_cli_error("train --model baseline --out m", 2)
    assert Path("m").read_bytes() == original_content
    run_cli("preprocess --ratings ratings.csv")
    assert "1,400 ratings" in run_cli("train --model baseline --out m").stderr


def test_features_without_ratings_do_not_default_to_the_demo():
    write_frames()
    assert "needs ratings" in get_cli_error("compare --features features.csv", 2)
