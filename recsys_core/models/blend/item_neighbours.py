"""Sparse item-item weights from random walks, from proximity in time, from features and from titles."""

import re
from dataclasses import replace

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.threads import run_tasks, split_range, use_serial_blas
from recsys_core.data.features import FeatureMatrix, normalise_rows
from recsys_core.data.sparse import CsrMatrix, RowRange, as_dense, build_indptr
from recsys_core.data.time_order import argsort_by_time
from recsys_core.models.common.sparse_scores import truncate_rows
from recsys_core.models.common.truncated_svd import Matrix, compute_row_components
from recsys_core.models.ranking.sparse_products import (
    compute_powers,
    compute_random_walk_weights,
    multiply_to_dense,
    prune_rows,
    scale_rows,
    select_top_products,
)
from recsys_core.models.sequential.transitions import count_transitions

# The maximum number of neighbours of an item, by their source.
_RANDOM_WALK_K, _TEMPORAL_K, _CONTENT_K, _TITLE_K = 200, 200, 50, 20
_MIN_NEIGHBOURS, _NEIGHBOURS_PER_INTERACTION = 30, 10
_TRANSITION_WINDOW, _TRANSITION_K = 20, 400
_SESSION_LENGTH, _SUCCESSOR_COUNT = 16, 3
# Added to each item's count, so that two rare items with one co-occurrence do not get a high cosine.
_COUNT_SHRINKAGE = 5
_COMPONENT_COUNT = 64
# A word in more titles than this does not identify a series.
_MAX_WORD_FREQUENCY = 50
_WORD = re.compile(r"[^\W\d_]{2,}")


def compute_neighbour_limits(interaction_counts: Array) -> Array:
    """The maximum neighbour count of each item. It grows with its count, which bounds the model's size by nnz."""
    return np.asarray(_MIN_NEIGHBOURS + _NEIGHBOURS_PER_INTERACTION * interaction_counts)


def _apply_neighbour_limits(weights: CsrMatrix, interaction_counts: Array) -> CsrMatrix:
    width = max(weights.nnz_per_row.max(), 1)
    left_aligned = np.zeros((weights.row_count, width), np.float32)
    left_aligned[np.arange(width) < weights.nnz_per_row[:, None]] = weights.data
    pruned = prune_rows(left_aligned, np.minimum(compute_neighbour_limits(interaction_counts), width))
    entries = pruned.repeat_per_entry(weights.indptr[:-1]) + pruned.indices
    return CsrMatrix(pruned.indptr, weights.indices[entries], pruned.data, weights.column_count)


def build_random_walk_neighbours(interactions: CsrMatrix) -> CsrMatrix:
    weights = compute_random_walk_weights(interactions, alpha=1.0, beta=0.5, k=_RANDOM_WALK_K)
    return _apply_neighbour_limits(weights, interactions.nnz_per_column)


def sort_by_time(seen: CsrMatrix, timestamps: Array, rng: np.random.Generator) -> CsrMatrix:
    """A 0/1 matrix with each user's items in time order. Ties are broken at random, so that ids have no effect."""
    order = argsort_by_time(seen, timestamps, rng.random(len(seen), np.float32))
    return replace(seen, indices=seen.indices[order]).with_ones()


def build_session_neighbours(sequences: CsrMatrix) -> CsrMatrix:
    """The cosine of two items over sessions, which are windows of a user's `sequences` that overlap by half."""
    positions, windows = np.arange(len(sequences)) - sequences.repeat_per_entry(sequences.indptr[:-1]), []
    for offset in (0, _SESSION_LENGTH // 2):
        starts = np.flatnonzero((positions == 0) | (positions % _SESSION_LENGTH == offset))
        windows.append(replace(sequences, indptr=np.append(starts, len(sequences))))
    sessions = CsrMatrix.stack_rows(windows)
    return _compute_shrunk_cosines(sessions.transpose(), sessions, sequences.nnz_per_column)


def build_successor_neighbours(sequences: CsrMatrix) -> CsrMatrix:
    """The same cosine, counting an occurrence if the second item is among the next `_SUCCESSOR_COUNT` of the first."""
    entry_count, padded_items = len(sequences), np.pad(sequences.indices, (0, _SUCCESSOR_COUNT))
    remaining_counts = sequences.repeat_per_entry(sequences.indptr[1:]) - np.arange(entry_count) - 1
    next_items = np.lib.stride_tricks.sliding_window_view(padded_items[1:], _SUCCESSOR_COUNT)
    is_same_user = np.arange(_SUCCESSOR_COUNT) < remaining_counts[:, None]
    # The right operand counts as 0/1, so it needs no values.
    indptr = build_indptr(is_same_user.sum(axis=1))
    successors = CsrMatrix(indptr, next_items[is_same_user], sequences.data[:0], sequences.column_count)
    entries_by_item = replace(sequences, indptr=np.arange(entry_count + 1)).transpose()
    return _compute_shrunk_cosines(entries_by_item, successors, sequences.nnz_per_column)


def build_transition_neighbours(sequences: CsrMatrix) -> CsrMatrix:
    """ln(1 + 2 C), where each user adds 1 / d to C_ji if item i comes d events after item j, at their closest."""
    distance_weights = 1 / np.arange(1, _TRANSITION_WINDOW + 1, dtype=np.float32)
    counts = count_transitions(sequences, distance_weights, True, lambda rows: truncate_rows(rows, _TRANSITION_K))
    return counts.with_data(np.log1p(2 * counts.data))


def _compute_shrunk_cosines(left: CsrMatrix, right: CsrMatrix, interaction_counts: Array) -> CsrMatrix:
    scales = compute_powers(interaction_counts + _COUNT_SHRINKAGE, -0.5)
    products = select_top_products(left, right, scales, _TEMPORAL_K)
    return scale_rows(_apply_neighbour_limits(products, interaction_counts), scales)


def normalise_features(features: FeatureMatrix) -> Matrix:
    """Each item's vector at unit norm. Dense vectors are centred first, or all their cosines would be high."""
    matrix = features.matrix
    if isinstance(matrix, CsrMatrix):
        return scale_rows(matrix, features.moments.inverse_norms)
    mean = matrix[features.nonempty_mask].mean(axis=0, dtype=np.float64).astype(np.float32)
    return normalise_rows((matrix - mean) * features.nonempty_mask[:, None])


def reduce_features(vectors: Matrix, rng: np.random.Generator) -> Array:
    """The centred leading components of `vectors`, which nearly preserve dot products. Rows of zeros stay 0."""
    if vectors.shape[1] > _COMPONENT_COUNT:
        components = compute_row_components(vectors, _COMPONENT_COUNT, rng)
    else:
        components = as_dense(vectors)
    is_nonzero = np.abs(components).max(axis=1, initial=0) > 1e-6
    mean = components[is_nonzero].sum(axis=0) / max(is_nonzero.sum(), 1)
    return np.asarray((components - mean) * is_nonzero[:, None], np.float32)


def build_content_neighbours(unit_vectors: Matrix) -> CsrMatrix:
    """The highest positive cosines of the items' features."""
    by_feature = unit_vectors.transpose()

    def search_block(block: RowRange) -> CsrMatrix:
        items = np.arange(*block)
        if isinstance(unit_vectors, CsrMatrix) and isinstance(by_feature, CsrMatrix):
            cosines = multiply_to_dense(unit_vectors.take_rows(items), by_feature)
        else:
            cosines = unit_vectors[items] @ by_feature  # type: ignore[index]
        cosines[np.arange(len(items)), items] = 0
        return prune_rows(np.maximum(cosines, 0, out=cosines), np.full(len(items), _CONTENT_K))

    blocks = split_range(unit_vectors.shape[0], 64)
    with use_serial_blas():
        return CsrMatrix.stack_rows(run_tasks(search_block, blocks, "content neighbours"))


def build_title_neighbours(titles: list[str]) -> CsrMatrix:
    """The cosine of the titles' rare words, each weighted by its inverse document frequency. It finds sequels."""
    vocabulary: dict[str, int] = {}
    words_by_title = [
        sorted({vocabulary.setdefault(word, len(vocabulary)) for word in _WORD.findall(title.casefold())})
        for title in titles
    ]
    words = np.array([word for title_words in words_by_title for word in title_words], np.uint32)
    frequencies = np.bincount(words)[words]
    indptr, squared_idf = build_indptr(np.array(list(map(len, words_by_title)))), np.log(len(titles) / frequencies) ** 2
    squares = CsrMatrix(indptr, words, squared_idf.astype(np.float32), len(vocabulary))
    norms = np.sqrt(squares.sum_per_row(squares.data))
    inverse_norms = np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0).astype(np.float32)
    rare_words = squares.filter_entries(frequencies <= _MAX_WORD_FREQUENCY)
    return scale_rows(select_top_products(rare_words, rare_words.transpose(), inverse_norms, _TITLE_K), inverse_norms)
