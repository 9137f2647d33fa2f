"""The report of each kind of command."""

import re

from recsys_core.config.run_config import RunConfig
from recsys_core.config.study import PlotSpec
from recsys_core.evaluation.comparisons import PairedComparison
from recsys_core.evaluation.results import ResultRow, RunResult, RunStatus
from recsys_core.metrics.registry import get_metric
from recsys_core.reporting.document import Figure, Report, ReportTable
from recsys_core.reporting.glossary import add_glossary_notes
from recsys_core.reporting.labels import describe_run, find_varying_settings, format_metric_label, rank_comparable_rows
from recsys_core.reporting.tables import verdicts
from recsys_core.reporting.tables.results import build_results_table, choose_default_metric
from recsys_core.reporting.tables.side_by_side import build_side_by_side_table
from recsys_core.reporting.tables.variants import describe_matches
from recsys_core.reporting.tables.windows import build_windows_table
from recsys_core.studies.reproduction import StudyResult
from recsys_core.tuning.grid_search import TuningResult, compute_loss
from recsys_core.tuning.range_search import SearchSpace


def _describe_best_rows(rows: list[ResultRow], metric: str) -> str:
    """Names the best and the second best row by `metric`."""
    ranked, names = rank_comparable_rows(rows, metric), find_varying_settings(rows)
    if not ranked:
        has_metric = any(row["status"] == RunStatus.OK and row.get(metric) is not None for row in rows)
        return "These runs differ in their data, split or seed, so none is marked as the best." if has_metric else ""
    best, label = ranked[0], format_metric_label(metric, ranked[0].get("top_n"))
    if len(ranked) == 1:
        return f"The {label} of {describe_run(best, names)} is {best[metric]:.4f}."
    runner_up = f"{describe_run(ranked[1], names)} comes next, with {ranked[1][metric]:.4f}."
    without_times = best.get(f"{metric}_without_times")
    caveat = "" if without_times is None else f" with the test pairs' times and {without_times:.4f} without"
    return f"{describe_run(best, names)} has the best {label}, {best[metric]:.4f}{caveat}. {runner_up}"


def build_table_report(results: list[RunResult], tests: list[PairedComparison], metric: str) -> Report:
    is_ranking, rows = get_metric(metric).requires_rankings, [result.row for result in results]
    tables = [build_results_table("results", "Top-N lists" if is_ranking else "Test errors", rows, metric=metric)]
    tables += filter(None, [build_windows_table(results, metric)])
    tests = [test for test in tests if test.candidate.get_user_sums(metric) and test.reference.get_user_sums(metric)]
    if tests:
        tables.append(verdicts.build_paired_tests_table(tests, metric))
    title = "Ranking" if is_ranking else "Rating prediction"
    return Report(title, add_glossary_notes(tables), _describe_best_rows(rows, metric))


def build_experiment_tables(study_result: StudyResult) -> list[ReportTable]:
    tables = []
    for experiment, results in study_result.experiments:
        if experiment.side_by_side:
            tables.append(build_side_by_side_table(study_result, experiment, results))
            continue
        rows = [result.row for result in results]
        metric, default_metric = study_result.study.metric, choose_default_metric(rows)
        if default_metric != "rmse" and not get_metric(metric).requires_rankings:
            metric = default_metric
        title = experiment.title
        if experiment.data and study_result.provenances[0].name is None:
            title += f", but run on {rows[0]['data']}"
        tables.append(build_results_table(experiment.name, title, rows, experiment, metric=metric))
    return tables


def build_experiments_report(study_result: StudyResult) -> Report:
    finding = _describe_best_rows([result.row for result in study_result.results], study_result.study.metric)
    parts = add_glossary_notes(build_experiment_tables(study_result))
    return Report(study_result.study.title, parts, finding, describe_matches(study_result))


def build_tuning_report(tuning: TuningResult, metric: str, spaces: dict[RunConfig, SearchSpace]) -> Report:
    """`spaces` holds the ranges that were searched from each starting run. It is empty for a grid search."""
    rows = [result.row for result in tuning.candidates]
    best_row, test_row = tuning.best_candidate.row, tuning.test_result.row
    ranked = sorted(rows, key=lambda row: (row["status"] != RunStatus.OK, compute_loss(row, metric)))
    names = find_varying_settings(rows)
    plots = [_plot_validation_curve(ranked, name, metric) for name in names]
    method = "Cross-validation" if tuning.best_candidate.run.validation_folds > 1 else "Validation"
    validation_title = f"{method} inside the training data, best first"
    test_title = "The winner, scored once on the test set"
    tables = [
        build_results_table("validation", validation_title, ranked, metric=metric),
        build_results_table("winner", test_title, [test_row], leading_settings=tuple(names), metric=metric),
    ]
    finding = f"Best: {describe_run(best_row, names)}."
    if test_row.get(metric) is not None:
        finding += f" Its test {format_metric_label(metric, test_row.get('top_n'))} is {test_row[metric]:.4f}."
    ranges = next((space for start, space in spaces.items() if start.model.name == best_row["model"]), {})
    summary = []
    for name in names:
        values = {row[name] for row in rows if type(row.get(name)) in (int, float)}
        if name in ranges:
            if best_row[name] is not None and ranges[name].is_near_bound(best_row[name]):
                summary.append(f"The winner's {name} is at an end of the range, so a wider one may do better.")
        elif len(values) > 2 and best_row.get(name) in {min(values), max(values)} - {0}:
            summary.append(f"The winner's {name} is at the edge of the grid, so a wider one may do better.")
    return Report("Tuning", add_glossary_notes([*filter(None, plots), *tables]), finding, summary)


def _plot_validation_curve(ranked_rows: list[ResultRow], name: str, metric: str) -> Figure | None:
    """For each model and value of the setting `name`, the best `metric`. `ranked_rows` is sorted best first."""
    from recsys_core.reporting.plots import curves

    best_rows: dict[tuple[str, str], ResultRow] = {}
    for row in ranked_rows:
        if name in row:
            columns = {key: row.get(key) for key in ("model", name, "data", "status", metric)}
            columns |= {key: row[key] for key in ("splits", f"{metric}_sd") if key in row}
            best_rows.setdefault((row["model"], repr(row[name])), ResultRow(columns, [name]))
    extreme = "Highest" if get_metric(metric).higher_is_better else "Lowest"
    title = f"{extreme} validation {format_metric_label(metric)} at each {name}"
    spec = PlotSpec.model_construct(x=name, y=[metric], panels=[])
    return curves.plot_lines("by-" + re.sub(r"[\W_]", "-", name), title, list(best_rows.values()), spec)
