"""Inputs that have more than one plausible interpretation."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from support import (
    get_cli_error,
    load_test_dataset,
    run_cli,
    run_cli_json,
    to_feature_dicts,
    to_rating_dict,
    write_file,
)

import recsys_core
from recsys_core.compute import memory
from recsys_core.errors import DataError, ResourceError
from recsys_core.io.formats import csv_parser

CRITICS = {"Lisa": {"Heat": 2.5, "Up": 3.5, "Jaws": 3}, "Gene": {"Heat": 3, "Up": 1}, "Toby": {"Jaws": 4.5}}
EXPECTED = {(user, item): value for user, ratings in CRITICS.items() for item, value in ratings.items()}
MATRIX = pd.DataFrame.from_dict(CRITICS, orient="index").rename_axis("user")


def read_ratings(name, content, **options):
    return to_rating_dict(load_test_dataset(ratings=write_file(name, content), **options))


def read_in_memory(ratings=None, **options):
    table = pd.concat(recsys_core.split(ratings, test_size=0.4, **options))
    return {(user, item): value for user, item, value in table.itertuples(index=False)}


def test_the_outer_keys_of_nested_ratings_are_users():
    assert read_ratings("r.json", json.dumps(CRITICS)) == read_in_memory(CRITICS) == EXPECTED
    by_item = {item: column.dropna().to_dict() for item, column in MATRIX.items()}
    assert read_ratings("r.json", json.dumps(by_item), layout="items-by-users") == EXPECTED
    assert read_in_memory({7: {1: 5, 2: 3}, 8: {1: 4}}) == {(7, 1): 5, (7, 2): 3, (8, 1): 4}


@pytest.mark.parametrize(("orient", "layout"), [("index", "users-by-items"), ("columns", "items-by-users")])
def test_a_pandas_json_matrix_needs_a_layout(orient, layout):
    with pytest.raises(DataError, match="could be users or items"):
        read_ratings("r.json", MATRIX.to_json(orient=orient))
    assert read_ratings("r.json", MATRIX.to_json(orient=orient), layout=layout) == EXPECTED
    assert read_in_memory(MATRIX.to_dict("index" if orient == "index" else "dict"), layout=layout) == EXPECTED


def test_a_frame_with_named_ids_needs_no_layout():
    assert read_ratings("r.json", MATRIX.reset_index().to_json()) == EXPECTED


def test_a_list_of_items_for_each_user():
    lists = {user: list(ratings) for user, ratings in CRITICS.items()}
    assert read_ratings("r.json", json.dumps(lists)) == read_in_memory(events=lists) == dict.fromkeys(EXPECTED, 1)


def read_features(name, content, **options):
    ratings = write_file("r.csv", "user,item,rating\na,1,5\na,2,3\nb,3,1\nb,4,2\n")
    return to_feature_dicts(load_test_dataset(ratings=ratings, features=write_file(name, content), **options).features)


@pytest.mark.parametrize("orient", ["index", "columns"])
def test_nested_features_are_keyed_by_the_level_with_item_ids(orient):
    frame = pd.DataFrame({"dark": [1, 0, 0.5, 0], "funny": [0, 1, 0, 0.25]}, index=[1, 2, 3, 4])
    expected = [{"dark": 1}, {"funny": 1}, {"dark": 0.5}, {"funny": 0.25}]
    assert read_features("f.json", frame.to_json(orient=orient)) == expected


@pytest.mark.parametrize("layout", ["auto", "users-by-items"])
def test_user_attributes_in_a_matrix_are_not_items(layout):
    with_attributes = MATRIX.assign(Age=[34, 19, 61], gender=["F", "M", "M"])[["Age", "Heat", "Up", "gender", "Jaws"]]
    assert read_ratings("r.csv", with_attributes.to_csv(), layout=layout) == EXPECTED
    assert "left out 'Age', 'gender'" in run_cli("preprocess --ratings r.csv").stderr


def test_a_user_attribute_with_an_unknown_name_is_rejected():
    content = MATRIX.assign(Alter=[34, 19, 61]).to_csv()
    with pytest.raises(DataError, match="'Alter' holds far larger"):
        read_ratings("r.csv", content)
    assert read_ratings("r.csv", content, scale="1..100")["Toby", "Alter"] == 61
    assert read_ratings("r.csv", MATRIX.assign(Country=[5, 4, 3]).to_csv())["Toby", "Country"] == 3


def test_pairs_with_pandas_integer_column_names():
    recsys_core.train([(0, 1, 5), (0, 2, 3), (1, 1, 4), (1, 2, 1)], model="baseline").save("m")
    command = f"predict m --pairs {write_file('p.csv', pd.DataFrame([(1, 2), (0, 2)]).to_csv(index=False))}"
    assert "--user-column 0 --item-column 1. If" in get_cli_error(command, 3)
    assert "as pandas numbers" in get_cli_error("preprocess --events p.csv", 3)
    for flags, pairs in (("--user-column 0 --item-column 1", "12 02"), ("--layout rows", "01 12 02")):
        assert [row["user"] + row["item"] for row in run_cli_json(f"{command} {flags}")] == pairs.split()


@pytest.mark.parametrize(
    ("encoding", "title"),
    [*(("cp932", title) for title in ("東京", "アキラ", "もののけ姫", "田中")), ("cp1252", "Léon"), ("cp1252", "£5")],
)
def test_one_non_ascii_word_determines_the_encoding(encoding, title):
    content = "".join(f"user {n},Plain title {n},{1 + n % 5}\n" for n in range(300)) + f"z,{title},1\n"
    assert read_ratings("r.csv", content.encode(encoding))["z", title] == 1


def test_numbers_or_labels_between_semicolons():
    labels = "item;themes\n1;18,35\n2;35\n3;35,80\n4;18\n"
    with pytest.raises(DataError, match="a list of labels"):
        read_features("f.csv", labels)
    assert read_features("f.csv", labels.replace("80", "18"), decimal="point")[0] == {"themes: 18": 1, "themes: 35": 1}
    assert read_features("f.csv", "item;size\n1;1,35\n2;2,99\n3;4\n4;3,5\n")[0] == {"size": pytest.approx(1.35)}


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("name", "lists", "expected"),
    [
        ("kind", [[0, 1], [1, 0]], {"kind 2": 1}),
        ("genres", [[0, 1, 1], [1, 0, 0]], {"genres 2": 1, "genres 3": 1}),
        ("kind", [[2, 2, 3], [1, 4, 5]], {"kind 1": 2, "kind 2": 2, "kind 3": 3}),
        ("embedding", [[2, 3], [4, 5]], {"embedding 1": 2, "embedding 2": 3}),
        ("genres", [[18, 35], [35, 80]], {"18": 1, "35": 1}),
        ("genres", [[0, 1], [1]], {"0": 1, "1": 1}),
    ],
)
def test_lists_of_integers_are_labels_or_vectors(suffix, name, lists, expected):
    frame = pd.DataFrame({"item": [1, 2, 3, 4], name: lists * 2})
    assert (
        read_features(f"f.{suffix}", frame.to_csv(index=False) if suffix == "csv" else frame.to_parquet())[0]
        == expected
    )


def test_the_layout_transposes_a_directory_of_matrices():
    write_file("parts/README", "Two parts.")
    scipy.io.mmwrite("parts/a.mtx", scipy.sparse.coo_array([[5, 0, 3], [0, 0, 0]]))
    scipy.io.mmwrite("parts/b.mtx", scipy.sparse.coo_array([[0, 0, 0], [0, 4, 0]]))
    assert to_rating_dict(load_test_dataset(ratings="parts")) == {("1", "1"): 5, ("1", "3"): 3, ("2", "2"): 4}
    assert to_rating_dict(load_test_dataset(ratings="parts", layout="items-by-users")) == {
        ("1", "1"): 5,
        ("3", "1"): 3,
        ("2", "2"): 4,
    }


@pytest.mark.parametrize("role", ["features", "matrix"])
def test_a_wide_table_is_refused_for_memory_before_it_is_parsed(role, monkeypatch):
    wide = pd.DataFrame(np.ones((2000, 300), int)).add_prefix("f").rename_axis("item" if role == "features" else "user")
    write_file("wide.csv", wide.to_csv())
    parse = csv_parser.CsvParser.parse_columns

    def parse_narrow(parser, *arguments):
        assert "wide" not in parser.label
        return parse(parser, *arguments)

    monkeypatch.setattr(csv_parser.CsvParser, "parse_columns", parse_narrow)
    options = (
        {"ratings": "wide.csv"} if role == "matrix" else {"dataset": "demo", "demo_users": 9, "features": "wide.csv"}
    )
    with pytest.raises(ResourceError, match=r"wide\.csv needs about"):
        load_test_dataset(**options, memory=memory.add_process_overhead(5_000_000))
