"""Checksum sidecar files, which show that ursim wrote an output and that it has not been modified since.

The sidecar of `lists.csv` is `.lists.csv.ursim-checksum`. It holds the output's SHA-256 and its kind, a label that
keeps one command from replacing another's output. It lies beside the output, so it moves with their directory.
"""

import json
from pathlib import Path
from typing import NamedTuple

from recsys_core.compute.messages import logger
from recsys_core.errors import cite, render_message
from recsys_core.storage.files import compute_file_sha256, write_text
from recsys_core.storage.permissions import AccessPolicy

_MAX_SIDECAR_BYTES = 2**16


class Checksum(NamedTuple):
    kind: str
    sha256: str


def _get_sidecar_path(output_path: Path) -> Path:
    target = output_path.resolve()
    return target.with_name(f".{target.name}.ursim-checksum")


def write_checksum(output_path: Path, kind: str, access: AccessPolicy) -> None:
    """Records the current content of `output_path`. A pipe or a device gets no sidecar."""
    if not output_path.resolve().is_file():
        return
    try:
        checksum = Checksum(kind, compute_file_sha256(output_path))
        remove_checksum(output_path)  # `write_text` would follow a symbolic link.
        write_text(_get_sidecar_path(output_path), json.dumps(checksum._asdict()) + "\n", access)
    except OSError as error:
        message = f"Could not save the checksum of {output_path} ({error.strerror})."
        logger.warning(render_message(f"{message} Replacing it needs {cite('force', True)}."))


def read_checksum(output_path: Path) -> Checksum | None:
    """None if the sidecar is missing, unreadable or malformed."""
    try:
        with _get_sidecar_path(output_path).open("rb") as stream:
            return Checksum(**json.loads(stream.read(_MAX_SIDECAR_BYTES)))
    except OSError, ValueError, TypeError, RecursionError:
        return None


def remove_checksum(output_path: Path) -> None:
    _get_sidecar_path(output_path).unlink(missing_ok=True)


def is_unmodified_output(path: Path, kind: str) -> bool:
    checksum = read_checksum(path)
    return checksum is not None and checksum.kind == kind and checksum.sha256 == compute_file_sha256(path)
