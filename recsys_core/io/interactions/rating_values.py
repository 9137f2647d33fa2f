"""Parsing a column of ratings, and detecting missing-value codes, outliers and columns of other numbers."""

from itertools import takewhile

import numpy as np
import pyarrow as pa

from recsys_core.compute.messages import log_warning
from recsys_core.errors import DataError, cite
from recsys_core.io.options import MAX_RATING_MAGNITUDE, ReadOptions
from recsys_core.io.parsing.columns import Column
from recsys_core.io.parsing.conversion import is_numeric_type
from recsys_core.io.parsing.numbers import parse_numbers

# The codes that surveys and data sets use for "not rated".
_LOW_CODES = (-9999, -999, -99, -98, -97, -9, -8, -7, -3, -2, -1)
_HIGH_CODES = (97, 98, 99, 254, 255, 997, 998, 999, 9997, 9998, 9999, 32767, 65535, 99999)
# Outliers are detected only on a discrete scale, with up to this many levels.
_MAX_LEVELS = 21
# A larger value in a column without a rating's name is probably a timestamp or an id.
_MAX_UNNAMED_MAGNITUDE = 1e6
_NOT_RATED_ADVICE = 'If it means "not rated", give {}. '


def parse_missing_codes(options: ReadOptions) -> np.ndarray:
    """Returns `options.missing` as numbers, with NaN for a code that is not one."""
    return parse_numbers(pa.array([code.lower() for code in options.missing], pa.string())).values


def parse_rating_values(column: Column, is_named: bool) -> np.ndarray:
    """Returns a value for every row, and drops the rows that are unrated or invalid.

    Args:
        column: The column to parse.
        is_named: Whether the header or the `rating_column` option identifies it as the ratings.
    """
    reader, options = column.reader, column.reader.options
    codes = [code.lower() for code in options.missing]
    if codes and not is_numeric_type(column.data.type) and (is_code := column.mask_rows_with(codes)) is not None:
        reader.drop_rows(is_code, "not rated")
    advice = _NOT_RATED_ADVICE.format(f"{cite('missing', 'CODE')}, such as {cite('missing', 'NA')}")
    values = column.parse_numbers(optional=bool(codes), advice=advice)
    if codes:
        is_code = np.isin(values, parse_missing_codes(options).astype(np.float32))
        reader.drop_rows(np.isnan(values) | is_code, "not rated")
    if not len(valid_values := reader.select_valid(values)):
        return values
    min_value, max_value = float(valid_values.min()), float(valid_values.max())

    def mask_outside(*bounds: float) -> np.ndarray | None:
        low, high = map(np.float32, bounds)
        return (values < low) | (values > high) if min_value < low or max_value > high else None

    if options.scale:
        if (mask := mask_outside(*options.scale)) is not None:
            problem = "is outside the scale, {:g} to {:g}.".format(*options.scale)
            column.reject_rows(mask, problem, _NOT_RATED_ADVICE.format(f"{cite('missing')} and that value"))
    elif not is_named and (mask := mask_outside(-_MAX_UNNAMED_MAGNITUDE, _MAX_UNNAMED_MAGNITUDE)) is not None:
        problem = f"looks like a time or an id. Give the ratings' position with {cite('rating_column')}."
        column.raise_cell_error(int(reader.exclude_dropped(mask).argmax()), problem)
    if (mask := mask_outside(-MAX_RATING_MAGNITUDE, MAX_RATING_MAGNITUDE)) is not None:
        column.reject_rows(mask, "is too large for a rating; the limit is a billion.")
    if not options.scale and (min_value <= 0 or max_value > 10):
        _check_extreme_values(column, values)
    return values


def _check_extreme_values(column: Column, values: np.ndarray) -> None:
    """A missing-value code or a typing error would otherwise determine the scale and the defaults derived from it."""
    reader, scale_option = column.reader, cite("scale")
    levels, counts = np.unique(reader.select_valid(values), return_counts=True)
    if codes := _find_missing_codes(levels):
        advice = _NOT_RATED_ADVICE.format(cite("missing", ",".join(f"{code:g}" for code in codes)))
        problem = f"stands apart from the other ratings. {advice}If it is a rating, give {scale_option}."
        column.raise_cell_error(int(reader.exclude_dropped(np.isin(values, codes)).argmax()), problem)
    low_index, high_index = np.searchsorted(np.cumsum(counts) / counts.sum(), [0.01, 0.99])
    if 0 < high_index - low_index < _MAX_LEVELS:
        low, high = levels[low_index], levels[high_index]
        margin = 4 * (high - low)
        is_outlier = (values < low - margin) | (values > high + margin)
        problem = f"is far from the other ratings, {low:g} to {high:g}."
        column.reject_rows(is_outlier, problem, f"If it is right, give {scale_option}. ")
    if levels[0] == 0 and len(levels) > 2 and counts[0] == counts.max():
        advice = _NOT_RATED_ADVICE.format(cite("missing", 0))
        message = f"{reader.table.label}: {counts[0] / counts.sum():.0%} of the values are 0. {advice}"
        if reader.table.missing_cell_count == 0:  # A matrix without empty cells must encode "not rated" as a value.
            raise DataError(f"{message}If it is a rating, give {scale_option}.")
        log_warning(f"{message}Here it counts as a rating.")


def _find_missing_codes(levels: np.ndarray) -> list[float]:
    """Returns the conventional codes at either end of the ascending `levels` that are far from the other levels."""
    max_low_count = len(list(takewhile(_LOW_CODES.__contains__, levels)))
    max_high_count = len(list(takewhile(_HIGH_CODES.__contains__, levels[::-1])))
    for low_count in range(max_low_count, -1, -1):
        for high_count in range(max_high_count, -1, -1):
            low_codes, ratings, high_codes = np.split(levels, [low_count, len(levels) - high_count])
            if len(ratings) < 2:
                continue
            span = ratings[-1] - ratings[0]
            # Below a scale that starts at 0 or 1, -1 is a code; in a scale from -3 to 3 it is not.
            is_unsigned = ratings[0] >= 0 and ratings[-1] > 2 and -ratings[-1] not in low_codes
            if (is_unsigned or (ratings[0] - low_codes > span).all()) and (high_codes - ratings[-1] > span).all():
                return [*low_codes, *high_codes]
    return []
