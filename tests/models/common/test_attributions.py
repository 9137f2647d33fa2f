"""The attribution kernels against a sort."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from support import make_dense_problem, to_csr_matrix

from recsys_core.compute.threads import limit_threads
from recsys_core.models.common.attributions import (
    MAX_ATTRIBUTIONS,
    compute_attributions_by_user,
    compute_linear_attributions,
)


def select_largest(indices, values):
    top = sorted(np.flatnonzero(values > 0), key=lambda position: -values[position])[:MAX_ATTRIBUTIONS]
    padding = [0] * (MAX_ATTRIBUTIONS - len(top))
    return [*indices[top], *padding], [*values[top], *padding]


@given(st.integers(0, 10**6), st.sampled_from([1, 3]))
def test_kernels_select_the_largest_attributions(seed, thread_count):
    user_count = 300 if seed % 9 == 0 else 9
    histories, pairs = (to_csr_matrix(make_dense_problem(seed + n, users=user_count, items=40)[0]) for n in range(2))
    weights = np.random.default_rng(seed).integers(-20, 5, (40, 40)).astype(np.float32)
    user_items = [histories.indices[histories.get_row_slice(user)] for user in range(user_count)]
    expected = [
        select_largest(user_items[user], weights[item, user_items[user]])
        for user, item in zip(pairs.get_row_indices(), pairs.indices)
    ]
    expected_indices, expected_values = zip(*expected)
    with limit_threads(thread_count):
        by_weights = compute_linear_attributions(pairs, histories, lambda items: weights[items])
        by_user = compute_attributions_by_user(
            pairs, histories, lambda user, items: weights[np.ix_(items, user_items[user])]
        )
    for actual in (by_weights, by_user):
        assert_array_equal(actual.indices, expected_indices)
        assert_array_equal(actual.values, expected_values)
