"""A correction from the user's residuals e on closely related items, such as sequels, which a low rank cannot model.

An item's neighbours are those with the highest co-occurrence cosine a_ij. Let s_ij be the cosine of the two items'
residuals and c_ij that of their features, both clipped at 0. Each neighbour has three weights:

    w_ij = (a_ij s_ij)^2,   a_ij^8,   (a_ij c_ij)^3

Each gives a term  sum_j w_ij e_uj / (damping + sum_j w_ij)  over the user's items j. The fourth, the profile term,
needs no ratings of the item:  sum_j c_ij e_uj / (50 + n_u),  with c_ij of either sign. The exponents suppress weak
neighbours. They and the other constants were selected once, on validation ratings of three MovieLens sets.
"""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.threads import run_tasks
from recsys_core.data.features import normalise_rows
from recsys_core.data.sparse import CsrMatrix, RowRange, build_indptr, partition_by_cost
from recsys_core.models.bayes import neighbour_kernels as kernels
from recsys_core.models.bayes.neighbour_kernels import NEIGHBOUR_COUNT
from recsys_core.models.common.dense_products import PackedMatrix, multiply
from recsys_core.models.common.user_rows import shared_cached_property
from recsys_core.storage.records import Axis, Stored
from recsys_core.storage.validation import check_float32, check_shape

_TERM_COUNT, _PROFILE_TERM = 4, 3
_EPSILON = 1e-20
# A very active user says little about which items are related, so each user has the weight (n_u + 1)^exponent.
_USER_WEIGHT_EXPONENT = -0.8
# Added to each item's sum of squares, so that a cosine from few ratings is small.
_COOCCURRENCE_SHRINKAGE, _RESIDUAL_SHRINKAGE = 0.1, 3.0
_PROFILE_DAMPING = 50
# In units of the mean of sum_j w_ij.
_RELATIVE_DAMPING = 1.5


@dataclass(frozen=True, eq=False)
class ResidualNeighbours:
    """Its methods take the users' standardised `residuals` and the query `pairs`, both (user_count, item_count)."""

    # The three w, of shape (item_count, item_count). They share their index arrays.
    residual_weights: Annotated[CsrMatrix, Stored("by_residuals")]
    cooccurrence_weights: Annotated[CsrMatrix | None, Stored("by_audience")]
    content_weights: Annotated[CsrMatrix | None, Stored("by_content")]
    # (item_count, component_count): the reduced features, with rows of unit norm.
    unit_features: Annotated[Array | None, Stored("item_content", Axis.ITEM)]
    # One for each term.
    dampings: Annotated[Array, Stored("dampings")]
    coefficients: Annotated[Array, Stored("gains")]

    @staticmethod
    def from_residuals(residuals: CsrMatrix, item_features: Array) -> ResidualNeighbours:
        """The neighbours and their weights, with coefficients of 0. `item_features` may have no columns."""
        unit_features = normalise_rows(item_features)
        cosines, residual_cosines = _find_neighbours(residuals)
        content_cosines = kernels.compute_pair_products(cosines.arrays, unit_features, unit_features)
        content_weights = cosines.with_data((cosines.data * np.maximum(content_cosines, 0)) ** 3)
        return ResidualNeighbours(
            residual_weights=cosines.with_data((cosines.data * np.maximum(residual_cosines, 0)) ** 2),
            cooccurrence_weights=cosines.with_data(cosines.data**8),
            content_weights=content_weights if unit_features.size else None,
            unit_features=unit_features if unit_features.size else None,
            dampings=np.array([1, 1, 1, _PROFILE_DAMPING], np.float32),
            coefficients=np.zeros(_TERM_COUNT, np.float32),
        )

    @property
    def _weights_by_term(self) -> dict[int, CsrMatrix]:
        matrices = self.residual_weights, self.cooccurrence_weights, self.content_weights
        return {term: weights for term, weights in enumerate(matrices) if weights is not None}

    @shared_cached_property
    def _transposed_weights(self) -> dict[int, CsrMatrix]:
        return {term: weights.transpose() for term, weights in self._weights_by_term.items()}

    def fit_dampings(self, residuals: CsrMatrix, pairs: CsrMatrix) -> ResidualNeighbours:
        """A copy in which each term's damping is proportional to the mean of sum_j w_ij over `pairs`."""
        dampings = self.dampings.copy()
        for term, weights in self._weights_by_term.items():
            _, weight_sums = kernels.sum_neighbour_residuals(weights.arrays, residuals.arrays, pairs.arrays)
            dampings[term] = max(_RELATIVE_DAMPING * weight_sums.mean(), _EPSILON)
        return replace(self, dampings=dampings)

    def with_coefficients_from(self, pilot: ResidualNeighbours) -> ResidualNeighbours:
        """More ratings give larger cosines, so the pilot's dampings are scaled by the growth of the weights."""
        dampings = pilot.dampings.copy()
        for term, weights in self._weights_by_term.items():
            dampings[term] *= (weights.data.sum() + _EPSILON) / (pilot._weights_by_term[term].data.sum() + _EPSILON)
        return replace(self, dampings=np.maximum(dampings, np.float32(_EPSILON)), coefficients=pilot.coefficients)

    def _compute_profiles(self, residuals: CsrMatrix, features: Array) -> Array:
        divisors = self.dampings[_PROFILE_TERM] + residuals.nnz_per_row[:, None]
        return np.asarray(residuals.matmul(features) / divisors, np.float32)

    def compute_terms(self, residuals: CsrMatrix, pairs: CsrMatrix) -> Array:
        """Shape (pair_count, 4)."""
        terms = np.zeros((len(pairs), _TERM_COUNT), np.float32)
        for term, weights in self._weights_by_term.items():
            sums, weight_sums = kernels.sum_neighbour_residuals(weights.arrays, residuals.arrays, pairs.arrays)
            terms[:, term] = sums / (self.dampings[term] + weight_sums)
        if (features := self.unit_features) is not None:
            profiles = self._compute_profiles(residuals, features)
            terms[:, _PROFILE_TERM] = kernels.compute_pair_products(pairs.arrays, profiles, features)
        return terms

    def predict(self, residuals: CsrMatrix, pairs: CsrMatrix) -> Array:
        """The correction for each of `pairs`."""
        return np.asarray((self.compute_terms(residuals, pairs) * self.coefficients).sum(axis=1))

    @shared_cached_property
    def _packed_features(self) -> PackedMatrix:
        assert self.unit_features is not None
        return PackedMatrix.from_dense(self.unit_features.T)

    def add_to_scores(self, residuals: CsrMatrix, scores: Array) -> None:
        """Adds the correction of every item to `scores`, of shape (user_count, item_count)."""
        for term, weights in self._transposed_weights.items():
            kernels.add_term(weights.arrays, residuals.arrays, self.dampings[term], self.coefficients[term], scores)
        if (features := self.unit_features) is not None:
            profiles = self.coefficients[_PROFILE_TERM] * self._compute_profiles(residuals, features)
            scores += multiply(profiles, self._packed_features)

    def compute_residual_weights(self, rated_items: Array, items: Array) -> tuple[Array, Array]:
        """For one user: each residual's multiplier in the correction, and its fraction of the term's divisor.

        Both have shape (4, len(items), len(rated_items)). `rated_items` must ascend.
        """
        weights = np.zeros((_TERM_COUNT, len(items), len(rated_items)))
        for term, matrix in self._weights_by_term.items():
            kernels.gather_submatrix(matrix.arrays, items.astype(np.int64), rated_items, weights[term])
        summands = weights.copy()
        if (features := self.unit_features) is not None:
            weights[_PROFILE_TERM], summands[_PROFILE_TERM] = features[items] @ features[rated_items].T, 1
        divisors = self.dampings[:, None, None] + summands.sum(axis=2, keepdims=True)
        return self.coefficients[:, None, None] * weights / divisors, summands / divisors

    def validate(self) -> None:
        item_count = self.residual_weights.row_count
        for term, weights in self._weights_by_term.items():
            check_shape(f"the weight matrix of term {term}", weights, (item_count, item_count))
        check_float32("dampings", self.dampings, (_TERM_COUNT,))
        check_float32("coefficients", self.coefficients, (_TERM_COUNT,))
        if (features := self.unit_features) is not None:
            check_float32("unit_features", features, (item_count, *features.shape[-1:]))


def _find_neighbours(residuals: CsrMatrix) -> tuple[CsrMatrix, Array]:
    """a_ij for each item's neighbours, in no order within a row; and s_ij for the same entries."""
    by_item = residuals.transpose()
    user_weights = ((residuals.nnz_per_row + 1.0) ** _USER_WEIGHT_EXPONENT).astype(np.float32)
    scales = (by_item.sum_per_row(user_weights, per_column=True) + _COOCCURRENCE_SHRINKAGE) ** -0.5
    residual_scales = (by_item.sum_per_row(np.square(by_item.data)) + _RESIDUAL_SHRINKAGE) ** -0.5
    product_counts = by_item.sum_per_row(residuals.nnz_per_row.astype(float), per_column=True).astype(np.int64)
    inputs = by_item.arrays, residuals.arrays, user_weights, scales.astype(np.float32), product_counts

    def search_block(block: RowRange) -> tuple[Array, ...]:
        neighbours, cooccurrences, products = kernels.select_neighbours(*block, *inputs)
        is_filled = cooccurrences > 0
        return is_filled.sum(axis=1), neighbours[is_filled], cooccurrences[is_filled], products[is_filled]

    costs = build_indptr(product_counts + 10 * NEIGHBOUR_COUNT)
    blocks = run_tasks(search_block, partition_by_cost(costs, int(costs[-1]) // 20_000_000 + 1), "item neighbours")
    counts, neighbours, cooccurrences, products = map(np.concatenate, zip(*blocks))
    cosines = CsrMatrix(build_indptr(counts), neighbours, cooccurrences, residuals.column_count)
    cooccurrences *= cosines.repeat_per_entry(scales)
    products *= cosines.repeat_per_entry(residual_scales) * residual_scales[neighbours]
    return cosines, products
