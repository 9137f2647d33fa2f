"""Converts the arguments of a `Recommender`'s methods to the inputs of the serving workflows."""

from collections.abc import Iterable, Mapping
from itertools import repeat
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from recsys_core.api.arguments import TableLike, to_source
from recsys_core.config.experiment_config import ExperimentConfig
from recsys_core.config.run_config import RunConfig
from recsys_core.config.sweeps import parse_sweep
from recsys_core.data.dataset import InteractionTable
from recsys_core.data.vocabulary import CategoricalColumn
from recsys_core.errors import SettingsError
from recsys_core.io.parsing.conversion import format_cell
from recsys_core.metrics.registry import MAX_TOP_N
from recsys_core.models.config import Capability
from recsys_core.serving.context import ServingContext
from recsys_core.serving.filters import ItemFilter
from recsys_core.serving.fold_in import ANONYMOUS_USER_ID, build_single_user_table, fold_in_tables
from recsys_core.serving.trained_model import TrainedModel
from recsys_core.workflows.serve import ListOptions
from recsys_core.workflows.serving_inputs import ItemSource, read_serving_context, read_user_features

DEFAULT_SETTINGS = ExperimentConfig().settings


def parse_settings(keywords: dict[str, Any]) -> RunConfig:
    """Validates `keywords`. A value of None means the default."""
    values = {name: value for name, value in keywords.items() if value is not None}
    return ExperimentConfig(parse_sweep(values)).settings if values else DEFAULT_SETTINGS


def is_valid_list_length(n: Any) -> bool:
    """Whether `n` is None or a valid int. Those skip the schema, which takes longer than making one list."""
    return n is None or (type(n) is int and 0 < n <= MAX_TOP_N)


def _parse_list_length(n: Any) -> int | None:
    length: int | None = n if is_valid_list_length(n) else parse_settings({"top_n": n}).top_n
    return length


def parse_seen_types(include_seen: Any) -> bool | str:
    """Validates `include_seen`, which may also be a list of types. A bool skips the schema."""
    if isinstance(include_seen, bool | np.bool_):
        return bool(include_seen)
    if isinstance(include_seen, list | tuple | set) and not include_seen:
        return False
    return parse_settings({"include_seen": ",".join(to_strings(include_seen, "include_seen") or ["no"])}).include_seen


def to_strings(values: Any, parameter: str) -> list[str] | None:
    """Returns one value or an iterable of values as a list of strings. `parameter` is its name, for errors."""
    if values is None:
        return None
    is_iterable = isinstance(values, Iterable) and not isinstance(values, str)
    strings = list(map(format_cell, values if is_iterable else [values]))
    if not strings:
        raise SettingsError(f"{parameter} is empty. Name some, or leave it out to serve all.")
    return strings


def to_item_source(data: TableLike, parameter: str, item_indices: Mapping[Any, int]) -> ItemSource:
    """Returns a sequence of ids as a filter, and anything else as a table to read.

    `item_indices` maps each item id, as results spell it, to its index. Only the other ids are converted to text.
    """
    if not _is_flat_sequence(data):
        return to_source(data, parameter)
    if not (values := data.tolist() if hasattr(data, "tolist") else list(data)):
        raise SettingsError(f"{parameter} is empty, so no item could be listed.")
    indices = np.fromiter(map(item_indices.get, values, repeat(-1)), np.intp, len(values))
    other_ids = [format_cell(values[index]).strip() for index in np.flatnonzero(indices < 0).tolist()]
    return ItemFilter(CategoricalColumn(np.arange(len(other_ids)), other_ids), encoded_items=indices[indices >= 0])


class ListArguments(NamedTuple):
    """The keywords of these names that `recommend`, `best` and `similar` share."""

    only: TableLike = None
    exclude: TableLike = None
    label: Any = None
    max_per_label: int | None = None
    cap_column: str | None = None

    def to_options(self, n: Any, item_indices: Mapping[Any, int], memory: int | None) -> ListOptions:
        only, exclude = self.only, self.exclude
        has_exclusions = exclude is not None and not (_is_flat_sequence(exclude) and len(exclude) == 0)
        return ListOptions(
            _parse_list_length(n),
            only=[] if only is None else [to_item_source(only, "only", item_indices)],
            exclude=[to_item_source(exclude, "exclude", item_indices)] if has_exclusions else [],
            labels=to_strings(self.label, "label") or (),
            max_per_label=self.max_per_label,
            cap_column=None if self.cap_column is None else str(self.cap_column),
            memory=memory,
        )


def build_serving_context(
    model: TrainedModel,
    settings: RunConfig,
    history: TableLike,
    events: TableLike = None,
    user_features: TableLike = None,
    user_id: str | None = None,
) -> ServingContext:
    """Folds in the users of `history`, `events` and `user_features`. `user_id` owns a table with no user column."""
    if isinstance(user_features, dict) and all(isinstance(cell, str | Real | None) for cell in user_features.values()):
        user_features = pd.DataFrame([{"user": user_id or ANONYMOUS_USER_ID} | user_features])
    features = None
    if user_features is not None:
        features = read_user_features(model, to_source(user_features, "user_features"), settings)
        user_id = user_id or features.single_user_id
    inputs = {role: data for role, data in (("history", history), ("events", events)) if data is not None}
    tables = [_to_single_user_table(model, data, role, user_id or ANONYMOUS_USER_ID) for role, data in inputs.items()]
    if tables and all(tables):
        model.require_capability(Capability.SERVE_NEW_USERS)
        return ServingContext(model, fold_in_tables(model, list(filter(None, tables)), bool(user_id), features))
    sources = {
        role: [to_source(pd.DataFrame({"item": list(data)}) if _is_flat_sequence(data) else data, role)]
        for role, data in inputs.items()
    }
    return read_serving_context(model, sources.get("history", []), settings, user_id, sources.get("events"), features)


def is_on_rating_scale(model: TrainedModel, ratings: list[Any]) -> bool:
    """Whether `ratings` are numbers on the model's scale. If all are its minimum they may be events, so it is False."""
    low, high = model.scale.low, model.scale.high
    are_numbers = all(issubclass(rating_type, Real) for rating_type in set(map(type, ratings)))
    return are_numbers and all(low <= rating <= high for rating in ratings) and max(ratings) > low


def _to_single_user_table(model: TrainedModel, data: TableLike, role: str, user_id: str) -> InteractionTable | None:
    """The fast path for a list of item ids or a dict of valid ratings. Returns None if `data` needs the reader."""
    if isinstance(data, pd.Series) or not (isinstance(data, dict) or _is_flat_sequence(data)):
        return None
    item_ids = [format_cell(item).strip() for item in data]
    if not item_ids:
        return build_single_user_table([], None, model.is_implicit or role == "events", user_id)
    if isinstance(data, dict):
        values = list(data.values())
        is_valid = role == "history" and is_on_rating_scale(model, values) and model.has_id("item", item_ids[0])
        # The reader drops an event of weight 0.
        is_valid = is_valid and not (model.is_implicit and min(values) <= 0)
        return build_single_user_table(item_ids, values, model.is_implicit, user_id) if is_valid else None
    if isinstance(data, set):  # Its iteration order differs between processes.
        item_ids.sort()
    is_valid = role == "events" or model.can_recommend_from_events
    return build_single_user_table(item_ids, None, True, user_id) if is_valid else None


def _is_flat_sequence(data: TableLike) -> bool:
    """Whether `data` is a one-dimensional collection of strings or numbers."""
    if getattr(data, "ndim", None) == 1:
        return not getattr(data.dtype, "names", None)
    is_sequence = isinstance(data, list | tuple | set | range)
    return is_sequence and all(issubclass(value_type, str | Real) for value_type in set(map(type, data)))
