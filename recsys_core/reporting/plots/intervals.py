"""Plots of published against measured values, and of gains with their intervals."""

from textwrap import fill, shorten
from typing import Any, NamedTuple

from recsys_core.config.study import Study
from recsys_core.errors import format_count
from recsys_core.evaluation.statistics import TOO_SMALL, EffectEstimate
from recsys_core.io.writers.escaping import replace_control_characters
from recsys_core.reporting.document import Figure
from recsys_core.reporting.labels import format_metric_label
from recsys_core.reporting.plots.canvas import BLUE, GREEN, GREY, RED, create_canvas, render_figure
from recsys_core.reporting.tables.published import describe_approximation, label_models
from recsys_core.reporting.tables.verdicts import label_compared_runs
from recsys_core.studies.claims import ClaimResult
from recsys_core.studies.published import PublishedComparison

_ROW_HEIGHT = 0.17  # In inches.
_MAX_LABEL_LENGTH = 70
# A plot with more rows is unreadable. The table of comparisons has every row.
_MAX_ROWS = 90
# Each verdict has a distinct marker, for greyscale printing.
_STYLES = {
    "holds": (GREEN, "o"),
    TOO_SMALL: (BLUE, "s"),
    "unclear": (GREY, "D"),
    "does not hold": (RED, "X"),
    "control": ("black", "^"),
}


class EffectGroup(NamedTuple):
    heading: str
    effects: list[tuple[str, EffectEstimate]]
    # The effects of control experiments are drawn without a verdict.
    are_controls: bool = False


def _shorten_label(text: str) -> str:
    return shorten(replace_control_characters(text).replace(" = ", "="), _MAX_LABEL_LENGTH, placeholder=" ...")


def plot_published_comparisons(comparisons: list[PublishedComparison], study: Study, data_label: str) -> Figure | None:
    labelled = zip(label_models(comparisons), comparisons)
    plotted = [(name, comparison) for name, comparison in labelled if comparison.difference is not None][:_MAX_ROWS]
    if not plotted:
        return None
    has_several_datasets = len({comparison.provenance.name for _, comparison in plotted}) > 1
    has_several_metrics = len({comparison.metric for _, comparison in plotted}) > 1
    size = 7.2, max(3.0, 1.0 + _ROW_HEIGHT * len(plotted))
    with create_canvas(size, 1, 2, width_ratios=[1, 1.15]) as (canvas, ((scatter_axes, difference_axes),)):
        labels, handles = [], {}
        for row_index, (name, comparison) in enumerate(plotted):
            assert comparison.result and comparison.measured is not None
            by_split = [metrics[comparison.metric] for metrics in comparison.result.split_metrics]
            error_range = [[max(comparison.measured - min(by_split), 0)], [max(max(by_split) - comparison.measured, 0)]]
            colour, marker = _STYLES["holds" if comparison.is_match else "does not hold"]
            style = {"color": colour, "marker": marker, "markersize": 4.5, "linewidth": 1, "linestyle": "none"}
            scatter_axes.errorbar(comparison.published, comparison.measured, yerr=error_range, **style)
            outcome = "matches" if comparison.is_match else "does not match"
            handles[outcome] = difference_axes.errorbar(comparison.difference, row_index, xerr=error_range, **style)
            label = f"{comparison.provenance.label}, {name}" if has_several_datasets else name
            label += f", {format_metric_label(comparison.metric, comparison.top_n)}" if has_several_metrics else ""
            labels.append(_shorten_label(label) + " ~" * comparison.is_approximate)
        ends = [*scatter_axes.get_xlim(), *scatter_axes.get_ylim()]
        diagonal = min(ends), max(ends)
        scatter_axes.plot(diagonal, diagonal, color=GREY, linewidth=0.8, zorder=0)
        scatter_axes.set(xlabel="Published", ylabel="Measured", xlim=diagonal, ylim=diagonal, box_aspect=1, anchor="N")
        difference_axes.axvspan(-study.tolerance, study.tolerance, color=GREEN, alpha=0.12, linewidth=0)
        difference_axes.set_xlabel("Measured minus published")
        _label_rows(difference_axes, labels)
        canvas.legend(handles.values(), handles, loc="outside lower center", ncols=2)
        note = f"A value on the diagonal is reproduced exactly. The band is the tolerance of {study.tolerance:g}."
        if any(comparison.result and len(comparison.result.split_metrics) > 1 for _, comparison in plotted):
            note += " A bar runs from the lowest split to the highest."
        if diverged_count := sum(comparison.verdict == "diverged" for comparison in comparisons):
            note += f" Not shown: {format_count(diverged_count, 'value')} of diverged runs."
        note = f"{note} {describe_approximation(comparisons, study)}".strip()
        return render_figure(canvas, "published-plot", "Published against measured", data_label, note)


def _label_rows(axes: Any, labels: list[str]) -> None:
    axes.axvline(0, color="black", linewidth=0.7, zorder=1)
    axes.set_yticks(range(len(labels)), labels, fontsize=7)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.tick_params(axis="y", left=False)
    axes.spines["left"].set_visible(False)
    axes.locator_params("x", nbins=5)


def plot_claims(claims: list[ClaimResult], study: Study, data_label: str) -> Figure | None:
    groups = []
    for number, claim_result in enumerate(claims, 1):
        labels = [_label_comparison(*names) for names in label_compared_runs(claim_result)]
        effects = [(label, pair.effect) for label, pair in zip(labels, claim_result.comparisons) if pair.effect]
        groups.append(EffectGroup(f"{number}. {claim_result.claim.text}", effects))
    note = "Each row is one comparison. A claim holds if all its bars lie to the right of 0, or of its dashed margin."
    axis_label = f"Gain in {format_metric_label(study.metric, study.top_n)}"
    title = "Each claim's gains, with their 95% intervals"
    return plot_effects("claims-plot", title, groups, axis_label, data_label, note)


def _label_comparison(candidate: str, reference: str) -> str:
    """Omits from `reference` what `candidate` states: "A (x, k = 5)" and "B (k = 5)" give "A (x, k = 5) over B"."""
    model, _, settings = candidate.rstrip(")").partition(" (")
    reference_model, _, reference_settings = reference.rstrip(")").partition(" (")
    differing_settings = ", ".join(text for text in reference_settings.split(", ") if text not in settings.split(", "))
    if differing_settings and model == reference_model:
        return f"{candidate} over {differing_settings}"
    return f"{candidate} over {reference_model}{f' ({differing_settings})' if differing_settings else ''}"


def plot_effects(
    name: str, title: str, groups: list[EffectGroup], axis_label: str, data_label: str, note: str
) -> Figure | None:
    """A panel for each group, each with a separate scale."""
    groups = [group for group in groups if group.effects]
    row_count = sum(len(group.effects) for group in groups)
    if not row_count or row_count > _MAX_ROWS:
        return None
    heights = [len(group.effects) + 0.2 for group in groups]
    size = 7.2, 0.7 + _ROW_HEIGHT * row_count + 0.55 * len(groups)
    with create_canvas(size, len(groups), 1, height_ratios=heights) as (canvas, grid):
        handles = {}
        for axes, group in zip(grid.flat, groups):
            for row_index, (_, effect) in enumerate(group.effects):
                verdict = "control" if group.are_controls else effect.verdict
                colour, marker = _STYLES[verdict]
                style = {"color": colour, "marker": marker, "markersize": 4, "linewidth": 1.2, "linestyle": "none"}
                handles[verdict] = axes.errorbar(effect.size, row_index, xerr=effect.high - effect.size, **style)
                if effect.margin:
                    row_extent = row_index - 0.5, row_index + 0.5
                    axes.vlines(effect.margin, *row_extent, colors="black", linestyles="dashed", linewidth=0.8)
            _label_rows(axes, [_shorten_label(label) for label, _ in group.effects])
            heading = fill(replace_control_characters(group.heading), 70, max_lines=2)
            axes.set_title(heading, loc="right", fontweight="bold", fontsize=8)
        grid.flat[-1].set_xlabel(axis_label)
        verdicts = [verdict for verdict in _STYLES if verdict in handles]
        canvas.legend([handles[verdict] for verdict in verdicts], verdicts, loc="outside lower center", ncols=5)
        return render_figure(canvas, name, title, data_label, note)
