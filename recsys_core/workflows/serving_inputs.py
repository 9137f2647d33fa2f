"""Reads the tables that are passed to a trained model: histories, events, user features, pairs and item filters."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from recsys_core.config.run_config import RunConfig
from recsys_core.data.dataset import InteractionTable
from recsys_core.errors import DataError, EmptyTableError, NotApplicableError, cite
from recsys_core.io.interactions.id_matching import check_id_overlap
from recsys_core.io.options import MAX_RATING_MAGNITUDE
from recsys_core.io.sources import Source, TimestampPolicy
from recsys_core.models.config import Capability
from recsys_core.serving.context import ServingContext
from recsys_core.serving.filters import ItemFilter
from recsys_core.serving.fold_in import ANONYMOUS_USER_ID, NewUserFeatures, fold_in_tables
from recsys_core.serving.trained_model import TrainedModel

if TYPE_CHECKING:
    from recsys_core.io.interactions.base import SchemaHints
    from recsys_core.io.interactions.pairs import PairTable

# A table of items, or a filter that needs no reading.
type ItemSource = Source | ItemFilter


def read_serving_context(
    model: TrainedModel,
    history: Sequence[Source],
    settings: RunConfig,
    user: str | None = None,
    events: Sequence[Source] | None = None,
    user_features: NewUserFeatures | None = None,
) -> ServingContext:
    """`model`, with the users of `history`, `events` and `user_features` folded in.

    Several sources are read as one table. `user` is the id for a table that has no user column.
    """
    if not history and not events and user_features is None:
        return ServingContext(model)
    model.require_capability(Capability.SERVE_NEW_USERS)
    user = user or (user_features and user_features.single_user_id)
    settings = _inherit_read_options(model, settings)
    tables = [_read_history(model, history, settings, user)] if history else []
    tables += [_read_events(model, events, settings, user)] if events else []
    for table in tables:
        _check_time_scale(model, "the history", table.timestamps)
    return ServingContext(model, fold_in_tables(model, tables, bool(user), user_features))


def _inherit_read_options(model: TrainedModel, settings: RunConfig) -> RunConfig:
    inherited = {name: value for name, value in model.read_options.items() if getattr(settings, name) in (None, "auto")}
    return settings.copy_with(**inherited)


def _check_time_scale(model: TrainedModel, label: str, timestamps: np.ndarray | None) -> None:
    from recsys_core.io.interactions.base import check_time_scales

    if model.latest_time is not None:
        check_time_scales({"the model's latest training time": np.array([model.latest_time]), label: timestamps})


def read_user_features(model: TrainedModel, source: Source, settings: RunConfig) -> NewUserFeatures:
    """Encodes a table of user features with the schema that `model` was trained with."""
    from recsys_core.io.features.user_features import UserFeatureSchema, read_new_user_features

    training_features = model.histories.user_features
    if training_features is None or model.is_plugin:
        raise NotApplicableError(
            f"This model takes no features of new users. For that, train bayes with {cite('user_features')}."
        )
    schema = UserFeatureSchema(**model.metadata["trait_recipe"])
    return NewUserFeatures(
        *read_new_user_features(source, settings, model.source_columns, schema, training_features.names)
    )


def read_query_pairs(context: ServingContext, source: Source, settings: RunConfig) -> PairTable:
    """The pairs to predict. Raises if too few of their ids are known to `context`."""
    from recsys_core.io.interactions.pairs import read_pairs

    model = context.trained_model
    settings = _inherit_read_options(model, settings)
    pairs = read_pairs(source, settings, _build_schema_hints(model), model.has_capability(Capability.USE_PAIR_TIMES))
    models = model, context.folded_in_users or model
    user_ids = model.user_ids if model.has_histories else context.default_user_ids
    for kind, (codes, ids), known_ids in (("user", pairs.users, user_ids), ("item", pairs.items, model.item_ids)):
        # One or two unknown ids do not indicate a wrong column.
        if len(ids) > 2 and not settings.allow_unseen:
            is_known = np.array([any(candidate.has_id(kind, raw_id) for candidate in models) for raw_id in ids])
            check_id_overlap("The pairs", kind, ids, np.bincount(codes), np.where(is_known, 0, -1), known_ids)
    return pairs


def read_item_filter(model: TrainedModel, source: ItemSource, settings: RunConfig) -> ItemFilter:
    if isinstance(source, ItemFilter):
        return source
    from recsys_core.io.interactions.pairs import read_item_list

    return ItemFilter(*read_item_list(source, settings, _build_schema_hints(model)))


def read_exclusions(model: TrainedModel, source: ItemSource, settings: RunConfig) -> list[ItemFilter]:
    """One filter, or none for an empty table, which is a valid list of exclusions."""
    try:
        return [read_item_filter(model, source, settings)]
    except EmptyTableError:
        return []


def _build_schema_hints(model: TrainedModel) -> SchemaHints:
    from recsys_core.io.interactions.base import SchemaHints

    return SchemaHints(model.source_columns, is_known_item=lambda text: model.has_id("item", text))


def _build_history_hints(model: TrainedModel, user: str | None) -> SchemaHints:
    return replace(_build_schema_hints(model), default_user=user or ANONYMOUS_USER_ID, is_user_named=bool(user))


def _get_timestamp_policy(model: TrainedModel) -> TimestampPolicy:
    return None if model.latest_time is None else "optional"


def _read_events(
    model: TrainedModel, sources: Sequence[Source], settings: RunConfig, user: str | None
) -> InteractionTable:
    from recsys_core.io.interactions.events import read_events

    return read_events(sources, settings, _get_timestamp_policy(model), _build_history_hints(model, user))


def _read_history(
    model: TrainedModel, sources: Sequence[Source], settings: RunConfig, user: str | None
) -> InteractionTable:
    from recsys_core.io.interactions.ratings import MIN_ONES_FOR_EVENTS, read_ratings, read_ratings_or_events

    if model.is_implicit:
        return _read_events(model, sources, settings, user)
    read_table = read_ratings_or_events if model.can_recommend_from_events else read_ratings
    scale = model.scale
    # Counts have no upper bound, and 1 is their most common value.
    is_count_data = scale.levels.is_count_data and scale.high > 1
    bounds = (min(scale.low, 0), MAX_RATING_MAGNITUDE) if is_count_data else (scale.low, scale.high)
    table = read_table(
        sources, settings.copy_with(scale=bounds), _get_timestamp_policy(model), _build_history_hints(model, user)
    )
    is_all_ones = len(table.ratings) >= MIN_ONES_FOR_EVENTS and (table.ratings.data == 1).all()
    if is_all_ones and not (table.is_implicit or is_count_data or settings.rating_column) and scale.high > 1:
        raise DataError(
            "Every value in the history is 1, as events are written, and this model would take them for low ratings. "
            f"If they are ratings, name their column with {cite('rating_column')}. "
            f"If not, give the file as {cite('events')}."
        )
    return table
