"""`select_users` for a model that needs all its training users, for example as neighbours."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy import ndarray as Array

from recsys_core.data.sparse import CsrMatrix
from recsys_core.models.base import Prediction, RatingModel
from recsys_core.models.training_set import TrainingSet


@dataclass(frozen=True, eq=False)
class UserSubsetModel(RatingModel):
    """Delegates to `full_model`, which has `full_user_count` users, with user u mapped to `users[u]`."""

    full_model: RatingModel
    users: Array
    full_user_count: int

    @classmethod
    def fit(cls, training: TrainingSet, config: Any) -> Self:
        raise TypeError("UserSubsetModel wraps a fitted model; create it with select_users.")

    def predict(self, pairs: CsrMatrix) -> Prediction:
        shape = self.full_user_count, pairs.column_count
        full_pairs, order = CsrMatrix.from_entries(pairs.repeat_per_entry(self.users), pairs.indices, pairs.data, shape)
        prediction, inverse_order = self.full_model.predict(full_pairs), np.argsort(order)
        flags = prediction.fallback_flags
        return Prediction(prediction.values[inverse_order], None if flags is None else flags[inverse_order])

    def score_users(self, users: Array, shape: tuple[int, int]) -> Array:
        distinct_users, inverse = np.unique(self.users[users], return_inverse=True)
        return np.asarray(self.full_model.score_users(distinct_users, (self.full_user_count, shape[1]))[inverse])

    @property
    def scores_are_ratings(self) -> bool:
        return self.full_model.scores_are_ratings

    @property
    def personal_reason(self) -> str:  # type: ignore[override]
        return self.full_model.personal_reason
