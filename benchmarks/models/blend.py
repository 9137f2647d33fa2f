"""`blend` beside tuned single models, and its time beside irspack's tuning of iALS. docs/blend.md has the results."""

import argparse
import subprocess
import sys
from pathlib import Path

import recsys_core
from benchmarks.common.measurement import measure_process
from benchmarks.common.peer_environment import DEFAULT_WORK_DIRECTORY, install_peers
from benchmarks.datasets.splits import prepare_ratings

RIDGES = [60, 200, 600, 2000]
TUNE_IALS = """
import sys, time, numpy as np, irspack, optuna
from scipy import sparse
optuna.logging.set_verbosity(optuna.logging.ERROR)
split = np.load(sys.argv[1] + "/split.npz")
is_train = ~split["test"]
matrix = sparse.csr_matrix((np.ones(is_train.sum()), (split["users"][is_train], split["items"][is_train])))
start = time.perf_counter()
train, validation = irspack.rowwise_train_test_split(matrix, test_ratio=0.13, random_state=0)
irspack.IALSRecommender.tune(train, irspack.Evaluator(validation, cutoff=10), n_trials=20, tuning_random_seed=0)
print(" ", time.perf_counter() - start)  # Its log does not end the last line.
"""


def print_accuracy(directory):
    """EASE's ridge is chosen on validation folds of the training ratings."""
    data = {"dataset": directory, "top_n": 10}
    tuned = recsys_core.tune(**data, model="ease", ridge=RIDGES, metric="ndcg", folds=3)
    ease, ridge = tuned.rows.ndcg.iloc[-1], tuned.best["ridge"]
    blend = recsys_core.evaluate(**data, model="blend").ndcg[0]
    print(
        f"{Path(directory).name}: blend {blend:.4f}, ease {ease:.4f} at ridge {ridge:g}, gain {blend / ease - 1:+.1%}"
    )
    cold = recsys_core.evaluate(**data, model=["blend", "knn-content"], split="items").ndcg
    print(f"{Path(directory).name}, cold items: blend {cold[0]:.4f}, knn-content {cold[1]:.4f}", flush=True)


def print_command_time(dataset, work_directory):
    flags = [
        "--dataset",
        dataset,
        "--models",
        "blend",
        "--top-n",
        "10",
        "--cache-size",
        "0",
        "--data-dir",
        work_directory,
    ]
    measured = measure_process([sys.executable, "-m", "ursim", "compare", *map(str, flags)], cwd=work_directory)
    print(
        f"{Path(dataset).name}: blend, whole command, {measured['seconds']:.0f} s and {measured['memory'] / 1e9:.1f} GB"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--accuracy", nargs="*", default=[], help="MovieLens directories to evaluate on.")
    parser.add_argument("--ml-1m", help="A directory or zip, to time the blend on beside irspack.")
    parser.add_argument("--large", action="store_true", help="Time it on synthetic data of ML-20M's shape.")
    parser.add_argument("--work", type=Path, default=DEFAULT_WORK_DIRECTORY, help="Holds the inputs and the peers.")
    options = parser.parse_args()
    work_directory = options.work.resolve()
    for directory in options.accuracy:
        print_accuracy(directory)
    if options.ml_1m:
        command = [install_peers(work_directory), "-c", TUNE_IALS, prepare_ratings(work_directory, options.ml_1m)]
        seconds = float(subprocess.check_output(command, stderr=subprocess.DEVNULL).split()[-1])
        print(f"irspack tunes iALS over 20 trials in {seconds:.0f} s")
        print_command_time(Path(options.ml_1m).resolve(), work_directory)
    if options.large:
        print_command_time(prepare_ratings(work_directory, None), work_directory)


if __name__ == "__main__":
    main()
