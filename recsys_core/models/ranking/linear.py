"""Base classes for the ranking models that use only which pairs have an interaction."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from numpy import ndarray as Array

from recsys_core.data.interactions import UserInteractions
from recsys_core.data.sparse import CsrMatrix
from recsys_core.models import protocols
from recsys_core.models.base import Contribution, RankingModel
from recsys_core.models.common.attributions import Attributions, compute_linear_attributions
from recsys_core.models.common.user_rows import replace_user_fields
from recsys_core.storage.records import Axis, Stored

_MAX_NAMED_CONTRIBUTIONS = 10


def summarise_contributions(kind: str, indices: Array, values: Array) -> list[Contribution]:
    """A contribution for each of the largest `values`, with its entry of `indices`, and one for the sum of the rest."""
    largest = np.argsort(-np.abs(values), kind="stable")[: min(_MAX_NAMED_CONTRIBUTIONS, np.count_nonzero(values))]
    remainder = Contribution(f"other {kind.split()[-1]}s", float(np.delete(values, largest).sum(dtype=np.float64)))
    return [*(Contribution(kind, float(values[n]), int(indices[n])) for n in largest), remainder]


@dataclass(frozen=True, eq=False)
class ImplicitFeedbackRanker(RankingModel, protocols.SupportsFoldIn, protocols.SupportsExplanation):
    uses_rating_values = False

    interactions: Annotated[CsrMatrix, Stored("interactions", Axis.USER_BY_ITEM)]  # B

    def _get_history(self, user: int) -> Array:
        return self.interactions.indices[self.interactions.get_row_slice(user)]


@dataclass(frozen=True, eq=False)
class LinearRanker(ImplicitFeedbackRanker, protocols.SupportsAttribution, protocols.SupportsItemSimilarity):
    """scores = b W, for a matrix W of items by items."""

    def score_users(self, users: Array, shape: tuple[int, int]) -> Array:
        return self.apply_weights(self.interactions.take_rows(users))

    @abstractmethod
    def apply_weights(self, rows: CsrMatrix) -> Array:
        """`rows @ W`, of shape (row_count, item_count). `rows` may have any values."""

    @abstractmethod
    def get_weight_columns(self, items: Array) -> Array:
        """The columns of W for `items`, transposed to shape (len(items), item_count)."""

    def fold_in_users(self, histories: UserInteractions) -> Self:
        return replace_user_fields(self, interactions=histories.interactions)

    def explain(self, user: int, items: Array) -> list[list[Contribution]]:
        history, weights = self._get_history(user), self.get_weight_columns(items)
        return [summarise_contributions("your item", history, terms) for terms in weights[:, history]]

    def compute_attributions(self, pairs: CsrMatrix) -> list[Attributions]:
        return [compute_linear_attributions(pairs, self.interactions, self.get_weight_columns)]

    def compute_item_similarities(self, items: Array) -> Array:
        """The scores of a user whose history is that one item."""
        return self.apply_weights(CsrMatrix.create_identity(self.interactions.column_count).take_rows(items))
