"""Whether an output may overwrite an existing file, so that a mistyped path does not destroy the user's data."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from recsys_core.errors import SettingsError, UrsimError, cite
from recsys_core.storage.checksums import is_unmodified_output


@dataclass(frozen=True)
class OverwritePolicy:
    """`inputs` are never overwritten. `force` allows overwriting any other file."""

    inputs: tuple[Path, ...] = ()
    force: bool = False

    def with_inputs(self, names: Iterable[str | Path | None]) -> OverwritePolicy:
        return OverwritePolicy((*self.inputs, *(Path(name) for name in names if name)), self.force)

    def check_output(self, path: Path, kind: str) -> None:
        """Raises unless `path` is absent, empty, or matches the checksum that was recorded for it under `kind`."""
        self.check_replaceable(path, f"an unmodified {kind} that ursim wrote", partial(is_unmodified_output, kind=kind))

    def check_replaceable(
        self, path: Path, kind: str, is_of_kind: Callable[[Path], bool], error_type: type[UrsimError] = SettingsError
    ) -> None:
        """Raises `error_type` unless `path` is absent, empty or satisfies `is_of_kind`, which `kind` describes."""
        if path.is_dir():
            raise error_type(f"{path} is a directory. Give a file name.")
        if not path.is_file():
            return
        if any(source.exists() and source.samefile(path) for source in self.inputs):
            raise error_type(f"{path} is one of the inputs, so it was not overwritten. Write to another file.")
        if self.force:
            return
        remedy = f"so it was not overwritten. Choose another name, or replace it with {cite('force', True)}."
        if not os.access(path, os.W_OK):
            raise error_type(f"{path} is write-protected, {remedy}")
        if path.stat().st_size and not is_of_kind(path):
            raise error_type(f"{path} exists and is not {kind}, {remedy}")
