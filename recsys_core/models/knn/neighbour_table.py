"""Neighbour tables, and the search that turns them into weighted means.

Neighbours are selected for one tile of rows at a time and used at once, so memory need not be quadratic in the row
count. The docstrings use item kNN's terms; for user kNN, swap users and items.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.threads import run_tasks, split_range, use_serial_blas
from recsys_core.data.rating_levels import to_decimal
from recsys_core.data.sparse import CsrMatrix, RowRange, partition_by_cost
from recsys_core.data.sparse_kernels import sort_by_key
from recsys_core.models.base import Contribution
from recsys_core.models.knn import neighbour_kernels as kernels
from recsys_core.models.knn.search_kernels import SearchBuffers, compute_neighbour_means
from recsys_core.models.knn.similarity import CoRatedSimilarity, Similarity
from recsys_core.storage.records import Stored

NO_REGRESSION = np.zeros((0, 0), np.float32)
_REGRESSION_FORMULAS = ("slope", "intercept")
_PAIRS_PER_TASK = 20_000
_ITEMS_PER_TASK = 256


@dataclass(frozen=True, eq=False)
class NeighbourTable:
    """Each row's neighbours and their similarities, in descending order of similarity."""

    similarities: Annotated[CsrMatrix, Stored("ranked")]
    # The slope and intercept of each entry, of shape (2, len(similarities)); or `NO_REGRESSION`.
    regression_coefficients: Annotated[Array, Stored("lines")]


@dataclass(frozen=True)
class NeighbourSelector:
    """Selects and sorts the neighbours of a tile of rows, on demand."""

    similarity: Callable[[RowRange], Array | CsrMatrix]
    tiles: list[RowRange]
    column_count: int
    negative: bool
    model_size: int | None
    regression: CoRatedSimilarity | None = None
    excludes_self: bool = True  # False where the rows and the columns are different users.

    @staticmethod
    def from_similarity(source: Similarity | Array, negative: bool, model_size: int | None) -> NeighbourSelector:
        """`source` is a precomputed square matrix, or a similarity that is computed on demand."""
        if isinstance(source, Similarity):
            tiles = source.plan_tiles()
            return NeighbourSelector(source.compute_rows, tiles, source.column_count, negative, model_size)
        tiles = split_range(len(source), max(1, 2**18 // len(source)))
        return NeighbourSelector(lambda tile: source[slice(*tile)], tiles, len(source), negative, model_size)

    def restrict_neighbours(self, is_allowed: Array) -> NeighbourSelector:
        """Drops the columns outside the mask `is_allowed`, which saves sorting them. Requires no `model_size`."""

        def compute_allowed_rows(tile: RowRange) -> Array | CsrMatrix:
            rows = self.similarity(tile)
            return rows.filter_entries(is_allowed[rows.indices]) if isinstance(rows, CsrMatrix) else rows * is_allowed

        return replace(self, similarity=compute_allowed_rows)

    def select(self, tile: RowRange) -> NeighbourTable:
        """The neighbours of the rows of `tile`, which are reindexed from 0."""
        similarity = self.similarity(tile)
        if isinstance(similarity, CsrMatrix):
            return self._select_from_sparse(tile, similarity)
        return self._select_from_dense(tile, similarity)

    def _select_from_sparse(self, tile: RowRange, similarity: CsrMatrix) -> NeighbourTable:
        rows, values = similarity.get_row_indices(), similarity.data
        is_neighbour = (np.abs(values) if self.negative else values) > kernels.MIN_SIMILARITY
        if self.excludes_self:
            is_neighbour &= similarity.indices != rows + tile[0]
        candidates = similarity.with_entry_indices().filter_entries(is_neighbour)
        positions = candidates.data.view(np.uint32)
        keys = kernels.encode_sparse_sort_keys(values[positions], candidates.indices)
        by_similarity = np.argsort(keys).astype(np.uint32)
        order = positions[sort_by_key(candidates.get_row_indices(), by_similarity, candidates.row_count)]
        if self.model_size:
            row_stops = candidates.repeat_per_entry(candidates.indptr[:-1] + self.model_size)
            is_within_model_size = np.arange(len(candidates)) < row_stops
            candidates, order = candidates.filter_entries(is_within_model_size), order[is_within_model_size]
        neighbours = CsrMatrix(candidates.indptr, similarity.indices[order], values[order], self.column_count)
        if self.regression is None:
            return NeighbourTable(neighbours, NO_REGRESSION)
        return NeighbourTable(neighbours, self.regression.compute_entries(tile, _REGRESSION_FORMULAS, neighbours))

    def _select_from_dense(self, tile: RowRange, similarity: Array) -> NeighbourTable:
        keys = np.empty((len(similarity), self.column_count + 1), np.uint64)
        counts = np.empty(len(similarity), np.int64)
        self_offset = tile[0] if self.excludes_self else self.column_count
        kernels.encode_dense_sort_keys(similarity, similarity.view(np.uint32), self_offset, self.negative, keys, counts)
        top_keys = keys[:, : counts.max()]
        if self.model_size and self.model_size < top_keys.shape[1]:
            top_keys.partition(self.model_size - 1, axis=1)
            top_keys, counts = top_keys[:, : self.model_size], np.minimum(counts, self.model_size)
        top_keys.sort(axis=1)
        neighbours = CsrMatrix.allocate(counts, self.column_count)
        kernels.decode_sort_keys(keys, similarity, neighbours.indptr, neighbours.indices, neighbours.data)
        if self.regression is None:
            return NeighbourTable(neighbours, NO_REGRESSION)
        coefficients = np.empty((2, *similarity.shape), np.float32)
        self.regression.fill_formulas(tile, _REGRESSION_FORMULAS, coefficients)
        return NeighbourTable(neighbours, coefficients.reshape(2, -1).take(neighbours.get_flat_indices(), axis=1))

    def build_table(self) -> NeighbourTable:
        """The neighbours of the rows of all `tiles`."""
        with use_serial_blas():
            tables = dict(enumerate(run_tasks(self.select, self.tiles, "ranking neighbours")))
        counts = np.concatenate([table.similarities.nnz_per_row for table in tables.values()])
        neighbours = CsrMatrix.allocate(counts, self.column_count)
        coefficients = np.concatenate([table.regression_coefficients for table in tables.values()], axis=1)
        stops = np.cumsum([len(table.similarities) for table in tables.values()]).tolist()

        def move_tile(index: int) -> None:
            """Frees each tile as it is copied, so that the neighbours are never in memory twice."""
            rows = tables.pop(index).similarities
            entries = slice(stops[index] - len(rows), stops[index])
            neighbours.indices[entries], neighbours.data[entries] = rows.indices, rows.data

        run_tasks(move_tile, range(len(stops)))
        return NeighbourTable(neighbours, coefficients)


type NeighbourSource = NeighbourSelector | NeighbourTable


def _get_tile_table(source: NeighbourSource, tile: RowRange) -> tuple[NeighbourTable, int]:
    """A table that covers the rows of `tile`, and the index of its first row."""
    return (source.select(tile), tile[0]) if isinstance(source, NeighbourSelector) else (source, 0)


def compute_pair_means(
    source: NeighbourSource, query_pairs: CsrMatrix, ratings: CsrMatrix, channels: Array, k_values: list[int]
) -> tuple[Array, Array]:
    """The similarity-weighted means over each pair's top k rated neighbours.

    Args:
        source: The neighbours of each item.
        query_pairs: The pairs, of shape (item count, user count).
        ratings: Which items each user has rated, of shape (user count, item count).
        channels: The values to average, of shape (len(ratings), channel count).
        k_values: The neighbour counts, ascending.

    Returns:
        The means, of shape (len(k_values), channel count, len(query_pairs)), and a mask of the pairs with a neighbour.
    """
    means = np.empty((len(k_values), channels.shape[1], len(query_pairs)), np.float32)
    has_neighbours = np.empty(len(query_pairs), bool)
    inputs = query_pairs.arrays, ratings.arrays, channels, np.array(k_values)
    max_rating_count = int(ratings.nnz_per_row.max(initial=0))

    def search_tile(tile: RowRange) -> None:
        if query_pairs.indptr[tile[0]] < query_pairs.indptr[tile[1]]:
            table, offset = _get_tile_table(source, tile)
            neighbours = table.similarities.arrays, table.regression_coefficients
            buffers = SearchBuffers.allocate(ratings.column_count, max_rating_count)
            compute_neighbour_means(*tile, offset, *neighbours, *inputs, buffers, means, has_neighbours)

    if isinstance(source, NeighbourSelector):
        with use_serial_blas():
            run_tasks(search_tile, source.tiles, "searching neighbours")
    else:
        tiles = partition_by_cost(query_pairs.indptr, len(query_pairs) // _PAIRS_PER_TASK + 1)
        run_tasks(search_tile, tiles, "searching neighbours")
    return means, has_neighbours


def fill_item_means(source: NeighbourSource, ratings: CsrMatrix, k: int, means: Array, has_neighbours: Array) -> None:
    """Averages the values of `ratings` over the top k rated neighbours, for each of its users and every item.

    `means` and `has_neighbours` are the outputs, and have the shape of `ratings`.
    """
    raters = ratings.transpose()
    if isinstance(source, NeighbourSelector) and source.model_size is None:
        source = source.restrict_neighbours(raters.nnz_per_row > 0)

    def fill_tile(tile: RowRange) -> None:
        table, offset = _get_tile_table(source, tile)
        kernels.compute_means_by_item(*tile, offset, table.similarities.arrays, raters.arrays, k, means, has_neighbours)

    tiles = source.tiles if isinstance(source, NeighbourSelector) else split_range(raters.row_count, _ITEMS_PER_TASK)
    with use_serial_blas():
        run_tasks(fill_tile, tiles)


def find_top_rated_neighbours(table: NeighbourTable, row: int, rated_columns: Array, k: int) -> tuple[Array, Array]:
    """The top k neighbours among the ascending `rated_columns`, as entries of `table` and as indices into them."""
    neighbours = table.similarities.indices[table.similarities.get_row_slice(row)]
    ranks = np.flatnonzero(np.isin(neighbours, rated_columns))[:k]
    return table.similarities.indptr[row] + ranks, np.searchsorted(rated_columns, neighbours[ranks])


def build_neighbour_contributions(
    kind: str, table: NeighbourTable, entries: Array, values: Array, ratings: Array
) -> list[Contribution]:
    """The terms of one weighted mean, of which the kernels return only the sum."""
    weights = table.similarities.data[entries].astype(float)
    fractions = weights / np.abs(weights).sum()
    return [
        Contribution(kind, fraction * value, int(neighbour), to_decimal(rating), fraction)
        for fraction, value, neighbour, rating in zip(fractions, values, table.similarities.indices[entries], ratings)
    ]
