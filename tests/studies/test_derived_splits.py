"""Studies whose splits are derived from the authors' files, and the options `fold_in` and `cold_items` behind them."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
import yaml
from scipy import sparse
from support import SMALL_DEMO_FLAGS, get_cli_error, make_frames, make_zip, run_cli, run_cli_json, write_file

import recsys_core
from recsys_core.config.loading import read_config
from recsys_core.datasets.archives import ARCHIVES, Archive
from recsys_core.storage.files import compute_file_sha256

RATINGS = make_frames(users=90, items=40, ratings=1800)[0]
EVENTS = RATINGS[["user", "item"]]
EASE = {"model": "ease", "ridge": 20}
HELD_OUT_USERS = {"seed": 3, "min_events": 5, "validation_users": 10, "test_users": 30, "target_share": 0.3}
pytestmark = pytest.mark.usefixtures("disable_plots")


def make_study(split, **dataset):
    return {
        "title": "T",
        "metric": "recall@5",
        "datasets": [{"name": "toy", "title": "Toy", "splits": [split], **dataset}],
        "experiments": [{"name": "all", "title": "All", "runs": [EASE]}],
        "published": [{"run": EASE, "recall": 0.5}],
    }


def get_plan_messages(study, dataset):
    write_file("study.yaml", yaml.safe_dump({"study": study}))
    return run_cli(f"reproduce study.yaml --dataset {dataset} --dry-run").stderr


def pin_contents(study, directory):
    """Copies the fingerprints that a dry run prints into `study`."""
    fingerprints = re.findall(r"has the content (\w{16})", get_plan_messages(study, directory))
    splits = [split for dataset in study["datasets"] for split in dataset["splits"]]
    for split, fingerprint in zip(splits, fingerprints, strict=True):
        split["content"] = fingerprint


def test_an_exported_split_of_held_out_users_gives_the_same_metrics_with_fold_in():
    EVENTS.to_csv("events.csv", index=False)
    run_cli("split --events events.csv --split held-out-users --out parts")
    files = "--events parts/train.csv --test parts/test.csv"
    (expected,) = run_cli_json("compare --events events.csv --split held-out-users --models ease")[:1]
    (actual,) = run_cli_json(f"compare {files} --fold-in parts/history.csv --models ease")[:1]
    assert actual["ndcg"] == pytest.approx(expected["ndcg"])
    assert actual["cold_user_share"] == 0
    assert "Both the training and the test data" in get_cli_error(f"compare {files} --fold-in parts/test.csv", 3)
    assert "Give that with --test" in get_cli_error("compare --events events.csv --fold-in parts/history.csv", 2)
    rating_files = "--test parts/test.csv --fold-in parts/history.csv"
    assert "--events alone" in get_cli_error(f"compare {SMALL_DEMO_FLAGS} {rating_files}", 2)


def test_held_out_users_come_from_an_archive_by_its_name_its_path_or_its_directory(monkeypatch):
    content = RATINGS.to_csv(index=False)
    archive = Path(write_file("data/ml-1m.zip", make_zip({"ml-1m/ratings.csv": content})))
    monkeypatch.setitem(ARCHIVES, "ml-1m", Archive(archive.stat().st_size, compute_file_sha256(archive)))
    study = make_study({"ratings": "ml-1m/ratings.csv", "held_out_users": HELD_OUT_USERS}, archive="ml-1m")
    pin_contents(study, "ml-1m")
    write_file("copies/renamed/ratings.csv", RATINGS[::-1].to_csv(index=False))
    for location in ("ml-1m", archive, "copies/renamed", "copies"):
        assert "This is Toy, by its pairs" in get_plan_messages(study, location)

    tables = {path.stem: pd.read_parquet(path) for path in Path("data/studies").glob("*/*.parquet")}
    assert [tables[role].user.nunique() for role in ("events", "fold_in", "test")] == [50, 30, 30]
    expected = recsys_core.evaluate(**tables, **EASE, top_n=5).recall[0]
    assert list(recsys_core.reproduce(study, dataset="ml-1m").tables["published"].measured) == [expected]


def test_an_ordered_dataset_is_recognised_only_in_its_order():
    sequences = [[user, *items] for user, items in EVENTS.groupby("user").item]
    write_file("original/lists.txt", "".join(" ".join(line) + "\n" for line in sequences))
    sequences[0][1:3] = sequences[0][2:0:-1]
    write_file("swapped/lists.txt", "".join(" ".join(line) + "\n" for line in sequences))
    study = make_study({"events": "lists.txt", "last_event": True}, reading={"layout": "lists"}, ordered=True)
    pin_contents(study, "original")
    assert "This is Toy, by its pairs" in get_plan_messages(study, "original")
    assert "this is not the published Toy" in get_plan_messages(study, "swapped")

    study["other_data"] = {"split": "last"}
    assert list(recsys_core.reproduce(study, RATINGS).rows.split) == ["last"]
    assert list(recsys_core.reproduce(study, RATINGS, split="user").rows.split) == ["user"]


def test_a_variant_shares_the_quoted_values_and_has_no_newcomer():
    is_test = np.arange(len(EVENTS)) % 5 == 0
    write_file("files/history.csv", EVENTS[~is_test].to_csv(index=False))
    write_file("files/future.csv", EVENTS[is_test].to_csv(index=False))
    files = {"events": "history.csv", "test": "future.csv"}
    study = make_study(dict(files)) | {"newcomer": "popularity"}
    folds = [files | {"user_fold": {"folds": 2, "index": index}} for index in range(2)]
    study["datasets"].append({"name": "folds", "title": "Folds", "variant_of": "toy", "splits": folds})
    study["experiments"].append({"name": "folds", "title": "Folds", "data": "folds", "runs": [EASE]})
    study["published"] += [{"quoted": "Weak", "recall": 0.01}, {"data": "folds", "run": EASE, "recall": 0.9}]
    study["claims"] = [{"text": "T", "data": "folds", "better": EASE, "quoted": ["Weak"]}]
    pin_contents(study, "files")

    findings = recsys_core.reproduce(study, dataset="files")
    cells = findings.tables["published"]
    assert list(cells.data + ": " + cells.model) == ["Toy: EASE", "Toy: Weak", "Toy: Popularity (new)", "Folds: EASE"]
    assert cells.gap[2] == pytest.approx(cells.measured[2] - 0.9)
    assert list(findings.tables["claims"].other_error) == [0.01]


def test_counted_lists_and_a_feature_matrix_give_the_whole_catalogue():
    rng, catalogues = np.random.default_rng(0), []

    class Spy:
        def fit(self, data):
            catalogues.append(list(data.item_ids))

        def scores(self, users):
            return np.zeros((len(users), len(catalogues[-1])))

    choices = np.array([rng.permutation(20)[:6] for _ in range(30)])
    for name, columns in (("train", choices[:, :4]), ("test", choices[:, 4:])):
        write_file(f"files/{name}.dat", "".join(f"{len(row)} {' '.join(map(str, row))}\n" for row in columns))
    words = rng.random((23, 9)) * (rng.random((23, 9)) < 0.5)
    words[-1] = 0
    scipy.io.savemat("files/words.mat", {"X": words})
    split = {"events": "train.dat", "test": "test.dat", "counted_lists": True, "feature_matrix": "X"}
    study = make_study(
        split | {"features": {"name": "words.mat", "converted": "words.npz"}}, reading={"cold_items": True}
    )
    pin_contents(study, "files")
    recsys_core.reproduce(study | {"newcomer": Spy}, dataset="files")
    assert catalogues == [list(map(str, range(23)))]

    for matrix, message in ((words, "This is Toy, by its pairs"), (words**2, "this is not the published Toy")):
        sparse.save_npz("files/words.npz", sparse.csr_array(matrix))
        assert message in get_plan_messages(study, "files")


@pytest.mark.parametrize(
    ("name", "dataset_name", "model"),
    [("sequential", "toys", "markov"), ("basket", "tafeng", "frequency"), ("citeulike", "t", "item-knn-cbf")],
)
def test_a_cheap_row_of_each_study_matches_on_its_published_files(real_data, name, dataset_name, model):
    study = read_config(name).study.model_dump(mode="json", exclude_defaults=True, exclude={"newcomer", "claims"})
    study["datasets"] = [dataset for dataset in study["datasets"] if dataset["name"] == dataset_name]
    entries = [entry for entry in study["published"] if entry["data"] == dataset_name]
    study["published"] = [next(entry for entry in entries if model in str(entry.get("run", {}).get("model")))]
    study["experiments"] = [{"name": "row", "title": "Row", "runs": [study["published"][0]["run"]]}]
    findings = recsys_core.reproduce(study, dataset=real_data / "published" / name, include_seen=name == "basket")
    assert list(findings.tables["published"].verdict) == ["matches" if name == "basket" else "matches to the digit"]
