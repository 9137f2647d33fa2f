"""The commands, end to end: their tables, their run directories and the result cache."""

import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import (
    SMALL_DEMO_FLAGS,
    drop_timings,
    get_cli_error,
    normalise_whitespace,
    run_cli,
    run_cli_json,
    write_file,
    write_frames,
)

from benchmarks.datasets import synthetic_ml20m
from recsys_core.datasets import loading
from recsys_core.evaluation import dataset_cache
from recsys_core.evaluation.evaluator import Evaluator


def test_preprocess_then_compare_gives_the_three_tables():
    assert "Table 1" in run_cli(f"preprocess {SMALL_DEMO_FLAGS} --min-ratings 5").stdout
    result = run_cli("compare")
    assert result.stderr.startswith("Data: demo (synthetic data), as recorded in")
    assert all(text in result.stdout for text in ("Table 2", "Table 3", "held-out omega", "synthetic"))
    assert not re.search(r"--format csv: [^.]*(MAE|Time)", normalise_whitespace(result.stdout))
    (run_directory,) = Path("results").iterdir()
    assert all(marker in (run_directory / "table2.md").read_text() for marker in ("%)", "(x"))
    for name, count in (("table2", 14), ("table3", 6)):
        table = pd.read_csv(run_directory / f"{name}.csv")
        assert (table.omega != "holdout").sum() == count
        assert set(table.min_ratings) == {5}
        assert all(f"{table.rmse[0]:.4f}" in (run_directory / f"{name}.{kind}").read_text() for kind in ("md", "tex"))
    assert {"data", "seed", "versions", "hardware"} <= json.loads((run_directory / "manifest.json").read_text()).keys()


@pytest.mark.parametrize(
    "command",
    ["compare", "knn --k 3,5 --profile norm", "compare --models svd,baseline-sui", "tune --k 3,9 --model item-knn"],
)
def test_a_run_repeats_exactly_from_its_run_directory(command):
    write_frames()
    first = run_cli_json(f"{command} --ratings ratings.csv --features features.csv --seed 4")
    (run_directory,) = Path("results").iterdir()
    repeat_command = f"{command.split()[0]} -c {run_directory} --data-dir elsewhere"
    assert drop_timings(run_cli_json(repeat_command)) == drop_timings(first)
    assert len(list(Path("results").iterdir())) == 2
    write_frames(seed=1)
    assert "not the data" in get_cli_error(repeat_command, 3)


def test_a_cached_run_computes_nothing_and_reports_the_original_timings(monkeypatch):
    first = run_cli_json(f"compare {SMALL_DEMO_FLAGS}")
    monkeypatch.delattr(Evaluator, "run")
    assert run_cli_json(f"compare {SMALL_DEMO_FLAGS}") == first


def test_a_cached_run_loads_neither_numba_nor_pandas():
    run_cli(f"compare {SMALL_DEMO_FLAGS}")
    command = [sys.executable, "-X", "importtime", "-m", "ursim", "compare", *SMALL_DEMO_FLAGS.split()]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert not {row.split("|")[-1].strip() for row in log.splitlines()} & {"numba", "pandas"}


SETTING_CHANGES = """--seed 1; --test-size 0.3; --split user; --min-ratings 12; --scale 0..5 --profile norm;
--lambda-user 1; --lambda-item 1;
--baseline-epochs 1; --optimizer sgd; --measure cosine; --profile norm; --omega paper; --k 3; --negative;
--model-size 4; --similarity msd; --similarity cosine --norm whole; --similarity cosine; --prediction regression;
--similarity pearson-baseline; --similarity pearson-baseline --shrinkage 1; --feature-columns space,crime,war"""


def test_every_setting_or_input_change_invalidates_the_cached_result(monkeypatch):
    ratings, features = write_frames()
    base, seen_errors = "knn --ratings ratings.csv --features features.csv -c base.yaml", set()
    write_file("base.yaml", "profile: w-biased")

    def check_change(change=""):
        (row,) = drop_timings(run_cli_json(f"{base} {change}"))
        assert [row] == drop_timings(run_cli_json(f"{base} {change} --cache-size 0"))
        assert row["rmse"] not in seen_errors, change
        seen_errors.add(row["rmse"])

    for change in ["", *SETTING_CHANGES.split(";")]:
        check_change(change)
    ratings.assign(rating=ratings.rating[::-1].to_numpy()).to_csv("ratings.csv", index=False)
    check_change()
    features.assign(space=0.5).to_csv("features.csv", index=False)
    check_change()
    assert run_cli_json(f"{base} --dry-run")[0]["cached"] == 1
    edited = dataset_cache.get_model_versions() | {"code": "edited"}
    monkeypatch.setattr(dataset_cache, "get_model_versions", lambda: edited)
    assert run_cli_json(f"{base} --dry-run")[0]["cached"] == 0


def test_rmse_and_mae_match_the_exported_predictions():
    (row,) = run_cli_json(f"knn {SMALL_DEMO_FLAGS} --split user --predictions p.csv")
    table = pd.read_csv("p.csv")
    assert row["rmse"] == pytest.approx(np.sqrt(((table.rating - table.prediction) ** 2).mean()))
    assert row["mae"] == pytest.approx((table.rating - table.prediction).abs().mean())


def test_fallbacks_are_counted():
    write_file("r.csv", "user,item,rating\na,x,1\na,y,5\nb,x,4\n")
    write_file("t.csv", "user,item,rating\nnew,x,3\na,new,3\nb,y,3\n")
    write_file("f.csv", "item,p,q\nx,1,1\ny,0,0\n")
    command = "knn --ratings r.csv --test t.csv --features f.csv --profile biased"
    (row,) = run_cli_json(command)
    assert [row[name] for name in ("unseen_user", "unseen_item", "no_neighbours", "no_s_ui")] == [1, 1, 3, 3]
    assert "1 with an unseen user" in run_cli(command).stdout


def test_results_go_to_standard_output_alone():
    (row,) = csv.DictReader(io.StringIO(run_cli(f"baseline {SMALL_DEMO_FLAGS} --format csv").stdout))
    assert float(row["rmse"]) == run_cli_json(f"baseline {SMALL_DEMO_FLAGS}")[0]["rmse"]


def test_profile_names_what_a_user_likes():
    lines = [
        f"{user},{item}{n},{5 if user == item else 1}"
        for user in ("cat", "dog")
        for item in ("cat", "dog")
        for n in range(9)
    ]
    write_file("r.csv", "\n".join(["user,item,rating", *lines]))
    write_file("f.csv", "\n".join(["item,tags", *(f"{item}{n},{item}s" for item in ("cat", "dog") for n in range(9))]))
    rows = run_cli_json("profile --ratings r.csv --features f.csv --user dog")
    assert [(row["opinion"], row["feature"]) for row in rows] == [("likes", "dogs"), ("dislikes", "cats")]
    training, test = run_cli_json(f"profile {SMALL_DEMO_FLAGS}")
    assert training["slope"] > test["slope"] > 0


def test_an_archive_in_ml20ms_layout_is_cleaned_and_never_scored_as_the_real_one():
    synthetic_ml20m.write_ml20m(Path("generated"), shrink=50)
    synthetic_ml20m.write_archive(Path("generated"), Path("ml-20m.zip"))
    original, cleaned = run_cli_json("preprocess --dataset ml-20m.zip")
    assert original["items"] == 27_278 // 50
    assert cleaned["items"] <= 10_381 // 50
    assert cleaned["ratings"] < original["ratings"]
    assert cleaned["users"] < original["users"]
    text = run_cli("compare --dataset ml-20m.zip --epochs 2").stdout
    assert "ml-20m (synthetic data)" in text
    assert not re.search(r" published +[0-9]", text)  # No row of published values.
    notes = run_cli("reproduce paper --dataset ml-20m.zip --dry-run").stderr
    assert "No published value will be scored: ml-20m (synthetic data) is not the official" in notes


def test_a_row_that_is_worse_than_the_mean_is_marked():
    command = f"compare {SMALL_DEMO_FLAGS} --models item-knn,baseline,popularity --negative"
    rows = run_cli_json(command)
    assert [row["worse_than_mean"] for row in rows] == [True, False, False]
    assert rows[0]["rmse_of_mean"] == pytest.approx(rows[2]["rmse"])
    assert run_cli(command).stdout.count("RMSE and MAE worse than the mean") == 1


@pytest.mark.parametrize("replacement", ["in place", "by renaming"])
@pytest.mark.parametrize("timing", ["between reads", "between hashing and reading"])
def test_an_input_that_changes_during_a_run_is_an_error_and_is_not_cached(monkeypatch, replacement, timing):
    ratings, _ = write_frames()
    command, original = "baseline --ratings ratings.csv --split random,time", Path("ratings.csv").read_bytes()
    expected = drop_timings(run_cli_json(f"{command} --cache-size 0"))
    load = loading.load_dataset

    def load_after_replacing(sources, settings, timestamp_policy, *rest):
        if timestamp_policy or timing != "between reads":
            ratings.assign(rating=ratings.rating[::-1].to_numpy()).to_csv("other.csv", index=False)
            (shutil.copyfile if replacement == "in place" else os.replace)("other.csv", "ratings.csv")
        return load(sources, settings, timestamp_policy, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(loading, "load_dataset", load_after_replacing)
        assert "changed during the run" in get_cli_error(command, 3)
    write_file("ratings.csv", original)
    assert drop_timings(run_cli_json(command)) == expected
