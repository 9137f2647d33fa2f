"""A repeated option accumulates its values or is a usage error. It never drops one."""

from pathlib import Path

import click
import pytest
from support import SMALL_DEMO_FLAGS, drop_timings, get_cli_error, run_cli, run_cli_json, write_file, write_frames

from ursim.main import main

PLUGIN = """
import numpy as np

class Constant:
    def __init__(self, level: float = 3.0):
        self.level = level

    def fit(self, data):
        pass

    def predict(self, users, items):
        return np.full(len(users), self.level)
"""


@pytest.fixture
def model():
    write_frames()
    run_cli("train --ratings ratings.csv --model knn-baseline --out model.ursim")
    return "model.ursim"


def list_items(command):
    return [row["item"] for row in run_cli_json(command)]


@pytest.mark.parametrize("command", ["recommend {} --user u1", "similar {} --item i1"])
def test_every_exclude_and_only_file_applies(model, command):
    command = command.format(model)
    ranked = list_items(command)
    write_file("first.txt", f"{ranked[0]}\n")
    write_file("second.txt", f"{ranked[1]}\n")
    assert list_items(f"{command} --exclude first.txt --exclude second.txt -n 3") == ranked[2:5]
    write_file("first.txt", "\n".join(ranked[1:5]))
    write_file("second.txt", "\n".join(ranked[3:8]))
    assert list_items(f"{command} --only first.txt --only second.txt") == ranked[3:5]


@pytest.mark.parametrize(
    ("command", "option"),
    [
        ("recommend {}", "--history"),
        ("recommend {} -n 40", "--events"),
        ("explain {} --item i9", "--history"),
        ("predict {} --pairs pairs.csv", "--history"),
    ],
)
def test_repeated_histories_equal_their_concatenation(model, command, option):
    command, header = command.format(model), "user,item,rating\n"
    first, second = "x,i1,5\nx,i2,5\n", "x,i3,4\nx,i4,2\n"
    for name, lines in (("first", first), ("second", second), ("both", first + second)):
        write_file(f"{name}.csv", header + lines)
    write_file("pairs.csv", "user,item\n" + "".join(f"x,i{item}\n" for item in range(5, 20)))
    expected = run_cli_json(f"{command} {option} both.csv")
    assert run_cli_json(f"{command} {option} first.csv {option} second.csv") == expected
    assert run_cli_json(f"{command} {option} second.csv") != expected


def test_no_repeated_input_can_be_overwritten(model):
    write_file("first.csv", "item\ni1\n")
    write_file("second.csv", "item\ni2\n")
    command = f"recommend {model} --user u1 --exclude first.csv --exclude second.csv --out first.csv --force"
    assert "is one of the inputs" in get_cli_error(command, 2)
    assert Path("first.csv").read_text() == "item\ni1\n"


def test_repeated_model_settings_are_a_sweep():
    expected = drop_timings(run_cli_json(f"compare {SMALL_DEMO_FLAGS} --models baseline,knn-baseline --k 5,10,20"))
    assert len(expected) == 4
    assert (
        drop_timings(run_cli_json(f"compare {SMALL_DEMO_FLAGS} --model baseline --models knn-baseline --k 5,10 --k 20"))
        == expected
    )
    assert run_cli_json("results --sort model --sort -k") == run_cli_json("results --sort model,-k")


def test_every_single_valued_option_of_every_command_refuses_two_values():
    checked_count = 0
    for name, command in main.commands.items():
        parameters = command.get_params(click.Context(command))
        required = [
            "ml-100k" if isinstance(parameter, click.Argument) else f"{parameter.opts[0]} 1"
            for parameter in parameters
            if parameter.required
        ]
        for option in parameters:
            if isinstance(option, click.Option) and not (option.multiple or option.is_flag):
                message = get_cli_error(f"{name} {' '.join(required)} {option.opts[0]} 1 {option.opts[0]} 2", 2)
                assert "is repeated with different values" in message, (name, option.name)
                checked_count += 1
    assert checked_count > 300


def test_an_option_may_repeat_its_value():
    assert len(run_cli_json(f"baseline {SMALL_DEMO_FLAGS} {SMALL_DEMO_FLAGS} --raw-ids --raw-ids yes")) == 1


@pytest.mark.parametrize(
    "command",
    [
        "tune --model knn-baseline --range k=5..10 --range k=20..40",
        "compare --model constant.py:Constant --level 2 --level 4",
        "compare --model constant.py:Constant --set level=2 --level 4",
    ],
)
def test_a_range_or_a_plugin_setting_takes_one_value(command):
    write_file("constant.py", PLUGIN)
    assert "is repeated with different values" in get_cli_error(f"{command} {SMALL_DEMO_FLAGS}", 2)


def test_a_history_of_ratings_is_not_read_as_events_because_another_file_has_none():
    write_frames()
    run_cli("train --ratings ratings.csv --model ease --out model.ursim")
    write_file("basket.csv", "user,item\nx,i1\n")
    write_file("rated.csv", "user,item,rating\nx,i2,1\n")
    assert "basket.csv" in get_cli_error("recommend model.ursim --history basket.csv --history rated.csv", 3)
