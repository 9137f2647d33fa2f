"""Tuning over ranges, by Optuna's tree-structured Parzen estimator.

The sampler is seeded and sees only validation metrics. So a repeated search proposes the same trials, finds them in
the cache, and resumes where it stopped.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from recsys_core.config import grid
from recsys_core.config.experiment_config import ExperimentConfig
from recsys_core.config.run_config import RunConfig
from recsys_core.errors import SettingsError, cite, suggest_name
from recsys_core.evaluation.plan import MAX_FIT_COUNT, list_all_fits
from recsys_core.evaluation.results import RunResult, RunStatus
from recsys_core.evaluation.runner import Runner
from recsys_core.parameters.fields import SearchBounds
from recsys_core.tuning.grid_search import build_validation_runs, compute_loss

# For a model that declares no search bounds, such as a plug-in, if it has this parameter.
_FALLBACK_BOUNDS = {"k": SearchBounds(5, 500)}
# The sampler draws this many trials at random before it uses any result.
_STARTUP_TRIAL_COUNT = 10


class SearchRange(NamedTuple):
    low: float
    high: float
    is_integer: bool

    @property
    def is_log(self) -> bool:
        return self.low > 0 and self.high >= 10 * self.low

    def suggest(self, trial: Any, name: str) -> float:
        """Asks an Optuna trial for a value of the parameter `name`. A float is rounded to four digits."""
        if self.is_integer:
            return int(trial.suggest_int(name, math.ceil(self.low), int(self.high), log=self.is_log))
        return float(f"{trial.suggest_float(name, self.low, self.high, log=self.is_log):.4g}")

    def is_near_bound(self, value: float) -> bool:
        """Whether `value` is within 5% of a bound, or beyond it. A lower bound of 0 is ignored."""
        scale = math.log if self.is_log and value > 0 else float
        position = (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))
        return position > 0.95 or (position < 0.05 and self.low != 0)


type SearchSpace = dict[str, SearchRange]


def build_search_spaces(
    config: ExperimentConfig, starts: list[RunConfig], ranges: Mapping[str, Any]
) -> dict[RunConfig, SearchSpace]:
    """Returns the ranges to search from each of `starts`.

    Args:
        config: A parameter that it sets is not searched by default.
        starts: The run that each search begins with.
        ranges: By parameter, (low, high) or "low..high". If it is empty, the parameters' declared bounds apply.
    """
    requested = {name.replace("-", "_"): _parse_bounds(name, value) for name, value in ranges.items()}
    known_names = [name for start in starts for name in start.model.get_params()]
    for name in requested.keys() - {*known_names}:
        raise SettingsError(f"No chosen model has the setting {name}. {suggest_name(name, known_names)}")
    spaces = {}
    for start in starts:
        declared = start.model.get_search_bounds() or _FALLBACK_BOUNDS
        bounds = requested or {name: declared[name] for name in declared if name not in config.specified_names}
        params = start.model.get_params()
        spaces[start] = {name: _build_range(start, name, bounds[name]) for name in bounds if name in params}
    if not any(spaces.values()):
        raise SettingsError(f"These settings leave nothing to search. Give a range, as in {cite('range', 'k=5..200')}.")
    return spaces


def _parse_bounds(name: str, value: Any) -> SearchBounds:
    try:
        low, high = map(float, value.split("..") if isinstance(value, str) else value)
    except TypeError, ValueError:
        low = high = 0.0
    if not -math.inf < low < high < math.inf:
        raise SettingsError(f"The range of {name} needs its lowest and then its highest value, as in 5..200.")
    return SearchBounds(low, high)


def _build_range(start: RunConfig, name: str, bounds: SearchBounds) -> SearchRange:
    """Raises `SettingsError` if either bound is an invalid value of the parameter `name`."""
    low, high = bounds.low, bounds.high
    is_integer = type(start.model.get_params()[name]) is not float and not (low % 1 or high % 1)
    for bound in (low, high):
        grid.replace_model_params(start, **{name: int(bound) if is_integer else bound})
    return SearchRange(low, high, is_integer)


def check_fit_count(spaces: Mapping[RunConfig, SearchSpace], trial_count: int, metric: str) -> None:
    """Rejects a search of more than `MAX_FIT_COUNT` fits. Each trial is fitted once for every validation split."""
    fit_count = sum(
        len(list_all_fits(build_validation_runs([start], metric=metric))) * (trial_count if space else 1)
        for start, space in spaces.items()
    )
    if fit_count > MAX_FIT_COUNT:
        raise SettingsError(
            f"A search with {cite('trials', trial_count)} takes {fit_count:,} fits; "
            f"the limit is {MAX_FIT_COUNT:,} fits. Use fewer trials, folds or models."
        )


def search_ranges(
    start: RunConfig, space: SearchSpace, trial_count: int, metric: str, runner: Runner
) -> list[RunResult]:
    """Returns the validation result of each distinct trial. The first is `start`, so the best is never worse."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(n_startup_trials=_STARTUP_TRIAL_COUNT, seed=start.seed % 2**32)
    study = optuna.create_study(sampler=sampler)
    results = runner.run(build_validation_runs([start], metric=metric))
    remaining_count = trial_count - 1 if space else 0
    # The startup trials depend on no result, so they run as one batch, which shares stages or fills a cluster.
    for batch_size in [min(remaining_count, _STARTUP_TRIAL_COUNT), *[1] * (remaining_count - _STARTUP_TRIAL_COUNT)]:
        trials = [study.ask() for _ in range(batch_size)]
        points = [{name: space[name].suggest(trial, name) for name in space} for trial in trials]
        runs = build_validation_runs([grid.replace_model_params(start, **point) for point in points], metric=metric)
        results |= runner.run([run for run in runs if run not in results])
        for trial, run in zip(trials, runs):
            is_ok = results[run].status is RunStatus.OK
            study.tell(trial, compute_loss(results[run].row, metric) if is_ok else math.inf)
    return list(results.values())
