"""Models in one table get the same inputs and defaults, or the table states the difference."""

import pytest
from support import SMALL_DEMO_FLAGS, normalise_whitespace, run_cli, run_cli_json, write_frames

import recsys_core


def test_a_row_that_had_the_test_times_is_marked_and_also_scored_without_them():
    ratings, _ = write_frames(users=330, items=20, ratings=3500)
    train, test = ratings.drop(ratings.index[::5]), ratings[::5]
    train.to_csv("train.csv", index=False)
    test.to_csv("test.csv", index=False)
    command = "compare --ratings train.csv --test test.csv --models baseline,bayes --rank 4 --draws 8"
    baseline, bayes = run_cli_json(command)
    assert "rmse_without_times" not in baseline
    untimed = recsys_core.evaluate(train, test=test.drop(columns="timestamp"), model="bayes", rank=4, draws=8)
    assert "rmse_without_times" not in untimed
    assert bayes["rmse_without_times"] == pytest.approx(untimed.rmse[0])
    assert f"time of each test pair. Without those times its RMSE is {untimed.rmse[0]:.4f}" in normalise_whitespace(
        run_cli(command).stdout
    )


def test_item_knn_and_user_knn_have_the_same_default_norm():
    assert [row["norm"] for row in run_cli_json(f"compare {SMALL_DEMO_FLAGS} --models item-knn,user-knn")] == [
        "whole",
        "whole",
    ]


def test_every_paired_test_is_reported():
    values = ",".join(map(str, range(1, 71)))
    text = run_cli(f"compare {SMALL_DEMO_FLAGS} --models knn-means --k {values} --metric rmse").stdout
    assert text.partition("Paired tests")[2].count(" to ") >= 69
