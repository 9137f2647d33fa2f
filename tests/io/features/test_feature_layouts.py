"""The layouts and column types of item features."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import get_cli_error, load_test_dataset, run_cli, run_cli_json, to_feature_dicts, write_file

RATINGS = "user,item,rating\n" + "".join(
    f"u{u},{item},{(u + n) % 5}\n" for u in range(4) for n, item in enumerate("abcd")
)
VALUES = {"a": {"dark": 0.5, "long": -0.25}, "b": {"long": 1}, "c": {"dark": 0.75}, "d": {}}
LABELS = {"a": {"Action": 1, "Sci Fi": 1}, "b": {"Action": 1}, "c": {"Sci Fi": 1}, "d": {}}


def read_features(*contents, suffix="csv", **options):
    files = [write_file(f"features{n}.{suffix}", content) for n, content in enumerate(contents)]
    dataset = load_test_dataset(ratings=write_file("ratings.csv", RATINGS), features=files, **options)
    return dict(zip(dataset.item_ids, to_feature_dicts(dataset.features)))


@pytest.mark.parametrize(
    "content",
    [
        "item,feature,value\na,dark,0.5\na,long,-0.25\nb,long,1\nc,dark,.75\nz,dark,1\n",
        "Relevance;Tag;Item ID\n0,5;dark;a\n-0,25;long;a\n1;long;b\n0,75;dark;c\n",
        "item,tag,weight\na,dark,0.5\na,long,-0.25\nb,long.,1\nc,\uff44ark,.75\n",
        "a,dark,0.5\na,long,-0.25\nb,long,1\nc,dark,.75\n",
        "item,dark,long\na,0.5,-0.25\nb,0,1\nc,0.75,\n",
        "Catalogue\n\nlong\tid\tdark\ttitle\tnum_votes\n-0.25\ta\t0.5\tA\t9000\n1\tb\tNA\tB\t12\n0\tc\t0.75\tC\t7\n",
    ],
)
def test_numeric_features_in_long_and_wide_layouts(content):
    assert read_features(content) == VALUES


@pytest.mark.parametrize(
    "content",
    [
        "movieId,title,genres\na,A,Action|Sci Fi\nb,B,Action\nc,C,Sci Fi\nd,D,(no genres listed)\n",
        'item,tags\na,"Action, Sci Fi"\nb,action\nc,Sci Fi\nd,\n',
        "item,tags\na,Action|Sci Fi\nb,Action.\nc,Sci\xa0Fi\n",
        'item,tags\na,#Action #Sci Fi\nb,Action;\nc,"Sci Fi,"\n',
        "item;tags\na;Action, Sci Fi\nb;Action\nc;Sci Fi\n",
        "item,tags\na,\"['Action', 'Sci Fi']\"\nb,['Action']\nc,['Sci Fi']\nd,[]\n",
        "item,tag\na,Action\na,Sci Fi\nb,Action\nc,Sci Fi\nc,Sci Fi\n",
        "item,Action,Sci Fi\na,yes,TRUE\nb,x,no\nc,,Y\n",
    ],
)
def test_label_formats(content):
    assert read_features(content) == LABELS


def format_command(ratings, features):
    return f"preprocess --ratings {write_file('r.csv', ratings)} --features {write_file('f.csv', features)}"


def make_npz(**arrays):
    stream = io.BytesIO()
    np.savez(stream, **arrays)
    return stream.getvalue()


def test_embeddings():
    vectors = np.array([[0.5, -0.25], [0, 1], [0.75, 0]])
    assert read_features(make_npz(ids=list("abc"), vectors=vectors, names=["dark", "long"]), suffix="npz") == VALUES
    parquet = pd.DataFrame({"item": list("abc"), "embedding": list(vectors)}).to_parquet()
    assert read_features(parquet, suffix="parquet")["a"] == {"embedding 1": 0.5, "embedding 2": -0.25}


def test_a_pickle_in_an_npz_is_not_opened():
    file = write_file("f.npz", make_npz(ids=np.array(["a"], object), vectors=np.ones((1, 2))))
    assert "not as objects" in get_cli_error(
        f"preprocess --ratings {write_file('r.csv', RATINGS)} --features {file}", 3
    )


@given(
    st.dictionaries(
        st.tuples(st.sampled_from("abcd"), st.sampled_from("wxyz")), st.integers(-8, 8).filter(bool), min_size=2
    )
)
def test_long_and_wide_agree(cells):
    long = pd.DataFrame([(*key, value / 8) for key, value in cells.items()], columns=["item", "feature", "value"])
    expected = {
        item: {name: value / 8 for (row_item, name), value in cells.items() if row_item == item} for item in "abcd"
    }
    assert read_features(long.to_csv(index=False)) == expected
    assert read_features(long.pivot(index="item", columns="feature", values="value").to_csv()) == expected


def test_files_join_by_item():
    assert read_features("item,dark\nb,0.5\n", "item,tags\nd,new\nb,old\n") == {
        "a": {},
        "b": {"dark": 0.5, "old": 1},
        "c": {},
        "d": {"new": 1},
    }


def test_titles_and_counts_do_not_dominate_the_features():
    content = "item,blurb,pages,views,funny\na,A fine one,100,5,1\nb,Not bad,900,6,0\nc,Quite dull,500,7,1\n"
    assert read_features(content) == {"a": {"funny": 1}, "b": {"pages": 1}, "c": {"funny": 1, "pages": 0.5}, "d": {}}
    notes = run_cli("preprocess --ratings ratings.csv --features features0.csv").stderr
    for fragment in ("'blurb' (text that items do not share)", "'views' (an id", "values of 'pages' would dominate"):
        assert fragment in notes
    assert "3 of 4 rated items" in notes
    assert read_features(content, feature_columns="funny")["c"] == {"funny": 1}


def test_many_sparse_tags_stay_sparse():
    tags = "item,tag,value\n" + "".join(f"{'abcde'[n % 5]},t{n},1\n" for n in range(50_000))
    ratings = RATINGS + "".join(f"u0,e{n},3\n" for n in range(5)) + "u1,e,2\n"
    features = load_test_dataset(ratings=write_file("r.csv", ratings), features=write_file("tags.csv", tags)).features
    assert (len(features.names), features.dense) == (50_000, None)
    # Tags that no other item has make nothing similar, so the predictions are the baseline's.
    (content,) = run_cli_json("knn --ratings r.csv --features tags.csv --similarity content-cosine")
    assert content["no_neighbours"] == content["test_ratings"]
    assert content["rmse"] == run_cli_json("baseline --ratings r.csv")[0]["rmse"]


@pytest.mark.parametrize(
    ("content", "fragments"),
    [
        ("item,dark\nx,1\ny,2\n", ["No item", "'x'", "'a'"]),
        ("item,dark\na,1\nb,2\nc,lots\n", ["line 4", "'dark'", "'lots'"]),
        ("item,dark,long\na,1,1\na,2,1\n", ["another row"]),
        ("item,feature,value\na,dark,1\na,dark,2\n", ["line 3", "differs"]),
        ("item,dark\na,1\nb,2\nTotal,3\n", ["line 4", "totals"]),
        ("item,title\na,One\nb,Two\n", ["--titles"]),
    ],
)
def test_errors_name_the_location_and_cause(content, fragments):
    message = get_cli_error(format_command(RATINGS, content), 3)
    assert all(fragment in message for fragment in fragments), message


def test_models_that_need_features_are_skipped_without_them():
    for row in run_cli_json(f"compare --ratings {write_file('r.csv', RATINGS)}"):
        needs_features = row.get("profile", "none") != "none" or row["model"] == "knn-content"
        assert row["status"] == ("skipped" if needs_features else "ok")
    assert "needs item features" in get_cli_error("baseline --ratings r.csv --profile biased", 5)


@pytest.mark.parametrize(
    "prices", [("$0.00", "$500.00", "$1,000.00"), ("0,00 €", "500,00 €", "1.000,00 €"), ("0%", "9.5%", "19%")]
)
def test_formatted_numbers_are_numbers(prices):
    content = "item;price;new;Barcode\n" + "".join(
        f"{item};{price};0;400638133393\n" for item, price in zip("abc", prices)
    )
    assert read_features(content + "d;;1;1\n") == {"a": {}, "b": {"price": 0.5}, "c": {"price": 1}, "d": {"new": 1}}


@pytest.mark.parametrize("option", ["titles", "features"])
def test_titles_under_an_unusual_name(option):
    file = write_file("t.csv", "SKU,Category,Wine\na,Red,Barolo\nb,White,Chablis\nc,Red,Rioja\n")
    assert load_test_dataset(ratings=write_file("r.csv", RATINGS), **{option: file}).titles == [
        "Barolo",
        "Chablis",
        "Rioja",
        "",
    ]


PLOTS = {
    "a": "Pirates sail to an island, where the <b>pirates</b> dig for gold &amp; fight over it",
    "b": "A ship of pirates hunts for gold, and is lost in a storm far out at sea",
    "c": "Two friends fall in love in Paris, and plan a wedding by the sea",
    "d": "A wedding in Paris goes wrong, until love and an old friend put it right",
}


@pytest.mark.parametrize("name", ["description", "Was passiert"])
def test_free_text_becomes_tf_idf_words(name):
    features = read_features(pd.DataFrame({"item": list(PLOTS), name: list(PLOTS.values())}).to_csv(index=False))
    assert set(features["b"]) == {"pirates", "gold", "sea"}
    assert set(features["d"]) == {"wedding", "paris", "love"}
    # Both of a's shared words are in two items, so only the counts tell their weights apart.
    weights = np.array([1 + np.log(2), 1])
    assert [features["a"]["pirates"], features["a"]["gold"]] == pytest.approx(weights / np.linalg.norm(weights))


def test_profile_names_the_words_that_a_user_likes():
    plots = {f"{item}{n}": plot for item, plot in PLOTS.items() for n in range(5)}
    write_file("f.json", pd.DataFrame({"item": list(plots), "plot": list(plots.values())}).to_json(orient="records"))
    lines = [f"{user},{item},{5 if (item < 'c') == (user < 2) else 1}" for user in range(4) for item in plots]
    rows = run_cli_json(
        f"profile --ratings {write_file('r.csv', chr(10).join(lines))} --features f.json --user 0 -n 50"
    )
    opinions = {row["feature"]: row["opinion"] for row in rows}
    assert (opinions["pirates"], opinions["wedding"]) == ("likes", "dislikes")


def test_long_lists_of_names_are_labels_and_not_words():
    cast = "Ann Lee, Bo Chen, Cy Diaz, Di Evans, Ed Fox"
    assert "cast: Bo Chen" in read_features(f'item,cast\na,"{cast}"\nb,"{cast},"\n')["a"]


NUMBERED = "user,{},rating\n" + "".join(f"u{n % 3},{n},{n % 5}\n" for n in range(1, 11))


def format_columns(*columns):
    return "\n".join(",".join(map(str, row)) for row in zip(*columns))


@pytest.mark.parametrize(
    ("content", "key"),
    [
        (format_columns(["size", *range(20, 10, -1)], ["Nummer", *range(1, 11)]), "Nummer"),
        (format_columns(["", *range(10)], ["size", *range(20, 10, -1)], ["Nummer", *range(1, 11)]), "Nummer"),
        (format_columns(["id", *range(101, 111)], ["Werk", *range(1, 11)], ["size", *range(20, 10, -1)]), "Werk"),
        (format_columns(range(20, 10, -1), range(1, 11)), "2"),
    ],
)
def test_the_key_is_inferred_by_name_or_values_and_reported(content, key):
    command = format_command(NUMBERED.format("Werk"), content)
    assert f"joined on '{key}'" in run_cli(command).stderr


@pytest.mark.parametrize(
    "content",
    [
        format_columns(["", *range(10)], ["size", *range(20, 10, -1)]),
        format_columns(["tag_id", *range(1, 41)], ["size", *range(100, 140)]),
        format_columns(["rank", *range(10, 0, -1)], ["Nummer", *range(1, 11)]),
        format_columns(["id", *range(1, 11)], ["book_id", 3, *range(901, 910)], ["size", *range(20, 10, -1)]),
    ],
)
def test_an_ambiguous_key_needs_feature_key(content):
    command = format_command(NUMBERED.format("book_id"), content)
    assert "--feature-key" in get_cli_error(command, 3)
    run_cli(f"{command} --feature-key 1")


def test_recbole_type_suffixes_set_the_feature_type():
    content = "item_id:token\tname:token_seq\tyear:token\tvector:float_seq\na\tOne\t1990\t0.5 1\nb\tTwo\t1990\t1 0\n"
    content += "c\tThree\t1991\t0 0\nd\tFour\t1991\t0 0\n"
    assert read_features(content)["a"] == {"year: 1990": 1, "vector 1": 0.5, "vector 2": 1}
