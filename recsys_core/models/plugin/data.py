"""The data that is passed to plug-ins, and the validation of their results."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from recsys_core.data.event_log import NO_SESSION
from recsys_core.data.features import FeatureMatrix
from recsys_core.data.interactions import UserInteractions
from recsys_core.data.sparse import CsrMatrix
from recsys_core.errors import PluginError
from recsys_core.models.training_set import TrainingSet


def to_scipy(matrix: CsrMatrix) -> Any:
    """A copy in double precision, which a plug-in may mutate."""
    import scipy.sparse

    arrays = matrix.data.astype(np.float64), matrix.indices.astype(np.int64), matrix.indptr.copy()
    return scipy.sparse.csr_matrix(arrays, matrix.shape)


def _convert_features(features: FeatureMatrix | None) -> Any:
    if features is None:
        return None
    matrix = features.matrix
    return to_scipy(matrix) if isinstance(matrix, CsrMatrix) else matrix.astype(np.float64)


def build_log_frame(histories: UserInteractions) -> Any:
    """The events, by user and oldest first: `user` and `item` indices, `weight`, and any `time`, `session` and `type`.

    Sessions are numbered from 0 in order of appearance, and -1 is none. A rating is an event of weight 1.
    """
    import pandas as pd

    log = histories.full_log
    sequences = log.sequences
    columns: dict[str, Any] = {
        "user": sequences.get_row_indices().astype(np.int64),
        "item": sequences.indices.astype(np.int64),
        "weight": sequences.data.astype(np.float64),
    }
    if log.timestamps is not None:
        columns["time"] = log.timestamps
    if log.sessions is not None:
        session_keys = np.where(
            log.sessions == NO_SESSION, np.nan, columns["user"] * (log.sessions.max(initial=0) + 1.0) + log.sessions
        )
        columns["session"] = pd.factorize(session_keys)[0]
    if log.types is not None:
        columns["type"] = pd.Categorical.from_codes(log.types, log.type_names).remove_unused_categories()
    return pd.DataFrame(columns, copy=True)


@dataclass(frozen=True, eq=False, repr=False)
class TrainingData:
    """The training data, as NumPy and SciPy objects. Users and items are identified by row and column index."""

    _training: TrainingSet

    @cached_property
    def ratings(self) -> Any:
        """A SciPy CSR matrix of users by items. A stored 0 is a rating. Some rows and columns may be empty."""
        return to_scipy(self._training.ratings)

    @cached_property
    def events(self) -> Any:
        """A matrix like `ratings`, with the weights of events in addition to the ratings; or None."""
        return None if self._training.events is None else to_scipy(self._training.events)

    @cached_property
    def features(self) -> Any:
        """Items by features: sparse if most values are 0, and None without features."""
        return _convert_features(self._training.features)

    @cached_property
    def user_features(self) -> Any:
        """Users by user features, in the same form as `features`."""
        return _convert_features(self._training.user_features)

    @cached_property
    def feature_names(self) -> list[str]:
        return list(self._training.features.names) if self._training.features else []

    @cached_property
    def times(self) -> np.ndarray | None:
        """One for each entry of `ratings.data`, with dates as seconds since 1970. None if the data has none."""
        return None if self._training.timestamps is None else self._training.timestamps.copy()

    @cached_property
    def log(self) -> Any:
        """A data frame with a row for each event or rating. See `build_log_frame`."""
        return build_log_frame(self._training)

    @cached_property
    def sequences(self) -> list[np.ndarray]:
        """For each user, the item indices of the positive events or the ratings, oldest first and with repeats."""
        sequences = self._training.positive_log.sequences
        return np.split(sequences.indices.astype(np.int64), sequences.indptr[1:-1])

    @cached_property
    def user_ids(self) -> list[str]:
        return list(self._training.user_ids)

    @cached_property
    def item_ids(self) -> list[str]:
        return list(self._training.item_ids)

    @property
    def scale(self) -> tuple[float, float]:
        """The lowest and the highest rating. Predictions are clipped to them."""
        return self._training.scale.low, self._training.scale.high

    @property
    def seed(self) -> int:
        return self._training.seed


def validate_plugin_result(result: Any, shape: tuple[int, ...], source: str, allowed_value: float = 0.0) -> np.ndarray:
    """`result` as a float32 array of `shape`. Raises `PluginError`, naming `source`, if that is impossible.

    Every value must be finite or equal `allowed_value`.
    """
    try:
        with np.errstate(over="ignore"):
            array = np.array(result.toarray() if hasattr(result, "toarray") else result, np.float32, order="C")
    except (TypeError, ValueError) as error:
        problem = f"{source} must return numbers, and returned a {type(result).__name__}"
        plugin_error = PluginError(f"{problem} ({error}).")
        plugin_error.redacted_message = f"{problem}."
        raise plugin_error from None
    # SciPy matrix operations return a row or column matrix instead of a vector.
    if result is None or (array.shape != shape and np.squeeze(array).shape != np.squeeze(np.empty(shape, [])).shape):
        actual = "None" if result is None else f"the shape {array.shape}"
        raise PluginError(f"{source} must return an array of the shape {shape}, and returned {actual}.")
    if invalid_count := np.count_nonzero(~np.isfinite(array) & (array != allowed_value)):
        raise PluginError(
            f"{source} returned {invalid_count:,} values that are not finite numbers. "
            "It must also answer for users and items that have no training ratings."
        )
    return array.reshape(shape)
