"""SLIM (Ning and Karypis 2011), with the objective of scikit-learn's ElasticNet. scores = b W.

For n users with an interaction, column j of W minimises

    |B_j - B w|^2 / (2 n) + alpha l1_ratio sum(w) + alpha (1 - l1_ratio) |w|^2 / 2        with w >= 0 and w_j = 0

and is then truncated to its k largest entries.
"""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from recsys_core.compute.memory import MemoryEstimate
from recsys_core.data.size import DataSize
from recsys_core.data.sparse import CsrMatrix
from recsys_core.errors import cite
from recsys_core.models.ranking.neighbour_models import ItemLists
from recsys_core.models.slim import solver
from recsys_core.models.slim.config import MAX_ALPHA, SlimConfig
from recsys_core.models.training_set import TrainingSet
from recsys_core.storage.records import Stored


def estimate_alpha(interactions: CsrMatrix) -> float:
    """alpha = 4 sqrt(d_u d_i) / n, where d_u and d_i are the mean counts of a user and of an item.

    The constant was selected on validation splits of five training sets, with 43,000 to 640,000 interactions.
    """
    user_count, item_count = np.count_nonzero(interactions.nnz_per_row), np.count_nonzero(interactions.nnz_per_column)
    alpha = 4 * len(interactions) / np.sqrt(float(user_count) * item_count) / user_count
    return float(f"{min(alpha, MAX_ALPHA):.2g}")  # Rounded, so that a user can pass it back.


@dataclass(frozen=True, eq=False)
class Slim(ItemLists):
    alpha: Annotated[float, Stored("alpha")]

    @classmethod
    def estimate_memory(cls, size: DataSize, config: SlimConfig) -> MemoryEstimate:  # type: ignore[override]
        weight_bytes = 36 * min(config.k * size.n_items, size.item_pairs)
        gram_bytes = solver.estimate_gram_bytes(size)
        advice = f"lower {cite('k')}" if weight_bytes > gram_bytes else f"drop rare items with {cite('min_ratings')}"
        return MemoryEstimate(gram_bytes + weight_bytes + 24 * size.n_ratings, advice)

    @classmethod
    def fit(cls, training: TrainingSet, config: SlimConfig) -> Self:  # type: ignore[override]
        interactions = training.interactions
        alpha = config.alpha or estimate_alpha(interactions)
        penalty = alpha * int(np.count_nonzero(interactions.nnz_per_row))
        l1, l2 = penalty * config.l1_ratio, penalty * (1 - config.l1_ratio)
        return cls(interactions, solver.solve_weights(interactions, l1, l2, config.k, config.tolerance), alpha)

    def get_diagnostics(self) -> dict[str, float]:
        return {"alpha": self.alpha}
