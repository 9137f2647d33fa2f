"""The aggregates of the training interactions that serving reads. A model file without histories stores them."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy import ndarray as Array

from recsys_core.data.interactions import UserInteractions
from recsys_core.data.rating_scale import RatingScale
from recsys_core.data.sparse import CsrMatrix
from recsys_core.storage.records import Axis, Stored
from recsys_core.storage.validation import check_equal, check_shape


@dataclass(frozen=True, eq=False)
class HistorySummary:
    """Each field holds the value of the `TrainedModel` property of that name, from before the histories' removal."""

    training_user_count: Annotated[int, Stored("user_count")]
    event_pair_count: Annotated[int | None, Stored("event_pair_count")]
    latest_time: Annotated[float | None, Stored("latest_time")]
    rating_counts: Annotated[Array, Stored("rating_counts", Axis.ITEM)]
    # uint8, since a model file holds no booleans.
    is_well_rated: Annotated[Array, Stored("is_well_rated", Axis.ITEM)]
    # Of shape (item_count, item_count): the users that each item shares with its neighbours, if `similar` needs them.
    co_rater_counts: Annotated[CsrMatrix | None, Stored("co_rater_counts")]

    def validate(self) -> None:
        check_equal("rating_counts.ndim", self.rating_counts.ndim, 1)
        check_equal("is_well_rated.ndim", self.is_well_rated.ndim, 1)
        if self.co_rater_counts is not None:
            check_shape("co_rater_counts", self.co_rater_counts, 2 * self.rating_counts.shape)


def find_latest_time(histories: UserInteractions) -> float | None:
    """The latest timestamp, or None if there is none."""
    arrays = [histories.timestamps, histories.event_timestamps]
    arrays += [log.timestamps for log in (histories.log, histories.auxiliary_log) if log]
    return max((float(array.max()) for array in arrays if array is not None and len(array)), default=None)


def compute_well_rated_mask(ratings: CsrMatrix, scale: RatingScale) -> Array:
    """A mask of the items whose mean rating exceeds the global mean by two standard errors."""
    values = np.clip(ratings.data, scale.levels.low, scale.levels.high)
    deviation_sums = ratings.sum_per_column(values) - ratings.nnz_per_column * values.mean(dtype=np.float64)
    thresholds = 2 * values.std(dtype=np.float64) * np.sqrt(ratings.nnz_per_column)
    return np.asarray(deviation_sums > thresholds)
