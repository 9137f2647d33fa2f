"""The split and the hyperparameters that both sides of the sequential benchmarks use."""

from typing import NamedTuple

import numpy as np

TOP_N = 10
# Those that Petrov et al. (2026) give for Amazon Sports, and for MovieLens 1M.
SHORT_HISTORY_PARAMS = {
    "markov": {},
    "sequential-rules": {"window": 30, "distance_weighting": "log", "history_length": 20, "history_power": 1},
    "pctm": {"window": 10, "distance_power": 0.5, "smoothing": 15_000, "popularity_power": 0}
    | {"history_length": 50, "history_decay": 0.7, "head_length": 10, "tail_weight": 0.2},
}
LONG_HISTORY_PARAMS = {
    "markov": {},
    "sequential-rules": {"window": 10, "distance_power": 1, "model_size": 200, "idf_scaling": True}
    | {"history_length": 10, "history_power": 2},
    "pctm": {"window": 20, "distance_power": 1, "smoothing": 150, "popularity_power": -0.4}
    | {"history_length": 200, "history_decay": 0.6, "head_length": 7, "tail_weight": 0.2},
}
_MIN_LONG_HISTORY = 50
TIFU_PARAMS = {"k": 300, "basket_groups": 7, "basket_decay": 0.9, "group_decay": 0.7, "own_weight": 0.7}
TIFU_SAMPLE_SIZE = 128


class SequenceSplit(NamedTuple):
    """The training events, ordered by user and time, and the test pairs. `baskets` numbers each event's basket."""

    users: np.ndarray
    items: np.ndarray
    baskets: np.ndarray
    test_users: np.ndarray
    test_items: np.ndarray

    @staticmethod
    def read(directory):
        return SequenceSplit(**np.load(directory / "sequences.npz"))

    @property
    def shape(self):
        return int(self.test_users.max()) + 1, int(max(self.items.max(), self.test_items.max())) + 1

    def get_params(self, model):
        has_long_histories = len(self.items) >= _MIN_LONG_HISTORY * self.shape[0]
        return (LONG_HISTORY_PARAMS if has_long_histories else SHORT_HISTORY_PARAMS)[model]
