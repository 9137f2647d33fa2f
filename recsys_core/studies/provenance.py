"""Deciding from its content whether a dataset is the one that a paper's published values belong to."""

from dataclasses import dataclass, replace
from pathlib import Path

from recsys_core.config import grid
from recsys_core.config.study import OfficialDataset, Study
from recsys_core.datasets.summary import DatasetSummary
from recsys_core.errors import cite, render_message
from recsys_core.evaluation.dataset_cache import DatasetCache, LazyDataset
from recsys_core.studies.plan import StudyPlan


@dataclass(frozen=True)
class DatasetProvenance:
    """One dataset of a study's run, and whether the published values belong to it."""

    name: str | None
    label: str
    summary: DatasetSummary
    # How it was identified, or why it differs. A study without published data has neither.
    recognised_by: str | None = None
    mismatch_reason: str | None = None
    # Whether the ratings are the paper's, but the item features are another edition.
    has_other_features: bool = False
    # The file that lists the paper's items, if cleaning left a different set.
    items_file: Path | None = None

    @property
    def is_official(self) -> bool:
        return self.recognised_by is not None


def _identify_ratings(official: OfficialDataset, dataset: LazyDataset) -> str | None:
    """The evidence that `dataset` holds the paper's ratings, or None. Its name is no evidence."""
    if dataset.is_archive(official.dataset):
        return "checksum"
    if official.content:
        return "fingerprint" if dataset.summary.ratings_fingerprint == official.content else None
    if "original" not in official.counts or dataset.is_synthetic:
        return None
    # The item count is ignored, since it depends on whether a catalogue of unrated items is present.
    ratings, users, _ = official.counts["original"]
    counts = dataset.summary.original
    return "published counts" if (counts.ratings, counts.users) == (ratings, users) else None


def find_mismatch_reason(official: OfficialDataset, dataset: LazyDataset) -> str | None:
    """None if this is the paper's data, with nothing added or filtered."""
    if not _identify_ratings(official, dataset):
        return f"{dataset.label} is not the official {official.dataset}"
    expected = grid.build_common_config(grid.list_points(official.protocol)[0])
    for name in ("test", "scale", "min_ratings", "require_features", "keep_items"):
        default = dataset.summary.option_defaults.get(name)
        default = tuple(default) if isinstance(default, list) else default
        values = getattr(dataset.settings, name), getattr(expected, name)
        actual_value, expected_value = (default if value is None else value for value in values)
        if actual_value != expected_value:
            return f"{render_message(cite(name))} differs from the paper's protocol"
    if official.features not in (None, dataset.summary.feature_count):
        return f"the paper has {official.features:,} features, and this data has {dataset.summary.feature_count:,}"
    return None


def is_official(study: Study, dataset: LazyDataset) -> bool:
    return study.official is not None and find_mismatch_reason(study.official, dataset) is None


def resolve_provenances(plan: StudyPlan, dataset_cache: DatasetCache) -> list[DatasetProvenance]:
    """One for each located dataset with published splits, or else one for the config's data."""
    provenances = []
    for name, resolved in plan.resolved_splits.items():
        dataset = dataset_cache.get_dataset(plan.config.settings.copy_with(**resolved.splits[0]))
        provenances.append(
            DatasetProvenance(name, dataset.label, dataset.summary, resolved.recognised_by, resolved.mismatch_reason)
        )
    return provenances or [_identify_dataset(plan.study, dataset_cache.get_dataset(plan.primary_runs[0].settings))]


def _identify_dataset(study: Study, dataset: LazyDataset) -> DatasetProvenance:
    official, provenance = study.official, DatasetProvenance(None, dataset.label, dataset.summary)
    if official is None:
        mismatch_reason = f"{dataset.label} is not the study's own data" if study.datasets else None
        return replace(provenance, mismatch_reason=mismatch_reason)
    if mismatch_reason := find_mismatch_reason(official, dataset):
        return replace(provenance, mismatch_reason=mismatch_reason)
    has_official_edition = official.genome_edition in (None, dataset.summary.genome_edition)
    has_archive_features = dataset.is_archive(official.dataset) and not dataset.sources.features
    return replace(
        provenance,
        recognised_by=_identify_ratings(official, dataset),
        has_other_features=not (has_official_edition or has_archive_features),
        items_file=None if has_published_counts(official, dataset.summary) else _find_items_file(official, dataset),
    )


def has_published_counts(official: OfficialDataset, summary: DatasetSummary) -> bool:
    counts = summary.preprocessed.to_tuple()
    return official.counts.get("preprocessed", counts) == counts


def _find_items_file(official: OfficialDataset, dataset: LazyDataset) -> Path | None:
    ratings_file = dataset.files.get("ratings")
    path = ratings_file.path.parent / official.items_file if ratings_file and official.items_file else None
    return path if path and path.is_file() else None


def describe_count_mismatch(official: OfficialDataset, summary: DatasetSummary) -> str:
    template = "{:,} ratings, {:,} users and {:,} items"
    actual = template.format(*summary.preprocessed.to_tuple())
    expected = template.format(*official.counts["preprocessed"])
    return f"Cleaning left {actual}; the paper has {expected}."
