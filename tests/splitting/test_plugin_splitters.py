"""Users' own splitters."""

from pathlib import Path

import pytest
from support import SMALL_DEMO_FLAGS, get_cli_error, make_frames, run_cli, run_cli_json, write_file

import recsys_core

SPLITTER = """
class Modulo:
    cache_inputs = []
    is_stochastic = False

    def split(self, data, test_size):
        return {expression}

    def validation_split(self, data, test_size):
        return data.items % 7 == 1
"""
COMMAND = f"{SMALL_DEMO_FLAGS} --split mine.py:Modulo"


def write_splitter(expression="(data.users + data.items) % 5 == 0"):
    write_file("mine.py", SPLITTER.format(expression=expression))


def test_results_are_cached_until_the_code_changes():
    write_splitter()
    (row,) = run_cli_json(f"baseline {COMMAND} --repeats 3")
    assert (row["split"], row["splits"]) == ("mine.py:Modulo", 3)
    assert run_cli_json(f"baseline {COMMAND} --dry-run")[0]["cached"] == 1
    write_splitter("(data.users + data.items) % 2 == 0")
    assert run_cli_json(f"baseline {COMMAND}")[0]["test_ratings"] > 2 * row["test_ratings"] / 3


def test_tuning_uses_its_validation_split_and_writes_a_config_that_names_it():
    write_splitter()
    *candidates, best = run_cli_json(f"tune {COMMAND} --model baseline --lambda-user 1,20 --out best.yaml")
    assert [(row["splits"], row["unseen_item"] == row["test_ratings"]) for row in candidates] == [(1, True)] * 2
    assert "runs this code" in run_cli("compare -c best.yaml").stderr
    assert run_cli_json("compare -c best.yaml")[0]["rmse"] == best["rmse"]


def test_an_instance_gets_timestamps_and_later_events_are_dropped():
    class Latest:
        requires_timestamps = True

        def split(self, data, test_size):
            return data.timestamps >= (1 - test_size) * 1000

    ratings = make_frames()[0][["user", "item", "rating"]].assign(timestamp=lambda frame: frame.index * 7 % 1000)
    events = ratings[1::2].drop(columns="rating")
    split = recsys_core.split(ratings[::2], events=events, split=Latest(), test_size=0.5)
    assert split.train["timestamp"].max() < 500 <= split.test["timestamp"].min()
    assert split.events["timestamp"].max() < split.test["timestamp"].min()


@pytest.mark.parametrize(
    ("expression", "exit_code", "message"),
    [
        ("data.users", 5, "expected bool with shape"),
        ("[True, False]", 5, "with shape (2,)"),
        ("data.users < 0", 3, "none of the"),
        ("1 / 0", 5, "ZeroDivisionError"),
    ],
)
def test_an_invalid_mask_is_rejected(expression, exit_code, message):
    write_splitter(expression)
    assert message in get_cli_error(f"split {COMMAND} --out split", exit_code)


def test_a_class_without_the_method_is_rejected():
    write_file("mine.py", "class Modulo: pass")
    assert "is not a splitter" in get_cli_error(f"baseline {COMMAND}", 2)


@pytest.mark.parametrize("key", ["split", "set.split"])
def test_the_preprocess_record_never_loads_a_splitter(key):
    write_splitter()
    assert "cannot name your own splitter" in run_cli(f"preprocess {COMMAND}").stderr
    assert run_cli_json("baseline")[0]["split"] == "random"
    write_file("marker.py", "open('imported', 'w').close()")
    write_file("data/preprocess.yaml", f"dataset: demo\n{key}: marker.py:Modulo")
    assert "preprocess.yaml, line 2" in get_cli_error("baseline", 2)
    assert not Path("imported").exists()
