"""Writes a run directory, and reads the rows of all run directories."""

import base64
import json
import secrets
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from recsys_core.compute.messages import log_info
from recsys_core.config.experiment_config import ExperimentConfig
from recsys_core.config.loading import list_presets
from recsys_core.config.yaml_file import dump_yaml
from recsys_core.evaluation.dataset_cache import DatasetCache
from recsys_core.evaluation.results import ResultRow
from recsys_core.reporting.document import Report, format_csv, format_json
from recsys_core.reporting.renderers import latex
from recsys_core.storage.environment import describe_hardware, get_model_versions, get_reader_versions
from recsys_core.storage.files import open_atomic, restrict_directory
from recsys_core.storage.permissions import AccessPolicy

ROWS_FILE_NAME = "rows.jsonl"
MANIFEST_FORMAT = 1


class RunDirectory:
    """One command's config, manifest, rows and report. It is created with the first row, so an early error leaves none.

    Args:
        command: The subcommand and options that repeat the run.
        config: The run's config.
        dataset_cache: Supplies the datasets' hashes, summaries and permissions.
        results_dir: The parent directory. By default the setting `results_dir`.
    """

    def __init__(
        self, command: str, config: ExperimentConfig, dataset_cache: DatasetCache, results_dir: Path | None = None
    ) -> None:
        self._command, self._config, self._dataset_cache = command, config, dataset_cache
        self._start_time = datetime.now().astimezone()
        stem = Path(config.source or "").stem
        preset = f"-{stem}" if stem in list_presets() else ""
        name = f"{self._start_time:%Y%m%d-%H%M%S}-{command.split()[0]}{preset}-{secrets.token_hex(3)}"
        self.path = Path(results_dir or dataset_cache.settings.results_dir, name)
        self.rows: list[ResultRow] = []
        self._manifest: dict[str, Any] = {}
        self._config_text = ""

    def _get_access(self) -> AccessPolicy:
        external_access = AccessPolicy.from_inputs(filter(Path.exists, self._config.external_paths))
        return self._dataset_cache.get_permissions() & external_access

    def write_file(self, name: str, content: str | bytes) -> None:
        """The directory and the file get no more permissions than the inputs that have been read so far."""
        access = self._get_access()
        restrict_directory(self.path, access)
        with open_atomic(self.path / name, access) as stream:
            stream.write(content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content)

    def _create(self) -> None:
        self.path.mkdir(parents=True)  # Raises if another run has this name.
        datasets, resolved = self._dataset_cache.list_datasets(), self._config.to_resolved_dict()
        if len(hashes := {dataset.input_hash for dataset in datasets}) == 1:
            resolved["data_hash"] = hashes.pop()
        self._config_text = dump_yaml(resolved)
        self._manifest = {
            "format": MANIFEST_FORMAT,
            "started": self._start_time.isoformat(timespec="seconds"),
            "repeat": f"ursim {self._command} -c {self.path.name}/config.yaml",
            "seed": resolved["seed"],
            "data": [
                {
                    "name": dataset.label,
                    "synthetic": dataset.is_synthetic,
                    "hash": dataset.input_hash,
                    "sha256": dataset.file_hashes,
                    **dataset.summary.to_dict(),
                }
                for dataset in datasets
            ],
            "versions": get_model_versions() | get_reader_versions(),
            "hardware": describe_hardware(),
        }
        self.write_file("config.yaml", self._config_text)
        self.write_file("manifest.json", format_json(self._manifest))
        self.write_file(ROWS_FILE_NAME, "")

    def add_row(self, row: ResultRow) -> None:
        """Appends `row` to the rows file at once, so that it survives an interruption."""
        if not self.rows:
            self._create()
        self.rows.append(row)
        with (self.path / ROWS_FILE_NAME).open("a", encoding="utf-8") as stream:
            stream.write(json.dumps(row.to_stored()) + "\n")

    def write_report(self, report: Report) -> None:
        self.write_file("rows.csv", format_csv([*self.rows]))
        for table in report.tables:
            self.write_file(f"{table.name}.md", table.to_markdown())
            self.write_file(f"{table.name}.tex", latex.render_table(table))
            self.write_file(f"{table.name}.csv", table.to_csv())
        for figure in report.figures:
            self.write_file(f"{figure.name}.tex", latex.render_figure(figure))
            self.write_file(f"{figure.name}.png", figure.png)
            self.write_file(f"{figure.name}.pdf", figure.pdf)
        self.write_file("report.md", report.to_markdown())
        page = _render_template("page.html.j2", report=report, manifest=self._manifest, config=self._config_text)
        self.write_file("report.html", page)
        log_info(f"The report is {self.path / 'report.html'}")


def _render_template(template: str, **values: Any) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("recsys_core.reporting", "renderers"), autoescape=True, trim_blocks=True
    )
    return environment.get_template(template).render(encode=base64.b64encode, **values)


def render_notebook_html(report: Report) -> str:
    """Renders the report's summary, tables and plots as an HTML fragment without a style sheet."""
    return _render_template("findings.html.j2", report=report)


def load_result_rows(results_dir: Path) -> list[ResultRow]:
    """Returns every finished row under `results_dir`, oldest run first, including those of interrupted runs."""
    rows = []
    for path in sorted(results_dir.glob(f"*/{ROWS_FILE_NAME}")):
        code_version = "unknown"
        with suppress(OSError, ValueError, LookupError, TypeError):
            code_version = json.loads(path.with_name("manifest.json").read_bytes())["versions"]["code"]
        for line_number, line in enumerate(path.read_bytes().splitlines(), 1):
            row = None
            with suppress(ValueError, RecursionError):
                row = json.loads(line)
            if isinstance(row, dict) and {"model", "status", "data"} <= row.keys():
                rows.append(ResultRow.from_stored({"run": path.parent.name, **row, "code": code_version}))
            else:
                log_info(f"{path}, line {line_number}: not a complete row, so it is left out.")
    return rows
