"""A results directory is no more readable than its inputs and holds no user id."""

import sys
from pathlib import Path

import pandas as pd
import pytest
from support import make_frames, run_cli, write_file, write_frames

import recsys_core

COMPARE = "compare --ratings ratings.csv --models baseline"
PLUGINS = """
class Raises:
    def fit(self, data):
        {}[data.user_ids[0]]
    def predict(self, users, items): ...

class ReturnsIds:
    def fit(self, data):
        self.ids = data.user_ids
    def predict(self, users, items):
        return [self.ids[user] for user in users]
"""


def get_modes(directory):
    return {path.stat().st_mode & 0o777 for path in [directory, *directory.iterdir()]}


def get_run_directory():
    (directory,) = Path("results").iterdir()
    return directory


def find_files_with_user_ids():
    return [path.name for path in get_run_directory().iterdir() if b"customer" in path.read_bytes()]


@pytest.fixture
def ratings(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    table, _ = make_frames()
    table["user"] = table.user.str.replace("u", "customer")
    table.to_csv("ratings.csv", index=False)
    return table


@pytest.mark.parametrize(("mode", "expected"), [(0o600, {0o700, 0o600}), (0o640, {0o750, 0o640})])
@pytest.mark.parametrize("command", [COMPARE, "tune --ratings ratings.csv --models baseline --folds 2"])
def test_results_follow_the_permissions_of_the_input(command, mode, expected):
    write_frames()
    Path("ratings.csv").chmod(mode)
    run_cli(command)
    assert get_modes(get_run_directory()) == expected


def test_results_of_a_public_input_follow_the_umask():
    write_frames()
    run_cli(COMPARE)
    assert get_modes(get_run_directory()) == get_modes(Path(write_file("reference/file", "")).parent)


def test_results_follow_the_permissions_of_an_external_file(ratings):
    ratings.assign(prediction=3).to_csv("other.csv", index=False)
    Path("other.csv").chmod(0o600)
    run_cli(f"{COMPARE} --external other.csv")
    assert get_modes(get_run_directory()) == {0o700, 0o600}


def test_results_saved_from_python_stay_private_after_the_input_is_deleted():
    write_frames()
    Path("ratings.csv").chmod(0o600)
    findings = recsys_core.tune("ratings.csv", model="baseline", folds=2)
    Path("ratings.csv").unlink()
    assert get_modes(findings.save()) == {0o700, 0o600}


@pytest.mark.parametrize("name", ["Raises", "ReturnsIds"])
@pytest.mark.parametrize("command", ["compare --models baseline,{}", "reproduce study.yaml"])
def test_a_plugin_error_shows_user_ids_only_on_standard_error(command, name, ratings):
    model = f"{write_file('plugins.py', PLUGINS)}:{name}"
    write_file("study.yaml", f"study: {{title: T, claims: [{{text: T, better: baseline, worse: ['{model}']}}]}}")
    assert "customer" in run_cli(f"{command.format(model)} --ratings ratings.csv", 5).stderr
    assert find_files_with_user_ids() == []
    assert f"plugins.py:{name}" in pd.read_csv(get_run_directory() / "rows.csv").error.dropna().item()


def test_an_error_in_an_external_file_shows_user_ids_only_on_standard_error(ratings):
    ratings.head(50).assign(prediction=3).to_csv("other.csv", index=False)
    assert "customer" in run_cli(f"{COMPARE} --external other.csv", 3).stderr
    assert find_files_with_user_ids() == []


def test_the_manifest_holds_no_values_of_user_features(ratings):
    users = ratings.user.unique()
    pd.DataFrame({"user": users, "referrer": [users[index % 3] for index in range(len(users))]}).to_csv(
        "users.csv", index=False
    )
    run_cli(f"{COMPARE} --user-features users.csv")
    assert find_files_with_user_ids() == []


def test_the_manifest_holds_no_user_ids_from_a_matrix_header(ratings):
    ratings.pivot_table("rating", "item", "user").to_csv("matrix.csv")
    run_cli("compare --ratings matrix.csv --layout items-by-users --models baseline")
    assert find_files_with_user_ids() == []


def test_saving_a_model_says_that_the_file_holds_the_ratings(ratings, caplog):
    assert "holds the training ratings" in run_cli("train --ratings ratings.csv --model baseline --out m").stderr
    caplog.clear()
    recsys_core.load("m").save("copy")
    assert any("holds the training ratings" in record.message for record in caplog.records if record.levelno >= 30)
