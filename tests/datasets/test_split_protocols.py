"""The papers' split procedures against plain loops, and the readers of their files."""

import gzip
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from scipy import sparse
from support import write_file

from recsys_core.datasets import split_protocols
from recsys_core.errors import DataError
from recsys_core.io.options import ReadOptions

MATRIX = np.array([[0, 0.5, 1], [0, 0, 0], [0.25, 0, 0], [0, 0, 0]])


def make_rows(seed):
    """Shuffled rows of user, item, rating and time, with distinct pairs, tied times and rare items."""
    rng = np.random.default_rng(seed)
    probabilities = 1 / np.arange(1, 121) / (1 / np.arange(1, 121)).sum()
    rows = [
        (user, int(item), int(rng.integers(2, 6)), int(rng.integers(1, 9)))
        for user in range(1, 41)
        for item in rng.choice(120, rng.integers(1, 25), replace=False, p=probabilities)
    ]
    return [rows[index] for index in rng.permutation(len(rows))]


def read_rows(rows, read_frame=split_protocols.read_event_frame):
    text = "user,item,rating,timestamp\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)
    return read_frame(Path(write_file("rows.csv", text)), ReadOptions())


def group_items(pairs):
    items_by_user = defaultdict(list)
    for user, item, *_ in pairs:
        items_by_user[int(user)].append(int(item))
    return dict(items_by_user)


def to_lists(tables):
    return {role: group_items(table.itertuples(index=False)) for role, table in tables.items()}


@pytest.mark.parametrize("seed", range(3))
def test_the_last_event_is_tested_if_another_user_had_its_item_earlier(seed):
    rows = make_rows(seed)
    sequences = group_items(sorted(rows, key=lambda row: row[3]))
    known_items = {item for items in sequences.values() for item in items[:-1]}
    test = {user: items[-1:] for user, items in sequences.items() if items[-1] in known_items and len(items) > 1}
    expected = {"events": {user: items[:-1] for user, items in sequences.items() if items[:-1]}, "test": test}

    tables = split_protocols.hold_out_last_event(read_rows(rows))
    assert len(test) < len(sequences)
    assert to_lists(tables) == expected
    assert list(tables["test"]["time"]) == [len(sequences[user]) for user in sorted(test)]


@pytest.mark.parametrize("seed", range(3))
def test_held_out_users_follow_the_draws_of_liang_et_al(seed):
    rows = make_rows(seed)
    liked = {
        user: items for user, items in group_items(sorted(r for r in rows if r[2] > 3.5)).items() if len(items) > 4
    }
    users = np.array(sorted(liked))[np.random.RandomState(seed).permutation(len(liked))]
    expected = {"events": {user: liked[user] for user in users[:-11]}, "fold_in": {}, "test": {}}
    catalogue = {item for items in expected["events"].values() for item in items}
    rng = np.random.RandomState(seed)
    for user in sorted(users[-8:]):
        items = [item for item in liked[user] if item in catalogue]
        targets = sorted(rng.choice(len(items), int(0.4 * len(items)), replace=False)) if len(items) > 4 else []
        if targets:
            expected["test"][user] = [items[index] for index in targets]
        if items:
            expected["fold_in"][user] = [item for index, item in enumerate(items) if index not in targets]

    ratings = read_rows(rows, split_protocols.read_rating_frame)
    assert expected["test"]
    assert to_lists(split_protocols.hold_out_users(ratings, seed, 4, 5, 3, 8, 0.4)) == expected
    with pytest.raises(DataError, match="needs over 80 users"):
        split_protocols.hold_out_users(ratings, seed, 4, 5, 40, 40, 0.4)


def test_user_folds_test_each_user_once_and_never_train_on_a_test_user():
    events, test = read_rows(make_rows(0)), read_rows(make_rows(1))
    whole, tested = to_lists({"events": events, "test": test}), {}
    for index in range(5):
        fold = to_lists(split_protocols.hold_out_user_fold(events, test, 7, 5, index, 0.1))
        assert [len(fold[role]) for role in ("events", "fold_in", "test")] == [28, 8, 8]
        assert fold["fold_in"] == {user: whole["events"][user] for user in fold["test"]}
        assert not fold["events"].keys() & fold["test"].keys()
        tested |= fold["test"]
    assert tested == whole["test"]


def test_counted_lists_number_their_users_by_line():
    path = Path(write_file("lists.dat.gz", gzip.compress(b"2 7 3\r\n0 \r\n1 7\r\n\n")))
    assert split_protocols.read_counted_lists(path, None).to_numpy().tolist() == [[0, 7], [0, 3], [2, 7]]


@pytest.mark.parametrize("line", ["3 1 2", "1 x", ""])
def test_a_counted_list_with_a_wrong_count_or_id_is_refused(line):
    with pytest.raises(DataError, match="line 2"):
        split_protocols.read_counted_lists(Path(write_file("lists.dat", f"1 5\n{line}\n1 6\n")), None)


def save_hdf5_matrix(stream):
    with pytest.importorskip("h5py").File(stream, "w", userblock_size=512) as stored:
        stored["X"] = MATRIX.T


@pytest.mark.parametrize(
    "save_matrix",
    [
        lambda stream: scipy.io.savemat(stream, {"X": MATRIX}, do_compression=True),
        lambda stream: scipy.io.savemat(stream, {"X": sparse.csc_array(MATRIX)}),
        lambda stream: sparse.save_npz(stream, sparse.csr_array(MATRIX)),
        save_hdf5_matrix,
    ],
)
def test_a_feature_matrix_keeps_its_empty_rows_in_every_format(save_matrix):
    with Path("matrix").open("w+b") as stream:
        save_matrix(stream)
    rows = split_protocols.read_feature_matrix(Path("matrix"), "X", None).to_numpy().tolist()
    assert sorted(rows) == [[0, 1, 0.5], [0, 2, 1], [1, 0, 0], [2, 0, 0.25], [3, 0, 0]]


def test_a_file_without_the_matrix_is_refused():
    scipy.io.savemat("other.mat", {"Y": MATRIX})
    scipy.io.savemat("text.mat", {"X": "words"})
    np.savez("dense.npz", X=MATRIX)
    for name in ("other.mat", "text.mat", "dense.npz", write_file("empty.mat", ""), write_file("a.csv", "1,2\n" * 99)):
        with pytest.raises(DataError, match="with the matrix 'X'"):
            split_protocols.read_feature_matrix(Path(name), "X", None)
