"""A cached result equals the result of the same command with an empty cache."""

import os
import sys
from importlib import metadata

import pandas as pd
import pytest
from support import (
    SMALL_DEMO_FLAGS,
    drop_timings,
    get_cli_error,
    make_frames,
    run_cli,
    run_cli_json,
    write_file,
    write_frames,
)

from recsys_core.compute import memory
from recsys_core.storage import environment

MODEL = """
import numpy as np
import pyarrow.csv

class Constant:
    {declaration}
    def fit(self, data):
        self.value = pyarrow.csv.read_csv("inputs/value.csv")["value"][0].as_py()  # Opened in C++.
    def predict(self, users, items):
        return np.full(len(users), self.value)
"""
FUNCTIONS = """
import numpy as np

def read_value():
    return int(open("inputs/value.csv").read().split()[1])

def compute_similarity(data):
    return np.random.default_rng(read_value()).random((data.ratings.shape[1],) * 2)

def compute_profile(ratings, residuals, features):
    return residuals ** read_value() @ features
"""


@pytest.fixture(autouse=True)
def isolated_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield
    environment.get_library_version.cache_clear()


def count_cached_fits(command):
    return run_cli_json(f"{command} --dry-run")[0]["cached"]


@pytest.mark.parametrize(
    ("declaration", "options"),
    [
        ("", "--models model.py:Constant"),
        ("cache_inputs = ['inputs/value.csv']", "--models model.py:Constant"),
        ("cache_inputs = ['inputs']", "--models model.py:Constant"),
        ("", "--models knn-baseline --k 5 --similarity functions.py:compute_similarity"),
        ("", "--models baseline --profile functions.py:compute_profile"),
    ],
)
def test_a_plugin_runs_again_after_its_data_file_changes(declaration, options):
    write_file("model.py", MODEL.format(declaration=declaration))
    write_file("functions.py", FUNCTIONS)
    command = f"compare {SMALL_DEMO_FLAGS} {options}"
    write_file("inputs/value.csv", "value\n2\n")
    before = drop_timings(run_cli_json(command))
    assert count_cached_fits(command) == bool(declaration)
    write_file("inputs/value.csv", "value\n3\n")
    assert before != drop_timings(run_cli_json(command)) == drop_timings(run_cli_json(f"{command} --cache-size 0"))


@pytest.mark.parametrize("value", ["'inputs'", "True", "[3]", "['missing.csv']"])
def test_invalid_cache_inputs_are_rejected(value):
    write_file("model.py", MODEL.format(declaration=f"cache_inputs = {value}"))
    assert "cache_inputs" in get_cli_error(f"compare {SMALL_DEMO_FLAGS} --models model.py:Constant", 2)


def test_upgrading_an_indirect_dependency_of_a_plugin_invalidates_its_results(tmp_path):
    write_file("model.py", MODEL.format(declaration="cache_inputs = []"))
    write_file("inputs/value.csv", "value\n2\n")
    write_file("site-packages/indirect-1.0.dist-info/METADATA", "Name: indirect\nVersion: 1.0\n")
    sys.path.append(str(tmp_path / "site-packages"))
    command = f"compare {SMALL_DEMO_FLAGS} --models model.py:Constant"
    run_cli(command)
    assert count_cached_fits(command) == 1
    os.renames("site-packages/indirect-1.0.dist-info", "site-packages/indirect-2.0.dist-info")
    assert count_cached_fits(command) == 0


@pytest.mark.parametrize("library", ["scikit-learn", "chardet", "python-calamine", "h5py", "llvmlite", "tzdata"])
def test_upgrading_a_library_invalidates_results(library, monkeypatch):
    write_frames()
    command = "compare --ratings ratings.csv --models baseline"
    run_cli(command)
    assert count_cached_fits(command) == 1
    monkeypatch.setattr(environment, "version", lambda name: "999" if name == library else metadata.version(name))
    environment.get_library_version.cache_clear()
    assert count_cached_fits(command) == 0


@pytest.mark.parametrize("order", [1, -1])
def test_a_file_and_its_one_file_directory_have_separate_entries(order):
    path = write_file("date=2024-03-31/export/part-0.csv", make_frames()[0][["user", "item"]].to_csv(index=False))
    for index, source in enumerate(["date=2024-03-31/export", path][::order]):
        cached = run_cli(f"split --events {source} --out cached{index}")
        uncached = run_cli(f"split --events {source} --out uncached{index} --cache-size 0")
        assert cached.stderr == uncached.stderr.replace("uncached", "cached")
        assert pd.read_csv(f"cached{index}/train.csv").equals(pd.read_csv(f"uncached{index}/train.csv"))


def test_the_blend_does_not_depend_on_the_machines_memory(monkeypatch):
    data = "--dataset demo --demo-users 150 --demo-items 1500 --demo-ratings 9000 --demo-features 0"
    command = f"compare {data} --models blend --top-n 5 --cache-size 0"
    required_bytes = run_cli_json(f"{command} --dry-run")[0]["memory"]
    expected = drop_timings(run_cli_json(command))
    monkeypatch.setattr(memory, "get_machine_memory", lambda: int(required_bytes / 0.8) + 2)
    assert drop_timings(run_cli_json(command)) == expected
