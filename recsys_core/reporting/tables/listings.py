"""Tables without metrics: a dry run's plan, a dataset's counts, and arbitrary records."""

from typing import Any

from recsys_core.compute.memory import format_bytes
from recsys_core.datasets.summary import DatasetSummary
from recsys_core.evaluation.results import ResultRow
from recsys_core.reporting.document import ReportTable
from recsys_core.reporting.labels import ALWAYS_SHOWN_SETTINGS, describe_run, find_varying_settings, format_value
from recsys_core.reporting.protocol import describe_data


def build_plan_table(rows: list[ResultRow]) -> ReportTable:
    names = list(dict.fromkeys([*ALWAYS_SHOWN_SETTINGS, *find_varying_settings(rows)]))
    body = [
        [describe_run(row, names), f"{row['fits']:,}", f"{row['cached']:,}", format_bytes(row["memory"])]
        for row in rows
    ]
    fits, cached = (sum(row[name] for row in rows) for name in ("fits", "cached"))
    memory = format_bytes(max(row["memory"] for row in rows))
    total = f"{len(rows):,} runs of {fits:,} fits, {cached:,} of them cached. Memory needed: about {memory}."
    return ReportTable("plan", "Dry run", ["Run", "Fits", "Cached", "Memory"], body, [total], [*rows])


def build_dataset_table(
    label: str, summary: DatasetSummary, published: dict[Any, tuple[int, int, int]] | None = None
) -> ReportTable:
    unit = "pairs" if summary.is_implicit else "ratings"
    header, rows, records = ["Dataset", unit.capitalize(), "Users", "Items", "Sparsity"], [], []
    for stage, counts in (("original", summary.original), ("preprocessed", summary.preprocessed)):
        measured = counts.to_tuple()
        rows.append([stage.capitalize(), *(f"{count:,}" for count in measured), f"{counts.sparsity:.2%}"])
        records.append({"dataset": stage, **vars(counts), "data": label, "content": summary.ratings_fingerprint})
        if published and stage in published:
            expected = published[stage]
            cells = [f"{count:,} ({actual - count:+,})" for actual, count in zip(measured, expected)]
            rows.append([f"  published (gap): {'matches' if measured == expected else 'differs'}", *cells, "-"])
    data_label = describe_data([ResultRow({"data": label, "genome_edition": summary.genome_edition})])
    title = f"Table 1. The {unit}, before and after cleaning"
    return ReportTable("table1", title, header, rows, [f"Data: {data_label}."], records)


def build_records_table(
    title: str, records: list[dict[str, Any]], notes: list[str] | None = None, names: list[str] | None = None
) -> ReportTable:
    """A table of arbitrary records. Its columns are `names`, by default those that have a value in any record."""
    if names is None:
        names = list(records[0]) if records else []
        names = [name for name in names if any(record[name] not in (None, "") for record in records)]

    def format_cell(name: str, value: Any) -> str:
        if isinstance(value, float) and name != "rating":
            return f"{value:.4f}"
        return "" if value is None else format_value(value)

    rows = [[format_cell(name, record[name]) for name in names] for record in records]
    return ReportTable("rows", title, names, rows, notes or [], records)
