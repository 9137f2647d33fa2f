"""Choosing among a grid of settings by their metric on the splitter's validation splits."""

import math
import random
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from recsys_core.config import grid
from recsys_core.config.experiment_config import ExperimentConfig
from recsys_core.config.run_config import RankingSettings, RunConfig
from recsys_core.config.sweeps import serialize_sweep
from recsys_core.config.yaml_file import dump_yaml
from recsys_core.datasets.options import DataSettings
from recsys_core.errors import ModelError, NotApplicableError, SettingsError, cite
from recsys_core.evaluation.plan import Run
from recsys_core.evaluation.results import RunResult, RunStatus, find_first_failure
from recsys_core.evaluation.runner import Runner
from recsys_core.metrics.registry import get_metric
from recsys_core.splitting.options import SplitSettings

_HEADER = "# Written by `ursim tune`.\n"
# Different grid points can be the same run, so a sample may take more draws than its size.
_MAX_DRAWS_PER_CANDIDATE = 20


@dataclass(frozen=True)
class TuningResult:
    candidates: list[RunResult]
    best_candidate: RunResult
    test_result: RunResult


def list_candidates(config: ExperimentConfig, sample_size: int | None, metric: str = "rmse") -> list[RunConfig]:
    """Returns every run of the grid, or a seeded sample of `sample_size` runs from a grid of any size."""
    config.check_single_test_set("Tuning")
    for name in ("top_n", "relevant") if get_metric(metric).requires_rankings else RankingSettings.model_fields:
        if len(set(config.list_values(name))) > 1:
            raise SettingsError(
                f"tune cannot choose {cite(name)} by {get_metric(metric).label}. "
                "Give it one value, or set its values side by side with `ursim compare --top-n`."
            )
    if sample_size is None:
        return config.expand_runs()
    grid.check_size(sample_size)
    sweeps = [config.values | entry for entry in config.models or [{}]]
    point_counts, rng = [grid.count_points(sweep) for sweep in sweeps], random.Random(config.settings.seed)
    if sum(point_counts) <= grid.MAX_RUNS:
        runs = config.expand_runs()
        return [runs[index] for index in sorted(rng.sample(range(len(runs)), min(sample_size, len(runs))))]
    candidates: dict[RunConfig, None] = {}
    for _ in range(_MAX_DRAWS_PER_CANDIDATE * sample_size):
        (sweep,) = rng.choices(sweeps, point_counts)
        candidate = grid.build_run_config({name: rng.choice(values) for name, values in sweep.items()})
        candidates[candidate.copy_with(requested_metric=config.requested_metric)] = None
        if len(candidates) == sample_size:
            break
    return list(candidates)


def build_validation_runs(
    candidates: list[RunConfig], split_count: int | None = None, metric: str = "rmse"
) -> list[Run]:
    """A run for each candidate, on `split_count` validation splits or by default on all of its splitter's."""
    if not get_metric(metric).requires_rankings:
        candidates = [settings.copy_with(top_n=None) for settings in candidates]
    return [
        Run(settings, validation_folds=split_count or settings.splitter.validation_split_count)
        for settings in candidates
    ]


def compute_loss(row: Mapping[str, Any], metric: str) -> float:
    """The value of `metric`, negated if higher is better. It is infinite if `row` has none."""
    return math.inf if row.get(metric) is None else -get_metric(metric).direction * float(row[metric])


def select_best_result(results: list[RunResult], metric: str) -> RunResult:
    finished = [result for result in results if result.status is RunStatus.OK]
    if not finished:
        diverged = ModelError(f"omega diverged in every candidate. Try {cite('omega', 'holdout')}.")
        raise find_first_failure(results) or diverged
    best = min(finished, key=lambda result: compute_loss(result.row, metric))
    if best.row.get(metric) is None:
        raise NotApplicableError(f"No candidate has a value of {metric} on this data. Choose another {cite('metric')}.")
    return best


def format_best_config(config: ExperimentConfig, best: RunConfig) -> str:
    """Returns YAML for `compare` and `train`: the data and split settings of `config`, and all of `best`'s model."""
    protocol = best.select_values(DataSettings, SplitSettings, RankingSettings)
    content = serialize_sweep({name: [value] for name, value in protocol.items() if name in config.specified_names})
    # As a model entry, the parameters do not apply to other models that are named beside this config.
    content["models"] = [serialize_sweep({name: [value] for name, value in best.model.to_keywords().items()})]
    return _HEADER + dump_yaml(content)


def evaluate_best_candidate(results: list[RunResult], top_n: int | None, metric: str, runner: Runner) -> TuningResult:
    """Scores the best of the validation `results` on the test set, with `top_n`. No other candidate is tested."""
    best = select_best_result(results, metric)
    test_run = Run(best.run.settings.copy_with(top_n=top_n))
    return TuningResult(results, best, runner.run([test_run])[test_run])
