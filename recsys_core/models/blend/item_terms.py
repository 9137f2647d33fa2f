"""The terms of the blend's score that depend on the item alone."""

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.threads import use_serial_blas
from recsys_core.data.time_units import are_positions
from recsys_core.models.blend.history_weights import HistoryWeights, RatingStatistics
from recsys_core.models.training_set import TrainingSet

_DAY = 86_400
_HALF_LIVES_IN_DAYS = (2, 7, 30, 120)
POPULARITY, POPULARITY_SQUARED, IS_NEW, RATING_BIAS, TREND, PREDICTED_POPULARITY, AGE, STALENESS, MOMENTUM = range(9)
TERM_COUNT = MOMENTUM + len(_HALF_LIVES_IN_DAYS)
# A single window estimates the terms of time poorly, so their weights are drawn strongly towards these priors.
TERM_PRIORS = np.array([*[0.0] * AGE, -0.1, 0, 0, 0.4, 0.3, 0])
TERM_PENALTIES = np.where(np.arange(TERM_COUNT) < AGE, 10.0, 60.0)
_BIAS_DAMPING = 10
_RECENT_FRACTION = 0.1
_RIDGE_PENALTY = 3


def compute_item_terms(training: TrainingSet, item_features: Array | None) -> Array:
    """The terms, of shape (`TERM_COUNT`, item_count). `item_features` has shape (item_count, component_count).

    popularity            l = ln(1 + count), centred over all interactions so that more data does not shift it; and l^2
    is new                1 if the item has no interactions
    rating bias           the sum of its ratings' deviations from the mean rating / (their count + 10)
    trend                 ln of its count in the latest tenth of the data over the count that its popularity implies
    predicted popularity  for a new item, ln(1 + likes) as predicted by a ridge regression on `item_features`

    With dates, and if the future is predicted:

    age, staleness        ln(1 + days since its first event), and since its latest; both centred like l
    momentum              for each half-life, the trend of its exponentially decayed event count
    """
    seen, timestamps = training.merged_interactions
    counts, terms = seen.nnz_per_column, np.zeros((TERM_COUNT, seen.column_count), np.float32)
    terms[POPULARITY] = np.log1p(counts) - np.average(np.log1p(counts), weights=counts)
    terms[POPULARITY_SQUARED] = terms[POPULARITY] ** 2
    terms[IS_NEW] = counts == 0
    ratings = training.ratings
    strengths = RatingStatistics.from_training_set(training).compute_strengths(ratings.data)
    terms[RATING_BIAS] = ratings.sum_per_column(strengths) / (ratings.nnz_per_column + _BIAS_DAMPING)
    if timestamps is not None:
        is_recent = timestamps > np.quantile(timestamps, 1 - _RECENT_FRACTION)
        recent_counts = seen.sum_per_column(is_recent.astype(np.float32))
        terms[TREND] = np.log1p(recent_counts) - np.log1p(is_recent.mean() * counts)
    if timestamps is not None and training.splitter.future_fraction and not are_positions(timestamps):
        terms[AGE:] = _compute_time_terms(training)
    if item_features is not None and not counts.all():
        predictions = _predict_with_ridge(item_features, np.log1p(_count_likes(training)), counts > 0)
        terms[PREDICTED_POPULARITY] = predictions * (counts == 0)
    return terms


def _compute_time_terms(training: TrainingSet) -> Array:
    events, timestamps = training.merged_interactions
    if training.log:
        events, timestamps = training.positive_log.sequences, training.positive_log.timestamps
    assert timestamps is not None
    days, counts = ((timestamps.max() - timestamps) / _DAY).astype(np.float32), events.nnz_per_column
    ages, staleness = np.zeros(events.column_count, np.float32), np.where(counts > 0, days.max(), 0)
    np.maximum.at(ages, events.indices, days)
    np.minimum.at(staleness, events.indices, days)
    terms = [np.log1p(values) - np.average(np.log1p(values), weights=counts) for values in (ages, staleness)]
    for half_life in _HALF_LIVES_IN_DAYS:
        decayed_counts = events.sum_per_column(np.exp2(np.maximum(-days / half_life, -60)))
        terms.append(np.log1p(decayed_counts) - np.log1p(counts * (decayed_counts.sum() / counts.sum())))
    return np.array(terms)


def _count_likes(training: TrainingSet) -> Array:
    histories = HistoryWeights(training, RatingStatistics.from_training_set(training))
    likes = histories["chosen" if training.is_implicit else "liked"]
    return likes.sum_per_column(likes.data)


def _predict_with_ridge(inputs: Array, targets: Array, is_training: Array) -> Array:
    """Each row's predicted deviation from the mean target, by a ridge regression on the rows of `is_training`."""
    inputs = inputs - inputs[is_training].mean(axis=0, dtype=np.float64)
    training_inputs = inputs[is_training]
    with use_serial_blas():
        gram = training_inputs.T @ training_inputs + _RIDGE_PENALTY * np.eye(inputs.shape[1])
        return np.asarray(inputs @ np.linalg.solve(gram, training_inputs.T @ targets[is_training]))


def compute_fallback_scores(training: TrainingSet, terms: Array) -> Array:
    """For a user with no history: ln of the item's fraction of all likes, plus the trend if the future is predicted."""
    likes = _count_likes(training) + 0.1
    trend = training.splitter.future_fraction * terms[TREND]
    return np.asarray(np.log(likes / likes.sum()) + trend, np.float32)
