"""Directories of parts: partition columns, temporary files and Delta tables."""

import json
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import ROOT, load_test_dataset, to_rating_dict, write_file

from recsys_core.errors import DataError

DAY_SECONDS = 86_400


@pytest.mark.parametrize("source", ["logs/date=2024-03-31/export", "logs/date=2024-03-31", "logs", "logs/**/*.csv"])
@pytest.mark.parametrize("time_column", ["created_at", "event_time"])
def test_a_stored_time_takes_precedence_over_a_directory_name(source, time_column):
    write_file("logs/date=2024-03-31/export/part-0.csv", f"user,item,{time_column}\na,x,1970-01-02\nb,y,1970-01-03\n")
    assert load_test_dataset(events=source, split="time").timestamps.tolist() == [DAY_SECONDS, 2 * DAY_SECONDS]


def test_a_partition_supplies_the_time_if_no_column_does():
    write_file("logs/date=1970-01-02/0.csv", "user,item\na,x\n")
    write_file("logs/date=1970-01-03/0.csv", "user,item\nb,y\n")
    assert load_test_dataset(events="logs", split="time").timestamps.tolist() == [DAY_SECONDS, 2 * DAY_SECONDS]


def test_an_enclosing_directory_does_not_replace_the_users():
    write_file("user=ann/export/0.csv", "customer,item\na,x\nb,y\n")
    assert load_test_dataset(events="user=ann/export").user_ids == ["a", "b"]
    with pytest.raises(DataError, match="'customer' and 'user' could each be the user"):
        load_test_dataset(events="user=ann")


def test_an_ancestor_directory_adds_no_column():
    write_file("weight=5/export/0.csv", "user,item\na,x\n")
    assert to_rating_dict(load_test_dataset(events="weight=5/export")) == {("a", "x"): 1}


@pytest.mark.parametrize("source", ["_out", "_out/**/*.csv", "*/**/*.csv", "_out/**"])
def test_temporary_directories_are_skipped(source):
    root = "out" if source.startswith("*") else "_out"
    write_file(f"{root}/_day=1/part-0.csv", "user,item\na,x\n")
    write_file(f"{root}/_temporary/0/part-1.csv", "user,item\nuncommitted,x\n")
    assert load_test_dataset(events=source).user_ids == ["a"]


@pytest.mark.parametrize("suffix", ["", "/*.parquet"])
def test_a_delta_table_gives_its_latest_version(suffix):
    dataset = load_test_dataset(events=f"{ROOT}/tests/cases/delta-table{suffix}")
    assert (len(dataset.ratings), dataset.user_ids) == (5, ["u1", "u2", "u3"])


def write_commit(version, *actions):
    write_file(f"table/_delta_log/{version:020}.json", "\n".join(map(json.dumps, actions)))


def add_file(user, **fields):
    write_file(f"table/{user} 0.parquet", pd.DataFrame({"item": ["x"]}).to_parquet())
    return {"add": {"path": f"{user}%200.parquet", "partitionValues": {"user": user}, **fields}}


def test_a_delta_log_is_replayed_from_its_checkpoint():
    add_file("uncommitted")
    checkpoint = [add_file("retained"), add_file("deleted")]
    write_commit(11, {"remove": {"path": "deleted%200.parquet"}}, add_file("added"))
    add_type = pa.struct({"path": pa.string(), "partitionValues": pa.map_(pa.string(), pa.string())})
    table = pa.Table.from_pylist(checkpoint, pa.schema({"add": add_type}))
    pq.write_table(table, f"table/_delta_log/{10:020}.checkpoint.parquet")
    assert load_test_dataset(events="table").user_ids == ["added", "retained"]


@pytest.mark.parametrize(
    ("version", "action", "message"),
    [
        (2, {}, "no commit file for version 1"),
        (1, {"add": {"path": "a%200.parquet", "deletionVector": {"cardinality": 1}}}, "deletion vectors"),
        (1, {"metaData": {"configuration": {"delta.columnMapping.mode": "name"}}}, "column mapping"),
        (1, {"add": {"path": "absent.parquet"}}, "does not exist"),
        (1, {"add": 7}, "not a valid Delta log"),
    ],
)
def test_a_delta_log_that_cannot_be_replayed_is_rejected(version, action, message):
    write_commit(0, add_file("a"))
    write_commit(version, action)
    with pytest.raises(DataError, match=f"_delta_log.*{message}"):
        load_test_dataset(events="table")


@pytest.mark.parametrize(("marker", "name"), [("metadata/v1.metadata.json", "Iceberg"), (".hoodie/1.commit", "Hudi")])
def test_other_transactional_tables_are_rejected(marker, name):
    write_file(Path("table", marker), "{}")
    write_file("table/data/0.csv", "user,item\na,x\n")
    with pytest.raises(DataError, match=name):
        load_test_dataset(events="table/data")
