"""The procedures by which papers divide events into training data, fold-in histories and a test set.

Each takes frames from `read_event_frame` or `read_rating_frame`. Their `user` and `item` are categorical, with the
categories in the order of the ids, and their rows are sorted by user. Events have no weights.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from recsys_core.data.dataset import InteractionTable
from recsys_core.data.sparse import CsrMatrix
from recsys_core.datasets.matlab_files import read_sparse_matrix
from recsys_core.errors import DataError
from recsys_core.io.files import InputFile
from recsys_core.io.interactions.events import read_events
from recsys_core.io.interactions.ratings import read_ratings
from recsys_core.io.options import ReadOptions

# Keyed by the name of the setting that takes each table.
type SplitTables = dict[str, pd.DataFrame]


def read_event_frame(source: Path, options: ReadOptions) -> pd.DataFrame:
    """Returns the events in the order of their log, with the column `time` if `source` has one."""
    table = read_events([InputFile.from_path(source)], options, "ordered")
    assert table.log is not None
    events = _to_frame(table, table.log.sequences)
    return events if table.log.timestamps is None else events.assign(time=table.log.timestamps)


def read_rating_frame(source: Path, options: ReadOptions) -> pd.DataFrame:
    """Returns the columns `user`, `item` and `rating`, sorted by user and item."""
    table = read_ratings([InputFile.from_path(source)], options)
    return _to_frame(table, table.ratings).assign(rating=table.ratings.data)


def _to_frame(table: InteractionTable, matrix: CsrMatrix) -> pd.DataFrame:
    users = pd.Categorical.from_codes(matrix.get_row_indices(), table.user_ids)
    return pd.DataFrame({"user": users, "item": pd.Categorical.from_codes(matrix.indices, table.item_ids)})


def read_counted_lists(source: Path, memory_limit: int | None) -> pd.DataFrame:
    """Line u, from 0, holds the number of user u's items, and then their integer ids."""
    pairs = []
    for user, line in enumerate(bytes(InputFile.from_path(source).read_bytes(memory_limit)).rstrip().splitlines()):
        fields = line.split()
        if not (fields and all(map(bytes.isdigit, fields)) and int(fields[0]) == len(fields) - 1):
            raise DataError(f"{source}, line {user + 1:,}: expected a count and then that many integer item ids.")
        pairs += [(user, int(item)) for item in fields[1:]]
    return pd.DataFrame(pairs, columns=["user", "item"])


def read_feature_matrix(source: Path, name: str, memory_limit: int | None) -> pd.DataFrame:
    """Returns a row for each entry of the matrix `name`, whose row i belongs to the item with the id i.

    An empty matrix row gets one entry of 0, so that its item stays in the catalogue.
    """
    matrix = read_sparse_matrix(source, name, memory_limit)
    entries, empty_items = matrix.tocoo(), np.flatnonzero(np.diff(matrix.indptr) == 0)
    stored = pd.DataFrame({"item": entries.row, "feature": entries.col, "value": entries.data})
    return pd.concat([stored, pd.DataFrame({"item": empty_items, "feature": 0, "value": np.float32(0)})])


def hold_out_last_event(events: pd.DataFrame) -> SplitTables:
    """Tests on each user's last event, unless training lacks its user or item. Positions from 1 replace the times."""
    by_user = events.groupby("user", observed=True)
    is_last = by_user.cumcount(ascending=False) == 0
    events = events.assign(time=by_user.cumcount() + 1)
    training = events[~is_last]
    return {"events": training, "test": events[is_last & (events["time"] > 1) & events["item"].isin(training["item"])]}


def hold_out_users(
    ratings: pd.DataFrame,
    seed: int,
    min_rating: float,
    min_events: int,
    validation_users: int,
    test_users: int,
    target_share: float,
) -> SplitTables:
    """The split of Liang et al. (2018), with the same draws from numpy's legacy generator.

    1. Ratings of at least `min_rating` are events. Users with fewer than `min_events` are dropped.
    2. The users are permuted. The last `test_users` are tested, and the `validation_users` before them are unused.
    3. The test users lose the items that no training user has.
    4. The generator is seeded again. Of each test user who still has n >= `min_events` events, in the order of the
       items' ids, int(`target_share` n) are drawn as the test set. The others are the user's history.
    """
    events = ratings.loc[ratings["rating"] >= min_rating, ["user", "item"]]
    event_counts = events["user"].value_counts(sort=False)
    users = event_counts.index[event_counts >= min_events]
    training_count = len(users) - validation_users - test_users
    if training_count < 1:
        raise DataError(
            f"held_out_users needs over {validation_users + test_users:,} users with {min_events} ratings of "
            f"{min_rating:g} or more, and this data has {len(users):,}."
        )
    users = users[np.random.RandomState(seed).permutation(len(users))]
    training = events[events["user"].isin(users[:training_count])]
    held_out = events[events["user"].isin(users[-test_users:]) & events["item"].isin(training["item"].unique())]
    rng, is_target, start = np.random.RandomState(seed), np.zeros(len(held_out), bool), 0
    for count in held_out["user"].value_counts(sort=False):
        if count >= min_events:
            is_target[start + rng.choice(count, int(target_share * count), replace=False)] = True
        start += count
    return {"events": training, "fold_in": held_out[~is_target], "test": held_out[is_target]}


def hold_out_user_fold(
    events: pd.DataFrame, test: pd.DataFrame, seed: int, folds: int, index: int, validation_share: float
) -> SplitTables:
    """Tests on the users of fold `index`, who are absent from training and are folded in.

    The permuted users form `folds` folds. The `validation_share` of them that follows the fold, cyclically, is unused.
    """
    users = np.random.RandomState(seed).permutation(events["user"].cat.categories)
    start, stop = index * len(users) // folds, (index + 1) * len(users) // folds
    test_users = users[start:stop]
    training_users = np.concatenate([users[stop:], users[:start]])[round(validation_share * len(users)) :]
    return {
        "events": events[events["user"].isin(training_users)],
        "fold_in": events[events["user"].isin(test_users)],
        "test": test[test["user"].isin(test_users)],
    }
