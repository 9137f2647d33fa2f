"""Identifying the edition of MovieLens's Tag Genome from its scores.

Every edition has the same file name, columns and 1,128 tags, and the scores differ.
"""

import hashlib

import numpy as np

from recsys_core.data.features import FeatureMatrix
from recsys_core.data.vocabulary import Vocabulary

TAG_COUNT = 1128
UNKNOWN_EDITION = "unknown"
# The editions by the fingerprint of the sample movies' scores. "2023" is that of ml-latest of 2023-07-20.
EDITIONS = {"bd314f78164a244b": "ML-20M", "2f5fda6a1833841a": "2023"}
_SAMPLE_MOVIE_IDS = [str(movie_id) for movie_id in range(1, 21)]
_SCORE_RESOLUTION = 0.00025


def compute_fingerprint(scores: np.ndarray) -> str:
    """Hashes `scores`, with shape (movies, tags), independently of the order of the tags and of float precision."""
    steps = np.rint(np.sort(scores, axis=1) / _SCORE_RESOLUTION).astype("<i8")
    return hashlib.sha256(steps.tobytes()).hexdigest()[:16]


def identify_edition(features: FeatureMatrix | None, item_ids: list[str]) -> str | None:
    """None unless `features`, which has a row for each of `item_ids`, has the shape of a Tag Genome."""
    if features is None or len(features.names) != TAG_COUNT:
        return None
    sample_indices = Vocabulary(item_ids).get_indices(_SAMPLE_MOVIE_IDS)
    if (sample_indices < 0).any():
        return None
    return EDITIONS.get(compute_fingerprint(features.get_vectors(sample_indices)), UNKNOWN_EDITION)
