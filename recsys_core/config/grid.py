"""Expands sweeps into distinct runs."""

import itertools
import math
from collections.abc import Iterable
from typing import Any

from recsys_core.config.run_config import RESERVED_NAMES, RunConfig, get_common_specs
from recsys_core.config.sweeps import Sweep
from recsys_core.errors import SettingsError
from recsys_core.models import registry

MAX_RUNS = 10_000

_DEFAULTS = RunConfig.model_construct()


def count_points(sweep: Sweep) -> int:
    return math.prod(len(values) for values in sweep.values())


def list_points(sweep: Sweep) -> list[dict[str, Any]]:
    return [dict(zip(sweep, values)) for values in itertools.product(*sweep.values())]


def check_size(run_count: int) -> None:
    if run_count > MAX_RUNS:
        raise SettingsError(f"This grid has {run_count:,} runs; the limit is {MAX_RUNS:,}. Shorten its lists.")


def expand_sweeps(sweeps: Iterable[Sweep]) -> list[RunConfig]:
    """Each distinct run, in order. Sweeping a setting that a model ignores adds no run."""
    sweeps = list(sweeps)
    check_size(sum(map(count_points, sweeps)))
    return list(dict.fromkeys(build_run_config(point) for sweep in sweeps for point in list_points(sweep)))


def build_common_config(params: dict[str, Any]) -> RunConfig:
    """A config with the settings in `params` that belong to no model, and the default model."""
    return _DEFAULTS.copy_with(**{name: value for name, value in params.items() if name in get_common_specs()})


def build_run_config(params: dict[str, Any]) -> RunConfig:
    """One run's config from validated values."""
    settings = build_common_config(params)
    return settings.copy_with(model=registry.build_model_config({**params, "seed": settings.seed}, RESERVED_NAMES))


def replace_model_params(settings: RunConfig, **changes: Any) -> RunConfig:
    """A copy of `settings` with `changes` applied to its model's parameters."""
    params = settings.model.to_keywords() | {"seed": settings.seed} | changes
    return settings.copy_with(model=registry.build_model_config(params, RESERVED_NAMES))
