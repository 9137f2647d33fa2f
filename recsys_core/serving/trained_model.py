"""A fitted model together with its ids, titles and training interactions. A model file stores one."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.messages import log_warning
from recsys_core.data.features import FeatureMatrix
from recsys_core.data.interactions import UserInteractions
from recsys_core.data.rating_scale import RatingScale
from recsys_core.data.sparse import CsrMatrix, take_optional
from recsys_core.data.vocabulary import UNKNOWN_ID, CategoricalColumn, ColumnsByName, Vocabulary
from recsys_core.errors import DataError, NotApplicableError, cite, quote_value, quote_values
from recsys_core.models.base import LatentFactors, Model, RankingModel, compute_median_ratings
from recsys_core.models.common import fallbacks
from recsys_core.models.common.top_n import compute_popularity_bonuses
from recsys_core.models.common.user_rows import replace_user_fields, shared_cached_property
from recsys_core.models.config import Capability
from recsys_core.models.protocols import SupportsLatentFactors, SupportsUncertainty, fold_in_users, predict_pairs
from recsys_core.serving.history_summary import HistorySummary, compute_well_rated_mask, find_latest_time
from recsys_core.serving.labels import LabelIndex
from recsys_core.storage.records import Axis, Stored
from recsys_core.storage.validation import check_equal

_MISSING_CAPABILITY_MESSAGES = {
    Capability.PREDICT: "ranks items and predicts no ratings",
    Capability.EXPLAIN: "cannot explain itself; a model of your own needs explain(user, item) for that",
    Capability.SERVE_NEW_USERS: "cannot serve new users; a model of your own needs for_users(ratings) for that",
    Capability.GIVE_FACTORS: "has no latent factors to give",
}


@dataclass(frozen=True, eq=False)
class TrainedModel:
    """`user_ids` and `item_ids` end with `UNKNOWN_ID`. A parameter called `entity` is "user" or "item"."""

    # The model's name and settings, and the origin of the data.
    metadata_json: Annotated[str, Stored("about")]
    user_ids: Annotated[list[str], Stored("users")]
    item_ids: Annotated[list[str], Stored("items")]
    titles: Annotated[list[str], Stored("titles")]
    feature_names: Annotated[list[str], Stored("features")]
    scale: Annotated[RatingScale, Stored("scale")]
    histories: Annotated[UserInteractions, Stored("histories")]
    # The number of users with a rating or an event for each item.
    item_counts: Annotated[Array, Stored("item_counts", Axis.ITEM)]
    model: Annotated[Model, Stored("model")]
    # A user-based model's neighbours are training users, even after fold-in has replaced `user_ids`.
    training_user_ids: Annotated[list[str], Stored("peers")]
    # Lower-case names of `Capability` flags, separated by spaces.
    capability_names: Annotated[str, Stored("abilities")]
    is_plugin: Annotated[bool, Stored("is_plain")]
    popularity_weight: Annotated[float, Stored("popularity_weight")]
    # The binary item features, by which recommendations can be filtered.
    labels: Annotated[FeatureMatrix | None, Stored("labels")] = None
    # If set, it makes the recommendations, and `model` only predicts ratings.
    ranking_model: Annotated[RankingModel | None, Stored("list_model")] = None
    # The feature column of each of `labels`, or "" where it is unknown.
    label_column_names: Annotated[list[str] | None, Stored("label_columns")] = None
    # Set if the training users were removed. The only row of `histories` is then that of `UNKNOWN_ID`.
    history_summary: Annotated[HistorySummary | None, Stored("history_summary")] = None

    def validate(self) -> None:
        check_equal("len(titles)", len(self.titles), len(self.item_ids))
        if self.labels is not None:
            self.labels.check_row_count("labels", len(self.item_ids))
            if self.label_column_names is not None:
                check_equal("len(label_columns)", len(self.label_column_names), len(self.labels.names))

    @shared_cached_property
    def metadata(self) -> dict[str, Any]:
        return dict(json.loads(self.metadata_json))

    @shared_cached_property
    def _capability_name_set(self) -> set[str]:
        return set(self.capability_names.upper().split())

    def has_capability(self, capability: Capability) -> bool:
        return capability.name in self._capability_name_set

    def require_capability(self, capability: Capability) -> None:
        if not self.has_capability(capability):
            raise NotApplicableError(f"{self.metadata['model']} {_MISSING_CAPABILITY_MESSAGES[capability]}.")

    @property
    def has_histories(self) -> bool:
        return self.history_summary is None

    def require_histories(self) -> None:
        if not self.has_histories:
            raise NotApplicableError(
                f"This model was trained with {cite('histories', False)}, so it knows no user. "
                f"Give the user's items with {cite('history', 'FILE')}."
            )

    @shared_cached_property
    def label_index(self) -> LabelIndex:
        if self.labels is None or self.labels.sparse is None:
            advice = f"Train it with {cite('features')}, such as a column of genres."
            raise DataError(f"This model knows no labels. {advice}")
        return LabelIndex(self.labels.names, self.labels.sparse, self.label_column_names)

    @property
    def source_columns(self) -> dict[str, str]:
        """The training file's column names by option, which later input files may reuse."""
        return dict(self.metadata.get("columns", {}))

    @property
    def read_options(self) -> dict[str, str]:
        """The options that later input files are read with, unless the caller sets them."""
        return dict(self.metadata.get("read_options", {}))

    @shared_cached_property
    def latest_time(self) -> float | None:
        """The latest timestamp in the training data, or None if it has none."""
        return self.history_summary.latest_time if self.history_summary else find_latest_time(self.histories)

    @property
    def training_user_count(self) -> int:
        return self.history_summary.training_user_count if self.history_summary else len(self.training_user_ids) - 1

    @shared_cached_property
    def event_pair_count(self) -> int | None:
        """The number of training pairs with an event beside the ratings, or None if there was no table of those."""
        if self.history_summary:
            return self.history_summary.event_pair_count
        return None if self.histories.events is None else len(self.histories.events)

    @property
    def rating_count(self) -> int:
        """The number of training ratings or, for implicit feedback, of pairs."""
        return int(self.rating_counts.sum())

    @property
    def is_implicit(self) -> bool:
        """Whether it was trained on implicit feedback alone, which `histories.ratings` then holds."""
        return bool(self.metadata.get("events"))

    @property
    def recommendation_model(self) -> Model:
        return self.ranking_model or self.model

    @property
    def can_recommend_from_events(self) -> bool:
        """Whether events without ratings suffice to personalise recommendations."""
        return isinstance(self.recommendation_model, RankingModel)

    def compute_score_offsets(self, model: Model, popularity_weight: float) -> Array:
        """The per-item popularity bonus for the scores of `model`. -inf excludes the unknown item from rankings."""
        weight = popularity_weight * self.scale.rating_unit if model.scores_are_ratings else 0
        offsets = compute_popularity_bonuses(self.item_counts, weight)
        offsets[-1] = -np.inf
        return offsets

    @shared_cached_property
    def default_score_offsets(self) -> Array:
        return self.compute_score_offsets(self.recommendation_model, self.popularity_weight)

    def warn_if_popularity_weight_is_ignored(self) -> None:
        if not self.model.scores_are_ratings:
            name = self.metadata["model"]
            log_warning(f"{name} does not rank by predicted ratings, so {cite('popularity_weight')} changes nothing.")

    @shared_cached_property
    def unknown_user_interactions(self) -> UserInteractions:
        return self.histories.select_users(np.array([len(self.user_ids) - 1]))

    @shared_cached_property
    def rating_counts(self) -> Array:
        """The number of ratings of each item. Unlike `item_counts`, it excludes events."""
        return self.history_summary.rating_counts if self.history_summary else self.histories.ratings.nnz_per_column

    @shared_cached_property
    def is_well_rated(self) -> Array:
        """See `compute_well_rated_mask`. Under implicit feedback no item is well rated."""
        if self.history_summary:
            return np.asarray(self.history_summary.is_well_rated > 0)
        return compute_well_rated_mask(self.histories.ratings, self.scale) & (not self.is_implicit)

    @shared_cached_property
    def item_user_matrix(self) -> CsrMatrix:
        """The transposed binary interaction matrix."""
        return self.histories.interactions.transpose()

    @cached_property
    def user_vocabulary(self) -> Vocabulary:
        return Vocabulary(self.user_ids)

    @shared_cached_property
    def item_vocabulary(self) -> Vocabulary:
        return Vocabulary(self.item_ids)

    def _get_vocabulary(self, entity: str) -> Vocabulary:
        return self.user_vocabulary if entity == "user" else self.item_vocabulary

    def get_ids(self, entity: str) -> list[str]:
        """The known ids, without `UNKNOWN_ID`."""
        return (self.user_ids if entity == "user" else self.item_ids)[:-1]

    def find_index(self, entity: str, raw_id: str) -> int | None:
        return self._get_vocabulary(entity).get_index(raw_id.strip())

    def has_id(self, entity: str, raw_id: str) -> bool:
        return self.find_index(entity, raw_id) is not None

    def require_index(self, entity: str, raw_id: str) -> int:
        """The index of `raw_id`. Raises `DataError` if it is unknown."""
        if (index := self.find_index(entity, raw_id)) is None:
            advice = f" Give a new user's items with {cite('history')}." if entity == "user" else ""
            if entity == "item" and raw_id.strip() and raw_id in self.titles:
                advice = f" That is the title of the item {quote_value(self.item_ids[self.titles.index(raw_id)])}."
            examples = quote_values(self.get_ids(entity)[:3])
            raise DataError(f"The model has no {entity} {quote_value(raw_id)}; its ids look like {examples}.{advice}")
        return index

    def encode_ids(self, entity: str, ids: list[str]) -> Array:
        """The index of each id. An unknown id gets the last index, that of `UNKNOWN_ID`."""
        vocabulary = self._get_vocabulary(entity)
        return np.asarray(vocabulary.get_indices(ids) % vocabulary.size)

    def encode_column(self, entity: str, column: CategoricalColumn) -> Array:
        """`encode_ids` for each row of `column`."""
        return self.encode_ids(entity, column.categories).astype(np.uint32).take(column.codes)

    def select_users(self, user_ids: list[str]) -> TrainedModel:
        """The model restricted to `user_ids`, in that order. An unknown id gets an empty history."""
        user_ids = [*user_ids, UNKNOWN_ID]
        rows = self.encode_ids("user", user_ids)
        return replace_user_fields(
            self,
            user_ids=user_ids,
            histories=self.histories.select_users(rows),
            model=self.model.select_users(rows, len(self.user_ids)),
            ranking_model=self.ranking_model and self.ranking_model.select_users(rows, len(self.user_ids)),
        )

    def fold_in_users(self, user_ids: list[str], histories: UserInteractions) -> TrainedModel:
        """The model for `user_ids`, not the training users. `histories` ends with an empty row for `UNKNOWN_ID`."""
        return replace_user_fields(
            self,
            user_ids=[*user_ids, UNKNOWN_ID],
            histories=histories,
            model=fold_in_users(self.model, histories),
            ranking_model=self.ranking_model and fold_in_users(self.ranking_model, histories),
        )

    def get_latent_factors(self) -> LatentFactors:
        self.require_capability(Capability.GIVE_FACTORS)
        assert isinstance(self.model, SupportsLatentFactors)
        return self.model.get_latent_factors()

    def clip_to_scale(self, values: Array) -> Array:
        return np.clip(values, self.scale.low, self.scale.high)

    def _require_rating_levels(self) -> tuple[SupportsUncertainty, Array]:
        if not isinstance(self.model, SupportsUncertainty) or self.model.rating_levels is None:
            raise NotApplicableError(
                f"This {self.metadata['model']} model gives no probabilities. They need bayes, newly trained on a "
                "scale that has few rating levels, such as stars."
            )
        return self.model, self.model.rating_levels

    def _get_probability_column_names(self) -> list[str]:
        _, levels = self._require_rating_levels()
        return ["median", *(f"p_{np.format_float_positional(level, trim='-')}" for level in levels)]

    def get_prediction_column_names(self, probabilities: bool = False) -> list[str]:
        interval_names = ["low", "high"] if self.has_capability(Capability.GIVE_INTERVALS) else []
        probability_names = self._get_probability_column_names() if probabilities else []
        return ["user", "item", "prediction", *interval_names, *probability_names, "fallback"]

    def predict(
        self,
        users: CategoricalColumn,
        items: CategoricalColumn,
        times: Array | None = None,
        probabilities: bool = False,
    ) -> ColumnsByName:
        """The columns of `get_prediction_column_names`, with a row for each pair in input order.

        Args:
            users: The raw user id of each pair.
            items: The raw item id of each pair.
            times: Timestamps of shape (pair_count,), or None.
            probabilities: Whether to add each rating level's probability, and their median.
        """
        self.require_capability(Capability.PREDICT)
        has_few_users = 100 * len(users.categories) < len(self.user_ids)
        model = self.select_users(users.categories) if has_few_users else self
        rows = users.codes if has_few_users else self.encode_column("user", users)
        columns = model.predict_by_index(rows, self.encode_column("item", items), times, probabilities)
        return {"user": users, "item": items, **columns}

    def predict_by_index(
        self, users: Array, items: Array, times: Array | None = None, probabilities: bool = False
    ) -> ColumnsByName:
        """`predict` for user and item indices of shape (pair_count,), without the id columns."""
        ratings = self.histories.ratings
        pairs, order = CsrMatrix.from_entries(users, items, np.zeros(len(users), np.float32), ratings.shape)
        prediction = predict_pairs(self.model, pairs, take_optional(times, order))
        inverse_order = np.empty(len(order), np.intp)
        inverse_order[order] = np.arange(len(order))
        flags = prediction.compute_fallback_flags(pairs, ratings.nnz_per_row, self.rating_counts)
        columns = {name: self.clip_to_scale(values)[inverse_order] for name, values in prediction.to_columns().items()}
        if probabilities:
            model, levels = self._require_rating_levels()
            distributions = model.predict_probabilities(pairs, prediction)[inverse_order]
            values = compute_median_ratings(levels, distributions), *np.ascontiguousarray(distributions.T)
            columns |= dict(zip(self._get_probability_column_names(), values))
        return {**columns, "fallback": CategoricalColumn(flags[inverse_order], fallbacks.FLAG_LABELS)}
