"""Parses a column of numbers or dates as numeric timestamps."""

import re
import warnings
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_core.compute.messages import log_info
from recsys_core.compute.threads import run_tasks
from recsys_core.data.time_units import are_serial_dates, convert_to_seconds
from recsys_core.errors import DataError, cite
from recsys_core.io.inference.column_names import normalise_name
from recsys_core.io.parsing.columns import Column
from recsys_core.io.parsing.conversion import is_numeric_type
from recsys_core.io.parsing.dictionary_encoding import split_like_chunks
from recsys_core.io.parsing.numbers import match_regex

_DATE_PATTERN = re.compile(r"\d{1,4}[-/. ](\d\d?|[A-Za-z]{3,9}),?[-/. ]\d{1,4}|[A-Za-z]{3,9} \d\d?, \d{4}")
_SHORT_DATE_PATTERN = r"^(\d\d?)[-/.](\d\d?)[-/.](\d\d)((?:[ T].*)?)$"
_NAMED_OFFSET_PATTERN = re.compile(r"\s*(?:GMT|UTC) ?([-+])(\d\d?)(?::?(\d\d))?(?: \(.*\))?$", re.IGNORECASE)
_MIN_SPAN_RATIO = 5


def contains_dates(column: Column) -> bool:
    data_type = column.data.type
    if pa.types.is_nested(data_type) or is_numeric_type(data_type):
        return False
    sample = (column.get_cell_text(row).strip() for row in range(min(len(column.data), 3)))
    return pa.types.is_temporal(data_type) or any(map(_DATE_PATTERN.match, sample))


def parse_timestamps(column: Column) -> np.ndarray:
    """Returns float64 of shape (rows,): seconds since 1970, or positions."""
    data, options = column.data, column.reader.options
    if (pa.types.is_timestamp(data.type) or pa.types.is_date(data.type)) and not data.null_count:
        unit = "ns" if getattr(data.type, "unit", None) == "ns" else "us"
        ticks = data.cast(pa.timestamp(unit, getattr(data.type, "tz", None)), safe=False).cast(pa.int64())
        return convert_to_seconds(ticks.to_numpy(), unit)
    if not options.date_format and column.contains_numbers():
        return _parse_numeric_times(column, options.time_unit)
    if not options.date_format and (ticks := _cast_iso_dates(data)) is not None:
        return convert_to_seconds(ticks, "ns")
    return column.expand_to_rows(_parse_dates(column, options.date_format))


def _cast_chunks(data: Any, target_type: Any) -> np.ndarray | None:
    """The int64 values of `data` as `target_type`, or None unless Arrow converts every cell. It hashes no cell."""
    if data.null_count:
        return None
    values = np.empty(len(data), np.int64)
    outputs = split_like_chunks(values, data.chunks)

    def cast_chunk(index: int) -> None:
        outputs[index][:] = data.chunk(index).cast(target_type).cast(pa.int64()).to_numpy()

    try:
        run_tasks(cast_chunk, range(data.num_chunks))
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        return None
    return values


def _cast_iso_dates(data: Any) -> np.ndarray | None:
    """Nanoseconds, if every cell is an ISO 8601 date and either all or none have a time zone."""
    if data.type not in (pa.string(), pa.large_string()):
        return None
    attempts = (_cast_chunks(data, pa.timestamp("ns", time_zone)) for time_zone in (None, "UTC"))
    return next((ticks for ticks in attempts if ticks is not None), None)


def _parse_numeric_times(column: Column, unit: str) -> np.ndarray:
    values = None if pa.types.is_floating(column.data.type) else _cast_chunks(column.data, pa.int64())
    if values is None:
        values = _parse_inexact_numbers(column)
    is_valid = column.reader.exclude_dropped(np.ones(len(values), bool))
    valid_values = values if is_valid.all() else values[is_valid]
    if unit == "auto" and are_serial_dates(valid_values, "date" in normalise_name(column.name)):
        unit = "serial"
        log_info(f"{column.label} is read as a spreadsheet's day numbers. If it is not, give {cite('time_unit')}.")
    if valid_values is values:
        return convert_to_seconds(values, unit)
    seconds = np.full(len(values), np.nan)
    seconds[is_valid] = convert_to_seconds(valid_values, unit)
    return seconds


def _parse_inexact_numbers(column: Column) -> np.ndarray:
    """float64; or int64 if the valid cells are 19-digit integers, such as nanoseconds, which a float would round."""
    values = column.parse_numbers(precision=np.float64)
    if pa.types.is_floating(column.data.type) or not np.nanmax(values, initial=0) > 2**53:
        return values
    texts = column.unique_values
    is_integer = match_regex(texts, r"^[1-8]\d{18}$|^\d{1,18}$")
    if column.reader.exclude_dropped(column.expand_to_rows(~is_integer)).any():
        return values
    return column.expand_to_rows(pc.if_else(is_integer, texts, "0").cast(pa.int64()).to_numpy())


def _parse_dates(column: Column, date_format: str | None) -> np.ndarray:
    import pandas as pd

    texts = column.unique_values.to_pandas()
    if not date_format:  # dateutil gives "GMT+3" the POSIX sign, which is the opposite of what people mean.
        texts = texts.str.replace(_NAMED_OFFSET_PATTERN, _format_offset, regex=True)

    def parse_seconds(**arguments: Any) -> np.ndarray:
        with warnings.catch_warnings(action="ignore"):
            dates = pd.to_datetime(texts, errors="coerce", utc=True, **arguments)
        return np.asarray((dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds(), np.float64)

    try:
        candidates = [parse_seconds(format=date_format or "ISO8601")]
    except ValueError as error:
        option = f" with {cite('date_format', date_format)}" if date_format else ""
        raise DataError(f"{column.reader.table.label}: the dates cannot be read{option} ({error}).") from None
    if not date_format and np.isnan(candidates[0]).mean() > 0.5:
        is_year_first = bool(texts.str.match(r"\d{4}\D").mean() > 0.5)
        if texts.str.match(_SHORT_DATE_PATTERN).mean() > 0.5:
            candidates = _parse_short_dates(texts)
        else:
            day_first_options = (False,) if is_year_first else (False, True)
            candidates = [parse_seconds(dayfirst=is_day_first) for is_day_first in day_first_options]
        candidates.sort(key=lambda seconds: np.isnan(seconds).sum())
    is_unparsed = np.isnan(candidates[0])
    column.reject_values(is_unparsed, f"is not a date like the others. Give the format with {cite('date_format')}.")
    for alternative in candidates[1:]:
        if np.isnan(alternative).sum() == is_unparsed.sum():
            example = cite("date_format", "%d/%m/%Y")
            problem = f"could be day or month first{', or year first' * (len(candidates) > 2)}."
            column.raise_if_ambiguous(
                (candidates[0] != alternative) & ~is_unparsed, f"{problem} Say which, as in {example}."
            )
    return candidates[0]


def _format_offset(match: re.Match[str]) -> str:
    return f" {match[1]}{int(match[2]):02}:{match[3] or '00'}"


def _parse_short_dates(texts: Any) -> list[np.ndarray]:
    """Seconds under each plausible order of the fields of dates such as 24-03-31.

    Reading days as years spreads a log over decades, so an order is dropped if another has a far shorter span.
    """
    import pandas as pd

    fields = texts.str.extract(_SHORT_DATE_PATTERN)
    candidates = []
    for year, month, day in ((2, 0, 1), (2, 1, 0), (0, 1, 2)):
        century = np.where(fields[year].fillna("0").astype(int) < 69, "20", "19")
        iso_dates = (
            century + fields[year].str.zfill(2) + "-" + fields[month].str.zfill(2) + "-" + fields[day].str.zfill(2)
        )
        with warnings.catch_warnings(action="ignore"):
            is_date = pd.to_datetime(iso_dates, format="%Y-%m-%d", errors="coerce").notna()
            dates = pd.to_datetime((iso_dates + fields[3]).where(is_date), errors="coerce", utc=True)
        candidates.append(np.asarray((dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds(), np.float64))
    failure_counts = [np.isnan(seconds).sum() for seconds in candidates]
    spans = [np.fmax.reduce(seconds) - np.fmin.reduce(seconds) for seconds in candidates]
    best = int(np.argmin(failure_counts[:2]))
    if failure_counts[2] != failure_counts[best]:
        return candidates
    if spans[2] > _MIN_SPAN_RATIO * spans[best]:
        return candidates[:2]
    return candidates[2:] if spans[best] > _MIN_SPAN_RATIO * spans[2] else candidates
