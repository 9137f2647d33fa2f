"""Rating tables: text formats, invalid cells, duplicates and cleaning."""

import bz2
import csv
import gzip
import io
import lzma

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import get_cli_error, load_test_dataset, make_zip, run_cli, to_rating_dict, write_file, write_frames

from recsys_core.errors import UrsimError
from recsys_core.io.formats import csv_parser

ROWS = [("007", "Café", "4.5"), ("7", "Café", "0"), ("NA", "b", "2.5"), ("7", "null", "1"), ("Zoë", "b", "3")]
EXPECTED = {(user, item): float(rating) for user, item, rating in ROWS}


def format_table(separator=",", header=("user", "item", "rating"), rows=ROWS, end="\n"):
    return "".join(separator.join(row) + end for row in ([header] if header else []) + list(rows))


def read_ratings(content, name="ratings.csv", **options):
    return to_rating_dict(load_test_dataset(ratings=write_file(name, content), **options))


TEXT_FORMATS = {
    "plain": format_table(),
    "tabs": format_table("\t"),
    "bars": format_table("|"),
    "spaces": format_table("   "),
    "double colons": format_table("::", None),
    "no header": format_table(header=None),
    "decimal commas": format_table(";").replace(".", ","),
    "decimal commas, no header": format_table(";", None).replace(".", ","),
    "CRLF": format_table(end="\r\n"),
    "CR": format_table(end="\r"),
    "no last line end": format_table().strip(),
    "BOM": format_table().encode("utf-8-sig"),
    "UTF-16 without a mark": format_table().encode("utf-16-le"),
    "padded quotes": format_table('", "', end='"\n"').join('"\0').replace('"\0', ""),
    "quotes between runs of spaces": format_table('"   "', end='"\n "').join('"\0').replace('"\0', ""),
    "accents apart from their letters": format_table().replace("é", "e\u0301", 1),
    "UTF-16": format_table("\t", end="\r\n").encode("utf-16"),
    "Latin-1": format_table().encode("latin-1"),
    "title rows": "Ratings by user and item\nExported in May,,\n\n" + format_table(),
    "title, no header": "My ratings\n\n" + format_table(header=None),
    "pasted from a page": f"```csv\n{format_table()}```\n",
    "separator hint": "sep=;\n" + format_table(";"),
    "blank rows": format_table(end="\n\n,,\n  \n"),
    "padded cells": format_table(" , "),
    "quoted": format_table('","', end='"\n"').join('"\0').replace('"\0', ""),
    "other order": format_table(header=("Stars", "Product ID", "CUSTOMER_ID"), rows=[row[::-1] for row in ROWS]),
    "extra columns": format_table(
        header=("", "user", "item", "rating", "note"), rows=[("1", *r, '"a,\nb"') for r in ROWS]
    ),
    "trailing separators": format_table(end=",\n"),
}


@pytest.mark.parametrize("format_name", TEXT_FORMATS)
def test_every_text_format_gives_the_same_ratings(format_name):
    assert read_ratings(TEXT_FORMATS[format_name]) == EXPECTED


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_files(suffix, module):
    assert read_ratings(module.compress(format_table().encode()), f"ratings.csv.{suffix}") == EXPECTED


def test_zip_and_parquet():
    assert read_ratings(make_zip({"inner.csv": format_table()}), "ratings.zip") == EXPECTED
    frame = pd.DataFrame(ROWS, columns=["userId", "movieId", "rating"]).astype({"rating": float})
    assert read_ratings(frame.to_parquet(), "ratings.parquet") == EXPECTED


def test_columns_by_option():
    content = format_table(header=("how", "what", "who"), rows=[row[::-1] for row in ROWS])
    assert read_ratings(content, user_column="who", item_column="2", rating_column="How") == EXPECTED


identifiers = st.text("ab07é ,;\"'|=-", min_size=1, max_size=5).map(str.strip).filter(bool)


@settings(max_examples=150)
@given(
    st.dictionaries(st.tuples(identifiers, identifiers), st.integers(-40, 400), min_size=2).filter(
        lambda ratings: len(set(ratings.values())) > 1
    ),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_csv_writer_output_round_trips(ratings, separator, encoding, quoting, end):
    stream = io.StringIO()
    writer = csv.writer(stream, delimiter=separator, quoting=quoting, lineterminator=end)
    writer.writerows([("user", "item", "rating"), *((*pair, value / 4) for pair, value in ratings.items())])
    assert read_ratings(stream.getvalue().encode(encoding), scale="-10..100") == {
        pair: value / 4 for pair, value in ratings.items()
    }


@settings(max_examples=600)
@given(
    st.sampled_from(list(TEXT_FORMATS)),
    st.integers(0, 150),
    st.integers(0, 5),
    st.binary(max_size=3) | st.sampled_from([b"{", b'"', b",", b"\n", b"\r", b"::"]),
)
def test_a_corrupt_file_gives_ratings_or_an_error_message(format_name, offset, deleted_count, inserted):
    content = (
        TEXT_FORMATS[format_name]
        if isinstance(TEXT_FORMATS[format_name], bytes)
        else TEXT_FORMATS[format_name].encode()
    )
    try:
        assert np.isfinite(
            list(read_ratings(content[:offset] + inserted + content[offset + deleted_count :]).values())
        ).all()
    except UrsimError as error:
        assert "ratings.csv" in str(error) or "nothing to predict" in str(error)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_rows_that_straddle_blocks(monkeypatch, encoding):
    monkeypatch.setattr(csv_parser, "_BLOCK_BYTES", 256)
    rows = [(f"u{n}", "plain" if n < 300 else "Café crème", str(n % 5)) for n in range(500)]
    assert read_ratings(format_table(rows=rows, end="\r\n").encode(encoding)) == {(u, i): float(r) for u, i, r in rows}


@pytest.mark.parametrize(
    ("content", "fragments"),
    [
        (format_table() + "\n\n9,b,four\n", ["line 9", "'rating'", "'four'"]),
        (format_table() + "9,b,\n", ["line 7", "an empty cell"]),
        (format_table() + "9,b,inf\n", ["line 7", "'inf'"]),
        (format_table() + ",b,3\n", ["line 7", "'user'", "not an id"]),
        (format_table() + "9,b\n", ["line 7", "an empty cell"]),
        (format_table() + "9,b,3,5\n", ["line 7", "more cells"]),
        (format_table() + "9.78031E+12,b,3\n", ["line 7", "rounding"]),
        (TEXT_FORMATS["extra columns"] + "1,9,b,four\n", ["line 12", "'four'"]),
        ("".join(f"{n},u{n},x,{n % 5}\n" for n in range(9)), ["numbers the rows"]),
        ("user,item,age\na,x,30\na,y,30\nb,x,41\nb,y,41\n", ["--rating-column"]),
        ("user,item,ean\na,x,30\na,y,31\n", ["--rating-column"]),
        ("user,item,rating,My rating\na,x,3.9,2\n", ["could each be the rating"]),
        (format_table() + '9,"b,3\n8,b,2\n', ["line 7", "quote"]),
        (",x,y\na,1,\nb,2,3\nTotal,3,3\n", ["line 4", "totals"]),
        (format_table() + "Total,5,11\n", ["line 7", "totals"]),
        ("user;item;rating\na;x;1,500\nb;x;2\n", ["line 2", "--decimal"]),
        ("user,item,rating,Rating\na,x,1,2\n", ["--rating-column"]),
        ("a,b,c\nu,x,1\nv,x,2\n", ["--user-column"]),
        ("user,item,rating\na,x,4\nb,x,4\n", ["nothing to predict"]),
        ("user,item,rating\n", ["no rows"]),
        ("", ["empty"]),
        (bytes(range(256)) * 4, ["ratings.csv"]),
        (gzip.compress(format_table().encode() * 50, mtime=0)[:-20], ["truncated"]),
    ],
)
def test_errors_name_the_location_and_cause(content, fragments):
    message = get_cli_error(f"preprocess --ratings {write_file('ratings.csv', content)}", 3)
    assert all(fragment in message for fragment in fragments), message


def test_a_declared_scale_is_enforced():
    assert "line 3" in get_cli_error(f"preprocess --ratings {write_file('r.csv', format_table())} --scale 1..5", 3)


def test_the_note_reports_counts_and_columns():
    notes = run_cli(f"preprocess --ratings {write_file('r.csv', TEXT_FORMATS['other order'] + ',,' + chr(10))}").stderr
    for fragment in ("5 ratings from 0 to 4.5", "4 users", "3 items", "user = 'CUSTOMER_ID'", "(1 empty)"):
        assert fragment in notes


@pytest.mark.parametrize(
    "times",
    [
        ("1700000000", "999999999"),
        ("2020-01-02", "2019-12-31"),
        ("2020-01-02 10:00:00", "2020-01-02 09:00:00"),
        ("2020-01-02T10:00:00+00:00", "2020-01-02T11:00:00+05:00"),
        ("01/03/2020", "25/02/2020"),
        ("03/01/2020", "02/25/2020"),
        ("2 Feb 2020", "15 Jan 2020"),
    ],
)
def test_the_latest_duplicate_rating_is_retained(times):
    rows = [("a", "x", "1", times[0]), ("a", "x", "5", times[1]), ("b", "x", "3", times[1])]
    for ordered in (rows, rows[::-1]):
        assert read_ratings(format_table(header=("user", "item", "rating", "date"), rows=ordered)) == {
            ("a", "x"): 1,
            ("b", "x"): 3,
        }
    assert "Dropped 1 rating of" in run_cli("train --ratings ratings.csv --model baseline --out m").stderr


def test_ambiguous_dates_are_not_guessed():
    content = "user,item,rating,date\na,x,1,01/02/2020\na,x,5,02/01/2020\nb,x,3,03/01/2020\n"
    assert "--date-format" in get_cli_error(f"preprocess --ratings {write_file('r.csv', content)}", 3)
    assert read_ratings(content, date_format="%m/%d/%Y")["a", "x"] == 5


def test_pairs_in_both_files_are_named():
    files = (
        f"--ratings {write_file('r.csv', format_table())} --test {write_file('t.csv', format_table(rows=ROWS[2:3]))}"
    )
    assert "user 'NA', item 'b'" in get_cli_error(f"baseline {files}", 3)


GENOME = "movieId,tagId,relevance\n1,1,0.5\n1,2,0.25\n2,1,0.125\n2,2,1\n"
FLAGS = "|0|1" + "|0" * 17, "|0" * 8 + "|1" + "|0" * 10
LAYOUTS = {
    "csv": {
        "ratings.csv": "userId,movieId,rating,timestamp\n1,1,4,5\n1,2,2,6\n",
        "movies.csv": 'movieId,title,genres\n1,"Été, L\'",Action\n2,Two,Drama\n',
    },
    "dat": {
        "ratings.dat": "1::1::4::5\n1::2::2::6\n",
        "movies.dat": "1::Été, L'::Action\n2::Two::Drama\n".encode("latin-1"),
    },
    "100k": {
        "u.data": "1\t1\t4\t5\n1\t2\t2\t6\n",
        "u.item": f"1|Été, L'|date||url{FLAGS[0]}\n2|Two|date||url{FLAGS[1]}\n".encode("latin-1"),
    },
    "kaggle": {
        "rating.csv": '"userId","movieId","rating","timestamp"\n1,1,4,2005-04-02 23:53:47\n1,2,2,2005-04-03 01:00:00\n',
        "movie.csv": '"movieId","title","genres"\n1,"Été, L\'","Action"\n2,"Two","Drama"\n',
        "genome_scores.csv": GENOME,
        "genome_tags.csv": '"tagId","tag"\n1,"Action"\n2,"Drama"\n',
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_movielens_layouts_as_directories_and_zips(layout):
    members = {f"set/{name}": content for name, content in LAYOUTS[layout].items()}
    for name, content in members.items():
        write_file(name, content)
    for path in ("set", write_file("set.zip", make_zip(members))):
        dataset = load_test_dataset(dataset=path, min_ratings=0, split="time")
        assert to_rating_dict(dataset) == {("1", "1"): 4, ("1", "2"): 2}
        assert dataset.titles == ["Été, L'", "Two"]
        assert dataset.timestamps[0] < dataset.timestamps[1]
        assert [dataset.features.names[dataset.features.get_vector(item).argmax()] for item in (0, 1)] == [
            "Action",
            "Drama",
        ]


@given(st.integers(0, 10**6))
def test_cleaning_repeats_until_nothing_changes(seed):
    rng = np.random.default_rng(seed)
    pairs = {(f"u{u}", f"i{i}") for u, i in [*np.ndindex(3, 3), *rng.integers(15, size=(45, 2))]}
    content = format_table(rows=[(user, item, item[1:]) for user, item in sorted(pairs)])
    while True:
        counts = pd.Series([name for pair in pairs for name in pair]).value_counts()
        if (remaining := {pair for pair in pairs if counts[list(pair)].min() >= 3}) == pairs:
            break
        pairs = remaining
    assert set(read_ratings(content, min_ratings=3)) == pairs


@pytest.mark.parametrize("item", ["Bosch™ drill", "9,99 €", "Café"])
def test_valid_utf8_is_read_as_utf8(item):
    assert ("a", item) in read_ratings(f"user;item;rating\na;{item};1\nb;x;2\n")


def test_the_overall_rating_takes_precedence_and_may_have_a_denominator():
    assert read_ratings("Email,Tool,Overall rating,Value\na,x,9/10,2\nb,x,7 / 10,4\n") == {("a", "x"): 9, ("b", "x"): 7}


def test_dates_under_an_unusual_name_resolve_duplicates():
    content = "user,item,rating,Tasted on\na,x,9,2024-06-01\na,x,2,2023-01-01\nb,y,5,2023-01-01\n"
    assert read_ratings(content)["a", "x"] == 9


def test_an_outlier_does_not_set_the_scale():
    content = format_table(rows=[(f"u{n}", "x", "99" if n == 7 else str(n % 10 + 1)) for n in range(500)])
    assert "line 9" in get_cli_error(f"preprocess --ratings {write_file('r.csv', content)}", 3)
    assert read_ratings(content, scale="1..99")["u7", "x"] == 99


def test_a_late_non_ascii_byte_determines_the_encoding():
    content = format_table(rows=[*((f"u{n}", "x", str(n % 5)) for n in range(100_000)), ("z", "Café", "1")])
    assert read_ratings(content.encode("cp1252"))["z", "Café"] == 1


@pytest.mark.parametrize(
    ("cells", "option", "values"),
    [
        (["1.200", "950", "12"], "comma", [1200, 950, 12]),
        (["1.200", "950", "12"], "point", [1.2, 950, 12]),
        (["1,500", "2", "3"], "point", [1500, 2, 3]),
        (["1.200", "2.000.000", "12"], "auto", [1200, 2e6, 12]),
        (["1.200,5", "3.400", "12"], "auto", [1200.5, 3400, 12]),
        (["1,500", "4,5", "2"], "auto", [1.5, 4.5, 2]),
        (["3.125", "4.5", "2"], "auto", [3.125, 4.5, 2]),
    ],
)
def test_decimal_and_thousands_marks(cells, option, values):
    content = format_table(";", rows=[(f"u{n}", "x", cell) for n, cell in enumerate(cells)])
    assert list(read_ratings(content, decimal=option, scale="0..2000000").values()) == pytest.approx(values)


def test_every_row_is_accounted_for():
    extra = ",,\n9,b,four\n9,c,3,5\n,d,3\n8,b,0.5\n8,b,5\n6,b,-1\n6,c,\n6,d,skip\n"
    command = f"preprocess --ratings {write_file('r.csv', format_table() + extra)} --missing -1,skip --skip-broken-rows"
    notes = run_cli(command).stderr
    for fragment in (
        "dropped 7 of 14 rows",
        "3 broken",
        "1 empty",
        "3 not rated",
        "line 8",
        "Dropped 1",
        "Read 6 ratings",
    ):
        assert fragment in notes
    assert "by 5 users of 3 items" in notes


def test_a_multiline_review_is_not_an_unclosed_quote():
    review = '"Good, long,\nbut, in the end, dull, too"'
    assert (
        read_ratings(format_table(header=("user", "item", "rating", "review"), rows=[(*row, review) for row in ROWS]))
        == EXPECTED
    )


@pytest.mark.parametrize("entity", ["user", "item"])
def test_unknown_ids_need_allow_unseen(entity):
    ratings, _ = write_frames()
    ratings[::5].assign(**{entity: "new " + ratings[entity]}).to_csv("test.csv", index=False)
    run_cli("train --ratings ratings.csv --model baseline --out m")
    for command in ("baseline --ratings ratings.csv --test test.csv", "predict m --pairs test.csv"):
        assert f"have a known {entity}" in get_cli_error(command, 3)
        run_cli(f"{command} --allow-unseen")
