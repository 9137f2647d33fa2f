"""Resolves an input argument to a file, a zip member, a pipe or the part files of a directory."""

import atexit
import glob
import mmap
import re
import shutil
import sys
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from itertools import filterfalse, takewhile
from pathlib import Path, PurePath, PurePosixPath
from typing import IO
from urllib.parse import unquote

from recsys_core.compute import memory
from recsys_core.errors import DataError, UrsimError, cite
from recsys_core.io.formats.transactional import Partition, select_current_files
from recsys_core.parameters.fields import STANDARD_INPUT
from recsys_core.storage.files import check_is_file, create_temporary_directory, read_into_buffer

ByteBuffer = bytes | bytearray | mmap.mmap

MAX_DECOMPRESSED_BYTES = 100 * 10**9
# Ratings compress about fivefold; only a corrupt or malicious archive approaches this ratio.
MAX_COMPRESSION_RATIO = 200
MAX_PART_FILES = 100_000
_RATIO_EXEMPT_BYTES = 2**28
# Documents, export manifests, and the files that Windows and Office put beside a user's.
_AUXILIARY_NAME = re.compile(r"(readme|licen[sc]e)(\.\w+)?|(.*[._-])?manifest(\.json)?|thumbs\.db|desktop\.ini|~\$.*")
# Backups, unfinished copies, checksums and Athena's schema files.
_AUXILIARY_SUFFIX = re.compile(r"(~|\.(bak|tmp|temp|partial|crdownload|inprogress|_copying_|crc|md5|sha256|metadata))$")
_FORMAT_SUFFIXES = re.compile(r"(\.(csv|tsv|jsonl?|ndjson|parquet|feather|arrow|orc|xlsx?|ods|gz|bz2|xz|zst|zip))+$")


@dataclass(frozen=True)
class InputFile:
    path: Path
    member: str | None = None
    # For a spooled pipe: the name to show in messages.
    alias: str | None = None
    # For a part of a partitioned table: the names and values of the columns that the file does not store.
    partition: Partition = ()

    @staticmethod
    def from_path(path: Path) -> InputFile:
        check_is_file(path)
        if path.suffix.lower() != ".zip":
            return InputFile(path)
        members = list_zip_members(path)
        members = [name for name in members if not _is_metadata(PurePosixPath(name))] or members
        if len(members) != 1:
            raise DataError(f"{path} holds {len(members)} files, not one. Extract it, or give it as {cite('dataset')}.")
        return InputFile(path, members[0])

    def __str__(self) -> str:
        return self.alias or (f"{self.path} ({self.member})" if self.member else str(self.path))

    @property
    def name(self) -> str:
        return PurePosixPath(self.member or self.path.name).name.lower()

    @property
    def files(self) -> tuple[InputFile, ...]:
        return (self,)

    def check_decompressed_size(self, size: int) -> None:
        ratio_limit = max(_RATIO_EXEMPT_BYTES, MAX_COMPRESSION_RATIO * self.path.stat().st_size)
        if size > min(MAX_DECOMPRESSED_BYTES, ratio_limit):
            raise DataError(f"{self} decompresses past the limit: 100 GB, or {MAX_COMPRESSION_RATIO} times its size.")

    def read_bytes(self, memory_limit: int | None) -> ByteBuffer:
        """Returns the decompressed content. `memory_limit` is in bytes, or None for the default."""
        from xopen import xopen

        memory.check_limit(self.path.stat().st_size, memory_limit, f"Reading {self}")
        try:
            with ExitStack() as stack:
                stream: IO[bytes] = stack.enter_context(self.path.open("rb"))
                if self.member:
                    decompressor = stack.enter_context(zipfile.ZipFile(stream)).open(self.member)
                elif (decompressor := xopen(stream, "rb", threads=0)) is stream:
                    return read_into_buffer(stream)
                content = bytearray()
                while block := decompressor.read(2**24):
                    content += block
                    self.check_decompressed_size(len(content))
                    memory.check_limit(len(content), memory_limit, f"Reading {self}")
                return content
        except UrsimError, PermissionError, MemoryError:
            raise
        except Exception as error:  # Each decompressor raises its own exception types.
            raise DataError(f"{self} is corrupt or truncated ({error}).") from None


@dataclass(frozen=True)
class PartitionedInput:
    """Part files that together form one table, as Spark and Dask write them."""

    pattern: str
    files: tuple[InputFile, ...]

    def __str__(self) -> str:
        return self.pattern

    @property
    def name(self) -> str:
        return Path(self.pattern).name


def resolve_input(name: str | Path) -> InputFile | PartitionedInput:
    """`name` is a file, a named pipe, a directory, a glob pattern, or "-" for standard input."""
    path = Path(name)
    if name == STANDARD_INPUT:
        if sys.stdin is None or sys.stdin.isatty():
            raise DataError("'-' means standard input, and nothing is piped into this command.")
        return _spool_pipe(sys.stdin.buffer, "standard input")
    if path.is_fifo():
        return _spool_pipe(path, str(path))
    if path.is_dir():
        return _collect_parts(path, path, _walk_files(path))
    if not path.exists() and glob.has_magic(str(path)):
        matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207  The pattern is absolute.
        root = Path(*takewhile(lambda name: not glob.has_magic(name), path.parts))
        return _collect_parts(path, root, matches)
    return InputFile.from_path(path)


def _walk_files(root: Path) -> Iterator[Path]:
    """Follows symbolic links to directories outside `root`, and visits each directory once."""
    real_root, visited = root.resolve(), set()
    for directory, subdirectory_names, file_names in root.walk(on_error=_raise_error, follow_symlinks=True):
        real_directory = directory.resolve()
        is_link = real_directory != real_root / directory.relative_to(root)
        overlaps_root = real_directory.is_relative_to(real_root) or real_root.is_relative_to(real_directory)
        if (is_link and overlaps_root) or real_directory in visited:
            subdirectory_names.clear()
            continue
        visited.add(real_directory)
        subdirectory_names[:] = sorted(filterfalse(_is_hidden_directory, subdirectory_names))
        yield from (directory / name for name in file_names)


def _raise_error(error: OSError) -> None:
    """`Path.walk` would skip an unreadable directory, and so its parts."""
    raise error


def _collect_parts(pattern: Path, root: Path, entries: Iterable[Path]) -> PartitionedInput:
    """`root` is the directory that contains all `entries`. The names of its ancestors have no effect."""
    literal_names = pattern.relative_to(root).parts
    paths = sorted(entry for entry in entries if not _is_metadata(entry.relative_to(root), literal_names))
    paths = [path for path in paths if path.is_file() and path.stat().st_size]
    partitions = select_current_files({path: _parse_partition(path, root) for path in paths})
    if not 0 < len(partitions) <= MAX_PART_FILES:
        raise DataError(f"{pattern} has {len(partitions):,} data files; a table has 1 to {MAX_PART_FILES:,}.")
    _check_no_copies(partitions)
    files = [replace(InputFile.from_path(path), partition=partition) for path, partition in partitions.items()]
    return PartitionedInput(str(pattern), tuple(files))


def _check_no_copies(paths: Iterable[Path]) -> None:
    """Raises for one part in two formats, such as `a.csv` and `a.csv.gz`, whose rows would be counted twice."""
    path_by_stem: dict[str, Path] = {}
    for path in paths:
        first_path = path_by_stem.setdefault(_FORMAT_SUFFIXES.sub("", str(path)), path)
        if first_path != path:
            raise DataError(
                f"{first_path} and {path.name} seem to be one table in two formats. Select one format with a pattern "
                f"in quotes, such as '{path.parent / ('*' + path.suffix)}'."
            )


def _is_metadata(relative_path: PurePath, literal_names: tuple[str, ...] = ()) -> bool:
    """Documents, and hidden or temporary files. Partition directories and the pattern's `literal_names` are exempt."""
    file_name = relative_path.name.lower()
    suffix = _AUXILIARY_SUFFIX.search(file_name)
    has_auxiliary_suffix = bool(suffix and not "".join(literal_names).lower().endswith(suffix[0]))
    is_auxiliary = has_auxiliary_suffix or bool(_AUXILIARY_NAME.fullmatch(file_name))
    directories = [name for name in relative_path.parent.parts if name not in literal_names]
    return is_auxiliary or file_name.startswith(("_", ".")) or any(map(_is_hidden_directory, directories))


def _is_hidden_directory(name: str) -> bool:
    """A partition's column name may start with an underscore."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name) or name == "lost+found"


def _parse_partition(path: Path, root: Path) -> Partition:
    """Spark and Hive move a column's value into a directory's name, as in `user=7/part-0.parquet`."""
    root_names = list(takewhile(lambda name: "=" in name, reversed(root.parts)))
    directories = [*reversed(root_names), *path.relative_to(root).parent.parts]
    pairs = [name.split("=", 1) for name in directories if "=" in name]
    return tuple((name, "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)) for name, value in pairs)


@cache
def _spool_pipe(pipe: IO[bytes] | Path, alias: str) -> InputFile:
    """A pipe can be read only once, so it is copied to a private file that lasts until the process exits."""
    cleanup = ExitStack()
    atexit.register(cleanup.close)
    path = cleanup.enter_context(create_temporary_directory()) / "pipe"
    with ExitStack() as stack, path.open("wb") as copy:
        shutil.copyfileobj(stack.enter_context(pipe.open("rb")) if isinstance(pipe, Path) else pipe, copy)
    return InputFile(path, alias=alias)


def list_zip_members(path: Path) -> list[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            names = [member.filename for member in archive.infolist() if not member.is_dir()]
    except zipfile.BadZipFile:
        raise DataError(f"{path} is not a valid zip archive. Give a file of ratings as {cite('ratings')}.") from None
    return [name for name in names if not PurePosixPath(name).name.startswith(".")]
