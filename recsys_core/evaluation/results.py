"""A finished run: its status, its row of settings and metrics, and its per-user statistics."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import takewhile
from typing import Any, Literal

import numpy as np

from recsys_core.config.run_config import RunConfig
from recsys_core.datasets.options import DataSettings
from recsys_core.errors import DivergedError, NotApplicableError, UrsimError
from recsys_core.evaluation.paper_methods import is_paper_method
from recsys_core.evaluation.plan import Run
from recsys_core.metrics.base import MetricResult, UserSums
from recsys_core.metrics.registry import METRICS
from recsys_core.storage.npz import Arrays

# The result columns of one fit: metrics, counts and diagnostics.
FitMetrics = dict[str, Any]
# A third of the users by activity, or of the items by popularity, with its index from the lowest; or the users
# who are cold (1) or warm (0).
Stratum = tuple[Literal["activity", "popularity", "cold"], int]
WARM_USERS: Stratum = "cold", 0

# These columns are summed over a run's fits. All others are averaged.
_COUNT_COLUMNS = ("test_ratings", "unseen_user", "unseen_item", "no_neighbours", "no_s_ui", "clipped")
# A fit's arrays with these prefixes have a row for each user, or for each jackknife group.
_USER_PREFIX, _GROUP_PREFIX = "user_", "group_"
USER_STRATA_KEY = f"{_USER_PREFIX}strata"
COLD_USERS_KEY = f"{_USER_PREFIX}is_cold"
# The date of the first test event, in the result columns of a fit on one of several windows.
WINDOW_START_KEY = "window_start"
_SETTING_NAMES_KEY = "setting_names"


class RunStatus(StrEnum):
    OK = "ok"
    # The run has metrics, but they do not measure the method.
    DIVERGED = "omega diverged"
    FAILED = "failed"
    # The model does not apply to the data or the task.
    SKIPPED = "skipped"


class ResultRow(dict[str, Any]):
    """Values by column: `model`, the run's settings, `data`, `status`, and then the metrics and diagnostics.

    Args:
        columns: The values.
        setting_names: The columns that are settings, whether built in or those of a user's model.
    """

    def __init__(self, columns: Mapping[str, Any] | None = None, setting_names: Iterable[str] = ()) -> None:
        super().__init__(columns or {})
        self.setting_names = tuple(setting_names)

    def __or__(self, columns: Mapping[str, Any]) -> ResultRow:  # type: ignore[override]
        return ResultRow({**self, **columns}, self.setting_names)

    def to_stored(self) -> dict[str, Any]:
        return {**self, _SETTING_NAMES_KEY: self.setting_names}

    @staticmethod
    def from_stored(stored: Mapping[str, Any]) -> ResultRow:
        """The inverse of `to_stored`. In the rows of earlier versions, the settings are the columns before `data`."""
        columns = dict(stored)
        names = columns.pop(_SETTING_NAMES_KEY, None)
        if not isinstance(names, list | tuple):
            names = [name for name in takewhile(lambda name: name != "data", columns) if name not in ("run", "model")]
        return ResultRow(columns, [name for name in map(str, names) if name in columns])


def serialize_user_sums(metric_name: str, result: MetricResult) -> Arrays:
    """The arrays of a fit's cache entry that `RunResult.get_user_sums` reads."""
    if result.user_sums is None:
        return {}
    counts, totals = result.user_sums
    key = (_GROUP_PREFIX if result.is_grouped else _USER_PREFIX) + metric_name
    return {f"{key}.counts": counts.astype(np.min_scalar_type(int(counts.max()))), f"{key}.totals": totals}


@dataclass
class RunResult:
    """The outcome of all the fits of `run`.

    Args:
        split_metrics: The result columns of each fit.
        user_sums: By split index, the arrays for statistics. It is empty unless they were requested.
        is_quoted: Whether `row` holds the published metrics of a model that is not run.
    """

    run: Run
    status: RunStatus = RunStatus.OK
    row: ResultRow = field(default_factory=ResultRow)
    error: UrsimError | None = None
    split_metrics: list[FitMetrics] = field(default_factory=list)
    user_sums: dict[int, Arrays] = field(default_factory=dict)
    is_quoted: bool = False

    def add_user_sums(self, split_index: int, arrays: Arrays) -> None:
        prefixes = _USER_PREFIX, _GROUP_PREFIX
        self.user_sums[split_index] = {key: array for key, array in arrays.items() if key.startswith(prefixes)}

    def align_users(self, user_indices: list[list[int]], user_count: int) -> None:
        """Renumbers the users of splits that were read from separate files.

        Args:
            user_indices: For each split, the common index of each of its users.
            user_count: The number of distinct users in all the splits.
        """
        for split_index, arrays in self.user_sums.items():
            for key, array in arrays.items():
                if key.startswith(_USER_PREFIX):
                    arrays[key] = np.zeros((user_count, *array.shape[1:]), array.dtype)
                    arrays[key][user_indices[split_index]] = array

    def get_user_sums(self, metric: str, stratum: Stratum | None = None) -> UserSums | None:
        """Returns arrays with shape (splits, users), or None if a split lacks `metric`. Only errors have thirds."""
        splits = [self.user_sums[split_index] for split_index in sorted(self.user_sums)]
        keys = _USER_PREFIX + metric, _GROUP_PREFIX + metric
        key = next((key for key in keys if all(f"{key}.counts" in arrays for arrays in splits)), None)
        if not splits or key is None:
            return None
        sums = np.array([[arrays[f"{key}.{name}"] for arrays in splits] for name in UserSums._fields], np.float64)
        match stratum:
            case ("popularity", index):
                sums = sums[..., [index]]
            case ("activity", index):
                sums[:, np.array([arrays[USER_STRATA_KEY] for arrays in splits]) != index] = 0
            case ("cold", index) if key.startswith(_USER_PREFIX):
                sums[:, np.array([arrays[COLD_USERS_KEY] for arrays in splits]) != index] = 0
        return UserSums(*sums.reshape(*sums.shape[:3], -1).sum(axis=3))

    @property
    def diverged(self) -> bool:
        return self.status is RunStatus.DIVERGED or isinstance(self.error, DivergedError)

    def finalize(self, data_label: str, split_metrics: list[FitMetrics], genome_edition: str | None = None) -> None:
        """Sets `status` and `row` from `error` and the result columns of each fit."""
        self.split_metrics = split_metrics
        if self.error:
            self.status = RunStatus.SKIPPED if isinstance(self.error, NotApplicableError) else RunStatus.FAILED
        elif any(metrics.get("omega_diverged") for metrics in split_metrics):
            self.status = RunStatus.DIVERGED
        self.row = row = build_identity_columns(self.run, data_label)
        row |= {"genome_edition": genome_edition} if genome_edition else {}
        row["status"] = self.status.value
        if self.error:
            row |= {"error": self.error.get_storable_message(), "rmse": None, "mae": None, "seconds": None}
            return
        row |= {"rmse": None, "mae": None} | _combine_fits(split_metrics, self.run.settings)
        row["splits"] = len(split_metrics)
        row["worse_than_mean"] = any(is_worse_than_mean(row, name) for name in METRICS)


def _combine_fits(split_metrics: list[FitMetrics], settings: RunConfig) -> FitMetrics:
    """Sums or averages each column, and adds the standard deviation of the primary and requested metrics."""
    columns: dict[str, list[Any]] = {}
    for metrics in split_metrics:
        for name, value in metrics.items():
            columns.setdefault(name, []).append(value)
    columns.pop("omega_diverged", None)
    window_starts = columns.pop(WINDOW_START_KEY, None)
    combined: FitMetrics = {
        name: sum(values) if name in _COUNT_COLUMNS else float(np.mean(values)) for name, values in columns.items()
    }
    combined.setdefault("seconds", None)
    for metric in [*(metric for metric in METRICS.values() if metric.is_primary), settings.requested_metric]:
        if metric and len(columns.get(metric.name, ())) > 1:
            combined[f"{metric.name}_sd"] = float(np.std(columns[metric.name], ddof=1))
        if metric and window_starts and len(columns.get(metric.name, ())) == len(window_starts):
            combined |= _summarise_windows(metric.name, columns[metric.name], settings.splitter.fold_count)
    if window_starts:
        combined["window_starts"] = window_starts[: settings.splitter.fold_count]
    return combined


def _summarise_windows(metric_name: str, values: list[float], window_count: int) -> FitMetrics:
    """Each window's mean over the repeats, and the 95% t interval of the mean across windows."""
    from scipy.special import stdtrit

    by_window = np.reshape(values, (-1, window_count)).mean(axis=0)
    half_width = stdtrit(window_count - 1, 0.975) * by_window.std(ddof=1) / np.sqrt(window_count)
    return {
        f"{metric_name}_low": float(by_window.mean() - half_width),
        f"{metric_name}_high": float(by_window.mean() + half_width),
        f"{metric_name}_by_window": by_window.tolist(),
    }


def build_identity_columns(run: Run, data_label: str) -> ResultRow:
    """The columns that are known before `run` is fitted."""
    model = run.settings.model
    settings = model.to_result_columns() | _build_protocol_columns(run.settings)
    for name, _ in run.predefined_splits[0] if run.predefined_splits else ():  # `data_label` identifies those files.
        settings.pop(name, None)
    row = ResultRow({"model": model.name, **settings, "data": data_label}, setting_names=settings)
    row["in_papers"] = is_paper_method(model)
    row["scored_on"] = "validation" if run.validation_folds else "test"
    if run.intervention:
        row["tampered"] = run.intervention.description
    return row


def is_worse_than_mean(row: ResultRow, metric: str) -> bool:
    """Whether predicting the training mean for every pair has a lower error, beyond rounding."""
    return f"{metric}_of_mean" in row and bool(row[metric] > row[f"{metric}_of_mean"] * (1 + 1e-5))


def _build_protocol_columns(settings: RunConfig) -> dict[str, Any]:
    """The seed, the split, the data settings that differ from their defaults, and the ranking settings."""
    splitter = settings.splitter
    columns: dict[str, Any] = {"seed": settings.seed}
    columns |= {"split": "given"} if settings.test else {"split": splitter.name, **splitter.get_params()}
    for name, declaration in DataSettings.model_fields.items():
        if name != "data_hash" and getattr(settings, name) != declaration.default:
            columns[name] = getattr(settings, name)
    if settings.top_n:
        columns |= {"top_n": settings.top_n, "popularity_weight": settings.popularity_weight or 0.0}
        columns |= {"include_seen": settings.include_seen} if settings.include_seen else {}
        columns |= {"ties": settings.ties} if settings.ties != "popularity" else {}
    return columns


def find_first_failure(results: list[RunResult]) -> UrsimError | None:
    """A skipped run counts as a failure only if every run has an error."""
    has_only_errors = all(result.error for result in results)
    return next((result.error for result in results if result.status is RunStatus.FAILED or has_only_errors), None)
