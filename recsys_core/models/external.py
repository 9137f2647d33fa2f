"""Another tool's predictions or recommendations, which are evaluated beside models but never fitted."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recsys_core.models.config import Capability, ResultSource
from recsys_core.storage.files import check_is_file, compute_file_sha256, get_stat_signature

if TYPE_CHECKING:
    from recsys_core.io.table import Table


@dataclass(frozen=True, eq=False)
class InMemoryExternalResults:
    """A data frame that a Python caller passed instead of a file."""

    name: str
    table: Table

    def __str__(self) -> str:
        return self.name


class ExternalConfig(ResultSource):
    # An upper bound: the table's columns determine which of the two applies.
    capabilities = Capability.PREDICT | Capability.RANK

    source: Path | InMemoryExternalResults
    # The file's stat signature when the run was planned.
    stamp: tuple[int, ...] = ()

    @staticmethod
    def from_source(source: str | InMemoryExternalResults) -> ExternalConfig:
        if isinstance(source, InMemoryExternalResults):
            return ExternalConfig.model_construct(source=source)
        check_is_file(Path(source))
        return ExternalConfig.model_construct(source=Path(source), stamp=get_stat_signature(Path(source)))

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.source.name

    def get_params(self) -> dict[str, Any]:
        return {"external": str(self.source)}

    def to_keywords(self) -> dict[str, Any]:
        return self.get_params() if isinstance(self.source, Path) else {"external": self.source}

    @cached_property
    def fingerprint(self) -> str:
        # Nothing that is run from Python is cached on disk, so the frame's name is sufficient.
        return compute_file_sha256(self.source) if isinstance(self.source, Path) else self.source.name
