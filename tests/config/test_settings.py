import subprocess
import sys

import pytest
from support import SMALL_DEMO_FLAGS, get_cli_error, make_run_config, run_cli, run_cli_json, write_file

from recsys_core.config.loading import list_presets, read_config
from recsys_core.config.sweeps import find_model_defaults
from recsys_core.errors import SettingsError, cite
from recsys_core.models.bpr.config import BprConfig


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("k: 5\nsimilarty: cosine\n", ["line 2", "'similarity'"]),
        ("profile: wbiased\n", ["line 1", "'w-biased'"]),
        ("models:\n  - svd\n  - {model: svd, factor: 3}\n", ["line 3", "'factors'"]),
        ("models: [knn-contnt]\n", ["'knn-content'"]),
        ("study:\n  titel: x\n", ["line 2", "'title'"]),
        ("k: 0\n", ["line 1", "greater than or equal to 1"]),
        ("k: 2.5\n", ["'2.5'"]),
        ("rate: nan\n", ["finite"]),
        ("k: 5\nk: 6\n", ["line 2", "twice"]),
        ("lambda_omega: [-9,500,000]\n", ["commas"]),
        ("threads: [1, 2]\n", ["one value"]),
        ("k: [1\n", ["not valid YAML"]),
        ("# nothing\n", ["no settings"]),
        ("- k\n", ["expected settings"]),
        ("k: !!python/object/apply:os.getcwd []\n", ["empty value"]),
    ],
)
def test_config_errors_name_the_file_and_line(text, expected):
    message = get_cli_error(f"compare -c {write_file('c.yaml', text)}", 2)
    assert all(fragment in message for fragment in ["c.yaml", *expected]), message


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("knn --k -1", "--k"),
        ("knn --similarity pearsn", "'pearson'"),
        ("knn --simlarity cosine", "--similarity"),
        ("compare --dataset ml-20", "'ml-20m'"),
        ("compare -c papr", "'paper'"),
        ("compare --dataset demo --ratings r.csv", "not both"),
        ("train --dataset demo --k 1,2 --model knn-baseline --out m", "one value"),
    ],
)
def test_flag_errors_name_the_flag_or_the_nearest_value(line, expected):
    assert expected in get_cli_error(line, 2)


def test_yaml_scalars_are_converted_by_the_schema():
    settings = read_config(
        write_file("c.yaml", "model: svd\nrate: 1e-3\nepochs: 010\nmemory: 2GB\nscale: -10..10\n")
    ).get_single_run("a test")
    assert (settings.model.rate, settings.model.epochs) == (0.001, 10)
    assert (settings.memory, settings.scale) == (2 * 10**9, (-10, 10))


def test_flags_override_yaml_and_yaml_overrides_defaults():
    write_file("c.yaml", "k: 7\nsimilarity: cosine\n")
    (row,) = run_cli_json(f"knn {SMALL_DEMO_FLAGS} -c c.yaml --k 9")
    assert (row["k"], row["similarity"], row["optimizer"]) == (9, "cosine", "als")


def test_model_name_derives_from_the_effective_parameters():
    assert make_run_config(model="knn-baseline", similarity="content-cosine").model.name == "knn-content"
    assert make_run_config(model="svd", k=3) == make_run_config(model="SVD")


@pytest.mark.parametrize("name", list_presets())
def test_preset_supports_a_dry_run(name):
    command = name.partition("-")[0] if name.startswith(("audit", "tune")) else "reproduce"
    assert "Memory needed" in run_cli(f"{command} -c {name} {SMALL_DEMO_FLAGS} --dry-run").stdout


@pytest.mark.parametrize("line", ["--help", "compare --help", "compare --k 0", "knn -c c.yaml", "reproduce nope"])
def test_help_and_errors_import_no_numerical_library(line):
    write_file("c.yaml", "kk: 1")
    command = [sys.executable, "-X", "importtime", "-m", "ursim", *line.split()]
    imported = {
        row.split("|")[-1].strip()
        for row in subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    }
    assert "click" in imported
    assert not imported & {"numba", "pandas", "numpy"}


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("top_n", None, "--top-n"),
        ("top_n", 10, "--top-n 10"),
        ("force", True, "--force"),
        ("set.damping", None, "--set damping"),
        ("set.damping", 5, "--set damping=5"),
    ],
)
def test_cited_parameter_is_rendered_as_a_flag(name, value, expected):
    assert str(SettingsError(f"Give {cite(name, value)}.")) == f"Give {expected}."


def test_model_defaults_include_those_declared_in_a_config_class():
    assert find_model_defaults("factors") == {"pure-svd": 32, "ials": 64, "bpr": BprConfig().factors}
    assert find_model_defaults("k").items() >= {"rp3beta": 100, "knn-content": 20}.items()
