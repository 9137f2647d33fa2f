"""The published CiteULike split with ten training items for each user, and the items' word counts."""

import gzip
from types import SimpleNamespace

import numpy as np
from scipy import io, sparse

from benchmarks.datasets.splits import write_split
from recsys_core.data.features import FeatureMatrix
from recsys_core.data.sparse import CsrMatrix


def read_lists(source_directory, part, item_count):
    """Each line is a user, and holds a count followed by that many item indices."""
    (path,) = source_directory.glob(f"cf-{part}-10-users.dat*")
    with gzip.open(path, "rt") if path.suffix == ".gz" else path.open() as lines:
        lists = [np.array(line.split()[1:], np.uint32) for line in lines]
    users = np.repeat(np.arange(len(lists)), list(map(len, lists)))
    return CsrMatrix.from_entries(users, np.concatenate(lists), np.ones(len(users)), (len(lists), item_count))[0]


def read_word_counts(source_directory):
    """From `mult_nor.npz`, a SciPy matrix of items by words, or else from the authors' MATLAB 5 file."""
    path = source_directory / "mult_nor.npz"
    counts = sparse.coo_matrix(sparse.load_npz(path) if path.exists() else io.loadmat(path.with_suffix(".mat"))["X"])
    matrix = CsrMatrix.from_entries(counts.row, counts.col, counts.data, counts.shape)[0]
    return FeatureMatrix(list(map(str, range(matrix.column_count))), None, matrix)


def prepare_citeulike(work_directory, source_directory):
    """Like `splits.prepare_events`, with features."""
    directory, features = work_directory / f"citeulike-{source_directory.name}", read_word_counts(source_directory)
    train, test = (read_lists(source_directory, part, features.matrix.row_count) for part in ("train", "test"))
    write_split(directory, SimpleNamespace(training=SimpleNamespace(ratings=train, features=features), test=test))
    return directory
