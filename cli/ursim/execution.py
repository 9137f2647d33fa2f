"""Runs an evaluation workflow for a command: prints its result and saves its run directory."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from recsys_core.config.experiment_config import ExperimentConfig
from ursim import console

if TYPE_CHECKING:
    from recsys_core.evaluation.dataset_cache import DatasetCache
    from recsys_core.workflows.base import Workflow


def execute_workflow(
    build_workflow: Callable[[ExperimentConfig, DatasetCache], Workflow],
    config: ExperimentConfig,
    dry_run: bool,
    force: bool,
) -> None:
    """Executes the workflow for `config` and raises its first failure. `dry_run` prints the plan instead."""
    from recsys_core.evaluation.results import find_first_failure
    from recsys_core.reporting.tables.listings import build_plan_table
    from recsys_core.workflows.inputs import open_dataset_cache

    workflow = build_workflow(config, open_dataset_cache(config))
    run_directory = workflow.create_run_directory()
    workflow.validate(force)
    if dry_run:
        console.print_table(config.settings.format, build_plan_table(workflow.plan()))
        return
    result = workflow.execute(run_directory.add_row, force)
    if result.best_config:
        workflow.save_best_config(result.best_config, run_directory)
    try:
        console.print_result(config.settings.format, result.report.to_text(), result.records)
    finally:  # The report is saved even if standard output is a closed pipe.
        run_directory.write_report(result.report)
    if failure := find_first_failure(result.run_results):
        raise failure
