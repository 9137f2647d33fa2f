"""Infers which columns hold the user, the item, the rating and the time."""

from collections.abc import Iterable

import numpy as np

from recsys_core.errors import DataError, cite, quote_value, quote_values, suggest_name
from recsys_core.io.inference import column_names, role_validation
from recsys_core.io.inference.column_names import find_column, match_names, normalise_name, tokenize_name
from recsys_core.io.inference.header import ParseHints, is_integer_sequence
from recsys_core.io.inference.role_validation import count_distinct, is_determined_by, read_leniently
from recsys_core.io.options import ReadOptions
from recsys_core.io.parsing.columns import Column
from recsys_core.io.table import Table

RATING_ROLES = ("user", "item", "rating")
# A table without a header that is wider than this is more likely a matrix than a row for each rating.
MAX_HEADERLESS_COLUMNS = 8


def get_column_option(options: ReadOptions, role: str) -> str | None:
    option: str | None = getattr(options, f"{role}_column")
    return option


def is_role_disabled(table: Table, options: ReadOptions, role: str) -> bool:
    """Whether the option of `role` is "none", and `table` has no column of that name."""
    option = get_column_option(options, role)
    return bool(option and option.casefold() == "none" and find_column(table.column_names, option) is None)


def find_configured_column(table: Table, options: ReadOptions, role: str) -> int | None:
    """The column that the option of `role` names, or None if it is unset or "none". Raises if it is missing."""
    option = get_column_option(options, role)
    if not option or is_role_disabled(table, options, role):
        return None
    if (index := find_column(table.column_names, option)) is None:
        hint = suggest_name(option, table.column_names)
        raise DataError(f"{cite(f'{role}_column')}: {table.label} has no column {quote_value(option)}. {hint}")
    return index


def count_named_roles(names: list[str], options: ReadOptions) -> int:
    """Counts the roles among user, item and rating that `names` identify."""

    def is_named(role: str) -> bool:
        option = get_column_option(options, role)
        by_option = option and not option.isdecimal() and find_column(names, option) is not None
        tiers = (*column_names.USER, *column_names.VISIT) if role == "user" else column_names.ROLES[role]
        return bool(by_option or match_names(names, tiers))

    return sum(map(is_named, RATING_ROLES))


def is_id_column_name(name: str) -> bool:
    return bool(match_names([name], [*column_names.USER, *column_names.ITEM, *column_names.TITLE]))


def build_rating_hints(options: ReadOptions) -> ParseHints:
    is_zero_a_name = "0" in [get_column_option(options, role) for role in RATING_ROLES]

    def may_be_header(cells: list[str]) -> bool:
        if is_integer_sequence(cells):  # As pandas names the columns of a frame that has no names.
            return len(cells) > 1 and (is_zero_a_name or options.layout != "rows")
        return is_id_column_name(cells[0]) if len(cells) > 2 else bool(match_names(cells, column_names.USER[:3]))

    return ParseHints(
        is_header=lambda cells: count_named_roles(cells, options) >= 2,
        may_be_header=may_be_header,
        is_index_name=is_id_column_name,
    )


def infer_roles(
    table: Table, options: ReadOptions, required: tuple[str, ...], known_roles: dict[str, int] | None = None
) -> tuple[dict[str, int], str | None]:
    """Assigns roles by option, then by position (without a header) or by name, and lastly by elimination.

    Args:
        table: A table with a row for each interaction.
        options: May name the column of any role.
        required: The roles that must be found, from `RATING_ROLES`.
        known_roles: Columns that the caller has assigned already.

    Returns:
        The column index of each role that was found, and the role that was assigned by elimination, if any.

    Raises:
        DataError: A required role is missing, or two columns are equally plausible for a role.
    """
    roles = _assign_by_options(table, options, required, known_roles or {})
    if not table.has_header:
        roles |= _assign_by_position(table, roles, required)
        roles = {role: index for role, index in roles.items() if not is_role_disabled(table, options, role)}
        if not table.is_matrix_entries:
            _check_positions(table, options, roles, required)
    for role, tiers in column_names.ROLES.items():
        if role in roles or is_role_disabled(table, options, role):
            continue
        matches = match_columns(table, tiers, list_unassigned_columns(table, roles))
        if len(matches) > 1 and role in required:
            raise build_ambiguous_role_error(table, matches, role)
        if len(matches) == 1:
            roles[role] = matches[0]
    eliminated_role = None
    if missing := [role for role in required if role not in roles]:
        eliminated_role = missing[0]
        roles[eliminated_role] = _assign_by_elimination(table, options, roles, missing)
    for role in RATING_ROLES:
        if role in roles and not get_column_option(options, role):
            _check_alternatives(table, options, roles, role)
    return roles, eliminated_role


def match_columns(table: Table, tiers: column_names.NameTiers, indices: list[int]) -> list[int]:
    """The columns among `indices` whose names match `tiers` best. The table's fallback columns come last."""
    preferred = [index for index in indices if index not in table.fallback_columns]
    matches = match_names(table.column_names, tiers, preferred)
    fallbacks = match_names(table.column_names, tiers, indices)
    if fallbacks and not matches and tiers is column_names.TIME:
        matches = [index for index in preferred if column_names.is_timestamp_name(table.column_names[index])]
    return matches or fallbacks


def list_unassigned_columns(table: Table, roles: dict[str, int]) -> list[int]:
    """The named columns that have no role."""
    return [index for index, name in enumerate(table.column_names) if name and index not in roles.values()]


def _assign_by_position(table: Table, roles: dict[str, int], required: tuple[str, ...]) -> dict[str, int]:
    """Assigns the remaining roles in the order user, item, rating, time. One user's narrow table has no user."""
    order = RATING_ROLES if "user" in required or len(table.column_names) > 2 else required
    assigned = dict(zip([role for role in order if role not in roles], list_unassigned_columns(table, roles)))
    if len(table.column_names) == 4 and "time" not in roles and list_unassigned_columns(table, roles | assigned) == [3]:
        assigned["time"] = 3
    return assigned


def _assign_by_elimination(table: Table, options: ReadOptions, roles: dict[str, int], missing: list[str]) -> int:
    """Returns the only unassigned column, if only one role is missing and the column is plausible for it."""
    names, unassigned = table.column_names, list_unassigned_columns(table, roles)
    index_columns = [index for index in unassigned if normalise_name(names[index]) in column_names.ROW_INDEX_NAMES]
    match missing, [index for index in unassigned if index not in index_columns]:
        case [role], [index] if _is_plausible(table, options, roles | {role: index}, role, index_columns):
            return index
    raise build_missing_role_error(table, missing)


def _check_alternatives(table: Table, options: ReadOptions, roles: dict[str, int], role: str) -> None:
    """The best name match may be a coarser column: the artist of a song, or the average rating of an item."""
    name, tiers = normalise_name(table.column_names[roles[role]]), column_names.ROLES[role]
    if name in (column_names.PERSONAL_RATING_NAMES if role == "rating" else tiers[0]):
        return
    for index in list_unassigned_columns(table, roles):
        other_name = normalise_name(table.column_names[index])
        # A person's name or address may change while their id stays.
        if not any(other_name in tier for tier in tiers) or "name" in other_name or "email" in other_name:
            continue
        selected, alternative, items = read_leniently(table, options, [roles[role], index, roles["item"]])
        if alternative.is_nested:
            continue
        if role == "rating":
            is_average = is_determined_by(selected, items) and not is_determined_by(alternative, items)
            is_ambiguous = is_average and alternative.contains_numbers()
        elif other_name == role:
            is_ambiguous = not (is_determined_by(selected, alternative) and is_determined_by(alternative, selected))
        else:
            is_ambiguous = count_distinct(alternative) > count_distinct(selected)
        if is_ambiguous:
            raise build_ambiguous_role_error(table, sorted([roles[role], index]), role)


def _is_plausible(
    table: Table, options: ReadOptions, roles: dict[str, int], role: str, index_columns: list[int]
) -> bool:
    """Whether the column that is left by elimination suits `role`. Ratings are checked further once parsed."""
    words = set(tokenize_name(table.column_names[roles[role]].partition("(")[0]))
    if role == "rating":
        # "Play time" and "hours per day" are quantities, so they may be the rating.
        is_context = len(words) < 3 and words & (column_names.CONTEXT_WORDS - {"time"})
        return not (is_context or words & column_names.ID_WORDS)
    if role == "item" and normalise_name(table.column_names[roles[role]]) in column_names.ITEM_LIST_NAMES:
        return True
    if words & (column_names.CONTEXT_WORDS | column_names.LABEL_WORDS | column_names.FREE_TEXT_WORDS):
        return False
    other_id_indices = [roles[other] for other in ("user", "item") if other != role and other in roles]
    column, *other_columns = read_leniently(table, options, [roles[role], *other_id_indices, *index_columns])
    # An "id" column with duplicates is not a row index, so it is an equally good candidate.
    has_repeated_id = not all(map(role_validation.is_unique, other_columns[len(other_id_indices) :]))
    if has_repeated_id or role_validation.contains_free_text(column):
        return False
    if not other_id_indices or "rating" not in roles:
        return True
    row_count = column.reader.valid_row_count
    is_free_text = row_count >= role_validation.MIN_EVIDENCE_ROWS and count_distinct(column) > 0.95 * row_count
    repeated_pairs = row_count - count_distinct(column, other_columns[0])
    return not is_free_text and repeated_pairs <= max(1, row_count // 10)


def _check_positions(table: Table, options: ReadOptions, roles: dict[str, int], required: tuple[str, ...]) -> None:
    """Raises `DataError` if a table without a header could plausibly have another column order."""
    is_pairs, prefix = "rating" not in required, f"{table.label} has no header, and"
    columns = role_validation.read_head_columns(table, options)
    if "user" in required and len(columns) > len(required) and not options.user_column:
        users = columns[roles["user"]]
        if users.reader.valid_row_count > 4 and users.contains_numbers() and role_validation.is_row_index(users):
            references = _format_column_options(required)
            raise DataError(f"{prefix} its first column only numbers the rows. Give the positions with {references}.")
    if (
        get_column_option(options, required[-1])
        or "session" in roles
        or "type" in roles
        or (is_pairs and options.layout == "rows")
    ):
        return
    # Small ascending numbers are timestamps, but in a few item lists they may ascend by chance.
    min_ascending_rows = role_validation.MIN_EVIDENCE_ROWS if is_pairs else 2
    unassigned = [index for index in range(len(columns)) if index not in [roles.get(role) for role in RATING_ROLES]]
    unassigned = [index for index in unassigned if index != find_column(table.column_names, options.time_column or "")]
    alternatives = [index for index in unassigned if _may_be_ratings(columns[index], min_ascending_rows)]
    if is_pairs and (alternatives or len(set(map(len, table.head_rows))) > 1):
        raise DataError(
            f"{prefix} a line may hold several items. If each is a user and then that user's items, give "
            f"{cite('layout', 'lists')}. If only its first two cells count, give {cite('layout', 'rows')}."
        )
    if alternatives:
        candidates = sorted([roles["rating"], *alternatives])
        positions = [index + 1 for index in candidates if columns[index].contains_numbers()]
        option = cite("rating_column", positions[0]) if len(positions) == 1 else f"one as {cite('rating_column')}"
        raise DataError(
            f"{prefix} the ratings could be in column {' or '.join(map(str, positions[:8]))}. Give {option}. "
            f"If this is a matrix, give {cite('layout', 'users-by-items')} or items-by-users."
        )


def _may_be_ratings(column: Column, min_ascending_rows: int) -> bool:
    if not column.contains_numbers() or role_validation.contains_timestamps(column) or len(column.unique_values) == 1:
        return False
    values = role_validation.parse_head_numbers(column)
    return len(values) < min_ascending_rows or not (np.diff(values) > 0).all()


def _assign_by_options(
    table: Table, options: ReadOptions, required: tuple[str, ...], known_roles: dict[str, int]
) -> dict[str, int]:
    roles = {}
    for role in column_names.ROLES:
        option = get_column_option(options, role)
        if role in required and is_role_disabled(table, options, role):
            raise DataError(f"{cite(f'{role}_column', option)}: {table.label} needs a {role} column.")
        if (index := find_configured_column(table, options, role)) is not None:
            roles[role] = index
    roles = known_roles | roles
    # The session may stand in for the user.
    indices = [index for role, index in roles.items() if role != "session" or index != roles.get("user")]
    if len(set(indices)) < len(indices):
        raise DataError(f"{table.label}: two of the column options name the same column.")
    return roles


def build_ambiguous_role_error(table: Table, indices: list[int], role: str) -> DataError:
    choices = " and ".join(quote_value(table.column_names[index]) for index in indices[:3])
    return DataError(f"{table.label}: {choices} could each be the {role}. Choose one with {cite(f'{role}_column')}.")


def build_missing_role_error(table: Table, roles: list[str]) -> DataError:
    names = quote_values(table.column_names)
    advice = f"Name it with {_format_column_options(roles)}."
    if roles == ["rating"]:
        advice += f" If the rows are clicks or purchases, give the file as {cite('events')}."
    return DataError(
        f"{table.label}: found no {' or '.join(roles)} column among {names}. {advice} "
        f"If the columns are run together, give {cite('separator')}; if this is a matrix, {cite('layout')}."
    )


def _format_column_options(roles: Iterable[str]) -> str:
    return ", ".join(cite(f"{role}_column") for role in roles)
