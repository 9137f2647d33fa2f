"""Labels for runs, from the settings in which their result rows differ."""

from typing import Any

from recsys_core.config.run_config import RankingSettings
from recsys_core.datasets.options import DataSettings
from recsys_core.evaluation.results import ResultRow, RunStatus
from recsys_core.metrics.registry import get_metric
from recsys_core.models import registry
from recsys_core.parameters.fields import list_field_names
from recsys_core.splitting.options import SplitSettings

ALWAYS_SHOWN_SETTINGS = ("profile", "measure", "omega", "similarity", "k")
_DESCRIPTIVE_COLUMNS = ("data", "tampered", "scored_on", "code")
_DATA_SETTINGS = tuple(DataSettings.model_fields)
# Rows that differ in one of these are not comparable.
_PROTOCOL_COLUMNS = (*_DESCRIPTIVE_COLUMNS, *list_field_names(DataSettings, SplitSettings, ("top_n", "relevant")))
# These are compared across all rows, since no model's name implies their values. Others are compared within a model.
_CROSS_MODEL_SETTINGS = (
    *_DESCRIPTIVE_COLUMNS,
    *list_field_names(DataSettings, SplitSettings, RankingSettings, ("norm",)),
)


def format_value(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list | tuple):
        return " ".join(map(format_value, value))
    return "-" if value is None else f"{value:.10g}" if isinstance(value, float) else str(value)


def format_metric_label(metric: str, top_n: object = None) -> str:
    return get_metric(metric).format_label(top_n)


def format_setting(row: dict[str, Any], name: str) -> str:
    return "all" if name == "model_size" and row.get(name, 0) is None else format_value(row.get(name))


def format_model_label(row: ResultRow) -> str:
    label = registry.get_model_label(row["model"])
    label += " + s_ui" if "omega" in row and row["model"] in registry.MODELS else ""
    return f"tuned {label}" if row.get("tuned") else label


def find_varying_settings(rows: list[ResultRow]) -> list[str]:
    """The settings whose values differ between `rows`."""
    row_names = [name for row in rows for name in (*row.setting_names, *row.keys() & _DESCRIPTIVE_COLUMNS)]
    names = list(dict.fromkeys(row_names))
    names.sort(key=lambda name: _DESCRIPTIVE_COLUMNS.index(name) if name in _DESCRIPTIVE_COLUMNS else -1)
    defaults = {name: field.default for name, field in DataSettings.model_fields.items()}

    def is_varying(name: str) -> bool:
        values_by_model: dict[str, set[str]] = {}
        for row in rows:
            if name in row or name in ("tampered", *_DATA_SETTINGS):
                model = "" if name in _CROSS_MODEL_SETTINGS else row["model"]
                values_by_model.setdefault(model, set()).add(format_value(row.get(name, defaults.get(name))))
        return any(len(values) > 1 for values in values_by_model.values())

    varying_names = [name for name in names if is_varying(name)]
    implied_by = {"baseline_epochs": "optimizer", "dataset": "data", "ratings": "data", "events": "data"}
    return [name for name in varying_names if implied_by.get(name) not in varying_names]


def describe_run(row: ResultRow, names: list[str]) -> str:
    """The model's label, with the values of the settings in `names`."""
    settings = [
        format_setting(row, name)
        if name in ("profile", "measure", "optimizer", "similarity", "prediction")
        else f"{name} = {format_setting(row, name)}"
        for name in names
        if name in row and (name, row[name]) not in (("profile", "none"), ("model_size", None))
    ]
    return format_model_label(row) + (f" ({', '.join(settings)})" if settings else "")


def rank_comparable_rows(rows: list[ResultRow], metric: str) -> list[ResultRow]:
    """The rows that have `metric`, best first. Empty if their data, split or seed differ."""
    if set(find_varying_settings(rows)) & set(_PROTOCOL_COLUMNS):
        return []
    scored = [row for row in rows if row["status"] == RunStatus.OK and row.get(metric) is not None]
    return sorted(scored, key=lambda row: row[metric], reverse=get_metric(metric).higher_is_better)
