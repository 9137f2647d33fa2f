"""Executing runs: from the cache where possible, and otherwise in this process or on a cluster."""

from collections.abc import Callable, Container, Generator, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from recsys_core.compute.messages import logger, track_progress
from recsys_core.errors import UrsimError
from recsys_core.evaluation.dataset_cache import DatasetCache
from recsys_core.evaluation.plan import Fit, Run, group_fits, list_all_fits
from recsys_core.evaluation.results import USER_STRATA_KEY, FitMetrics, ResultRow, RunResult, build_identity_columns
from recsys_core.storage.cache import CacheEntry
from recsys_core.storage.files import compute_digest
from recsys_core.storage.npz import Arrays

if TYPE_CHECKING:
    from recsys_core.data.dataset import Dataset
    from recsys_core.data.sparse import CsrMatrix
    from recsys_core.evaluation.cluster import DaskCluster
    from recsys_core.evaluation.evaluator import Evaluator, FitOutcome
    from recsys_core.evaluation.prepared_split import PreparedSplit

_STAGE = "result"
# Only `on_predictions` needs these arrays. Without it, they are cached only if they are small or were slow to compute.
_PREDICTION_KEYS = ("prediction", "low", "high", "fallbacks")
_MAX_CACHED_PREDICTIONS = 500_000
_SLOW_FIT_SECONDS = 60


class Runner:
    """Executes runs on the datasets of `dataset_cache`.

    Args:
        on_row: Called with each run's row as it finishes.
        on_predictions: Called with each fit on a test set, its dataset, that test set and its predictions.
    """

    def __init__(
        self,
        dataset_cache: DatasetCache,
        on_row: Callable[[ResultRow], None] = lambda row: None,
        on_predictions: Callable[[Fit, Dataset, CsrMatrix, Arrays], None] | None = None,
    ) -> None:
        self.dataset_cache, self._on_row, self.on_predictions = dataset_cache, on_row, on_predictions
        self._logged_errors: set[str] = set()

    @cached_property
    def _evaluator(self) -> Evaluator:
        from recsys_core.evaluation.evaluator import Evaluator

        return Evaluator(self.dataset_cache.stages)

    @cached_property
    def _cluster(self) -> DaskCluster:
        from recsys_core.evaluation.cluster import DaskCluster

        return DaskCluster(str(self.dataset_cache.settings.scheduler))

    def compute_cache_key(self, fit: Fit) -> str:
        return fit.compute_cache_key(self.dataset_cache.get_dataset(fit.settings).cache_key)

    def is_cached(self, fit: Fit) -> bool:
        return self._load_entry(fit, with_arrays=False) is not None

    def load_inputs(self, fit: Fit) -> tuple[Dataset, str]:
        """Returns the dataset of `fit`, and its cache key."""
        dataset = self.dataset_cache.get_dataset(fit.settings)
        self.dataset_cache.register_runs([fit.settings])
        return dataset.load(self.dataset_cache.get_timestamp_policy(fit.settings)), dataset.cache_key

    def prepare(self, fit: Fit) -> PreparedSplit:
        return self._evaluator.prepare(*self.load_inputs(fit), fit)

    def plan(self, runs: list[Run]) -> list[ResultRow]:
        """Returns a row for each run, with its counts of fits and its memory. It reads the data and fits nothing."""
        rows = []
        for run in runs:
            dataset, fits = self.dataset_cache.get_dataset(run.settings), run.list_fits()
            row = build_identity_columns(run, dataset.label)
            row |= {"fits": len(fits), "cached": sum(map(self.is_cached, fits))}
            row["memory"] = dataset.estimate_memory(run.settings)
            rows.append(row)
        return rows

    def run(self, runs: Iterable[Run], with_user_sums: Iterable[Run] = ()) -> dict[Run, RunResult]:
        """Returns each run's result. A failed run has its error there, and does not stop the others.

        Args:
            runs: The runs to execute.
            with_user_sums: Those whose results also get per-user statistics, for paired tests.
        """
        results = {run: RunResult(run) for run in runs}
        fits, runs_with_sums = list_all_fits(results), set(with_user_sums)
        self.dataset_cache.register_runs(run.settings for run in results)
        for run in results:
            _ = self.dataset_cache.get_dataset(run.settings).summary  # Raises on invalid data, before any fit.
        fit_metrics: dict[Run, dict[Fit, FitMetrics]] = {run: {} for run in results}
        fits_by_run = {run: run.list_fits() for run in results}
        with track_progress("runs" if len(fits) > 1 else "", len(fits)) as advance:
            for fit, outcome in self._iter_outcomes(fits, results if self.on_predictions else runs_with_sums):
                result, finished = results[fit.run], fit_metrics[fit.run]
                if isinstance(outcome, UrsimError):
                    result.error, finished[fit] = result.error or outcome, {}
                    self._log_details(outcome)
                    outcome.__traceback__ = None  # Its frames hold the failed fit's arrays.
                else:
                    finished[fit], arrays = outcome
                    if fit.run in runs_with_sums:
                        result.add_user_sums(fit.split_index, arrays)
                    if self.on_predictions and "prediction" in arrays and fit.validation_fold is None:
                        self.on_predictions(fit, self.load_inputs(fit)[0], self.prepare(fit).test, arrays)
                if len(finished) == len(fits_by_run[fit.run]):
                    dataset = self.dataset_cache.get_dataset(fit.settings)
                    split_metrics = [finished[run_fit] for run_fit in fits_by_run[fit.run]]
                    result.finalize(dataset.label, split_metrics, dataset.summary.genome_edition)
                    self._on_row(result.row)
                advance(1)
        return results

    def _iter_outcomes(self, fits: list[Fit], runs_with_arrays: Container[Run]) -> Iterator[FitOutcome]:
        missing = yield from self._iter_cached(fits, runs_with_arrays)
        if missing and self.dataset_cache.settings.scheduler:
            # External results are in local files, and need no fitting.
            remote_fits = [fit for fit in missing if fit.settings.model.is_trainable]
            yield from self._save_outcomes(self._cluster.run(group_fits(remote_fits), self.load_inputs))
            missing = [fit for fit in missing if not fit.settings.model.is_trainable]
        # The lock covers a batch's cached fits too, so that processes with the same plan agree on its name.
        full_batches = {fit: batch for batch in group_fits(fits) for fit in batch}
        for batch in group_fits(missing):
            lock_key = compute_digest(sorted(map(self.compute_cache_key, full_batches[batch[0]])))
            with self.dataset_cache.cache.lock_entry(_STAGE, lock_key):
                if still_missing := (yield from self._iter_cached(batch, runs_with_arrays)):
                    yield from self._save_outcomes(self._evaluator.run(*self.load_inputs(batch[0]), still_missing))

    def _iter_cached(self, fits: list[Fit], runs_with_arrays: Container[Run]) -> Generator[FitOutcome, None, list[Fit]]:
        """Yields the outcomes that the cache has, and returns the other fits."""
        missing = []
        for fit in fits:
            if entry := self._load_entry(fit, with_arrays=fit.run in runs_with_arrays):
                yield fit, entry
            else:
                missing.append(fit)
        return missing

    def _load_entry(self, fit: Fit, with_arrays: bool) -> CacheEntry | None:
        entry = self.dataset_cache.cache.load(_STAGE, self.compute_cache_key(fit), with_arrays)
        lacks_predictions = entry and USER_STRATA_KEY in entry[1] and "prediction" not in entry[1]
        return None if lacks_predictions and self.on_predictions else entry

    def _save_outcomes(self, outcomes: Iterator[FitOutcome]) -> Iterator[FitOutcome]:
        for fit, outcome in outcomes:
            if fit.is_cacheable and not isinstance(outcome, UrsimError):
                self._save_entry(fit, *outcome)
            yield fit, outcome

    def _save_entry(self, fit: Fit, metrics: FitMetrics, arrays: Arrays) -> None:
        is_small = len(arrays.get("prediction", ())) <= _MAX_CACHED_PREDICTIONS
        if not (self.on_predictions or is_small or metrics.get("seconds", 0) > _SLOW_FIT_SECONDS):
            arrays = {key: array for key, array in arrays.items() if key not in _PREDICTION_KEYS}
        self.dataset_cache.cache.save(_STAGE, self.compute_cache_key(fit), metrics, arrays)

    def _log_details(self, error: UrsimError) -> None:
        """Logs what a result row omits: a plug-in's traceback, or the unredacted message. Each is logged once."""
        lines = error.pop_traceback_lines() or ([str(error)] if error.redacted_message else [])
        if str(error) not in self._logged_errors:
            self._logged_errors.add(str(error))
            for line in lines:
                logger.warning(line)
