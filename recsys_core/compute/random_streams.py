"""Independent random streams from one seed, so that drawing from one does not change the numbers of another."""

from enum import IntEnum

import numpy as np


class RandomStream(IntEnum):
    """The values are part of every seeded result, and must never change."""

    SPLIT = 1
    HOLDOUT = 2
    INITIAL_FACTORS = 3
    TILE_ORDER = 4
    VALIDATION_FOLDS = 5
    SHUFFLED_FEATURES = 6
    PLOTTED_USERS = 8
    BAYES_SETUP = 9
    BAYES_USERS = 10
    BAYES_ITEMS = 11
    BAYES_COLD_ITEMS = 12
    SINGULAR_VECTORS = 13
    VALIDATION_USERS = 14
    BLEND_HOLDOUT = 15
    BLEND_CANDIDATES = 16
    SIMULTANEOUS_ITEMS = 17
    BAYES_PILOT = 21


def create_rng(seed: int, stream: RandomStream, *substreams: int) -> np.random.Generator:
    return np.random.default_rng([seed, stream, *substreams])
