"""From a model's output on a split to result columns, and to the arrays that statistics and exports need."""

from hashlib import sha256
from typing import Any

import numpy as np
from numpy import ndarray as Array

from recsys_core.config.run_config import RunConfig
from recsys_core.data.sparse import CsrMatrix
from recsys_core.data.vocabulary import Vocabulary, sort_ids
from recsys_core.errors import DivergedError, ModelError, cite
from recsys_core.evaluation.plan import Fit
from recsys_core.evaluation.prepared_split import PreparedSplit
from recsys_core.evaluation.results import COLD_USERS_KEY, USER_STRATA_KEY, serialize_user_sums
from recsys_core.metrics.aggregation import MetricInput
from recsys_core.metrics.base import STRATUM_COUNT
from recsys_core.metrics.ranking import Rankings, mask_hits
from recsys_core.metrics.rating import Predictions, RatingProbabilities
from recsys_core.metrics.registry import list_metrics
from recsys_core.models.base import Prediction, Scorer, compute_median_ratings, find_nearest_levels
from recsys_core.models.baseline.biases import compute_dot_product
from recsys_core.models.common import fallbacks
from recsys_core.models.common.top_n import compute_popularity_bonuses, compute_top_n_matrix
from recsys_core.storage.cache import CacheEntry


def evaluate_metrics(data: MetricInput, fit: Fit | None = None) -> CacheEntry:
    """The value of every metric that takes `data`, and the per-user statistics. `fit` may request a further metric."""
    requested = fit and fit.settings.requested_metric
    metrics = {metric.name: metric for metric in list_metrics(data.input_kind) if metric.is_reported(data)}
    if requested and requested.input_kind is data.input_kind:
        metrics[requested.name] = requested
    is_test = fit is not None and fit.validation_fold is None
    values: dict[str, Any] = {}
    arrays: dict[str, Array] = {}
    for name, metric in metrics.items():
        if result := metric.evaluate(data, with_user_sums=is_test and (metric.is_primary or metric is requested)):
            values[name] = result.value
            arrays |= serialize_user_sums(name, result)
    return values, arrays


def evaluate_predictions(prediction: Prediction, split: PreparedSplit, fit: Fit) -> CacheEntry:
    """Scores `prediction`, which is in the entry order of `split.test`. The arrays include the clipped predictions."""
    training, test = split.training, split.test
    user_counts, item_counts = split.histories.ratings.nnz_per_row, training.ratings.nnz_per_column
    columns = prediction.to_columns()
    if not all(np.isfinite(values).all() for values in columns.values()):
        raise DivergedError("The model diverged: some predictions are not finite numbers.")
    arrays = {name: np.clip(values, training.scale.low, training.scale.high) for name, values in columns.items()}
    flags = arrays["fallbacks"] = prediction.compute_fallback_flags(test, user_counts, item_counts)
    arrays[USER_STRATA_KEY], arrays[COLD_USERS_KEY] = _assign_strata(user_counts), user_counts == 0
    data = Predictions(
        users=test.get_row_indices(),
        user_ids=training.user_ids,
        items=test.indices,
        ratings=test.data,
        predictions=arrays["prediction"],
        is_cold_user=user_counts == 0,
        item_strata=_assign_strata(item_counts),
    )
    values, user_sums = evaluate_metrics(data, fit)
    values["test_ratings"] = len(test)
    errors_of_mean = np.abs(test.data - np.float32(training.mean))
    values["rmse_of_mean"] = float(np.sqrt(compute_dot_product(errors_of_mean, errors_of_mean) / len(test)))
    values["mae_of_mean"] = float(errors_of_mean.mean(dtype=np.float64))
    values |= {name: int(np.count_nonzero(flags & bit)) for bit, name in fallbacks.FLAG_NAMES.items()}
    values["clipped"] = int(np.count_nonzero(arrays["prediction"] != prediction.values))
    if "low" in arrays:
        values["interval_coverage"] = float(np.mean((arrays["low"] <= test.data) & (test.data <= arrays["high"])))
    arrays["diverged"] = np.array(bool(prediction.diagnostics.get("omega_diverged")))
    return values | prediction.diagnostics, arrays | user_sums


def _assign_strata(rating_counts: Array) -> Array:
    """A stratum for each user or item, by its count, such that the strata hold about equally many ratings."""
    sorted_counts = np.sort(rating_counts)
    cumulative_counts = np.cumsum(sorted_counts)
    quantiles = cumulative_counts[-1] * np.arange(1, STRATUM_COUNT) / STRATUM_COUNT
    edges = sorted_counts[np.searchsorted(cumulative_counts, quantiles)]
    return np.searchsorted(edges, rating_counts).astype(np.uint8)


def build_probability_input(
    levels: Array, probabilities: Array, test: CsrMatrix, user_ids: list[str]
) -> RatingProbabilities:
    """`probabilities` has shape (test ratings, levels). A test rating that is not in `levels` counts as the nearest."""
    return RatingProbabilities(
        users=test.get_row_indices(),
        user_ids=user_ids,
        ratings=test.data,
        probabilities=probabilities,
        true_probabilities=probabilities[np.arange(len(test)), find_nearest_levels(levels, test.data)],
        median_ratings=compute_median_ratings(levels, probabilities),
        levels=levels,
    )


def select_relevant_ratings(split: PreparedSplit, settings: RunConfig) -> tuple[CsrMatrix, float]:
    """The test ratings that count as hits, and the threshold that selects them. By default every event counts."""
    threshold = split.training.relevance_threshold if settings.relevant is None else settings.relevant
    return split.rankable_test.filter_entries(split.rankable_test.data >= np.float32(threshold)), threshold


class RankingEvaluation:
    """The top `settings.top_n` items of each user who has a relevant test rating.

    The candidates are all items outside `split.excluded` or, with `split.negatives`, those and the test items.
    """

    def __init__(self, model: Scorer, split: PreparedSplit, settings: RunConfig) -> None:
        training, seen, top_n = split.training, split.histories.seen, settings.top_n or 1
        relevant, threshold = select_relevant_ratings(split, settings)
        users = np.flatnonzero(relevant.nnz_per_row)
        if not split.rankable_test:
            raise ModelError(f"Every test event is a repeat. Score repeats with {cite('include_seen', True)}.")
        if not len(users):
            value_name = "weight" if training.is_implicit else "rating"
            raise ModelError(
                f"No test {value_name} is {threshold:g} or more, so no list can have a hit. Lower {cite('relevant')}."
            )
        popularity_weight = (settings.popularity_weight or 0.0) if model.scores_are_ratings else 0.0
        item_counts = training.seen.nnz_per_column
        bonuses = compute_popularity_bonuses(item_counts, popularity_weight * training.scale.rating_unit)
        candidates = split.negatives.concatenate_entries(split.test)[0] if split.negatives else None
        model.warm_up(training.memory)
        items = compute_top_n_matrix(
            model, split.excluded, users, top_n, bonuses, _compute_tie_keys(split, settings.ties), candidates
        )
        repeats = relevant.filter_entries(relevant.mask_entries_in(seen)) if settings.include_seen else None
        self.rankings = Rankings(
            users=users,
            user_ids=training.user_ids,
            items=items,
            is_hit=mask_hits(items, users, relevant),
            relevant_counts=relevant.nnz_per_row[users],
            is_cold=seen.nnz_per_row[users] == 0,
            item_counts=item_counts,
            training_user_count=int(np.count_nonzero(training.seen.nnz_per_row)),
            top_n=top_n,
            is_repeat_hit=None if repeats is None else mask_hits(items, users, repeats),
            repeat_counts=None if repeats is None else repeats.nnz_per_row[users],
        )
        self._columns: dict[str, Any] = {"cold_user_share": float(self.rankings.is_cold.mean())}
        if split.repeat_fraction or split.left_out_fraction:
            self._columns |= {"repeat_share": split.repeat_fraction, "left_out_share": split.left_out_fraction}
        self._arrays = {COLD_USERS_KEY: seen.nnz_per_row == 0}
        if split.negatives:
            self._columns["sampled_negatives"] = float(split.negatives.nnz_per_row[users].mean())
        self._columns |= {"relevant_from": threshold, "popularity_weight": popularity_weight}
        if training.is_implicit:
            self._columns["least_weight"] = threshold

    def evaluate(self, fit: Fit) -> CacheEntry:
        """Scores the first `fit.settings.top_n` items of each ranking."""
        values, arrays = evaluate_metrics(self.rankings.truncate(fit.settings.top_n or 1), fit)
        return values | self._columns, arrays | self._arrays


def _compute_tie_keys(split: PreparedSplit, rule: str) -> Array:
    """An int64 for each item. Of two items with equal scores, the one with the higher key ranks first."""
    training, order = split.training, split.model_input.get_item_order()
    if rule == "popularity":
        return np.asarray(training.seen.nnz_per_column * (len(order) + 1) - order)
    ids = training.item_ids
    sorted_ids = sort_ids(ids) if rule == "id" else sorted(ids, key=lambda raw_id: sha256(raw_id.encode()).digest())
    return -Vocabulary(sorted_ids).get_indices(ids)
