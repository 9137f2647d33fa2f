"""The base class of a ranking model whose scores are products of latent factors."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.simd import pad_to_lanes
from recsys_core.data.features import normalise_rows
from recsys_core.models.base import LatentFactors
from recsys_core.models.common.dense_products import PackedMatrix, multiply
from recsys_core.models.common.user_rows import shared_cached_property
from recsys_core.models.protocols import SupportsItemSimilarity, SupportsLatentFactors
from recsys_core.models.ranking.linear import ImplicitFeedbackRanker
from recsys_core.storage.records import Axis, Stored
from recsys_core.storage.validation import check_condition, check_float32


@dataclass(frozen=True, eq=False)
class FactorRanker(ImplicitFeedbackRanker, SupportsItemSimilarity, SupportsLatentFactors):
    """scores = w H'. The similarity of two items is the cosine of their factors."""

    factor_count: Annotated[int, Stored("factors")]
    # Each row has `factor_count` values, padded for SIMD.
    user_factors: Annotated[Array, Stored("user_rows", Axis.USER)]
    item_factors: Annotated[Array, Stored("item_rows", Axis.ITEM)]

    @shared_cached_property
    def packed_items(self) -> PackedMatrix:
        return PackedMatrix.from_dense(self.item_factors.T)

    def score_users(self, users: Array, shape: tuple[int, int]) -> Array:
        return multiply(self.user_factors[users], self.packed_items)

    @shared_cached_property
    def _unit_factors(self) -> Array:
        return normalise_rows(self.item_factors)

    @shared_cached_property
    def _packed_unit_factors(self) -> PackedMatrix:
        return PackedMatrix.from_dense(self._unit_factors.T)

    def compute_item_similarities(self, items: Array) -> Array:
        return multiply(self._unit_factors[items], self._packed_unit_factors)

    def get_latent_factors(self) -> LatentFactors:
        sides, zero_bias = (self.user_factors, self.item_factors), ((0, 0), (0, 1))
        users, items = (np.pad(factors[:, : self.factor_count], zero_bias) for factors in sides)
        return LatentFactors(users, items, 0.0)

    def validate(self) -> None:
        (user_count, item_count), width = self.interactions.shape, pad_to_lanes(self.factor_count)
        check_condition("factor_count", self.factor_count, self.factor_count > 0, "at least 1")
        check_float32("user_factors", self.user_factors, (user_count, width))
        check_float32("item_factors", self.item_factors, (item_count, width))
