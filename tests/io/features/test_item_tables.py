"""Item files, encodings and Python objects in their real-world forms."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.io
import scipy.sparse
from support import load_test_dataset, make_run_config, run_cli, to_feature_dicts, to_rating_dict, write_file

import recsys_core
from recsys_core.datasets.loading import load_dataset
from recsys_core.datasets.sources import InMemorySources, locate_sources
from recsys_core.errors import DataError
from recsys_core.io.formats.frames import convert_to_table

ITEM_IDS = list(range(1, 11))
RATINGS = "user,item,rating\n" + "".join(f"u{n % 3},{n},{1 + n % 5}\n" for n in ITEM_IDS)
TITLES = [f"Title {n}" for n in ITEM_IDS]
GENRES = ["Drama", "Comedy"] * 5
REPEATED_IDS = [1, 2, 3, 4, 5] * 2


def format_csv(**columns):
    return pd.DataFrame(columns).to_csv(index=False)


def read_features(content, name="items.csv", **options):
    dataset = load_test_dataset(ratings=write_file("r.csv", RATINGS), features=write_file(name, content), **options)
    return to_feature_dicts(dataset.features)


@pytest.mark.parametrize(
    "content",
    [
        format_csv(id=ITEM_IDS, name=TITLES, genres=GENRES, artist_id=REPEATED_IDS),
        format_csv(id=ITEM_IDS, name=TITLES, genres=GENRES, artist=["Ann", "Bo"] * 5),
        format_csv(id=ITEM_IDS, name=TITLES, genres=GENRES, tracks=ITEM_IDS[::-1]),
        format_csv(id=ITEM_IDS, title=TITLES, genres=GENRES, book=[0, 1] * 5),
        format_csv(id=range(1, 21), book_id=ITEM_IDS[::-1] * 2, genre=GENRES[::-1] * 2),
        format_csv(id=ITEM_IDS, item_id=ITEM_IDS[::-1], genre=GENRES[::-1]),
        format_csv(id=ITEM_IDS, book_id=ITEM_IDS, genre=GENRES),
        format_csv(code=ITEM_IDS, genres=GENRES, players=ITEM_IDS[::-1]),
        format_csv(MAL_ID=ITEM_IDS, Name=TITLES, Genres=GENRES, Members=range(100, 110)),
        format_csv(bgg_id=ITEM_IDS, category=GENRES, users=range(100, 110)),
        format_csv(Position=ITEM_IDS[::-1], Const=ITEM_IDS, Title=TITLES, Genres=GENRES),
        format_csv(id=ITEM_IDS, name=TITLES, genres=GENRES, gender=["M", "F"] * 5, age=REPEATED_IDS),
    ],
)
def test_an_item_file_joins_on_its_item_id(content):
    assert [sorted(set(features) & set(GENRES)) for features in read_features(content)] == [[genre] for genre in GENRES]


@pytest.mark.parametrize(
    ("content", "fragment"),
    [
        (format_csv(id=range(101, 111), name=TITLES, genres=GENRES, artist_id=REPEATED_IDS), "different titles"),
        (format_csv(id=ITEM_IDS, genres=GENRES, artist_id=REPEATED_IDS), "could each be"),
        (format_csv(id=ITEM_IDS, genres=GENRES, artist_id=ITEM_IDS[::-1]), "could each be"),
        (format_csv(id=range(2, 32, 3), genres=GENRES), "only 3 of the 10"),
        (format_csv(code=ITEM_IDS, genres=GENRES, artist_id=REPEATED_IDS), "fewer known items"),
        (format_csv(Id=ITEM_IDS, ProductId=TITLES, genres=GENRES), "could each be"),
        (format_csv(genre_id=ITEM_IDS, genre=TITLES), "labels"),
        (format_csv(id=ITEM_IDS, genre=TITLES), "labels"),
        (format_csv(Rank=ITEM_IDS, Title=TITLES, Genre=GENRES), "looks like a rank"),
        (format_csv(id=ITEM_IDS, gender=["M", "F"] * 5, age=range(20, 30)), "users"),
        (format_csv(user_id=ITEM_IDS, age=range(20, 30), movies=ITEM_IDS), "users"),
        ("".join(f"{n}|{20 + n}|{'MF'[n % 2]}|writer|8571{n}\n" for n in ITEM_IDS), "users"),
    ],
)
def test_a_key_that_may_match_by_chance_needs_feature_key(content, fragment):
    with pytest.raises(DataError, match=f"{fragment}.*--feature-key"):
        read_features(content)


@pytest.mark.parametrize(
    "cell",
    [
        '[{"id": 1, "name": "Drama"}, {"id": 2, "name": "Sci Fi"}]',
        "[{'id': 1, 'name': 'Drama'}, {'id': None, 'name': 'Sci Fi'}]",
        '{Drama,"Sci Fi"}',
        "{'Drama', 'Sci Fi'}",
        "{'Drama': 120, 'Sci Fi': 7}",
        "('Drama', 'Sci Fi')",
        "['Drama'\n 'Sci Fi']",
        "[np.str_('Drama'), np.str_('Sci Fi')]",
        "[['Drama'], ['Sci Fi']]",
        "[Drama, Sci Fi]",
        'c("Drama", "Sci Fi")',
    ],
)
def test_lists_in_cells(cell):
    features = read_features(format_csv(item=[1, 2, 3, 4], genres=[cell, "Drama", "[]", "character(0)"]))
    assert features[:4] == [{"Drama": 1, "Sci Fi": 1}, {"Drama": 1}, {}, {}]


def test_lists_of_records():
    columns = {"item": [1, 2], "genres": [[{"id": 1, "name": "Drama"}], []], "images": [[{"url": "a"}]] * 2}
    assert read_features(pd.DataFrame(columns).to_parquet(), "items.parquet")[:2] == [{"Drama": 1}, {}]


@pytest.mark.parametrize("cell", ["[0.5, -0.25]", "[ 5.0e-01\n -2.5e-01]", "{0.5,-0.25}", "c(0.5, -0.25)"])
def test_vectors_in_cells(cell):
    features = read_features(format_csv(item=[1, 2], vector=[cell, "NA"]))
    assert features[:2] == [{"vector 1": 0.5, "vector 2": -0.25}, {}]


def test_a_vector_that_numpy_shortened_is_refused():
    with pytest.raises(DataError, match="not a number"):
        read_features(format_csv(item=[1, 2], vector=["[0.5 ... 0.25]"] * 2))


def test_a_comma_between_numbers_may_be_a_list():
    content = format_csv(item=ITEM_IDS, themes=["1,2", "2"] * 5)
    with pytest.raises(DataError, match="--decimal comma"):
        read_features(content)
    assert read_features(content, decimal="point")[0] == {"themes: 1": 1, "themes: 2": 1}
    assert read_features(content, decimal="comma")[0] == {"themes": pytest.approx(1.2)}
    assert read_features(format_csv(item=ITEM_IDS, themes=["1,2", "2,3,4"] * 5))[0] == {"themes: 1": 1, "themes: 2": 1}
    assert read_features(format_csv(item=ITEM_IDS, size=["1,5", "0,5"] * 5))[0] == {"size": 1.5}


def test_ids_that_numpy_saved():
    np.savetxt("saved.txt", [[0, 1, 5], [0, 123456789012, 3], [7, 1, 4]])
    np.savetxt("items.txt", [[1, 0.5, 0.25], [123456789012, 0.75, 0]])
    dataset = load_test_dataset(ratings="saved.txt", features="items.txt")
    assert to_rating_dict(dataset) == {("0", "1"): 5, ("0", "123456789012"): 3, ("7", "1"): 4}
    assert dataset.features.get_vector(1).tolist() == [0.75, 0]


@pytest.mark.parametrize("item", ["9.78031E+12", f"{2**60:.18e}"])
def test_rounded_ids_are_refused(item):
    with pytest.raises(DataError, match="rounding"):
        load_test_dataset(ratings=write_file("r.csv", f"user,item,rating\na,{item},3\n"))


@pytest.mark.parametrize("parts", [["a,3.0,1\nb,3,2\nc,3.00,4"], ["a,3.0,1\nb,3,2", "c,3.00,4"], ["a,3,1", "b,3.0,2"]])
def test_all_spellings_of_an_integer_are_one_id(parts):
    files = [write_file(f"parts/{n}.csv", f"user,item,rating\n{part}\n") for n, part in enumerate(parts)]
    assert load_test_dataset(ratings="parts").item_ids == ["3"]
    assert "of 1 item," in run_cli(f"train --model baseline --out m --ratings {' --ratings '.join(files)}").stderr


def read_in_memory(data, **options):
    config = make_run_config(**options)
    sources = locate_sources(config, InMemorySources([convert_to_table(data, "ratings")]))
    return to_rating_dict(load_dataset(sources, config)[0])


MATRIX = np.array([[5, 0, 0, 1], [0, 3, 0, 0]])
EXPECTED = {("0", "0"): 5, ("0", "3"): 1, ("1", "1"): 3}
ROWS = [(0, 0, 5), (0, 3, 1), (1, 1, 3)]


@pytest.mark.parametrize(
    "data",
    [
        np.ma.masked_equal(MATRIX, 0),
        scipy.sparse.bsr_array(MATRIX, blocksize=(2, 2)),
        np.where(MATRIX, MATRIX, np.nan).astype(">f8"),
        np.array(ROWS, ">i4"),
        np.array(ROWS, [("user", ">i4"), ("item", ">i4"), ("rating", ">f4")]),
        tuple(ROWS),
    ],
)
def test_in_memory_objects(data):
    assert read_in_memory(data) == EXPECTED


@pytest.mark.parametrize(
    ("data", "fragment"),
    [
        (scipy.sparse.coo_array(([2, 3], ([0, 0], [1, 1]))), "sum_duplicates"),
        (pl.Series([1, 2]), "not a table"),
        (pa.chunked_array([[1, 2]]), "not a table"),
        (pl.DataFrame({"user": pl.Series([1], dtype=pl.Int128), "item": [1], "rating": [1]}), "ordinary numbers"),
    ],
)
def test_unsupported_objects_are_rejected(data, fragment):
    with pytest.raises(DataError, match=fragment):
        read_in_memory(data)


def test_matrices_with_items_in_their_rows():
    transposed = {"layout": "items-by-users"}
    assert read_in_memory(scipy.sparse.csr_array(MATRIX.T), **transposed) == EXPECTED
    assert read_in_memory(np.ma.masked_equal(MATRIX.T, 0), **transposed) == EXPECTED
    assert read_in_memory(MATRIX.T, missing=0, **transposed) == EXPECTED
    scipy.io.mmwrite(stream := io.BytesIO(), scipy.sparse.coo_array(MATRIX.T))
    dataset = load_test_dataset(ratings=(file := write_file("r.mtx", stream.getvalue())), features=file, **transposed)
    assert to_rating_dict(dataset) == {("1", "1"): 5, ("1", "4"): 1, ("2", "2"): 3}
    assert dataset.features.get_vector(2).tolist() == [1, 0]


def test_a_history_as_a_dict():
    model = recsys_core.train(write_file("r.csv", RATINGS), model="baseline")
    expected = model.recommend(history=pd.DataFrame({"item": [1, 2], "rating": [5, 3]}))
    assert model.recommend(history={1: 5, 2: 3}).equals(expected)
    assert model.recommend(history={"item": 1, "rating": 5}).equals(model.recommend(history={1: 5}))


def read_titles(content):
    return load_test_dataset(ratings=write_file("r.csv", RATINGS), titles=write_file("titles.csv", content)).titles


@pytest.mark.parametrize(
    ("encoding", "titles"),
    [
        ("cp932", ["千と千尋の神隠し", "となりのトトロ", "七人の侍についての話"]),
        ("cp1252", ["Amélie", "Léon", "Les Misérables"]),
        ("cp1252", ["Ocean\u2019s Eleven", "Heat", "Up"]),
    ],
)
def test_encodings(encoding, titles):
    assert read_titles(format_csv(item=[1, 2, 3], title=titles).encode(encoding))[:3] == titles


def test_plain_text_has_no_encoding_to_report():
    assert "(separated by ',')" in run_cli(f"preprocess --ratings {write_file('r.csv', RATINGS)}").stderr


def test_netflixs_titles():
    titles = ["Heat", "Up", "I, Robot", "20,000 Leagues, Again", "300", *TITLES[5:]]
    assert read_titles("".join(f"{n},{'NULL' if n == 2 else 1990 + n},{titles[n - 1]}\n" for n in ITEM_IDS)) == titles


def test_a_readme_is_not_a_part():
    write_file("parts/README.md", "# Ratings\n\nOne part for each day.\n")
    write_file("parts/0.csv", RATINGS)
    assert len(load_test_dataset(ratings="parts").ratings) == 10


@pytest.mark.parametrize("separator", ["::", "\t", ";"])
@pytest.mark.parametrize("unusual_row", ["Fair Game (1995){0}Action", "Heat{0}Toy|Game|Book"])
def test_a_title_containing_a_column_name_is_not_a_header(separator, unusual_row):
    films = [f"Film {n} (1995){separator}Comedy|Drama" for n in range(9)]
    films[5] = unusual_row.format(separator)
    write_file("ml/movies.dat", "".join(f"{n}{separator}{film}\n" for n, film in enumerate(films)))
    write_file("ml/ratings.dat", "".join(f"{n % 4}::{n}::{1 + n % 5}::978300760\n" for n in range(9)))
    assert load_test_dataset(dataset="ml").titles == [film.partition(separator)[0] for film in films]
