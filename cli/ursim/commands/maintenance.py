"""The commands `results` and `cache`."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import click

from recsys_core.config.experiment_config import ExperimentConfig
from recsys_core.metrics.registry import MetricSelector
from ursim import console
from ursim.options import make_command


@make_command(("results_dir", "format"))
@click.option(
    "--where", "conditions", multiple=True, metavar="TEST", help="Such as model=svd or 'k>=20'; repeat for more."
)
@click.option(
    "--sort", "sort_keys", metavar="COLUMNS", multiple=True, help="Such as rmse, or model,-k for descending k."
)
@click.option("--metric", metavar="NAME", help="The rows that have this metric, such as ndcg@10, best first.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Show the first N rows.")
def results(
    conditions: tuple[str, ...],
    sort_keys: tuple[str, ...],
    metric: str | None,
    limit: int | None,
    config: ExperimentConfig,
) -> None:
    """Gather the rows of every run into one table.

    \b
    Example:
      ursim results --where model=knn-content --sort rmse
    """
    from recsys_core.reporting.tables.results import build_results_table
    from recsys_core.results.queries import select_rows, sort_by_metric
    from recsys_core.results.run_directory import load_result_rows

    settings = config.settings
    rows = load_result_rows(Path(settings.results_dir))
    rows = sort_by_metric(rows, MetricSelector.parse(metric)) if metric else rows
    rows = select_rows(rows, conditions, list(filter(None, ",".join(sort_keys).split(","))))[:limit]
    text = f"No rows in {settings.results_dir}{' match' if conditions or metric else ''}."
    if rows and settings.format == "table":
        table = build_results_table("results", "", rows, leading_settings=("run", "data"))
        text = replace(table, notes=[]).to_text()
    console.print_result(settings.format, text, [*rows])


@make_command(("data_dir", "cache_size", "format"))
@click.option("--clear", is_flag=True, help="Delete the cached stages. Downloads and results stay.")
def cache(clear: bool, config: ExperimentConfig) -> None:
    """List or clear the cached stages.

    \b
    Example:
      ursim cache --clear
    """
    from recsys_core.compute.memory import format_bytes
    from recsys_core.reporting.document import ReportTable
    from recsys_core.storage.cache import DiskCache

    settings = config.settings
    disk_cache = DiskCache(settings.data_dir, settings.cache_size)
    entry_counts, byte_counts = Counter[str](), Counter[str]()
    for stage, path, stat in disk_cache.list_files():
        entry_counts[stage] += path.suffix != ".lock"
        byte_counts[stage] += stat.st_size
        if clear:
            path.unlink(missing_ok=True)
    counts = {stage: count for stage, count in sorted(entry_counts.items()) if count}
    records = [{"stage": stage, "entries": count, "bytes": byte_counts[stage]} for stage, count in counts.items()]
    rows = [[stage, f"{count:,}", format_bytes(byte_counts[stage])] for stage, count in counts.items()]
    total = format_bytes(byte_counts.total())
    summary = f"Deleted {total}." if clear else f"{total} of at most {format_bytes(disk_cache.max_bytes)}."
    table = ReportTable("cache", str(disk_cache.directory), ["Stage", "Entries", "Size"], rows, [summary], records)
    console.print_table(settings.format, table)


COMMANDS = results, cache
