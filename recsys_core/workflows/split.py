"""Exports the exact splits, as tables that another tool can train and test on."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from recsys_core.compute.messages import log_info, logger
from recsys_core.config.experiment_config import ExperimentConfig
from recsys_core.config.run_config import RunConfig
from recsys_core.data.vocabulary import CategoricalColumn, ColumnsByName
from recsys_core.errors import SettingsError, cite, format_truncated_list
from recsys_core.evaluation.dataset_cache import DatasetCache
from recsys_core.evaluation.plan import Fit, Run
from recsys_core.evaluation.prepared_split import build_split
from recsys_core.io.writers.export import TableExport
from recsys_core.storage.checksums import read_checksum, remove_checksum
from recsys_core.storage.overwrite import OverwritePolicy
from recsys_core.workflows.inputs import build_overwrite_policy
from recsys_core.workflows.split_tables import TABLE_NAMES, build_split_tables

_OUTPUT_KIND = "split file"


def get_split_tables(
    config: ExperimentConfig, dataset_cache: DatasetCache, split_number: int | None
) -> dict[str, ColumnsByName]:
    """Returns the tables of one split, by name. `split_number` counts from 1, and is required if there are several."""
    settings = _get_split_settings(config)
    fits = _list_distinct_fits(settings)
    if split_number not in range(1, len(fits) + 1) and (split_number is not None or len(fits) > 1):
        raise SettingsError(
            f"These settings make {len(fits)} splits. Choose one with {cite('part', 1)} to {cite('part', len(fits))}."
        )
    return next(_iter_split_tables(dataset_cache, settings, fits[int(split_number or 1) - 1 :]))


def _get_split_settings(config: ExperimentConfig) -> RunConfig:
    """A split does not depend on the model, so a sweep over models is ignored."""
    return config.get_single_run("split", {"model": ["popularity"]})


def _list_distinct_fits(settings: RunConfig) -> list[Fit]:
    run = Run(settings)
    return run.list_fits()[: run.distinct_split_count]


def _iter_split_tables(
    dataset_cache: DatasetCache, settings: RunConfig, fits: list[Fit]
) -> Iterator[dict[str, ColumnsByName]]:
    dataset = dataset_cache.get_dataset(settings).load("required" if settings.requires_timestamps else "optional")
    for fit in fits:
        yield build_split_tables(dataset, build_split(dataset, fit), settings)


def write_splits(
    config: ExperimentConfig, dataset_cache: DatasetCache, output_directory: Path, suffix: str, force: bool
) -> None:
    """Replaces any earlier split in `output_directory`. Several splits get a subdirectory each, numbered from 1."""
    settings = _get_split_settings(config)
    fits = _list_distinct_fits(settings)
    numbered_directories = [output_directory / str(number) for number in range(1, len(fits) + 1)]
    directories = numbered_directories if len(fits) > 1 else [output_directory]

    def create_exports(directory: Path, tables: dict[str, ColumnsByName]) -> dict[Path, TableExport]:
        paths = {directory / f"{name}.{suffix}": list(table) for name, table in tables.items()}
        return {
            path: replace(TableExport.to_file(path, columns, settings.raw_ids), kind=_OUTPUT_KIND)
            for path, columns in paths.items()
        }

    for directory, tables in zip(directories, _iter_split_tables(dataset_cache, settings, fits)):
        exports = create_exports(directory, tables)
        user_columns = [table["user"] for table in tables.values()]
        row_counts = [len(column.codes) for column in user_columns if isinstance(column, CategoricalColumn)]
        if directory == directories[0]:  # Nothing is written or removed until every check has passed.
            ids = _list_category_lists(tables)
            remedy = f"give {cite('as', 'parquet')} or {cite('as', 'jsonl')}"
            next(iter(exports.values())).check_content(ids, max(row_counts), remedy)
            output_paths = [path for parent in directories for path in create_exports(parent, tables)]
            policy = build_overwrite_policy(config, force).with_inputs(dataset_cache.list_input_paths())
            _prepare_directory(output_directory, output_paths, policy)
        with ExitStack() as stack:  # A failed write must not leave a new training set beside an old test set.
            for export, table in zip(exports.values(), tables.values()):
                write_batch = stack.enter_context(export.open(dataset_cache.get_permissions()))
                write_batch(table)
        unit = "ratings" if "rating" in tables["train"] else "pairs"
        events = f", and the {row_counts[2]:,} pairs with events that training may use," if "events" in tables else ""
        log_info(f"Wrote {row_counts[0]:,} training and {row_counts[1]:,} test {unit}{events} to {directory}.")


def _list_category_lists(tables: dict[str, ColumnsByName]) -> list[list[str]]:
    columns = (column for table in tables.values() for column in table.values())
    return [column.categories for column in columns if isinstance(column, CategoricalColumn)]


def _prepare_directory(output_directory: Path, output_paths: list[Path], policy: OverwritePolicy) -> None:
    """Checks that `output_paths` may be written, and removes the earlier split's files that they do not replace."""
    other_paths = sorted(set(_find_split_paths(output_directory)) - set(output_paths))
    stale_paths = [path for path in other_paths if _is_split_output(path)]
    for path in (*output_paths, *stale_paths):
        policy.check_output(path, _OUTPUT_KIND)
    for path in stale_paths:
        remove_checksum(path)
        path.unlink()
        if path.parent != output_directory:
            with suppress(OSError):  # The subdirectory is not empty.
                path.parent.rmdir()
    if stale_paths:
        log_info(f"Removed the files of an earlier split: {format_truncated_list(stale_paths)}.")
    if unrelated_paths := [path for path in other_paths if path not in stale_paths]:
        names = format_truncated_list(unrelated_paths)
        logger.warning(f"These files are not part of this split and may hold its test pairs: {names}.")


def _find_split_paths(output_directory: Path) -> list[Path]:
    """The files that are named like a split's, in any format, in `output_directory` and its numbered subdirectories."""
    subdirectories = [path for path in output_directory.glob("*/") if path.name.isdecimal()]
    return [
        path
        for directory in (output_directory, *subdirectories)
        for name in TABLE_NAMES
        for path in directory.glob(f"{name}.*")
        if path.is_file()
    ]


def _is_split_output(path: Path) -> bool:
    """Whether `write_splits` created `path`, even if it has been modified since."""
    checksum = read_checksum(path)
    return checksum is not None and checksum.kind == _OUTPUT_KIND and not path.is_symlink()
