"""The options and limits of the table readers."""

import codecs
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator

from recsys_core.parameters.fields import StrictModel, declare_parameter

MAX_RATING_MAGNITUDE = 1e9
MAX_RATINGS = 2_000_000_000
MATRIX_LAYOUTS = ("users-by-items", "items-by-users")


def _parse_range(value: Any) -> Any:
    bounds = re.split(r"\s*(?:\.\.|,|:|\bto\b|(?<=\d)-)\s*", value.strip()) if isinstance(value, str) else value
    if not isinstance(bounds, list | tuple) or len(bounds) != 2:
        raise ValueError("write the lowest and highest rating, such as 1..5")
    return bounds


def _check_ascending(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] >= bounds[1]:
        raise ValueError("the lowest rating comes first, as in 1..5")
    return bounds


def _normalise_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError("no text encoding has this name; try utf-8, utf-16 or cp1252") from None
    return codecs.lookup(name).name


def _parse_separator(text: str) -> str:
    text = {"tab": "\t", "\\t": "\t", "space": " "}.get(text.lower(), text)
    if text != "::" and (len(text) != 1 or not text.isascii() or text in '"\r\n'):
        raise ValueError("give one character, '::', 'tab' or 'space'")
    return text


def parse_event_weights(text: str | None) -> dict[str, float]:
    """The weight of each lower-case type in text such as "view=1,purchase=5"."""
    weights = {}
    for entry in text.split(",") if text else ():
        match = re.fullmatch(r"\s*(.*?\S)\s*[=:]\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*", entry.casefold())
        if not match or abs(float(match[2])) > MAX_RATING_MAGNITUDE:
            raise ValueError("write a number for each type, such as view=1,purchase=5")
        if match[1] in weights:
            raise ValueError(f"the type {match[1]!r} has two weights")
        weights[match[1]] = float(match[2])
    return weights


def _normalise_event_weights(value: Any) -> Any:
    text = ",".join(f"{name}={weight}" for name, weight in value.items()) if isinstance(value, dict) else str(value)
    return ",".join(f"{name}={weight:.9g}" for name, weight in sorted(parse_event_weights(text).items()))


RatingRange = Annotated[tuple[float, float], BeforeValidator(_parse_range), AfterValidator(_check_ascending)]


def _declare_column(role: str, is_optional: bool = True) -> Any:
    description = f"The {role} column's name, or its position from 1{'; or none' * is_optional}."
    return declare_parameter(None, description, coerce_numbers_to_str=True)


class TableSettings(StrictModel):
    """The settings that determine how a table is interpreted."""

    scale: RatingRange | None = declare_parameter(
        None, "The rating scale, such as 1..5. Default: the training ratings' range."
    )
    user_column: str | None = _declare_column("user", is_optional=False)
    item_column: str | None = _declare_column("item", is_optional=False)
    rating_column: str | None = _declare_column("rating or event weight")
    time_column: str | None = _declare_column("time")
    session_column: str | None = _declare_column("session or basket")
    type_column: str | None = _declare_column("event type")
    time_unit: Literal["auto", "s", "ms", "us", "ns", "serial"] = declare_parameter(
        "auto", "The unit of numeric times; serial is a spreadsheet's day number. auto goes by their magnitude."
    )
    event_weights: Annotated[str, BeforeValidator(_normalise_event_weights)] | None = declare_parameter(
        None, "Weights by event type, such as view=1,purchase=5. 0 ignores a type; below 0 counts against the item."
    )
    guests: Literal["auto", "keep", "drop"] = declare_parameter(
        "auto", "For events whose user id means anonymous. auto: a user for each session; keep: one ordinary user."
    )
    item_separator: str | None = declare_parameter(
        None, "Split each cell of the events' item column at this text, or at spaces with 'space'.", min_length=1
    )
    feature_key: str | None = declare_parameter(None, "The column of item ids in files of features and titles.")
    feature_columns: tuple[str, ...] = declare_parameter((), "Use just these columns of the feature files.")
    separator: Annotated[str, AfterValidator(_parse_separator)] | None = declare_parameter(
        None, "The files' separator."
    )
    encoding: Annotated[str, AfterValidator(_normalise_encoding)] | None = declare_parameter(
        None, "The files' text encoding."
    )
    date_format: str | None = declare_parameter(None, "The format of dates, such as %d/%m/%Y.")
    decimal: Literal["auto", "point", "comma"] = declare_parameter(
        "auto", "The decimal mark; the other one groups thousands."
    )
    quotes: bool | None = declare_parameter(
        None, "Whether double quotes enclose cells. Default: yes, unless one is unclosed."
    )
    sheet: tuple[str, ...] = declare_parameter((), "The sheets that may be read from a workbook that has several.")
    layout: Literal["auto", "rows", "users-by-items", "items-by-users", "lists"] = declare_parameter(
        "auto", "A row for each rating, a matrix, or a user and then their items on each line."
    )
    missing: tuple[str, ...] = declare_parameter(
        (), 'Codes for "not rated", such as 0 or -1. Empty ratings are dropped too.'
    )
    skip_broken_rows: bool = declare_parameter(
        False, "Drop and count the rows that cannot be read, instead of stopping."
    )


class ReadOptions(TableSettings):
    """What a reader takes: the table settings, and a memory limit in bytes, which enters no cache key."""

    memory: int | None = None

    @property
    def has_multiple_item_tables(self) -> bool:
        """If so, `feature_key` applies only to the tables that have that column."""
        return False
