"""Weighted counts of the transitions between items, which the three transition models share."""

from collections.abc import Callable

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.threads import run_tasks
from recsys_core.data.sparse import CsrMatrix, RowRange, build_indptr
from recsys_core.models.sequential import kernels
from recsys_core.models.sequential.config import WeightedTransitionConfig

_TRANSITIONS_PER_TASK = 2**19


def drop_latest_events(sequences: CsrMatrix, count: int) -> CsrMatrix:
    """`sequences` without the last `count` entries of each row."""
    if not count:
        return sequences
    return sequences.filter_entries(
        np.arange(len(sequences)) < sequences.repeat_per_entry(sequences.indptr[1:] - count)
    )


def compute_distance_weights(config: WeightedTransitionConfig) -> Array:
    """g(1), ..., g(window) as float32, without those that underflow to 0."""
    distances = np.arange(1.0, config.window + 1)
    match config.distance_weighting:
        case "power":
            weights = distances**-config.distance_power
        case "geometric":
            weights = config.distance_decay ** (distances - 1)
        case "log":
            weights = 1 / np.log10(distances + 1.7)
    return np.asarray(np.trim_zeros(weights.astype(np.float32), "b"))


def count_transitions(
    sequences: CsrMatrix,
    weights: Array,
    once_per_user: bool,
    transform_rows: Callable[[CsrMatrix], CsrMatrix] | None = None,
) -> CsrMatrix:
    """C = sum_d weights[d - 1] N_d, where N_d[b, a] counts how often item a comes d events after item b.

    Args:
        sequences: Each user's items in order, of shape (user_count, item_count).
        weights: Positive float32 values.
        once_per_user: Whether a user adds only their largest weight to each entry.
        transform_rows: Applied to each block of rows, so that a pruned matrix is never held whole.

    Returns:
        A matrix of shape (item_count, item_count), whose columns are in no order within a row.
    """
    occurrences = sequences.with_entry_indices().transpose()

    def count_rows(rows: RowRange) -> CsrMatrix:
        counts, columns, values = kernels.count_transitions(
            *rows, occurrences.arrays, sequences.arrays, weights, once_per_user
        )
        block = CsrMatrix(build_indptr(counts), columns, values, sequences.column_count)
        return transform_rows(block) if transform_rows else block

    row_ranges = occurrences.partition_rows(_TRANSITIONS_PER_TASK // len(weights)) or [(0, occurrences.row_count)]
    return CsrMatrix.stack_rows(run_tasks(count_rows, row_ranges, "transitions"))
