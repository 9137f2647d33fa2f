"""ursim's side of the rating benchmarks, with an empty stage cache and compiled kernels."""

import sys
import tempfile
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.common.hyperparameters import KNN_K_SWEEP, KNN_MODEL_SIZE, PREDICTION_SAMPLE_SIZE
from benchmarks.common.measurement import measure_process, run_job, time_call
from benchmarks.common.metrics import compute_rmse, sample_indices
from benchmarks.datasets.splits import expand_runs, read_split
from recsys_core.compute import clock
from recsys_core.data.dataset import Dataset
from recsys_core.data.rating_scale import RatingScale
from recsys_core.datasets.loading import load_dataset
from recsys_core.datasets.sources import locate_sources
from recsys_core.evaluation.evaluator import Evaluator
from recsys_core.evaluation.plan import group_fits, list_all_fits
from recsys_core.models.knn.config import Correlation
from recsys_core.models.knn.neighbour_table import NeighbourSelector
from recsys_core.models.knn.similarity import build_item_similarity, centre_ratings
from recsys_core.models.training_set import TrainingSet
from recsys_core.serving.context import ServingContext
from recsys_core.serving.recommendations import RecommendationRequest
from recsys_core.serving.training import train_model
from recsys_core.storage.stages import StageCache
from recsys_core.tuning.grid_search import build_validation_runs

# This clock excludes the time in which numba loads or compiles a kernel.
time_without_compilation = partial(time_call, clock=clock.get_time)


def read_dataset(directory):
    train, test, _ = read_split(directory)
    user_ids, item_ids = (list(map(str, range(size))) for size in train.shape)
    return Dataset(user_ids, item_ids, item_ids, train, test=test)


def measure_model(directory, with_features=False, **settings):
    """For a sweep, the time covers all its runs and the RMSE is that of the last."""
    train, test, features = read_split(directory, with_features)
    training = TrainingSet(train, RatingScale.from_ratings(train.data), features)
    configs, pairs = [run.model for run in expand_runs(**settings)], test.with_zeros()

    def fit_predict():
        _ = training.fingerprint, pairs.fingerprint  # A stage would exclude these from the time.
        return list(configs[0].load_model_class().fit_predict_many(training, pairs, configs))

    with StageCache().activate():
        seconds, results = time_without_compilation(fit_predict)
    scale, sample = training.scale, sample_indices(len(test), PREDICTION_SAMPLE_SIZE)
    columns = {
        name: np.clip(values, scale.low, scale.high) for name, values in results[-1].outcome.to_columns().items()
    }
    measurements = {"seconds": seconds, "rmse": compute_rmse(columns["prediction"], test.data)}
    if "low" in columns:
        measurements["coverage"] = np.mean((columns["low"] <= test.data) & (test.data <= columns["high"]))
    return measurements | {"sample_rmse": compute_rmse(columns["prediction"][sample], test.data[sample])}


def measure_best_other_model(directory):
    """The model with the lowest RMSE apart from bayes, each at its defaults."""
    names = "baseline-sui,knn-baseline,knn-baseline-sui,knn-content,knn-content-sui,svd,svdpp,item-knn,user-knn"
    results = [measure_model(directory, with_features=True, model=name) for name in names.split(",")]
    return min(results, key=lambda measurements: measurements["rmse"])


def measure_similarity(directory):
    """Builds sorted lists of every item's positive neighbours, as LensKit's fit does."""
    train, config = read_split(directory)[0], Correlation(norm="whole")

    def build_table():
        matrix = build_item_similarity(centre_ratings(train, config, 1, None), config).compute_matrix()
        return NeighbourSelector.from_similarity(matrix, False, None).build_table()

    return {"seconds": time_without_compilation(build_table)[0]}


def measure_top_n(directory):
    (run_config,) = expand_runs(
        model="knn-means", similarity="correlation", norm="whole", model_size=KNN_MODEL_SIZE, popularity_weight=0.3
    )
    dataset = replace(read_dataset(directory), test=None)
    model = train_model(dataset, run_config, {})

    def recommend(users):
        return sum(len(batch["rank"]) for batch in ServingContext(model).recommend(users, RecommendationRequest())[1])

    users = [dataset.user_ids[index] for index in sample_indices(len(dataset.user_ids), 5000)[::25]]
    single_user_seconds = [time_call(recommend, [user])[0] for user in users]
    return {"seconds": time_call(recommend, None)[0], "one": np.median(single_user_seconds)}


def measure_grid_search(directory):
    dataset, evaluator = read_dataset(directory), Evaluator(StageCache())
    batches = group_fits(list_all_fits(build_validation_runs(expand_runs(model="knn-baseline", k=KNN_K_SWEEP))))
    return {
        "seconds": time_without_compilation(lambda: [list(evaluator.run(dataset, "", batch)) for batch in batches])[0]
    }


def measure_reading(directory):
    (run_config,) = expand_runs(dataset=str(directory))
    return {"seconds": time_without_compilation(lambda: load_dataset(locate_sources(run_config), run_config))[0]}


def measure_command(directory, arguments):
    """Measures the whole process in an empty directory, after a run on the demo has compiled the kernels."""
    with tempfile.TemporaryDirectory(dir=directory.parent) as empty_directory:
        command = [sys.executable, "-m", "ursim", *arguments, "--dataset"]
        measure_process([*command, "demo", "--repeats", "1"], cwd=empty_directory)
        return measure_process([*command, (directory / "source.txt").read_text()], cwd=empty_directory)


measure_with_features = partial(measure_model, with_features=True)
JOBS = {
    "kNNBaseline": partial(measure_model, model="knn-baseline"),
    "kNNBaseline, seven k": partial(measure_model, model="knn-baseline", k=KNN_K_SWEEP),
    "kNNContent with s_ui": partial(measure_with_features, model="knn-content-sui", profile="w-biased", omega="paper"),
    "kNNContent with s_ui, default rule": partial(measure_with_features, model="knn-content-sui"),
    "ALS": partial(measure_model, model="baseline"),
    "SGD": partial(measure_model, model="baseline", optimizer="sgd"),
    # Cornac initialises its factors with this standard deviation, which affects the RMSE.
    "SVD": partial(measure_model, model="svd", initial_deviation=0.01),
    "SVD++": partial(measure_model, model="svdpp", initial_deviation=0.01),
    "bayes": partial(measure_with_features, model="bayes"),
    "bayes, 30 draws": partial(measure_with_features, model="bayes", draws=30),
    "best other model": measure_best_other_model,
    "item similarity": measure_similarity,
    "top-10": measure_top_n,
    "5-fold search, seven k": measure_grid_search,
    "reading both CSV files": measure_reading,
    "compare, from CSV": partial(measure_command, arguments=["compare"]),
    "reproduce sarwar": partial(measure_command, arguments=["reproduce", "sarwar"]),
}

if __name__ == "__main__":
    run_job(JOBS)
