"""The built-in splitters."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import (
    SMALL_DEMO_FLAGS,
    get_cli_error,
    make_frames,
    make_run_config,
    run_cli,
    run_cli_json,
    to_dense_with_nan,
    write_file,
    write_frames,
)

import recsys_core
from recsys_core.datasets.synthetic import generate_dataset
from recsys_core.splitting.registry import SPLITTERS

DATASET = generate_dataset(100, 50, 2000, 0, with_timestamps=True)


def compute_test_mask(split_index=0, **settings):
    split = make_run_config(**settings).splitter.split(DATASET, split_index)
    train, test = to_dense_with_nan(split.training.ratings), to_dense_with_nan(split.test)
    assert not (np.isfinite(train) & np.isfinite(test)).any()
    assert_array_equal(np.fmax(train, test), to_dense_with_nan(DATASET.ratings))
    return DATASET.ratings.mask_entries_in(split.test)


def test_random_splits_have_the_test_size_and_follow_the_seed():
    assert compute_test_mask(test_size=0.3).sum() == round(0.3 * len(DATASET.ratings))
    assert_array_equal(compute_test_mask(), compute_test_mask())
    assert (compute_test_mask() != compute_test_mask(seed=1)).any()
    assert (compute_test_mask() != compute_test_mask(split_index=1)).any()


def test_each_rating_is_in_one_fold():
    assert (sum(compute_test_mask(index, split="kfold", folds=4) for index in range(4)) == 1).all()


def test_the_time_split_holds_out_the_latest_ratings():
    is_test = compute_test_mask(split="time")
    assert DATASET.timestamps[is_test].min() > DATASET.timestamps[~is_test].max()
    assert is_test.mean() == pytest.approx(0.2, abs=0.01)


def test_the_user_split_holds_out_a_fraction_of_each_user():
    test_counts = np.bincount(DATASET.ratings.get_row_indices(), compute_test_mask(split="user"))
    assert_allclose(test_counts, 0.2 * DATASET.ratings.nnz_per_row, atol=0.5)


def test_cold_items_have_no_training_rating():
    is_test, items = compute_test_mask(split="items"), DATASET.ratings.indices
    assert set(items[is_test]).isdisjoint(items[~is_test])
    (row,) = run_cli_json(f"baseline {SMALL_DEMO_FLAGS} --split items")
    assert row["unseen_item"] == row["test_ratings"]


def test_repeats_and_folds_multiply():
    assert run_cli_json(f"baseline {SMALL_DEMO_FLAGS} --split kfold --folds 3 --repeats 2")[0]["splits"] == 6


def test_a_split_by_time_requires_timestamps():
    path = write_file("ratings.csv", "1,1,4\n1,2,3")
    assert "needs timestamps" in get_cli_error(f"baseline --split time --ratings {path}", 3)


@pytest.mark.parametrize("name", SPLITTERS)
def test_training_and_validation_data_do_not_depend_on_test_ratings(name):
    splitter = make_run_config(split=name, folds=3).splitter

    def list_fingerprints(dataset):
        outer, validation = splitter.split(dataset, 0), list(splitter.validation_splits(dataset, 0, range(3)))
        matrices = [split.test for split in validation] + [split.training.ratings for split in (outer, *validation)]
        assert not any(matrix.mask_entries_in(outer.test).any() for matrix in matrices)
        return [matrix.fingerprint for matrix in matrices]

    is_test = DATASET.ratings.mask_entries_in(splitter.split(DATASET, 0).test)
    altered = replace(DATASET, ratings=DATASET.ratings.with_data(DATASET.ratings.data + is_test))
    assert list_fingerprints(altered) == list_fingerprints(DATASET)


def test_held_out_users_are_absent_from_training_and_keep_a_history():
    splitter = make_run_config(split="held-out-users", test_size=0.3).splitter
    split = splitter.split(DATASET, 0)
    training_counts, history_counts = split.training.ratings.nnz_per_row, split.fold_in.ratings.nnz_per_row
    is_test_user = history_counts > 0
    assert_array_equal(training_counts == 0, is_test_user)
    assert is_test_user.sum() == round(0.3 * DATASET.ratings.row_count)
    assert_allclose(split.test.nnz_per_row, 0.2 * DATASET.ratings.nnz_per_row * is_test_user, atol=0.5)
    assert_array_equal(training_counts + history_counts + split.test.nnz_per_row, DATASET.ratings.nnz_per_row)
    validation_users = [
        fold.fold_in.ratings.nnz_per_row > 0 for fold in splitter.validation_splits(DATASET, 0, range(5))
    ]
    assert_array_equal(sum(validation_users), ~is_test_user)


def test_held_out_users_are_scored_as_a_trained_model_serves_them():
    ratings, _ = make_frames()
    options = {"split": "held-out-users", "test_size": 0.5}
    ratings[["user", "item"]].to_csv("events.csv", index=False)
    run_cli("split --events events.csv --split held-out-users --test-size 0.5 --out split")
    test = pd.read_csv("split/test.csv")
    run_cli("train --events split/train.csv --model ease --ridge 20 --out ease.ursim")
    served = pd.DataFrame(run_cli_json("recommend ease.ursim --history split/history.csv -n 3"))
    (row,) = recsys_core.evaluate(events="events.csv", model="ease", ridge=20, top_n=3, **options).to_dict("records")
    assert row["precision"] == pytest.approx(
        len(served.merge(test, on=["user", "item"])) / (3 * test["user"].nunique())
    )
    assert row["precision"] > row["cold_user_share"] == 0


def test_held_out_users_keep_their_events_out_of_training():
    ratings, _ = write_frames()
    ratings[::2].to_csv("few.csv", index=False)
    ratings[["user", "item"]].to_csv("events.csv", index=False)
    run_cli("split --ratings few.csv --events events.csv --split held-out-users --out split")
    tables = {name: pd.read_csv(f"split/{name}.csv") for name in ("test", "events", "history-events")}
    assert set(tables["test"]["user"]).isdisjoint(tables["events"]["user"])
    assert set(tables["test"]["user"]) <= set(tables["history-events"]["user"])
    assert tables["test"].merge(tables["history-events"], on=["user", "item"]).empty


def test_held_out_users_get_predicted_ratings_unless_the_model_cannot_fold_in():
    write_file(
        "constant.py", "class Constant:\n def fit(self, data): pass\n def predict(self, u, i): return 3.0 + 0 * u"
    )
    command = f"compare {SMALL_DEMO_FLAGS} --split held-out-users --models baseline,constant.py:Constant"
    baseline, constant = run_cli_json(command)
    assert baseline["unseen_user"] == 0
    assert baseline["rmse"] < baseline["rmse_of_mean"]
    assert (constant["status"], "cannot fold in" in constant["error"]) == ("skipped", True)
