"""Fits a user's factors to fixed item factors. The result depends on that user's items alone."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.simd import allocate_aligned_zeros, choose_row_chunk
from recsys_core.compute.threads import run_tasks
from recsys_core.data.sparse import CsrMatrix, RowRange
from recsys_core.models.bpr import kernels

# Saved models repeat the fit to explain their stored factors, so these constants must not change.
_MIN_EPOCHS, _MIN_SAMPLES = 10, 1000
# The first rate, times the mean squared norm of an item's factors.
_RELATIVE_RATE = 0.3
# A large lambda shrinks every factor towards 0, and the rate must stay finite.
_MIN_SQUARED_NORM = 1e-12


@dataclass(frozen=True, eq=False)
class UserSolver:
    problem: kernels.FoldInProblem

    @staticmethod
    def from_item_factors(item_factors: Array, regularisation: float) -> UserSolver:
        """The negatives are the items that were trained, whose factors are not 0."""
        squared_norms = np.square(item_factors).sum(axis=1, dtype=np.float64)
        negatives = np.flatnonzero(squared_norms if squared_norms.any() else squared_norms == 0).astype(np.uint32)
        rate = _RELATIVE_RATE / max(squared_norms[negatives].mean(), _MIN_SQUARED_NORM)
        return UserSolver(kernels.FoldInProblem(item_factors, negatives, np.float32(rate), np.float32(regularisation)))

    def _create_mask(self) -> Array:
        return np.zeros(len(self.problem.item_factors), bool)

    def _fit_user(self, history: Array, mask: Array, factors: Array) -> tuple[Array, Array]:
        epoch_count = max(_MIN_EPOCHS, _MIN_SAMPLES // max(len(history), 1))
        chunk = choose_row_chunk(len(factors))
        samples, coefficients = kernels.fit_user(history, epoch_count, self.problem, mask, factors, chunk)
        return samples, coefficients

    def fit_users(self, histories: CsrMatrix) -> Array:
        """The factors of each row of `histories`, of shape (row_count, padded width). An empty row's are 0."""
        factors = allocate_aligned_zeros((histories.row_count, self.problem.item_factors.shape[1]))

        def fit_block(block: RowRange) -> None:
            mask = self._create_mask()
            for user in range(*block):
                self._fit_user(histories.indices[histories.get_row_slice(user)], mask, factors[user])

        run_tasks(fit_block, histories.partition_rows(5000))
        return factors

    def fit_leave_one_out(self, history: Array, indices: Array) -> Array:
        """The factors of a user with the items `history` but the one at each of `indices`, a row for each."""
        factors, mask = allocate_aligned_zeros((len(indices), self.problem.item_factors.shape[1])), self._create_mask()
        for index, row in zip(indices, factors):
            self._fit_user(np.delete(history, index), mask, row)
        return factors

    def decompose_factors(self, history: Array) -> Array:
        """For each item of `history`, the sum of the steps in which it is the positive. The rows sum to the factors."""
        items = self.problem.item_factors
        samples, coefficients = self._fit_user(history, self._create_mask(), np.zeros(items.shape[1], np.float32))
        negatives = CsrMatrix.from_entries(samples[:, 0], samples[:, 2], coefficients, (len(history), len(items)))[0]
        return np.asarray(negatives.sum_per_row(negatives.data)[:, None] * items[history] - negatives.matmul(items))
