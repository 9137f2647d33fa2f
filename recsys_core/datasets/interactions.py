"""Reading a dataset's ratings, events and test set, each with the read options that apply to it."""

from dataclasses import replace

from recsys_core.compute.messages import log_warning
from recsys_core.data.dataset import Dataset, InteractionTable
from recsys_core.data.event_log import EventLog
from recsys_core.data.sparse import take_optional
from recsys_core.data.vocabulary import Vocabulary
from recsys_core.datasets.sources import DatasetSources
from recsys_core.errors import DataError, cite, format_count, quote_value, suggest_name
from recsys_core.io.inference.column_names import find_column
from recsys_core.io.interactions.base import SchemaHints, check_time_scales
from recsys_core.io.interactions.events import read_events
from recsys_core.io.interactions.ratings import read_ratings, read_ratings_or_events
from recsys_core.io.options import ReadOptions, parse_event_weights
from recsys_core.io.sources import TimestampPolicy

# With both ratings and events, each of these options may refer to either input.
_SHARED_OPTIONS = ("user_column", "item_column", "time_column")
_OPTIONAL_TEST_COLUMNS = ("time_column", "session_column", "type_column")
_EVENT_OPTIONS = ("session_column", "type_column", "item_separator")


def read_primary_interactions(
    sources: DatasetSources, options: ReadOptions, timestamp_policy: TimestampPolicy
) -> InteractionTable:
    """Reads the interactions that are split and evaluated on."""
    if sources.is_implicit:
        return read_events(sources.ratings, options, timestamp_policy)
    options, hinted_options = _get_primary_options(sources, options)
    return read_ratings_or_events(sources.ratings, options, timestamp_policy, SchemaHints(hinted_options))


def read_test_set(
    sources: DatasetSources, options: ReadOptions, timestamp_policy: TimestampPolicy, training: InteractionTable
) -> InteractionTable:
    """Reads `sources.test` with the feedback type and the columns of `training`."""
    assert sources.test
    options, hinted_options = _get_primary_options(sources, options)
    # A test set is only scored, so it need not have the training data's times, sessions or types.
    optional_columns = {name: value for name in _OPTIONAL_TEST_COLUMNS if (value := getattr(options, name))}
    options = options.copy_with(
        **{name: None for name, value in optional_columns.items() if value.casefold() != "none"}
    )
    hints = SchemaHints(hinted_options | optional_columns | training.source_columns, training.header)
    read = read_events if training.is_implicit else read_ratings
    return read([sources.test], options, timestamp_policy and "optional", hints)


def read_auxiliary_events(
    sources: DatasetSources, options: ReadOptions, timestamp_policy: TimestampPolicy, ratings: InteractionTable
) -> InteractionTable:
    """Reads `sources.events`, whose columns default to those of `ratings`."""
    layout = options.layout if options.layout in ("lists", "rows") else "auto"
    event_options = options.copy_with(**dict.fromkeys(_SHARED_OPTIONS), rating_column=None, layout=layout)
    inherited = {option: name for option, name in ratings.source_columns.items() if option in _SHARED_OPTIONS}
    configured = _get_shared_options(options)
    events = read_events(sources.events, event_options, timestamp_policy, SchemaHints(inherited | configured))
    available_names = [*ratings.header, *events.header]
    for option, name in configured.items():
        if find_column(available_names, name) is None and name.casefold() != "none":
            raise DataError(
                f"{cite(option)}: neither the ratings nor the events have a column {quote_value(name)}. "
                f"{suggest_name(name, available_names)}"
            )
    check_time_scales({"the ratings": ratings.timestamps, "the events": events.timestamps})
    if timestamp_policy == "required" and events.timestamps is None:
        raise DataError(
            f"This {cite('split')} needs the events' timestamps too, or later events would leak the test set. "
            f"Name their column with {cite('time_column')}, or choose another split."
        )
    return events


def _get_shared_options(options: ReadOptions) -> dict[str, str]:
    return {option: name for option in _SHARED_OPTIONS if (name := getattr(options, option))}


def _get_primary_options(sources: DatasetSources, options: ReadOptions) -> tuple[ReadOptions, dict[str, str]]:
    """Returns the options for the ratings, and the column options that apply only if they have such a column."""
    if not sources.events:
        return options, {}
    hinted_options = {option: name for option, name in _get_shared_options(options).items() if not name.isdecimal()}
    layout = "auto" if options.layout == "lists" else options.layout  # The list layout has no ratings.
    options = options.copy_with(**dict.fromkeys([*hinted_options, *_EVENT_OPTIONS]), layout=layout)
    return options, hinted_options


def check_event_options(options: ReadOptions, logs: list[EventLog]) -> None:
    """Raises `DataError` if an option for events has nothing in `logs` to apply to."""
    for name in (*_EVENT_OPTIONS, "event_weights") if not logs else ():
        if getattr(options, name):
            raise DataError(
                f"{cite(name)} applies to events, and this data has only ratings. Give it as {cite('events')}."
            )
    type_names = [name for log in logs for name in log.type_names]
    for name in parse_event_weights(options.event_weights):
        if name not in type_names:
            hint = (
                suggest_name(name, type_names) if type_names else f"Name the types' column with {cite('type_column')}."
            )
            raise DataError(f"{cite('event_weights')}: the data has no event type {quote_value(name)}. {hint}")


def attach_test_set(dataset: Dataset, test_table: InteractionTable, overlap: str) -> Dataset:
    """`overlap` is the policy for pairs that training has too: "refuse", "drop", "keep", or "repeat" to expect them."""
    test, timestamps = test_table.reindex(Vocabulary(dataset.user_ids), Vocabulary(dataset.item_ids))
    is_shared = test.mask_entries_in(dataset.ratings)
    if is_shared.any() and overlap != "repeat":
        problem = f"Both the training and the test data have {format_count(int(is_shared.sum()), 'pair')}"
        if overlap == "keep":
            log_warning(f"{problem}. They are kept, so the models are tested on some pairs that they have seen.")
        elif overlap == "drop" and not is_shared.all():
            log_warning(f"{problem}. They are dropped from the test set.")
            test, timestamps = test.filter_entries(~is_shared), take_optional(timestamps, ~is_shared)
        else:
            examples = "; ".join(
                f"user {quote_value(dataset.user_ids[user])}, item {quote_value(dataset.item_ids[item])}"
                for user, item in zip(test.get_row_indices()[is_shared][:3], test.indices[is_shared][:3])
            )
            advice = f"Give {cite('overlap', 'drop')} to leave them out of the test set"
            if is_shared.all():
                advice = "That is the whole test set. Take them out of the training data"
            if dataset.is_implicit:
                advice = f"If they are repeats, score them with {cite('include_seen', True)}. {advice}"
            raise DataError(
                f"{problem}, so the models would be tested on what they have seen: {examples}. {advice}, or give "
                f"{cite('overlap', 'keep')} to use a published split as it is."
            )
    return replace(dataset, test=test, test_timestamps=timestamps)
