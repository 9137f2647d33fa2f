"""Studies on published splits. The repository is a directory behind a server on loopback."""

import gzip
import shutil
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from support import (
    ROOT,
    SMALL_DEMO_FLAGS,
    drop_timings,
    get_cli_error,
    make_frames,
    make_zip,
    normalise_whitespace,
    run_cli,
    run_cli_json,
    run_shell,
    write_file,
)

import recsys_core
from recsys_core.datasets import download
from recsys_core.datasets.archives import ARCHIVES, Archive
from recsys_core.storage.files import compute_file_sha256

RATINGS = make_frames(users=90, items=40, ratings=1800)[0][["user", "item", "rating"]]
EVENTS = RATINGS[["user", "item"]]
COMMIT = "c" * 40
CLONE = Path("server/someone/paper", COMMIT)
EASE = {"model": "ease", "ridge": 20}
CLAIM = "study: {title: T, claims: [{text: Better, better: baseline, worse: [{model: knn-means, k: 1}]}]}"
pytestmark = pytest.mark.usefixtures("disable_plots")


class Handler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        self.server.requested_paths.append(self.path)


@pytest.fixture(autouse=True)
def server(working_directory, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=Path("server").absolute())) as server:
        server.requested_paths = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for name in ("GITHUB_RAW_URL", "GROUPLENS_URL"):
            monkeypatch.setattr(download, name, f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr("pooch.core.time.sleep", lambda seconds: None)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.shutdown()


def read_latest_table(name):
    return pd.read_csv(max(Path("results").iterdir(), key=lambda path: path.stat().st_mtime_ns) / f"{name}.csv")


def save_study(study):
    return write_file("study.yaml", yaml.safe_dump({"study": study}))


def commit_file(name, content):
    path = Path(write_file(CLONE / "Data" / name, content))
    return {"name": f"toy/{name}", "path": f"Data/{name}", "git_blob": download.compute_git_blob_id(path)}


def build_fold(n):
    """The second fold lacks a user, so that the two number their users differently."""
    events = EVENTS[EVENTS.user != "u1"] if n else EVENTS
    is_test = np.arange(len(events)) % 5 == n
    return {"events": events[~is_test], "test": events[is_test]}


@pytest.fixture
def study():
    splits = [
        {role: commit_file(f"{n}/{role}.csv", part.to_csv(index=False)) for role, part in build_fold(n).items()}
        for n in (0, 1)
    ]
    measured = np.mean([recsys_core.evaluate(**build_fold(n), **EASE).ndcg[0] for n in (0, 1)])
    return {
        "title": "Toy",
        "source": "Someone 2020",
        "metric": "ndcg@10",
        "newcomer": "rp3beta",
        "datasets": [
            {"name": "toy", "title": "Toy", "repository": "someone/paper", "commit": COMMIT, "splits": splits}
        ],
        "experiments": [{"name": "all", "title": "All", "runs": ["popularity", EASE]}],
        "published": [
            {"run": EASE, "ndcg": round(float(measured), 4)},
            {"run": "popularity", "ndcg": 0.9},
            {"quoted": "Weak", "ndcg": 0.01, "source": "Another 2019"},
            {"quoted": "Strong", "ndcg": 0.95},
        ],
        "claims": [
            {"text": "Beats the weak", "better": EASE, "quoted": ["Weak"]},
            {"text": "Beats both", "better": EASE, "quoted": ["Weak", "Strong"]},
            {"text": "Beats a near copy", "better": EASE, "worse": [EASE | {"ridge": 20.001}]},
        ],
    }


def test_a_git_blob_id_is_gits():
    assert (
        download.compute_git_blob_id(Path(write_file("file", "hello\n"))) == "ce013625030ba8dba906f756967f9e9ca394464a"
    )


def test_files_are_fetched_once_and_each_cell_and_claim_is_judged(study, server):
    text = normalise_whitespace(run_cli(f"reproduce {save_study(study)}").stdout)
    assert "1 of 2 published values match, 1 to the last printed digit. Of 3 claims, 1 holds; 1 does not hold" in text
    assert "RP3beta (new) is ahead of the best published value in 0 of 1 case." in text
    assert "rating" not in text
    cells = read_latest_table("published")
    assert list(cells.verdict) == [
        "matches to the digit",
        "worse than published",
        "quoted",
        "quoted",
        "behind the best",
    ]
    assert list(cells.source[1:3]) == ["Someone 2020", "Another 2019"]
    assert cells.gap[4] == pytest.approx(cells.measured[4] - 0.95)
    assert list(read_latest_table("claims").verdict) == ["holds", "does not hold", "unclear"]
    assert server.requested_paths[0] == f"/someone/paper/{COMMIT}/Data/0/events.csv"
    (directory,) = Path("results").iterdir()
    assert list(recsys_core.reproduce(directory).tables["published"].verdict) == list(cells.verdict)
    assert len(server.requested_paths) == 4


def test_a_users_splits_count_as_one_user_whatever_their_index_in_each_file(study):
    """The same fold twice, once with a further user who sorts first, is hardly more evidence than the fold once."""
    first = study["datasets"][0]["splits"][0]
    shifted = pd.concat([pd.DataFrame({"user": ["a"], "item": ["i1"]}), build_fold(0)["events"]])
    widths = []
    for splits in ([first], [first, first | {"events": commit_file("shifted.csv", shifted.to_csv(index=False))}]):
        study["datasets"][0]["splits"] = splits
        claim = recsys_core.reproduce(study).tables["claims"].iloc[0]
        widths.append(claim.high - claim.low)
    assert widths[1] == pytest.approx(widths[0], rel=0.05)


@pytest.mark.parametrize(("content", "cause"), [(b"<html>", "checksum differs"), (None, "answered 404")])
def test_a_file_that_is_not_the_pinned_one_is_not_kept(study, content, cause):
    path = CLONE / "Data/0/events.csv"
    path.write_bytes(content) if content else path.unlink()
    message = get_cli_error(f"reproduce {save_study(study)}", 4)
    assert cause in message
    assert "as --dataset" in message
    assert not [path for path in Path("data").rglob("*") if path.is_file()]


def test_a_copy_is_known_by_its_pairs_and_not_by_its_bytes_or_path(study, server):
    for n in (0, 1):
        for role, part in build_fold(n).items():
            write_file(
                f"copies/toy/{n}/{role}.csv.gz", gzip.compress(part[::-1].to_csv(index=False, sep="\t").encode())
            )
    message = run_cli(f"reproduce {save_study(study)} --dataset copies --dry-run").stderr
    assert "No published value will be scored: this is not the published Toy" in message
    for n, split in enumerate(study["datasets"][0]["splits"], 1):
        split["content"] = message.partition(f"split {n} has the content ")[2][:16]
    shutil.copytree("copies/toy", "renamed")
    for directory in ("copies", "renamed", CLONE):
        assert (
            "This is Toy, by its pairs. 2 of 2"
            in run_cli(f"reproduce {save_study(study)} --dataset {directory} --dry-run").stderr
        )
    assert (
        "will be scored: this is not"
        in run_cli(f"reproduce study.yaml --dataset {CLONE} --min-ratings 12 --dry-run").stderr
    )
    write_file("copies/toy/0/test.csv", build_fold(0)["test"][1:].to_csv(index=False))
    assert "Published beside" not in run_cli("reproduce study.yaml --dataset copies").stdout
    assert list(read_latest_table("claims").verdict) == ["not tested", "not tested", "unclear"]
    assert not server.requested_paths


def test_a_dataset_without_its_files_is_left_out_and_other_data_takes_every_part(study):
    other = {"name": "other", "title": "Other", "splits": [{"events": "other/a.csv", "test": "other/b.csv"}]}
    study["datasets"].append(other)
    study["claims"] = [study["claims"][2], study["claims"][2] | {"data": "other"}]
    assert (
        "Left out, for lack of their files: Other" in run_cli(f"reproduce {save_study(study)} --dataset {CLONE}").stdout
    )
    assert len(read_latest_table("claims")) == 1
    assert "All, but run on demo" in run_cli(f"reproduce study.yaml {SMALL_DEMO_FLAGS} --repeats 1").stdout
    assert len(read_latest_table("claims")) == 2
    assert "names no repository for Other" in get_cli_error("reproduce study.yaml", 2)


def test_values_at_other_cutoffs_and_unpublished_runs_are_in_the_published_table(study):
    recalls = {
        (model, top_n): np.mean(
            [recsys_core.evaluate(**build_fold(n), **params, top_n=top_n).recall[0] for n in (0, 1)]
        )
        for model, params in (("ease", EASE), ("popularity", {"model": "popularity"}))
        for top_n in (3, 10)
    }
    study["claims"] = [{"text": "T", "better": EASE, "quoted": ["Other"]}]
    study["published"] = [
        {"run": EASE, "label": "Ours", "recall@3": round(float(recalls["ease", 3]), 4), "recall": 0.99},
        {"quoted": "Other", "ndcg@10": 0.01, "ndcg@3": 0.99},
        {"run": "popularity", "note": "It is added."},
    ]
    text = normalise_whitespace(run_cli(f"reproduce {save_study(study)}").stdout)
    assert "Ours Recall@3" in text
    assert "Popularity on Toy: It is added." in text
    assert "The claim holds." in text  # Only the quoted value at the study's cutoff counts.
    cells = read_latest_table("published")
    verdicts = cells.set_index(["model", "metric", "top_n"]).verdict.to_dict()
    assert verdicts["Ours", "recall", 3] == "matches to the digit"
    assert verdicts["Ours", "recall", 10] == "worse than published"
    assert [verdicts["RP3beta (new)", "ndcg", top_n] for top_n in (3, 10)] == ["behind the best", "ahead of the best"]
    added = cells.query("verdict == 'not published' and metric == 'recall'")
    assert list(added.measured) == pytest.approx([recalls["popularity", 3], recalls["popularity", 10]])
    (directory,) = Path("results").iterdir()
    assert list(recsys_core.reproduce(directory).tables["published"].verdict) == list(cells.verdict)


def test_without_arguments_the_studies_are_listed():
    rows = run_cli_json("reproduce")
    assert {"paper", "graph", "vae"} <= {row["study"] for row in rows}
    assert all(row["data_size"] and row["running_time"] for row in rows)
    assert "10M pairs" in run_cli("reproduce").stdout
    assert not Path("results").exists()
    assert "Memory needed" in run_cli(f"reproduce {SMALL_DEMO_FLAGS} --dry-run").stdout


def save_study_of_one_dataset(dataset):
    experiment = {"name": "only", "title": "Only", "data": dataset["name"], "runs": ["baseline"]}
    return save_study({"title": "T", "datasets": [dataset], "experiments": [experiment]})


def save_study_of_matlab_masks(content, test_mask="B"):
    split = {"ratings": commit_file("all.mat", content), "masks": {"ratings": "M", "training": "A", "test": test_mask}}
    dataset = {"name": "masks", "title": "Masks", "repository": "someone/paper", "commit": COMMIT, "splits": [split]}
    return save_study_of_one_dataset(dataset)


def test_a_split_is_cut_from_an_archives_rows(monkeypatch):
    archive = Path(write_file("server/ml-1m.zip", make_zip({"ml-1m/ratings.csv": RATINGS.to_csv(index=False)})))
    monkeypatch.setitem(ARCHIVES, "ml-1m", Archive(archive.stat().st_size, compute_file_sha256(archive)))
    split = {"ratings": "ml-1m/ratings.csv", "shuffle": {"seed": 7, "test_share": 0.1}}
    study = save_study_of_one_dataset({"name": "rows", "title": "Rows", "archive": "ml-1m", "splits": [split]})
    (row,) = run_cli_json(f"reproduce {study}")

    order = np.arange(len(RATINGS))
    np.random.RandomState(7).shuffle(order)
    test = RATINGS.iloc[order[: len(order) // 10]]
    assert row["rmse"] == recsys_core.evaluate(RATINGS.drop(test.index), test=test, model="baseline").rmse[0]


def test_a_split_is_cut_from_matlab_masks():
    h5py = pytest.importorskip("h5py")
    dense = RATINGS.pivot(index="user", columns="item", values="rating").fillna(0).to_numpy()
    test_mask = np.random.default_rng(0).random(dense.shape) < 0.2
    with h5py.File("made.mat", "w") as stored:
        stored.update({"M": dense.T, "A": ((dense > 0) & ~test_mask).T, "B": ((dense > 0) & test_mask).T})
    content = Path("made.mat").read_bytes()
    (row,) = run_cli_json(f"reproduce {save_study_of_matlab_masks(content)}")

    users, items = np.nonzero(dense)
    cells = pd.DataFrame({"user": users, "item": items, "rating": dense[users, items]})
    is_test = test_mask[users, items]
    assert row["rmse"] == recsys_core.evaluate(cells[~is_test], test=cells[is_test], model="baseline").rmse[0]
    assert "is not a MATLAB 7.3 file with" in get_cli_error(f"reproduce {save_study_of_matlab_masks(content, 'C')}", 3)


def test_without_h5py_a_matlab_file_names_the_missing_library(monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    assert "needs h5py" in get_cli_error(f"reproduce {save_study_of_matlab_masks(b'MATLAB 7.3')}", 4)


@pytest.mark.parametrize(
    ("part", "expected_text"),
    [
        ("datasets: [{name: a, title: A, splits: [{events: ../x, test: y}]}]", "name"),
        ("datasets: [{name: a, title: A, splits: [{events: x}]}]", "exactly one of test, shuffle, masks"),
        ("datasets: [{name: a, title: A, repository: a/b, splits: [{events: x, test: y}]}]", "needs its commit"),
        ("datasets: [{name: a, title: A, reading: {ratings: z}, splits: [{events: x, test: y}]}]", "reading takes"),
        ("datasets: [{name: a, title: A, variant_of: a, splits: [{events: x, test: y}]}]", "variant_of must name"),
        (
            "datasets: [{name: a, title: A, splits: [{events: x, last_event: yes, counted_lists: yes}]}]",
            "events and test",
        ),
        ("datasets: [{name: a, title: A, splits: [{events: x, test: y, user_fold: {folds: 2, index: 2}}]}]", "from 0"),
        ("datasets: [{name: a, title: A, splits: [{events: x, test: y, feature_matrix: X}]}]", "needs the file"),
        ("published: [{run: svd, rmse@10: 0.9}]", "'rmse' is no ranking metric"),
        ("claims: [{text: T, better: svd, worse: [baseline], data: a}]", "is named 'a'"),
        ("claims: [{text: T, better: svd, quoted: [NeuMF]}]", "has no published rmse"),
        ("claims: [{text: T, better: svd}]", "needs worse or quoted"),
        ("published: [{rmse: 0.9}]", "either run or quoted"),
        ("readings: [{text: T, settings: {test_size: 0.5}}]", "the models' settings"),
    ],
)
def test_a_faulty_study_is_refused_with_its_line(part, expected_text):
    message = get_cli_error(f"reproduce {write_file('s.yaml', f'study: {{title: T, {part}}}')}", 2)
    assert expected_text in message
    assert "s.yaml, line 1" in message


@pytest.mark.parametrize(
    ("options", "splits"), [("", 20), ("--repeats 2", 2), ("--split time", 1), ("-c tuned.yaml", 1)]
)
def test_a_small_random_split_is_repeated_unless_that_would_leak(options, splits):
    write_file("tuned.yaml", "models: [{model: baseline, lambda_user: 3}]")
    assert {
        row["splits"] for row in run_cli_json(f"reproduce {write_file('s.yaml', CLAIM)} {SMALL_DEMO_FLAGS} {options}")
    } == {splits}
    directory = next(Path("results").iterdir())
    assert drop_timings(run_cli_json(f"reproduce -c {directory}")) == drop_timings(
        run_cli_json(f"reproduce s.yaml {SMALL_DEMO_FLAGS} {options}")
    )


def test_each_split_seeds_the_model_anew():
    seeds = []

    class Spy:
        def fit(self, data):
            seeds.append(data.seed)

        def predict(self, users, items):
            return np.full(len(users), 3.0)

    recsys_core.reproduce(
        {"title": "T", "claims": [{"text": "T", "better": "baseline", "worse": [Spy]}]}, RATINGS, seed=4, repeats=3
    )
    assert seeds == [4, 5, 6]


def test_the_studys_threshold_decides_what_is_too_small():
    study = yaml.safe_load(CLAIM)["study"]
    findings = [recsys_core.reproduce(study | {"least_gain_percent": min_percent}, RATINGS) for min_percent in (1, 50)]
    assert [finding.summary for finding in findings] == [
        "The claim holds.",
        "The claim holds, but is too small to matter.",
    ]


def test_each_verdict_and_value_is_shown_under_each_reading():
    RATINGS.to_csv("ratings.csv", index=False)
    content = run_cli_json("preprocess --ratings ratings.csv")[0]["content"]
    default_row, sparse = run_cli_json("compare --models item-knn --model-size 40,1 --repeats 2")
    study = {
        "title": "T",
        "official": {"dataset": "mine", "content": content},
        "published": [{"run": {"model": "item-knn", "model_size": 40}, "rmse": sparse["rmse"]}],
        "tolerance": 1e-6,
        "claims": [
            {
                "text": "Sizes",
                "better": {"model": "item-knn", "model_size": 40},
                "worse": [{"model": "item-knn", "model_size": 1}],
            },
            {"text": "Models", "better": "item-knn", "worse": [{"model": "knn-means", "k": 1}]},
        ],
        "readings": [{"text": "One neighbour", "settings": {"model_size": 1}, "found_by_search": True}],
    }
    text = normalise_whitespace(run_cli(f"reproduce {save_study(study)} --repeats 2").stdout)
    assert "0 of 1 published values match." in text
    assert "Under reading A, which was found by search, 1 of 1 values match" in text
    assert "A: 1 of 1 values match (1 of them resting on fallbacks). One neighbour. It was found by a search" in text
    assert list(read_latest_table("readings-figures").measured) == pytest.approx([default_row["rmse"], sparse["rmse"]])
    gains = read_latest_table("readings").pivot(index="claim", columns="reading", values="gain")
    assert gains["A"][1] == gains["As printed"][1]  # The setting that a claim is about stays.
    assert gains["A"][2] != gains["As printed"][2]


def test_the_recipe_makes_both_small_sets():
    movies = (1, 158, 159)
    ratings = "".join(f"{user}::{movie}::{1 + user % 5}::9\n" for user in range(1, 9) for movie in movies)
    genome = "".join(f"{movie},{tag},{tag / 10}\n" for movie in movies for tag in range(1, 8))
    members = {
        "genome-scores.csv": f"movieId,tagId,relevance\n{genome}",
        "genome-tags.csv": "tagId,tag\n" + "".join(f"{tag},tag {tag}\n" for tag in range(1, 8)),
        "movies.csv": "movieId,title,genres\n" + "".join(f"{movie},Film {movie},Drama\n" for movie in movies),
    }
    write_file("1m.zip", make_zip({"ml-1m/ratings.dat": ratings}))
    write_file("20m.zip", make_zip({f"ml-20m/{name}": text for name, text in members.items()}))
    run_shell(f"python {ROOT}/examples/genome_subsets.py 1m.zip 20m.zip made")
    assert [
        run_cli_json(f"preprocess --dataset made/{name}")[0]["ratings"] for name in ("ml-1m-tags", "dense-genome")
    ] == [24, 16]
    assert set(pd.read_csv("made/ml-1m-tags/genome-scores.csv").tagId) == {3, 4, 5, 6, 7}
