"""The boundary of the Python interface: converts arguments to configs and sources, and results to data frames."""

import contextlib
import functools
import inspect
import os
import re
import warnings
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recsys_core.api.keywords import format_keyword
from recsys_core.api.object_names import assign_object_names
from recsys_core.compute.context import set_context_variable
from recsys_core.compute.messages import handle_warnings
from recsys_core.compute.threads import limit_threads
from recsys_core.config.experiment_config import ExperimentConfig
from recsys_core.config.loading import build_config
from recsys_core.config.sweeps import get_built_in_specs
from recsys_core.data.vocabulary import CategoricalColumn, ColumnsByName
from recsys_core.datasets.sources import InMemorySources
from recsys_core.errors import DataError, SettingsError, UrsimError, UrsimWarning, parameter_formatter
from recsys_core.evaluation.dataset_cache import DatasetCache
from recsys_core.io.files import resolve_input
from recsys_core.io.formats.frames import convert_to_table
from recsys_core.io.formats.mappings import MappingSource
from recsys_core.io.sources import Source

# A pandas, Polars or Arrow table, an array, a sparse matrix, a list of rows, or a file's name.
type TableLike = Any

_SINGLE_TABLE_ROLES = ("test", "titles", "negatives", "fold_in", "user_features", "keep_items")
# The files whose stack frames can lie between a caller and a warning.
_INTERNAL_FILE_PREFIXES = f"{Path(__file__).parents[1]}{os.sep}", functools.__file__, contextlib.__file__


def _emit_warning(message: str) -> None:
    """Attributes the warning to the caller's line, outside this package."""
    warnings.warn(message, UrsimWarning, skip_file_prefixes=_INTERNAL_FILE_PREFIXES)


def wrap_public_function[Function: Callable[..., Any]](function: Function) -> Function:
    """Makes `function` an entry point: it applies `threads`, emits warnings, and spells parameters as keywords.

    If `function` takes `**settings`, its signature lists every setting, for `help` and for completion.
    """

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        threads = keywords.get("threads")  # An invalid value is rejected later, with the other settings.
        with (
            set_context_variable(parameter_formatter, format_keyword),
            limit_threads(threads if type(threads) is int else None),
            handle_warnings(_emit_warning),
        ):
            try:
                return function(*arguments, **keywords)
            except UrsimError as error:
                error.args = (str(error),)  # Freezes the text, since the caller reads it outside this context.
                raise

    signature = inspect.signature(function)
    if "settings" in signature.parameters:
        *explicit_parameters, variadic_parameter = signature.parameters.values()
        defaults = {name: spec.default for name, spec in get_built_in_specs().items()} | {"model": None}
        setting_parameters = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
            for name, default in defaults.items()
            if name not in signature.parameters
        ]
        parameters = [*explicit_parameters, *setting_parameters, variadic_parameter]
        call.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return call  # type: ignore[return-value]


def to_source(data: TableLike, role: str) -> Source:
    """Wraps a path or an in-memory table for the readers. `role` names it in messages."""
    if isinstance(data, str | PathLike):
        return resolve_input(Path(data))
    if isinstance(data, dict) and data and all(isinstance(value, dict | list | tuple | set) for value in data.values()):
        return MappingSource(f"the {role} dict", data)
    return convert_to_table(data, role)


def _to_sources(data: TableLike, role: str) -> list[Source]:
    """A list is several tables, unless its entries are rows."""
    is_list = isinstance(data, list | tuple)
    has_rows = is_list and any(isinstance(row, list | tuple | dict) or getattr(row, "ndim", 0) == 1 for row in data)
    tables = [] if data is None else data if is_list and not has_rows else [data]
    return [to_source(table, role) for table in tables]


def prepare_experiment(
    ratings: TableLike, features: TableLike, keywords: dict[str, Any], base: ExperimentConfig | None = None
) -> tuple[ExperimentConfig, DatasetCache]:
    """Separates a call's tables from its settings.

    Args:
        ratings: The ratings tables, or None.
        features: The item feature tables.
        keywords: The settings, and any other tables such as `events` and `test`. A value of None means the default.
        base: A study's config, which `keywords` override. Its data is used if the call passes none.
    """
    keywords = {name: value for name, value in keywords.items() if value is not None}
    events = _to_sources(keywords.pop("events", None), "events")
    tables = {role: to_source(keywords.pop(role), role) for role in _SINGLE_TABLE_ROLES if role in keywords}
    sources = InMemorySources(
        _to_sources(ratings, "ratings"), features=_to_sources(features, "features"), events=events, **tables
    )
    if ratings is not None and not sources.ratings:
        raise DataError("ratings is empty.")
    names_dataset = "dataset" in keywords
    has_study_data = base is not None and (base.specifies_data or base.has_published_splits)
    if (sources.ratings and names_dataset) or not (sources.ratings or events or names_dataset or has_study_data):
        raise SettingsError("Give either ratings, events=... or dataset=..., such as dataset='demo'.")
    if base is not None and (sources.ratings or events):
        base = base.drop_data_source()
    config = build_config(assign_object_names(keywords), base=base)
    if sources.test:  # A placeholder that marks the split as predefined. The table itself is in `sources`.
        config = config.with_defaults(test="given")
    has_only_events = bool(events) and not (sources.ratings or names_dataset)
    config = replace(config, detected_only_events=has_only_events, has_in_memory_events=bool(events))
    return config, DatasetCache(config.settings, sources)


def to_data_frame(batches: Iterable[ColumnsByName], integer_id_columns: Collection[str] = ()) -> pd.DataFrame:
    """Concatenates `batches`. Each of `integer_id_columns` gets an integer dtype if all its ids are integers."""

    def to_array(column: np.ndarray | CategoricalColumn, is_integer: bool) -> Any:
        if not isinstance(column, CategoricalColumn):
            return column
        if len(column.codes) < len(column.categories):
            column = CategoricalColumn(np.arange(len(column.codes)), column.to_list())
        return restore_id_dtype(column.categories, is_integer).take(column.codes)

    frames = [
        pd.DataFrame({name: to_array(column, name in integer_id_columns) for name, column in batch.items()})
        for batch in batches
    ]
    return frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=True)


def restore_id_dtype(ids: list[str], is_integer: bool) -> Any:
    """Returns `ids` as an integer array if `is_integer` is set and each is a canonical integer, else as strings."""
    if is_integer and all(re.fullmatch(r"-?[1-9]\d*|0|", text) for text in ids):
        numbers = [int(text or 0) for text in ids]  # The empty id stands for unknown ids, and no row refers to it.
        return np.array(numbers, np.uint64 if max(numbers, default=0) >= 2**63 else np.int64)
    return pd.array(ids, "str")
