"""Files of user features."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import get_cli_error, load_test_dataset, run_cli, run_cli_json, to_feature_dicts, write_file, write_frames

import recsys_core
from recsys_core.datasets import loading

USERS = range(1, 9)
RATINGS = "".join(
    f"{user}\t{item}\t{(user + item) % 5 + 1}\t{880000000 + user * item}\n" for user in USERS for item in (1, 2, 3)
)


def get_user_features(dataset):
    return dict(zip(dataset.user_ids, to_feature_dicts(dataset.user_features)))


def read_user_features(name, content):
    dataset = load_test_dataset(ratings=write_file("ratings.tsv", RATINGS), user_features=write_file(name, content))
    return get_user_features(dataset)


def test_numbers_codes_and_labels_are_read_and_names_are_not():
    lines = [f"P{user},{user},{10 * user},{user % 2 + 7},jazz|{'ab'[user % 2]}\n" for user in (*USERS[:0:-1], 9)]
    features = read_user_features("users.csv", "name,Customer ID,age,occupation,interests\n" + "".join(lines))
    assert features["1"] == {}
    assert features["2"] == {
        "age": pytest.approx(-35 / (2 * np.std(range(20, 100, 10)))),
        "occupation: 7": 1,
        "interests: jazz": 1,
        "interests: a": 1,
    }
    assert features["3"].keys() == {"age", "occupation: 8", "interests: jazz", "interests: b"}


def test_a_missing_number_is_imputed_with_the_mean():
    features = read_user_features("users.csv", "user,born,pays\n1,1950,yes\n2,,no\n3,1990,\n")
    assert [features[user] for user in "123"] == [{"born": -0.5, "pays": 1}, {}, {"born": 0.5}]


def test_a_long_table_and_embeddings():
    assert read_user_features("long.csv", "user,feature,value\n2,a,0.5\n2,b,1\n3,a,1\n")["2"] == {"a": 0.5, "b": 1}
    np.savez("vectors.npz", ids=np.array([3, 2]), vectors=np.eye(2))
    features = get_user_features(load_test_dataset(ratings="ratings.tsv", user_features="vectors.npz"))
    assert features["2"] == {"dimension 2": 1}


@pytest.mark.parametrize(
    ("name", "template", "occupation"),
    [("u.user", "{0}|{1}|{2}|writer{3}|9000{3}\n", "writer0"), ("users.dat", "{0}::{2}::{1}::1{3}::9000{3}\n", "10")],
)
def test_movielens_user_files_are_recognised_and_do_not_change_data_hash(name, template, occupation):
    write_file("ml/u.data", RATINGS)
    run_cli("compare --dataset ml --models baseline --results-dir before")
    content = "".join(template.format(user, 10 * user, "MF"[user % 2], user % 2) for user in USERS)
    write_file(f"ml/{name}", content)
    assert get_user_features(load_test_dataset(dataset="ml"))["8"] == {
        "age": pytest.approx(0.7638, abs=1e-4),
        "gender: M": 1,
        f"occupation: {occupation}": 1,
    }
    assert read_user_features(name, content) == get_user_features(load_test_dataset(dataset="ml"))
    assert load_test_dataset(dataset="ml", dataset_features="none").user_features is None
    (config_path,) = Path("before").glob("*/config.yaml")
    assert run_cli_json(f"compare -c {config_path}")[0]["status"] == "ok"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("movieId,genres\n1,Drama\n2,Drama\n", "seems to be about items"),
        ("id,title,year\n1,Up,2009\n2,Heat,1995\n", "seems to be about items"),
        ("user,item,rating\n1,1,5\n2,1,4\n", "seems to be about items"),
        ("who,age\n1,30\n2,40\n", "no column is named as the user"),
        ("user,age\nann,30\nbob,40\n", "No user in"),
        ("user,name\n1,Ann\n2,Bob\n", "no column can serve as a user feature"),
        ("user,age,height\n1,30,1\n1,31,2\n2,4,3\n", "Give each user one row"),
    ],
)
def test_an_invalid_file_is_rejected_with_the_cause(content, message):
    flags = f"--ratings {write_file('ratings.tsv', RATINGS)} --user-features {write_file('users.csv', content)}"
    assert message in get_cli_error(f"compare {flags} --models baseline", 3)


def test_unused_user_features_are_reported_and_not_stored():
    ratings, _ = write_frames()
    users = pd.DataFrame({"user": ["u1", "u2", "new-user"], "age": [1, 2, 3]})
    users.to_csv("users.csv", index=False)
    notes = run_cli("train --ratings ratings.csv --user-features users.csv --model baseline --out m.ursim").stderr
    assert "No chosen model reads --user-features" in notes
    trained_model = recsys_core.train(ratings, user_features=users, model="baseline")._model
    assert trained_model.histories.user_features is None
    assert not trained_model.has_id("user", "new-user")


def test_the_data_is_read_once_if_only_some_models_use_timestamps(monkeypatch):
    write_frames()
    calls, load = [], loading.load_dataset
    monkeypatch.setattr(loading, "load_dataset", lambda *arguments: calls.append(arguments) or load(*arguments))
    run_cli("compare --ratings ratings.csv --models baseline,bayes --draws 4 --rank 2")
    assert len(calls) == 1
