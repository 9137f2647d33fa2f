"""Accuracy metrics, computed by the same code for ursim and for each peer."""

import numpy as np


def compute_rmse(predictions, ratings):
    return float(np.sqrt(np.mean((np.asarray(predictions, float) - ratings) ** 2)))


def compute_ndcg(top_items, test_users, test_items):
    """The mean nDCG of `top_items`, of shape (users, n), over the users who have a test pair."""
    rows, stride = np.arange(len(top_items))[:, None], int(max(top_items.max(), test_items.max())) + 2
    hits = np.isin(rows * stride + top_items, test_users.astype(np.int64) * stride + test_items)
    gains, counts = 1 / np.log2(np.arange(top_items.shape[1]) + 2), np.bincount(test_users, minlength=len(top_items))
    return float(np.mean(((hits @ gains) / np.cumsum(gains)[np.minimum(counts, len(gains)) - 1])[counts > 0]))


def compute_sample_ndcg(top_items, sampled_users, test_users, test_items):
    """Like `compute_ndcg`, where `top_items` has a row for each of the ascending `sampled_users`."""
    is_sampled = np.isin(test_users, sampled_users)
    return compute_ndcg(top_items, np.searchsorted(sampled_users, test_users[is_sampled]), test_items[is_sampled])


def sample_indices(count, sample_size):
    """Ascending indices below `count`. The seed is fixed, so both sides get the same sample."""
    return np.sort(np.random.default_rng(0).permutation(count)[:sample_size])
