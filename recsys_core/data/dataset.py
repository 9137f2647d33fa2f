"""Interactions and features in memory. Matrices hold indices; the raw ids are separate lists."""

from dataclasses import dataclass, field, replace

import numpy as np

from recsys_core.data.event_log import EventLog
from recsys_core.data.features import FeatureMatrix
from recsys_core.data.rating_scale import RatingScale
from recsys_core.data.sparse import CsrMatrix, take_optional
from recsys_core.data.vocabulary import Vocabulary


@dataclass(frozen=True, eq=False)
class InteractionTable:
    """The ratings or events of one input, with shape (len(user_ids), len(item_ids)). The ids are sorted."""

    user_ids: list[str]
    item_ids: list[str]
    ratings: CsrMatrix
    timestamps: np.ndarray | None = None
    # The names of the input's columns by option, such as {"user_column": "customer"}.
    source_columns: dict[str, str] = field(default_factory=dict)
    # Which of "user" and "item" had an integer type in an in-memory table.
    integer_id_roles: list[str] = field(default_factory=list)
    # Whether `ratings` holds the weights of events.
    is_implicit: bool = False
    # The names of all the input's columns. Without a header they are the positions from 1.
    header: list[str] = field(default_factory=list)
    # If `is_implicit`, the events. `ratings` and `timestamps` are their positive pairs.
    log: EventLog | None = None
    # See `Dataset`.
    row_numbers: np.ndarray | None = None
    superseded_ratings: EventLog | None = None

    def reindex(self, users: Vocabulary, items: Vocabulary) -> tuple[CsrMatrix, np.ndarray | None]:
        """Returns the ratings and timestamps indexed by `users` and `items`, without the entries of other ids."""
        if self.log:
            return self.reindex_log(users, items).positive_pairs
        indices = users.get_indices(self.user_ids), items.get_indices(self.item_ids)
        matrix, entries = self.ratings.reindex(*indices, (users.size, items.size))
        is_unique = ~matrix.mask_duplicates()  # Two spellings may map to one index.
        return matrix.filter_entries(is_unique), take_optional(self.timestamps, entries[is_unique])

    def reindex_log(self, users: Vocabulary, items: Vocabulary) -> EventLog:
        assert self.log is not None
        indices = users.get_indices(self.user_ids), items.get_indices(self.item_ids)
        return self.log.reindex(*indices, (users.size, items.size))

    @staticmethod
    def from_log(user_ids: list[str], item_ids: list[str], log: EventLog) -> InteractionTable:
        return InteractionTable(user_ids, item_ids, *log.positive_pairs, is_implicit=True, log=log)


@dataclass(frozen=True, eq=False)
class Dataset:
    """All the inputs of a run, indexed by the same ids. Each `CsrMatrix` has shape (len(user_ids), len(item_ids)).

    The ids in `ratings` come first, sorted. Those known only from events, a test set or features follow.
    """

    user_ids: list[str]
    item_ids: list[str]
    titles: list[str]
    ratings: CsrMatrix
    timestamps: np.ndarray | None = None
    test: CsrMatrix | None = None
    features: FeatureMatrix | None = None
    is_implicit: bool = False
    # For each user, the items among which the test items are ranked. None means all items.
    negatives: CsrMatrix | None = None
    test_timestamps: np.ndarray | None = None
    # See `UserInteractions`.
    events: CsrMatrix | None = None
    event_timestamps: np.ndarray | None = None
    user_features: FeatureMatrix | None = None
    log: EventLog | None = None
    auxiliary_log: EventLog | None = None
    row_numbers: np.ndarray | None = None
    # Ratings that a later rating of the same pair replaced, as the weights of a log. A split by time needs them, since
    # the later rating may be in the test period.
    superseded_ratings: EventLog | None = None
    # The `FeatureBlock.column_name` of each of `features.names`.
    feature_column_names: list[str] | None = None
    # The histories of the users of `test`, if a fitted model is to fold them in.
    fold_in_log: EventLog | None = None

    @staticmethod
    def from_table(table: InteractionTable, user_ids: list[str], item_ids: list[str]) -> Dataset:
        """`user_ids` and `item_ids` begin with those of `table`."""
        names = "ratings", "timestamps", "is_implicit", "log", "row_numbers", "superseded_ratings"
        dataset = Dataset(user_ids, item_ids, [], **{name: getattr(table, name) for name in names})
        return dataset.pad_to_shape(len(user_ids), len(item_ids))

    def pad_to_shape(self, user_count: int, item_count: int) -> Dataset:
        """Appends empty rows and columns to the interactions. The ids, the test set and the features are unchanged."""
        names = "ratings", "events", "log", "auxiliary_log", "superseded_ratings"
        tables = {name: table for name in names if (table := getattr(self, name)) is not None}
        return replace(self, **{name: table.pad_to_shape(user_count, item_count) for name, table in tables.items()})

    def compute_scale(self, training: CsrMatrix, declared_range: tuple[float, float] | None) -> RatingScale:
        if self.is_implicit:
            return RatingScale(0.0, float(training.data.max()))
        return RatingScale.from_ratings(training.data, declared_range)
