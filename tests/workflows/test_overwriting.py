"""An output replaces an existing file only if ursim wrote that file and it is unmodified."""

import shutil
from pathlib import Path

import pytest
from support import get_cli_error, run_cli, write_file, write_frames

SPLIT = "split --ratings ratings.csv --out out"
USER_TABLE = "user,item,rating,timestamp\nalice,book,5,1\n"


@pytest.fixture(autouse=True)
def input_files(working_directory):
    ratings, _ = write_frames()
    ratings.drop(columns="rating").to_csv("views.csv", index=False)


def list_visible_paths(directory="out"):
    return sorted(str(path.relative_to(directory)) for path in Path(directory).rglob("[!.]*"))


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("recommend m --user u1 --out", "lists.csv"),
        ("recommend m --user u1 --out", "lists.jsonl"),
        ("similar m --item i1 --out", "similar.tsv"),
        ("predict m --pairs views.csv --out", "predicted.csv"),
        ("baseline --ratings ratings.csv --predictions", "predictions.csv"),
        ("tune --ratings ratings.csv --models baseline --folds 2 --out", "best.yaml"),
    ],
)
def test_an_edited_or_copied_output_is_not_replaced(command, name):
    run_cli("train --ratings ratings.csv --model knn-baseline --out m")
    run_cli(f"{command} {name}")
    run_cli(f"{command} {name}")
    shutil.copy(name, f"copy-{name}")
    assert "--force" in get_cli_error(f"{command} copy-{name}", 2)

    edited = Path(name).read_text().replace("1", "2")
    write_file(name, edited)
    assert "--force" in get_cli_error(f"{command} {name}", 2)
    assert Path(name).read_text() == edited
    run_cli(f"{command} {name} --force")
    run_cli(f"{command} {name}")


@pytest.mark.parametrize("name", ["train.csv", "test.csv"])
def test_split_keeps_a_users_file_with_the_same_columns(name):
    write_file(f"out/{name}", USER_TABLE)
    assert "--force" in get_cli_error(SPLIT, 2)
    assert list_visible_paths() == [name]
    assert Path("out", name).read_text() == USER_TABLE


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("--events views.csv", "--seed 1", ["test.csv", "train.csv"]),
        ("", "--as parquet", ["test.parquet", "train.parquet"]),
        ("--repeats 2", "", ["test.csv", "train.csv"]),
        ("", "--repeats 2", ["1", "1/test.csv", "1/train.csv", "2", "2/test.csv", "2/train.csv"]),
        ("--repeats 3", "--repeats 2", ["1", "1/test.csv", "1/train.csv", "2", "2/test.csv", "2/train.csv"]),
    ],
)
def test_a_second_split_removes_the_files_of_the_first(first, second, expected):
    run_cli(f"{SPLIT} {first}")
    run_cli(f"{SPLIT} {second}")
    assert list_visible_paths() == expected


def test_a_moved_split_directory_is_still_recognised():
    run_cli("split --ratings ratings.csv --events views.csv --out first")
    Path("first").rename("out")
    run_cli(SPLIT)
    assert list_visible_paths() == ["test.csv", "train.csv"]


def test_an_edited_file_of_the_first_split_is_removed_only_with_force():
    run_cli(f"{SPLIT} --events views.csv")
    training_set = Path("out/train.csv").read_bytes()
    write_file("out/events.csv", USER_TABLE)
    assert "--force" in get_cli_error(f"{SPLIT} --seed 1", 2)
    assert Path("out/events.csv").read_text() == USER_TABLE
    assert Path("out/train.csv").read_bytes() == training_set
    run_cli(f"{SPLIT} --seed 1 --force")
    assert list_visible_paths() == ["test.csv", "train.csv"]


def test_split_never_removes_other_files_or_its_input():
    write_file("out/events.csv", USER_TABLE)
    run_cli("baseline --ratings ratings.csv --predictions out/test.jsonl")
    assert "events.csv" in run_cli(f"{SPLIT} --force").stderr
    assert "one of the inputs" in get_cli_error("split --ratings out/train.csv --out out --as tsv --force", 2)
    assert list_visible_paths() == ["events.csv", "test.csv", "test.jsonl", "train.csv"]


def test_an_output_with_a_damaged_checksum_file_is_not_replaced():
    run_cli(SPLIT)
    write_file("out/.train.csv.ursim-checksum", b"\xff[")
    assert "--force" in get_cli_error(SPLIT, 2)


def test_writing_to_a_device_records_no_checksum():
    Path("null.csv").symlink_to("/dev/null")
    run_cli("baseline --ratings ratings.csv --predictions null.csv")
    assert not [*Path().glob(".null*"), *Path("/dev").glob(".null*")]
