"""The results of a rolling split in each of its test windows."""

from recsys_core.evaluation.results import RunResult
from recsys_core.reporting.document import ReportTable
from recsys_core.reporting.labels import describe_run, find_varying_settings, format_metric_label


def build_windows_table(results: list[RunResult], metric: str) -> ReportTable | None:
    """A line for each run and a column for each window. None if no run has windows."""
    results = [result for result in results if f"{metric}_by_window" in result.row]
    if not results:
        return None
    names = find_varying_settings([result.row for result in results])
    starts = {tuple(result.row["window_starts"]) for result in results}
    window_count = max(map(len, starts))
    headings = list(starts.pop()) if len(starts) == 1 else [f"Window {index + 1}" for index in range(window_count)]
    lines, records = [], []
    for row in (result.row for result in results):
        label, values = describe_run(row, names), row[f"{metric}_by_window"]
        cells = [f"{value:.4f}" for value in values] + ["-"] * (window_count - len(values))
        lines.append(
            [label, *cells, f"{row[metric]:.4f}", f"{row[f'{metric}_low']:.4f} to {row[f'{metric}_high']:.4f}"]
        )
        records += [
            {"model": label, "window": index + 1, "start": start, metric: value}
            for index, (start, value) in enumerate(zip(row["window_starts"], values))
        ]
    note = (
        "A window is named by its first test event, and is predicted from everything before it. The interval is "
        "Student's t across the windows, which treats them as independent."
    )
    title = f"{format_metric_label(metric, results[0].row.get('top_n'))} in each window"
    return ReportTable("windows", title, ["Model", *headings, "Mean", "95% interval"], lines, [note], records)
