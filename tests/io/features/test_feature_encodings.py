"""Codes, label separators, scripts without spaces, attribute tables and sparse vector columns."""

import json
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import load_test_dataset, to_feature_dicts, write_file

from recsys_core.errors import DataError

ITEMS = list("abcd")
RATINGS = "user,item,rating\n" + "".join(f"u{n % 2},{item},{n + 1}\n" for n, item in enumerate(ITEMS))


def load_with_features(path, **options):
    return load_test_dataset(ratings=write_file("r.csv", RATINGS), features=path, **options)


def read_features(path, **options):
    return to_feature_dicts(load_with_features(path, **options).features)


def write_csv(**columns):
    return write_file("f.csv", pd.DataFrame({"item": ITEMS, **columns}).to_csv(index=False))


def write_parquet(**columns):
    pq.write_table(pa.table({"item": ITEMS, **columns}), "f.parquet", row_group_size=3)
    return "f.parquet"


@pytest.mark.parametrize(
    ("name", "codes"),
    [(name, ["9", "1310"]) for name in ("store_nbr", "parentid", "cate1", "product_line", "Warengruppe", "类别")]
    + [("style", ["007", "310"]), ("index_name", ["1. Ladies", "2. Men"])],
)
def test_codes_are_labels(name, codes):
    assert read_features(write_csv(**{name: codes * 2})) == [{f"{name}: {code}": 1} for code in codes * 2]


@pytest.mark.parametrize(("name", "values"), [("month", ["01", "03"]), ("family", ["1", "3"]), ("acid", ["1", "3"])])
def test_quantities_are_not_codes(name, values):
    assert read_features(write_csv(**{name: values * 2})) == [{name: 1}, {name: 3}] * 2


@pytest.mark.parametrize("date_format", ["%Y-%m-%d", "%d.%m.%Y %H:%M", "%d %b %Y", "%B %d, %Y"])
def test_dates_are_left_out_under_any_name(date_format):
    dates = pd.to_datetime(["2024-03-15", "2023-01-20"] * 2).strftime(date_format)
    assert read_features(write_csv(added=dates, dark=[1] * 4)) == [{"dark": 1}] * 4


@pytest.mark.parametrize("separator", ["\u3001", "\uff0c", "\uff5c", "\u060c ", " / ", " > "])
def test_label_separators(separator):
    features = read_features(write_csv(genre=[f"AC/DC{separator}喜剧", "喜剧"] * 2))
    assert features == [{"AC/DC": 1, "喜剧": 1}, {"喜剧": 1}] * 2


def test_a_slash_is_part_of_a_label_beside_commas():
    assert read_features(write_csv(genre=["Sci-Fi / Fantasy, Drama"] * 4))[0] == {"Sci-Fi / Fantasy": 1, "Drama": 1}


def test_spellings_of_a_label_are_merged():
    label = "Café & Tea"
    spellings = [unicodedata.normalize("NFD", label), "Café &amp; Tea", f"<b>{label}</b>&nbsp;", "Café  & Tea\u200b"]
    assert read_features(write_csv(category=spellings)) == [{label: 1}] * 4


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["关于爱情的电影", "爱情故事。电影"], {"爱情", "电影"}),
        (["DVDの映画", "映画、dvd"], {"映画", "dvd"}),
        (["ความรัก", "รักเธอ"], {"รัก"}),
        (["\ufb01lm Lego™", "\uff46\uff49\uff4c\uff4d lego"], {"film", "lego"}),
        (["İzmir", "izmir"], {"izmir"}),
        (["size < large cat > dog", "<p>large</p> cat"], {"large", "cat"}),
    ],
)
def test_shared_words(texts, expected):
    features = read_features(write_csv(description=[*texts, "", ""]))
    assert set(features[0]) == set(features[1]) == expected


def test_chinese_sentences_are_free_text_under_any_name():
    texts = [f"这是一部关于{topic}的电影讲述了两个年轻人的故事" for topic in ("爱情", "战争", "音乐", "历史")]
    assert "电影" in read_features(write_csv(简介=texts))[0]


@pytest.mark.parametrize("header", ["type,value", "option_name,option_value", "predicate,object", "Merkmal,Wert"])
def test_attribute_tables_with_other_headers(header):
    path = write_file("f.csv", f"item,{header}\na,colour,red\na,trim,blue\nb,colour,blue\nb,width,2\n")
    assert read_features(path)[:2] == [{"colour: red": 1, "trim: blue": 1}, {"colour: blue": 1, "width": 2}]


def test_long_and_wide_layouts_agree_on_titles_and_metadata():
    columns = {"title": ["Heat", "Up", "Ran", "Big"], "url": list("wxyz"), "avg_rating": [4.5] * 4, "n_sold": [7] * 4}
    wide = load_with_features(write_csv(**columns, colour=["red", "blue"] * 2))
    pd.read_csv("f.csv").melt("item").to_csv("long.csv", index=False)
    long = load_with_features("long.csv")
    assert long.titles == wide.titles == columns["title"]
    assert to_feature_dicts(long.features) == [{"colour: red": 1}, {"colour: blue": 1}] * 2
    assert to_feature_dicts(wide.features) == to_feature_dicts(long.features)
    assert read_features("long.csv", feature_columns="avg_rating") == [{"avg_rating": 4.5}] * 4


def test_an_attribute_table_of_titles_has_no_features():
    with pytest.raises(DataError, match="no column can serve as a feature"):
        read_features(write_file("f.csv", "item,feature,value\na,title,Heat\na,url,x\nb,title,Up\n"))


def test_maps_are_weights_or_labels():
    weights = pa.array(
        [{"dark": 0.5, "sad": 1}, None, {}, {"dark": 0, "sad": None}], pa.map_(pa.string(), pa.float32())
    )
    texts = pa.array([{}, {"colour": "red", "size": None}, None, {"size": "M"}], pa.map_(pa.string(), pa.string()))
    expected = [{"dark": 0.5, "sad": 1}, {"colour: red": 1}, {}, {"size: M": 1}]
    assert read_features(write_parquet(tags=weights, attributes=texts)) == expected


@pytest.mark.parametrize(("entries", "problem"), [([("x", np.inf)], "not finite"), ([("x", 1), ("x", 2)], "differs")])
def test_an_invalid_map_is_rejected(entries, problem):
    maps = pa.array([[], entries, [], []], pa.map_(pa.string(), pa.float64()))
    with pytest.raises(DataError, match=f"row 2.*{problem}"):
        read_features(write_parquet(tags=maps))


def test_spark_vectors_may_be_dense_or_sparse():
    dense = {"type": 1, "size": None, "indices": None, "values": [0.5, 0, 1]}
    sparse = {"type": 0, "size": 3, "indices": [1], "values": [2.0]}
    expected = [{"v 2": 2}, {}, {"v 1": 0.5, "v 3": 1}, {"v 2": 2}]
    assert read_features(write_parquet(v=[sparse, None, dense, sparse])) == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [([["x", "y"], ["x"]], {"x": 1, "y": 1}), ([[0.5, 1.0], [0.25, 1.0]], {"value 1": 0.5, "value 2": 1})],
)
def test_a_json_object_from_ids_to_lists(values, expected):
    assert read_features(write_file("f.json", json.dumps(dict(zip(ITEMS, values * 2)))))[0] == expected


def test_a_json_object_from_ids_to_titles():
    path = write_file("titles.json", json.dumps({"a": "Heat", "c": "Up"}))
    assert load_test_dataset(ratings=write_file("r.csv", RATINGS), titles=path).titles == ["Heat", "", "Up", ""]


def test_npz_ids_may_be_a_column():
    np.savez("f.npz", ids=np.array(ITEMS)[:, None], vectors=np.eye(4))
    assert read_features("f.npz")[1] == {"dimension 2": 1}
