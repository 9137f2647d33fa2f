"""The columns of a rating table are inferred correctly, or the error names the option that resolves the ambiguity."""

import json

import numpy as np
import pandas as pd
import pytest
from support import get_cli_error, load_test_dataset, run_cli, run_cli_json, to_rating_dict, write_file

import recsys_core

PAIRS = [(user, item) for user in range(1, 13) for item in range(1, 11) if (user * item + user) % 7 < 4]
LONG = pd.DataFrame(PAIRS, columns=["user", "item"]).assign(rating=np.random.default_rng(0).integers(1, 6, len(PAIRS)))
EXPECTED = {(str(user), str(item)): rating for user, item, rating in LONG.itertuples(index=False)}
USER, ITEM, RATING = (LONG[name] for name in LONG)
TIME = LONG.index + 1_400_000_000
MATRIX = LONG.pivot(index="user", columns="item", values="rating")
SHUFFLED = LONG.sample(frac=1, random_state=0)
GERMAN = ["Nutzer", "Artikel", "Note"]


def format_csv(**columns):
    return pd.DataFrame(columns).to_csv(index=False)


def format_headerless(*columns, sep=","):
    return pd.DataFrame(dict(enumerate(columns))).to_csv(index=False, header=False, sep=sep)


def make_column_options(*columns):
    return dict(zip(["user_column", "item_column", "rating_column"], columns))


def read_ratings(content, **options):
    return to_rating_dict(load_test_dataset(ratings=write_file("r.txt", content), **options))


SPACED = format_headerless(USER, ITEM, RATING, sep=" ")
TIMED = format_headerless(USER, ITEM, RATING, TIME, sep=" ")
UNAMBIGUOUS = {
    "an artist beside a song's id": format_csv(user=USER, song_id=ITEM, artist=ITEM % 3, rating=RATING),
    "a name beside an id": format_csv(customer_id=USER, user="u" + USER.astype(str), item=ITEM, rating=RATING),
    "stars beside an average score": format_csv(user=USER, item=ITEM, stars=RATING, score=ITEM / 2),
    "an unknown name for users": format_csv(wer=USER, item=ITEM, rating=RATING),
    "titles for items": format_csv(user=USER, title=ITEM, rating=RATING),
    "an unknown name for ratings": format_csv(user=USER, item=ITEM, weight=RATING),
    "a comment as the header": "# item user rating\n" + format_headerless(ITEM, USER, RATING, sep=" "),
    "a comment that leaves out the time": "# user item rating\n" + TIMED,
    "a comment with a label": "# columns: user item rating\n" + TIMED,
    "a mark over row numbers": "# user item rating\n" + format_headerless(LONG.index, USER, ITEM, RATING, sep=" "),
    "comments": "% bip weighted\n% 70 12 10\n" + SPACED,
    "a title": "Movie ratings by user\n" + SPACED,
    "a title as wide as the table": "Movie ratings by user\n" + TIMED,
    "a title and a header": "Ratings of each movie by each user\nuser item rating\n" + SPACED,
    "R's table": '"user" "item" "rating"\n' + format_headerless(LONG.index + 1, USER, ITEM, RATING, sep=" "),
    "R's table with tabs": "user\titem\trating\n" + format_headerless(LONG.index + 1, USER, ITEM, RATING, sep="\t"),
    "JSON by index": SHUFFLED.to_json(orient="index"),
    "a later key": LONG[:-1].to_json(orient="records", lines=True)
    + json.dumps({"note": "new", **LONG[-1:].to_dict("records")[0]}),
    "a matrix with row numbers": MATRIX.reset_index().to_csv(),
    "a matrix with an unknown corner": MATRIX.rename_axis("Nutzer").to_csv(),
    "a pivot's three lines": LONG.pivot_table(index="user", columns="item").to_csv(),
    "a pivot's three lines, by item": LONG.pivot_table(index="item", columns="user").to_csv(),
    "a pivot's two lines": LONG.pivot_table(index="user", columns="item").to_csv().partition("\n")[2],
    "a time and a remark": format_headerless(USER, ITEM, RATING, TIME, "fine"),
}


@pytest.mark.parametrize("name", UNAMBIGUOUS)
def test_unambiguous_tables_are_read(name):
    assert read_ratings(UNAMBIGUOUS[name]) == EXPECTED


# The table, a fragment of its error message, and the options that give the correct ratings.
AMBIGUOUS = {
    **{
        f"{name} or artist": (
            format_csv(user=USER, artist_id=ITEM % 3, rating=RATING, **{name: ITEM}),
            "--item-column",
            {"item_column": name},
        )
        for name in ("item", "asin", "song")
    },
    "shared accounts": (LONG.assign(account_id=USER // 3).to_csv(), "--user-column", make_column_options("user")),
    "several accounts": (
        LONG.assign(account_id=USER * 2 + ITEM % 2).to_csv(),
        "--user-column",
        make_column_options("user"),
    ),
    "two of Amazon's ids": (
        format_csv(user_id=USER, asin=ITEM * 2 + USER % 2, parent_asin=ITEM, rating=RATING),
        "'parent_asin'",
        {"item_column": "parent_asin"},
    ),
    "an average": (LONG.assign(rating=ITEM / 2, stars=RATING).to_csv(), "--rating-column", {"rating_column": "stars"}),
    "numbered columns": (
        LONG.set_axis(range(3), axis=1).to_csv(index=False),
        "--user-column 0",
        make_column_options(0, 1, 2),
    ),
    "an index and numbered columns": (
        LONG.set_axis(range(3), axis=1).to_csv(),
        "--layout",
        make_column_options(0, 1, 2),
    ),
    "a shuffled index": (SHUFFLED.set_axis(GERMAN, axis=1).to_csv(), "--user-column", make_column_options(*GERMAN)),
    "an index and gaps": (
        LONG.set_axis(GERMAN, axis=1).assign(x="").to_csv(index_label="id"),
        "--layout",
        make_column_options(*GERMAN),
    ),
    "JSON by index": (
        LONG.set_axis(GERMAN, axis=1).to_json(orient="index"),
        "--user-column",
        make_column_options(*GERMAN),
    ),
    "a size line": (f"12 10 {len(LONG)}\n{SPACED}", "line 1", {"skip_broken_rows": True}),
    "a category": (
        format_headerless(USER, ITEM, ITEM % 3, RATING, USER % 4, TIME),
        "column 3 or 4 or 5",
        {"rating_column": 4},
    ),
    "a name before the rating": (
        format_headerless(USER, ITEM, "play", RATING, 0),
        "--rating-column 4",
        {"rating_column": 4},
    ),
}


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_ambiguous_tables_need_an_option(name):
    content, fragment, options = AMBIGUOUS[name]
    assert fragment in get_cli_error(f"preprocess --ratings {write_file('r.txt', content)}", 3)
    assert read_ratings(content, **options) == EXPECTED


INVALID = {
    "a genre": (format_csv(user=USER, rating=RATING, genre=ITEM), "--item-column"),
    "a country": (format_csv(item=ITEM, rating=RATING, Land=USER % 3), "--user-column"),
    "remarks": (format_csv(item=ITEM, rating=RATING, Meinung=[f"gut {n}" for n in LONG.index]), "--user-column"),
    "an id that repeats": (format_csv(user=USER, id=ITEM, rating=RATING, Art=ITEM + 20), "--item-column"),
    "years": (format_csv(user=USER, item=ITEM, Jahr=2000 + RATING), "--rating-column"),
    "hours": (format_csv(user=USER, item=ITEM, hour=RATING), "--rating-column"),
    "no ids": ("Heat,Up,Jaws,Alien\n5,3,,1\n4,,2,1\n1,1,,5\n2,,3,4\n", "column of ids"),
    "margins": (LONG.pivot_table("rating", "user", "item", margins=True).to_csv(), "'All'"),
    "averages": (MATRIX.assign(Avg=MATRIX.mean(axis=1)).to_csv(), "'Avg'"),
    "a small matrix": ("5,3,4,1,2,2\n4,2,3,1,,5\n1,1,2,5,3,\n2,4,5,4,1,1\n3,1,5,4,,2\n", "--layout"),
    "R's shuffled table": ("user item rating\n" + SHUFFLED.to_csv(header=False, sep=" "), "as in R"),
}


@pytest.mark.parametrize("name", INVALID)
def test_invalid_tables_are_rejected(name):
    content, fragment = INVALID[name]
    assert fragment in get_cli_error(f"preprocess --ratings {write_file('r.txt', content)}", 3)


def test_a_matrix_needs_ids_even_with_an_explicit_layout():
    with pytest.raises(recsys_core.DataError, match="reset_index"):
        recsys_core.train(MATRIX.add_prefix("film ").reset_index(drop=True), layout="users-by-items")


@pytest.mark.parametrize("codes", ["98,99", "-2,-1", "255", "998,999", "-9,-1", "-1,99"])
def test_missing_value_codes_are_detected(codes):
    content = LONG.to_csv(index=False) + "".join(f"{n},x{code},{code}\n" for code in codes.split(",") for n in range(9))
    assert f"--missing {codes}." in get_cli_error(f"preprocess --ratings {write_file('r.txt', content)}", 3)
    assert read_ratings(content, missing=codes) == EXPECTED


@pytest.mark.parametrize("scale", [range(-1, 2), range(-2, 3), range(-3, 4), range(-9, 10), range(1, 100)])
def test_contiguous_scales_have_no_missing_value_codes(scale):
    assert set(read_ratings(format_csv(user=scale, item="x", rating=scale)).values()) == set(scale)


def test_the_time_column_is_inferred():
    assert read_ratings("user,item,rating,created_time\na,x,5,17\na,x,1,16\nb,x,2,15\n")["a", "x"] == 5
    assert read_ratings("a,x,1,5,1700000000\na,x,2,1,1600000000\nb,x,1,2,1600000000\n", rating_column=4)["a", "x"] == 5


@pytest.fixture
def trained_model():
    run_cli(f"train --ratings {write_file('r.csv', LONG.to_csv())} --model baseline --out m")


@pytest.mark.parametrize(
    ("content", "option", "pairs"),
    [
        ("1 3 4\n2 4\n3 1 2\n", "--layout lists", "13 14 24 31 32"),
        ("1 3 4 5\n2 4 5 6\n", "--layout lists", "13 14 15 24 25 26"),
        ("1 3 4\n2 4\n", "--layout lists", "13 14 24"),
        ("1 3 4 1\n2 4 5 2\n", "--layout rows", "13 24"),
        ("0,1,3\n1,2,4\n2,2,5\n3,1,6\n4,3,3\n", "--user-column 2 --item-column 3", "13 24 25 16 33"),
        ("1:\n3\n4\n2:\n5\n", "", "31 41 52"),
    ],
)
def test_query_pair_layouts(trained_model, content, option, pairs):
    command = f"predict m --pairs {write_file('pairs.txt', content)}"
    if option:
        assert option.split()[0] in get_cli_error(command, 3)
    assert [row["user"] + row["item"] for row in run_cli_json(f"{command} {option}")] == pairs.split()


def test_a_history_with_comments(trained_model):
    write_file("h.csv", "item,rating,comment\n1,5,good\n2,3,good\n3,1,bad\n")
    assert "3 ratings" in run_cli("recommend m --history h.csv").stderr
