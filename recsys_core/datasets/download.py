"""Downloading MovieLens archives and published splits. A file gets its final name only if its checksum matches."""

import hashlib
import logging
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recsys_core.compute.messages import ProgressCallback, log_info, track_progress
from recsys_core.datasets.archives import ARCHIVES, GROUPLENS_URL, LICENCE_NOTICE
from recsys_core.datasets.options import DatasetOptions
from recsys_core.errors import DataError, ResourceError, cite
from recsys_core.storage.files import (
    check_is_file,
    compute_file_sha256,
    create_temporary_directory,
    open_atomic,
    remove_on_exit,
)
from recsys_core.storage.locks import hold_lock

GITHUB_RAW_URL = "https://raw.githubusercontent.com/"
_MAX_GITHUB_FILE_BYTES = 100 * 2**20
_RETRIES = 2
_TIMEOUT_SECONDS = 30


def get_archive_path(name: str, options: DatasetOptions) -> Path:
    return Path(options.data_dir, f"{name}.zip")


def download_archive(name: str, options: DatasetOptions, local_copy: Path | None = None, force: bool = False) -> Path:
    """Puts the verified archive `name` in the data directory, unless it is there already, and returns its path.

    Args:
        name: A key of `ARCHIVES`.
        options: Supplies `data_dir` and `mirror`.
        local_copy: A file to verify and copy, instead of downloading.
        force: Whether to overwrite a file with another checksum.
    """
    archive, target = ARCHIVES[name], get_archive_path(name, options)

    def is_valid(path: Path) -> bool:
        return compute_file_sha256(path) == archive.sha256

    target.parent.mkdir(parents=True, exist_ok=True)
    log_info(LICENCE_NOTICE)
    with remove_on_exit(target.with_name(f".{target.name}.lock")) as lock, hold_lock(lock):
        if target.exists() and is_valid(target):
            return target
        if target.exists() and not force:
            raise DataError(f"{target} exists and is not GroupLens's {name}.zip. {cite('force', True)} replaces it.")
        if local_copy:
            check_is_file(local_copy)
            if not is_valid(local_copy):
                raise DataError(
                    f"{local_copy} is not GroupLens's {name}.zip: its checksum differs. If it is complete, use it "
                    f"directly with {cite('dataset', str(local_copy))}."
                )
            _copy_atomically(local_copy, target)
        else:
            log_info(f"Downloading {name} ({archive.size_bytes / 1e6:,.0f} MB).")
            url = f"{(options.mirror or GROUPLENS_URL).rstrip('/')}/{name}.zip"
            remedy = f"Get {GROUPLENS_URL}{name}.zip another way, then run: ursim download {name} --from ZIP"
            _download_file(name, url, archive.size_bytes, is_valid, target, remedy)
    return target


def compute_git_blob_id(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, lambda: hashlib.sha1(b"blob %d\0" % path.stat().st_size)).hexdigest()


def download_repository_file(
    repository: str, commit: str, remote_path: str, git_blob: str, target: Path, options: DatasetOptions
) -> None:
    """Downloads `remote_path` at `commit` from GitHub, unless `target` already has the blob id `git_blob`."""
    if target.is_file() and compute_git_blob_id(target) == git_blob:
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    log_info(f"Downloading {remote_path} from {repository}. It belongs to its authors.")
    url = f"{(options.mirror or GITHUB_RAW_URL).rstrip('/')}/{repository}/{commit}/{remote_path}"
    remedy = f"Clone https://github.com/{repository}, check out {commit}, and give that directory as {cite('dataset')}."
    _download_file(remote_path, url, None, lambda path: compute_git_blob_id(path) == git_blob, target, remedy)


def _copy_atomically(source: Path, target: Path) -> None:
    with source.open("rb") as input_stream, open_atomic(target) as output_stream:
        shutil.copyfileobj(input_stream, output_stream)


@dataclass
class _TransferMonitor:
    """The progress bar interface that pooch calls. It also aborts a transfer that far exceeds `expected_bytes`."""

    advance: ProgressCallback
    expected_bytes: int
    # The file that the current attempt writes.
    path: Path = Path()
    # The maximum over all attempts, so that a retry never moves the progress backwards.
    reported_bytes: int = 0

    def update(self, chunk_size: int) -> None:
        """pooch passes the maximum `chunk_size`, not the bytes received, so the size of its flushed file is used."""
        received_bytes = self.path.stat().st_size
        if received_bytes > 2 * self.expected_bytes + 2**20:
            raise ValueError(f"received {received_bytes} bytes; expected {self.expected_bytes}")
        self.advance(max(received_bytes - self.reported_bytes, 0))
        self.reported_bytes = max(received_bytes, self.reported_bytes)

    def close(self) -> None:
        """pooch requires `close` and `reset`. `track_progress` manages the display."""

    reset = close


def _download_file(
    name: str, url: str, size_bytes: int | None, is_valid: Callable[[Path], bool], target: Path, remedy: str
) -> None:
    import pooch
    import requests

    pooch.get_logger().setLevel(logging.ERROR)
    # pooch creates temporary files that it may not remove, so it works in a temporary directory.
    with (
        create_temporary_directory(target.parent) as directory,
        track_progress(f"downloading {name}" if size_bytes else "", size_bytes or 0) as advance,
    ):
        monitor = _TransferMonitor(advance, size_bytes or _MAX_GITHUB_FILE_BYTES)
        downloader = pooch.HTTPDownloader(progressbar=monitor, chunk_size=2**16, timeout=_TIMEOUT_SECONDS)

        def download_and_verify(url: str, output_path: str, fetcher: Any) -> None:
            monitor.path = Path(output_path)
            downloader(url, output_path, fetcher)
            if not is_valid(monitor.path):
                raise ValueError("the checksum differs")

        fetcher = pooch.Pooch(directory, "", {"file": None}, {"file": url}, retry_if_failed=_RETRIES)
        try:
            return _copy_atomically(Path(fetcher.fetch("file", downloader=download_and_verify)), target)
        except requests.exceptions.SSLError:
            cause = "the server's certificate could not be verified"
        except requests.exceptions.ProxyError:
            cause = "the proxy could not be used"
        except requests.exceptions.HTTPError as error:
            cause = f"the server answered {error.response.status_code}"
        except requests.exceptions.ChunkedEncodingError:
            cause = "the transfer was cut short"
        except requests.exceptions.RequestException:
            cause = "the server could not be reached"
        except ValueError:
            cause = "the response is not that file (its checksum differs)"
    raise ResourceError(f"Could not download {name}: {cause}. {remedy}")
