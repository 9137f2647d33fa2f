"""The core model interface: `fit`, `score_users` and `estimate_memory`. `protocols.py` has the optional parts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.memory import MemoryEstimate
from recsys_core.data.size import DataSize
from recsys_core.data.sparse import CsrMatrix
from recsys_core.errors import DivergedError, UrsimError
from recsys_core.models.common.fallbacks import UNSEEN_ITEM, UNSEEN_USER
from recsys_core.models.common.sparse_scores import SparseScores
from recsys_core.models.common.user_rows import select_user_rows
from recsys_core.models.config import ModelConfig
from recsys_core.models.training_set import TrainingSet
from recsys_core.storage.stages import Timing, measure_time

_Z_SCORE_90_PERCENT = 1.6449  # The half-width of a two-sided 90% normal interval, in standard deviations.
_SCORES_PER_TASK = 2**19


@dataclass
class Prediction:
    """Predicted ratings. Each array has shape (pair_count,), in the entry order of the query pairs.

    Attributes:
        values: The predictions, not yet clipped to the rating scale.
        fallback_flags: Bits from `fallbacks`, other than those for unseen users and items.
        standard_deviations: Predictive standard deviations, if the model estimates them.
        diagnostics: Extra columns for the result row.
    """

    values: Array
    fallback_flags: Array | None = None
    standard_deviations: Array | None = None
    diagnostics: dict[str, float | bool] = field(default_factory=dict)

    def to_columns(self) -> dict[str, Array]:
        """The `prediction` column and, given standard deviations, the 90% interval's `low` and `high`."""
        if self.standard_deviations is None:
            return {"prediction": self.values}
        half_width = _Z_SCORE_90_PERCENT * self.standard_deviations
        return {"prediction": self.values, "low": self.values - half_width, "high": self.values + half_width}

    def compute_fallback_flags(self, pairs: CsrMatrix, user_counts: Array, item_counts: Array) -> Array:
        """`fallback_flags`, with the bits set for users and items whose training rating count is 0."""
        flags = pairs.repeat_per_entry((user_counts == 0) * np.uint8(UNSEEN_USER))
        if not item_counts.all():
            flags |= ((item_counts == 0) * np.uint8(UNSEEN_ITEM))[pairs.indices]
        return flags if self.fallback_flags is None else flags | self.fallback_flags


@dataclass(frozen=True)
class Contribution:
    """One additive term of a prediction or score.

    Attributes:
        kind: The term's label, such as "user bias" or "neighbour".
        value: The amount that the term adds.
        index: The feature, user or item that the term refers to, depending on `kind`.
        rating: The user's rating of that item, or that user's rating of the explained item.
        weight_fraction: The neighbour's fraction of the total neighbour weight.
    """

    kind: str
    value: float
    index: int | None = None
    rating: float | None = None
    weight_fraction: float | None = None


class FitPredictResult(NamedTuple):
    config: ModelConfig
    outcome: Prediction | UrsimError
    timing: Timing


class LatentFactors(NamedTuple):
    """`users` and `items` have shapes (user_count, rank + 1) and (item_count, rank + 1). The bias comes last."""

    users: Array
    items: Array
    mean: float


class Scorer(ABC):
    """Scores items for users, which is all that top-N selection and ranking metrics require."""

    @abstractmethod
    def score_users(self, users: Array, shape: tuple[int, int]) -> Array:
        """Scores every item for each user. Higher ranks first, and -inf excludes an item.

        Args:
            users: Ascending user indices, of shape (batch_size,).
            shape: (user_count, item_count) of the interaction matrix.

        Returns:
            A float32 array of shape (batch_size, item_count).
        """

    @property
    def scores_are_ratings(self) -> bool:
        """Whether scores are predicted ratings. The popularity bonus, in rating units, applies only to those."""
        return False

    def get_sparse_scores(self) -> SparseScores | None:
        """The factors of `score_users` for all users, if it is a sparse product. Top-N selection is then sparse too."""
        return None

    def get_user_batch_size(self, item_count: int) -> int:
        """Users per `score_users` call. A matrix product needs dozens of rows to be efficient, however long."""
        return max(1, _SCORES_PER_TASK // item_count, min(64, 8 * _SCORES_PER_TASK // item_count))

    def warm_up(self, memory_limit: int | None, /) -> None:  # noqa: B027
        """Precomputes what many `score_users` calls share, within `memory_limit` bytes (None: the system's limit)."""


class Model(Scorer):
    """A scorer that can be fitted and stored. Subclass `RatingModel` or `RankingModel`, and any protocols.

    Subclasses are frozen dataclasses. A model file stores their fields, each under the key in its `Stored` annotation.
    """

    # The reason shown for a personalised score that no single item or feature dominates.
    personal_reason: ClassVar[str] = "it fits your history as a whole"
    # False if the model uses only which pairs exist.
    uses_rating_values: ClassVar[bool] = True
    # Whether its scores all tie, so that its ranking is the default tie rule.
    ranks_by_popularity: ClassVar[bool] = False
    # Whether `score_users` or `fold_in_users` calls BLAS, whose thread count callers then limit.
    uses_blas: ClassVar[bool] = True

    @classmethod
    @abstractmethod
    def fit(cls, training: TrainingSet, config: Any) -> Self:
        """Returns the fitted model.

        Args:
            training: The interactions, features and seed. It contains no test pair.
            config: The model's hyperparameters, as an instance of its `ModelConfig` subclass.
        """

    @classmethod
    def estimate_memory(cls, size: DataSize, config: Any) -> MemoryEstimate:
        """The peak memory of fitting and scoring, excluding the dataset and the shared scratch budget.

        Args:
            size: The dataset's dimensions.
            config: As for `fit`.
        """
        return MemoryEstimate(0)

    def select_users(self, users: Array, user_count: int, /) -> Model:
        """The model restricted to `users`, renumbered from 0. By default it slices the fields with a user axis.

        Args:
            users: User indices in any order, possibly repeated.
            user_count: The current number of users, which a `UserSubsetModel` requires.
        """
        return select_user_rows(self, users)

    def get_diagnostics(self) -> dict[str, Any]:
        """Fitted values to show in result rows and in `ursim inspect`."""
        return {}

    def validate(self) -> None:
        """Raises `CorruptFileError` if a loaded model lacks the shapes that its kernels rely on."""


class RankingModel(Model):
    """A model that learns from ratings and events alike, and whose scores only order the items."""


class RatingModel(Model):
    """A model that predicts ratings, and by default scores items by them."""

    @abstractmethod
    def predict(self, pairs: CsrMatrix) -> Prediction:
        """A finite prediction for each pair, even if its user or item has no training ratings.

        Args:
            pairs: A matrix of shape (user_count, item_count) with an entry for each query pair. Values are ignored.
        """

    def score_users(self, users: Array, shape: tuple[int, int]) -> Array:
        pairs = CsrMatrix.from_cartesian_product(users, np.arange(shape[1]), shape)
        return self.predict(pairs).values.reshape(len(users), -1)

    @property
    def scores_are_ratings(self) -> bool:
        return True

    @classmethod
    def fit_predict_many(
        cls, training: TrainingSet, pairs: CsrMatrix, configs: list[Any]
    ) -> Iterator[FitPredictResult]:
        """`fit` followed by `predict`, for each config. Override it if configs can share computation.

        Args:
            training: As for `fit`.
            pairs: As for `predict`.
            configs: Configs with an equal `batch_key`. Results may be yielded in any order.
        """

        def fit_predict(config: ModelConfig) -> Prediction:
            return cls.fit(training, config).predict(pairs)

        for config in configs:
            yield try_fit_predict(config, partial(fit_predict, config))


def find_nearest_levels(levels: Array, ratings: Array) -> Array:
    """For each rating, the index of the nearest of the ascending `levels`."""
    return np.searchsorted((levels[1:] + levels[:-1]) / 2, ratings)


def compute_median_ratings(levels: Array, probabilities: Array) -> Array:
    """The median of each row of `probabilities` (pair_count, len(levels)), which minimises expected absolute error."""
    return np.asarray(levels[(probabilities.cumsum(axis=1)[:, :-1] < 0.5).sum(axis=1)])


def try_fit_predict(config: ModelConfig, fit_predict: Callable[[], Prediction]) -> FitPredictResult:
    """Times `fit_predict`, and returns an `UrsimError` that it raises as the outcome."""
    outcome: Prediction | UrsimError
    with measure_time() as timing:
        try:
            outcome = fit_predict()
        except UrsimError as error:
            outcome = error
    return FitPredictResult(config, outcome, timing)


def check_converged(parameters: Array, rating_magnitude: float, model_name: str, remedy: str) -> None:
    """Raises if a parameter exceeds 100 * `rating_magnitude`; clipping would hide that. `remedy` is what to lower."""
    if not np.abs(parameters).max(initial=0) <= 100 * rating_magnitude:
        raise DivergedError(f"{model_name} diverged: its parameters grew without bound. Lower {remedy}.")
