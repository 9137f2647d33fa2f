"""The peers' side of the ranking benchmarks. Each is configured to fit ursim's model, so that nDCG is equal."""

import os

import implicit.als
import irspack
import numpy as np
from irspack.recommenders._knn import CosineSimilarityComputer
from irspack.utils import l1_normalize_row
from irspack.utils.id_mapping import retrieve_recommend_from_score
from scipy import sparse
from scipy.sparse.linalg import svds
from threadpoolctl import threadpool_limits

from benchmarks.common.hyperparameters import (
    CHEBYCF_PARAMS,
    EASE_RIDGE,
    IALS_EPOCHS,
    IALS_FACTORS,
    IALS_WEIGHT,
    NEIGHBOUR_COUNT,
    RP3_ALPHA,
    RP3_BETA,
    TOP_N,
    USER_SAMPLE_SIZE,
)
from benchmarks.common.measurement import run_job, time_call
from benchmarks.common.metrics import compute_ndcg, compute_sample_ndcg, sample_indices
from benchmarks.models.rating_peers import read_frames

USER_BATCH_SIZE = 128
# irspack counts a row's own entry among its neighbours, and drops it afterwards.
TOP_K = NEIGHBOUR_COUNT + 1


def read_interactions(directory):
    train, test = read_frames(directory)
    shape = [max(part[name].max() for part in (train, test)) + 1 for name in ("user_id", "item_id")]
    matrix = sparse.csr_matrix((np.ones(len(train), np.float32), (train.user_id, train.item_id)), shape)
    return matrix, (test.user_id.to_numpy(), test.item_id.to_numpy())


def make_job(fit_and_rank):
    def measure(directory):
        matrix, test_pairs = read_interactions(directory)
        seconds, top_items = time_call(fit_and_rank, matrix)
        return {"seconds": seconds, "ndcg": compute_ndcg(top_items, *test_pairs)}

    return measure


def build_degree_powers(matrix, axis, exponent):
    return sparse.diags(np.maximum(matrix.getnnz(axis), 1).astype(np.float32) ** exponent)


def rank_with_irspack(model, matrix):
    """Small blocks in single precision take about a quarter of the time of large ones in irspack's own doubles."""
    model.X_train_all, top_items = matrix, []
    for start in range(0, matrix.shape[0], USER_BATCH_SIZE):
        scores = model.get_score_remove_seen_block(start, min(start + USER_BATCH_SIZE, matrix.shape[0]))
        top_scored = retrieve_recommend_from_score(scores, [], TOP_N, os.cpu_count())
        top_items += [[item for item, _ in row] + [-1] * (TOP_N - len(row)) for row in top_scored]
    return np.array(top_items)


def rank_irspack_ease(matrix):
    model = irspack.DenseSLIMRecommender(matrix, reg=EASE_RIDGE).learn()
    model._W = np.ascontiguousarray(model.W)
    return rank_with_irspack(model, matrix)


def rank_irspack_item_knn(matrix):
    """irspack keeps the neighbours of the user's item. The published model keeps those of the item that is scored."""
    model = irspack.CosineKNNRecommender(matrix, normalize=True, top_k=TOP_K).learn()
    model._W = model.W.T.tocsr().astype(np.float32)
    return rank_with_irspack(model, matrix)


def rank_irspack_user_knn(matrix):
    """The neighbour matrix is transposed, as in `rank_irspack_item_knn`."""
    model = irspack.CosineUserKNNRecommender(matrix, top_k=TOP_K).learn()
    model.U_, model._X_csc = model.U.T.tocsr().astype(np.float32), matrix
    return rank_with_irspack(model, matrix)


def rank_irspack_rp3beta(matrix):
    """irspack's RP3betaRecommender keeps the diagonal and truncates only the columns, which lowers its nDCG.

    So this builds the published model with its kNN kernel: truncate the rows, normalise them, truncate the columns.
    """
    walks = build_degree_powers(matrix, 1, -RP3_ALPHA / 2) @ matrix @ build_degree_powers(matrix, 0, -RP3_BETA)
    model = irspack.CosineKNNRecommender(walks, top_k=TOP_K).learn()
    truncator = CosineSimilarityComputer(sparse.identity(matrix.shape[1], format="csr"), 0.0, False, os.cpu_count())
    columns = truncator.compute_similarity(l1_normalize_row(model.W).T.tocsr(), NEIGHBOUR_COUNT)
    model._W = columns.T.tocsr().astype(np.float32)
    return rank_with_irspack(model, matrix)


def make_ials_job(fit_and_rank, factors):
    def measure(directory):
        regularisation = float((directory / "regularisation.txt").read_text())
        return make_job(lambda matrix: fit_and_rank(matrix, factors, regularisation))(directory)

    return measure


def rank_irspack_ials(matrix, factors, regularisation):
    params = {"alpha0": IALS_WEIGHT, "reg": regularisation, "nu": 1, "train_epochs": IALS_EPOCHS}
    return rank_with_irspack(irspack.IALSRecommender(matrix, n_components=factors, **params).learn(), matrix)


def rank_implicit_ials(matrix, factors, regularisation):
    """implicit has one lambda for all rows, so it gets the mean of ursim's, and the same ratio of weights."""
    ridge = regularisation * (2 * matrix.nnz + 2 * IALS_WEIGHT * np.prod(matrix.shape, dtype=float)) / sum(matrix.shape)
    with threadpool_limits(1, "blas"):
        settings = factors, ridge / IALS_WEIGHT, 1 / IALS_WEIGHT
        model = implicit.als.AlternatingLeastSquares(*settings, iterations=IALS_EPOCHS)
        model.fit(matrix, show_progress=False)
    return model.recommend(np.arange(matrix.shape[0]), matrix, TOP_N)[0]


def fit_scipy_chebycf(matrix, vectors, alpha, beta, order, flatness):
    """ChebyCF in SciPy, in single precision. Returns a function from user indices to their top items."""
    graph = (build_degree_powers(matrix, 1, -0.5) @ matrix @ build_degree_powers(matrix, 0, -0.5)).tocsr()
    transposed_graph, v = graph.T.tocsr(), svds(graph, vectors, tol=1e-2, random_state=0)[2].T
    j = np.arange(order + 1)
    x, nodes = np.round(-np.cos(j * np.pi / order), 3), -np.cos((j + 0.5) * np.pi / (order + 1))
    filter_values = np.round((1 - np.sign(x) * np.abs(x) ** flatness) / 2, 3)
    coefficients = np.polynomial.chebyshev.chebfit(nodes, filter_values, order).astype(np.float32)
    input_scaling, output_scaling = build_degree_powers(matrix, 0, -beta), build_degree_powers(matrix, 0, beta)

    def apply_laplacian(columns):
        return columns - 2 * (transposed_graph @ (graph @ columns))

    def rank_users(users):
        previous = (matrix[users] @ input_scaling).T.toarray(order="C")
        current = apply_laplacian(previous)
        total = alpha * (v @ (v.T @ previous)) + coefficients[0] * previous + coefficients[1] * current
        for coefficient in coefficients[2:]:
            previous, current = current, 2 * apply_laplacian(current) - previous
            total += coefficient * current
        losses = np.ascontiguousarray(-(output_scaling @ total).T)
        losses[matrix[users].nonzero()] = np.inf
        top_scored = np.argpartition(losses, TOP_N)[:, :TOP_N]
        return np.take_along_axis(top_scored, np.take_along_axis(losses, top_scored, 1).argsort(), 1)

    return rank_users


def measure_scipy_chebycf(directory):
    matrix, test_pairs = read_interactions(directory)
    sampled_users = sample_indices(matrix.shape[0], USER_SAMPLE_SIZE)
    fit_seconds, rank_users = time_call(lambda: fit_scipy_chebycf(matrix, **CHEBYCF_PARAMS))
    ranking_seconds, top_items = time_call(
        lambda: np.vstack([rank_users(batch) for batch in np.array_split(sampled_users, USER_SAMPLE_SIZE // 64)])
    )
    return {
        "seconds": fit_seconds + ranking_seconds * matrix.shape[0] / len(sampled_users),
        "fit": fit_seconds,
        "ndcg": compute_sample_ndcg(top_items, sampled_users, *test_pairs),
        "scaled": f"{len(sampled_users):,} users",
    }


if __name__ == "__main__":
    run_job(
        {
            "irspack EASE": make_job(rank_irspack_ease),
            "irspack RP3beta": make_job(rank_irspack_rp3beta),
            "irspack item kNN": make_job(rank_irspack_item_knn),
            "irspack user kNN": make_job(rank_irspack_user_knn),
            "plain SciPy": measure_scipy_chebycf,
            **{f"irspack iALS {count}": make_ials_job(rank_irspack_ials, count) for count in IALS_FACTORS},
            **{f"implicit iALS {count}": make_ials_job(rank_implicit_ials, count) for count in IALS_FACTORS},
        }
    )
