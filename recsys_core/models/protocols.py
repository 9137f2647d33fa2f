"""The optional parts of the model interface. A model inherits those that it implements, and its capabilities follow."""

from abc import ABC, abstractmethod
from typing import Self

from numpy import ndarray as Array

from recsys_core.data.interactions import UserInteractions
from recsys_core.data.sparse import CsrMatrix
from recsys_core.data.time_units import fill_missing_times
from recsys_core.models.base import Contribution, LatentFactors, Model, Prediction, RankingModel, RatingModel, Scorer
from recsys_core.models.common.attributions import Attributions
from recsys_core.models.config import Capability


class SupportsFoldIn(ABC):
    @abstractmethod
    def fold_in_users(self, histories: UserInteractions) -> Self:
        """A model with the same item parameters, whose users are those of `histories` instead of the training users.

        Args:
            histories: The new users' interactions, of shape (new_user_count, item_count). A row may be empty.
        """


class SupportsExplanation(ABC):
    @abstractmethod
    def explain(self, user: int, items: Array) -> list[list[Contribution]]:
        """For each item, contributions that sum to its unclipped prediction, or to a ranking model's score.

        Args:
            user: The user's index.
            items: Item indices, of shape (query_count,).
        """


class SupportsAttribution(ABC):
    @abstractmethod
    def compute_attributions(self, pairs: CsrMatrix, /) -> list[Attributions]:
        """The history items, and the features, that add most to each pair's score. Reasons are built from them.

        Args:
            pairs: A matrix of shape (user_count, item_count) with an entry for each recommended pair.
        """


class SupportsUnpersonalisedScores(ABC):
    """For a model whose user-independent term differs from its scores for a user with no history."""

    @abstractmethod
    def score_unpersonalised(self, shape: tuple[int, int]) -> Array:
        """That term for each item, of shape (item_count,). `shape` is (user_count, item_count)."""


class SupportsItemSimilarity(ABC):
    @abstractmethod
    def compute_item_similarities(self, items: Array) -> Array:
        """The similarity of each of `items` (query_count,) to every item, of shape (query_count, item_count)."""


class SupportsLatentFactors(ABC):
    @abstractmethod
    def get_latent_factors(self) -> LatentFactors:
        """The user and item embeddings, with their biases."""


class SupportsEvents:
    """Marks a `RatingModel` that can also be fitted on implicit feedback. Every `RankingModel` can."""


class SupportsPairTimes(ABC):
    @abstractmethod
    def predict_at_times(self, pairs: CsrMatrix, times: Array | None) -> Prediction:
        """`predict`, given when each pair is rated.

        Args:
            pairs: As for `predict`.
            times: Timestamps of shape (len(pairs),) in entry order, or None if unknown.
        """

    @abstractmethod
    def explain_at_time(self, user: int, item: int, time: float) -> list[Contribution]:
        """Contributions that sum to the `predict_at_times` value for the indices `user` and `item` at `time`."""


class SupportsUncertainty(ABC):
    """For a model whose predictions have `standard_deviations`."""

    @property
    @abstractmethod
    def rating_levels(self) -> Array | None:
        """The ascending values of a discrete rating scale, or None if `predict_probabilities` is unavailable."""

    @abstractmethod
    def predict_probabilities(self, pairs: CsrMatrix, prediction: Prediction) -> Array:
        """The probability of each rating level, of shape (len(pairs), len(rating_levels)).

        Args:
            pairs: As for `predict`.
            prediction: This model's prediction for `pairs`.
        """


class SupportsValidationMetrics(ABC):
    @abstractmethod
    def get_validation_metrics(self) -> dict[str, float]:
        """The metrics that `fit` measured on its own validation set."""


_CAPABILITY_PROTOCOLS: dict[Capability, type | tuple[type, ...]] = {
    Capability.PREDICT: RatingModel,
    Capability.RANK: Scorer,
    Capability.EXPLAIN: SupportsExplanation,
    Capability.SERVE_NEW_USERS: SupportsFoldIn,
    Capability.GIVE_INTERVALS: SupportsUncertainty,
    Capability.GIVE_FACTORS: SupportsLatentFactors,
    Capability.LEARN_FROM_EVENTS: (RankingModel, SupportsEvents),
    Capability.USE_PAIR_TIMES: SupportsPairTimes,
}


def derive_capabilities(model_class: type[Model]) -> Capability:
    """The capabilities of a class. Its config declares the same, so that planning a run imports no kernels."""
    flags = [flag for flag, bases in _CAPABILITY_PROTOCOLS.items() if issubclass(model_class, bases)]
    return Capability(sum(flag.value for flag in flags))


def predict_pairs(model: Model, pairs: CsrMatrix, times: Array | None = None) -> Prediction:
    """The predictions of a model with `Capability.PREDICT`. `times` are ignored unless it supports them."""
    assert isinstance(model, RatingModel)
    return (
        model.predict_at_times(pairs, fill_missing_times(times))
        if isinstance(model, SupportsPairTimes)
        else model.predict(pairs)
    )


def fold_in_users(model: Model, histories: UserInteractions) -> Model:
    """`fold_in_users` of a model with `Capability.SERVE_NEW_USERS`."""
    assert isinstance(model, SupportsFoldIn)
    return model.fold_in_users(histories)


def get_input_interactions(model: Model, histories: UserInteractions) -> CsrMatrix:
    """The pairs that personalise the model's scores. A rating model ignores events."""
    return histories.seen if isinstance(model, RankingModel) else histories.ratings
