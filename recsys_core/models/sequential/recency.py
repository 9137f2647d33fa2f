"""The weights of a user's latest events. An event's *age* is 0 for the newest, 1 for the one before, and so on."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy import ndarray as Array

from recsys_core.data.sparse import CsrMatrix
from recsys_core.models.common.user_rows import shared_cached_property
from recsys_core.models.sequential import kernels
from recsys_core.models.sequential.config import MAX_HISTORY_LENGTH
from recsys_core.storage.records import Stored
from recsys_core.storage.validation import check_condition, check_equal, check_shape


@dataclass(frozen=True, eq=False)
class Recency:
    """Weighs the latest `length` events: the newest `head_length` form the head, and any others the tail.

    Attributes:
        head_weights: The weight of each age in the head, of shape (head_length,).
        tail_weight: If set, the tail shares this weight equally, and the head is scaled to give a total of 1.
    """

    length: Annotated[int, Stored("length")]
    head_length: Annotated[int, Stored("head_length")]
    head_weights: Annotated[Array, Stored("head_weights")]
    tail_weight: Annotated[float | None, Stored("tail_weight")] = None

    @staticmethod
    def from_weights(weights: Array) -> Recency:
        """A fixed weight for each age, and no tail."""
        return Recency(len(weights), len(weights), weights)

    @shared_cached_property
    def _weight_table(self) -> Array:
        """The weight by history length and age, of shape (length + 1, length + 1). It is 0 for an age out of range."""
        lengths, ages = np.ogrid[: self.length + 1, : self.length + 1]
        head_length = self.head_length
        table = np.pad(self.head_weights, (0, self.length + 1 - head_length)) * (ages < lengths)
        if self.tail_weight is not None:
            is_tail = (ages >= head_length) & (ages < lengths)
            tail = is_tail * self.tail_weight / np.maximum(lengths - head_length, 1)
            table[1:] *= (1 - tail[1:].sum(axis=1, keepdims=True)) / table[1:].sum(axis=1, keepdims=True)
            table += tail
        return np.asarray(table, np.float32)

    def weigh_histories(self, sequences: CsrMatrix) -> CsrMatrix:
        """Each user's latest items, newest first and with repeats, and their weights."""
        histories = CsrMatrix.allocate(np.minimum(sequences.nnz_per_row, self.length), sequences.column_count)
        kernels.weigh_latest_events(sequences.arrays, self._weight_table, histories.arrays)
        return histories

    def weigh_subsequences(self, is_included: Array) -> Array:
        """The weight of each event, newest first, in the subsequence that each row of the mask selects."""
        ages = np.minimum(np.cumsum(is_included, axis=1) - 1, self.length)
        lengths = np.minimum(is_included.sum(axis=1, keepdims=True), self.length)
        return np.asarray(self._weight_table[lengths, ages] * is_included)

    def validate(self) -> None:
        check_shape("head_weights", self.head_weights, (self.head_length,))
        check_equal("head_weights.dtype", self.head_weights.dtype, "float64")
        is_valid = 1 <= self.head_length <= self.length <= MAX_HISTORY_LENGTH
        check_condition("length", self.length, is_valid, f"head_length = {self.head_length} to {MAX_HISTORY_LENGTH}")
