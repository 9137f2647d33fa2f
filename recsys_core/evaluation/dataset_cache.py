"""Locates the dataset that a run config names, reads it once, and caches it under a hash of its content."""

import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recsys_core.compute import memory
from recsys_core.compute.messages import Message, capture_messages, emit_message
from recsys_core.compute.threads import run_tasks
from recsys_core.config.run_config import DATA_SOURCE_SETTINGS, RunConfig
from recsys_core.datasets.archives import ARCHIVES
from recsys_core.datasets.options import DataSettings
from recsys_core.datasets.sources import DatasetSources, InMemorySources, locate_sources
from recsys_core.datasets.summary import DatasetSummary
from recsys_core.errors import DataError
from recsys_core.evaluation.plan import get_dataset_key
from recsys_core.io.files import InputFile, PartitionedInput
from recsys_core.io.sources import TimestampPolicy
from recsys_core.models.config import ResultSource
from recsys_core.storage import records
from recsys_core.storage.cache import CacheEntry, DiskCache
from recsys_core.storage.environment import get_model_versions, get_reader_versions
from recsys_core.storage.files import compute_digest, get_stat_signature
from recsys_core.storage.permissions import UNRESTRICTED, AccessPolicy
from recsys_core.storage.stages import StageCache

if TYPE_CHECKING:
    from recsys_core.data.dataset import Dataset


def select_timestamp_policy(models: Iterable[ResultSource]) -> TimestampPolicy:
    """What to load for `models`, under a split that does not depend on time."""
    timed_models = [model for model in models if model.uses_timestamps]
    return "ordered" if any(model.uses_event_order for model in timed_models) else "optional" if timed_models else None


@dataclass(eq=False)
class LazyDataset:
    """A dataset that is not loaded until a stage has to be computed."""

    settings: RunConfig
    sources: DatasetSources
    dataset_cache: DatasetCache
    # Suppresses the reader's messages. Set for a recognised published split.
    is_quiet: bool = False

    @cached_property
    def files(self) -> dict[str, InputFile]:
        return self.sources.get_files()

    @cached_property
    def _multi_file_tables(self) -> dict[str, PartitionedInput]:
        """The sources that were given as a directory or a glob pattern, by role and index."""
        return {
            f"{role} {index}": source
            for role, sources in vars(self.sources).items()
            for index, source in enumerate(sources if isinstance(sources, list) else [sources])
            if isinstance(source, PartitionedInput)
        }

    @cached_property
    def file_hashes(self) -> dict[str, str]:
        return self._hash_files()

    def _hash_files(self) -> dict[str, str]:
        paths = list(dict.fromkeys(file.path for file in self.files.values()))
        hashes = dict(zip(paths, run_tasks(self.dataset_cache.cache.get_file_sha256, paths)))
        return {role: hashes[file.path] for role, file in self.files.items()}

    @contextmanager
    def _check_files_unchanged(self) -> Iterator[None]:
        """Raises `DataError` if a file changes before the block ends: every cache key derives from `file_hashes`."""
        signatures = {role: get_stat_signature(file.path) for role, file in self.files.items()}
        try:
            yield
        finally:  # Also after an error, of which the change is then the likely cause.
            hashes = self._hash_files()
            for role, file in self.files.items():
                if hashes[role] != self.file_hashes[role] or get_stat_signature(file.path) != signatures[role]:
                    raise DataError(f"{file.path} changed during the run. Run again once it is complete.")

    @property
    def is_synthetic(self) -> bool:
        return self.sources.is_synthetic

    @property
    def label(self) -> str:
        return self.sources.name + (" (synthetic data)" if self.is_synthetic else "")

    @cached_property
    def input_hash(self) -> str:
        """A hash of the files' contents or the demo's parameters. It must equal `settings.data_hash`, if set."""
        values = self.settings.select_values(DataSettings)
        demo_parameters = {name: value for name, value in values.items() if name.startswith("demo_")}
        # MovieLens ships its user features with the ratings, so that file is not part of the dataset's identity.
        hashes = {role: sha256 for role, sha256 in self.file_hashes.items() if role != "people"}
        actual_hash = compute_digest(hashes, None if self.sources.ratings else demo_parameters)
        if self.settings.data_hash not in (None, actual_hash):
            raise DataError(
                f"{self.label} is not the data that this config was run on: its hash is {actual_hash}, not "
                f"{self.settings.data_hash}. Remove data_hash from the config to run on it anyway."
            )
        return actual_hash

    @cached_property
    def cache_key(self) -> str:
        """Identifies the parsed dataset: the code versions, the input and the options for reading and cleaning."""
        values = self.settings.select_values(DataSettings)
        read_options = {name: value for name, value in values.items() if name not in DATA_SOURCE_SETTINGS}
        file_names = {role: (file.name, file.partition) for role, file in self.files.items()}
        return compute_digest(
            get_model_versions(),
            get_reader_versions(),
            self.input_hash,
            self.file_hashes.get("people"),
            read_options,
            self.sources.test and self.settings.overlap_policy,
            file_names,
            # Only the parts of a multi-file table get partition columns, even where there is just one part.
            {role: len(table.files) for role, table in self._multi_file_tables.items()},
            self.sources.preset_name,
            self.sources.uses_genres,
            self.sources.is_implicit,
        )

    def is_archive(self, name: str) -> bool:
        """Whether the ratings are the official MovieLens archive `name`, by its checksum."""
        return name in ARCHIVES and self.file_hashes.get("ratings") == ARCHIVES[name].sha256

    def _get_entry(
        self, timestamp_policy: TimestampPolicy, with_arrays: bool, cold_items: bool = False, cold_users: bool = False
    ) -> CacheEntry:
        def read_dataset() -> CacheEntry:
            from recsys_core.data.size import DataSize
            from recsys_core.datasets.loading import load_dataset

            peak_bytes = [0.0]
            with self._check_files_unchanged(), capture_messages() as messages, memory.record_requirements(peak_bytes):
                dataset, summary = load_dataset(self.sources, self.settings, timestamp_policy, cold_items, cold_users)
            description, arrays = records.serialize_record(dataset)
            size = asdict(DataSize.from_data(dataset, dataset.test))
            header = {"summary": summary.to_dict(), "size": size, "reading_memory": max(peak_bytes), "notes": messages}
            return header | {"dataset": description}, arrays

        # The messages name the files, so the same content under another name gets an entry of its own.
        key = compute_digest(
            self.cache_key, self.files, self._multi_file_tables, timestamp_policy, cold_items, cold_users
        )
        dataset_cache = self.dataset_cache
        if dataset_cache.loaded_entry and dataset_cache.loaded_entry[0] == key:
            return dataset_cache.loaded_entry[1]
        dataset_cache.loaded_entry = None
        entry = dataset_cache.cache.get_or_compute("dataset", key, read_dataset, with_arrays)
        dataset_cache.loaded_entry = (key, entry) if entry[1] else None
        for text, is_warning in () if self.is_quiet else entry[0]["notes"]:
            dataset_cache.log_once(text, is_warning)
        return entry

    @cached_property
    def _header(self) -> dict[str, Any]:
        return self._get_entry(self.dataset_cache.get_timestamp_policy(self.settings), with_arrays=False)[0]

    @cached_property
    def summary(self) -> DatasetSummary:
        return DatasetSummary.from_dict(self._header["summary"])

    def load(
        self, timestamp_policy: TimestampPolicy = None, cold_items: bool = False, cold_users: bool = False
    ) -> Dataset:
        """Returns the dataset, from the cache if possible.

        Args:
            timestamp_policy: Whether to read timestamps.
            cold_items: Whether to keep items that have features but no interactions.
            cold_users: Whether to keep users that have features but no interactions.
        """
        from recsys_core.data.dataset import Dataset

        header, arrays = self._get_entry(timestamp_policy, True, cold_items, cold_users)
        self.__dict__.setdefault("_header", header)
        return records.deserialize_record(Dataset, header["dataset"], arrays)

    def estimate_memory(self, settings: RunConfig) -> int:
        """Returns the peak bytes of one run: the maximum over reading the data and fitting the model."""
        from recsys_core.data.size import DataSize
        from recsys_core.models.common.memory_estimate import estimate_run_memory

        fit_bytes = estimate_run_memory(DataSize(**self._header["size"]), [settings.model]).size_bytes
        return memory.add_process_overhead(max(self._header["reading_memory"], fit_bytes))


class DatasetCache:
    """The datasets of one workflow, and the disk cache of everything that is computed from them.

    Args:
        settings: The execution options, such as `data_dir`, `cache_size` and `memory`.
        in_memory_sources: A Python caller's tables. They have no hash, so passing this disables the disk cache.
        record_path: The `preprocess` record that named the data, if any, for the log.
    """

    def __init__(
        self, settings: RunConfig, in_memory_sources: InMemorySources | None = None, record_path: Path | None = None
    ) -> None:
        self.settings, self.in_memory_sources = settings, in_memory_sources
        self._origin = f", as recorded in {record_path}" if record_path else ""
        uses_disk = in_memory_sources is None
        self.cache = DiskCache(settings.data_dir, settings.cache_size) if uses_disk else DiskCache.create_disabled()
        self.stages = StageCache(self.cache, settings.memory)
        # The latest dataset's key and arrays. Only one dataset is held in memory at a time.
        self.loaded_entry: tuple[str, CacheEntry] | None = None
        self._datasets: dict[tuple[Any, ...], LazyDataset] = {}
        self._logged_messages: set[str] = set()
        self._optional_timestamp_policy: TimestampPolicy = None
        # Recorded when the inputs are located, since they may be deleted before an output is written.
        self._access = UNRESTRICTED

    def register_runs(self, runs: Iterable[RunConfig]) -> None:
        """If any of `runs` uses timestamps, they are loaded for all runs, so that each dataset is read once."""
        policies = {self._optional_timestamp_policy, select_timestamp_policy(run.model for run in runs)}
        self._optional_timestamp_policy = "ordered" if "ordered" in policies else "optional" if any(policies) else None

    def get_timestamp_policy(self, settings: RunConfig) -> TimestampPolicy:
        return "required" if settings.requires_timestamps else self._optional_timestamp_policy

    def get_dataset(self, settings: RunConfig, name: str | None = None) -> LazyDataset:
        """Locates, and if necessary downloads, the dataset of `settings`. `name` replaces its file name in reports."""
        key = get_dataset_key(settings)
        if key not in self._datasets:
            if settings.dataset in ARCHIVES:  # Logged before a download starts.
                self.log_once(f"Data: {settings.dataset}{self._origin}.")
            sources = locate_sources(settings, self.in_memory_sources)
            sources = replace(sources, name=name or sources.name)
            # A weak reference: a cycle would keep every array alive until the next garbage collection.
            dataset = self._datasets[key] = LazyDataset(settings, sources, weakref.proxy(self))
            self._access &= AccessPolicy.from_inputs(file.path for file in dataset.files.values())
            if settings.dataset not in ARCHIVES:
                self.log_once(f"Data: {dataset.label}{self._origin}.")
        return self._datasets[key]

    def list_datasets(self) -> list[LazyDataset]:
        return list(self._datasets.values())

    def list_input_paths(self) -> list[Path]:
        """Returns the files of every dataset that has been located."""
        return [file.path for dataset in self.list_datasets() for file in dataset.files.values()]

    def get_permissions(self) -> AccessPolicy:
        """Returns the widest permissions that an output derived from these datasets may have."""
        return self._access

    def log_once(self, text: str, is_warning: bool = False) -> None:
        if text not in self._logged_messages:
            self._logged_messages.add(text)
            emit_message(Message(text, is_warning))
