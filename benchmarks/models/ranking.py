"""ursim's side of the ranking benchmarks: fit a model, and compute the top items of every user."""

from contextlib import nullcontext
from functools import partial

import numpy as np

from benchmarks.common import hyperparameters as params
from benchmarks.common.measurement import run_job
from benchmarks.common.metrics import compute_ndcg, compute_sample_ndcg, sample_indices
from benchmarks.datasets.splits import expand_runs, read_split
from benchmarks.models.rating import time_without_compilation
from recsys_core.compute.threads import use_serial_blas
from recsys_core.data.rating_scale import RatingScale
from recsys_core.models.common.top_n import compute_top_n_matrix
from recsys_core.models.training_set import TrainingSet
from recsys_core.storage.stages import StageCache

TEN_RIDGES = np.geomspace(50, 5000, 10).tolist()


def measure_model(directory, shares_stages=False, with_features=False, **settings):
    """For a sweep, the time covers all its runs and the nDCG is that of the last."""
    train, test, features = read_split(directory, with_features)
    training = TrainingSet(train, RatingScale(0, 1), features, is_implicit=True)
    configs = [run.model for run in expand_runs(**settings)]
    users, score_offsets = np.arange(test.row_count), np.zeros(test.column_count, np.float32)

    def fit_and_rank():
        for config in configs:
            model = config.load_model_class().fit(training, config)
            top_items = compute_top_n_matrix(model, train, users, params.TOP_N, score_offsets, train.nnz_per_column)
        return top_items

    with use_serial_blas():  # Loads SciPy, which the peers also import before they are timed.
        pass
    with StageCache().activate() if shares_stages else nullcontext():
        seconds, top_items = time_without_compilation(fit_and_rank)
    sample, test_pairs = sample_indices(len(users), params.USER_SAMPLE_SIZE), (test.get_row_indices(), test.indices)
    return {
        "seconds": seconds,
        "ndcg": compute_ndcg(top_items, *test_pairs),
        "sample_ndcg": compute_sample_ndcg(top_items[sample], sample, *test_pairs),
    }


measure_ials = partial(measure_model, model="ials", epochs=params.IALS_EPOCHS, unobserved_weight=params.IALS_WEIGHT)
measure_neighbours = partial(measure_model, k=params.NEIGHBOUR_COUNT)
JOBS = {
    "EASE": partial(measure_model, model="ease", ridge=params.EASE_RIDGE),
    "EASE, ten ridges": partial(measure_model, shares_stages=True, model="ease", ridge=TEN_RIDGES),
    "ten single fits": partial(measure_model, model="ease", ridge=TEN_RIDGES),
    "RP3beta": partial(measure_neighbours, model="rp3beta", alpha=params.RP3_ALPHA, beta=params.RP3_BETA),
    "item lists": partial(measure_neighbours, model="item-lists"),
    "user lists": partial(measure_neighbours, model="user-lists"),
    "ChebyCF": partial(measure_model, model="chebycf", **params.CHEBYCF_PARAMS),
    **{f"iALS {count}": partial(measure_ials, factors=count) for count in params.IALS_FACTORS},
}

if __name__ == "__main__":
    run_job(JOBS)
