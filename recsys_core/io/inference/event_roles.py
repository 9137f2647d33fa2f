"""Infers the columns of an event log. A weight has the role "rating"."""

from recsys_core.data.time_units import convert_to_seconds
from recsys_core.errors import DataError, cite
from recsys_core.io.inference import column_names, column_roles, role_validation
from recsys_core.io.inference.column_names import match_names
from recsys_core.io.inference.column_roles import find_configured_column, get_column_option, list_unassigned_columns
from recsys_core.io.inference.event_names import is_known_type
from recsys_core.io.options import ReadOptions
from recsys_core.io.parsing.columns import Column
from recsys_core.io.parsing.timestamps import contains_dates
from recsys_core.io.table import Table

_CONVENTIONAL_ROLES = {"user": 0, "item": 1, "rating": 2}
# 2000-01-01 and 2040-01-01.
_RECENT_UNIX_SECONDS = 946_684_800, 2_208_988_800


def infer_event_roles(
    table: Table, options: ReadOptions, is_user_optional: bool, is_user_named: bool
) -> dict[str, int]:
    """Returns the index of the column of each role: user, item, rating, time, session and type.

    Args:
        table: A table with a row for each event.
        options: May name the column of any role.
        is_user_optional: Whether the table may hold one user's events, and so have no user column.
        is_user_named: Whether the caller named that user. If not, sessions stand in for missing users.
    """
    configured = {role: find_configured_column(table, options, role) for role in ("session", "type")}
    known_roles = {role: index for role, index in configured.items() if index is not None}
    head_columns = (
        [] if table.has_header or table.is_matrix_entries else role_validation.read_head_columns(table, options)
    )
    if head_columns:
        known_roles = _find_by_content(table, options, head_columns, known_roles) | known_roles
    elif not (options.user_column or match_names(table.column_names, column_names.USER) or is_user_named):
        visits = (
            [known_roles["session"]]
            if "session" in known_roles
            else match_names(table.column_names, column_names.VISIT)
        )
        known_roles |= {"user": visits[0]} if visits else {}
    required = ("item",) if is_user_optional else ("user", "item")
    roles, eliminated_role = column_roles.infer_roles(table, options, required, known_roles)
    if eliminated_role and match_names(table.column_names, column_names.WEIGHT, [roles[eliminated_role]]):
        raise column_roles.build_missing_role_error(table, [eliminated_role])
    if head_columns:
        return _check_positional_roles(table, options, head_columns, roles)
    for role, tiers in (
        ("rating", column_names.WEIGHT),
        ("session", column_names.SESSION),
        ("type", column_names.EVENT_TYPE),
    ):
        matches = match_names(table.column_names, tiers, list_unassigned_columns(table, roles))
        if matches and role not in roles and not get_column_option(options, role):
            roles[role] = matches[0]
    if "type" not in roles and not options.type_column:
        roles |= _find_type_column(table, options, roles)
    return roles


def _has_known_types(column: Column) -> bool:
    names = [] if column.is_nested else column.sample_values.to_pylist()
    return 2 * sum(map(is_known_type, names)) >= max(len(names), 1)


def _find_type_column(table: Table, options: ReadOptions, roles: dict[str, int]) -> dict[str, int]:
    """A column with a vague name, such as "event", holds types if most of its values are well-known ones."""
    indices = match_names(table.column_names, column_names.POSSIBLE_EVENT_TYPE, list_unassigned_columns(table, roles))
    head_columns = role_validation.read_head_columns(table, options) if indices else []
    return next(({"type": index} for index in indices if _has_known_types(head_columns[index])), {})


def _find_by_content(
    table: Table, options: ReadOptions, head_columns: list[Column], known_roles: dict[str, int]
) -> dict[str, int]:
    """Without a header, the only column of dates is the time, and the only column of well-known types is the type."""
    configured = {find_configured_column(table, options, role) for role in column_names.ROLES} | {*known_roles.values()}
    roles = {}
    for role, has_content in (("time", contains_dates), ("type", _has_known_types)):
        matches = [
            index for index, column in enumerate(head_columns) if index not in configured and has_content(column)
        ]
        if len(matches) == 1 and len(head_columns) > 2 and not get_column_option(options, role):
            roles[role] = matches[0]
    return roles


def _check_positional_roles(
    table: Table, options: ReadOptions, head_columns: list[Column], roles: dict[str, int]
) -> dict[str, int]:
    """Corrects the roles of a table that has no header.

    The third column is a weight only in the order user, item, weight, and only if no option names other positions.
    """
    roles = dict(roles)
    if "time" in roles and not options.time_column and not _may_be_times(head_columns[roles["time"]]):
        del roles["time"]
    has_times = "time" in roles and (
        contains_dates(head_columns[roles["time"]]) or _holds_recent_times(head_columns[roles["time"]])
    )
    if "rating" in roles and not options.rating_column:
        column = head_columns[roles["rating"]]
        is_conventional = _CONVENTIONAL_ROLES.items() <= roles.items() and not (
            options.item_column or options.time_column
        )
        if role_validation.contains_timestamps(column):
            index = roles.pop("rating")
            if not (has_times or options.time_column):
                roles["time"], has_times = index, _holds_recent_times(column)
        elif not (is_conventional and column.contains_numbers()):
            del roles["rating"]
    if (
        len(head_columns) > 2
        and not (options.item_column or has_times)
        and _holds_recent_times(head_columns[roles["item"]])
    ):
        raise DataError(
            f"{table.label} has no header, and its column {roles['item'] + 1} holds what look like times. "
            f"Give the positions with {cite('item_column')} and {cite('time_column')}."
        )
    return roles


def _may_be_times(column: Column) -> bool:
    return column.contains_numbers() or contains_dates(column)


def _holds_recent_times(column: Column) -> bool:
    """Whether `column` has only Unix times, in any unit, of this century's first decades."""
    if not column.contains_numbers():
        return False
    seconds = convert_to_seconds(role_validation.parse_head_numbers(column))
    return bool(((seconds >= _RECENT_UNIX_SECONDS[0]) & (seconds < _RECENT_UNIX_SECONDS[1])).all())
