"""Against reference errors on real ratings. docs/contributing.md says what URSIM_TEST_DATA must hold."""

import csv
from pathlib import Path

import numpy as np
import pytest
from support import run_cli, run_cli_json
from xopen import xopen

import recsys_core
from recsys_core.config.loading import read_config


@pytest.mark.parametrize("name", ["dense-genome", "ml-latest-small", "ml-1m-tags"])
def test_reference_errors(real_data, name):
    with xopen(next((real_data / name).glob("ratings.csv*"))) as stream:
        header, *lines = stream
    Path("test.csv").write_text(header + "".join(lines[4::5]))
    del lines[4::5]
    Path("train.csv").write_text(header + "".join(lines))
    features = real_data / name / ("movies.csv" if name == "ml-latest-small" else "genome-scores.csv")
    data = f"--ratings train.csv --test test.csv --features {features}"
    with (real_data / "expected.csv").open() as stream:
        expected = [row for row in csv.DictReader(stream) if row["data"] == name]
    assert len(expected) > 10
    for row in expected:
        command = f"compare --models {row['run'].split()[0]}" if row["run"].startswith("svd") else row["run"]
        if "svd" in command or "sgd" in command:
            # On the smallest set, one seed's RMSE has a deviation of 0.004.
            seeds = ",".join(map(str, range(10 if name == "dense-genome" else 3)))
            actual = np.mean([result["rmse"] for result in run_cli_json(f"{command} {data} --seed {seeds}")])
            assert actual == pytest.approx(float(row["rmse"]), abs=0.005), command
        else:
            (actual,) = run_cli_json(f"{command} {data}")
            tolerance = 0.0005 if command.startswith("knn") else 0.0001
            for metric in ("rmse", "mae"):
                assert actual[metric] == pytest.approx(float(row[metric]), abs=tolerance), command
            assert (actual["status"] == "omega diverged") == (name == "dense-genome" and "profile norm" in command)


@pytest.mark.usefixtures("disable_plots")
def test_sarwars_published_metrics_are_compared_on_ml_100k(real_data):
    text = run_cli(f"reproduce sarwar --dataset {real_data / 'ml-100k'} --repeats 2").stdout
    assert "Published beside measured" in text
    assert "of 8 published values match" in text


@pytest.mark.parametrize("name", ["ml-100k", "ml-latest-small", "dense-genome"])
def test_bayes_has_the_lowest_rmse_and_calibrated_intervals(real_data, name):
    bayes, *others = run_cli_json(
        f"compare --dataset {real_data / name} --models bayes,knn-content-sui,baseline-sui,svdpp"
    )
    assert all(bayes["rmse"] < other["rmse"] for other in others)
    assert 0.88 <= bayes["interval_coverage"] <= 0.92


@pytest.mark.usefixtures("disable_plots")
def test_diverged_runs_are_excluded_from_claims_on_the_dense_genome(real_data):
    run_cli(f"reproduce paper --dataset {real_data / 'dense-genome'} --epochs 2 --draws 4 --repeats 1")
    with next(Path("results").glob("*/claims.csv")).open() as stream:
        claims = list(csv.DictReader(stream))
    assert "2 diverged" in claims[0]["comparisons"]
    assert all(abs(float(claim["gain"])) < 0.1 for claim in claims[:4])


@pytest.mark.parametrize(("study", "subdirectory"), [("ncf", "published/ncf"), ("graph", "published"), ("records", "")])
def test_the_published_splits_are_recognised(real_data, study, subdirectory):
    stderr = run_cli(f"reproduce {study} --dataset {real_data / subdirectory} --dry-run").stderr
    assert stderr.count("by its pairs") == len(read_config(study).study.datasets)


@pytest.mark.usefixtures("disable_plots")
def test_anellis_epinions_values_of_the_sparse_models_are_reproduced(real_data):
    study = read_config("anelli").study.model_dump(mode="json", exclude_defaults=True, exclude={"newcomer", "claims"})
    for experiment in study["experiments"]:  # EASE would invert five dense matrices of all the items.
        experiment["runs"] = [run for run in experiment["runs"] if "ease" not in str(run)]
    study["published"] = [cell for cell in study["published"] if "ease" not in str(cell.get("run"))]
    actual = recsys_core.reproduce(study, dataset=real_data / "published/anelli/epinions")
    cells = actual.tables["published"].dropna(subset="gap")
    assert list(cells.verdict) == ["matches to the digit"] * 4
