"""Plots of metrics against a setting, and of residuals against s_ui."""

import math
from collections import Counter
from typing import Any

import numpy as np

from recsys_core.config.study import PlotSpec
from recsys_core.errors import format_count
from recsys_core.evaluation.results import ResultRow, RunStatus
from recsys_core.models import registry
from recsys_core.reporting.document import Figure
from recsys_core.reporting.labels import describe_run, find_varying_settings, format_metric_label, format_setting
from recsys_core.reporting.plots.canvas import BLUE, COLOURS, GREEN, RED, create_canvas, render_figure
from recsys_core.reporting.protocol import describe_data

# Markers distinguish the lines in greyscale.
_MARKERS = "os^Dv<P*"
_MIN_POINTS_PER_LINE = 20
_AXIS_LABELS = {
    "test_size": "Test fraction",
    "seconds": "Time [s]",
    "predictions_per_second": "Million predictions per second",
}


def _compute_canvas_size(row_count: int, column_count: int, legend_height: float = 0.0) -> tuple[float, float]:
    return 7.0 if column_count > 1 else 5.6, (2.6 if column_count < 3 else 2.0) * row_count + 0.4 + legend_height


def _compute_standard_error(row: ResultRow, name: str) -> float:
    return float(row.get(f"{name}_sd", 0) / row.get("splits", 1) ** 0.5)


def _describe_lines(rows: list[ResultRow], plotted_rows: list[ResultRow], plot: PlotSpec) -> str:
    sentences = []
    if any(_compute_standard_error(row, y) for row in plotted_rows for y in plot.y):
        sentences.append("A bar reaches one standard error of the mean over the splits to each side.")
    for status, count in Counter(row["status"] for row in rows if row["status"] != RunStatus.OK).items():
        sentences.append(f"Not shown: {format_count(count, 'run')} marked {status}.")
    return " ".join(sentences)


def _label_panel(row: ResultRow, plot: PlotSpec) -> str:
    return ", ".join(
        registry.get_model_label(row[name]) if name == "model" else f"{name} = {format_setting(row, name)}"
        for name in plot.panels
    )


def _label_series(row: ResultRow, plot: PlotSpec, setting_names: list[str]) -> str:
    label = describe_run(row, setting_names)
    if "model" not in plot.panels:
        return label
    return label.removeprefix(registry.get_model_label(row["model"])).strip() or "no s_ui"


def _draw_series(axes: Any, xs: list[float], rows: list[ResultRow], y: str, index: int, is_connected: bool) -> Any:
    """Draws the column `y` of `rows` at `xs`, in the style of series `index`. Returns its legend handle."""
    points = sorted((x, row[y], _compute_standard_error(row, y)) for x, row in zip(xs, rows))
    x_values, y_values, errors = np.array(points).T
    return axes.errorbar(
        x_values,
        y_values / (1e6 if y == "predictions_per_second" else 1),
        errors if errors.any() else None,
        color=COLOURS[index % len(COLOURS)],
        marker=_MARKERS[index % len(_MARKERS)],
        markersize=3.5 if is_connected else 7,
        linestyle="-" if is_connected else "none",
        linewidth=1.1,
        elinewidth=0.6,
    )


def plot_lines(name: str, title: str, all_rows: list[ResultRow], plot: PlotSpec) -> Figure | None:
    """A line for each combination of the other settings, or unconnected points if `plot.x` is not numeric."""
    rows = [row for row in all_rows if row["status"] == RunStatus.OK and plot.x in row]
    if not rows:
        return None
    setting_names = [name for name in find_varying_settings(rows) if name not in (plot.x, *plot.panels)]
    rows = [row | {plot.x: format_setting(row, plot.x)} if isinstance(row[plot.x], list) else row for row in rows]
    ticks = list(dict.fromkeys(row[plot.x] for row in rows))
    is_numeric = all(isinstance(tick, int | float) and not isinstance(tick, bool) for tick in ticks)
    if all(tick is None or isinstance(tick, int | float) for tick in ticks):
        ticks.sort(key=lambda tick: np.inf if tick is None else tick)
    is_connected = is_numeric or plot.x == "model_size"
    series: dict[tuple[str, str], list[ResultRow]] = {}
    for row in rows:
        series.setdefault((_label_panel(row, plot), _label_series(row, plot, setting_names)), []).append(row)
    panel_labels = list(dict.fromkeys(label for label, _ in series))
    series_labels = list(dict.fromkeys(label for _, label in series))
    subplots = [(y, panel_label) for y in plot.y for panel_label in panel_labels]
    column_count = min(2, len(subplots))
    row_count = math.ceil(len(subplots) / column_count)
    legend_height = 0.17 * math.ceil(len(series_labels) / 2) if len(series_labels) > 1 else 0
    size = _compute_canvas_size(row_count, column_count, legend_height)
    with create_canvas(size, row_count, column_count) as (canvas, grid):
        handles = {}
        for axes, (y, panel_label) in zip(grid.flat, subplots):
            for index, label in enumerate(series_labels):
                if series_rows := [row for row in series.get((panel_label, label), ()) if row.get(y) is not None]:
                    xs = [row[plot.x] if is_numeric else ticks.index(row[plot.x]) for row in series_rows]
                    handles[label] = _draw_series(axes, xs, series_rows, y, index, is_connected)
            if not is_numeric:
                axes.set_xticks(range(len(ticks)), [format_setting({plot.x: tick}, plot.x) for tick in ticks])
                axes.set_xlim(-0.5, len(ticks) - 0.5)
            x_label = _AXIS_LABELS.get(plot.x, plot.x.replace("_", " "))
            axes.set(xlabel=x_label, ylabel=_AXIS_LABELS.get(y) or format_metric_label(y), title=panel_label)
        for axes in grid.flat[len(subplots) :]:
            axes.set_visible(False)
        if len(series_labels) > 1:
            canvas.legend(list(handles.values()), list(handles), loc="outside lower center", ncols=2)
        return render_figure(canvas, name, title, describe_data(rows), _describe_lines(all_rows, rows, plot))


def plot_scatter(name: str, title: str, points: list[dict[str, Any]], data_label: str) -> Figure | None:
    """Training pairs above test pairs, since a training pair's own rating is in the profile."""
    if not points:
        return None
    user_count = len(points) // 2
    with create_canvas(_compute_canvas_size(2, user_count), 2, user_count, sharex="col", sharey=True) as (canvas, grid):
        for axes, user_points in zip(grid.flat, points):
            s_values, residuals = user_points["s"].astype(float), user_points["residual"].astype(float)
            colour = BLUE if user_points["side"] == "training" else GREEN
            axes.scatter(s_values, residuals, s=5, alpha=0.5, linewidths=0, color=colour)
            caption = f"User {user_points['label']}, {format_count(len(s_values), 'rating')}"
            if len(s_values) >= _MIN_POINTS_PER_LINE and s_values.std() > 1e-6:
                slope, intercept = np.polyfit(s_values, residuals, 1)
                ends = np.array([s_values.min(), s_values.max()])
                axes.plot(ends, slope * ends + intercept, color=RED, linewidth=1.4)
                caption += f"\nslope {slope:.2f}"
            axes.set_title(caption)
        for axes, side in zip(grid[:, 0], ("Training", "Test")):
            axes.set_ylabel(f"{side} pairs: $r - b_{{ui}}$", parse_math=True)
        for axes in grid[1]:
            axes.set_xlabel("$s_{ui}$", parse_math=True)
            axes.locator_params("x", nbins=3)
        note = (
            "The users are a seeded draw from those with the most test ratings, and a line needs "
            f"{_MIN_POINTS_PER_LINE} points. Each training rating is itself in the profile, which steepens the "
            "training lines. The profile command gives the slopes over all users."
        )
        return render_figure(canvas, name, title, data_label, note)
