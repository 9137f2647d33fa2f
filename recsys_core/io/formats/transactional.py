"""Transactional table formats. Their directories keep the files of overwritten and deleted rows."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from recsys_core.errors import DataError

type Partition = tuple[tuple[str, str], ...]

_COMMIT_NAME = re.compile(r"\d{20}\.json")
_CHECKPOINT_NAME = re.compile(r"(?P<version>\d{20})\.checkpoint(\.\d{10}\.(?P<part_count>\d{10}))?\.parquet")
_BATCH_NAME = re.compile(r"\d+(\.compact)?")
# The glob pattern that identifies each format's root directory.
_UNSUPPORTED_FORMATS = {
    "metadata/*.metadata.json*": "Iceberg",
    ".hoodie": "Hudi",
    "manifest/manifest-list-*": "Paimon",
    "*delta_0??????_0??????*/": "Hive ACID",
    "base_0??????*/": "Hive ACID",
}
_EXPORT_ADVICE = "Export the table's current version to Parquet or CSV."


def select_current_files(partitions: dict[Path, Partition]) -> dict[Path, Partition]:
    """Drops the paths that a commit log excludes from its table's latest version. It may supply partition values."""
    selected = dict(partitions)
    parents = {path.parent for path in partitions}
    for directory in sorted(parents.union(*(parent.parents for parent in parents))):
        for marker, format_name in _UNSUPPORTED_FORMATS.items():
            if any(directory.glob(marker)):
                raise DataError(
                    f"{directory} is an Apache {format_name} table ({marker}), whose data files may include deleted "
                    f"rows. {_EXPORT_ADVICE}"
                )
        for log_name, replay_log in _LOG_READERS.items():
            if (directory / log_name).is_dir():
                current = replay_log(directory / log_name)
                selected = {
                    path: current.get(path) or partition
                    for path, partition in selected.items()
                    if path in current or not path.is_relative_to(directory)
                }
        for path in _list_stale_databricks_files(directory):
            selected.pop(path, None)
    return selected


def _list_stale_databricks_files(directory: Path) -> set[Path]:
    """The files that a `_committed_ID` marker removes, and those of a `_started_ID` transaction without one."""
    stale_paths: set[Path] = set()
    for marker in directory.glob("_committed_*"):
        try:
            stale_paths.update(directory / name for name in json.loads(marker.read_bytes())["removed"])
        except (ValueError, KeyError, TypeError) as error:
            raise DataError(f"{marker} is not a valid Databricks commit marker ({error!r}).") from None
    for marker in directory.glob("_started_[0-9]*"):
        transaction_id = marker.name.removeprefix("_started_")
        if not (directory / f"_committed_{transaction_id}").exists():
            stale_paths.update(directory.glob(f"*-tid-{transaction_id}-*"))
    return stale_paths


def _replay_streaming_log(log_directory: Path) -> dict[Path, Partition]:
    """The files that Spark Structured Streaming committed.

    The log has the absolute URIs at the time of writing. Each file name has a UUID, so the name identifies the file.
    """
    batches = [path for path in log_directory.iterdir() if _BATCH_NAME.fullmatch(path.name)]
    try:
        lines = [line for path in batches for line in path.read_bytes().splitlines()[1:] if line.strip()]
        names = {unquote(json.loads(line)["path"]).rpartition("/")[2] for line in lines}
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(f"{log_directory} is not a valid Spark streaming log ({error!r}).") from None
    return {path: () for path in log_directory.parent.rglob("*") if path.name in names}


def _replay_delta_log(log_directory: Path) -> dict[Path, Partition]:
    """The data files of the latest version, with their partition values."""
    additions: dict[str, dict[str, Any]] = {}
    configuration: dict[str, str] = {}
    try:
        for actions in _read_versions(log_directory):
            # A commit may remove and add the same path, in either order, to change its deletion vector.
            for removal in _select_actions(actions, "remove"):
                additions.pop(unquote(removal["path"]), None)
            for addition in _select_actions(actions, "add"):
                additions[unquote(addition["path"])] = addition
            for metadata in _select_actions(actions, "metaData"):
                configuration = dict(metadata.get("configuration") or {})
            if any(_select_actions(actions, "sidecar")):
                raise DataError(f"{log_directory}: checkpoints with sidecar files are not supported. {_EXPORT_ADVICE}")
        files = {log_directory.parent / name: _parse_partition(addition) for name, addition in additions.items()}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DataError(f"{log_directory} is not a valid Delta log ({error!r}).") from None
    if any(addition.get("deletionVector") for addition in additions.values()):
        raise DataError(f"{log_directory}: deletion vectors are not supported. {_EXPORT_ADVICE}")
    if configuration.get("delta.columnMapping.mode", "none") != "none":
        raise DataError(f"{log_directory}: column mapping is not supported. {_EXPORT_ADVICE}")
    for name in additions:
        if name.startswith("/") or re.match(r"\w+:/", name) or ".." in name.split("/"):
            raise DataError(f"{log_directory} lists {name}, which is not relative to the table. {_EXPORT_ADVICE}")
    for path in files:
        if not path.is_file():
            raise DataError(f"{log_directory} lists the data file {path}, which does not exist.")
    return files


def _read_versions(log_directory: Path) -> Iterator[list[dict[str, Any]]]:
    """The actions of the latest checkpoint, if there is one, and then those of each later commit."""
    paths = list(log_directory.iterdir())
    commits = {int(path.name[:20]): path for path in paths if _COMMIT_NAME.fullmatch(path.name)}
    checkpoints = _find_complete_checkpoints(paths)
    checkpoint_version = max(checkpoints, default=-1)
    for path in checkpoints.get(checkpoint_version, []):
        import pyarrow.parquet as pq

        with pq.ParquetFile(path) as checkpoint:
            yield checkpoint.read(["add", "metaData", "sidecar"]).to_pylist()
    for version in range(checkpoint_version + 1, max(commits, default=0) + 1):
        if version not in commits:
            raise DataError(f"{log_directory} has no commit file for version {version}. {_EXPORT_ADVICE}")
        yield [json.loads(line) for line in commits[version].read_bytes().splitlines() if line.strip()]


def _find_complete_checkpoints(paths: list[Path]) -> dict[int, list[Path]]:
    """The files of each version's checkpoint. A multi-part checkpoint that lacks a part is ignored."""
    groups: dict[tuple[int, int], list[Path]] = {}
    for path in sorted(paths):
        if match := _CHECKPOINT_NAME.fullmatch(path.name):
            groups.setdefault((int(match["version"]), int(match["part_count"] or 1)), []).append(path)
    return {version: parts for (version, part_count), parts in groups.items() if len(parts) == part_count}


def _select_actions(actions: list[dict[str, Any]], action_type: str) -> list[dict[str, Any]]:
    return [action[action_type] for action in actions if action.get(action_type)]


def _parse_partition(addition: dict[str, Any]) -> Partition:
    values = dict(addition.get("partitionValues") or {})
    return tuple((name, value or "") for name, value in values.items())


_LOG_READERS: dict[str, Callable[[Path], dict[Path, Partition]]] = {
    "_delta_log": _replay_delta_log,
    "_spark_metadata": _replay_streaming_log,
}
