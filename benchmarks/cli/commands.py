"""Every command and Python call, on a small and a large input that nothing was tuned to.

The inputs are synthetic and unlike MovieLens: ids are text, a few items and users have most of the ratings, rows are
in order of time, and features are tags. Usage: python -m benchmarks.cli.commands [small] [large]
"""

import sys
import tempfile
from contextlib import chdir

import numpy as np
import pandas as pd

import recsys_core
from benchmarks.cli.scaling import measure_command
from benchmarks.common.measurement import time_call

# Users, items and ratings.
SIZES = {"small": (900, 1500, 20_000), "large": (60_000, 25_000, 2_000_000)}
DATA_FLAGS = "--ratings ratings.csv --features tags.csv"
COMMAND_LINES = [
    f"preprocess {DATA_FLAGS}",
    "split --out split",
    "baseline",
    "knn",
    "profile --user user-7",
    "compare",
    "compare --models item-lists,rp3beta,ials --top-n 10",
    "tune --model knn-baseline --trials 12",
    "audit",
    "results",
    "cache",
    "check svd",
    "train --out model",
    "inspect model",
    "predict model --pairs split/test.csv --out predictions.csv",
    "recommend model --user user-7",
    "recommend model --all-users --out lists.csv",
    "similar model --item item-7",
    "explain model --user user-7 --item item-9",
]


def write_inputs(user_count, item_count, rating_count):
    rng = np.random.default_rng(0)
    users, items = (
        (size * rng.random(rating_count) ** power).astype(int) for size, power in ((user_count, 2), (item_count, 3))
    )
    user_factors, item_factors = rng.normal(size=(user_count, 3)), rng.normal(size=(item_count, 3))
    ratings = 6 + (user_factors[users] * item_factors[items]).sum(axis=1) + rng.normal(size=rating_count)
    frame = pd.DataFrame(
        {"user": users, "item": items, "rating": ratings.round().clip(1, 10), "time": np.arange(rating_count)}
    )
    frame = frame.drop_duplicates(["user", "item"])
    frame = frame.assign(user="user-" + frame.user.astype(str), item="item-" + frame.item.astype(str))
    frame.assign(time=frame.time + 10**9).to_csv("ratings.csv", index=False)
    tags = [
        "|".join(f"tag{n}" for n in {*(40 * factors).astype(int), *rng.integers(2000, size=4)})
        for factors in item_factors
    ]
    pd.DataFrame({"item": [f"item-{n}" for n in range(item_count)], "tags": tags}).to_csv("tags.csv", index=False)


def build_python_calls():
    ratings, tags, model = pd.read_csv("ratings.csv"), pd.read_csv("tags.csv"), recsys_core.load("model")
    history = ratings[ratings.user == "user-7"].assign(user="new")
    return {
        "load": lambda: recsys_core.load("model"),
        "train, knn-content-sui": lambda: recsys_core.train(ratings, tags, model="knn-content-sui"),
        "evaluate, baseline": lambda: recsys_core.evaluate(ratings, model="baseline"),
        "split": lambda: recsys_core.split(ratings),
        "paired_test": lambda: recsys_core.paired_test(ratings, better="svd", worse="baseline"),
        ".predict, a tenth of the pairs": lambda: model.predict(ratings[::10]),
        ".recommend, one user": lambda: model.recommend("user-7"),
        ".recommend, with reasons": lambda: model.recommend("user-7", reasons=True),
        ".recommend, a new user": lambda: model.recommend(history=history),
        ".best": lambda: model.best("user-7"),
        ".similar": lambda: model.similar("item-7"),
        ".explain": lambda: model.explain("user-7", "item-9"),
        ".factors": model.factors,
        ".save": lambda: model.save("copy", force=True),
    }


def print_measurements(size):
    write_inputs(*SIZES[size])
    for line in COMMAND_LINES:
        seconds, memory = measure_command(line)
        print(f"| {size} | `{line}` | {seconds:.2f} | {memory:.1f} |", flush=True)
    for label, call in build_python_calls().items():
        seconds = time_call(call)[0]
        if seconds < 2:  # A first call also loads libraries and kernels.
            seconds = time_call(call)[0]
        print(f"| {size} | Python: {label} | {seconds:.3g} | |", flush=True)


if __name__ == "__main__":
    print("| Input | Run | Seconds | GB |\n|---|---|--:|--:|")
    for size in sys.argv[1:] or SIZES:
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            print_measurements(size)
