"""A study's published splits: finding or fetching their files, and recognising them by their content."""

import hashlib
import zipfile
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from recsys_core.compute.messages import capture_messages, emit_message, log_warning
from recsys_core.config.experiment_config import ExperimentConfig
from recsys_core.config.run_config import DATA_SOURCE_SETTINGS, RunConfig
from recsys_core.config.study import StudyDataset
from recsys_core.config.study_files import StudyFile
from recsys_core.datasets import download
from recsys_core.datasets.movielens_directory import MovieLensDirectory
from recsys_core.datasets.options import DataSettings
from recsys_core.errors import DataError, SettingsError, cite, format_truncated_list
from recsys_core.evaluation.dataset_cache import DatasetCache
from recsys_core.io.files import InputFile, list_zip_members
from recsys_core.studies.split_files import StudyFilePaths, build_split_settings, write_if_changed

if TYPE_CHECKING:
    from recsys_core.data.dataset import Dataset


@dataclass(frozen=True)
class ResolvedSplits:
    """The data that a section of a study runs on. Without `splits`, it is whatever the config names."""

    # For each split, the settings that name its files and say how to read them.
    splits: list[dict[str, Any]] = field(default_factory=list)
    # How it was identified as the published data, or else why it differs.
    recognised_by: str | None = None
    mismatch_reason: str | None = None

    @property
    def predefined_splits(self) -> tuple[tuple[tuple[str, Any], ...], ...]:
        """`splits` in the hashable form of `Run.predefined_splits`."""
        return tuple(tuple(split.items()) for split in self.splits)


def locate_datasets(
    config: ExperimentConfig, datasets: list[StudyDataset], dataset_cache: DatasetCache
) -> dict[str, ResolvedSplits]:
    """The available datasets, by name. Empty if the user named other data."""
    settings = config.settings
    if dataset_cache.in_memory_sources or not datasets:
        return {}
    location = _resolve_location(datasets, settings)
    if config.specifies_data and not location:
        return {}
    resolved = {}
    for dataset in datasets:
        if location and location.is_dir():
            paths = _find_in_directory(dataset, location, settings)
        else:
            paths = _extract_members(dataset, location, settings) if location else _download_files(dataset, settings)
        if paths:
            resolved[dataset.name] = _identify_splits(dataset, paths, settings, dataset_cache)
    if missing := [dataset for dataset in datasets if dataset.name not in resolved]:
        example = missing[0].files[0].name
        outcome = "Their part of the study is left out" if resolved else "It is read as data of your own"
        titles = format_truncated_list(dataset.title for dataset in missing)
        log_warning(f"{location} lacks the files of {titles}, such as {example}. {outcome}.")
    return resolved


def _resolve_location(datasets: list[StudyDataset], settings: RunConfig) -> Path | None:
    """The directory that `settings.dataset` names, or the MovieLens archive if that holds all of `datasets`."""
    if not settings.dataset:
        return None
    path = Path(settings.dataset)
    if all(dataset.archive == settings.dataset for dataset in datasets):
        return MovieLensDirectory.locate(settings.dataset, settings).path
    if path.is_dir():
        return path
    if not (all(dataset.archive for dataset in datasets) and zipfile.is_zipfile(path)):
        return None
    expected_members = {file.remote_path for dataset in datasets for file in dataset.files}
    return path if expected_members <= {*list_zip_members(path)} else None


def _find_in_directory(dataset: StudyDataset, root: Path, settings: RunConfig) -> StudyFilePaths | None:
    """`root` may be the root of the files' names, a clone of the repository, or a subdirectory or parent of either."""
    max_depth = max(len(PurePosixPath(name).parts) for file in dataset.files for name in file.local_names)
    directories = [root, *sorted(root.glob("*/"))]
    for skipped_depth, directory in product(range(max_depth), directories):
        paths = {file: path for file in dataset.files if (path := _find_file(file, directory, skipped_depth))}
        # A bare train.txt may be any dataset's, so its content must then match.
        has_full_names = directory == root and not skipped_depth
        if paths.keys() == {*dataset.files} and (has_full_names or _is_published(dataset, paths, settings)):
            return paths
    return None


def _find_file(file: StudyFile, directory: Path, skipped_depth: int) -> Path | None:
    relative_names = ["/".join(PurePosixPath(name).parts[skipped_depth:]) for name in file.local_names]
    candidates = (directory / f"{name}{suffix}" for name in relative_names if name for suffix in ("", ".gz"))
    return next(filter(Path.is_file, candidates), None)


def _is_published(dataset: StudyDataset, paths: StudyFilePaths, settings: RunConfig) -> bool:
    with suppress(DataError), capture_messages():
        resolved = _identify_splits(dataset, paths, settings.copy_with(data_hash=None), DatasetCache(settings))
        return resolved.recognised_by is not None
    return False


def _download_files(dataset: StudyDataset, settings: RunConfig) -> StudyFilePaths:
    if dataset.repository and dataset.commit:
        paths = {file: Path(settings.data_dir, "studies", dataset.commit, file.name) for file in dataset.files}
        for file, path in paths.items():
            download.download_repository_file(
                dataset.repository, dataset.commit, file.remote_path, str(file.git_blob), path, settings
            )
        return paths
    if dataset.archive:
        return _extract_members(dataset, download.download_archive(dataset.archive, settings), settings)
    raise SettingsError(
        f"The study names no repository for {dataset.title}. Give the directory of its files as {cite('dataset')}."
    )


def _extract_members(dataset: StudyDataset, archive: Path, settings: RunConfig) -> StudyFilePaths:
    paths = {file: Path(settings.data_dir, "studies", file.remote_path) for file in dataset.files}
    members = list_zip_members(archive)
    for file, path in paths.items():
        if file.remote_path not in members:
            raise DataError(f"{archive.name} has no {file.remote_path}, which the study names.")
        write_if_changed(path, InputFile(archive, file.remote_path).read_bytes(settings.memory))
    return paths


def _identify_splits(
    dataset: StudyDataset, paths: StudyFilePaths, settings: RunConfig, dataset_cache: DatasetCache
) -> ResolvedSplits:
    splits = [build_split_settings(dataset, split, paths, settings) for split in dataset.splits]
    mismatches = []
    for number, (spec, split_settings) in enumerate(zip(dataset.splits, splits), 1):
        with capture_messages() as messages:
            lazy_dataset = dataset_cache.get_dataset(settings.copy_with(**split_settings), dataset.title)
            loaded = lazy_dataset.load("ordered" if dataset.ordered else None)
            fingerprint = _compute_split_fingerprint(loaded, dataset.ordered, with_features=bool(spec.features))
        lazy_dataset.is_quiet = fingerprint == spec.content
        if fingerprint != spec.content:
            mismatches.append(f"split {number} has the content {fingerprint}")
            for message in messages:  # How the files were read may show the cause.
                emit_message(message)
    if not mismatches:
        return ResolvedSplits(splits, "pairs")
    # Files with the authors' checksums are their split too, unless a setting changes how they are read.
    if _has_default_read_options(settings) and all(
        file.git_blob == download.compute_git_blob_id(paths[file]) for file in dataset.files
    ):
        return ResolvedSplits(splits, "checksums")
    mismatch_reason = f"this is not the published {dataset.title} ({format_truncated_list(mismatches)})"
    return ResolvedSplits(splits, mismatch_reason=mismatch_reason)


def _has_default_read_options(settings: RunConfig) -> bool:
    fields = DataSettings.model_fields
    return all(getattr(settings, name) == fields[name].default for name in fields.keys() - DATA_SOURCE_SETTINGS)


def _compute_split_fingerprint(dataset: Dataset, with_order: bool, with_features: bool) -> str:
    """A hash of the training, test and fold-in pairs and their ratings, independent of file format.

    Args:
        dataset: One split.
        with_order: Whether it also covers each user's sequence of items, and its division into baskets. Otherwise it
            is independent of row order and timestamps.
        with_features: Whether it also covers the item features.
    """
    from recsys_core.data.sparse import as_sparse

    histories = dataset.fold_in_log.positive_pairs.matrix if dataset.fold_in_log else None
    candidates = dataset.ratings, dataset.test, dataset.negatives, histories
    matrices = [matrix for matrix in candidates if matrix is not None]
    arrays = [matrix.get_flat_indices().astype("<i8") for matrix in matrices]
    if not dataset.is_implicit:
        arrays += [matrix.data.astype("<f4") for matrix in matrices[:2]]
    for log in filter(None, (dataset.log, dataset.fold_in_log) if with_order else ()):
        arrays += [log.sequences.indices.astype("<i8"), log.mask_basket_starts()]
    if with_features and dataset.features:
        features = as_sparse(dataset.features.matrix)
        arrays += [features.get_flat_indices().astype("<i8"), features.data.astype("<f4")]
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]
