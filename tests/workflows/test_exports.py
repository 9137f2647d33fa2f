"""Output files: their formats, overwrite protection, id escaping and permissions."""

import json
import os
import pty
import subprocess
from contextlib import suppress
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from support import (
    COMMAND,
    SMALL_DEMO_FLAGS,
    get_cli_error,
    make_frames,
    run_cli,
    run_cli_json,
    write_file,
    write_frames,
)

import recsys_core
from recsys_core.io.writers import formats
from recsys_core.storage.permissions import AccessPolicy

AS_TEXT = {"dtype": str, "keep_default_na": False}
READERS = {
    "csv": lambda name: pd.read_csv(name, **AS_TEXT),
    "CSV.gz": lambda name: pd.read_csv(name, compression="gzip", **AS_TEXT),
    "tsv": lambda name: pd.read_csv(name, sep="\t", **AS_TEXT),
    "tsv.xz": lambda name: pd.read_csv(name, sep="\t", **AS_TEXT),
    "json": lambda name: pd.read_json(name, dtype=False),
    "jsonl": lambda name: pd.read_json(name, lines=True, dtype=False),
    "jsonl.gz": lambda name: pd.read_json(name, lines=True, dtype=False),
    "parquet": pd.read_parquet,
    "xlsx": lambda name: pd.read_excel(name, engine="openpyxl", **AS_TEXT),
}
UNSAFE_IDS = {"i0": "-Nx3_aB", "i1": "=1+1", "i2": "{=A1}", "i3": "007", "i4": 'a"b\tc', "u0": "@bob"}
TRAIN = "train --ratings ratings.csv --features features.csv --model baseline --out m"


def write_inputs_and_train(id_replacements=None, title=None):
    ratings, features = (frame.replace(id_replacements or {}) for frame in make_frames())
    ratings.to_csv("ratings.csv", index=False)
    features.assign(title=title or features.title).to_csv("features.csv", index=False)
    ratings[["user", "item"]].to_csv("pairs.csv", index=False)
    run_cli(TRAIN)


def get_mode(name):
    return Path(name).stat().st_mode & 0o777


@pytest.mark.parametrize("suffix", READERS)
def test_the_name_sets_the_format_and_ids_come_back_exactly(suffix):
    write_inputs_and_train(UNSAFE_IDS)
    expected = pd.DataFrame(run_cli_json("recommend m --all-users -n 40"))
    assert {*UNSAFE_IDS.values()} <= {*expected.user, *expected["item"]}
    for _ in range(2):  # The second time replaces the first's file.
        run_cli(f"recommend m --all-users -n 40 --out o.{suffix}" + " --raw-ids" * ("sv" in suffix.lower()))
    actual = READERS[suffix](f"o.{suffix}")
    assert list(actual) == list(expected)
    assert actual[["user", "item"]].to_numpy().tolist() == expected[["user", "item"]].to_numpy().tolist()
    assert actual.score.astype(float).tolist() == pytest.approx(expected.score.tolist())
    assert "not overwritten" in get_cli_error(f"recommend m --user u1 --reasons --raw-ids --out o.{suffix}", 2)


def test_a_workbooks_text_is_never_a_formula(monkeypatch):
    write_inputs_and_train(UNSAFE_IDS, title="=cmd()")
    run_cli("recommend m --all-users -n 40 --out o.xlsx")
    assert {cell.data_type for row in openpyxl.load_workbook("o.xlsx").active for cell in row} == {"s", "n"}
    monkeypatch.setattr(formats, "SHEET_ROWS", 100)
    assert "A workbook holds 100 rows" in get_cli_error("recommend m --all-users --out big.xlsx", 2)


@pytest.mark.parametrize("unsafe_id", ["-Nx3_aB", "@bob", "a\x1b[2Jb"])
@pytest.mark.parametrize(
    "command",
    [
        "recommend m --all-users",
        "recommend m --user u1 --out o.tsv.gz",
        "predict m --pairs pairs.csv --out o.csv",
        "baseline --ratings ratings.csv --predictions o.csv",
    ],
)
def test_an_id_that_csv_cannot_hold_safely_stops_the_work(command, unsafe_id):
    write_inputs_and_train({"i0": unsafe_id})
    result = run_cli(command, 2)
    assert all(expected_text in result.stderr for expected_text in ("--raw-ids", ".parquet"))
    assert (result.stdout, list(Path().glob("o.*")), Path("results").exists()) == ("", [], False)
    run_cli(f"{command} --raw-ids")


def test_an_explanations_ids_are_exact_too():
    write_inputs_and_train({f"i{n}": f"-i{n}" for n in range(40)})
    run_cli("train --ratings ratings.csv --model knn-baseline --out m")
    assert "--raw-ids" in get_cli_error("explain m --user u1 --item=-i3 --format csv", 2)
    assert "\nneighbour,-i" in run_cli("explain m --user u1 --item=-i3 --format csv --raw-ids").stdout


@pytest.mark.parametrize("flags", ["", "--raw-ids"])
def test_titles_are_escaped_and_negative_numeric_ids_are_not(flags):
    write_inputs_and_train({"u0": "-5"}, title="=cmd()\x1b[2J")
    run_cli(f"recommend m --user=-5 --out o.csv {flags}")
    assert READERS["csv"]("o.csv").loc[0, ["user", "title"]].tolist() == ["-5", "'=cmd() [2J"]


@pytest.mark.parametrize("flags", ["--raw-ids", "--format table", "--format json", "--raw-ids --out /dev/stdout"])
def test_escape_codes_do_not_reach_a_terminal(flags):
    write_inputs_and_train({"u0": "\x1b]0;x\x07"}, title="\x9b2J\x1b[2J")
    controller, terminal = pty.openpty()
    with subprocess.Popen([*COMMAND, *f"recommend m --all-users -n 1 {flags}".split()], stdout=terminal):
        os.close(terminal)
        output = b""
        with suppress(OSError):  # Linux ends a terminal's output with an error.
            while chunk := os.read(controller, 2**16):
                output += chunk
    assert output.count(b"2J") == 160
    assert not any(character.encode() in output for character in "\x1b\x07\x9b")


@pytest.mark.parametrize(
    ("out", "expected_text"),
    [("o.xls", "does not write"), ("o.parquet.gz", "does not write"), ("o.csv --format json", "named as csv")],
)
def test_an_unsupported_or_conflicting_suffix_is_rejected(out, expected_text):
    write_inputs_and_train()
    assert expected_text in get_cli_error(f"recommend m --user u1 --out {out}", 2)


@pytest.mark.parametrize(
    ("command", "name", "content", "exit_code"),
    [
        ("recommend m --user u1 --out", "mine.json", '[{"user": "u1", "item": "i1", "rating": 5}]', 2),
        ("recommend m --user u1 --out", "mine.csv", "user,rank,item\nu1,1,i1\n", 2),
        ("recommend m --user u1 --format table --out", "mine.txt", "user rank\nu1 1\n", 2),
        ("predict m --pairs pairs.csv --out", "other-tool.csv", "user,item,prediction\nu1,i1,3\n", 2),
        ("predict m --pairs pairs.csv --out", "noted.csv", "user,item,prediction,fallback,my note\n", 2),
        ("predict m --pairs pairs.csv --out", "other.parquet", "PAR1", 2),
        (f"baseline {SMALL_DEMO_FLAGS} --predictions", "other-tool.csv", "user,item,rating,prediction\nu1,i1,3,3\n", 2),
        (f"tune {SMALL_DEMO_FLAGS} --out", "mine.yaml", "# Written by `ursim tune`.\nmodels: [svd]  # and edited\n", 2),
        (TRAIN.removesuffix(" m"), "mine.zip", "PK header.json", 3),
    ],
)
def test_only_a_file_of_the_same_kind_is_replaced_unless_forced(command, name, content, exit_code):
    write_inputs_and_train()
    assert "--force" in get_cli_error(f"{command} {write_file(name, content)}", exit_code)
    assert Path(name).read_text() == content
    run_cli(f"{command} {name} --force")
    assert Path(name).read_bytes() != content.encode()
    run_cli(f"{command} {name}")


@pytest.mark.parametrize(
    ("command", "exit_code"),
    [
        ("baseline --ratings other.csv --ratings ratings.csv --predictions ratings.csv", 2),
        ("baseline --dataset . --predictions ratings.csv", 2),
        ("baseline -c c.yaml --predictions c.yaml", 2),
        ("tune --ratings ratings.csv --out link.csv", 2),
        ("train --ratings ratings.csv --features features.csv --out features.csv", 3),
        ("predict m --pairs ratings.csv --out link.csv", 2),
        ("recommend m --user u1 --out m", 2),
    ],
)
def test_not_even_force_replaces_an_input(command, exit_code):
    write_inputs_and_train()
    write_file("other.csv", Path("ratings.csv").read_bytes())
    write_file("c.yaml", "ratings: ratings.csv")
    Path("link.csv").symlink_to("ratings.csv")
    assert "one of the inputs" in get_cli_error(f"{command} --force", exit_code)


def test_runs_that_differ_in_any_setting_have_different_labels():
    run_cli(f"baseline {SMALL_DEMO_FLAGS} --test-size 0.1,0.3 --min-ratings 0,12 --predictions p.csv")
    exported = pd.read_csv("p.csv")
    assert exported.run.nunique() == 4
    assert not exported.duplicated(["run", "split", "user", "item"]).any()


def test_python_writes_predictions_too():
    ratings, _ = make_frames()
    row = recsys_core.evaluate(ratings, model="bayes", draws=4, predictions="p.jsonl").iloc[0]
    exported = pd.DataFrame(map(json.loads, Path("p.jsonl").read_text().splitlines()))
    assert (exported.rating - exported.prediction).abs().mean() == pytest.approx(row.mae)
    assert {"low", "high"} < set(exported)
    with pytest.raises(recsys_core.SettingsError, match="not overwritten"):
        recsys_core.evaluate(ratings, model="baseline", predictions="p.jsonl")
    with pytest.raises(recsys_core.SettingsError, match="evaluate"):
        recsys_core.train(ratings, predictions="p.jsonl")


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664])
def test_a_replaced_file_keeps_its_mode(mode):
    write_inputs_and_train()
    assert get_mode("m") == get_mode("ratings.csv")
    Path("m").chmod(mode)
    run_cli(TRAIN)
    assert get_mode("m") == mode


@pytest.mark.parametrize("input_mode", [0o600, 0o640])
def test_outputs_are_no_more_readable_than_the_ratings(input_mode):
    write_inputs_and_train()
    Path("ratings.csv").chmod(input_mode)
    assert "now has mode" in run_cli(TRAIN).stderr
    run_cli("baseline --ratings ratings.csv --predictions p.csv")
    run_cli("recommend m --all-users --reasons --out lists.csv")
    recsys_core.train("ratings.csv", model="baseline").save("trained")
    recsys_core.load("m").save("copied")
    for name in ["m", "p.csv", "lists.csv", "trained", "copied", *Path("data/cache").glob("*.npz")]:
        assert get_mode(name) & ~input_mode == 0, name


def test_an_input_in_a_private_directory_makes_the_output_private():
    Path("private").mkdir(0o700)
    write_frames()[0].to_csv("private/ratings.csv", index=False)
    run_cli("train --ratings private/ratings.csv --model baseline --out m")
    assert get_mode("m") == 0o600


def test_group_permissions_apply_only_to_the_inputs_group():
    path = Path(write_file("ratings.csv", ""))
    path.chmod(0o640)
    allowed = [
        AccessPolicy.from_inputs([path]).get_allowed_mode(Path("m").absolute(), path.stat().st_gid + n) for n in (0, 1)
    ]
    assert allowed == [0o770, 0o700]


@pytest.mark.parametrize("name", ["o.jsonl", "o.json"])
def test_a_key_added_to_a_later_record_protects_the_file(name):
    run_cli(f"train {SMALL_DEMO_FLAGS} --model baseline --out m.ursim")
    command = f"recommend m.ursim --user 7 --out {name}"
    run_cli(command)
    run_cli(command)
    edited = Path(name).read_text().replace('"rank": 3', '"rank": 3, "note": "mine"')
    write_file(name, edited)
    assert "--force" in get_cli_error(command, 2)
    assert Path(name).read_text() == edited
