"""The popularity baseline. It predicts the mean for every pair, so the items are ranked by their rating counts."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from recsys_core.data.interactions import UserInteractions
from recsys_core.data.sparse import CsrMatrix
from recsys_core.models.base import Contribution, Prediction, RatingModel
from recsys_core.models.baseline.config import PopularityConfig
from recsys_core.models.protocols import SupportsEvents, SupportsExplanation, SupportsFoldIn
from recsys_core.models.training_set import TrainingSet
from recsys_core.storage.records import Stored


@dataclass(frozen=True, eq=False)
class Popularity(RatingModel, SupportsFoldIn, SupportsExplanation, SupportsEvents):
    uses_rating_values = False
    ranks_by_popularity = True

    mean: Annotated[float, Stored("mean")]

    @classmethod
    def fit(cls, training: TrainingSet, config: PopularityConfig) -> Self:
        return cls(training.mean)

    def predict(self, pairs: CsrMatrix) -> Prediction:
        return Prediction(np.full(len(pairs), self.mean, np.float32))

    def score_users(self, users: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        return np.full((len(users), shape[1]), self.mean, np.float32)

    def fold_in_users(self, histories: UserInteractions) -> Self:
        return self

    def explain(self, user: int, items: np.ndarray) -> list[list[Contribution]]:
        return [[Contribution("mean", self.mean)] for _ in items]
