"""The kernels of BPR against reference implementations, and its schedule."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import expit

from recsys_core.compute.simd import choose_row_chunk, pad_to_lanes
from recsys_core.data.sparse import CsrMatrix
from recsys_core.models.bpr import kernels, training
from recsys_core.models.bpr.fold_in import UserSolver


def draw_reference_index(key, count):
    bits = key * 0x9E3779B97F4A7C15 % 2**64
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> shift) * multiplier % 2**64
    return (bits >> 32) * count >> 32


def split_into_batches(samples):
    return [samples[start : start + 16] for start in range(0, len(samples), 16)]


def apply_reference_samples(samples, w, h, rate, regularisation):
    w, h = w.astype(float), h.astype(float)
    for batch in split_into_batches(samples):
        for (u, i, j), s in zip(batch, [expit(w[u] @ (h[j] - h[i])) for u, i, j in batch]):
            old = np.array([w[u], h[i], h[j]])
            w[u], h[i], h[j] = old + rate * (s * np.array([old[1] - old[2], old[0], -old[0]]) - regularisation * old)
    return w, h


def fit_reference_user(history, h, regularisation):
    h, negatives = h.astype(float), np.flatnonzero(h.any(axis=1))
    epochs = range(1, 1 + max(10, 1000 // len(history)))
    pairs = [(i, negatives[draw_reference_index(e * 2**32 + i, len(negatives))]) for e in epochs for i in history]
    differences = np.array([h[i] - h[j] for i, j in pairs if j not in history])
    w, first_rate = np.zeros(h.shape[1]), 0.3 * len(negatives) / np.square(h).sum()
    for index, batch in enumerate(split_into_batches(differences)):
        rate = first_rate * (1 - 16 * index / len(differences))
        w = (w + rate * expit(-batch @ w) @ batch) / (1 + len(batch) * rate * regularisation)
    return w


def make_factors(rng, row_count, factor_count):
    factors = np.zeros((row_count, pad_to_lanes(factor_count)), np.float32)
    factors[:, :factor_count] = rng.normal(0, factor_count**-0.5, (row_count, factor_count))
    return factors


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 200), st.integers(1, 30), st.sampled_from([1, 2, 4]))
def test_each_interaction_gets_a_negative_from_its_item_block(seed, user_count, item_count, block_count):
    rng = np.random.default_rng(seed)
    b = rng.random((user_count, item_count)) < 0.3
    user_blocks = training.build_user_blocks(CsrMatrix.from_dense(b), block_count, seed)
    item_blocks = training.partition_items(np.arange(item_count, dtype=np.uint32), item_count, block_count, rng)
    groups = [group.tolist() for group in np.split(item_blocks.items, item_blocks.offsets[1:-1])]
    pairs = [list(zip(block.users.tolist(), block.items.tolist())) for block in user_blocks]
    assert sorted(pair for block_pairs in pairs for pair in block_pairs) == list(zip(*np.nonzero(b)))
    assert sum(len(set(block.users)) for block in user_blocks) == b.any(axis=1).sum()
    for block, block_pairs in zip(user_blocks, pairs):
        samples = np.empty((len(block_pairs), 3), np.uint32)
        starts, stops = kernels.draw_samples(block, item_blocks, seed, samples)
        for group, start, stop in zip(groups, starts, stops):
            keyed = [(key, u, i) for key, (u, i) in enumerate(block_pairs, seed) if i in group]
            drawn = [[u, i, group[draw_reference_index(key, len(group))]] for key, u, i in keyed]
            assert samples[start:stop].tolist() == [[u, i, j] for u, i, j in drawn if not b[u, j]]


@pytest.mark.parametrize(("factor_count", "sample_count"), [(5, 0), (5, 70), (64, 33), (200, 16)])
def test_steps_match_the_reference(factor_count, sample_count):
    rng = np.random.default_rng(factor_count)
    w, h = make_factors(rng, 4, factor_count), make_factors(rng, 6, factor_count)
    rows = [[rng.integers(4), *rng.permutation(6)[:2]] for _ in range(sample_count)]
    samples = np.array(rows, np.uint32).reshape(-1, 3)
    expected = apply_reference_samples(samples, w, h, 0.2, 0.05)
    kernels.apply_samples(samples, w, h, np.float32(0.2), np.float32(0.05), choose_row_chunk(w.shape[1]))
    assert_allclose(np.vstack([w, h]), np.vstack(expected), atol=1e-5)


@pytest.mark.parametrize(("factor_count", "length"), [(5, 1), (5, 120), (64, 7), (200, 30)])
def test_fold_in_matches_the_reference_and_its_terms_sum_to_it(factor_count, length):
    rng = np.random.default_rng(length)
    h, history = make_factors(rng, 150, factor_count), np.sort(rng.permutation(150)[:length]).astype(np.uint32)
    h[3] = 0
    solver, b = UserSolver.from_item_factors(h, 0.02), np.zeros((3, 150))
    b[1, history] = b[2, history[1:]] = 1
    empty, full, ablated = solver.fit_users(CsrMatrix.from_dense(b))
    assert not empty.any()
    assert_allclose(full, fit_reference_user(history.tolist(), h, 0.02), atol=1e-4)
    assert_allclose(solver.decompose_factors(history).sum(axis=0), full, atol=1e-4)
    assert_array_equal(solver.fit_leave_one_out(history, np.array([0]))[0], ablated)


def test_fold_in_approaches_the_minimum_of_the_loss():
    h = make_factors(np.random.default_rng(0), 300, 5)
    b = h[:, 0] + h[:, 1] > 0.9
    differences = (h[b, None] - h[~b]).reshape(-1, h.shape[1]).astype(float)

    def compute_loss(w):
        return np.logaddexp(0, -differences @ w).mean() + 0.02 * w @ w / 2

    (actual,) = UserSolver.from_item_factors(h, 0.02).fit_users(CsrMatrix.from_dense(b[None]))
    assert compute_loss(actual) == pytest.approx(minimize(compute_loss, np.zeros(h.shape[1])).fun, rel=0.01)


def test_a_user_with_every_item_has_no_sample():
    solver = UserSolver.from_item_factors(make_factors(np.random.default_rng(0), 4, 5), 0.02)
    assert not solver.fit_users(CsrMatrix.from_dense(np.ones((1, 4)))).any()
    assert not solver.decompose_factors(np.arange(4, dtype=np.uint32)).any()
