"""Saves ursim's training and test sets as plain arrays, which both sides of a benchmark read."""

from pathlib import Path

import numpy as np
from scipy import sparse

from benchmarks.common.hyperparameters import IALS_WEIGHT
from benchmarks.datasets.synthetic_ml20m import write_ml20m
from recsys_core.config.loading import build_config
from recsys_core.data.sparse import CsrMatrix
from recsys_core.datasets.sources import locate_sources
from recsys_core.evaluation.dataset_cache import DatasetCache
from recsys_core.evaluation.plan import Run
from recsys_core.evaluation.runner import Runner
from recsys_core.io.features.feature_table import FeatureBlock, FeatureTable
from recsys_core.io.features.joining import join_features
from recsys_core.models.plugin.data import to_scipy
from recsys_core.models.ranking.ials import estimate_regularisation


def expand_runs(**settings):
    return build_config(settings).expand_runs()


def prepare_split(run_config):
    return Runner(DatasetCache(run_config)).prepare(Run(run_config).list_fits()[0])


def prepare_ratings(work_directory, dataset):
    """Returns a directory with the default split of `dataset`. None selects synthetic data of ML-20M's shape."""
    directory = work_directory / (f"split-{Path(dataset).name}" if dataset else "ml-20m")
    if not (directory / "source.txt").exists():
        if dataset is None:
            write_ml20m(directory)
        (run_config,) = expand_runs(dataset=dataset or str(directory), cache_size=0, data_dir=str(work_directory))
        sources = locate_sources(run_config)
        if dataset and sources.genome and sources.movies:
            run_config = run_config.copy_with(dataset_features="both")
        write_split(directory, prepare_split(run_config))
        (ratings,) = sources.ratings
        (directory / "source.txt").write_text(str(ratings.path if ratings.member else ratings.path.parent))
    return directory


def prepare_events(work_directory, source_directory):
    """Like `prepare_ratings`, for a published split of events. A .txt file holds lists, and a .tsv file rows."""
    directory = work_directory / f"events-{'-'.join(source_directory.parts[-2:])}"
    (train,), (test,) = source_directory.glob("train.*"), source_directory.glob("test.*")
    layout = "lists" if ".txt" in train.suffixes else "rows"
    (run_config,) = expand_runs(events=train, test=test, layout=layout, overlap="keep", cache_size=0)
    write_split(directory, prepare_split(run_config))
    return directory


def save_features(path, features, empty_shape):
    """Saves a `FeatureMatrix` as a SciPy matrix, or zeros of `empty_shape` if it is None."""
    matrix = features.matrix if features else np.zeros(empty_shape)
    matrix = to_scipy(matrix) if isinstance(matrix, CsrMatrix) else matrix
    sparse.save_npz(path, sparse.csr_matrix(matrix), compressed=False)


def write_split(directory, split):
    ratings, source_indices = split.training.ratings.concatenate_entries(split.test)
    directory.mkdir(parents=True, exist_ok=True)
    save_features(directory / "features.npz", split.training.features, (ratings.column_count, 1))
    is_test = source_indices >= len(split.training.ratings)
    users = ratings.get_row_indices()
    np.savez(directory / "split.npz", users=users, items=ratings.indices, values=ratings.data, test=is_test)


def write_regularisation(directory):
    """Saves ursim's default iALS regularisation for this split, which the peers also use."""
    regularisation = estimate_regularisation(read_split(directory)[0], IALS_WEIGHT)
    (directory / "regularisation.txt").write_text(str(regularisation))


def read_split(directory, with_features=False):
    """Returns the training ratings, the test ratings and the item features."""
    split, matrix = np.load(directory / "split.npz"), sparse.load_npz(directory / "features.npz")
    shape, is_test = (int(split["users"].max()) + 1, matrix.shape[0]), split["test"]
    ratings = CsrMatrix.from_entries(split["users"], split["items"], split["values"], shape)[0]
    features = None
    if with_features:
        item_ids, names = (list(map(str, range(size))) for size in matrix.shape)
        block = CsrMatrix(matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), matrix.data, len(names))
        features = join_features([FeatureTable("", item_ids, [FeatureBlock(names, block)])], item_ids)
    return ratings.filter_entries(~is_test), ratings.filter_entries(is_test), features
