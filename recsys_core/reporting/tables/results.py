"""Result rows as a table, with a line for each run and a column for each metric."""

from typing import Any

from recsys_core.config.study import StudyExperiment
from recsys_core.config.sweeps import Sweep
from recsys_core.evaluation.comparisons import has_many_cold_users
from recsys_core.evaluation.results import ResultRow, RunStatus
from recsys_core.metrics.registry import find_metric, get_metric
from recsys_core.models import registry
from recsys_core.reporting.document import ReportTable
from recsys_core.reporting.labels import (
    ALWAYS_SHOWN_SETTINGS,
    find_varying_settings,
    format_metric_label,
    format_model_label,
    format_setting,
    format_value,
    rank_comparable_rows,
)
from recsys_core.reporting.tables.notes import build_notes, describe_anomalies

# The ranking metrics that every table has. It also has the metric that its best row is chosen by.
_RANKING_COLUMNS = ("precision", "recall", "ndcg", "hit_rate", "coverage")
# The terminal drops these columns first, then the constant settings, then the secondary metrics.
_OPTIONAL_METRICS: tuple[str, ...] = ("mae_sd", "rmse_sd", "ndcg_sd", "interval_coverage", "hit_rate", "precision")
_OPTIONAL_METRICS += ("rmse_cold", "ndcg_cold")
_SECONDARY_METRICS = ("coverage", "seconds", "mae", "recall", "rmse_warm", "ndcg_warm", "ndcg_repeat", "ndcg_new")


def _format_seconds(row: ResultRow) -> str:
    seconds = row.get("seconds")
    return "-" if seconds is None else f"{seconds:,.{2 if seconds >= 0.1 else 3}f}"


def _format_errors(row: ResultRow, reference: ResultRow | None) -> list[str]:
    if row.get("rmse") is None:
        return [row["status"] if row["status"] != RunStatus.OK else "-", "-", _format_seconds(row)]
    cells = [f"{row['rmse']:.4f}", "-" if row["mae"] is None else f"{row['mae']:.4f}", _format_seconds(row)]
    if reference and reference is not row and all(side[name] for side in (row, reference) for name in ("rmse", "mae")):
        for index, name in enumerate(("rmse", "mae")):
            cells[index] += f" ({100 * (row[name] / reference[name] - 1):+z.2f}%)"
        if row["seconds"] and reference["seconds"]:
            cells[2] += f" (x{row['seconds'] / reference['seconds']:,.1f})"
    return cells


def find_reference(
    row: ResultRow, rows: list[ResultRow], reference_settings: Sweep | None, names: list[str]
) -> ResultRow | None:
    """The first of `rows` that has `reference_settings`, and equals `row` in its model and the rest of `names`."""
    if not reference_settings:
        return None
    shared_names = [name for name in ("model", *names) if name not in reference_settings and name in row]
    for other in rows:
        is_reference = all(other.get(name) in values for name, values in reference_settings.items())
        if is_reference and all(other[name] == row[name] for name in shared_names if name in other):
            return other
    return None


def _list_extra_columns(rows: list[ResultRow], metric: str | None = None) -> dict[str, tuple[str, str]]:
    """The label and format specification of each column of `rows` other than RMSE, MAE and time."""
    cutoffs = {row["top_n"] for row in rows if row.get("top_n")}
    cutoff = cutoffs.pop() if len(cutoffs) == 1 else "N"
    columns = {
        "rmse_sd": ("RMSE sd", ".4f"),
        "mae_sd": ("MAE sd", ".4f"),
        **{name: (format_metric_label(name, cutoff), ".4f") for name in _RANKING_COLUMNS},
        "ndcg_sd": ("nDCG sd", ".4f"),
    }
    if any(map(has_many_cold_users, rows)):
        columns |= {"rmse_warm": ("RMSE, warm", ".4f"), "rmse_cold": ("RMSE, cold", ".4f")}
        columns |= {"ndcg_warm": ("nDCG, warm", ".4f"), "ndcg_cold": ("nDCG, cold", ".4f")}
    columns |= {
        "ndcg_repeat": ("nDCG, repeats", ".4f"),
        "ndcg_new": ("nDCG, new", ".4f"),
        "interval_coverage": ("Within 90% interval", ".1%"),
        "mae_of_median": ("MAE of median", ".4f"),
        "log_loss": ("Log loss", ".4f"),
        "predictions_per_second": ("Predictions/s", ",.0f"),
    }
    if metric and metric not in ("rmse", "mae"):
        columns.setdefault(metric, (format_metric_label(metric, cutoff), ".4f"))
    return {name: column for name, column in columns.items() if any(name in row for row in rows)}


def choose_default_metric(rows: list[ResultRow]) -> str:
    """nDCG if any of `rows` has no rating errors, and otherwise RMSE."""
    only_ranks = any("ndcg" in row and row.get("rmse") is None for row in rows)
    return "ndcg" if only_ranks else "rmse"


def _list_shown_settings(rows: list[ResultRow], leading_settings: tuple[str, ...]) -> list[str]:
    names = [*leading_settings, *ALWAYS_SHOWN_SETTINGS]
    names = [name for name in names if any(row.get(name, "none") != "none" for row in rows)]
    weight = ["popularity_weight"] if any(row.get("popularity_weight") for row in rows) else []
    return list(dict.fromkeys(names + find_varying_settings(rows) + weight))


def group_lines(
    rows: list[ResultRow], names: list[str], across: str | None
) -> dict[tuple[str, ...], dict[Any, ResultRow]]:
    """Under each line's model and settings, its row for each value of `across`."""
    # Among models that are all outside the papers, the remark would be on every line.
    has_paper_models = any(row.get("in_papers", True) and row["model"] in registry.MODELS for row in rows)
    lines: dict[tuple[str, ...], dict[Any, ResultRow]] = {}
    for row in rows:
        is_additional = has_paper_models and not row.get("in_papers", True) and row["model"] in registry.MODELS
        label = format_model_label(row) + (" (not from the papers)" if is_additional else "")
        key, group = (label, *(format_setting(row, name) for name in names)), row.get(across) if across else None
        while group in lines.get(key, {}):  # The same run, made twice.
            key += ("",)
        lines.setdefault(key, {})[group] = row
    return lines


def get_metric_labels(rows: list[ResultRow], metric: str, with_extras: bool) -> dict[str, str]:
    has_errors = any(row.get("rmse") is not None for row in rows) or not get_metric(metric).requires_rankings
    labels = {"rmse": "RMSE", "mae": "MAE"} if has_errors else {}
    extras = {name: label for name, (label, _) in _list_extra_columns(rows, metric).items()} if with_extras else {}
    return labels | {"seconds": "Time [s]"} | extras


def build_headings(rows: list[ResultRow], labels: dict[str, str], across: str | None) -> dict[tuple[Any, str], str]:
    """The heading of each metric column, by the value of the setting `across` (or None) and the metric."""
    groups = dict.fromkeys(row.get(across) for row in rows) if across else [None]
    return {
        (group, metric): f"{format_value(group).upper()} {label}" if across else label
        for group in groups
        for metric, label in labels.items()
    }


def format_metrics(row: ResultRow, reference: ResultRow | None) -> dict[str, str]:
    texts = dict(zip(("rmse", "mae", "seconds"), _format_errors(row, reference)))
    texts = {name: f"{value:.4f}" for name, value in row.items() if find_metric(name) and value is not None} | texts
    extras = {name: format(row[name], spec) for name, (_, spec) in _list_extra_columns([row]).items()}
    return texts | extras


def list_optional_columns(
    headings: dict[tuple[Any, str], str], constant_names: list[str], metric: str
) -> list[list[str]]:
    """The groups of columns that the terminal may drop, in order. The columns of `metric` are never among them."""

    def list_headings(names: tuple[str, ...]) -> list[list[str]]:
        return [[text for (_, key), text in headings.items() if key == name] for name in names if name != metric]

    constant_groups = [[name] for name in reversed(constant_names)]
    return [*list_headings(_OPTIONAL_METRICS), *constant_groups, *list_headings(_SECONDARY_METRICS)]


def build_results_table(
    name: str,
    title: str,
    rows: list[ResultRow],
    experiment: StudyExperiment | None = None,
    leading_settings: tuple[str, ...] = (),
    metric: str | None = None,
) -> ReportTable:
    """A table of `rows`, saved under `name`.

    Args:
        experiment: Supplies the column groups, and the reference row for percentages.
        leading_settings: Settings to show first, even if they do not vary.
        metric: Decides the best row. Default: see `choose_default_metric`.
    """
    varying_names, metric = find_varying_settings(rows), metric or choose_default_metric(rows)
    # Each value of this setting is a group of columns.
    across = experiment.across if experiment and experiment.across in varying_names else None
    names = [name for name in _list_shown_settings(rows, leading_settings) if name != across]
    labels = get_metric_labels(rows, metric, with_extras=not across)
    headings = build_headings(rows, labels, across)
    marked_metrics = [
        entry.name for entry in map(find_metric, labels) if entry and (entry.is_primary or entry.name == metric)
    ]
    rankings = {name: rank_comparable_rows(rows, name) for name in marked_metrics}
    best_by_metric = {column_metric: ranked[0] for column_metric, ranked in rankings.items() if len(ranked) > 1}
    body, best, best_row = [], set(), None
    for line_index, (key, by_group) in enumerate(group_lines(rows, names, across).items()):
        cells, texts = list(key[: len(names) + 1]), {}
        for group, row in by_group.items():
            reference = find_reference(row, rows, experiment.reference, varying_names) if experiment else None
            texts[group] = format_metrics(row, reference)
        for group, column_metric in headings:
            if column_metric in best_by_metric and by_group.get(group) is best_by_metric[column_metric]:
                best.add((line_index, len(cells)))
                best_row = (line_index, labels[column_metric]) if column_metric == metric else best_row
            cells.append(texts.get(group, {}).get(column_metric, "-"))
        body.append([*cells, describe_anomalies(by_group, has_errors="rmse" in labels)])
    constant_names = [name for name in names if name not in (*varying_names, *leading_settings)]
    header, notes = ["Model", *names, *headings.values(), "Note"], build_notes(rows, names)
    table = ReportTable(
        name,
        title,
        header,
        body,
        notes,
        [*rows],
        best=frozenset(best),
        best_row=best_row,
        optional_columns=list_optional_columns(headings, constant_names, metric),
        setting_columns=names,
    )
    return table.drop_empty_columns()
