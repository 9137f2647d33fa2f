"""The plan and the result that every evaluation workflow shares."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recsys_core.compute.messages import log_info
from recsys_core.config.experiment_config import ExperimentConfig
from recsys_core.config.run_config import RunConfig
from recsys_core.errors import SettingsError, cite
from recsys_core.evaluation.dataset_cache import DatasetCache
from recsys_core.evaluation.plan import Run, list_all_fits
from recsys_core.evaluation.results import ResultRow, RunResult
from recsys_core.evaluation.runner import Runner
from recsys_core.reporting.document import Report
from recsys_core.results.run_directory import RunDirectory
from recsys_core.storage.checksums import write_checksum
from recsys_core.storage.files import write_text
from recsys_core.storage.overwrite import OverwritePolicy
from recsys_core.storage.permissions import UNRESTRICTED
from recsys_core.tuning.grid_search import format_best_config
from recsys_core.workflows.inputs import build_overwrite_policy, warn_unused_settings

# The label in the checksum sidecar of a tuned config.
_BEST_CONFIG_KIND = "tuned config"


@dataclass(frozen=True)
class WorkflowResult:
    """The outcome of `Workflow.execute`.

    Attributes:
        report: The tables, plots and summary.
        run_results: The runs whose failure makes the workflow fail.
        best_config: The winning settings, if the workflow tunes.
    """

    report: Report
    run_results: list[RunResult]
    best_config: RunConfig | None = None

    @property
    def records(self) -> list[dict[str, Any]]:
        """The rows for CSV and JSON output: those of `run_results`, or else those of the report's first table."""
        return [result.row for result in self.run_results] or list(self.report.tables[0].records)


@dataclass(frozen=True)
class Workflow:
    """A planned experiment. Call `validate`, and then `plan` or `execute`.

    Attributes:
        command: The subcommand and options that repeat the experiment from its run directory.
        config: The config with the workflow's defaults applied.
        dataset_cache: The source of the datasets.
        runs: The runs that are known before execution. A search adds others.
        evaluate: Executes the runs on a runner and builds the report.
        best_config_path: Where `save_best_config` writes a copy of the winning config.
    """

    command: str
    config: ExperimentConfig
    dataset_cache: DatasetCache
    runs: list[Run]
    evaluate: Callable[[Runner], WorkflowResult]
    best_config_path: Path | None = None

    def validate(self, force: bool) -> None:
        """Checks the fit count and `best_config_path`, locates the datasets, and warns about unused settings."""
        list_all_fits(self.runs)  # Raises if there are too many.
        run_configs = [run.settings for run in self.runs]
        self.dataset_cache.register_runs(run_configs)
        for settings in run_configs:
            self.dataset_cache.get_dataset(settings)
        warn_unused_settings(self.config, run_configs)
        if self.best_config_path:
            self._build_overwrite_policy(force).check_output(self.best_config_path, _BEST_CONFIG_KIND)

    def _build_overwrite_policy(self, force: bool) -> OverwritePolicy:
        """Returns a policy that protects every input that `validate` has located."""
        return build_overwrite_policy(self.config, force).with_inputs(self.dataset_cache.list_input_paths())

    def plan(self) -> list[ResultRow]:
        """Returns each run's settings, fit count, cached fit count and memory estimate. Fits nothing."""
        return Runner(self.dataset_cache).plan(self.runs)

    def execute(self, on_row: Callable[[ResultRow], None], force: bool) -> WorkflowResult:
        """Executes the runs, and writes their test predictions if the config's `predictions` is set.

        Args:
            on_row: Called with each run's row when the run finishes.
            force: Whether the predictions may replace a file that ursim did not write.
        """
        if not self.config.settings.predictions:
            return self.evaluate(Runner(self.dataset_cache, on_row))
        if all(self.config.has_ranking_only_run([run.settings]) for run in self.runs):
            raise SettingsError(
                f"{cite('predictions')} writes predicted ratings, and these runs only rank. Use `ursim recommend`."
            )
        from recsys_core.workflows.predictions import PredictionWriter

        writer = PredictionWriter(self.runs, self.config.settings)
        runner = Runner(self.dataset_cache, on_row, writer.write_predictions)
        writer.export.check_replaceable(self._build_overwrite_policy(force))
        first_fits = {self.dataset_cache.get_dataset(fit.settings): fit for fit in reversed(list_all_fits(self.runs))}
        for fit in first_fits.values():
            dataset, _ = runner.load_inputs(fit)
            writer.export.check_content([dataset.user_ids, dataset.item_ids], len(runner.prepare(fit).test))
        with writer.open(self.dataset_cache.get_permissions()):
            return self.evaluate(runner)

    def create_run_directory(self, results_directory: Path | None = None) -> RunDirectory:
        """Returns a new run directory under `results_directory`, by default the config's `results_dir`."""
        return RunDirectory(self.command, self.config, self.dataset_cache, results_directory)

    def save_best_config(self, best_config: RunConfig, run_directory: RunDirectory) -> None:
        """Writes `best_config` as best.yaml in `run_directory`, and to `best_config_path` if that is set."""
        text = format_best_config(self.config, best_config)
        run_directory.write_file("best.yaml", text)
        if self.best_config_path:
            write_text(self.best_config_path, text)
            write_checksum(self.best_config_path, _BEST_CONFIG_KIND, UNRESTRICTED)
        log_info(f"The winning config is {self.best_config_path or run_directory.path / 'best.yaml'}")
