"""The result of an experiment, for programs and for notebooks."""

from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from recsys_core.api.arguments import wrap_public_function
from recsys_core.evaluation.results import ResultRow
from recsys_core.parameters.plugin_code import PluginCode
from recsys_core.reporting.document import Figure
from recsys_core.results.run_directory import render_notebook_html
from recsys_core.workflows.base import Workflow, WorkflowResult


class Findings:
    """An experiment's report. It prints as the command does, and shows its tables and plots in a notebook.

    Attributes:
        rows: A row for each run, with its settings and metrics.
        tables: Each table's unrounded rows, under the stem of its file name in a run directory.
        figures: Each plot by name, with its `png` and `pdf` as bytes.
        summary: The conclusion, as text.
    """

    def __init__(self, workflow: Workflow, result: WorkflowResult, rows: list[ResultRow]) -> None:
        self._workflow, self._report, self._rows = workflow, result.report, rows
        self.rows: pd.DataFrame = pd.DataFrame(rows)
        self.tables: dict[str, pd.DataFrame] = {
            table.name: pd.DataFrame(table.to_records()) for table in self._report.tables
        }
        self.figures: dict[str, Figure] = {figure.name: figure for figure in self._report.figures}
        self.summary: str = "\n".join(filter(None, [self._report.finding, *self._report.summary]))

    @wrap_public_function
    def __repr__(self) -> str:
        return self._report.to_text()

    def _repr_html_(self) -> str:
        return render_notebook_html(self._report)

    def save(self, results_dir: str | PathLike[str] = "results") -> Path:
        """Writes a run directory, as the command does.

        Args:
            results_dir: The directory in which to create it.

        Returns:
            The new run directory's path.
        """
        run_directory = self._workflow.create_run_directory(Path(results_dir))
        for row in self._rows:
            run_directory.add_row(row)
        run_directory.write_report(self._report)
        return run_directory.path


class Tuning(Findings):
    """The findings of `tune`.

    Attributes:
        best: The winning settings as keywords, for use as `train(ratings, **tuning.best)`.
    """

    def __init__(self, workflow: Workflow, result: WorkflowResult, rows: list[ResultRow]) -> None:
        super().__init__(workflow, result, rows)
        assert result.best_config
        keywords = result.best_config.model.to_keywords() | {"seed": result.best_config.seed}
        self.best: dict[str, Any] = {name: _unwrap_plugin(value) for name, value in keywords.items()}


def _unwrap_plugin(value: Any) -> Any:
    """Returns a plug-in in the form that the caller passed: a `FILE.py:NAME` reference or an object."""
    if not isinstance(value, PluginCode):
        return value
    return value.reference if value.has_source else value.target
