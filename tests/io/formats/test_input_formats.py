"""Every file format and in-memory container yields the same table."""

import csv
import gzip
import io
import json
import uuid
from datetime import date
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    get_cli_error,
    load_test_dataset,
    make_frames,
    run_cli,
    run_cli_json,
    run_shell,
    to_rating_dict,
    write_file,
    write_frames,
)

import recsys_core
from recsys_core.errors import UrsimError

HEADERS = [
    ("user", "item", "rating"),
    ("Customer ID", "asin", "STARS"),
    ("user_id:token", "item_id:token", "rating:float"),
]


def build_workbook(**sheets):
    stream = io.BytesIO()
    with xlsxwriter.Workbook(stream, {"in_memory": True, "default_date_format": "yyyy-mm-dd"}) as workbook:
        for name, grid in sheets.items():
            sheet = workbook.add_worksheet(name)
            sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell) if cell[2] else 0)
            for n, row in enumerate(grid):
                sheet.write_row(n, 0, row)
    return stream.getvalue()


@st.composite
def draw_encoded_file(draw, table):
    """A file's name and bytes for these rows, the first of which is the header."""
    file_format = draw(st.sampled_from(["csv", "csv", "csv", "json", "jsonl", "parquet", "xlsx"]))
    order = draw(st.permutations(range(3)))
    header, *body = ([row[n] for n in order] for row in table)
    title = draw(st.sampled_from([[], [["Ratings by user and item"], []]]))
    records = [dict(zip(header, row)) for row in body]
    if file_format == "parquet":
        return "r.parquet", pd.DataFrame(records).to_parquet()
    if file_format == "xlsx":
        return "r.xlsx", build_workbook(Sheet=[*title, header, *body])
    if file_format == "csv":
        stream, separator = io.StringIO(), draw(st.sampled_from(",;\t| "))
        if separator != "," and draw(st.booleans()):
            body = [[str(cell).replace(".", ",") if isinstance(cell, float) else cell for cell in row] for row in body]
        dialect = {
            "quoting": draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])),
            "lineterminator": draw(st.sampled_from(["\n", "\r\n"])),
        }
        csv.writer(stream, delimiter=separator, **dialect).writerows(
            [*title, header, *body, *[[]] * draw(st.integers(0, 2))]
        )
        text = stream.getvalue()
    else:
        dump = json.JSONEncoder(ensure_ascii=draw(st.booleans())).encode
        text = dump(records) if file_format == "json" else "\n".join(map(dump, records))
    content = text.encode(draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])))
    return (f"r.{file_format}.gz", gzip.compress(content)) if draw(st.booleans()) else (f"r.{file_format}", content)


EDGE_CASE_IDS = st.sampled_from(
    ["007", "7", "8.0", "NA", "null", "1e3", "-1", "=1+1", "2020-01-01", "True", "user", "a::b"]
)
IDS = EDGE_CASE_IDS | st.text("ab07é日 ,;\"'|=-\n\t{[", min_size=1, max_size=9).map(str.strip).filter(bool)
RATINGS = st.dictionaries(st.tuples(IDS, IDS), st.integers(2, 20).map(lambda n: n / 4), min_size=2)


@settings(max_examples=400)
@given(st.data(), RATINGS.filter(lambda ratings: len(set(ratings.values())) > 1), st.sampled_from(HEADERS))
def test_every_dialect_and_format_round_trips_or_raises(data, ratings, header):
    name, content = data.draw(draw_encoded_file([header, *((*pair, value) for pair, value in ratings.items())]))
    try:
        assert to_rating_dict(load_test_dataset(ratings=write_file(name, content))) == ratings
    except UrsimError as error:
        if "--quotes yes" in str(error):
            assert to_rating_dict(load_test_dataset(ratings=name, quotes="yes")) == ratings
        else:  # In space-separated text a tab also separates, and `csv.writer` does not quote it.
            assert "more cells" in str(error) and any("\t" in user + item for user, item in ratings)


FUZZ_SEEDS = [
    b"1:\n501,3,2005-09-06\n502,5,2005-05-13\n2:\n501,4,2005-09-05\n",
    b"%%MatrixMarket matrix coordinate real general\n2 2 3\n1 1 5\n1 2 3\n2 1 4\n",
    b'{"user":"a","item":1,"rating":4,"more":{"x":[1]}}\n{"user":"b","item":2,"rating":2.5}\n',
    b'[{"user":"a","item":1,"rating":4},{"user":"b","item":2,"rating":2.5}]',
    b'{"a":{"1":4,"2":3},"b":{"1":1}}',
    b",1,2,3\na,5,,3\nb,,2,4\n",
    b"1 2 3\n2 1\n3 1 2 4\n",
    b'item,title,genres,size,plot\n1,"One, A",A|B,3,red gold\n2,Two,B,4.5,gold\n',
    b"item,feature,value\n1,a,0.5\n1,b,1\n2,a,1\n",
    b"item_id:token\tclass:token_seq\tv:float_seq\n1\tA B\t1 2\n2\tB\t3 4\n",
    b"user,item,rating,date\na,1,4,2020-01-02\na,1,3,2020-01-03\nb,2,1,2020-01-04\n",
]
INSERTIONS = st.binary(max_size=2) | st.sampled_from([bytes([mark]) for mark in b'",\n\r :{}[]\t|;0-'])


@settings(max_examples=800)
@given(
    st.sampled_from(FUZZ_SEEDS),
    st.lists(st.tuples(st.integers(0, 80), st.integers(0, 6), INSERTIONS), max_size=3),
    st.sampled_from(["ratings", "features", "titles"]),
    st.booleans(),
)
def test_fuzzed_files_load_or_raise_a_data_error(content, edits, role, skip_broken_rows):
    for offset, deleted_count, inserted in edits:
        content = content[:offset] + inserted + content[offset + deleted_count :]
    sources = {
        "ratings": write_file("good.csv", "user,item,rating\na,1,4\nb,2,1\n"),
        role: write_file("fuzzed", content),
    }
    try:
        dataset = load_test_dataset(**sources, skip_broken_rows=skip_broken_rows)
    except UrsimError as error:
        assert "fuzzed" in str(error) or "nothing to predict" in str(error)
    else:
        dataset.ratings.validate()
        assert np.isfinite(dataset.ratings.data).all()
        assert all(dataset.user_ids + dataset.item_ids)


FRAME = pd.DataFrame({"user": [1, 1, 2, 3], "item": [1, 2, 1, 3], "rating": [5, 3, 4.5, 1]})
EXPECTED = {(str(user), str(item)): rating for user, item, rating in FRAME.itertuples(index=False)}
MATRIX = FRAME.pivot(index="user", columns="item", values="rating")
SPARSE = scipy.sparse.coo_array((FRAME.rating, (FRAME.user, FRAME["item"])))


def build_matrix_market():
    stream = io.BytesIO()
    scipy.io.mmwrite(stream, SPARSE.tocsr()[1:, 1:])
    return stream.getvalue()


FILES = {
    **{
        f"{orient}.json": FRAME.to_json(orient=orient, indent=1)
        for orient in ("records", "split", "columns", "values", "table")
    },
    "nested.jsonl": "\n".join(
        json.dumps({"user": {"id": u}, "item": {"id": i}, "rating": r}) for (u, i), r in EXPECTED.items()
    ),
    "r.mtx": build_matrix_market(),
    "matrix.csv": MATRIX.to_csv(),
    "transposed.csv": MATRIX.T.to_csv(),
    "blank corner.csv": MATRIX.rename_axis(None).to_csv(sep=";", decimal=","),
    "matrix.parquet": MATRIX.rename(columns=str).to_parquet(),
    "indexed.parquet": FRAME.set_index(["user", "item"]).to_parquet(),
    "margins.xlsx": build_workbook(
        Notes=[["Made in May"]], Data=[[], *(["", *row] for row in [list(FRAME), *FRAME.to_numpy()])]
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_alternative_layouts_of_one_table(name):
    assert to_rating_dict(load_test_dataset(ratings=write_file(name, FILES[name]))) == EXPECTED


def test_zeros_in_a_dense_matrix_are_ambiguous():
    write_file("m.csv", MATRIX.fillna(0).to_csv())
    assert "--missing 0" in get_cli_error("preprocess --ratings m.csv", 3)
    assert to_rating_dict(load_test_dataset(ratings="m.csv", missing=0)) == EXPECTED


@pytest.mark.parametrize("row_ids", [["u1", "u2", "u3"], [1, 2, 3], [2, 1, 1], None])
def test_a_matrix_without_a_header(row_ids):
    matrix = MATRIX.reindex(columns=range(1, 11)).fillna(99)
    write_file("m.csv", matrix.set_axis(row_ids or MATRIX.index).to_csv(header=False, index=row_ids is not None))
    assert "--layout" in get_cli_error("preprocess --ratings m.csv", 3)
    actual = to_rating_dict(load_test_dataset(ratings="m.csv", layout="users-by-items", missing=99))
    assert {(user.lstrip("u"), item): rating for (user, item), rating in actual.items()} == EXPECTED


def test_item_lists_are_read_as_pairs():
    run_cli(f"train --ratings {write_file('r.csv', FRAME.to_csv())} --model baseline --out m")
    actual = run_cli_json(f"predict m --pairs {write_file('lists.txt', '1 3|2 2 3|3 1 2 3'.replace('|', chr(10)))}")
    assert [row["user"] + row["item"] for row in actual] == ["13", "22", "23", "31", "32", "33"]


def test_one_workbook_for_ratings_and_features():
    ratings = [["Rated on", *FRAME], *([date(2020, 1, n + 1), *row] for n, row in enumerate(FRAME.to_numpy()))]
    write_file("b.xlsx", build_workbook(Ratings=ratings, Films=[["item", "genre"], [1, "Drama"], [2, "Crime"]]))
    dataset = load_test_dataset(ratings="b.xlsx", features="b.xlsx", split="time")
    assert (to_rating_dict(dataset), dataset.features.names) == (EXPECTED, ["Crime", "Drama"])
    assert (np.diff(dataset.timestamps) == 86_400).all()
    write_file("b.xlsx", build_workbook(Old=ratings[:3], New=ratings))
    assert "--sheet" in get_cli_error("preprocess --ratings b.xlsx", 3)
    assert to_rating_dict(load_test_dataset(ratings="b.xlsx", sheet="new")) == EXPECTED


@pytest.mark.parametrize("name", ["parts", "parts/**/*.parquet", "text"])
def test_directories_and_patterns_of_parts(name):
    FRAME.to_parquet("parts", partition_cols=["user"])
    for marker in ("parts/_SUCCESS", "parts/.part.crc", "text/_SUCCESS"):
        write_file(marker, "x")
    FRAME[:2].to_csv("text/part-0.csv", index=False)
    FRAME[2:].iloc[:, ::-1].to_csv("text/part-1.csv.gz", index=False)
    assert to_rating_dict(load_test_dataset(ratings=name)) == EXPECTED
    initial_count = run_cli_json(f"preprocess --ratings '{name}'")[0]["ratings"]
    write_file("text/part-2.csv", "user,item,rating\n9,9,bad\n")
    FRAME.assign(user=9, item=range(4)).to_parquet("parts", partition_cols=["user"])
    if name == "text":
        assert "part-2.csv, line 2" in get_cli_error("preprocess --ratings text", 3)
    else:
        assert run_cli_json(f"preprocess --ratings '{name}'")[0]["ratings"] == initial_count + 4


def test_several_files_are_concatenated_outside_sweeps():
    ratings, _ = write_frames()
    ratings[:700].to_csv("a.csv", index=False)
    ratings[700:].rename(columns={"item": "movieId"}).to_parquet("b.parquet")
    run_cli("train --ratings a.csv --ratings b.parquet --model baseline --out m")
    expected = recsys_core.train(ratings, model="baseline").recommend()
    assert recsys_core.load("m").recommend().equals(expected)
    assert recsys_core.train(["a.csv", ratings[700:]], model="baseline").recommend().equals(expected)
    assert len(run_cli_json("baseline --ratings a.csv --ratings b.parquet")) == 2


def test_standard_input_and_pipes():
    write_frames()
    expected = run_cli_json("baseline --ratings ratings.csv --min-ratings 0,12")
    piped = json.loads(
        run_cli("baseline --ratings - --min-ratings 0,12 --format json", input=Path("ratings.csv").read_bytes()).stdout
    )
    assert [(row["rmse"], row["data"]) for row in piped] == [(row["rmse"], "standard input") for row in expected]
    run_shell("mkdir tmp; export TMPDIR=tmp; gzip < ratings.csv | ursim train --ratings - --model baseline --out m")
    assert run_shell("TMPDIR=tmp ursim predict m --pairs <(head -3 ratings.csv) --format csv").count("\n") == 3
    assert not list(Path("tmp").iterdir())


def get_training_ratings(model):
    trained = model._model
    return to_rating_dict(trained)


IN_MEMORY_SOURCES = {
    "polars": lambda: pl.from_pandas(FRAME).with_columns(pl.col("user").cast(pl.String).cast(pl.Categorical)),
    "arrow": lambda: pa.table(FRAME),
    "array": FRAME.to_numpy,
    "records": lambda: FRAME.to_records(index=False),
    "tuples": lambda: list(FRAME.itertuples(index=False, name=None)),
    "dicts": lambda: FRAME.to_dict("records"),
    "sparse": SPARSE.tocsr,
    "dense": lambda: MATRIX.reindex(index=range(4), columns=range(6)).to_numpy(),
    "pivot": lambda: MATRIX,
}


@pytest.mark.parametrize("source_type", IN_MEMORY_SOURCES)
def test_in_memory_sources(source_type):
    assert get_training_ratings(recsys_core.train(IN_MEMORY_SOURCES[source_type](), model="baseline")) == EXPECTED


def test_a_matrix_of_features_has_a_row_for_each_item():
    ratings, features = make_frames()
    numbered = ratings.assign(item=ratings["item"].str[1:].astype(int))
    vectors = features.iloc[:-1, 2:].to_numpy()
    expected = recsys_core.evaluate(
        numbered, pd.DataFrame(vectors).add_prefix("f").rename_axis("item"), model="knn-content"
    )
    for matrix in (vectors, scipy.sparse.csr_array(vectors)):
        assert recsys_core.evaluate(numbered, matrix, model="knn-content").rmse[0] == pytest.approx(expected.rmse[0])


UUID = uuid.UUID(int=2**100 + 7)


@pytest.mark.parametrize(
    ("ids", "text"),
    [
        (pa.array([9780306406150.0, 1.0]), "9780306406150"),
        (pa.array([Decimal("9780306406150.00"), Decimal("1.50")]), "9780306406150"),
        (pa.array([2**64 - 1, 1], pa.uint64()), "18446744073709551615"),
        (pa.array([UUID.bytes, bytes(16)], pa.uuid()), str(UUID)),
        (pa.array([UUID.bytes, bytes(16)], pa.binary(16)), str(UUID)),
        (pa.array([b"B00X", b"B00Y"]), "B00X"),
    ],
)
def test_typed_ids_are_preserved(ids, text):
    table = pa.table({"user": ["a", "b"], "item": ids, "rating": [1, 2]})
    pq.write_table(table, "r.parquet")
    for source in ("r.parquet", table, pd.DataFrame(table.to_pylist())):
        assert get_training_ratings(recsys_core.train(source, model="baseline"))["a", text] == 1


def test_an_inexact_float_id_is_rejected():
    with pytest.raises(recsys_core.DataError, match="rounding"):
        recsys_core.train(FRAME.assign(user=FRAME.user + 1.2e18))
