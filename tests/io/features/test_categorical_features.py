"""Category codes, text values in the long layout, and words in any script."""

import unicodedata

import pandas as pd
import pytest
from support import load_test_dataset, to_feature_dicts, write_file

from recsys_core.errors import DataError
from recsys_core.io.features import text

ITEMS = list("abcd")
RATINGS = "user,item,rating\n" + "".join(f"u{n % 2},{item},{n + 1}\n" for n, item in enumerate(ITEMS))
USERS = "user,branch_no\nu0,12\nu1,40\nu2,12\nu3,40\n"


def read_features(content, **options):
    dataset = load_test_dataset(ratings=write_file("r.csv", RATINGS), features=write_file("f.csv", content), **options)
    return to_feature_dicts(dataset.features)


def format_csv(**columns):
    return pd.DataFrame({"item": ITEMS, **columns}).to_csv(index=False)


@pytest.mark.parametrize(
    "name",
    [
        "colour_group_code",
        "department_no",
        "aisle_id",
        "brandId",
        "DEPTNO",
        "Store Number",
        "department",
        "category_level_1",
        "cat2",
    ],
)
@pytest.mark.parametrize("is_selected", [False, True])
def test_category_codes_are_labels(name, is_selected):
    options = {"feature_columns": name} if is_selected else {}
    features = read_features(format_csv(**{name: [9, 1310, 9, 1310]}), **options)
    assert features == [{f"{name}: 9": 1}, {f"{name}: 1310": 1}] * 2


@pytest.mark.parametrize(("name", "label"), [("aisle_id", "aisle_id: 9"), ("category", "9")])
def test_codes_that_pandas_wrote_as_floats_are_labels(name, label):
    assert read_features(format_csv(**{name: [9, None, 9, 71]}))[:3] == [{label: 1}, {}, {label: 1}]


@pytest.mark.parametrize("name", ["index_name", "sale_type", "content_rating", "brand_id"])
def test_shared_text_is_a_label_under_a_metadata_name(name):
    assert read_features(format_csv(**{name: ["North", "South"] * 2}))[0] == {f"{name}: North": 1}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("tmdb_id", [11, 12, 13, 14]),
        ("article_code", [11, 12, 13, 14]),
        ("user_id", [7, 8, 7, 8]),
        ("customer_no", [7, 8, 7, 8]),
        ("rating_class", ["high", "low"] * 2),
        ("release_date", ["May 1999", "June 2001"] * 2),
        ("views", ["1K", "2M"] * 2),
    ],
)
def test_unique_ids_and_feedback_are_not_features(name, values):
    assert read_features(format_csv(dark=[1, 0, 0, 1], **{name: values})) == [{"dark": 1}, {}, {}, {"dark": 1}]


@pytest.mark.parametrize("name", ["acid", "country", "units_per_store", "piano"])
def test_quantities_stay_numeric(name):
    assert read_features(format_csv(**{name: [2, 3, 2, 3]}))[1] == {name: 3}


def test_a_thousands_separator_does_not_split_a_code():
    assert read_features(format_csv(dept_code=["1,310", "950"] * 2))[0] == {"dept_code: 1310": 1}


def test_a_long_feature_with_numbers_and_text_is_categorical():
    features = read_features("item,feature,value\na,size,38\nb,size,M\nc,size,40\nd,size,L\n")
    assert features[:2] == [{"size: 38": 1}, {"size: M": 1}]


def test_a_long_table_of_descriptions_has_words():
    assert read_features("item,feature,value\na,plot,gold ship\nb,plot,gold\n")[0] == {"gold": 1}


def test_user_features_with_codes_are_labels():
    dataset = load_test_dataset(
        ratings=write_file("r.csv", RATINGS + "u2,a,1\nu3,b,2\n"), user_features=write_file("u.csv", USERS)
    )
    assert dataset.user_features.names == ["branch_no: 12", "branch_no: 40"]


@pytest.mark.parametrize(
    "header", ["item,feature,value", "item,attribute_name,attribute_value", "item,key,value", "item,name,value"]
)
def test_text_values_in_the_long_layout_are_labels(header):
    rows = "a,colour,red\na,colour,blue\nb,colour,red\nb,trim,red\nc,colour,N/A\nc,trim,red|gold\n"
    assert read_features(f"{header}\n{rows}") == [
        {"colour: red": 1, "colour: blue": 1},
        {"colour: red": 1, "trim: red": 1},
        {"trim: red": 1, "trim: gold": 1},
        {},
    ]


def test_long_and_wide_layouts_agree_on_mixed_types():
    wide = pd.DataFrame(
        {
            "item": ITEMS,
            "colour": ["red", "blue"] * 2,
            "aisle_id": [24, 24, 83, 83],
            "organic": ["yes", "no", "no", "yes"],
            "description": ["warm, soft coat", "warm hat", "plain", "soft hat"],
            "dark": [0.5, 0.25, 0, 1],
            "pages": [100, 900, 500, 300],
        }
    )
    expected = read_features(wide.to_csv(index=False))
    assert expected[2] == {"colour: red": 1, "aisle_id: 83": 1, "pages": 0.5}
    assert read_features(wide.melt("item", var_name="feature").to_csv(index=False)) == expected


def test_text_in_a_numeric_long_feature_is_rejected():
    with pytest.raises(DataError, match=r"line 5.*'lots' is not a number"):
        read_features("item,feature,value\na,colour,red\na,dark,1\nb,dark,2\nc,dark,lots\n")


def test_counts_of_tags_are_not_codes():
    assert read_features("item,tag,value\na,dress code,3\nb,dress code,2\n")[0] == {"dress code": 3}


@pytest.mark.parametrize(
    "vocabulary", [["किताब", "कहानी"], ["புத்தகம்", "கவிதை"], ["كِتَاب", "قِصَّة"], ["crème", "brûlée"], ["tiếng", "việt"]]
)
def test_words_include_combining_marks_in_either_normal_form(vocabulary):
    texts = [unicodedata.normalize(form, ", ".join(vocabulary)) for form in ("NFC", "NFD")]
    features = read_features(format_csv(description=[*texts, "", ""]))
    assert set(features[0]) == set(features[1]) == {unicodedata.normalize("NFC", word) for word in vocabulary}


def test_invisible_characters_do_not_split_words():
    features = read_features(format_csv(description=["choco\u00adlate \u2764\ufe0fcake", "chocolate cake", "", ""]))
    assert set(features[0]) == {"chocolate", "cake"}


def test_vocabulary_ties_are_broken_alphabetically(monkeypatch):
    monkeypatch.setattr(text, "MAX_VOCABULARY_SIZE", 100)
    tied_words = [f"q{first}{second}" for first in "abcdefghijklmnopqrst" for second in "abcdefghijklmnopqrst"]
    document = " ".join([*reversed(tied_words), "zebra", "zebra"])
    assert sorted(read_features(format_csv(description=[document, document, "", ""]))[0]) == [*tied_words[:99], "zebra"]
