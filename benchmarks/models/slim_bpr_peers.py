"""The peers' side of the SLIM and BPR benchmarks. irspack's BPR is LightFM's, which does not build on Python 3.14."""

import os
from functools import partial

import cornac
import fastslim
import implicit.cpu.bpr
import irspack
import numpy as np
import rusket
from threadpoolctl import threadpool_limits

from benchmarks.common import slim_bpr_settings as settings
from benchmarks.common.hyperparameters import TOP_N
from benchmarks.common.measurement import run_job, time_call
from benchmarks.common.metrics import compute_ndcg
from benchmarks.models.ranking_peers import make_job, rank_with_irspack, read_interactions


def rank_with_weights(matrix, weights):
    model = irspack.SLIMRecommender(matrix)
    model._W = weights.tocsr().astype(np.float32)
    return rank_with_irspack(model, matrix)


def rank_irspack_slim(matrix):
    stopping = {"n_iter": settings.IRSPACK_SLIM_PASSES, "tol": settings.PEER_SLIM_TOLERANCE}
    model = irspack.SLIMRecommender(
        matrix, settings.SLIM_ALPHA, settings.SLIM_L1_RATIO, top_k=settings.SLIM_K, **stopping
    )
    return rank_with_weights(matrix, model.learn().W)


def rank_fastslim(matrix):
    """fastslim's penalties are not divided by the user count, and it keeps every weight."""
    penalty = settings.SLIM_ALPHA * matrix.shape[0]
    l1, l2 = penalty * settings.SLIM_L1_RATIO, penalty * (1 - settings.SLIM_L1_RATIO)
    return rank_with_weights(matrix, fastslim.fit(matrix, l1, l2, tol=settings.PEER_SLIM_TOLERANCE))


def rank_with_factors(matrix, user_factors, item_factors):
    """Every BPR peer ranks with implicit's batched top-N selection."""
    model = implicit.cpu.bpr.BayesianPersonalizedRanking()
    model.user_factors, model.item_factors = user_factors, item_factors
    return model.recommend(np.arange(matrix.shape[0]), matrix, TOP_N)[0]


def rank_rusket_bpr(epochs, rate, regularisation, matrix):
    model = rusket.BPR(settings.BPR_FACTORS, rate, regularisation, epochs).fit(matrix)
    return rank_with_factors(matrix, model.user_factors, model.item_factors)


def rank_implicit_bpr(matrix):
    """implicit adds a column for the item bias."""
    epochs, rate, regularisation = settings.BPR_PEER_SETTINGS["implicit"]
    with threadpool_limits(1, "blas"):
        model = implicit.cpu.bpr.BayesianPersonalizedRanking(
            settings.BPR_FACTORS - 1, rate, regularisation, iterations=epochs
        )
        model.fit(matrix, show_progress=False)
    return rank_with_factors(matrix, model.user_factors, model.item_factors)


def measure_cornac_bpr(directory):
    matrix, test_pairs = read_interactions(directory)
    id_maps = [{index: index for index in range(size)} for size in matrix.shape]
    dataset = cornac.data.Dataset(*matrix.shape, *id_maps, (*matrix.nonzero(), matrix.data))
    _ = dataset.matrix  # Cached, so that it is not timed.
    epochs, rate, regularisation = settings.BPR_PEER_SETTINGS["Cornac"]
    params = {"max_iter": epochs, "learning_rate": rate, "lambda_reg": regularisation, "num_threads": os.cpu_count()}

    def fit_and_rank():
        model = cornac.models.BPR(k=settings.BPR_FACTORS, use_bias=False, **params).fit(dataset)
        return rank_with_factors(matrix, model.u_factors, model.i_factors)

    seconds, top_items = time_call(fit_and_rank)
    return {"seconds": seconds, "ndcg": compute_ndcg(top_items, *test_pairs)}


if __name__ == "__main__":
    run_job(
        {
            "irspack SLIM": make_job(rank_irspack_slim),
            "fastslim": make_job(rank_fastslim),
            "rusket BPR": make_job(partial(rank_rusket_bpr, *settings.BPR_PEER_SETTINGS["rusket"])),
            "rusket BPR, short": make_job(partial(rank_rusket_bpr, *settings.SHORT_RUSKET_SETTINGS)),
            "implicit BPR": make_job(rank_implicit_bpr),
            "Cornac BPR": measure_cornac_bpr,
        }
    )
