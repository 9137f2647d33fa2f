"""Removes the training users from a model, which then serves only by fold-in."""

from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np

from recsys_core.errors import SettingsError, cite
from recsys_core.models.common.user_rows import get_original_record
from recsys_core.models.config import ModelConfig
from recsys_core.serving.history_summary import HistorySummary
from recsys_core.serving.similar import count_neighbour_co_raters
from recsys_core.serving.trained_model import TrainedModel


def check_histories_removable(config: ModelConfig) -> None:
    if reason := config.training_user_dependency:
        raise SettingsError(f"{cite('histories', False)} does not work with {config.name}: {reason}.")


def remove_histories(trained: TrainedModel) -> TrainedModel:
    """The model whose only user is `UNKNOWN_ID`. Its configs must pass `check_histories_removable`."""
    summary = HistorySummary(
        trained.training_user_count,
        trained.event_pair_count,
        trained.latest_time,
        trained.rating_counts,
        trained.is_well_rated.astype(np.uint8),
        count_neighbour_co_raters(trained),
    )
    without_users: TrainedModel = _detach_from_original(trained.select_users([]))
    return replace(without_users, training_user_ids=without_users.user_ids, history_summary=summary)


def _detach_from_original(record: Any) -> Any:
    """Rebuilds each copy that `replace_user_fields` made, since it references the record that has all the users."""
    if isinstance(record, tuple):
        return tuple(map(_detach_from_original, record))
    if not is_dataclass(record) or isinstance(record, type) or get_original_record(record) is record:
        return record
    values = {field.name: _detach_from_original(getattr(record, field.name)) for field in fields(record)}
    return replace(record, **values)
