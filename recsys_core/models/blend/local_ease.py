"""A sparse approximation of EASE, for a catalogue of any size.

    P = (X'X + diag(penalty + fraction * X'X))^-1        W_ij = -P_ij / P_jj

A user's row of X is weighted by d_u^-1/4, so that the most active users do not dominate. A large catalogue is
partitioned into clusters of related items (after Steck 2019, "Markov random fields for collaborative filtering").
A cluster's rows of P come from the inverse over its neighbourhood: the cluster and the items nearest to it. Together
they form a sparse approximate inverse. A neighbourhood's size is bounded by its cluster's interaction count, so a
large catalogue of rare items costs little.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.threads import run_tasks, split_into_slices, use_serial_blas
from recsys_core.data.sparse import CsrMatrix
from recsys_core.models.blend.item_neighbours import compute_neighbour_limits
from recsys_core.models.blend.kernels import accumulate_gram_rows, assemble_gram
from recsys_core.models.ranking import sparse_products
from recsys_core.models.ranking.ease import invert_in_place

# Up to this many items, a single cluster holds them all.
_MAX_UNCLUSTERED_ITEMS = 4000
_MIN_CLUSTER_SIZE, _MAX_CLUSTER_SIZE, _MAX_NEIGHBOURHOOD_SIZE = 24, 160, 1024
# The part of X'X that is precomputed: at most this many items, each with at least this many interactions.
_MAX_POPULAR_ITEMS, _MIN_POPULAR_COUNT = 8000, 50
_INTERACTIONS_PER_NEIGHBOUR = 2
_DISCARD_COLUMN_COUNT = 16
_TILE_SIZE = 96
_GRAPH_DEGREE = 100
_MAX_WEIGHTS_PER_ITEM = 400


class RidgePenalty(NamedTuple):
    scale: float  # Multiplies the base penalty, which is proportional to the items' mean interaction count.
    diagonal_fraction: float  # Of the diagonal of X'X.


class ItemCluster(NamedTuple):
    """`items` are ascending indices. `neighbourhood` has those of the nearest other items, and then `items`."""

    items: Array
    neighbourhood: Array


def estimate_gram_bytes(item_count: int) -> int:
    """The peak size of the dense item-item matrices: four for a single cluster, or else the precomputed part of X'X."""
    return max(16 * min(item_count, _MAX_UNCLUSTERED_ITEMS) ** 2, 4 * min(item_count, _MAX_POPULAR_ITEMS) ** 2)


def cluster_items(interactions: CsrMatrix) -> list[ItemCluster]:
    """Partitions the items that have an interaction, by growing a cluster from each unassigned one, popular first."""
    counts = interactions.nnz_per_column
    is_unassigned = counts > 0
    if is_unassigned.sum() <= _MAX_UNCLUSTERED_ITEMS:
        return [ItemCluster(np.flatnonzero(is_unassigned), np.flatnonzero(is_unassigned))]
    cosines = sparse_products.find_cosine_neighbours(interactions.transpose(), interactions, _GRAPH_DEGREE)
    graph, clusters, pool = sparse_products.normalise_row_sums(cosines), [], np.zeros(0, np.int64)
    for centre in np.argsort(-counts, kind="stable").tolist():
        if is_unassigned[centre]:
            reached, weights = _expand_weights(graph, *_expand_weights(graph, np.array([centre]), np.ones(1)))
            weights[reached == centre] = np.inf
            items = _select_top(reached[is_unassigned[reached]], weights[is_unassigned[reached]], _MAX_CLUSTER_SIZE)
            is_unassigned[items] = False
            # An item whose neighbours are all assigned would form a cluster alone, so small clusters are pooled.
            if len(items) >= _MIN_CLUSTER_SIZE:
                clusters.append(items)
            elif len(pool := np.union1d(pool, items)) >= _MAX_CLUSTER_SIZE // 2:
                clusters.append(pool)
                pool = pool[:0]
    return [ItemCluster(items, _find_neighbourhood(graph, items, counts)) for items in [*clusters, pool] if len(items)]


def _find_neighbourhood(graph: CsrMatrix, items: Array, counts: Array) -> Array:
    reached, weights = _expand_weights(graph, items, np.ones(len(items)))
    is_outside = ~np.isin(reached, items)
    supported_size = len(items) + counts[items].sum() // _INTERACTIONS_PER_NEIGHBOUR
    size = min(_MAX_NEIGHBOURHOOD_SIZE, 64 + 8 * len(items), supported_size)
    return np.append(_select_top(reached[is_outside], weights[is_outside], size - len(items)), items)


def _expand_weights(graph: CsrMatrix, items: Array, weights: Array) -> tuple[Array, Array]:
    """One diffusion step, w (I + graph), on the sparse vector that has `weights` at `items`."""
    rows = graph.take_rows(items)
    reached, inverse = np.unique(np.append(items, rows.indices), return_inverse=True)
    return reached, np.bincount(inverse, np.append(weights, rows.data * rows.repeat_per_entry(weights)))


def _select_top(items: Array, weights: Array, count: int) -> Array:
    return np.sort(items[np.argsort(-weights, kind="stable")[:count]])


def fit_weights(histories: CsrMatrix, clusters: list[ItemCluster], penalties: list[RidgePenalty]) -> list[CsrMatrix]:
    """W for each of `penalties`. `histories` has an entry for every interaction, even if its weight is 0."""
    counts, item_count = histories.nnz_per_column, histories.column_count
    x = sparse_products.scale_rows(histories, sparse_products.compute_powers(histories.nnz_per_row, -0.25))
    x = x.filter_entries(x.data != 0)
    # With a mean square of 1 over the interactions, one penalty serves every weighting.
    x = x.with_data(x.data / np.float32(np.sqrt(np.square(x.data).sum(dtype=np.float64) / len(histories)) or 1))
    lazy_gram = _LazyGram(x)
    base_penalty = float(np.clip(3 * counts[counts > 0].mean(), 10, 300))
    limits = np.minimum(compute_neighbour_limits(counts), _MAX_WEIGHTS_PER_ITEM)

    # The diagonal of P is unknown until every cluster is solved, so rows are pruned with 1 / A_jj in its place.
    diagonal_ratios = np.ones((len(penalties), item_count), np.float32)

    def solve_cluster(cluster: ItemCluster) -> list[CsrMatrix]:
        gram, blocks = lazy_gram.compute_submatrix(cluster.neighbourhood), []
        gram_diagonal, size = gram.diagonal().copy(), len(cluster.items)
        for penalty, ratios in zip(penalties, diagonal_ratios):
            np.fill_diagonal(gram, penalty.scale * base_penalty + (1 + penalty.diagonal_fraction) * gram_diagonal)
            rows = compute_last_inverse_rows(gram, size)
            rows *= -gram.diagonal()
            ratios[cluster.items] = -rows[:, -size:].diagonal()
            np.fill_diagonal(rows[:, -size:], 0)
            pruned = sparse_products.prune_rows(rows, limits[cluster.items])
            columns = cluster.neighbourhood[pruned.indices].astype(np.uint32)
            blocks.append(CsrMatrix(pruned.indptr, columns, pruned.data, item_count))
        return blocks

    with use_serial_blas():
        solutions = run_tasks(solve_cluster, clusters, "EASE") if len(clusters) > 1 else [solve_cluster(clusters[0])]
    items = np.concatenate([cluster.items for cluster in clusters])
    order, results = np.argsort(items), []
    for blocks, ratios in zip(zip(*solutions), diagonal_ratios):
        weights = CsrMatrix.stack_rows(blocks).take_rows(order).scatter_rows(items[order], item_count)
        results.append(weights.with_data(weights.data / ratios[weights.indices]))
    return results


def compute_last_inverse_rows(matrix: Array, row_count: int) -> Array:
    """The last `row_count` rows of the inverse of the symmetric positive definite `matrix` A.

    Block elimination gives A = U' D U, where U is unit upper triangular and the last block of D has `row_count` rows.
    That block's inverse is the corner of A^-1, and back substitution gives the rest of its rows. For a few rows this
    takes a third of the operations of a full inverse. LAPACK would hold the GIL, which matrix products release.
    """
    size, start = len(matrix), len(matrix) - row_count
    tiles = split_into_slices(start, _TILE_SIZE)
    upper, scaled_upper = np.empty((2, start, size), np.float32)  # U and D U, right of the diagonal blocks.

    def eliminate_tile(tile: slice) -> tuple[Array, Array]:
        """The inverse of the block of D, and the rows of D U right of it."""
        rows = upper[: tile.start, tile].T @ scaled_upper[: tile.start, tile.start :]
        np.subtract(matrix[tile, tile.start :], rows, out=rows)
        pivot, remainder = np.hsplit(rows, [len(rows)])
        invert_in_place(pivot)
        return pivot, remainder

    for tile in tiles:
        pivot_inverse, scaled_upper[tile, tile.stop :] = eliminate_tile(tile)
        np.matmul(pivot_inverse, scaled_upper[tile, tile.stop :], out=upper[tile, tile.stop :])
    corner = eliminate_tile(slice(start, size))[0]
    if not tiles:
        return corner
    inverse_rows = np.empty((row_count, size), np.float32)
    inverse_rows[:, start:] = corner
    for tile in reversed(tiles):
        inverse_rows[:, tile] = -(inverse_rows[:, tile.stop :] @ upper[tile, tile.stop :].T)
    return inverse_rows


class _LazyGram:
    """Submatrices of X'X. Popular items cost the most and lie in many neighbourhoods, so theirs is precomputed."""

    def __init__(self, x: CsrMatrix) -> None:
        self._by_user, self._by_item = x, x.transpose()
        candidates = np.flatnonzero(x.nnz_per_column >= _MIN_POPULAR_COUNT)
        popular_items = _select_top(candidates, x.nnz_per_column[candidates], _MAX_POPULAR_ITEMS)
        self._popular_indices = np.full(x.column_count, -1)
        self._popular_indices[popular_items] = np.arange(len(popular_items))
        self._discard_columns = (np.arange(x.column_count) % _DISCARD_COLUMN_COUNT).astype(np.uint32)
        self._popular_gram = self._compute_block(popular_items, popular_items)

    def _compute_block(self, row_items: Array, column_items: Array) -> Array:
        """Other items add to padding columns. With only one such column, each addition would wait for the last."""
        width, matrices = len(column_items), (self._by_item.arrays, self._by_user.arrays)
        columns = self._discard_columns + np.uint32(width)
        columns[column_items] = np.arange(width)
        block = np.zeros((len(row_items), width + _DISCARD_COLUMN_COUNT), np.float32)
        row_slices = split_into_slices(len(row_items), 64)
        run_tasks(lambda rows: accumulate_gram_rows(*matrices, row_items[rows], columns, block[rows]), row_slices)
        return block

    def compute_submatrix(self, items: Array) -> Array:
        popular_indices = self._popular_indices[items]
        other_rows = self._compute_block(items[popular_indices < 0], items)
        return np.asarray(assemble_gram(self._popular_gram, popular_indices, other_rows))
