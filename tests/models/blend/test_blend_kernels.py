"""Each part of the blend against its reference implementation."""

import numpy as np
import pytest
import reference_ranking as reference
import sklearn.linear_model
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support import make_dense_problem, make_training_set, to_csr_matrix, to_dense_with_nan

from recsys_core.data.interactions import UserInteractions
from recsys_core.data.sparse import CsrMatrix
from recsys_core.models.blend import item_neighbours, item_terms, kernels, local_ease
from recsys_core.models.blend.attributions import AttributionLayout, add_attributions
from recsys_core.models.blend.base_models import NeighbourRanker, ProjectionRanker
from recsys_core.models.blend.history_weights import WEIGHTING_NAMES, HistoryWeights, RatingStatistics

seeds = st.integers(0, 10**6)
FIVE_STARS = RatingStatistics(False, dislike_threshold=3, like_threshold=4, rating_unit=1, mean_strength=-0.5)


def make_history_weights(items, ratings, timestamps):
    row = CsrMatrix(np.array([0, len(items)]), items.astype(np.uint32), ratings.astype(np.float32), 12)
    return HistoryWeights(UserInteractions(row, timestamps=timestamps), FIVE_STARS)


def sample_history(seed):
    """Items, ratings and timestamps, with tied timestamps and with events (NaN) among the ratings."""
    rng = np.random.default_rng(seed)
    count = rng.integers(1, 9)
    items = np.sort(rng.permutation(12)[:count])
    return items, rng.choice([1, 2, 3, 4, 5, np.nan], count), rng.integers(4, size=count).astype(float)


def to_dense(matrix):
    """Also for rows whose columns are not sorted."""
    return np.nan_to_num(to_dense_with_nan(matrix))


@given(seeds)
def test_history_weights(seed):
    items, ratings, timestamps = sample_history(seed)
    weights = make_history_weights(items, ratings, timestamps)
    recency_ranks = np.array([(timestamps > time).sum() for time in timestamps])
    assert_allclose(weights["liked"].data, [1 if rating >= 4 else 0 if rating < 3 else 0.5 for rating in ratings])
    mean = (np.nansum(ratings) + 3 * 3.5) / (np.isfinite(ratings).sum() + 3)
    assert_allclose(weights["opinion"].data, np.nan_to_num(ratings - mean), atol=1e-5)
    assert_allclose(weights["recent"].data, 0.9**recency_ranks * ~(ratings < 3), atol=1e-6)
    assert_allclose(weights["latest"].data, 0.5**recency_ranks * ~(ratings < 3), atol=1e-6)


@given(seeds, st.sampled_from(WEIGHTING_NAMES), st.booleans())
def test_leave_one_out_scores_equal_those_of_the_shorter_history(seed, weighting, is_sparse):
    rng, (items, ratings, timestamps) = np.random.default_rng(seed), sample_history(seed)
    vectors, scales = rng.normal(size=(12, 3)).astype(np.float32), rng.uniform(1, 2, 12).astype(np.float32)
    w = vectors / scales[:, None] @ vectors.T * scales
    model = ProjectionRanker("", weighting, False, vectors, scales)
    if is_sparse:
        w *= rng.random(w.shape) < 0.6
        model = NeighbourRanker("", weighting, False, to_csr_matrix(w, np.logical_not))
    history, recommended = make_history_weights(items, ratings, timestamps), np.array([0, 3, 7])
    y = history[{"liked": "chosen", "opinion": "seen"}.get(weighting, weighting)].data
    z = history[weighting].data @ w[items] / np.sqrt(y @ (w**2).mean(axis=1)[items] or 1)
    assert_allclose(model.score(history).standardised[0], z, atol=1e-3)

    pairs = CsrMatrix.from_cartesian_product(np.array([0]), recommended, (1, 12))
    full, reduced = model.score_leave_one_out(history, AttributionLayout.from_matrices(history.seen, pairs), {})
    assert_allclose(full, z[recommended], atol=1e-3)
    for index, actual in enumerate(reduced.reshape(len(items), 3)):
        shorter = make_history_weights(*(np.delete(array, index) for array in (items, ratings, timestamps)))
        assert_allclose(actual, model.score(shorter).standardised[0, recommended], atol=2e-2)


def test_add_attributions():
    rng = np.random.default_rng(0)
    history, recommended = (to_csr_matrix(make_dense_problem(seed)[0]) for seed in (0, 1))
    layout = AttributionLayout.from_matrices(history, recommended)
    full_scores, weights = rng.random((2, len(recommended)), np.float32)
    reduced_scores, actual = rng.random((2, layout.offsets[-1]), np.float32)
    pairs = recommended.get_entry_indices(history.get_row_indices())
    expected = actual + weights[pairs] * (full_scores[pairs] - reduced_scores)
    add_attributions(layout, full_scores, reduced_scores, weights, actual)
    assert_allclose(actual, expected, atol=1e-6)


def test_weighted_sum_of_compressed_scores():
    rng = np.random.default_rng(0)
    scores, scales, weights = (rng.normal(size=shape).astype(np.float32) for shape in ((3, 37), 3, 37))
    totals, z = np.ones((3, 37), np.float32), scores * scales[:, None]
    kernels.add_weighted_scores(scores, scales, weights, totals)
    assert_allclose(totals, 1 + weights * z / np.sqrt(1 + abs(z)), atol=1e-5)
    assert_allclose(kernels.compress_scores(z), z / np.sqrt(1 + abs(z)), atol=1e-6)


def compute_reference_inverse(b, neighbourhood, scale, diagonal_fraction):
    x = reference.scale_by_degrees(b, b, row_exponent=-0.25)
    x = x[:, neighbourhood] / np.sqrt((x**2).sum() / b.sum())
    penalties = scale * np.clip(3 * b.sum() / b.any(axis=0).sum(), 10, 300) + diagonal_fraction * (x**2).sum(axis=0)
    return np.linalg.inv(x.T @ x + np.diag(penalties))


@pytest.mark.parametrize("max_unclustered_items", [5, 100])
def test_local_ease(max_unclustered_items, monkeypatch):
    limits = {"_MAX_UNCLUSTERED_ITEMS": max_unclustered_items, "_MAX_POPULAR_ITEMS": 8, "_GRAPH_DEGREE": 3}
    limits |= {"_MAX_NEIGHBOURHOOD_SIZE": 9, "_MAX_CLUSTER_SIZE": 6, "_MIN_CLUSTER_SIZE": 3, "_TILE_SIZE": 2}
    for name, value in limits.items():
        monkeypatch.setattr(local_ease, name, value)
    b = np.isfinite(make_dense_problem(0, 200, 25)[0]).astype(float)
    interactions = to_csr_matrix(b, np.logical_not)
    clusters = local_ease.cluster_items(interactions)
    assert sorted(np.concatenate([cluster.items for cluster in clusters])) == list(np.flatnonzero(b.any(axis=0)))
    assert (len(clusters) > 1) == (max_unclustered_items < 25)
    penalties = [local_ease.RidgePenalty(1, 2), local_ease.RidgePenalty(0.1, 0)]
    for penalty, actual in zip(penalties, local_ease.fit_weights(interactions, clusters, penalties)):
        p = np.eye(25)
        for items, neighbourhood in clusters:
            inverse = compute_reference_inverse(b, neighbourhood, *penalty)
            p[np.ix_(items, neighbourhood)] = inverse[np.isin(neighbourhood, items)]
        assert_allclose(to_dense(actual), np.eye(25) - p / p.diagonal(), atol=1e-4)


@pytest.mark.parametrize(("size", "row_count"), [(1, 1), (50, 50), (97, 1), (350, 40), (400, 300)])
def test_last_inverse_rows(size, row_count):
    x = np.random.default_rng(size).normal(size=(size, 20))
    matrix = x @ x.T + 10 * np.eye(size)
    actual = local_ease.compute_last_inverse_rows(matrix.astype(np.float32), row_count)
    assert_allclose(actual, np.linalg.inv(matrix)[-row_count:], atol=1e-5)


def test_neighbourhood_size_is_bounded_by_the_interaction_count(monkeypatch):
    monkeypatch.setattr(local_ease, "_MAX_UNCLUSTERED_ITEMS", 0)
    b = np.random.default_rng(0).random((300, 900)) < 0.01
    for items, neighbourhood in local_ease.cluster_items(to_csr_matrix(b.astype(float), np.logical_not)):
        assert len(items) <= len(set(neighbourhood)) == len(neighbourhood) <= len(items) + b[:, items].sum() / 2


@settings(max_examples=10)
@given(seeds)
def test_session_and_successor_neighbours(seed):
    """With few enough items that no row is truncated."""
    rng, seen = np.random.default_rng(seed), make_training_set(make_dense_problem(seed, 6, 40)[0]).seen
    timestamps = rng.permutation(len(seen)).astype(float)
    session_counts, successor_counts = np.zeros((40, 40)), np.zeros((40, 40))
    for entries in map(seen.get_row_slice, range(6)):
        items = seen.indices[entries][np.argsort(timestamps[entries])]
        for a, first in enumerate(items):
            for b, second in enumerate(items):
                session_counts[first, second] += (a != b) * sum((a + n) // 16 == (b + n) // 16 for n in (0, 8))
                successor_counts[first, second] += 0 < b - a <= 3
    sequences = item_neighbours.sort_by_time(seen, timestamps, rng)
    scales = np.outer(seen.nnz_per_column + 5, seen.nnz_per_column + 5) ** -0.5
    assert_allclose(to_dense(item_neighbours.build_session_neighbours(sequences)), session_counts * scales, atol=1e-6)
    successors = item_neighbours.build_successor_neighbours(sequences)
    assert_allclose(to_dense(successors), successor_counts * scales, atol=1e-6)


@pytest.mark.parametrize("layout", ["dense", "sparse"])
def test_content_neighbours(layout):
    ratings, vectors = make_dense_problem(0)
    features = make_training_set(ratings, vectors, layout).features
    if layout == "dense":
        vectors = (vectors - vectors[vectors.any(axis=1)].mean(axis=0)) * vectors.any(axis=1)[:, None]
    unit_vectors = vectors * reference.compute_power_or_zero((vectors**2).sum(axis=1), -0.5)[:, None]
    actual = item_neighbours.build_content_neighbours(item_neighbours.normalise_features(features))
    assert_allclose(to_dense(actual), np.maximum(unit_vectors @ unit_vectors.T - np.eye(len(vectors)), 0), atol=1e-5)


def test_title_neighbours():
    titles = ["Rocky (1976)", "ROCKY II (1979)", "Jaws II (1976)", "", "Heat"]
    cosines = to_dense(item_neighbours.build_title_neighbours(titles))
    shared_idf, unique_idf = np.log(5 / 2), np.log(5)
    assert cosines[0] == pytest.approx([0, 0.5**0.5, 0, 0, 0])
    assert cosines[1, 2] == pytest.approx(shared_idf / np.sqrt(2 * (shared_idf**2 + unique_idf**2)))


def test_titles_without_words_have_no_neighbours():
    assert not len(item_neighbours.build_title_neighbours(["1", "2", ""]))


def test_item_terms():
    ratings, vectors = make_dense_problem(0)
    training, counts = make_training_set(ratings), np.isfinite(ratings).sum(axis=0)
    terms, log_counts = item_terms.compute_item_terms(training, vectors), np.log1p(counts)
    assert_allclose(terms[item_terms.POPULARITY], log_counts - log_counts @ counts / counts.sum(), atol=1e-5)
    deviations = np.nansum(ratings - np.nanmean(ratings), axis=0) / training.scale.rating_unit
    assert_allclose(terms[item_terms.RATING_BIAS], deviations / (counts + 10), atol=1e-5)
    likes = HistoryWeights(training, RatingStatistics.from_training_set(training))["liked"].to_dense().sum(axis=0)
    ridge = sklearn.linear_model.Ridge(3).fit(vectors[counts > 0], np.log1p(likes)[counts > 0])
    predictions = ridge.predict(vectors) - np.log1p(likes)[counts > 0].mean()
    assert_allclose(terms[item_terms.PREDICTED_POPULARITY], predictions * (counts == 0), atol=1e-5)
