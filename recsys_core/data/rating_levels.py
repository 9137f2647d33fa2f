"""Which ratings count as liked and as disliked, estimated so that a few extreme values change nothing.

On a typical range from `low` to `high`:

    dislike_threshold = low + (high - low) / 2
    like_threshold    = low + (high - low) * 3 / 4

Counts, such as plays or quantities, have no negative half: every positive count is liked.
"""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from recsys_core.storage.records import Stored

# The fraction of the ratings that is ignored at each end, provided that there are enough ratings to tell an outlier.
_TRIMMED_FRACTION = 0.005
_MIN_RATINGS_TO_TRIM = 50
# A scale with one of these maxima starts at 1 or below, however rare its lowest ratings are.
_CONVENTIONAL_MAXIMA = (5, 7, 10)
# Values are counts if the thresholds of a rating scale would make so many disliked and so few liked.
_MIN_DISLIKED_FRACTION_OF_COUNTS = 2 / 3
_MAX_LIKED_FRACTION_OF_COUNTS = 0.1


@dataclass(frozen=True)
class RatingLevels:
    """The typical range. A rating is disliked below `dislike_threshold`, and liked from `like_threshold` upwards."""

    low: Annotated[float, Stored("low")]
    high: Annotated[float, Stored("high")]
    dislike_threshold: Annotated[float, Stored("dislike_threshold")]
    like_threshold: Annotated[float, Stored("like_threshold")]
    is_count_data: Annotated[bool, Stored("are_counts")] = False

    @staticmethod
    def from_range(low: float, high: float) -> RatingLevels:
        return RatingLevels(low, high, (low + high) / 2, low + 0.75 * (high - low))

    @staticmethod
    def from_ratings(values: np.ndarray, declared_range: tuple[float, float] | None = None) -> RatingLevels:
        """`declared_range` is the typical range, unless only outliers reach its top quarter."""
        low, high = _compute_typical_range(values)
        if declared_range:
            declared_levels = RatingLevels.from_range(*declared_range)
            if high >= declared_levels.like_threshold or low == high:
                return declared_levels
        levels = RatingLevels.from_range(low, high)
        if not _is_count_distribution(values, levels):
            return levels
        min_positive = to_decimal(values[values > 0].min())
        return RatingLevels(low, high, min_positive, min_positive, is_count_data=True)


def to_decimal(value: np.floating) -> float:
    """The shortest decimal that rounds to the float32 `value`: 0.1, not 0.10000000149."""
    return float(str(value))


def _compute_typical_range(values: np.ndarray) -> tuple[float, float]:
    """The range without the trimmed fraction at each end. It has a positive width unless all `values` are equal."""
    trimmed_count = math.ceil(_TRIMMED_FRACTION * len(values)) if len(values) >= _MIN_RATINGS_TO_TRIM else 0
    ranks = [trimmed_count, len(values) - 1 - trimmed_count]
    low, high = map(to_decimal, np.partition(values, ranks)[ranks])
    if high in _CONVENTIONAL_MAXIMA:
        low = min(low, 1.0)
    if low < high:
        return low, high
    # Nearly all values are equal, so the median of the others supplies the second end.
    others = np.sort(values[values != values.dtype.type(low)])
    other_end = to_decimal(others[len(others) // 2]) if len(others) else low
    return min(low, other_end), max(high, other_end)


def _is_count_distribution(values: np.ndarray, levels: RatingLevels) -> bool:
    disliked_fraction = np.count_nonzero(values < levels.dislike_threshold) / len(values)
    liked_fraction = np.count_nonzero(values >= levels.like_threshold) / len(values)
    is_skewed = disliked_fraction >= _MIN_DISLIKED_FRACTION_OF_COUNTS and liked_fraction < _MAX_LIKED_FRACTION_OF_COUNTS
    return bool(is_skewed and levels.high > 0)
