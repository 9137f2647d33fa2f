"""The dimensions of a dataset, from which memory use is estimated."""

from dataclasses import dataclass
from typing import Protocol

from recsys_core.data.event_log import EventLog
from recsys_core.data.features import FeatureMatrix
from recsys_core.data.sparse import CsrMatrix


class _HasMatrices(Protocol):
    """A `Dataset` or a `TrainingSet`."""

    @property
    def ratings(self) -> CsrMatrix: ...
    @property
    def events(self) -> CsrMatrix | None: ...
    @property
    def log(self) -> EventLog | None: ...
    @property
    def auxiliary_log(self) -> EventLog | None: ...
    @property
    def features(self) -> FeatureMatrix | None: ...
    @property
    def user_features(self) -> FeatureMatrix | None: ...


@dataclass(frozen=True)
class DataSize:
    n_users: int
    n_items: int
    # Ratings and events together, and the test ratings from a separate test file.
    n_ratings: int
    # The training ratings and events with every repeat, and those of them that are in a log.
    n_events: int
    n_logged_events: int
    n_test_ratings: int
    n_features: int
    feature_bytes: int
    n_user_features: int
    user_feature_bytes: int
    # Upper bounds on how many pairs of items share a user, and how many pairs of users share an item.
    item_pairs: int
    user_pairs: int

    @staticmethod
    def from_data(data: _HasMatrices, test: CsrMatrix | None = None) -> DataSize:
        ratings, events, features, user_features = data.ratings, data.events, data.features, data.user_features
        user_counts = ratings.nnz_per_row + (events.nnz_per_row if events else 0)
        item_counts = ratings.nnz_per_column + (events.nnz_per_column if events else 0)
        sides = (ratings, data.log), (events, data.auxiliary_log)
        return DataSize(
            n_users=ratings.row_count,
            n_items=ratings.column_count,
            n_ratings=int(user_counts.sum()),
            n_events=sum(len(pairs or ()) if log is None else log.event_count for pairs, log in sides),
            n_logged_events=sum(log.event_count for _, log in sides if log),
            n_test_ratings=len(test) if test else 0,
            n_features=len(features.names) if features else 0,
            feature_bytes=features.size_bytes if features else 0,
            n_user_features=len(user_features.names) if user_features else 0,
            user_feature_bytes=user_features.size_bytes if user_features else 0,
            item_pairs=min(int((user_counts**2).sum()), ratings.column_count**2),
            user_pairs=min(int((item_counts**2).sum()), ratings.row_count**2),
        )
