"""ursim's side of the sequential benchmarks: fit a model, and compute the top items of every user."""

from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.common.measurement import run_job
from benchmarks.common.metrics import compute_ndcg, compute_sample_ndcg, sample_indices
from benchmarks.common.sequence_splits import TIFU_PARAMS, TIFU_SAMPLE_SIZE, TOP_N, SequenceSplit
from benchmarks.datasets.splits import expand_runs
from benchmarks.models.rating import time_without_compilation
from recsys_core.compute.threads import use_serial_blas
from recsys_core.data.event_log import EventLog
from recsys_core.data.interactions import UserInteractions
from recsys_core.data.rating_scale import RatingScale
from recsys_core.data.sparse import CsrMatrix
from recsys_core.datasets.loading import load_dataset
from recsys_core.datasets.sources import locate_sources
from recsys_core.models.common.top_n import compute_top_n_matrix
from recsys_core.models.training_set import TrainingSet

TRANSITION_JOBS = {"Markov chain": "markov", "sequential rules": "sequential-rules", "PCTM": "pctm"}


def prepare_sequences(work_directory, source, has_baskets):
    """Returns a directory with the split that holds out each user's last event, or last basket.

    `source` is a MovieLens name or directory, a .txt file of lists, or a table with the baskets in `order_number`.
    """
    directory = work_directory / f"sequences-{Path(source).name}"
    if has_baskets:
        data = {"events": source, "time_column": "order_number"}
    else:
        data = {"events": source, "layout": "lists"} if ".txt" in Path(source).suffixes else {"dataset": source}
    (run_config,) = expand_runs(**data, model="markov", split="last", top_n=TOP_N, data_dir=str(work_directory))
    dataset = load_dataset(locate_sources(run_config), run_config, "required")[0]
    log = UserInteractions.from_dataset(dataset).positive_log
    users, items = log.sequences.get_row_indices(), log.sequences.indices
    baskets = np.cumsum(log.mask_basket_starts()) if has_baskets else np.arange(len(items))
    is_test = baskets == log.sequences.repeat_per_entry(baskets[log.sequences.indptr[1:] - 1])
    split = SequenceSplit(users[~is_test], items[~is_test], baskets[~is_test], users[is_test], items[is_test])
    directory.mkdir(parents=True, exist_ok=True)
    np.savez(directory / "sequences.npz", **split._asdict())
    return directory


def measure_model(directory, model):
    """Lists for TIFU-KNN may hold the user's earlier items."""
    split = SequenceSplit.read(directory)
    log = EventLog.from_rows(split.users, split.items, np.ones(len(split.items)), split.shape, split.baskets)
    training = TrainingSet(log.positive_pairs.matrix, RatingScale(0, 1), log=log, is_implicit=True)
    is_tifu = model == "tifu-knn"
    (run_config,) = expand_runs(model=model, **(TIFU_PARAMS if is_tifu else split.get_params(model)))
    excluded = CsrMatrix.create_empty(*split.shape) if is_tifu else training.ratings
    users, no_offsets = np.arange(split.shape[0]), np.zeros(split.shape[1], np.float32)

    def fit_and_rank():
        fitted = run_config.model.load_model_class().fit(training, run_config.model)
        fitted.warm_up(None)
        return compute_top_n_matrix(fitted, excluded, users, TOP_N, no_offsets, np.zeros(split.shape[1], np.int64))

    with use_serial_blas():  # Loads SciPy, which the peers also import before they are timed.
        pass
    seconds, top_items = time_without_compilation(fit_and_rank)
    sample, test_pairs = sample_indices(len(users), TIFU_SAMPLE_SIZE), (split.test_users, split.test_items)
    return {
        "seconds": seconds,
        "ndcg": compute_ndcg(top_items, *test_pairs),
        "sample_ndcg": compute_sample_ndcg(top_items[sample], sample, *test_pairs),
    }


if __name__ == "__main__":
    models = TRANSITION_JOBS | {"TIFU-KNN": "tifu-knn"}
    run_job({job: partial(measure_model, model=model) for job, model in models.items()})
