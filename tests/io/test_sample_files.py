"""The small synthetic files in tests/cases, which have the layouts of real exports."""

import shutil

import pytest
from support import ROOT, get_cli_error, load_test_dataset, run_cli, run_cli_json, to_rating_dict

RATINGS_FLAG = "--ratings ratings.csv"


@pytest.fixture(autouse=True)
def sample_files(working_directory):
    shutil.copytree(ROOT / "tests/cases", ".", dirs_exist_ok=True)


@pytest.mark.parametrize(
    ("flags", "fragments"),
    [
        (f"{RATINGS_FLAG} --features users.csv", ["'user_id'", "describes users", "--feature-key"]),
        ("--ratings book-ratings.csv --features other-ids.csv", ["'goodreads_book_id'", "1 of 4", "--feature-key"]),
        ("--ratings not-rated-minus-1.csv", ["line 2", "--missing -1"]),
        ("--ratings not-rated-99.csv", ["line 2", "--missing 99"]),
        ("--ratings stray-quotes.tsv", ["line 4", "--quotes no"]),
        ("--ratings thousands.csv", ["line 3", "'1.200'", "--decimal"]),
        (f"{RATINGS_FLAG} --titles mixed-encodings.csv", ["line 4", "--encoding"]),
        (f"{RATINGS_FLAG} --test overlapping-test.csv", ["user '1', item '1'", "--overlap"]),
    ],
)
def test_ambiguous_files_are_rejected_with_the_option_to_set(flags, fragments):
    message = get_cli_error(f"preprocess {flags}", 3)
    assert all(fragment in message for fragment in fragments), message


@pytest.mark.parametrize(
    ("name", "options", "count", "low", "high"),
    [
        ("rating-id.csv", {}, 8, 1, 5),
        ("not-rated-minus-1.csv", {"missing": -1}, 4, 7, 10),
        ("not-rated-99.csv", {"missing": 99}, 75, -10, 10),
        ("stray-quotes.tsv", {"quotes": "no"}, 16, 1, 5),
        ("matrix-market.mtx", {}, 8, 1, 5),
        ("thousands.csv", {"decimal": "comma", "scale": "0..300000"}, 5, 12, 300_000),
        ("wide.csv", {}, 6, 1, 5),
        ("reviews.json.gz", {}, 3, 2, 5),
        ("item-blocks.txt", {}, 5, 3, 5),
        ("feedback.tsv", {}, 3, 5, 9),
        ("short-rows.csv", {}, 4, 1, 5),
    ],
)
def test_rating_counts_and_ranges(name, options, count, low, high):
    values = load_test_dataset(ratings=name, **options).ratings.data
    assert len(values) == count
    assert (values.min(), values.max()) == pytest.approx((low, high), abs=1.2 if "99" in name else 0)


def test_the_orientation_of_a_matrix_is_reported():
    assert "users in its rows" in (notes := run_cli("preprocess --ratings wide.csv").stderr)
    assert "--layout items-by-users" in notes
    assert to_rating_dict(load_test_dataset(ratings="wide.csv", layout="items-by-users"))["Cy", "Film B"] == 4


def test_the_netflix_block_layout():
    dataset = load_test_dataset(ratings="item-blocks.txt", split="time")
    assert (len(dataset.user_ids), dataset.item_ids, to_rating_dict(dataset)["501", "2"]) == (4, ["1", "2"], 4)
    assert dataset.timestamps[0] - dataset.timestamps[1] == 86_400


def test_the_higher_priority_time_column_is_used():
    assert to_rating_dict(load_test_dataset(ratings="two-times.csv"))["A1", "B1"] == 5
    assert run_cli_json("baseline --ratings two-times.csv --split time")[0]["test_ratings"] == 1


def test_the_join_key_is_not_the_pandas_index():
    dataset = load_test_dataset(ratings="artist-ratings.csv", features="index-column.csv")
    assert (dataset.titles, dataset.features.names) == (["One", "Two", "Three", "Four"], ["jazz", "rock"])


@pytest.mark.parametrize(
    ("name", "key", "count"),
    [
        ("range-index.parquet", "item", 2),
        ("numeric-labels.csv", "item", 3),
        ("unknown-year.csv", "item", 3),
        ("spaced-labels.item", "item_id:token", 3),
        ("row-like-a-header.csv", "Code", 3),
    ],
)
def test_feature_keys_and_counts(name, key, count):
    notes = run_cli(f"preprocess {RATINGS_FLAG} --features {name}").stderr
    assert f"joined on '{key}'" in notes
    assert f"4 of 4 rated items have some of the {count} features" in notes
    assert ("1 cell in 'year' with a missing value" in notes) == (name == "unknown-year.csv")


def test_float_ids_match_integer_ids():
    assert run_cli_json(f"baseline {RATINGS_FLAG} --test float-ids-test.csv")[0]["unseen_item"] == 0
    run_cli(f"train {RATINGS_FLAG} --model baseline --out m")
    predictions = run_cli_json("predict m --pairs float-ids-test.csv")
    assert [(row["item"], row["fallback"]) for row in predictions] == [("3.0", ""), ("2.0", ""), ("1.0", "")]


@pytest.mark.parametrize(("overlap", "count"), [("keep", 3), ("drop", 2)])
def test_overlap_keeps_or_drops_shared_test_pairs(overlap, count):
    assert (
        run_cli_json(f"baseline {RATINGS_FLAG} --test overlapping-test.csv --overlap {overlap}")[0]["test_ratings"]
        == count
    )


def test_a_reading_list_as_a_history():
    run_cli(f"train {RATINGS_FLAG} --model baseline --out m")
    assert "--missing" in get_cli_error("recommend m --history reading-list.csv", 3)
    notes = run_cli("recommend m --history reading-list.csv --missing 0").stderr
    assert all(fragment in notes for fragment in ("2 ratings", "1 user", "item = 'Book Id'"))
    assert {row["item"] for row in run_cli_json("recommend m --history reading-list.csv --missing 0")} == {"2", "4"}
