"""Reading a time that the user gave as an option, on the scale of the data's timestamps."""

import numpy as np
from numpy import ndarray as Array

from recsys_core.data.time_units import are_positions, convert_to_seconds, describe_range
from recsys_core.errors import DataError, cite
from recsys_core.parameters.fields import parse_timestamp


def parse_time(text: str, unit: str) -> float:
    """Seconds since 1970 from a date, or a number converted as a column of times in `unit` is."""
    try:
        number = float(text)
    except ValueError:
        return parse_timestamp(text)
    return float(convert_to_seconds(np.array([number]), unit)[0])


def resolve_cutoff(test_from: str, unit: str, timestamps: Array) -> float:
    cutoff = parse_time(test_from, unit)
    if not are_positions(np.array([cutoff])):
        check_has_dates(timestamps, cite("test_from", test_from))
    return cutoff


def check_has_dates(timestamps: Array, cited_option: str) -> None:
    if are_positions(timestamps):
        raise DataError(
            f"{cited_option} needs dates, and the times are {describe_range(timestamps)}. Give a plain number, or say "
            f"what the times count with {cite('time_unit')}."
        )
