"""Atomic file writes, temporary files, and digests of files and of the source code."""

import hashlib
import json
import mmap
import os
import secrets
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

from recsys_core.compute.messages import log_info
from recsys_core.errors import DataError, suggest_name
from recsys_core.storage.permissions import UNRESTRICTED, AccessPolicy

PARTIAL_SUFFIX = ".partial"
_temporary_paths: set[Path] = set()


@contextmanager
def remove_on_exit(path: Path) -> Iterator[Path]:
    """Removes the file or directory at `path` when the block ends, or when the command is interrupted."""
    _temporary_paths.add(path)
    try:
        yield path
    finally:
        _remove_path(path)
        _temporary_paths.discard(path)


def discard_temporary_files() -> None:
    for path in list(_temporary_paths):
        _remove_path(path)


def _remove_path(path: Path) -> None:
    with suppress(OSError):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


@contextmanager
def create_temporary_directory(parent: Path | None = None) -> Iterator[Path]:
    """A private directory for a third-party library's temporary files."""
    with remove_on_exit(Path(tempfile.mkdtemp(PARTIAL_SUFFIX, ".ursim-", parent))) as directory:
        yield directory


@contextmanager
def open_atomic(path: Path, access: AccessPolicy = UNRESTRICTED, durable: bool = False) -> Iterator[IO[bytes]]:
    """A binary stream whose content replaces `path` only if the block raises no exception.

    Args:
        path: The file to write. Missing parent directories are created.
        access: Restricts the file's permissions.
        durable: Whether to `fsync` before the file is renamed.
    """
    if path.exists() and not path.is_file():  # A pipe or a device must be written to, not replaced.
        with path.open("wb") as stream:
            yield stream
        return
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    partial_path = target.with_name(f".{target.name[:120]}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")
    try:
        with remove_on_exit(partial_path):
            with _create_partial_file(partial_path, target, access) as stream:
                yield stream
                if durable:
                    stream.flush()
                    os.fsync(stream.fileno())
            partial_path.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial_path)):
            error.filename = str(path)
        raise


def _create_partial_file(partial_path: Path, target: Path, access: AccessPolicy) -> IO[bytes]:
    """A new file's mode follows the umask, and a replacement keeps that of `target`. `access` restricts both."""

    def open_exclusive(mode: int) -> IO[bytes]:
        return os.fdopen(os.open(partial_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb")

    try:
        target_status = target.stat()
    except FileNotFoundError:
        # A new file's group depends on the platform and on the directory's setgid bit, so an empty file probes it.
        with open_exclusive(0o600) as probe:
            group_id = os.fstat(probe.fileno()).st_gid
        partial_path.unlink()
        return open_exclusive(0o666 & access.get_allowed_mode(target, group_id))
    stream = open_exclusive(0o600)
    for owner in (-1, target_status.st_uid):  # Any member may keep the group; only root may keep another's ownership.
        with suppress(OSError, AttributeError):  # Windows has no `fchown`.
            os.fchown(stream.fileno(), owner, target_status.st_gid)
    group_id = os.fstat(stream.fileno()).st_gid
    mode = stat.S_IMODE(target_status.st_mode) & access.get_allowed_mode(target, group_id)
    if group_id != target_status.st_gid:
        mode &= ~stat.S_IRWXG
    with suppress(OSError):  # Some file systems have no modes.
        os.fchmod(stream.fileno(), mode)
    if mode != stat.S_IMODE(target_status.st_mode):
        log_info(f"{target} now has mode {mode:o}, so that no more people can read it than can read its inputs.")
    return stream


def restrict_directory(directory: Path, access: AccessPolicy) -> None:
    """Clears the permission bits of `directory` that `access` does not allow."""
    status = directory.stat()
    denied_bits = 0o777 & ~access.get_allowed_mode(directory.resolve(), status.st_gid)
    if status.st_mode & denied_bits:
        with suppress(OSError):  # Some file systems have no modes.
            directory.chmod(stat.S_IMODE(status.st_mode) & ~denied_bits)


def write_text(path: Path, text: str, access: AccessPolicy = UNRESTRICTED) -> None:
    with open_atomic(path, access) as stream:
        stream.write(text.encode("utf-8", "backslashreplace"))


def check_is_file(path: Path) -> None:
    if path.is_file():
        return
    if path.exists():
        raise DataError(f"{path} is not a regular file.")
    siblings = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
    raise DataError(f"{path} does not exist. {suggest_name(path.name, siblings[:1000])}".strip())


def read_into_buffer(stream: IO[bytes]) -> mmap.mmap | bytes:
    """A page-aligned copy of the file. Huge pages make this twice as fast as `read`."""
    size = stream.seek(0, os.SEEK_END)
    if not size:
        return b""
    content = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):
        content.madvise(mmap.MADV_HUGEPAGE)
    stream.seek(0)
    if stream.readinto(content) != size:  # type: ignore[attr-defined]
        raise OSError("it was truncated while it was read")
    return content


def get_stat_signature(path: Path) -> tuple[int, ...]:
    """Changes whenever the file is written to or replaced."""
    status = path.stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def compute_file_sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def compute_digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:32]


@cache
def compute_source_digest() -> str:
    """A digest of the library's source, so that any edit outside `reporting` invalidates every cached stage."""
    root = Path(__file__).parents[1]
    sources = sorted(path for path in root.rglob("*.py") if not path.is_relative_to(root / "reporting"))
    return hashlib.sha256(b"".join(path.read_bytes().replace(b"\r\n", b"\n") for path in sources)).hexdigest()
