"""The bounds and the unit of a dataset's ratings."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from recsys_core.data.rating_levels import RatingLevels, to_decimal
from recsys_core.errors import DataError, cite
from recsys_core.storage.records import Stored

# A rating further than this many rating units from the centre of the others is an outlier.
OUTLIER_RATING_UNITS = 16


@dataclass(frozen=True)
class RatingScale:
    """`low` and `high` bound the predictions."""

    low: Annotated[float, Stored("low")]
    high: Annotated[float, Stored("high")]
    # The equivalent of one star on this scale, so that defaults chosen for five stars apply to any scale.
    rating_unit: Annotated[float, Stored("star")] = 1.0
    # None if the levels follow from `low` and `high`.
    estimated_levels: Annotated[RatingLevels | None, Stored("estimated_levels")] = None

    @staticmethod
    def from_ratings(values: np.ndarray, declared_range: tuple[float, float] | None = None) -> RatingScale:
        """The bounds are `declared_range`, or else the range of `values`. The rating unit follows the typical range.

        A long tail must not determine the rating unit. For counts, and where the typical range is over four times as
        wide as that of the central 90% of `values`, the unit is a quarter of that central range.
        """
        if not len(values):
            raise DataError(f"No ratings are left to train on. Use more ratings or a smaller {cite('test_size')}.")
        low, high = declared_range or _compute_range(values)
        levels = RatingLevels.from_ratings(values, declared_range)
        span = levels.high - levels.low
        rating_unit = RatingScale.compute_rating_unit(span)
        if not _is_five_star_span(span):
            central_span = _compute_central_span(values)
            if central_span > 0 and (levels.is_count_data or span > 4 * central_span):
                rating_unit = central_span / 4
        return RatingScale(low, high, rating_unit, levels)

    @property
    def levels(self) -> RatingLevels:
        """The source of every threshold on ratings."""
        return self.estimated_levels or RatingLevels.from_range(self.low, self.high)

    @staticmethod
    def compute_rating_unit(span: float) -> float:
        return 1.0 if _is_five_star_span(span) else span / 4


def _is_five_star_span(span: float) -> bool:
    return 3 <= span <= 5


def _compute_range(values: np.ndarray) -> tuple[float, float]:
    low, high = to_decimal(values.min()), to_decimal(values.max())
    if low == high:
        raise DataError(f"Every rating to learn from is {low:g}, so there is nothing to predict.")
    return low, high


def _compute_central_span(values: np.ndarray) -> float:
    """The width of the central 90% of `values`. If those are all equal, the others' median distance from them."""
    low, high = np.quantile(values, [0.05, 0.95])
    if high > low:
        return float(high - low)
    others = values[values != low]
    return float(np.median(np.abs(others - low))) if len(others) else 0.0
