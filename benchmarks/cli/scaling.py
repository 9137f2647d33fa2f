"""Times commands on synthetic data: start-up, compilation, skewed and huge shapes, Ctrl-C and Dask workers."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common.measurement import measure_process, time_call
from recsys_core.datasets.synthetic import generate_dataset


def build_command(line):
    """An empty `line` gives the reference for start-up time, which only imports libraries."""
    return [sys.executable, *(["-m", "ursim", *line.split()] if line else ["-c", "import pandas, numba"])]


def measure_command(line, repeats=1, **subprocess_options):
    """The median seconds of the whole process, and its peak memory in GB."""
    runs = [measure_process(build_command(line), **subprocess_options) for _ in range(repeats)]
    return np.median([run["seconds"] for run in runs]), runs[-1]["memory"] / 1e9


def print_measurement(label, line, repeats=1):
    seconds, memory = measure_command(line, repeats)
    print(f"| {label} | {seconds:.2f} | {memory:.1f} |", flush=True)


def format_demo_flags(users, items, ratings, features):
    return f"--demo-users {users} --demo-items {items} --demo-ratings {ratings} --demo-features {features}"


def measure_start_up():
    measure_command("compare")
    for label, line in (("import pandas, numba", ""), ("--help", "--help"), ("cached compare", "compare")):
        print_measurement(label, line, 15)


def measure_compilation():
    """The time of each command with an empty kernel cache, minus its time with a full one."""
    Path("tags.csv").write_text("item,tags\n" + "".join(f"{n},t{n % 40}\n" for n in range(1, 600)))
    lines = ["compare", "compare --features tags.csv --models bayes,item-knn,knn-content-sui --top-n 5"]
    for line in [*lines, "profile --user 1", "train --model svdpp --out m", "recommend m --user 1"]:
        line += "" if "recommend" in line else " --cache-size 0"
        environment = os.environ | {"NUMBA_CACHE_DIR": str(Path("kernels").absolute())}
        cold_seconds, warm_seconds = (measure_command(line, env=environment)[0] for _ in range(2))
        print(f"| compiling for {line} | {cold_seconds - warm_seconds:.1f} | |", flush=True)


def measure_models(label, data, names):
    print_measurement(f"{label}: preprocess", f"preprocess {data}")
    for name in names:
        print_measurement(f"{label}: {name}", f"compare --models {name}")
    measure_command("cache --clear")


def measure_many_ratings():
    measure_models(
        "200M ratings",
        format_demo_flags(1_400_000, 27_000, 200_000_000, 128),
        ["baseline-sui", "knn-baseline", "svd --epochs 10"],
    )


def measure_many_items():
    measure_models(
        "100,000 items", format_demo_flags(200_000, 100_000, 32_000_000, 128), ["knn-baseline", "knn-content-sui"]
    )


def measure_sparse_data():
    """Ten times the users and items, with as many ratings for each."""
    rng = np.random.default_rng(0)
    for model, users, ratings_per_user, items in (
        ("knn-baseline", 20_000, 10, 14_200),
        ("user-knn", 20_000, 3, 10_000),
    ):
        for scale in (1, 10):
            count = scale * users * ratings_per_user
            columns = {"user": np.arange(count) // ratings_per_user, "item": rng.integers(scale * items, size=count)}
            pd.DataFrame(columns).drop_duplicates().assign(rating=lambda frame: rng.integers(1, 6, len(frame))).to_csv(
                "r.csv", index=False
            )
            label = f"{model}: {scale * users:,} users, {scale * items:,} items"
            print_measurement(label, f"compare --ratings r.csv --models {model} --cache-size 0", 3)


def measure_long_sweep():
    for count in (200, 2000):
        k_values = ",".join(str(k + 1) for k in range(count))
        print_measurement(
            f"{count:,} values of k",
            f"knn --dataset demo {format_demo_flags(50, 30, 600, 4)} --k {k_values} --cache-size 0",
            3,
        )


def measure_skewed_shapes():
    names = ["knn-baseline", "knn-content-sui", "user-knn", "svd", "svdpp", "bayes"]
    for label, users, items, features in (
        ("one user rated all 30,000 items", 20_000, 30_000, 64),
        ("500 users, 20,000 items, 3,000 features", 500, 20_000, 3000),
    ):
        dataset = generate_dataset(users, items, 1_000_000, features)
        frame = pd.DataFrame(
            {"user": dataset.ratings.get_row_indices(), "item": dataset.ratings.indices, "rating": dataset.ratings.data}
        )
        frame = pd.concat(
            [frame, pd.DataFrame({"user": -1, "item": np.arange(items), "rating": np.resize([2, 4, 5], items)})]
        )
        frame["rating"] = 20 * frame.rating + np.random.default_rng(0).normal(size=len(frame))
        frame.to_parquet("ratings.parquet")
        np.savez("features.npz", ids=np.arange(items), vectors=dataset.features.dense)
        measure_models(label, "--ratings ratings.parquet --features features.npz", names)


def measure_serving():
    """Memory must not grow with the number of users served, nor a one-user command's time with the model's size."""
    measure_command(f"preprocess {format_demo_flags(138_000, 10_000, 20_000_000, 128)}")
    for model in ("knn-content-sui --model-size 200", "bayes --draws 30"):
        print_measurement(f"train {model}", f"train --model {model} --out m")
        print(f"| its file | | {Path('m').stat().st_size / 1e9:.2f} |")
        print_measurement("one user", "recommend m --user 5", 5)
        print_measurement("all users", "recommend m --all-users --out lists.csv")
    measure_command(f"train --dataset demo {format_demo_flags(50, 30, 600, 4)} --model bayes --out m")
    print_measurement("one user of a tiny model", "recommend m --user 5", 5)


def measure_interruption():
    exit_seconds = []
    line = (
        f"compare {format_demo_flags(138_000, 10_000, 20_000_000, 1128)} --models knn-baseline-sui,svdpp --cache-size 0"
    )
    for seconds in range(1, 40, 5):
        run = subprocess.Popen(build_command(line), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        time.sleep(seconds)
        run.send_signal(signal.SIGINT)
        exit_seconds.append(time_call(run.wait)[0])
    print(f"| the longest of {len(exit_seconds)} waits after Ctrl-C | {max(exit_seconds):.2f} | |")


def measure_workers():
    import distributed

    seeds = ",".join(map(str, range(16)))
    line = f"compare {format_demo_flags(6000, 3700, 1_000_000, 0)} --models svdpp --epochs 400 --seed {seeds}"
    for count in (1, 2):
        options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        with distributed.LocalCluster(n_workers=count, **options) as cluster:
            remote = f"{line} --cache-size 0 --scheduler {cluster.scheduler_address}"
            measure_command(remote.replace("--epochs 400", "--epochs 1"))
            print_measurement(f"16 fits on {count} one-thread workers", remote)


SUITES = {
    "start-up": measure_start_up,
    "compilation": measure_compilation,
    "sparse-data": measure_sparse_data,
    "long-sweep": measure_long_sweep,
    "skewed-shapes": measure_skewed_shapes,
    "serving": measure_serving,
    "interruption": measure_interruption,
    "workers": measure_workers,
    "many-items": measure_many_items,
    "many-ratings": measure_many_ratings,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", choices=SUITES, help="Default: all.")
    suites = parser.parse_args().suites or SUITES
    print("| Run | Seconds | GB |\n|---|--:|--:|")
    for suite in suites:
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            SUITES[suite]()
