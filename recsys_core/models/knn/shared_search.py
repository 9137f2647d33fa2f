"""Many item kNN runs for the cost of one neighbour search.

A search finds each pair's neighbours, and averages several *channels* over them at several values of k. A channel has
one value per training rating: the rating, its residual under some baseline, or its s_ui.
"""

from bisect import bisect_left
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute import memory
from recsys_core.data.sparse import CsrMatrix
from recsys_core.errors import UrsimError
from recsys_core.models.base import FitPredictResult, Prediction
from recsys_core.models.baseline.biases import Biases
from recsys_core.models.baseline.config import BaselineConfig
from recsys_core.models.baseline.model import BaselineEstimate, BaselineModel, SUiProvider, fit_slope
from recsys_core.models.baseline.profiles import compute_cached_s_ui
from recsys_core.models.common.fallbacks import NO_NEIGHBOURS
from recsys_core.models.knn.config import ItemKnnConfig
from recsys_core.models.knn.item_neighbours import build_item_selector
from recsys_core.models.knn.neighbour_table import compute_pair_means
from recsys_core.models.knn.similarity import compute_column_means
from recsys_core.models.training_set import TrainingSet
from recsys_core.storage.stages import Timing, measure_time

CENTRED_RULES = ("baseline", "mean-centred")


class _Channel(NamedTuple):
    kind: Literal["rating", "residual", "s_ui"]
    baseline: BaselineConfig | None = None  # None for the residuals of the item means.


def _list_channels(config: ItemKnnConfig) -> list[_Channel]:
    if config.prediction != "baseline":
        return [_Channel("residual" if config.prediction == "mean-centred" else "rating")]
    if not config.baseline.uses_holdout_omega:
        return [_Channel("residual", config.baseline)]
    # Under the holdout rule omega depends on k, so t_uj is averaged separately from the plain residuals.
    return [_Channel("residual", BaselineConfig(biases=config.baseline.biases)), _Channel("s_ui", config.baseline)]


class PairsByItem:
    """Pairs regrouped by item, so that each item's neighbours are selected once."""

    def __init__(self, pairs: CsrMatrix) -> None:
        self.query_pairs = pairs.with_entry_indices().transpose()
        self._inverse_order = np.empty(len(pairs), np.intp)
        self._inverse_order[self.query_pairs.data.view(np.uint32)] = np.arange(len(pairs))

    def restore_order(self, values: Array) -> Array:
        return values.take(self._inverse_order)


def combine_with_baseline(rule: str, baseline: Prediction, means: Array, has_neighbours: Array) -> Prediction:
    """The prediction under `rule`, from the baseline and the mean over each pair's neighbours."""
    values = baseline.values + means if rule in CENTRED_RULES else np.where(has_neighbours, means, baseline.values)
    flags = ~has_neighbours * np.uint8(NO_NEIGHBOURS)
    if baseline.fallback_flags is not None:
        flags = flags | baseline.fallback_flags
    return Prediction(values, flags, diagnostics=baseline.diagnostics)


def fit_baseline_estimate(
    training: TrainingSet, pairs: CsrMatrix, config: ItemKnnConfig, s_ui_provider: SUiProvider = compute_cached_s_ui
) -> BaselineEstimate:
    """b_ui under the config's rule."""
    if config.prediction == "baseline":
        return BaselineEstimate.fit(training, pairs, config.baseline, s_ui_provider)
    if config.prediction != "mean-centred":
        return BaselineEstimate.fit(training, pairs, BaselineConfig(biases=config.fallback))
    ratings, mean = training.ratings, training.mean
    item_means = Biases(mean, np.zeros(ratings.row_count), compute_column_means(ratings, mean) - mean)
    return BaselineEstimate(BaselineModel(item_means), training, pairs)


class _SharedSearch:
    """One search for all the runs in `estimates`, which have the same neighbours."""

    def __init__(
        self, training: TrainingSet, pairs: CsrMatrix, estimates: dict[ItemKnnConfig, BaselineEstimate]
    ) -> None:
        ratings = training.ratings
        sources = {channel: estimate for config, estimate in estimates.items() for channel in _list_channels(config)}
        self._channels, self._k_values = list(sources), sorted({config.k for config in estimates})
        values = np.empty((len(ratings), len(sources)), np.float32)
        for index, (channel, estimate) in enumerate(sources.items()):
            if channel.kind == "s_ui":
                values[:, index] = estimate.compute_term_at_ratings()
            elif channel.kind == "residual":
                np.subtract(ratings.data, estimate.predict_training_ratings(), out=values[:, index])
            else:
                values[:, index] = ratings.data
        self._by_item = PairsByItem(pairs)
        selector = build_item_selector(training, next(iter(estimates)))
        query_pairs = self._by_item.query_pairs
        self._means, has_neighbours = compute_pair_means(selector, query_pairs, ratings, values, self._k_values)
        self.has_neighbours = self._by_item.restore_order(has_neighbours)

    def get_means(self, config: ItemKnnConfig) -> list[Array]:
        """For each channel of `config`, the mean over each pair's neighbours."""
        channel_means = self._means[bisect_left(self._k_values, config.k)]
        indices = map(self._channels.index, _list_channels(config))
        return [self._by_item.restore_order(channel_means[index]) for index in indices]


def fit_holdout_omegas(training: TrainingSet, configs: list[ItemKnnConfig]) -> dict[ItemKnnConfig, float]:
    """The prediction is linear in omega, whose term is t_ui minus the neighbours' mean of t_uj.

    So omega is the least-squares slope of the validation errors on that term.
    """
    inner_training, validation = training.split_validation()
    if not len(validation):
        return dict.fromkeys(configs, 0.0)
    by_baseline = {config.baseline: config for config in configs}  # Runs that differ only in k share their estimate.
    baseline_estimates = {
        baseline: fit_baseline_estimate(inner_training, validation, config) for baseline, config in by_baseline.items()
    }
    estimates = {config: baseline_estimates[config.baseline] for config in configs}
    search, omegas = _SharedSearch(inner_training, validation, estimates), {}
    for config, estimate in estimates.items():
        mean_residuals, mean_terms = search.get_means(config)
        term = estimate.compute_term_at_pairs() - mean_terms
        omegas[config] = fit_slope(term, validation.data - estimate.model.biases.predict(validation) - mean_residuals)
    return omegas


def fit_predict_many(
    training: TrainingSet,
    pairs: CsrMatrix,
    configs: list[ItemKnnConfig],
    s_ui_provider: SUiProvider = compute_cached_s_ui,
) -> Iterator[FitPredictResult]:
    """`RatingModel.fit_predict_many`, with one search for all the `configs` that have the same neighbours."""
    configs_by_search: dict[object, list[ItemKnnConfig]] = {}
    for config in configs:
        configs_by_search.setdefault((config.search, config.prediction == "regression"), []).append(config)
    for group in configs_by_search.values():
        for batch in _split_by_memory(training, pairs, group):
            yield from _fit_predict_batch(training, pairs, batch, s_ui_provider)


def _split_by_memory(
    training: TrainingSet, pairs: CsrMatrix, configs: list[ItemKnnConfig]
) -> Iterator[list[ItemKnnConfig]]:
    """Splits `configs` into batches whose channels and means fit the scratch budget."""
    batch: list[ItemKnnConfig] = []
    channels: set[_Channel] = set()
    k_values: set[int] = set()
    budget_bytes = memory.get_scratch_budget(training.memory)
    for config in sorted(configs, key=lambda config: repr(_list_channels(config))):
        channels.update(_list_channels(config))
        k_values.add(config.k)
        size_bytes = 4 * len(channels) * (len(training.ratings) + len(k_values) * len(pairs))
        if batch and size_bytes > budget_bytes:
            yield batch
            batch, channels, k_values = [], {*_list_channels(config)}, {config.k}
        batch.append(config)
    yield batch


def _fit_predict_batch(
    training: TrainingSet, pairs: CsrMatrix, configs: list[ItemKnnConfig], s_ui_provider: SUiProvider
) -> Iterator[FitPredictResult]:
    estimates: dict[ItemKnnConfig, BaselineEstimate] = {}
    timings: dict[ItemKnnConfig, Timing] = {}
    first_by_baseline: dict[object, ItemKnnConfig] = {}  # Runs that differ only in k have the same baseline.
    for config in configs:
        first = first_by_baseline.setdefault((config.prediction, config.baseline, config.fallback), config)
        try:
            if first in estimates:
                estimates[config], timings[config] = estimates[first], timings[first]
            else:
                with measure_time() as timings[config]:
                    estimates[config] = fit_baseline_estimate(training, pairs, config, s_ui_provider)
        except UrsimError as error:
            yield FitPredictResult(config, error, Timing())
    if not estimates:
        return
    holdout_configs = [config for config in estimates if config.baseline.uses_holdout_omega]
    with measure_time() as holdout_timing:
        omegas = fit_holdout_omegas(training, holdout_configs) if holdout_configs else {}
    with measure_time() as search_timing:
        search = _SharedSearch(training, pairs, estimates)
    for config, estimate in estimates.items():
        with measure_time() as prediction_timing:
            means, *mean_s_ui = search.get_means(config)
            if config in omegas:
                estimate = estimate.with_omega(omegas[config])
                means -= np.float32(omegas[config]) * mean_s_ui[0]
            baseline = estimate.predict_query_pairs()
            prediction = combine_with_baseline(config.prediction, baseline, means, search.has_neighbours)
        timing = timings[config] | search_timing | prediction_timing
        yield FitPredictResult(config, prediction, timing | holdout_timing if config in omegas else timing)
