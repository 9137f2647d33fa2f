"""Typed cells in workbooks, JSON, Arrow, Matrix Market and npz files keep their values."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import ROOT, load_test_dataset, make_run_config, run_cli, to_rating_dict, write_file

from recsys_core.datasets.loading import load_dataset
from recsys_core.datasets.sources import InMemorySources, locate_sources
from recsys_core.errors import DataError
from recsys_core.io.formats.frames import convert_to_table

CASES = ROOT / "tests/cases"
RATINGS = "user,item,rating\nu,a,1\nu,b,2\nv,thé,3\n"


def write_workbook(*rows, merged_range=None):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    if merged_range:
        workbook.active.merge_cells(merged_range)
    workbook.save("book.xlsx")
    return "book.xlsx"


def load_objects(ratings, features=None, times=None):
    settings = make_run_config()
    feature_tables = [] if features is None else [convert_to_table(features, "features")]
    return load_dataset(
        locate_sources(settings, InMemorySources([convert_to_table(ratings, "ratings")], features=feature_tables)),
        settings,
        times,
    )[0]


def test_a_first_time_at_midnight_does_not_truncate_the_others():
    dataset = load_test_dataset(ratings=str(CASES / "midnight-first.xlsx"), split="time")
    assert (to_rating_dict(dataset)["u1", "i1"], dataset.timestamps[0]) == (1, 1709398800)


def test_dates_and_datetimes_mix_in_a_frame():
    times = [date(1970, 1, 2), datetime(1970, 1, 2, 1, tzinfo=UTC)]
    frame = pd.DataFrame({"user": ["u", "v"], "item": ["a", "b"], "rating": [1, 2], "time": times})
    assert load_objects(frame, times="required").timestamps.tolist() == [86_400, 90_000]
    with pytest.raises(DataError, match="'time'"):
        load_objects(frame.assign(time=[times[1], 7]), times="required")


def test_an_error_cell_in_a_matrix_is_rejected():
    with pytest.raises(DataError, match="row 2, under 'i2': '#REF!'"):
        load_test_dataset(ratings=str(CASES / "error-cells.xlsx"))


@pytest.mark.parametrize("error", ["#REF!", "#N/A", "#DIV/0!", "#NAME?"])
def test_an_error_cell_is_not_an_id(error):
    rows = [["user", "item"], ["u", "a"], [error, "b"]]
    for file in (write_workbook(*rows), write_file("events.csv", "\n".join(map(",".join, rows)))):
        with pytest.raises(DataError, match=r" 3, column 'user'.*spreadsheet error"):
            load_test_dataset(events=file)
        assert load_test_dataset(events=file, skip_broken_rows=True).user_ids == ["u"]


def test_an_error_cell_does_not_make_the_first_row_a_header():
    with pytest.raises(DataError, match=r"row 1.*#REF!"):
        load_test_dataset(ratings=write_workbook(["x", "a", "#REF!"], ["x", "b", 2], ["y", "a", 3], ["y", "b", 4]))


@pytest.mark.parametrize("value", ["Drama", 0.5])
def test_an_error_cell_is_not_a_feature(value):
    features = write_workbook(["item", "mood"], ["a", value], ["b", "#VALUE!"], ["thé", value])
    with pytest.raises(DataError, match="row 3, column 'mood': '#VALUE!'"):
        load_test_dataset(ratings=write_file("r.csv", RATINGS), features=features)


def test_unavailable_cells_are_reported():
    file = write_workbook(["user", "a", "b", "c"], ["u", 1, 2, 3], ["v", "#N/A", 4, 5])
    assert "#N/A is read as a missing value in 1 cell, first in row 3" in run_cli(f"preprocess --ratings {file}").stderr


def test_a_hidden_sheet_is_read_only_on_request():
    file = str(CASES / "hidden-sheet.xlsx")
    assert load_test_dataset(ratings=file).user_ids == ["u1", "u2", "u3"]
    assert load_test_dataset(ratings=file, sheet="old").user_ids == ["u8", "u9"]


def test_a_merged_cell_applies_to_each_of_its_rows():
    file = write_workbook(["user", "item", "rating"], ["u", "a", 1], [None, "b", 2], merged_range="A2:A3")
    assert to_rating_dict(load_test_dataset(ratings=file)) == {("u", "a"): 1, ("u", "b"): 2}


def write_json_lines(users):
    return write_file("events.jsonl", "\n".join(json.dumps({"user": user, "item": "a"}) for user in users))


def write_mixed_parts():
    write_file("parts/0.parquet", pd.DataFrame({"user": [1.2e18], "item": ["a"]}).to_parquet())
    write_file("parts/1.csv", "user,item\nguest,a\n")
    return "parts"


@pytest.mark.parametrize(
    "write_events",
    [
        lambda: str(CASES / "long-ids.xlsx"),
        lambda: write_workbook(["user", "item"], [4000123456789010, "a"], [4000123456789020, "b"]),
        lambda: write_json_lines([1234567890123456001.0, "guest"]),
        lambda: write_json_lines([-1e18, "guest"]),
        write_mixed_parts,
    ],
)
def test_rounded_ids_are_rejected(write_events):
    with pytest.raises(DataError, match=r"column 'user'.*rounding"):
        load_test_dataset(events=write_events())


def test_long_integer_ids_stay_exact():
    users = [1234567890123456001, 1234567890123456002, "guest"]
    assert load_test_dataset(events=write_json_lines(users)).user_ids == list(map(str, users))


def test_zeros_in_a_dense_matrix_market_file_are_values():
    write_file("m.mtx", "%%MatrixMarket matrix array real general\n2 2\n2\n0\n3\n0\n")
    expected = {("1", "1"): 2, ("2", "1"): 0, ("1", "2"): 3, ("2", "2"): 0}
    assert to_rating_dict(load_test_dataset(ratings="m.mtx", scale="0..4")) == expected
    assert to_rating_dict(load_test_dataset(ratings="m.mtx", missing=0)) == {("1", "1"): 2, ("1", "2"): 3}
    with pytest.raises(DataError, match="--missing 0"):
        load_test_dataset(ratings="m.mtx")


DECIMALS = [Decimal(1), Decimal(2)]


@pytest.mark.parametrize(
    "column",
    [
        pa.array(DECIMALS, pa.decimal32(7, 0)),
        pa.array(DECIMALS, pa.decimal64(12, 2)),
        pa.array(DECIMALS, pa.decimal256(40, 2)),
        pa.array(np.array([1, 2], np.float16)),
        pa.array(["1", "2"], pa.string_view()),
        pa.array([b"1", b"2"], pa.binary_view()),
        pa.array(["1", "2"], pa.string_view()).dictionary_encode(),
        pa.RunEndEncodedArray.from_arrays([1, 2], [1, 2]),
    ],
    ids=lambda column: str(column.type),
)
def test_scalar_arrow_types(column):
    table = pa.table({"user": column, "item": column, "rating": column})
    assert to_rating_dict(load_objects(table)) == {("1", "1"): 1, ("2", "2"): 2}


@pytest.mark.parametrize("list_type", [pa.list_, pa.large_list, pa.list_view, pa.large_list_view])
def test_lists_of_string_views(list_type):
    genres = pa.array([["drama", "comedy"], ["western"]], list_type(pa.string_view()))
    pq.write_table(pa.table({"item": ["a", "b"], "genres": genres}), "f.parquet")
    features = load_test_dataset(ratings=write_file("r.csv", RATINGS), features="f.parquet").features
    assert (features.names, features.get_vector(0).tolist()) == (["comedy", "drama", "western"], [1, 1, 0])


def test_a_timestamp_outside_the_calendar_is_rejected():
    table = pa.table({"user": ["u", "v"], "item": ["a", "b"], "rating": [1, 2]})
    times = pa.array([2**62, None], pa.timestamp("us"))
    with pytest.raises(DataError, match=r"'time'.*years 1 to 9999"):
        load_objects(table.append_column("time", times), times="required")


@pytest.mark.parametrize("name", ["item", "screenings"])
def test_a_feature_timestamp_outside_the_calendar_is_rejected(name):
    times = {
        "item": pa.array([0, 2**62], pa.timestamp("us")),
        "screenings": pa.array([[2**62], [0]], pa.list_(pa.timestamp("us"))),
    }
    pq.write_table(pa.table({"item": ["a", "b"], "genre": ["drama", "western"], name: times[name]}), "f.parquet")
    with pytest.raises(DataError, match=rf"'{name}'.*years 1 to 9999"):
        load_test_dataset(ratings=write_file("r.csv", RATINGS), features="f.parquet")


def test_a_list_view_of_timestamps_outside_the_calendar_is_rejected():
    screenings = pa.array([[2**62], [0]], pa.list_view(pa.timestamp("us")))
    pq.write_table(pa.table({"item": ["a", "b"], "screenings": screenings}), "f.parquet")
    with pytest.raises(DataError, match=r"list_view.*years 1 to 9999"):
        load_test_dataset(ratings=write_file("r.csv", RATINGS), features="f.parquet")


def test_an_integer_categorical_is_labels():
    ratings = pd.DataFrame({"user": "u", "item": list("abcd"), "rating": [1, 2, 3, 4]})
    features = pd.DataFrame({"item": list("abcd"), "shelf": pd.Categorical([71, 90, 71, 90])})
    assert load_objects(ratings, features).features.names == ["shelf: 71", "shelf: 90"]


def test_byte_strings_in_an_npz_file_are_utf8():
    texts = np.array([b"a", "thé".encode()])
    np.savez("f.npz", ids=texts, names=texts, titles=texts, vectors=np.eye(2))
    dataset = load_test_dataset(ratings=write_file("r.csv", RATINGS), features="f.npz")
    assert (dataset.features.names, dataset.titles) == (["a", "thé"], ["a", "", "thé"])
    assert dataset.features.get_vector(2).tolist() == [0, 1]
