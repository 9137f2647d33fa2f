"""Top-N selection against the reference implementation."""

import numpy as np
import reference
from hypothesis import given
from hypothesis import strategies as st
from support import make_dense_problem, to_csr_matrix

from recsys_core.models.base import Scorer
from recsys_core.models.common.top_n import compute_popularity_bonuses, iter_top_n


class FixedScorer(Scorer):
    def __init__(self, scores):
        self.scores = scores

    def score_users(self, users, shape):
        return self.scores[users]


@given(st.integers(0, 10**6), st.sampled_from([1, 4, 50]))
def test_selection_matches_the_reference(seed, n):
    dense_ratings, _ = make_dense_problem(seed, items=20 + seed % 130)
    ratings, users = to_csr_matrix(dense_ratings), np.arange(len(dense_ratings))
    scores = np.random.default_rng(seed).integers(-3, 4, ratings.shape).astype(np.float32)
    offsets = compute_popularity_bonuses(ratings.nnz_per_column, seed % 2)
    (top_n,) = iter_top_n(FixedScorer(scores), ratings, users, n, offsets, ratings.nnz_per_column)
    actual = [top_n.items[top_n.users == user].tolist() for user in users]
    assert actual == reference.select_top_n(scores + offsets, dense_ratings, n)
