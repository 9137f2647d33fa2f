"""Routes each request to the folded-in users or to the training users."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress, groupby
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.messages import log_info
from recsys_core.data.exclusions import check_seen_types
from recsys_core.data.sparse import take_optional
from recsys_core.data.vocabulary import CategoricalColumn, ColumnsByName
from recsys_core.errors import SettingsError, cite, format_count, quote_value, quote_values
from recsys_core.serving.explanations import explain_pair
from recsys_core.serving.filters import compute_excluded_item_mask
from recsys_core.serving.recommendations import (
    RecommendationRequest,
    get_fallback_user_mask,
    get_recommendation_column_names,
    iter_recommendations,
)
from recsys_core.serving.trained_model import TrainedModel
from recsys_core.splitting.cutoffs import parse_time

if TYPE_CHECKING:
    from recsys_core.io.interactions.pairs import PairTable


@dataclass(frozen=True)
class ServingContext:
    """A user id is looked up in `folded_in_users` first, and then in `trained_model`."""

    trained_model: TrainedModel
    folded_in_users: TrainedModel | None = None

    @property
    def default_user_ids(self) -> list[str]:
        """The folded-in users if there are any, and otherwise the training users."""
        return (self.folded_in_users or self.trained_model).get_ids("user")

    def require_users(self) -> None:
        """Raises if no user was folded in and the model has no histories, so that every answer would be a fallback."""
        if not self.folded_in_users:
            self.trained_model.require_histories()

    def predict(self, pairs: PairTable, probabilities: bool = False) -> ColumnsByName:
        """`TrainedModel.predict`, with each pair routed by its user."""
        users, items, times = pairs.users, pairs.items, pairs.timestamps
        columns = self.trained_model.predict(users, items, times, probabilities)
        if folded_in := self.folded_in_users:
            mask = np.array([folded_in.has_id("user", user) for user in users.categories])[users.codes]
            overrides = folded_in.predict(
                users.select_rows(mask), items.select_rows(mask), take_optional(times, mask), probabilities
            )
            for name in overrides.keys() - {"user", "item"}:
                _get_row_values(columns[name])[mask] = _get_row_values(overrides[name])
        return columns

    def recommend(
        self, users: list[str] | None, request: RecommendationRequest
    ) -> tuple[list[str], Iterator[ColumnsByName]]:
        """The column names, and batches of recommendations.

        Args:
            users: Raw ids, served in this order and once each. None means `default_user_ids`.
            request: The list length, filters and other options.
        """
        self.require_users()
        self.check_seen_types(request.include_seen)
        models = self._partition_users(users)
        fallback_users = [
            user for model in models for user in compress(model.get_ids("user"), get_fallback_user_mask(model, request))
        ]
        if fallback_users:
            log_info(
                f"The model has no history that it can use for {format_count(len(fallback_users), 'user')}: "
                f"{quote_values(fallback_users, 3)}. "
                f"Their lists are marked as fallbacks. Give a history with {cite('history')}."
            )
        if request.popularity_weight is not None:
            self.trained_model.warn_if_popularity_weight_is_ignored()
        names = get_recommendation_column_names(self.trained_model, request.reasons)
        is_excluded = compute_excluded_item_mask(self.trained_model, request.only, request.exclude, request.labels)
        return names, (batch for model in models for batch in iter_recommendations(model, request, is_excluded, names))

    def check_seen_types(self, include_seen: bool | str) -> None:
        models = filter(None, (self.trained_model, self.folded_in_users))
        check_seen_types(include_seen, *(model.histories for model in models))

    def explain(
        self, user: str | None, item: str, explains_score: bool = False, time: str | None = None
    ) -> list[dict[str, Any]]:
        """A row for each contribution to a prediction.

        Args:
            user: A raw id. None is allowed if exactly one user was folded in.
            item: A raw id.
            explains_score: Whether to explain the recommendation score instead of the predicted rating.
            time: When the item is rated, as a date or a timestamp.
        """
        self.require_users()
        if user is None:
            if not self.folded_in_users or len(self.default_user_ids) != 1:
                raise SettingsError(f"Say whose prediction to explain, with {cite('user')}.")
            (user,) = self.default_user_ids
        timestamp = (
            None if time is None else _parse_time(time, self.trained_model.read_options.get("time_unit", "auto"))
        )
        model = self.get_model_for_user(user)
        if not model.has_id("user", user):
            model.require_histories()
        return explain_pair(model, user, item, explains_score, timestamp)

    def get_model_for_user(self, user: str) -> TrainedModel:
        folded_in = self.folded_in_users
        return folded_in if folded_in and folded_in.has_id("user", user) else self.trained_model

    def _partition_users(self, users: list[str] | None) -> list[TrainedModel]:
        """A restricted model for each consecutive group of distinct `users` that the same model serves."""
        if users is None:
            return [self.folded_in_users or self.trained_model]
        distinct_users = dict.fromkeys(self._normalise_user_id(user.strip()) for user in users)
        return [model.select_users(list(group)) for model, group in groupby(distinct_users, self.get_model_for_user)]

    def _normalise_user_id(self, user: str) -> str:
        """The model's spelling of a known id."""
        model = self.get_model_for_user(user)
        return user if (index := model.find_index("user", user)) is None else model.user_ids[index]


def _parse_time(text: str, unit: str) -> float:
    with suppress(ValueError):
        if np.isfinite(timestamp := parse_time(text, unit)):
            return timestamp
    raise SettingsError(
        f"{cite('time')} cannot be {quote_value(text)}. Write a date such as 2024-03-31T20:15, or a timestamp."
    )


def _get_row_values(column: Array | CategoricalColumn) -> Array:
    return column.codes if isinstance(column, CategoricalColumn) else column
