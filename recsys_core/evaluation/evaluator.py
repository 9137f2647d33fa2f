"""Fitting and scoring one batch of fits. The same code runs in this process and on a cluster's workers."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from recsys_core.compute import clock, memory
from recsys_core.config.run_config import RunConfig
from recsys_core.data.dataset import Dataset
from recsys_core.data.size import DataSize
from recsys_core.data.time_units import format_time
from recsys_core.errors import NotApplicableError, ResourceError, UrsimError, cite
from recsys_core.evaluation import scoring
from recsys_core.evaluation.plan import Fit, FitBatch
from recsys_core.evaluation.prepared_split import PreparedSplit, prepare_split
from recsys_core.evaluation.results import WINDOW_START_KEY
from recsys_core.models.base import FitPredictResult, RatingModel
from recsys_core.models.common.memory_estimate import check_run_memory
from recsys_core.models.config import Capability, ModelConfig
from recsys_core.models.protocols import SupportsFoldIn, SupportsUncertainty, predict_pairs
from recsys_core.storage.cache import CacheEntry
from recsys_core.storage.files import compute_digest
from recsys_core.storage.stages import StageCache, Timing, measure_time

FitOutcome = tuple[Fit, CacheEntry | UrsimError]


class Evaluator:
    """Keeps the latest split in memory, since batches on the same split are consecutive."""

    def __init__(self, stages: StageCache) -> None:
        self._stages = stages
        self._latest_split: dict[str, PreparedSplit] = {}

    def prepare(self, dataset: Dataset, data_key: str, fit: Fit) -> PreparedSplit:
        key = compute_digest(data_key, fit.get_split_key(), dataset.timestamps is None, dataset.row_numbers is None)
        if key not in self._latest_split:
            self._latest_split.clear()
            self._latest_split[key] = prepare_split(dataset, fit, self._stages.memory_limit)
        return self._latest_split[key]

    def run(self, dataset: Dataset, data_key: str, batch: FitBatch) -> Iterator[FitOutcome]:
        """Yields each fit's result or error as it is ready. `data_key` identifies `dataset`."""
        size = DataSize.from_data(dataset, dataset.test)
        pending_bytes: dict[Fit, float] = {}
        for fit in batch:
            try:
                pending_bytes[fit] = check_run_memory(size, [fit.settings.model], self._stages.memory_limit)
            except ResourceError as error:
                yield fit, error
        if not pending_bytes:
            return
        try:
            with self._stages.activate(), memory.reserve_bytes(max(pending_bytes.values())):
                split = self.prepare(dataset, data_key, batch[0])
                for fit, outcome in _evaluate_batch(split, list(pending_bytes)):
                    del pending_bytes[fit]
                    yield fit, outcome if isinstance(outcome, UrsimError) else _add_window_start(outcome, split, fit)
        except (UrsimError, MemoryError) as error:
            failure = error if isinstance(error, UrsimError) else ResourceError("The machine ran out of memory.")
            yield from ((fit, failure) for fit in pending_bytes)


def _add_window_start(entry: CacheEntry, split: PreparedSplit, fit: Fit) -> CacheEntry:
    pair_times = split.model_input.pair_times
    if pair_times is None or fit.validation_fold is not None or not fit.settings.splitter.has_ordered_folds:
        return entry
    return entry[0] | {WINDOW_START_KEY: format_time(pair_times.min())}, entry[1]


def _evaluate_batch(split: PreparedSplit, batch: FitBatch) -> Iterator[FitOutcome]:
    prediction_fits: dict[ModelConfig, list[Fit]] = {}
    model_fits: dict[ModelConfig, list[Fit]] = {}
    for fit in batch:
        if fit.settings.model.is_trainable:
            config = fit.settings.model.require_trainable()
            (model_fits if _requires_model(fit, split) else prediction_fits).setdefault(config, []).append(fit)
        else:
            from recsys_core.evaluation.external import evaluate_external_results

            yield from _iter_outcomes([fit], partial(evaluate_external_results, split))
    intervention = batch[0].run.intervention
    model_arguments = intervention.build_model_arguments(split.model_input.test) if intervention else {}
    for result in _iter_predictions(split, list(prediction_fits), model_arguments):
        yield from _iter_outcomes(prediction_fits[result.config], partial(_evaluate_prediction_result, split, result))
    for config, fits in model_fits.items():
        try:
            evaluation = _ModelEvaluation(split, config, max(fit.settings.top_n or 0 for fit in fits))
        except UrsimError as error:
            yield from ((fit, error) for fit in fits)
        else:
            yield from _iter_outcomes(fits, evaluation.evaluate)


def _iter_outcomes(fits: list[Fit], evaluate: Callable[[Fit], CacheEntry]) -> Iterator[FitOutcome]:
    for fit in fits:
        outcome: CacheEntry | UrsimError
        try:
            outcome = evaluate(fit)
        except UrsimError as error:
            outcome = error
        yield fit, outcome


def _requires_model(fit: Fit, split: PreparedSplit) -> bool:
    """Whether `fit` needs the fitted model, rather than just the predictions that `fit_predict_many` returns."""
    capabilities = fit.settings.model.capabilities
    return bool(
        fit.settings.top_n
        or fit.run.measures_throughput
        or split.fold_in
        or split.training.is_implicit
        or Capability.PREDICT not in capabilities
        or Capability.USE_PAIR_TIMES in capabilities
    )


def _iter_predictions(
    split: PreparedSplit, configs: list[ModelConfig], model_arguments: dict[str, Any]
) -> Iterator[FitPredictResult]:
    """`configs` share stages, so an error may belong to any of them. The unfinished ones are then retried singly."""
    if not configs:
        return
    model_class = configs[0].load_model_class()
    assert issubclass(model_class, RatingModel)
    pending, given = dict.fromkeys(configs), split.model_input
    try:
        for result in model_class.fit_predict_many(given.training, given.pairs, configs, **model_arguments):
            del pending[result.config]
            yield result
    except UrsimError as error:
        if len(configs) == 1:
            yield FitPredictResult(configs[0], error, Timing())
        else:
            for config in pending:
                yield from _iter_predictions(split, [config], model_arguments)


def _evaluate_prediction_result(split: PreparedSplit, result: FitPredictResult, fit: Fit) -> CacheEntry:
    if isinstance(result.outcome, UrsimError):
        raise result.outcome
    values, arrays = scoring.evaluate_predictions(split.model_input.restore_prediction(result.outcome), split, fit)
    return values | {"seconds": result.timing.seconds}, arrays


class _ModelEvaluation:
    """One fitted model, shared by fits that differ only in how it is scored. `max_top_n` is their largest cutoff."""

    def __init__(self, split: PreparedSplit, config: ModelConfig, max_top_n: int) -> None:
        self._split, self._config, self._max_top_n = split, config, max_top_n
        self._rankings: dict[tuple[Any, ...], tuple[scoring.RankingEvaluation, Timing]] = {}
        split.training.check_supported(config)
        predicts_ratings = Capability.PREDICT in config.capabilities and not split.training.is_implicit
        if not (predicts_ratings or max_top_n):
            raise NotApplicableError(
                f"{config.name} ranks items and predicts no ratings. Score it with {cite('top_n', 10)}."
            )
        if split.fold_in and Capability.SERVE_NEW_USERS not in config.capabilities:
            raise NotApplicableError(f"{config.name} cannot fold in new users, and this split tests only on those.")
        given = split.model_input
        with measure_time() as self._timing:
            self._model = config.load_model_class().fit(given.training, config)
            if split.fold_in:
                assert isinstance(self._model, SupportsFoldIn)
                self._model = self._model.fold_in_users(split.fold_in)
            start_time = clock.get_time()
            self._prediction = predict_pairs(self._model, given.pairs, given.pair_times) if predicts_ratings else None
            self._prediction_seconds = clock.get_time() - start_time
        self._rating_entries: dict[object, CacheEntry] = {}

    def evaluate(self, fit: Fit) -> CacheEntry:
        requested = fit.settings.requested_metric
        if requested not in self._rating_entries:
            self._rating_entries[requested] = self._evaluate_ratings(fit)
        values, arrays = self._rating_entries[requested]
        values = values | {"seconds": self._timing.seconds}
        if fit.run.measures_throughput:
            values["predictions_per_second"] = len(self._split.test) / self._prediction_seconds
        if not fit.settings.top_n:
            return values, arrays
        rankings, ranking_timing = self._get_rankings(fit.settings)
        if not self._prediction:
            values["seconds"] += ranking_timing.seconds
        ranking_values, ranking_arrays = rankings.evaluate(fit)
        return values | ranking_values, arrays | ranking_arrays

    def _evaluate_ratings(self, fit: Fit) -> CacheEntry:
        model, split, prediction = self._model, self._split, self._prediction
        if not prediction:
            return {}, {}
        given = split.model_input
        values, arrays = scoring.evaluate_predictions(given.restore_prediction(prediction), split, fit)
        if given.pair_times is not None and Capability.USE_PAIR_TIMES in self._config.capabilities:
            # Other models cannot use the test timestamps, so the row also has the errors without them.
            untimed_prediction = given.restore_prediction(predict_pairs(model, given.pairs))
            untimed_values, _ = scoring.evaluate_predictions(untimed_prediction, split, fit)
            values |= {f"{name}_without_times": untimed_values[name] for name in ("rmse", "mae")}
        if not isinstance(model, SupportsUncertainty) or model.rating_levels is None:
            return values, arrays
        probabilities = given.restore_order(model.predict_probabilities(given.pairs, prediction))
        data = scoring.build_probability_input(model.rating_levels, probabilities, split.test, split.training.user_ids)
        probability_values, probability_arrays = scoring.evaluate_metrics(data, fit)
        return values | probability_values, arrays | probability_arrays

    def _get_rankings(self, settings: RunConfig) -> tuple[scoring.RankingEvaluation, Timing]:
        key = settings.relevant, settings.popularity_weight, settings.ties
        if key not in self._rankings:
            ties = "popularity" if self._model.ranks_by_popularity else settings.ties
            settings = settings.copy_with(top_n=self._max_top_n, ties=ties)
            scorer = self._split.model_input.restore_scorer(self._model)
            with measure_time() as timing:
                rankings = scoring.RankingEvaluation(scorer, self._split, settings)
            self._rankings[key] = rankings, timing
        return self._rankings[key]
