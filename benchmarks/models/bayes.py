"""`bayes` at its defaults beside myFM at its best, on the same splits and with the same side information."""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from tabulate import tabulate

from benchmarks.common.measurement import time_call
from benchmarks.common.metrics import compute_rmse
from benchmarks.common.peer_environment import DEFAULT_WORK_DIRECTORY
from benchmarks.datasets.splits import expand_runs, prepare_split, save_features
from recsys_core.evaluation.scoring import build_probability_input
from recsys_core.metrics.rating_metrics import CalibrationError, LogLoss, MedianMae

MYFM_DRAWS = 512  # As in its author's example.
PROBABILITY_METRICS = MedianMae(), LogLoss(), CalibrationError()


def build_run_config(work_directory, dataset):
    """The default split with the dataset's item and user features; for a .base file, that split of ML-100K."""
    path, data = Path(dataset), {"dataset": dataset}
    if path.suffix == ".base":
        data = {"ratings": path, "test": path.with_suffix(".test"), "user_features": path.with_name("u.user")}
    return expand_runs(**data, model="bayes", cache_size=0, data_dir=str(work_directory))[0]


def format_results(split, seconds, levels, probabilities, predictions):
    """`probabilities` has shape (test ratings, levels), and `predictions` (test ratings,)."""
    data = build_probability_input(levels, probabilities, split.test, split.training.user_ids)
    rmse = compute_rmse(np.clip(predictions, levels[0], levels[-1]), split.test.data)
    values = [rmse, *(np.mean(metric.compute(data)) for metric in PROBABILITY_METRICS)]
    return [*(f"{value:.4f}" for value in values), f"{seconds:.1f}"]


def evaluate_bayes(config, split):
    def fit_predict(config):
        model = config.load_model_class().fit(split.training, config)
        prediction = model.predict_at_times(split.pairs, split.pair_times)
        return model.rating_levels, model.predict_probabilities(split.pairs, prediction), prediction.values

    fit_predict(config.copy_with(draws=4))  # Compiles the kernels.
    seconds, outputs = time_call(fit_predict, config, clock=time.process_time)
    return format_results(split, seconds, *outputs)


def evaluate_myfm(peer_python, directory, split, draws):
    training, (user_count, item_count) = split.training, split.test.shape
    directory.mkdir(parents=True, exist_ok=True)
    save_features(directory / "features.npz", training.features, (item_count, 0))
    save_features(directory / "user_features.npz", training.user_features, (user_count, 0))
    matrices = training.ratings, split.pairs
    np.savez(
        directory / "split.npz",
        users=np.concatenate([matrix.get_row_indices() for matrix in matrices]),
        items=np.concatenate([matrix.indices for matrix in matrices]),
        values=np.concatenate([matrix.data for matrix in matrices]),
        times=[] if training.timestamps is None else np.concatenate([training.timestamps, split.pair_times]),
        test=np.repeat([False, True], list(map(len, matrices))),
    )
    command = [peer_python, "-m", "benchmarks.models.bayes_peer", directory, str(draws)]
    subprocess.run(command, check=True, stderr=subprocess.DEVNULL)
    outputs, levels = np.load(directory / "myfm.npz"), np.unique(training.ratings.data)
    probabilities = outputs["probabilities"]
    return format_results(split, float(outputs["seconds"]), levels, probabilities, probabilities @ levels)


def compare_with_myfm(peer_python, work_directory, datasets, draws=MYFM_DRAWS):
    """Returns a Markdown table with two rows for each of `datasets`."""
    rows = []
    for dataset in datasets:
        name = Path(dataset).name
        print(f"{name}: bayes and myFM ...", file=sys.stderr)
        run_config = build_run_config(work_directory, dataset)
        split = prepare_split(run_config)
        rows.append([name, "bayes", *evaluate_bayes(run_config.model, split)])
        rows.append([name, "myFM", *evaluate_myfm(peer_python, work_directory / f"myfm-{name}", split, draws)])
    header = ["Data", "Model", "RMSE", *(metric.label for metric in PROBABILITY_METRICS), "CPU seconds"]
    return tabulate(rows, header, "github", disable_numparse=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+", help="MovieLens names or directories, or a file like ml-100k/u1.base.")
    parser.add_argument("--python", default=DEFAULT_WORK_DIRECTORY / "peers/bin/python", help="A Python with myFM.")
    parser.add_argument("--draws", type=int, default=MYFM_DRAWS, help="The number of myFM's draws.")
    parser.add_argument("--work", type=Path, default=DEFAULT_WORK_DIRECTORY)
    options = parser.parse_args()
    print(compare_with_myfm(options.python, options.work.resolve(), options.datasets, options.draws))
