"""myFM at its best, in the peers' environment. With the arguments DIRECTORY DRAWS, it saves its probabilities there.

It has ordered probit, both implicit sets, item features, user features, the day and the user's session. Its author's
example for MovieLens 1M has the first two, the day and the large rank. The rest won on validation ratings of ML-100K.
"""

import sys
import time
from pathlib import Path

import numpy as np
from myfm import MyFMOrderedProbit, RelationBlock
from scipy import sparse

SMALL_RANK, LARGE_RANK, MAX_SMALL_RATINGS = 10, 32, 500_000
SECONDS_PER_DAY = 86_400
# A session ends at a longer gap than this, in seconds. Each value gives one group of one-hot features.
SESSION_GAPS = (10, 120, 1800)


def encode_one_hot(codes):
    distinct, columns = np.unique(codes, return_inverse=True)
    return sparse.csr_matrix((np.ones(len(codes)), (np.arange(len(codes)), columns)), (len(codes), len(distinct)))


def encode_sessions(users, times, is_training, max_gap):
    """One-hot sessions, delimited by training ratings. A test rating joins the nearest one within `max_gap`."""
    keys = users * (2 * np.ptp(times) + 2 * max_gap) + times - times.min()
    training_keys = np.sort(keys[is_training])
    sessions = np.cumsum(np.diff(training_keys, prepend=-np.inf) > max_gap) - 1
    after = np.searchsorted(training_keys, keys).clip(1, len(training_keys) - 1)
    nearest = after - (keys - training_keys[after - 1] < training_keys[after] - keys)
    rows = np.flatnonzero(np.abs(training_keys[nearest] - keys) <= max_gap)
    return sparse.csr_matrix((np.ones(len(rows)), (rows, sessions[nearest[rows]])), (len(users), sessions[-1] + 1))


def encode_quantiles(user_features):
    """One-hot encodes the octiles of each non-binary feature, such as age, which suits a factorisation machine."""
    columns = user_features.toarray().T
    encoded = [
        encode_one_hot(np.searchsorted(np.quantile(column, np.arange(1, 8) / 8), column))
        if len(np.unique(column)) > 2
        else sparse.csr_matrix(column[:, None])
        for column in columns
    ]
    return sparse.hstack(encoded) if encoded else user_features


def normalise_rows(matrix):
    return sparse.diags(np.maximum(matrix.getnnz(axis=1), 1) ** -0.5) @ matrix


def main(directory, draws):
    split = np.load(directory / "split.npz")
    users, items, times, is_training = split["users"], split["items"], split["times"], ~split["test"]
    features, user_features = (sparse.load_npz(directory / f"{name}.npz") for name in ("features", "user_features"))
    shape = user_features.shape[0], features.shape[0]
    rated = sparse.csr_matrix((np.ones(is_training.sum()), (users[is_training], items[is_training])), shape)
    user_blocks = [sparse.identity(shape[0]), normalise_rows(rated), encode_quantiles(user_features)]
    item_blocks = [sparse.identity(shape[1]), normalise_rows(rated.T), features]
    pair_blocks = [sparse.csr_matrix((len(users), 0))]
    if len(times):
        pair_blocks += [
            encode_one_hot(times // SECONDS_PER_DAY),
            *(encode_sessions(users, times, is_training, max_gap) for max_gap in SESSION_GAPS),
        ]
    pair_matrix, user_matrix, item_matrix = (
        sparse.hstack(blocks, "csr", float) for blocks in (pair_blocks, user_blocks, item_blocks)
    )
    groups = [part.shape[1] for part in (*pair_blocks, *user_blocks, *item_blocks) if part.shape[1]]

    def build_relations(rows):
        return [RelationBlock(users[rows], user_matrix), RelationBlock(items[rows], item_matrix)]

    rank = LARGE_RANK if len(users) > MAX_SMALL_RATINGS else SMALL_RANK
    start, model = time.process_time(), MyFMOrderedProbit(rank=rank, random_seed=0)
    classes = np.unique(split["values"][is_training], return_inverse=True)[1]
    model.fit(
        pair_matrix[is_training],
        classes,
        build_relations(is_training),
        n_iter=draws,
        n_kept_samples=draws - 10,
        group_shapes=groups,
    )
    probabilities = model.predict_proba(pair_matrix[~is_training], build_relations(~is_training))
    np.savez(directory / "myfm.npz", probabilities=probabilities, seconds=time.process_time() - start)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
