"""The peers' side of the content kNN benchmarks: the cosine of TF-IDF vectors, without shrinkage, which some lack.

Only the neighbour search differs. All use similaripy's weighting and its top-N product, which excludes seen items.
"""

import os
from functools import partial

import numpy as np
import similaripy
from implicit.nearest_neighbours import all_pairs_knn
from scipy import sparse
from sparse_dot_topn import sp_matmul_topn

from benchmarks.common.hyperparameters import CONTENT_NEIGHBOUR_COUNTS, TOP_N
from benchmarks.common.measurement import run_job, time_call
from benchmarks.common.metrics import compute_ndcg
from benchmarks.models.ranking_peers import read_interactions

THREAD_COUNT = os.process_cpu_count()
SIMILARIPY_OPTIONS = {"verbose": False, "num_threads": THREAD_COUNT, "block_size": None}


def search_with_similaripy(unit_vectors, k):
    return similaripy.dot_product(unit_vectors, k=k, **SIMILARIPY_OPTIONS)


def search_with_sparse_dot_topn(unit_vectors, k):
    return sp_matmul_topn(unit_vectors, unit_vectors.T.tocsr(), k, n_threads=THREAD_COUNT)


def search_with_implicit(unit_vectors, k):
    by_feature = sparse.csr_matrix(unit_vectors.T, dtype=float)
    return all_pairs_knn(by_feature, k, num_threads=THREAD_COUNT, show_progress=False).astype(np.float32, copy=False)


def fit_and_rank(search, k, interactions, features):
    """An item is among its own neighbours, which affects only the scores of seen items."""
    unit_vectors = similaripy.normalization.normalize(similaripy.normalization.tfidf(features), "l2")
    weights = search(unit_vectors, k + 1).T
    return similaripy.dot_product(
        interactions, weights, k=TOP_N, filter_cols=interactions, format_output="csr", **SIMILARIPY_OPTIONS
    )


def to_top_items(scores):
    """The columns of each row of the sparse `scores` in descending order of score, padded with -1."""
    rows = np.repeat(np.arange(scores.shape[0]), np.diff(scores.indptr))
    top_items, ranks = np.full((scores.shape[0], TOP_N), -1), np.arange(len(rows)) - scores.indptr[rows]
    top_items[rows, ranks] = scores.indices[np.lexsort((-scores.data, rows))]
    return top_items


def measure(search, k, directory):
    (interactions, test_pairs), features = read_interactions(directory), sparse.load_npz(directory / "features.npz")
    interactions.resize(interactions.shape[0], features.shape[0])
    seconds, scores = time_call(fit_and_rank, search, k, interactions, features)
    return {"seconds": seconds, "ndcg": compute_ndcg(to_top_items(scores), *test_pairs)}


if __name__ == "__main__":
    searches = {
        "similaripy": search_with_similaripy,
        "sparse_dot_topn": search_with_sparse_dot_topn,
        "implicit": search_with_implicit,
    }
    run_job(
        {
            f"{peer} content kNN {k}": partial(measure, search, k)
            for peer, search in searches.items()
            for k in CONTENT_NEIGHBOUR_COUNTS
        }
    )
