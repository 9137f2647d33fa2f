"""BPR matrix factorisation (Rendle et al. 2009). scores = w H'.

It minimises, over each user u, each item i that u has and each item j that u does not have, the sum of

    ln(1 + exp(-w_u . (h_i - h_j))) + lambda (|w_u|^2 + |h_i|^2 + |h_j|^2) / 2

After training, each w is fitted again from 0 with H fixed. So it is a function of the user's items alone, and training
users, folded-in users and explanations agree.
"""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.memory import MemoryEstimate
from recsys_core.compute.simd import pad_to_lanes
from recsys_core.data.interactions import UserInteractions
from recsys_core.data.size import DataSize
from recsys_core.data.sparse import CsrMatrix
from recsys_core.errors import cite
from recsys_core.models.base import Contribution
from recsys_core.models.bpr.config import BprConfig
from recsys_core.models.bpr.fold_in import UserSolver
from recsys_core.models.bpr.training import fit_item_factors
from recsys_core.models.common.attributions import MAX_ATTRIBUTIONS, Attributions, compute_attributions_by_user
from recsys_core.models.common.user_rows import replace_user_fields, shared_cached_property
from recsys_core.models.protocols import SupportsAttribution
from recsys_core.models.ranking.factor_ranker import FactorRanker
from recsys_core.models.ranking.linear import summarise_contributions
from recsys_core.models.training_set import TrainingSet
from recsys_core.storage.records import Stored


@dataclass(frozen=True, eq=False)
class Bpr(FactorRanker, SupportsAttribution):
    regularisation: Annotated[float, Stored("regularisation")]

    @classmethod
    def estimate_memory(cls, size: DataSize, config: BprConfig) -> MemoryEstimate:
        factor_bytes = 12 * pad_to_lanes(config.factors) * (size.n_users + size.n_items)
        return MemoryEstimate(factor_bytes + 28 * size.n_ratings, f"lower {cite('factors')}")

    @classmethod
    def fit(cls, training: TrainingSet, config: BprConfig) -> Self:
        items = fit_item_factors(training.interactions, config, training.seed)
        users = UserSolver.from_item_factors(items, config.regularisation).fit_users(training.interactions)
        return cls(training.interactions, config.factors, users, items, config.regularisation)

    @shared_cached_property
    def _solver(self) -> UserSolver:
        return UserSolver.from_item_factors(self.item_factors, self.regularisation)

    def fold_in_users(self, histories: UserInteractions) -> Self:
        factors = self._solver.fit_users(histories.interactions)
        return replace_user_fields(self, interactions=histories.interactions, user_factors=factors)

    def _compute_terms(self, history: Array, items: Array) -> Array:
        """The term of each item of `history` in the score of each of `items`, of shape (len(items), len(history))."""
        return np.asarray(self.item_factors[items] @ self._solver.decompose_factors(history).T)

    def explain(self, user: int, items: Array) -> list[list[Contribution]]:
        history = self._get_history(user)
        return [summarise_contributions("your item", history, terms) for terms in self._compute_terms(history, items)]

    def compute_attributions(self, pairs: CsrMatrix) -> list[Attributions]:
        """Each attribution takes a fit without its item, so only the items with a pair's largest terms get one."""

        def compute_for_user(user: int, items: Array) -> Array:
            history = self._get_history(user)
            largest = np.argsort(-self._compute_terms(history, items), kind="stable")[:, :MAX_ATTRIBUTIONS]
            indices, rows = np.unique(largest, return_inverse=True)
            differences = self.user_factors[user] - self._solver.fit_leave_one_out(history, indices)
            values = (differences[rows] * self.item_factors[items, None]).sum(axis=2)
            attributions = np.zeros((len(items), len(history)), np.float32)
            np.put_along_axis(attributions, largest, values, axis=1)
            return attributions

        return [compute_attributions_by_user(pairs, self.interactions, compute_for_user)]
