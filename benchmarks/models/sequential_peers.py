"""The peers' side of the sequential benchmarks: the transition models in plain SciPy, and Cornac's TIFU-KNN."""

from functools import partial

import cornac
import numpy as np
from scipy import sparse

from benchmarks.common.measurement import run_job, time_call
from benchmarks.common.metrics import compute_ndcg, compute_sample_ndcg, sample_indices
from benchmarks.common.sequence_splits import TIFU_PARAMS, TIFU_SAMPLE_SIZE, TOP_N, SequenceSplit

USER_BATCH_SIZE = 256
MIN_DENSE_FRACTION = 0.2


def count_transitions(split, window=1, distance_weighting="power", distance_power=1, **_):
    distances = np.arange(1, window + 1, dtype=np.float32)
    weights = 1 / np.log10(distances + 1.7) if distance_weighting == "log" else distances**-distance_power
    items, shape = split.items.astype(np.int32), (split.shape[1],) * 2
    masks = [split.users[:-distance] == split.users[distance:] for distance in range(1, window + 1)]
    sources = [items[: len(mask)][mask] for mask in masks]
    targets = [items[-len(mask) :][mask] for mask in masks]
    values = np.repeat(weights, [len(part) for part in sources])
    return sparse.csr_array((values, (np.concatenate(sources), np.concatenate(targets))), shape)


def build_histories(split, length, compute_weights):
    """Each user's latest `length` items, weighted by `compute_weights(ages, history_lengths)`."""
    counts = np.bincount(split.users, minlength=split.shape[0])
    ages = np.cumsum(counts)[split.users] - 1 - np.arange(len(split.users))
    is_recent = ages < length
    users, items = split.users[is_recent].astype(np.int32), split.items[is_recent].astype(np.int32)
    weights = compute_weights(ages[is_recent], np.minimum(counts, length)[users])
    return sparse.csr_array((weights.astype(np.float32), (users, items)), split.shape)


def fit_markov(split, _):
    return build_histories(split, 1, lambda ages, _: np.ones(len(ages))), count_transitions(split), None


def fit_rules(split, params):
    rules = count_transitions(split, **params)
    if limit := params.get("model_size"):
        for row in np.flatnonzero(np.diff(rules.indptr) > limit):
            values = rules.data[rules.indptr[row] : rules.indptr[row + 1]]
            values[np.argpartition(-values, limit)[limit:]] = 0
        rules.eliminate_zeros()
    if params.get("idf_scaling"):
        log_counts = np.log(np.maximum(np.bincount(split.items, minlength=split.shape[1]), 1))
        rules.data *= np.repeat((log_counts.max() - log_counts) / np.ptp(log_counts), np.diff(rules.indptr))
    histories = build_histories(
        split, params["history_length"], lambda ages, _: (ages + 1.0) ** -params["history_power"]
    )
    return histories, rules, None


def fit_pctm(split, params):
    evidence, counts = count_transitions(split, **params), np.bincount(split.items, minlength=split.shape[1])
    evidence.data = np.log1p(evidence.data * np.float32(np.count_nonzero(counts) / params["smoothing"]))
    head_length, tail_weight = params["head_length"], params["tail_weight"]
    head = params["history_decay"] ** np.arange(head_length)

    def compute_weights(ages, lengths):
        head_scales = (1 - tail_weight * (lengths > head_length)) / head.cumsum().take(lengths - 1, mode="clip")
        tail = tail_weight / np.maximum(lengths - head_length, 1)
        return np.where(ages < head_length, head.take(ages, mode="clip") * head_scales, tail)

    item_scores = (params["popularity_power"] * np.log1p(counts)).astype(np.float32)
    histories = build_histories(split, params["history_length"], compute_weights)
    return histories, evidence, item_scores if item_scores.any() else None


def select_dense_top_items(scores):
    top_items = np.argpartition(scores, -TOP_N)[:, -TOP_N:]
    return np.take_along_axis(top_items, np.argsort(-np.take_along_axis(scores, top_items, 1)), 1)


def select_sparse_top_items(scores):
    """Only stored scores are ranked, so a list may be short."""
    top_items = np.full((scores.shape[0], TOP_N), -1)
    for row, (start, stop) in enumerate(zip(scores.indptr[:-1].tolist(), scores.indptr[1:].tolist())):
        losses = -scores.data[start:stop]
        best = losses.argpartition(TOP_N)[:TOP_N] if stop - start > TOP_N else np.arange(stop - start)
        top_items[row, : len(best)] = scores.indices[start:stop][best[losses[best].argsort()]]
    return top_items


def rank_with_scipy(split, fit, params):
    """Weights and scores are dense or sparse, whichever was measured to be faster at their density."""
    histories, weights, item_scores = fit(split, params)
    seen = build_histories(split, len(split.items), lambda ages, _: np.full(len(ages), 1e30))
    if item_scores is not None or (weights.nnz > MIN_DENSE_FRACTION * weights.shape[0] ** 2):
        weights = weights.toarray()
    top_items = []
    for start in range(0, split.shape[0], USER_BATCH_SIZE):
        batch = slice(start, start + USER_BATCH_SIZE)
        scores = histories[batch] @ weights
        if sparse.issparse(scores):
            top_items.append(select_sparse_top_items(scores - seen[batch]))
        else:
            scores += 0 if item_scores is None else item_scores
            scores[seen[batch].nonzero()] = -np.inf
            top_items.append(select_dense_top_items(scores))
    return np.vstack(top_items)


def measure_scipy(directory, model, fit):
    split = SequenceSplit.read(directory)
    seconds, top_items = time_call(rank_with_scipy, split, fit, split.get_params(model))
    return {"seconds": seconds, "ndcg": compute_ndcg(top_items, split.test_users, split.test_items), "one_core": True}


def measure_cornac(directory):
    """Cornac's `score` averages the neighbours' vectors to one number, so this takes their mean for each item."""
    split = SequenceSplit.read(directory)
    rows = list(zip(split.users.tolist(), split.baskets.tolist(), split.items.tolist()))
    # Cornac leaves each user's last basket out of the training vectors.
    rows += [(user, -1 - user, item) for user, item in zip(split.test_users.tolist(), split.test_items.tolist())]
    dataset = cornac.data.BasketDataset.from_ubi(rows)
    names = "k", "basket_decay", "group_decay", "own_weight", "basket_groups"
    model = cornac.models.TIFUKNN("TIFU-KNN", *map(TIFU_PARAMS.get, names))
    fit_seconds, _ = time_call(model.fit, dataset)
    item_indices, sampled_users = np.array(dataset.item_ids), sample_indices(split.shape[0], TIFU_SAMPLE_SIZE)

    def list_baskets(user):
        items, baskets = split.items[split.users == user], split.baskets[split.users == user]
        return [[dataset.iid_map[item] for item in items[baskets == basket]] for basket in np.unique(baskets)]

    def rank_users(histories):
        vectors = np.array([model._compute_user_vector(baskets) for baskets in histories])
        neighbours = model.tree.query(vectors, model.n_neighbors, workers=-1)[1]
        means = np.array([model.user_vectors[users].mean(axis=0) for users in neighbours])
        return item_indices[select_dense_top_items(model.alpha * vectors + (1 - model.alpha) * means)]

    ranking_seconds, top_items = time_call(rank_users, list(map(list_baskets, sampled_users)))
    return {
        "seconds": fit_seconds + ranking_seconds * split.shape[0] / len(sampled_users),
        "fit": fit_seconds,
        "ndcg": compute_sample_ndcg(top_items, sampled_users, split.test_users, split.test_items),
        "scaled": f"{len(sampled_users):,} users",
    }


if __name__ == "__main__":
    run_job(
        {
            "SciPy Markov chain": partial(measure_scipy, model="markov", fit=fit_markov),
            "SciPy sequential rules": partial(measure_scipy, model="sequential-rules", fit=fit_rules),
            "SciPy PCTM": partial(measure_scipy, model="pctm", fit=fit_pctm),
            "Cornac TIFU-KNN": measure_cornac,
        }
    )
