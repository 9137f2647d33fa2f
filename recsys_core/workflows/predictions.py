"""Writes every test prediction of an experiment to one file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from recsys_core.config.run_config import RankingSettings, RunConfig
from recsys_core.data.dataset import Dataset
from recsys_core.data.sparse import CsrMatrix
from recsys_core.data.vocabulary import CategoricalColumn, ColumnsByName
from recsys_core.datasets.options import DataSettings
from recsys_core.evaluation.plan import Fit, Run, list_all_fits
from recsys_core.io.writers.export import TableExport
from recsys_core.models.common.fallbacks import FLAG_LABELS
from recsys_core.models.config import Capability
from recsys_core.parameters.fields import list_field_names
from recsys_core.reporting.labels import format_value
from recsys_core.splitting.options import SplitSettings
from recsys_core.storage.npz import Arrays
from recsys_core.storage.permissions import AccessPolicy


class PredictionWriter:
    """Writes each fit's predictions to `settings.predictions`. Several fits get `run` and `split` columns."""

    def __init__(self, runs: list[Run], settings: RunConfig) -> None:
        has_several_fits = len(list_all_fits(runs)) > 1
        column_names = ["user", "item", "rating", "prediction"]
        if not has_several_fits and Capability.GIVE_INTERVALS in runs[0].settings.model.capabilities:
            column_names += ["low", "high"]
        column_names += ["fallback", "run", "split"] if has_several_fits else ["fallback"]
        self.export = TableExport.to_file(Path(str(settings.predictions)), column_names, settings.raw_ids)
        self._swept_names = tuple(
            name
            for name in list_field_names(DataSettings, SplitSettings, RankingSettings)
            if len({getattr(run.settings, name) for run in runs}) > 1
        )

    @contextmanager
    def open(self, access: AccessPolicy) -> Iterator[None]:
        """Allows `write_predictions` inside the block. The file appears when the block ends without an error."""
        with self.export.open(access) as self._write_batch:
            yield

    def write_predictions(self, fit: Fit, dataset: Dataset, test: CsrMatrix, arrays: Arrays) -> None:
        """Writes a row for each entry of `test`. The prediction arrays in `arrays` have shape (len(test),)."""
        suffix = " omega_diverged" if arrays.get("diverged") else ""
        columns: ColumnsByName = {
            **arrays,
            "user": CategoricalColumn(test.get_row_indices(), dataset.user_ids),
            "item": CategoricalColumn(test.indices, dataset.item_ids),
            "rating": test.data,
            "fallback": CategoricalColumn(arrays["fallbacks"], [(label + suffix).strip() for label in FLAG_LABELS]),
            "run": CategoricalColumn(np.zeros(len(test), np.uint8), [self._format_run_label(fit.run)]),
            "split": np.full(len(test), fit.split_index + 1),
        }
        self._write_batch(columns)

    def _format_run_label(self, run: Run) -> str:
        settings = run.settings
        values = settings.model.to_result_columns() | settings.select_values(("seed", "split"))
        values |= {name: format_value(value) for name, value in settings.select_values(self._swept_names).items()}
        if run.intervention:
            values["tampered"] = run.intervention.name
        if run.measures_throughput:
            values["timed"] = True
        return " ".join([settings.model.name, *(f"{name}={value}" for name, value in values.items())])
