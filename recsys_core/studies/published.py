"""Comparing measured metrics with a paper's published values."""

from dataclasses import dataclass, replace
from typing import Any

from recsys_core.compute.messages import log_info, log_warning
from recsys_core.config import grid
from recsys_core.config.run_config import RunConfig
from recsys_core.config.study import MethodVariant, PublishedResult, Study
from recsys_core.errors import format_count
from recsys_core.evaluation.dataset_cache import DatasetCache
from recsys_core.evaluation.plan import Run
from recsys_core.evaluation.results import ResultRow, RunResult, RunStatus
from recsys_core.metrics.registry import get_metric
from recsys_core.studies.plan import StudyPlan, apply_variant
from recsys_core.studies.provenance import DatasetProvenance, describe_count_mismatch, has_published_counts

# Above this fraction of fallbacks, a metric measures the fallback rather than the method.
_MAX_FALLBACK_FRACTION = 0.1


@dataclass(frozen=True)
class PublishedComparison:
    """A published value with the measured one. `result` is None for a quoted model, which is not run."""

    provenance: DatasetProvenance
    entry: PublishedResult
    metric: str
    result: RunResult | None
    decimals: int
    tolerance: float
    top_n: int | None

    @property
    def published(self) -> float:
        return self.entry.metric_values[self.metric]

    @property
    def measured(self) -> float | None:
        return self.result.row.get(self.metric) if self.result else None

    @property
    def difference(self) -> float | None:
        if self.result is None or self.measured is None or self.result.diverged:
            return None
        return self.measured - self.published

    @property
    def is_approximate(self) -> bool:
        return bool(self.provenance.has_other_features and self.result and self.result.run.settings.model.uses_features)

    @property
    def is_match(self) -> bool:
        return self.difference is not None and abs(self.difference) <= self.tolerance

    @property
    def is_exact_match(self) -> bool:
        return self.is_match and round(self.measured or 0, self.decimals) == self.published

    @property
    def fallback_fraction(self) -> float | None:
        """The fraction of predictions that were fallbacks, if the value matches and that fraction is too high."""
        row = self.result.row if self.result and self.is_match else {}
        fallback_count = max(row.get(name, 0) for name in ("no_neighbours", "unseen_user", "unseen_item"))
        fraction = fallback_count / row.get("test_ratings", 1)
        return fraction if fraction > _MAX_FALLBACK_FRACTION else None

    @property
    def verdict(self) -> str:
        if self.result is None:
            return "quoted"
        if self.difference is None:
            return "diverged" if self.result.diverged else "not run"
        if self.is_match:
            return "matches to the digit" if self.is_exact_match else "matches"
        is_better = (self.difference > 0) == get_metric(self.metric).higher_is_better
        return "better than published" if is_better else "worse than published"


def list_exact_item_runs(plan: StudyPlan, provenance: DatasetProvenance) -> list[tuple[PublishedResult, Run]]:
    """The published runs that need no features, on the items of `provenance.items_file`."""
    if provenance.items_file is None:
        return []
    changes = {"keep_items": str(provenance.items_file), "require_features": False, "data_hash": None}
    changes |= {"features": (), "feature_columns": (), "dataset_features": "none"}
    return [
        (entry, replace(run, settings=run.settings.copy_with(**changes)))
        for entry, run in list_published_runs(plan, provenance)
        if not run.settings.model.uses_features
    ]


def compare_on_exact_items(
    plan: StudyPlan, provenance: DatasetProvenance, results: dict[Run, RunResult], dataset_cache: DatasetCache
) -> list[PublishedComparison]:
    """Empty unless the listed items give exactly the paper's counts."""
    runs, study = list_exact_item_runs(plan, provenance), plan.study
    if not runs or study.official is None:
        return []
    summary = dataset_cache.get_dataset(runs[0][1].settings).summary
    if not has_published_counts(study.official, summary):
        mismatch = describe_count_mismatch(study.official, summary)
        log_warning(f"The items in {provenance.items_file} are not the paper's: {mismatch}")
        return []
    exact_provenance = replace(provenance, summary=summary)
    return _build_comparisons(study, exact_provenance, [(entry, results[run]) for entry, run in runs])


def log_scoring_plan(plan: StudyPlan, provenance: DatasetProvenance) -> None:
    """Logs, before any model is fitted, whether published values will be scored."""
    if provenance.mismatch_reason:
        log_info(f"No published value will be scored: {provenance.mismatch_reason}.")
    if not provenance.is_official:
        return
    official = plan.study.official
    name = official.dataset if official else provenance.label
    text = f"This is {name}, by its {provenance.recognised_by}."
    if official and provenance.has_other_features:
        edition = provenance.summary.genome_edition or "unknown"
        text = (
            f"The ratings are those of {name}, by their {provenance.recognised_by}, but the Tag Genome's edition is "
            f"{edition}, not {official.genome_edition}. Runs that use it are approximate."
        )
    entries = [entry for entry in plan.study.published if entry.run and entry.data == provenance.name]
    published_count = sum(len(entry.metric_values) for entry in entries)
    scored_count = sum(len(entry.metric_values) for entry, _ in list_published_runs(plan, provenance))
    if published_count:
        text += f" {scored_count} of {format_count(published_count, 'published value')} will be scored."
    if scored_count < published_count:
        text += " The others belong to settings that this run does not use."
    log_info(text)
    if official and not has_published_counts(official, provenance.summary):
        text = describe_count_mismatch(official, provenance.summary)
        if official.items_file and not provenance.items_file:
            text += (
                " To also score the runs without features on the paper's items, "
                f"list them in {official.items_file} beside the ratings."
            )
        log_info(text)


def get_method_key(settings: RunConfig) -> tuple[Any, ...]:
    """The settings that must equal the paper's for a published value to apply. `seed` and `repeats` may differ."""
    return settings.model, settings.split, settings.test_size


def _list_method_keys(study: Study, dataset_name: str | None) -> list[tuple[tuple[Any, ...], PublishedResult]]:
    protocol = study.official.protocol if study.official else {}
    return [
        (get_method_key(settings), entry)
        for entry in study.published
        if entry.run and entry.data == dataset_name
        for settings in grid.expand_sweeps([protocol | entry.run])
    ]


def index_published_entries(study: Study) -> dict[tuple[Any, ...], PublishedResult]:
    """By method key, for a study that has an `official` dataset."""
    return dict(_list_method_keys(study, None))


def list_published_runs(plan: StudyPlan, provenance: DatasetProvenance) -> list[tuple[PublishedResult, Run]]:
    """Each entry with the run that measures it. An entry without metrics is listed with its run at every cutoff."""
    if not provenance.is_official:
        return []
    splits = plan.get_splits(provenance.name).predefined_splits
    runs_by_key: dict[tuple[Any, ...], dict[int | None, Run]] = {}
    for run in plan.primary_runs:
        if run.predefined_splits == splits:
            runs_by_key.setdefault(get_method_key(run.settings), {})[run.settings.top_n] = run
    entry_runs = []
    for method_key, entry in _list_method_keys(plan.study, provenance.name):
        cutoff, runs = plan.study.get_cutoff(entry), runs_by_key.get(method_key, {})
        if not entry.metric_values:
            entry_runs += [(entry, run) for run in runs.values()]
        else:
            entry_runs += [(entry, run) for top_n, run in runs.items() if cutoff in (None, top_n)][-1:]
    return entry_runs


def compare_with_published(
    plan: StudyPlan, provenance: DatasetProvenance, variant: MethodVariant | None, results: dict[Run, RunResult]
) -> list[PublishedComparison]:
    study = plan.study
    entry_results: list[tuple[PublishedResult, RunResult | None]] = [
        (entry, results[apply_variant(variant, run)]) for entry, run in list_published_runs(plan, provenance)
    ]
    if provenance.is_official:
        entry_results += [(entry, None) for entry in study.published if entry.quoted and entry.data == provenance.name]
    return _build_comparisons(study, provenance, entry_results)


def _build_comparisons(
    study: Study, provenance: DatasetProvenance, entry_results: list[tuple[PublishedResult, RunResult | None]]
) -> list[PublishedComparison]:
    return [
        PublishedComparison(
            provenance,
            entry,
            metric,
            result,
            entry.decimals or study.decimals,
            study.tolerance,
            study.get_cutoff(entry),
        )
        for entry, result in entry_results
        for metric in entry.metric_values
    ]


def build_quoted_result(entry: PublishedResult, candidate: RunResult) -> RunResult:
    row = {"model": f"{entry.quoted} (quoted)", "data": candidate.row["data"], "status": RunStatus.OK.value}
    return RunResult(candidate.run, row=ResultRow(row) | entry.metric_values, is_quoted=True)
