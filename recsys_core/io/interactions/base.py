"""The steps that the readers of ratings and of events share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recsys_core.compute.messages import log_info, log_warning
from recsys_core.data.dataset import InteractionTable
from recsys_core.data.sparse import CsrMatrix, take_optional
from recsys_core.data.time_units import are_positions, describe_range
from recsys_core.data.vocabulary import CategoricalColumn, concatenate_categoricals, normalise_id
from recsys_core.errors import DataError, cite, format_count, quote_value
from recsys_core.io.features.labels import normalise_label
from recsys_core.io.files import InputFile, PartitionedInput
from recsys_core.io.formats.dispatch import open_table
from recsys_core.io.inference import column_names, column_roles
from recsys_core.io.inference.column_names import ITEM, match_names, normalise_name
from recsys_core.io.inference.header import NO_HINTS, ParseHints
from recsys_core.io.inference.role_validation import contains_timestamps
from recsys_core.io.interactions.matrix_layout import to_long_layout
from recsys_core.io.options import MAX_RATINGS, ReadOptions
from recsys_core.io.parsing.columns import Column, TableReader
from recsys_core.io.parsing.timestamps import contains_dates, parse_timestamps
from recsys_core.io.sources import Source
from recsys_core.io.table import Table

# The index of the timestamps in the conventional order: user, item, rating, timestamp.
_CONVENTIONAL_TIME_COLUMN = 3
_MAX_IDS_TO_COMPARE = 10**6


@dataclass(frozen=True)
class SchemaHints:
    """What the training data or the model implies about a table, before the table is opened."""

    # Column options, such as {"user_column": "who"}. Each applies if it is unset and the table has that column.
    column_options: Mapping[str, str] = field(default_factory=dict)
    # The training data's columns. If it had no header, a table of the same width has the same column order.
    header: Sequence[str] = ()
    # The user id of every row if the table has no user column.
    default_user: str | None = None
    # Whether the caller chose `default_user`. If not, each session of a table without a user column is a user.
    is_user_named: bool = False
    is_known_item: Callable[[str], bool] = NO_HINTS.is_known_id

    def get_unset_options(self, options: ReadOptions) -> dict[str, str]:
        """Returns the `column_options` that `options` does not set."""
        return {option: name for option, name in self.column_options.items() if getattr(options, option, "") is None}


NO_SCHEMA_HINTS = SchemaHints()


def open_interaction_reader(source: Source, options: ReadOptions, hints: SchemaHints = NO_SCHEMA_HINTS) -> TableReader:
    """Opens `source` with a row for each interaction. The reader's options include the `hints` that apply."""
    hinted_options = hints.get_unset_options(options)
    parse_hints = column_roles.build_rating_hints(options.copy_with(**hinted_options))._replace(
        may_be_lists=True, may_be_one_column=bool(hints.default_user), is_known_id=hints.is_known_item
    )
    if hints.default_user:
        parse_hints = _accept_history_header(parse_hints, options.copy_with(**hinted_options).item_column)
    table = open_table(source, options, parse_hints)
    hinted_options = select_present_columns(table, hinted_options)
    table = to_long_layout(table, options.copy_with(**hinted_options) if len(hinted_options) > 1 else options)
    if table.is_matrix_entries:  # Its columns are fixed, so the column options refer to other files.
        return TableReader(table, options.copy_with(user_column=None, item_column=None, rating_column=None))
    if not table.has_header and table.column_names == hints.header and not options.user_column:
        hinted_options.setdefault("user_column", "1")
    return TableReader(table, options.copy_with(**hinted_options))


def _accept_history_header(hints: ParseHints, item_column: str | None) -> ParseHints:
    """A history needs no user or rating, so an item column's name in a row without a known item marks its header."""
    item_names = [{normalise_name(item_column or "")} - {""}, *ITEM[:4]]

    def is_header(cells: list[str]) -> bool:
        has_known_item = any(map(hints.is_known_id, [*cells, ",".join(cells), ", ".join(cells)]))
        return (bool(match_names(cells, item_names)) and not has_known_item) or hints.is_header(cells)

    return hints._replace(is_header=is_header)


def select_present_columns(table: Table, column_options: Mapping[str, str]) -> dict[str, str]:
    """Returns the `column_options` that name a column of `table`. A position matches only if it has no header."""
    header = list(map(normalise_name, table.column_names))
    return {option: name for option, name in column_options.items() if normalise_name(name) in header}


@dataclass(eq=False)
class ParsedTable:
    """One table's ratings or events. Each column has a value for every row, including the dropped rows."""

    reader: TableReader
    # The index of the column that has each role. Event weights have the role "rating".
    roles: dict[str, int]
    users: CategoricalColumn
    items: CategoricalColumn
    values: np.ndarray
    integer_id_roles: list[str]
    timestamps: np.ndarray | None = None
    # Only events have these.
    sessions: CategoricalColumn | None = None
    types: CategoricalColumn | None = None

    @staticmethod
    def from_columns(
        reader: TableReader,
        roles: dict[str, int],
        columns: dict[str, Column],
        default_user: str | None,
        users: CategoricalColumn | None = None,
    ) -> ParsedTable:
        """Parses the ids in `columns`, which are keyed by role. `users` replaces that column. Every value is 1."""
        items = parse_id_column(columns["item"])
        if users is None and "user" in columns:
            users = parse_id_column(columns["user"])
        elif users is None:
            users = CategoricalColumn(np.zeros(reader.row_count, np.uint32), [str(default_user)])
        ones = np.broadcast_to(np.float32(1), reader.row_count)
        return ParsedTable(reader, roles, users, items, ones, find_integer_id_roles(columns))

    @property
    def unused_columns(self) -> list[int]:
        return column_roles.list_unassigned_columns(self.reader.table, self.roles)

    def read_timestamps(self, is_required: bool) -> None:
        """Unless `is_required`, an invalid time is NaN and its row is kept, since not every run reads the times."""
        if "time" not in self.roles and (index := self._infer_time_column()) is not None:
            self.roles["time"] = index
        if "time" not in self.roles:
            return
        reader = self.reader if is_required else self.reader.create_lenient_reader()
        (column,) = reader.read_columns([self.roles["time"]])
        self.timestamps = parse_timestamps(column)
        if reader.valid_row_count < reader.row_count and not is_required:
            is_invalid = ~reader.exclude_dropped(np.ones(reader.row_count, bool))
            self.timestamps = np.where(is_invalid, np.nan, self.timestamps)
            self._report_invalid_times(column, self.reader.exclude_dropped(is_invalid))

    def _report_invalid_times(self, column: Column, is_invalid: np.ndarray) -> None:
        if not (invalid_count := int(is_invalid.sum())):
            return
        example = column.format_cell_error(int(is_invalid.argmax()), "is not a time like the others.")
        if 2 * invalid_count > self.reader.valid_row_count:
            raise DataError(f"{example} Give the format with {cite('date_format')}.")
        log_warning(f"{example} The models take the {format_count(invalid_count, 'row')} without a time as the latest.")

    def _infer_time_column(self) -> int | None:
        table, unused = self.reader.table, self.unused_columns
        if column_roles.is_role_disabled(table, self.reader.options, "time"):
            return None
        matches = column_roles.match_columns(table, column_names.TIME, unused)
        if unused and not (table.has_header and matches):
            has_times = contains_dates if table.has_header else contains_timestamps
            matches = [index for index, column in zip(unused, self.reader.read_columns(unused)) if has_times(column)]
        if not table.has_header and _CONVENTIONAL_TIME_COLUMN in matches:
            return _CONVENTIONAL_TIME_COLUMN
        if len(matches) > 1:
            raise column_roles.build_ambiguous_role_error(table, matches, "time")
        return matches[0] if matches else None

    def describe(self, value_name: str) -> str:
        """Names the table and its columns in use. `value_name` is "rating" or "weight"."""
        table = self.reader.table
        if table.is_matrix_entries:
            return table.describe()
        assignments = [
            f"{value_name if role == 'rating' else role} = {quote_value(table.column_names[self.roles[role]])}"
            for role in (*column_names.ROLES, "session", "type")
            if role in self.roles and (role != "time" or self.timestamps is not None)
        ]
        return f"{table.describe()}; columns: {', '.join(assignments)}"


def read_role_columns(reader: TableReader, roles: dict[str, int]) -> dict[str, Column]:
    """Reads those of the user, item and rating columns that are in `roles`."""
    present_roles = [role for role in column_roles.RATING_ROLES if role in roles]
    columns = reader.read_columns([roles[role] for role in present_roles], key_count=len(present_roles))
    return dict(zip(present_roles, columns))


def find_integer_id_roles(columns: dict[str, Column]) -> list[str]:
    types = {role: columns[role].data.type for role in ("user", "item") if role in columns}
    return [role for role, dtype in types.items() if pa.types.is_integer(getattr(dtype, "value_type", dtype))]


def parse_id_column(column: Column) -> CategoricalColumn:
    """Also reports ids that are near duplicates."""
    row_ids = column.parse_row_ids()
    ids = row_ids.categories
    if len(ids) >= _MAX_IDS_TO_COMPARE or "".join(ids).isdigit():
        return row_ids
    if similar_count := len(ids) - len({normalise_label(normalise_id(raw_id)) for raw_id in ids}):
        log_info(
            f"Column {quote_value(column.name)}: {format_count(similar_count, 'id')} match others except for letter "
            "case, width or a final dot. They are treated as distinct."
        )
    return row_ids


class ValidRows(NamedTuple):
    """The valid rows of several tables, in input order. The ids' categories are sorted."""

    users: CategoricalColumn
    items: CategoricalColumn
    values: np.ndarray
    timestamps: np.ndarray | None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.users.categories), len(self.items.categories)


def concatenate_valid_rows(tables: list[ParsedTable]) -> ValidRows:
    readers = [table.reader for table in tables]

    def concatenate_valid(columns: list[np.ndarray]) -> np.ndarray:
        arrays = list(map(TableReader.select_valid, readers, columns))
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)

    if sum(reader.row_count for reader in readers) > MAX_RATINGS:
        raise DataError(f"{readers[0].table.label} has over {MAX_RATINGS:,} rows, the limit.")
    for reader in readers:
        if not reader.valid_row_count:
            reader.report_dropped_rows()  # Raises an error that lists the reasons.
    time_columns = [table.timestamps for table in tables if table.timestamps is not None]
    return ValidRows(
        concatenate_categoricals([table.reader.select_valid_ids(table.users) for table in tables]),
        concatenate_categoricals([table.reader.select_valid_ids(table.items) for table in tables]),
        concatenate_valid([table.values for table in tables]),
        concatenate_valid(time_columns) if len(time_columns) == len(tables) else None,
    )


def sort_entries(tables: list[ParsedTable]) -> InteractionTable:
    """Concatenates the valid rows of `tables` and sorts them by user and item. Duplicate pairs are retained."""
    rows = concatenate_valid_rows(tables)
    matrix, order = CsrMatrix.from_entries(rows.users.codes, rows.items.codes, rows.values, rows.shape)
    timestamps = take_optional(rows.timestamps, order)
    return InteractionTable(rows.users.categories, rows.items.categories, matrix, timestamps, row_numbers=order)


def read_timestamps(tables: list[ParsedTable], is_required: bool) -> None:
    """Sets each table's `timestamps`.

    Unless they are required or their column was named, a column that cannot be read discards them, with a warning.
    """
    try:
        for table in tables:
            table.read_timestamps(is_required)
        check_time_scales({table.reader.table.label: table.timestamps for table in tables})
    except DataError as error:
        if is_required or tables[0].reader.options.time_column:
            raise
        log_warning(f"The models get no timestamps. {error.template}")
        for table in tables:
            table.timestamps = None


def check_time_scales(timestamps_by_label: Mapping[str, np.ndarray | None]) -> None:
    """Raises `DataError` if some tables have dates and others have positions, which cannot be ordered together."""
    timed = {label: times for label, times in timestamps_by_label.items() if times is not None and len(times)}
    if len(timed) > 1 and len(set(map(are_positions, timed.values()))) > 1:
        ranges = "; ".join(f"{label} has {describe_range(times)}" for label, times in timed.items())
        raise DataError(
            f"These times cannot be put in one order: {ranges}. If the numbers are a spreadsheet's day numbers, give "
            f"{cite('time_unit', 'serial')}."
        )


def describe_origin(interactions: InteractionTable, tables: list[ParsedTable], value_name: str) -> str:
    """Returns, for example, "by 3 users of 2 items, from ratings.csv; columns: ..."."""
    users, items = map(format_count, interactions.ratings.shape, ("user", "item"))
    return f"by {users} of {items}, from {' and from '.join(table.describe(value_name) for table in tables)}"


def attach_schema(
    interactions: InteractionTable, tables: list[ParsedTable], sources: Sequence[Source]
) -> InteractionTable:
    """Records the first table's columns, which determine how later tables are read and how ids are returned."""
    table, roles = tables[0].reader.table, tables[0].roles
    recorded_roles = ("user", "item", "session", "type") if interactions.is_implicit else column_roles.RATING_ROLES
    source_columns = {f"{role}_column": table.column_names[roles[role]] for role in recorded_roles if role in roles}
    is_in_memory = not any(isinstance(source, InputFile | PartitionedInput) for source in sources)
    integer_id_roles = [role for role in ("user", "item") if all(role in parsed.integer_id_roles for parsed in tables)]
    return replace(
        interactions,
        source_columns=source_columns if table.has_header and not table.is_matrix_entries else {},
        integer_id_roles=integer_id_roles if is_in_memory else [],
        header=table.column_names,
    )
