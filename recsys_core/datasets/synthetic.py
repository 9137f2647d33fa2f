"""Seeded synthetic ratings with known latent preferences, from a demo's size to ten times MovieLens 20M's.

Each item is a mixture of themes, on which its features depend. Each user has a preference for each theme, which raises
both the probability of rating an item and the rating. Hidden factors add preferences that no feature reveals.
"""

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.jit import kernel
from recsys_core.compute.simd import get_row_range
from recsys_core.compute.threads import run_tasks
from recsys_core.data.dataset import Dataset
from recsys_core.data.features import FeatureMatrix
from recsys_core.data.sparse import CsrMatrix, RowRange, build_indptr, partition_by_cost

_THEMES = {
    "space": ("aliens", "robots", "time travel"),
    "romance": ("weddings", "heartbreak", "first love"),
    "crime": ("heists", "detectives", "gangsters"),
    "comedy": ("slapstick", "satire", "witty"),
    "horror": ("ghosts", "zombies", "creepy"),
    "war": ("soldiers", "spies", "submarines"),
    "fantasy": ("dragons", "magic", "quests"),
    "music": ("dancing", "jazz", "opera"),
    "western": ("deserts", "outlaws", "horses"),
    "sport": ("boxing", "racing", "underdogs"),
    "nature": ("oceans", "mountains", "animals"),
    "history": ("royalty", "biography", "revolution"),
}
_HIDDEN_FACTOR_COUNT = 6
# The generator has a seed of its own, and so its own random streams.
_PARAMETER_STREAM, _RATINGS_STREAM = 0, 1
_MIN_TIMESTAMP, _PERIOD_SECONDS = 820_454_400, 600_000_000


def generate_dataset(
    user_count: int,
    item_count: int,
    rating_count: int,
    feature_count: int,
    seed: int = 0,
    with_timestamps: bool = False,
) -> Dataset:
    """Returns about `rating_count` half-star ratings from 0.5 to 5. Their timestamps are uniformly random."""
    rng = np.random.default_rng([seed, _PARAMETER_STREAM])
    themes = rng.dirichlet(np.full(len(_THEMES), 0.25), item_count)
    popularity = np.minimum(np.exp(1.9 * rng.standard_normal(item_count)), 220.0)
    hidden_factors = 0.16 * rng.standard_normal((item_count, _HIDDEN_FACTOR_COUNT))
    item_factors = np.column_stack([themes - themes.mean(axis=0), hidden_factors])
    item_bias = 0.38 * rng.standard_normal(item_count) + 0.06 * (np.log(popularity) - 3.4)
    user_factors = 0.85 * rng.standard_normal((user_count, item_factors.shape[1]))
    user_bias = 3.35 + 0.4 * rng.standard_normal(user_count)
    user_noise = 0.66 * np.exp(0.25 * rng.standard_normal(user_count))
    indptr = build_indptr(_sample_rating_counts(rng, user_count, item_count, rating_count))
    # Drawing from a table of items, each repeated by its popularity, is a constant-time weighted draw.
    sampling_table = np.repeat(np.arange(item_count, dtype=np.uint32), np.ceil(16 * popularity).astype(np.int64))
    indices, values = np.empty(indptr[-1], np.uint32), np.empty(indptr[-1], np.float32)

    def generate_ratings(row_range: RowRange) -> None:
        start, stop = row_range
        task_rng = np.random.default_rng([seed, _RATINGS_STREAM, start])
        state = task_rng.integers(1, 2**63, dtype=np.uint64)
        _sample_items(start, stop, indptr, sampling_table, user_factors, item_factors, state, indices, values)
        entries = slice(indptr[start], indptr[stop])
        rows = np.repeat(np.arange(start, stop), np.diff(indptr[start : stop + 1]))
        order = np.argsort(rows * item_count + indices[entries])
        indices[entries] = indices[entries][order]
        means = values[entries][order] + user_bias[rows] + item_bias[indices[entries]]
        values[entries] = np.clip(np.round(2 * task_rng.normal(means, user_noise[rows])) / 2, 0.5, 5)

    run_tasks(generate_ratings, partition_by_cost(indptr, int(indptr[-1]) // 250_000 + 1), "generating ratings")
    theme_names = list(_THEMES)
    return Dataset(
        user_ids=[str(user + 1) for user in range(user_count)],
        item_ids=[str(item + 1) for item in range(item_count)],
        titles=[f"Synthetic {theme_names[theme]} film {item + 1}" for item, theme in enumerate(themes.argmax(1))],
        ratings=CsrMatrix(indptr, indices, values, item_count),
        features=_generate_features(rng, themes, feature_count) if feature_count else None,
        timestamps=_MIN_TIMESTAMP + np.floor(_PERIOD_SECONDS * rng.random(len(values))) if with_timestamps else None,
    )


def _sample_rating_counts(rng: np.random.Generator, user_count: int, item_count: int, rating_count: int) -> Array:
    """A long tail above a floor of 20, as in MovieLens, scaled by bisection to sum to `rating_count`."""
    max_count = max(0.73 * item_count, min(item_count, 1.2 * rating_count / user_count))
    min_count = min(20, max(1, rating_count // user_count // 2), max_count)
    tail = np.minimum(np.exp(1.3 * rng.standard_normal(user_count)), 130)
    low, high = 0.0, float(item_count) / tail.min()
    for _ in range(50):
        multiplier = (low + high) / 2
        counts = np.minimum(min_count + multiplier * tail, max_count).astype(np.int64)
        low, high = (multiplier, high) if counts.sum() < rating_count else (low, multiplier)
    return counts


def _generate_features(rng: np.random.Generator, themes: Array, count: int) -> FeatureMatrix:
    """Dense scores between 0 and 1, mostly low, like the Tag Genome's."""
    # Every theme's name, then every theme's first word, and so on. Feature f thus reveals theme f % 12.
    words = [*_THEMES, *(word for nth_words in zip(*_THEMES.values()) for word in nth_words)]
    names = [words[f % len(words)] + (f" {f // len(words) + 1}" if f >= len(words) else "") for f in range(count)]
    logits = 0.6 * rng.standard_normal((len(themes), count), np.float32)
    logits += (6 * themes.astype(np.float32))[:, np.arange(count) % len(_THEMES)] + rng.normal(-3, 0.5, count)
    return FeatureMatrix(names, np.round(1 / (1 + np.exp(-logits)), 4), None)


@kernel
def _sample_items(
    start: int,
    stop: int,
    indptr: Array,
    sampling_table: Array,
    user_factors: Array,
    item_factors: Array,
    state: np.uint64,
    indices: Array,
    affinities: Array,
) -> None:
    """Fills each user's `indices` by rejection sampling, and `affinities` with the products of their factors."""
    item_count = len(item_factors)
    last_user = np.zeros(item_count, np.int64)
    for u in range(start, stop):
        for p in get_row_range(indptr, u):
            attempts = 0
            while True:
                # Knuth's linear congruential generator. Its high bits draw the item, and ten middle ones `uniform`.
                state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
                draw = np.int64(state >> np.uint64(32))
                # A heavy user soon exhausts the popular items, and then draws uniformly from all items.
                i = np.int64(sampling_table[draw % len(sampling_table)]) if attempts < 12 else draw % item_count
                attempts += 1
                if last_user[i] == u + 1:
                    continue
                affinity = 0.0
                for f in range(item_factors.shape[1]):
                    affinity += user_factors[u, f] * item_factors[i, f]
                uniform = np.int64((state >> np.uint64(22)) & np.uint64(1023)) / 1024
                if attempts > 12 or uniform < 0.5 + 0.5 * affinity:
                    break
            last_user[i] = u + 1
            indices[p], affinities[p] = i, affinity
