"""Scoring other tools' predictions and recommendations on an exported split."""

import numpy as np
import pandas as pd
import pytest
from support import SMALL_DEMO_FLAGS, get_cli_error, run_cli, run_cli_json

import recsys_core


def export_split(flags=""):
    run_cli(f"split {SMALL_DEMO_FLAGS} --out split {flags}")
    return [pd.read_csv(f"split/{name}.csv") for name in ("train", "test")]


@pytest.mark.parametrize("split", ["random", "time", "user"])
def test_the_written_split_is_the_one_that_is_scored(split):
    export_split(f"--split {split}")
    (direct,) = run_cli_json(f"baseline {SMALL_DEMO_FLAGS} --split {split}")
    (from_files,) = run_cli_json("baseline --ratings split/train.csv --test split/test.csv")
    assert (from_files["rmse"], from_files["test_ratings"]) == (pytest.approx(direct["rmse"]), direct["test_ratings"])


def test_predictions_join_the_table_and_the_paired_tests():
    _, test = export_split()
    test.assign(prediction=3.0).sample(frac=1, random_state=0).to_csv("three.csv", index=False)
    command = f"compare {SMALL_DEMO_FLAGS} --models baseline --external three.csv"
    assert run_cli_json(command)[1]["rmse"] == pytest.approx(np.sqrt(((test.rating - 3) ** 2).mean()))
    assert run_cli(command).stdout.count("three.csv") >= 2
    test.assign(prediction=4.0).to_csv("three.csv", index=False)
    assert run_cli_json(command)[1]["rmse"] == pytest.approx(np.sqrt(((test.rating - 4) ** 2).mean()))


@pytest.mark.parametrize(
    ("change", "expected_text"),
    [
        (lambda test: test[1:], "no prediction for 1 of"),
        (lambda test: pd.concat([test, test[:1].assign(prediction=1)]), "two different predictions"),
        (lambda test: test.assign(rating=test.rating + 1), "another true rating"),
        (lambda test: test.drop(columns="prediction"), "the test ratings themselves"),
    ],
)
def test_a_file_that_does_not_fit_the_split_is_an_error(change, expected_text):
    change(export_split()[1].assign(prediction=3.0)).to_csv("p.csv", index=False)
    assert expected_text in get_cli_error(f"compare {SMALL_DEMO_FLAGS} --models baseline --external p.csv", 3)


def test_each_fold_is_scored_on_the_rows_with_its_split_number():
    folds = f"{SMALL_DEMO_FLAGS} --split kfold --folds 3"
    run_cli(f"split {folds} --out split")
    tests = [pd.read_csv(f"split/{n}/test.csv").assign(split=n, prediction=n + 1.0) for n in (1, 2, 3)]
    pd.concat(tests).to_csv("p.csv", index=False)
    expected = np.mean([abs(test.rating - test.prediction).mean() for test in tests])
    assert run_cli_json(f"compare {folds} --models baseline --external p.csv")[1]["mae"] == pytest.approx(expected)


def test_external_lists_are_scored_like_built_in_lists():
    train, _ = export_split()
    recsys_core.train(train, model="popularity").recommend(n=5)[["user", "rank", "item"]].to_csv("l.csv", index=False)
    built_in, external = run_cli_json(f"compare {SMALL_DEMO_FLAGS} --models popularity --external l.csv --top-n 5")
    assert external["ndcg"] == pytest.approx(built_in["ndcg"])


def test_frames_are_accepted_in_place_of_files():
    data = {"dataset": "demo", "demo_users": 150, "demo_items": 60, "demo_ratings": 3000}
    test = recsys_core.split(**data).test
    three, four = (test.assign(prediction=value) for value in (3.0, 4.0))
    findings = recsys_core.compare(**data, model="baseline", external=[three, four])
    assert list(findings.rows.model) == ["baseline", "external #1", "external #2"]
    errors = [np.sqrt(((test.rating - value) ** 2).mean()) for value in (3, 4)]
    assert list(findings.rows.rmse[1:]) == pytest.approx(errors)
    assert (findings.save() / "report.html").exists()
    comparison = recsys_core.paired_test(**data, better={"external": four}, worse={"external": three})
    assert comparison.gain[0] == pytest.approx(errors[0] - errors[1])
    with pytest.warns(recsys_core.UrsimWarning, match="external has no prediction for 1 of"):
        rows = recsys_core.evaluate(**data, model="baseline", external=three[1:])
    assert "external is malformed or does not match" in rows.error[1]
