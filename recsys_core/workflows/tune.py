"""Chooses settings on validation splits, and scores the best candidate once on the test set."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from recsys_core.config import grid
from recsys_core.config.experiment_config import ExperimentConfig
from recsys_core.errors import SettingsError, cite
from recsys_core.evaluation.dataset_cache import DatasetCache
from recsys_core.evaluation.runner import Runner
from recsys_core.metrics.registry import MetricSelector
from recsys_core.models import registry
from recsys_core.reporting import reports
from recsys_core.tuning import grid_search, range_search
from recsys_core.workflows.base import Workflow, WorkflowResult
from recsys_core.workflows.inputs import detect_feedback_type

_DEFAULT_TRIAL_COUNT = 30


def build_tuning_workflow(
    config: ExperimentConfig,
    dataset_cache: DatasetCache,
    sample_size: int | None = None,
    metric_name: str | None = None,
    trial_count: int | None = None,
    ranges: Mapping[str, Any] | None = None,
    output_path: Path | None = None,
) -> Workflow:
    """Plans a grid search or, if `trial_count` or `ranges` is set, a search over ranges.

    Args:
        config: The settings, whose sweeps form the grid.
        dataset_cache: The source of the datasets.
        sample_size: The number of grid points to sample. By default all are tried.
        metric_name: The metric to optimise. By default nDCG if the data is events or a model only ranks, else RMSE.
        trial_count: The number of trials of each range search.
        ranges: The bounds of each setting to search, as (low, high) or "low..high". By default the model's ranges.
        output_path: A file for the winning config, in addition to the run directory's.
    """
    for name, count in (("random", sample_size), ("trials", trial_count)):
        if count is not None and count < 1:
            raise SettingsError(f"{cite(name, count)} is invalid; expected at least 1.")
    config = replace(detect_feedback_type(config, dataset_cache), study=None)
    if config.has_events:
        config = config.with_defaults(model=registry.DEFAULT_RANKING_MODEL)
    is_ranking_only = config.has_ranking_only_run(grid_search.list_candidates(config, sample_size, "ndcg"))
    selector = MetricSelector.parse(metric_name or ("ndcg" if is_ranking_only else "rmse"))
    config, metric = config.with_metric(selector), selector.name
    candidates = grid_search.list_candidates(config, sample_size, metric)
    runs = grid_search.build_validation_runs(candidates, metric=metric)

    spaces = range_search.build_search_spaces(config, candidates, ranges or {}) if trial_count or ranges else {}
    trials_per_search = trial_count or _DEFAULT_TRIAL_COUNT
    grid.check_size(trials_per_search * len(spaces))
    range_search.check_fit_count(spaces, trials_per_search, metric)
    config = replace(config, searched_parameters=tuple(name for space in spaces.values() for name in space))

    def evaluate(runner: Runner) -> WorkflowResult:
        validation_results = [] if spaces else list(runner.run(runs).values())
        for candidate, space in spaces.items():
            validation_results += range_search.search_ranges(candidate, space, trials_per_search, metric, runner)
        tuning = grid_search.evaluate_best_candidate(validation_results, candidates[0].top_n, metric, runner)
        report = reports.build_tuning_report(tuning, metric, spaces)
        return WorkflowResult(report, [*tuning.candidates, tuning.test_result], tuning.test_result.run.settings)

    command = "tune" + (f" --random {sample_size}" if sample_size else "")
    command += f" --metric {selector.metric.reference}" if metric != "rmse" else ""
    command += f" --trials {trials_per_search}" if spaces else ""
    if ranges:
        bounds_by_name = {name: bounds for space in spaces.values() for name, bounds in space.items()}
        for name, bounds in bounds_by_name.items():
            command += f" --range {name}={bounds.low:g}..{bounds.high:g}"
    return Workflow(command, config, dataset_cache, runs, evaluate, output_path)
