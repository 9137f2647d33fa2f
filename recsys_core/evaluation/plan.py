"""Runs, the fits that they consist of, and the batches of fits that share stages."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from recsys_core.config.run_config import RankingSettings, RunConfig
from recsys_core.datasets.options import DataSettings
from recsys_core.errors import SettingsError, cite
from recsys_core.evaluation.intervention import Intervention
from recsys_core.parameters.plugin_code import PluginCode
from recsys_core.splitting.registry import DEFAULT_SPLITTER
from recsys_core.storage.files import compute_digest

MAX_FIT_COUNT = 100_000


@dataclass(frozen=True)
class Run:
    """One row of results: a model's metrics, averaged over its splits.

    Args:
        settings: The data, the split and the model.
        intervention: How a study's control experiment alters each fit.
        validation_folds: If positive, the run is scored on this many validation splits, and never on the test set.
        measures_throughput: Whether to time the prediction apart from the fitting.
        is_reseeded: Whether the model gets another seed on each split, so that intervals also cover seeds.
        predefined_splits: For each of a study's own splits, such as five published folds, the settings that name
            its files.
    """

    settings: RunConfig
    intervention: Intervention | None = None
    validation_folds: int = 0
    measures_throughput: bool = False
    is_reseeded: bool = False
    predefined_splits: tuple[tuple[tuple[str, Any], ...], ...] = ()

    def list_fits(self) -> list[Fit]:
        settings, splitter = self.settings, self.settings.splitter
        if settings.test and settings.split != DEFAULT_SPLITTER:
            raise SettingsError(f"{cite('test')} fixes the split, so {cite('split')} cannot go with it.")
        for name in ("test_from", "test_period"):
            if getattr(settings, name) and name not in splitter.get_params():
                raise SettingsError(f"{cite(name)} splits at a date, so it needs {cite('split', 'time')} or rolling.")
        split_indices = range(len(self.predefined_splits) or splitter.split_count)
        if self.validation_folds and splitter.has_ordered_folds:
            # A later fold's training data holds the earlier folds' test data.
            split_indices = split_indices[:: splitter.fold_count]
        folds = range(self.validation_folds) if self.validation_folds else [None]
        return [Fit(self, split_index, fold) for split_index in split_indices for fold in folds]

    @property
    def has_fixed_split(self) -> bool:
        """Whether every repeat has the same test data, so that repeats differ only in the model's seed."""
        return not self.predefined_splits and bool(self.settings.test or not self.settings.splitter.is_stochastic)

    @property
    def distinct_split_count(self) -> int:
        return self.settings.splitter.fold_count if self.has_fixed_split else len(self.list_fits())


@dataclass(frozen=True)
class Fit:
    """A run on one split. It is scored on validation split `validation_fold`, or with None on the test set."""

    run: Run
    split_index: int
    validation_fold: int | None

    @property
    def settings(self) -> RunConfig:
        settings, predefined_splits = self.run.settings, self.run.predefined_splits
        return settings.copy_with(**dict(predefined_splits[self.split_index])) if predefined_splits else settings

    @property
    def model_seed(self) -> int:
        run = self.run
        if run.is_reseeded:
            return run.settings.seed + self.split_index
        return run.settings.seed + (self.split_index // run.settings.splitter.fold_count if run.has_fixed_split else 0)

    def list_plugins(self) -> list[PluginCode]:
        """The users' code that it runs: as its model, its splitter or its metric."""
        settings = self.run.settings
        components = settings.model, settings.splitter, settings.requested_metric
        return [code for component in components if component for code in component.list_plugins()]

    @property
    def is_cacheable(self) -> bool:
        return all(code.is_cacheable for code in self.list_plugins())

    def get_split_key(self) -> tuple[Any, ...]:
        """With the dataset, this determines what the model is fitted and scored on."""
        splitter = self.settings.splitter
        validation = None if self.validation_fold is None else (splitter.validation_split_count, self.validation_fold)
        return splitter.cache_key, self.split_index, validation, repr(self.run.intervention), self.model_seed

    def compute_cache_key(self, data_key: str) -> str:
        settings, metric = self.settings, self.settings.requested_metric
        return compute_digest(
            data_key,
            self.get_split_key(),
            settings.model.fingerprint,
            settings.select_values(RankingSettings) if settings.top_n else None,
            metric and [metric.name, *(code.cache_key for code in metric.list_plugins())],
            self.run.measures_throughput,
        )


# Fits on one split that share costly stages.
FitBatch = list[Fit]


def get_dataset_key(settings: RunConfig) -> tuple[Any, ...]:
    return *settings.select_values(DataSettings).values(), settings.test and settings.overlap_policy


def group_fits(fits: Iterable[Fit]) -> list[FitBatch]:
    """Groups `fits` into batches, ordered so that those on one dataset, and on one split, are consecutive."""
    by_dataset: dict[Any, dict[Any, dict[Any, FitBatch]]] = {}
    for fit in fits:
        model = fit.settings.model
        batch_key = model if model.batch_key is None else (type(model), model.batch_key)
        by_split = by_dataset.setdefault(get_dataset_key(fit.settings), {})
        by_split.setdefault(fit.get_split_key(), {}).setdefault(batch_key, []).append(fit)
    return [batch for by_split in by_dataset.values() for batches in by_split.values() for batch in batches.values()]


def list_all_fits(runs: Iterable[Run]) -> list[Fit]:
    """Raises `SettingsError` if there are more than `MAX_FIT_COUNT`."""
    fits: list[Fit] = []
    for run in runs:
        fits += run.list_fits()
        if len(fits) > MAX_FIT_COUNT:
            raise SettingsError(
                f"These runs take over {MAX_FIT_COUNT:,} fits, the limit. Use fewer runs, folds or repeats."
            )
    return fits
