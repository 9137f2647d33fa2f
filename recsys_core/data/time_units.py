"""Converting numeric times to seconds since 1970.

A number below `MIN_UNIX_SECONDS` is a position: it orders events, and is no date. Seconds reached that bound in 1973.
"""

import numpy as np
from numpy import ndarray as Array

MIN_UNIX_SECONDS = 10**8
_SECONDS_PER_DAY = 86_400
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
# The year 2200. A larger number is in a finer unit.
_MAX_UNIX_SECONDS = 7_258_118_400
# A spreadsheet counts days from 1899-12-30, so these are 1970-01-01 and 2100-01-01.
_SERIAL_EPOCH, _MAX_SERIAL_DAY = 25_569, 73_051
_RECENT_SERIAL_DAYS = 36_526, 51_136  # 2000 and 2040
# The digits after the date in YYYYMMDD, YYYYMMDDhh, YYYYMMDDhhmm and YYYYMMDDhhmmss.
_CLOCK_DIGIT_COUNTS = (0, 2, 4, 6)


def convert_to_seconds(values: Array, unit: str = "auto") -> Array:
    """Returns float64 times in which distinct `values` stay distinct and in order.

    Args:
        values: int64, or float64 with NaN for a missing time.
        unit: A key of `_TICKS_PER_SECOND`; "serial" for a spreadsheet's day numbers; or "auto" to recognise YYYYMMDD
            and its longer forms, and otherwise to go by magnitude.
    """
    if unit == "serial":
        return np.round((values - _SERIAL_EPOCH) * float(_SECONDS_PER_DAY), 3)
    if unit != "auto":
        return _divide_in_order(values, _TICKS_PER_SECOND[unit])
    low, high = _compute_range(values)
    if (seconds := _parse_compact_dates(values, low, high)) is not None:
        return seconds
    if _infer_ticks(low) == _infer_ticks(high):
        return _divide_in_order(values, int(_infer_ticks(high)))
    seconds = values / _infer_ticks(values)
    is_dated = (seconds >= MIN_UNIX_SECONDS) & (seconds < _MAX_UNIX_SECONDS)
    # Rows in different units are all dates once converted. Otherwise the column is one clock that starts near 0.
    if (is_dated | np.isnan(seconds) | (values == 0)).all():
        return np.asarray(seconds)
    return _divide_in_order(values, int(_infer_ticks(np.nanmedian(values))))


def _compute_range(values: Array) -> tuple[float, float]:
    """Ignores NaN. Without any number, both bounds are NaN."""
    return (float(np.fmin.reduce(values)), float(np.fmax.reduce(values))) if len(values) else (np.nan, np.nan)


def _infer_ticks(values: Array | float) -> Array:
    """The ticks per second of the finest unit in which each value is still a date after 1973."""
    ticks = np.array(list(_TICKS_PER_SECOND.values()))
    return np.asarray(ticks[np.searchsorted(ticks[1:] * MIN_UNIX_SECONDS, np.nan_to_num(values), side="right")])


def _divide_in_order(values: Array, ticks_per_second: int) -> Array:
    """float64 resolves a quarter of a microsecond, so closer integer times are moved to consecutive floats."""
    if ticks_per_second == 1:
        return values.astype(np.float64, copy=False)
    if ticks_per_second < _TICKS_PER_SECOND["ns"] or values.dtype.kind == "f" or values.min() < 0:
        return np.asarray(values / ticks_per_second)
    microseconds, remainders = np.divmod(values, 1000)
    if not remainders.any():
        return np.asarray(microseconds / _TICKS_PER_SECOND["us"])
    distinct_values, inverse = np.unique(values, return_inverse=True)
    whole_seconds, nanoseconds = np.divmod(distinct_values, ticks_per_second)
    bits = (whole_seconds + nanoseconds / ticks_per_second).view(np.int64)
    steps = np.arange(len(bits))
    return np.asarray((np.maximum.accumulate(bits - steps) + steps).view(np.float64)[inverse])


def _parse_compact_dates(values: Array, low: float, high: float) -> Array | None:
    """Returns None unless every value is a valid date from 1970 to 2099, in one of the forms of YYYYMMDDhhmmss."""
    clock_digits = next((n for n in _CLOCK_DIGIT_COUNTS if 1970_00_00 * 10**n < low <= high < 2100_00_00 * 10**n), None)
    if clock_digits is None:
        return None
    is_missing = np.isnan(values)
    present_values = np.where(is_missing, low, values)
    if (present_values % 1).any():
        return None
    dates, clocks = np.divmod(present_values.astype(np.int64) * 10 ** (6 - clock_digits), 10**6)
    years, months, days = dates // 10_000, dates // 100 % 100, dates % 100
    hours, minutes, seconds = clocks // 10_000, clocks // 100 % 100, clocks % 100
    month_starts = ((years - 1970) * 12 + months - 1).astype("datetime64[M]")
    calendar_days = month_starts.astype("datetime64[D]") + (days - 1)
    is_valid = (months >= 1) & (months <= 12) & (calendar_days.astype("datetime64[M]") == month_starts)
    if not (is_valid & (hours < 24) & (minutes < 60) & (seconds < 60)).all():
        return None
    total_seconds = calendar_days.astype(np.int64) * _SECONDS_PER_DAY + hours * 3600 + minutes * 60 + seconds
    return np.where(is_missing, np.nan, total_seconds)


def are_serial_dates(values: Array, is_named_as_date: bool) -> bool:
    """Whether `values` are a spreadsheet's day numbers. Under another name, they must be recent and have fractions."""
    low, high = _compute_range(values)
    if is_named_as_date:
        return _SERIAL_EPOCH <= low <= high < _MAX_SERIAL_DAY
    return _RECENT_SERIAL_DAYS[0] <= low <= high < _RECENT_SERIAL_DAYS[1] and bool((values % 1).any())


def are_positions(timestamps: Array) -> bool:
    return _compute_range(timestamps)[1] < MIN_UNIX_SECONDS


def describe_range(timestamps: Array) -> str:
    """Such as "positions from 1 to 40" or "dates from 2024-03-01 to 2024-03-09"."""
    low, high = _compute_range(timestamps)
    if high < MIN_UNIX_SECONDS or max(-low, high) > _MAX_UNIX_SECONDS:
        return f"positions from {low:.12g} to {high:.12g}"
    return f"dates from {format_time(low)} to {format_time(high)}"


def format_time(timestamp: float) -> str:
    """An ISO 8601 date in UTC, with the minute unless it is midnight. A position stays a number."""
    if not MIN_UNIX_SECONDS <= timestamp < _MAX_UNIX_SECONDS:
        return f"{timestamp:.12g}"
    return str(np.datetime64(int(timestamp), "s").astype("datetime64[m]")).removesuffix("T00:00")


def fill_missing_times(timestamps: Array | None) -> Array | None:
    """Replaces NaN by the latest time. Returns the same object if nothing is missing."""
    if timestamps is None or not (is_missing := np.isnan(timestamps)).any():
        return timestamps
    return np.where(is_missing, np.nan_to_num(_compute_range(timestamps)[1]), timestamps)
