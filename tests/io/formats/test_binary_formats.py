"""Arrow IPC and ORC files, unsupported binary formats, and cells that have no plain text form."""

import json
import sqlite3
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
from pyarrow import orc
from support import load_test_dataset, run_cli, to_rating_dict, write_file

from recsys_core.errors import DataError

TABLE = pa.table({"rating": [1, 2], "item": ["a", "b"], "user": ["u", "v"]})


def write_ipc_file(table, path):
    with pa.ipc.new_file(path, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table, max_chunksize=1)


def write_ipc_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=1)


@pytest.mark.parametrize("write_table", [write_ipc_file, write_ipc_stream, orc.write_table])
def test_columnar_files_are_detected_by_content(write_table):
    write_table(TABLE, "000000_0")
    assert to_rating_dict(load_test_dataset(ratings="000000_0")) == {("u", "a"): 1, ("v", "b"): 2}
    content = Path("000000_0").read_bytes()
    with pytest.raises(DataError, match=r"is not a valid (Arrow IPC|ORC) file"):
        load_test_dataset(ratings=write_file("corrupt", content[:12] + content[-5:]))


@pytest.mark.parametrize("write_table", [pq.write_table, orc.write_table])
def test_strings_that_are_not_utf8_are_rejected(write_table):
    write_table(TABLE.set_column(2, "user", pa.array([b"th\xe9", b"v"]).view(pa.string())), "ratings")
    with pytest.raises(DataError, match="Invalid UTF8"):
        load_test_dataset(ratings="ratings")


def test_text_that_starts_and_ends_like_an_orc_file():
    assert load_test_dataset(events=write_file("e.csv", "ORCID,user,item\n1,u,ORC\n")).item_ids == ["ORC"]


def test_a_database_is_not_read_as_text():
    with closing(sqlite3.connect("events.db")) as connection:
        connection.execute("create table events (user, item)")
    assert "is an SQLite database" in run_cli("split --events events.db --out out", 3).stderr


@pytest.mark.parametrize(
    ("raw_ids", "expected"),
    [
        (["thé vert glacé".encode(), "thé".encode()], ["thé", "thé vert glacé"]),
        ([b"\xe5\x01 ", b"\xe5\x01\t"], ["e50109", "e50120"]),
    ],
)
def test_binary_ids_are_text_or_hexadecimal(raw_ids, expected):
    pq.write_table(TABLE.set_column(2, "user", pa.array(raw_ids)), "ratings.parquet")
    assert load_test_dataset(ratings="ratings.parquet").user_ids == expected


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_durations_are_seconds(unit):
    weights = pa.array([timedelta(minutes=1), timedelta(seconds=5)], pa.duration(unit))
    pq.write_table(TABLE.set_column(0, "weight", weights), "events.parquet")
    assert to_rating_dict(load_test_dataset(events="events.parquet")) == {("u", "a"): 60, ("v", "b"): 5}


def test_mongodb_type_wrappers_are_removed():
    record = {"user": {"$oid": "65f0"}, "item": {"$numberLong": "12"}, "time": {"$date": "1970-01-02T00:00:00Z"}}
    dataset = load_test_dataset(events=write_file("events.json", json.dumps([record])), split="time")
    assert (to_rating_dict(dataset), dataset.timestamps.tolist()) == ({("65f0", "12"): 1}, [86_400])


def test_nan_in_a_dense_matrix_market_file_is_missing():
    scipy.io.mmwrite("ratings.mtx", np.array([[1, np.nan], [3, 4]]))
    assert to_rating_dict(load_test_dataset(ratings="ratings.mtx")) == {("1", "1"): 1, ("2", "1"): 3, ("2", "2"): 4}


def test_a_formula_without_a_result_is_rejected_only_in_a_used_column():
    workbook = openpyxl.Workbook()
    sheet = workbook.create_sheet("ratings")
    for row in [["user", "item", "rating", "double"], ["u", "a", 1, "=2*C2"], ["v", "b", 2, "=2*C3"]]:
        sheet.append(row)
    workbook.save("book.xlsx")
    assert to_rating_dict(load_test_dataset(ratings="book.xlsx")) == {("u", "a"): 1, ("v", "b"): 2}
    sheet["C3"] = "=C2+1"
    workbook.save("book.xlsx")
    with pytest.raises(DataError, match="cell C3 has a formula with no stored result"):
        load_test_dataset(ratings="book.xlsx", missing="NA")


@pytest.mark.parametrize("error", ["#BEZUG!", "#NV", "#¡REF!", "#NOM?", "#ЗНАЧ!", "########"])
def test_a_localised_spreadsheet_error_is_not_an_id(error):
    with pytest.raises(DataError, match="spreadsheet error"):
        load_test_dataset(events=write_file("events.csv", f"user;item\nu;a\nv;{error}\n"))


def test_a_matrix_column_without_a_header_is_reported():
    write_file("matrix.csv", "user,a,,c,\nu,1,2,,\nv,1,4,3,\n")
    output = run_cli("preprocess --ratings matrix.csv").output
    assert "left out column 3 of this matrix" in output
    assert "column 5" not in output
