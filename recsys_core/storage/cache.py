"""The on-disk stage cache: shared between processes, bounded by LRU eviction, and always safe to delete.

It contains users' ratings, so its files are readable only by their owner. An unusable cache never fails a run.
"""

import json
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from recsys_core.compute import clock
from recsys_core.compute.messages import log_info, logger
from recsys_core.storage import npz
from recsys_core.storage.files import (
    PARTIAL_SUFFIX,
    compute_digest,
    compute_file_sha256,
    get_stat_signature,
    write_text,
)
from recsys_core.storage.locks import hold_lock
from recsys_core.storage.permissions import OWNER_ONLY

CacheEntry = tuple[dict[str, Any], npz.Arrays]

_FILE_NAME = re.compile(rf"\.?(?P<stage>[a-z]+)-[0-9a-f]{{32}}\.(?:npz|lock|json)(?:\.\w+{re.escape(PARTIAL_SUFFIX)})?")
_ENTRY_OVERHEAD_BYTES = 4096
# A temporary file or lock file of this age is left over from a process that died.
_ABANDONED_SECONDS = 3600
# A file that changed this recently could change again within its timestamp's resolution.
_MIN_FILE_AGE_SECONDS = 3
# Disk space that is left for the run's results.
_MIN_FREE_DISK_BYTES = 50_000_000


class DiskCache:
    def __init__(self, data_dir: str, max_bytes: int) -> None:
        self.directory = Path(data_dir, "cache")
        self.max_bytes = max_bytes
        self._bytes_since_eviction = max_bytes  # Starts full, so that the first write checks the size.
        self._has_logged_write_error = False
        self._hashes: dict[str, str] = {}

    @staticmethod
    def create_disabled() -> DiskCache:
        return DiskCache("", 0)

    def _get_path(self, stage: str, key: str, suffix: str = ".npz") -> Path:
        return self.directory / f"{stage}-{key}{suffix}"

    def load(self, stage: str, key: str, with_arrays: bool = True) -> CacheEntry | None:
        """The stored entry, or None on a miss. A corrupt entry is deleted."""
        if not self.max_bytes:
            return None
        path = self._get_path(stage, key)
        with clock.exclude_time():
            try:
                header, arrays = npz.load(path, with_arrays, memory_map=True)
            except OSError:
                return None
            except npz.CorruptFileError:
                log_info(f"The cached {stage} stage is corrupt and will be rebuilt.")
                with suppress(OSError):
                    path.unlink()
                return None
            with suppress(OSError):
                os.utime(path)  # Eviction is by modification time.
        return header, arrays

    def save(self, stage: str, key: str, header: dict[str, Any], arrays: npz.Arrays) -> None:
        size_bytes = npz.count_bytes(arrays) + _ENTRY_OVERHEAD_BYTES
        if size_bytes > self.max_bytes:
            return
        with clock.exclude_time(), self._tolerate_write_errors():
            self._bytes_since_eviction += size_bytes
            if self._bytes_since_eviction > self.max_bytes // 20:
                self._evict_to_size(self.max_bytes - max(size_bytes, self.max_bytes // 20))
                self._bytes_since_eviction = size_bytes
            if shutil.disk_usage(self.directory).free < size_bytes + _MIN_FREE_DISK_BYTES:
                raise OSError("The disk is nearly full")
            npz.save(self._get_path(stage, key), header, arrays, OWNER_ONLY)

    @contextmanager
    def _tolerate_write_errors(self) -> Iterator[None]:
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            self._log_write_error(error)
        try:
            yield
        except FileNotFoundError:  # Another process cleared the cache.
            pass
        except OSError as error:
            self._log_write_error(error)

    def _log_write_error(self, error: OSError) -> None:
        if not self._has_logged_write_error:
            self._has_logged_write_error = True
            # Not `log_info`, whose message a cached stage would store and replay.
            logger.info(f"{self.directory}: {error.strerror or error}. The run continues without caching its stages.")

    def lock_entry(self, stage: str, key: str) -> AbstractContextManager[None]:
        """While one process computes a stage, the others wait for it."""
        return hold_lock(self._get_path(stage, key, ".lock")) if self.max_bytes else nullcontext()

    def get_or_compute(
        self,
        stage: str,
        key: str,
        compute: Callable[[], CacheEntry],
        with_arrays: bool = True,
        should_store: Callable[[CacheEntry], bool] = lambda entry: True,
    ) -> CacheEntry:
        """Loads an entry, or computes it under its lock and stores it if `should_store(entry)`."""
        if entry := self.load(stage, key, with_arrays):
            return entry
        with self.lock_entry(stage, key):
            if not (entry := self.load(stage, key, with_arrays)):
                entry = compute()
                if should_store(entry):
                    self.save(stage, key, *entry)
            return entry

    def get_file_sha256(self, path: Path) -> str:
        """The SHA-256 of a file. That of a large file is cached until its stat signature changes."""
        status, key = path.stat(), compute_digest(path.resolve(), get_stat_signature(path))
        if status.st_size < 2**24 or time.time() - status.st_ctime < _MIN_FILE_AGE_SECONDS:
            return compute_file_sha256(path)
        if sha256 := self._hashes.get(key) or self._load_stored_hash(key):
            return sha256
        sha256 = self._hashes[key] = compute_file_sha256(path)
        if self.max_bytes:
            with self._tolerate_write_errors():
                text = json.dumps([sha256, compute_digest(sha256)])
                write_text(self._get_path("hash", key, ".json"), text, OWNER_ONLY)
        return sha256

    def _load_stored_hash(self, key: str) -> str | None:
        with suppress(OSError, ValueError, TypeError):
            sha256, checksum = json.loads(self._get_path("hash", key, ".json").read_bytes())
            if self.max_bytes and checksum == compute_digest(sha256):
                return str(sha256)
        return None

    def list_files(self) -> list[tuple[str, Path, os.stat_result]]:
        """The stage, path and status of each cache file, least recently used first."""
        files = []
        for path in self.directory.iterdir() if self.directory.is_dir() else ():
            with suppress(FileNotFoundError):
                if (match := _FILE_NAME.fullmatch(path.name)) and not path.is_dir():
                    files.append((match["stage"], path, path.lstat()))
        return sorted(files, key=lambda entry: entry[2].st_mtime)

    def _evict_to_size(self, size_bytes: int) -> None:
        files = self.list_files()
        excess_bytes = sum(status.st_size for _, _, status in files) - size_bytes
        for _, path, status in files:
            is_abandoned = time.time() - status.st_mtime > _ABANDONED_SECONDS
            should_remove = is_abandoned if path.suffix in (PARTIAL_SUFFIX, ".lock") else excess_bytes > 0
            if should_remove:
                with suppress(OSError):
                    path.unlink()
                excess_bytes -= status.st_size
