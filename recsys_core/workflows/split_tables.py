"""The tables of an exported split: pairs, which any tool can train on, and the ordered events behind them."""

import numpy as np

from recsys_core.compute.messages import log_info
from recsys_core.config.run_config import RunConfig
from recsys_core.data.dataset import Dataset
from recsys_core.data.event_log import EventLog, TimedPairs
from recsys_core.data.exclusions import check_seen_types, get_excluded_pairs
from recsys_core.data.vocabulary import CategoricalColumn, ColumnsByName
from recsys_core.errors import cite, format_count
from recsys_core.splitting.base import TrainTestSplit

_PAIR_TABLE_NAMES = ("train", "test", "events", "history", "history-events")
TABLE_NAMES = (*_PAIR_TABLE_NAMES, *(f"{name}-log" for name in _PAIR_TABLE_NAMES))


def build_split_tables(dataset: Dataset, split: TrainTestSplit, settings: RunConfig) -> dict[str, ColumnsByName]:
    """Returns the tables by name. A table of pairs that is aggregated from events has a `-log` table beside it."""
    training, value_name = split.training, "weight" if dataset.is_implicit else "rating"
    sides = {
        "train": (TimedPairs(training.ratings, training.timestamps), value_name, training.log),
        "test": (_select_scored_pairs(dataset, split, settings), value_name, split.test_log),
    }
    if training.events is not None:
        sides["events"] = TimedPairs(training.events, training.event_timestamps), "weight", training.auxiliary_log
    if fold_in := split.fold_in:
        sides["history"] = TimedPairs(fold_in.ratings, fold_in.timestamps), value_name, fold_in.log
        if fold_in.events is not None:
            sides["history-events"] = (
                TimedPairs(fold_in.events, fold_in.event_timestamps),
                "weight",
                fold_in.auxiliary_log,
            )
    tables = {name: _build_pair_columns(dataset, pairs, column_name) for name, (pairs, column_name, _) in sides.items()}
    return tables | {f"{name}-log": _build_log_columns(dataset, log) for name, (_, _, log) in sides.items() if log}


def _select_scored_pairs(dataset: Dataset, split: TrainTestSplit, settings: RunConfig) -> TimedPairs:
    """Rankings are not scored on the pairs that they may not hold, but predicted ratings are scored on every pair."""
    test = TimedPairs(split.test, split.test_timestamps)
    check_seen_types(settings.include_seen, split.training)
    if not (dataset.is_implicit and settings.requires_timestamps):
        return test
    is_excluded = split.test.mask_entries_in(get_excluded_pairs(split.training, settings.include_seen))
    if is_excluded.any() and not settings.include_seen:
        log_info(
            f"The test set leaves out {format_count(int(is_excluded.sum()), 'pair')} that training has too. "
            f"To keep such repeats, give {cite('include_seen', True)}."
        )
    return test.filter_entries(~is_excluded)


def _build_pair_columns(dataset: Dataset, pairs: TimedPairs, value_name: str) -> ColumnsByName:
    matrix, timestamps = pairs
    columns: ColumnsByName = {
        "user": _encode_column(matrix.get_row_indices(), dataset.user_ids),
        "item": _encode_column(matrix.indices, dataset.item_ids),
        value_name: matrix.data,
    }
    return columns if timestamps is None else columns | {"timestamp": _build_time_column(timestamps)}


def _build_log_columns(dataset: Dataset, log: EventLog) -> ColumnsByName:
    columns = _build_pair_columns(dataset, TimedPairs(log.sequences, log.timestamps), "weight")
    if log.sessions is not None:
        columns["session"] = _encode_sessions(log.sessions, log.session_ids)
    if log.types is not None:
        columns["type"] = _encode_column(log.types, log.type_names)
    return columns


def _encode_column(codes: np.ndarray, categories: list[str]) -> CategoricalColumn:
    """Parquet stores every category, and a training file must not hold the ids of the test period."""
    return CategoricalColumn(codes, categories).remove_unused_categories()


def _encode_sessions(sessions: np.ndarray, session_ids: list[str]) -> CategoricalColumn:
    """Numbers the sessions anew, since their codes follow the input's rows, which include the test period's."""
    import pyarrow as pa

    encoded = pa.array(sessions).dictionary_encode()
    return CategoricalColumn(encoded.indices.to_numpy(), [session_ids[code] for code in encoded.dictionary.to_pylist()])


def _build_time_column(timestamps: np.ndarray) -> np.ndarray:
    """Integers if they are exact. A missing time is masked, so that it is written as an empty cell."""
    is_missing = np.isnan(timestamps)
    if is_missing.any():
        return np.ma.masked_array(timestamps, is_missing)
    return timestamps.astype(np.int64) if (timestamps == np.round(timestamps)).all() else timestamps
