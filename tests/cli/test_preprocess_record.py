"""`data/preprocess.yaml` is read implicitly, so it holds only data and split settings and never imports code."""

from pathlib import Path

import pytest
from support import SMALL_DEMO_FLAGS, get_cli_error, run_cli, run_cli_json, write_file

RECORD = "data/preprocess.yaml"
PLUGIN = """
open("imported", "w").close()

class Model:
    def fit(self, data): ...
    def predict(self, users, items): ...
"""


@pytest.mark.parametrize(
    "entry",
    [
        "model: plugin.py:Model",
        "models: [plugin.py:Model]",
        "similarity: plugin:Model",
        "study: {title: T, claims: [{text: T, better: 'plugin.py:Model', worse: [baseline]}]}",
        "features: {model: 'plugin.py:Model'}",
        "set: {model: 'plugin.py:Model'}",
        "predictions: elsewhere.csv",
        "results-dir: elsewhere",
        "k: 3",
    ],
)
def test_other_settings_are_rejected_and_no_code_is_imported(entry):
    write_file("plugin.py", PLUGIN)
    write_file(RECORD, f"dataset: demo\n{entry}\n")
    result = run_cli("compare --models baseline --dry-run", 2)
    assert not Path("imported").exists()
    assert "preprocess.yaml, line 2" in result.stderr


def test_data_and_split_settings_are_applied():
    write_file(RECORD, "dataset: demo\ndemo-users: 150\ndemo_items: 60\ntest_size: [0.1, 0.3]\nseed: 4\n")
    planned = run_cli_json("compare --models baseline --dry-run")
    assert [(row["demo_users"], row["test_size"], row["seed"]) for row in planned] == [(150, 0.1, 4), (150, 0.3, 4)]


def test_preprocess_replaces_only_a_record_that_it_wrote():
    write_file(RECORD, "steps: [clean, join]\n")
    assert "--force" in get_cli_error(f"preprocess {SMALL_DEMO_FLAGS}", 2)
    assert Path(RECORD).read_text() == "steps: [clean, join]\n"
    run_cli(f"preprocess {SMALL_DEMO_FLAGS} --force")
    run_cli(f"preprocess {SMALL_DEMO_FLAGS} --seed 3")
    assert run_cli_json("compare --models baseline --dry-run")[0]["seed"] == 3
