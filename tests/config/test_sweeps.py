from pathlib import Path

import pytest
from support import (
    SMALL_DEMO_FLAGS,
    drop_timings,
    get_cli_error,
    run_cli,
    run_cli_json,
    run_shell,
    write_file,
    write_frames,
)

import recsys_core
from recsys_core.models.knn import shared_search


def test_a_grid_shares_its_stages(monkeypatch):
    searches, search = [], shared_search.compute_pair_means
    monkeypatch.setattr(
        shared_search, "compute_pair_means", lambda *arguments: searches.append(arguments) or search(*arguments)
    )
    rows = run_cli_json(f"knn {SMALL_DEMO_FLAGS} --k 5,10,20 --profile none,biased --omega paper")
    assert len({(row["k"], row["profile"]) for row in rows}) == 6
    assert len(searches) == 1
    assert {row["stage"]: row["entries"] for row in run_cli_json("cache")}["similarity"] == 1


def test_dry_run_reports_cached_fits_and_runs_nothing():
    run_cli(f"knn {SMALL_DEMO_FLAGS} --k 5")
    planned = run_cli_json(f"knn {SMALL_DEMO_FLAGS} --k 5,10 --dry-run")
    assert [(row["k"], row["cached"]) for row in planned] == [(5, 1), (10, 0)]
    assert all(row["memory"] > 10**8 for row in planned)
    assert len(list(Path("results").iterdir())) == 1


def test_failed_grid_point_does_not_affect_the_other_rows():
    line = f"compare {SMALL_DEMO_FLAGS} --models svd --rate 0.002,5,0.004"
    assert [row["status"] for row in run_cli_json(line, 5)] == ["ok", "failed", "ok"]
    assert len(run_cli_json("results")) == 3
    assert "diverged" in run_cli(line, 5).stdout


def test_tuning_does_not_read_the_test_ratings():
    ratings, _ = write_frames()
    ratings[ratings.index % 5 > 0].to_csv("train.csv", index=False)
    ratings[::5].to_csv("test.csv", index=False)
    line = "tune --ratings train.csv --test test.csv --model knn-baseline --k 1,3,20 --out best.yaml"
    *validation_rows, test_row = drop_timings(run_cli_json(line))
    assert [row["scored_on"] for row in [*validation_rows, test_row]] == ["validation"] * 3 + ["test"]
    assert test_row["k"] == min(validation_rows, key=lambda row: row["rmse"])["k"]
    assert drop_timings(run_cli_json("compare -c best.yaml")) == [test_row]
    run_cli("train -c best.yaml --out m")
    assert recsys_core.load("m").about["settings"]["k"] == test_row["k"]
    assert list(Path("results").glob("*/by-k.pdf"))
    ratings[::5].assign(rating=1).to_csv("test.csv", index=False)
    assert drop_timings(run_cli_json(line))[:3] == validation_rows


def test_random_search_is_seeded_and_has_no_grid_size_limit():
    values = ",".join(map(str, range(1, 40)))
    grid = f"--k {values} --lambda-user {values} --lambda-item {values}"
    line = f"tune {SMALL_DEMO_FLAGS} --model knn-baseline {grid} --random 4 --dry-run"
    assert len(run_cli_json(line)) == 4
    assert run_cli_json(line) == run_cli_json(line) != [row | {"seed": 0} for row in run_cli_json(f"{line} --seed 1")]


def test_results_command_collects_filters_and_sorts_rows():
    for k in (5, 20, 10):
        run_cli(f"knn {SMALL_DEMO_FLAGS} --k {k}")
    run_cli(f"baseline {SMALL_DEMO_FLAGS}")
    write_file("results/broken/rows.jsonl", '{"model": "sv')
    assert len(run_cli_json("results")) == 4
    assert [row["k"] for row in run_cli_json("results --where 'k>5' --where model=knn-baseline --sort -k")] == [20, 10]
    assert "'rmse'" in get_cli_error("results --sort rsme", 2)


@pytest.mark.parametrize(
    ("incomplete", "expected"),
    [
        ("comp", "compare"),
        ("compare --models svd,knn-con", "svd,knn-content"),
        ("knn --profile w", "w-biased"),
        ("reproduce s", "sarwar"),
    ],
)
def test_completion_in_bash(incomplete, expected):
    script = f"""eval "$(_URSIM_COMPLETE=bash_source ursim)"
    COMP_WORDS=(ursim {incomplete}); COMP_CWORD={len(incomplete.split())}
    _ursim_completion ursim; echo "${{COMPREPLY[@]}}" """
    assert expected in run_shell(script).split()


def test_tuned_parameters_apply_only_to_the_tuned_model():
    write_file(
        "grid.yaml", "models: [{model: knn-baseline, similarity: msd, k: [2, 30], dataset: demo, demo_users: 200}]"
    )
    run_cli("tune -c grid.yaml --out best.yaml")
    tuned, other = run_cli_json("compare -c best.yaml --models knn-baseline,knn-content-sui")
    assert (tuned["k"], tuned["demo_users"], other["k"], other["profile"]) == (30, 200, 25, "w-biased")
    write_file(
        "mine.yaml", "study: {title: T, claims: [{text: Better, better: knn-baseline, worse: [knn-content-sui]}]}"
    )
    assert drop_timings(run_cli_json("reproduce mine.yaml -c best.yaml")) == drop_timings([tuned, other])
    assert [row["k"] for row in run_cli_json("reproduce mine.yaml -c best.yaml --k 5")] == [5, 5]
    assert {row["model"] for row in run_cli_json("results --where model=knn-content-sui")} == {"knn-content"}


@pytest.mark.parametrize("worse", ["baseline", "{model: baseline, split: time}", "{model: svd, seed: 1}"])
def test_claim_is_rejected_if_its_runs_are_identical_or_differ_in_split(worse):
    write_file("s.yaml", f"study: {{title: T, claims: [{{text: Better, better: baseline, worse: [{worse}]}}]}}")
    assert "compares" in get_cli_error("reproduce s.yaml", 2)


@pytest.mark.parametrize("line", ["tune --split kfold", "tune --repeats 2", "audit --repeats 2"])
def test_model_selection_requires_one_test_set(line):
    assert "one test set" in get_cli_error(line, 2)


def test_unused_setting_warns_and_adds_no_run():
    line = f"knn {SMALL_DEMO_FLAGS} --user-based --lambda-user 1,100"
    assert "No chosen model reads --lambda-user" in run_cli(line).stderr
    assert len(run_cli_json(line)) == 1


@pytest.mark.parametrize("model", ["user-knn", "knn-baseline", "knn-means", "item-knn"])
def test_diverging_run_does_not_fail_runs_that_share_its_neighbour_search(model):
    line = f"compare {SMALL_DEMO_FLAGS} --models {model} --similarity pearson-baseline --optimizer sgd --cache-size 0"
    failed, succeeded = drop_timings(run_cli_json(f"{line} --baseline-rate 3,0.005", 5))
    assert failed["status"] == "failed"
    assert [succeeded] == drop_timings(run_cli_json(line))
