"""The latency of one user's recommendations from Python, and the cost of reasons in an export. All data is synthetic.

`make bench` prints these rows last. Alone: python -m benchmarks.serving.latency PEERS_PYTHON [PATTERN]
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from tabulate import tabulate

import recsys_core
from benchmarks.common.hyperparameters import NEIGHBOUR_COUNT
from benchmarks.common.measurement import measure_latency_ms, time_call
from recsys_core.datasets.synthetic import generate_dataset
from recsys_core.models.common.user_rows import replace_user_fields
from recsys_core.storage.permissions import AccessPolicy
from ursim.main import main as run_ursim

FACTORS, HISTORY_LENGTH = 64, 20
FEW_USERS, MANY_USERS, ITEM_COUNT = 1000, 1_000_000, 5000
# user-knn and user-lists are omitted, because their models grow with the number of users.
MODELS = {
    "default file": {},
    **{name: {"model": name} for name in ("baseline-sui", "knn-baseline", "knn-content-sui", "item-knn", "svd")},
    **{name: {"model": name} for name in ("svdpp", "bayes", "ease", "rp3beta")},
    **{name: {"model": name, "vectors": 8} for name in ("gf-cf", "chebycf")},
    "item-lists": {"model": "item-lists", "k": NEIGHBOUR_COUNT},
    "ials": {"model": "ials", "factors": FACTORS},
}
MODELS_WITH_REASONS = ("default file", "bayes", "knn-content-sui", "ease", "ials")


def generate_frames(users, items, ratings):
    dataset = generate_dataset(users, items, ratings, 32)
    frame = pd.DataFrame(
        {"user": dataset.ratings.get_row_indices(), "item": dataset.ratings.indices, "rating": dataset.ratings.data}
    )
    return frame, pd.DataFrame(dataset.features.dense, columns=dataset.features.names).rename_axis("item").reset_index()


def repeat_users(ratings):
    offsets = range(0, MANY_USERS, FEW_USERS)
    return pd.concat([ratings.assign(user=ratings.user + offset) for offset in offsets], ignore_index=True)


def with_many_users(model):
    """The same model with its users repeated, so that nothing differs but their number."""
    trained_model = model._model
    rows = np.append(np.resize(np.arange(FEW_USERS), MANY_USERS), FEW_USERS)
    models = {name: getattr(trained_model, name) for name in ("model", "ranking_model")}
    models = {name: part and part.select_users(rows, FEW_USERS + 1) for name, part in models.items()}
    users = [*map(str, range(MANY_USERS)), ""]
    enlarged = replace_user_fields(
        trained_model, users=users, histories=trained_model.histories.select_users(rows), **models
    )
    return recsys_core.Recommender(enlarged, AccessPolicy.from_inputs([]))


def measure_latencies(model, histories):
    users = list(range(len(histories)))
    return [
        measure_latency_ms(model.best, users),
        measure_latency_ms(lambda history: model.best(history=history), histories),
        measure_latency_ms(model.recommend, users[::5]),
        measure_latency_ms(lambda history: model.recommend(history=history), histories[::5]),
    ]


def format_row(name, first_latencies, second_latencies):
    return [name, *(f"{first:.3g} / {second:.3g}" for first, second in zip(first_latencies, second_latencies))]


def iter_latency_rows(names):
    ratings, features = generate_frames(FEW_USERS, ITEM_COUNT, HISTORY_LENGTH * FEW_USERS)
    histories = list_histories(ratings)
    for name in names:
        model = recsys_core.train(ratings, features, **MODELS[name])
        # A graph filter stores the full interaction graph, so it must be fitted on all the users.
        is_graph = name in ("gf-cf", "chebycf")
        large_model = recsys_core.train(repeat_users(ratings), **MODELS[name]) if is_graph else with_many_users(model)
        yield format_row(name, measure_latencies(model, histories[:50]), measure_latencies(large_model, histories[:50]))


def list_histories(ratings):
    return [dict(zip(rows["item"].tolist(), rows.rating.tolist())) for _, rows in ratings.groupby("user")][:200]


def iter_peer_rows(names, peer_python, directory):
    """On MovieLens 1M's shape, where each item has enough users to fill its list."""
    ratings, _ = generate_frames(6000, 3700, 1_000_000)
    np.savez(directory / "pairs.npz", users=ratings.user, items=ratings["item"])
    histories = [list(history) for history in list_histories(ratings)]
    for name in names:
        ursim_latencies = measure_latencies(
            recsys_core.train(events=ratings[["user", "item"]], **MODELS[name]), histories
        )
        job = [peer_python, "-m", "benchmarks.serving.latency_peer", name, directory / "pairs.npz"]
        peer_latencies = json.loads(subprocess.check_output(job).splitlines()[-1])
        yield format_row(name, ursim_latencies, 2 * peer_latencies)


def iter_reason_rows(names, directory):
    """Loading the file, recommending for every user and writing CSV, without the start of Python."""
    ratings, features = generate_frames(6000, 3700, 1_000_000)
    export = [
        "recommend",
        str(directory / "m.ursim"),
        "--all-users",
        "--threads",
        "1",
        "--out",
        str(directory / "l.csv"),
    ]

    def time_export(*flags):
        return time_call(
            lambda: run_ursim([*export, "--force", *flags], standalone_mode=False), clock=time.process_time
        )[0]

    for name in names:
        recsys_core.train(ratings, features, **MODELS[name]).save(directory / "m.ursim")
        # Load the kernels before timing.
        run_ursim([*export[:2], "--user", "1", "--reasons", *export[-2:], "--force"], standalone_mode=False)
        plain, with_reasons = time_export(), time_export("--reasons")
        yield [name, f"{plain:.2f}", f"{with_reasons:.2f}", f"{with_reasons / plain:.1f}x"]


def print_tables(peer_python, pattern=""):
    calls = ["best", "best, history", "recommend", "recommend, history"]

    def select_models(job, names):
        return [name for name in names if re.search(pattern, f"{job} {name}")]

    with tempfile.TemporaryDirectory() as directory:
        tables = {
            ("One list, ms at 1,000 / 1,000,000 users", *calls): iter_latency_rows(select_models("one list", MODELS)),
            ("One list, ms of ursim / implicit", *calls): iter_peer_rows(
                select_models("beside implicit", ("ials", "item-lists")), peer_python, Path(directory)
            ),
            ("All lists, CPU seconds", "Plain", "With reasons", "Ratio"): iter_reason_rows(
                select_models("reasons", MODELS_WITH_REASONS), Path(directory)
            ),
        }
        for header, row_iterator in tables.items():
            if rows := list(row_iterator):
                print("", tabulate(rows, header, "github", disable_numparse=True), sep="\n", flush=True)


if __name__ == "__main__":
    print_tables(*sys.argv[1:])
