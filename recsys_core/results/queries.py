"""Filters and sorts result rows."""

import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

from recsys_core.errors import SettingsError, cite, quote_value, suggest_name
from recsys_core.evaluation.results import ResultRow, RunStatus
from recsys_core.metrics.registry import MetricSelector
from recsys_core.models import registry
from recsys_core.reporting.labels import format_setting

_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "!=": operator.ne,
    "==": operator.eq,
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}


def _resolve_column(name: str, rows: list[ResultRow]) -> str:
    column_names = {key for row in rows for key in row}
    name = name.strip() if name.strip() in column_names else name.strip().lower().replace("-", "_")
    if rows and name not in column_names:
        raise SettingsError(f"No row has a column {quote_value(name)}. {suggest_name(name, column_names)}")
    return name


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _matches_condition(row: ResultRow, name: str, symbol: str, operand: str) -> bool:
    value = row.get(name)
    if _is_number(value):
        try:
            return _OPERATORS[symbol](value, float(operand))
        except ValueError:
            return symbol == "!="
    if value is None and symbol not in ("=", "==", "!="):
        return False
    operand = {"true": "yes", "false": "no"}.get(operand, operand)
    return _OPERATORS[symbol](format_setting(row, name).lower().removesuffix(" (synthetic data)"), operand)


def _has_sort_value(row: ResultRow, name: str) -> bool:
    is_metric = _is_number(row.get(name)) and name not in row.setting_names
    return row.get(name) is not None and not (is_metric and row["status"] == RunStatus.DIVERGED)


def sort_by_metric(rows: list[ResultRow], metric: MetricSelector) -> list[ResultRow]:
    """Returns the rows that have `metric`, best first."""
    rows = [row for row in rows if row.get(metric.name) is not None and metric.top_n in (None, row.get("top_n"))]
    return select_rows(rows, [], [f"-{metric.name}" if metric.metric.higher_is_better else metric.name])


def select_rows(rows: list[ResultRow], conditions: Sequence[str], sort_keys: Sequence[str]) -> list[ResultRow]:
    """Returns the rows that satisfy every condition, sorted.

    Args:
        rows: The rows to filter.
        conditions: Each is a column, an operator and a value, such as "k>=20".
        sort_keys: Column names, with a leading "-" for descending order. Rows that lack the column go last, as do
            diverged rows if the column is a metric.
    """
    selected = rows
    for condition in conditions:
        match = re.fullmatch(rf"([\w\s.-]+)({'|'.join(_OPERATORS)})(.+)", condition)
        if not match:
            raise SettingsError(
                f"{cite('where', quote_value(condition))}: write a column, an operator and a value, as in 'k>=20'."
            )
        name = _resolve_column(match[1], rows)
        operand = match[3].strip().lower()
        if name == "model" and match[2] in ("=", "==") and operand in registry.MODELS and operand.endswith("-sui"):
            selected = [row for row in selected if row.get("profile", "none") != "none"]
            operand = operand.removesuffix("-sui")
        selected = [row for row in selected if _matches_condition(row, name, match[2], operand)]
    for key in reversed(sort_keys):
        name = _resolve_column(key.lstrip("-"), rows)
        sortable = [row for row in selected if _has_sort_value(row, name)]
        sortable.sort(
            key=lambda row: (0, row[name]) if _is_number(row[name]) else (1, str(row[name])),
            reverse=key.startswith("-"),
        )
        selected = sortable + [row for row in selected if not _has_sort_value(row, name)]
    return selected
