"""The permissions of the inputs, so that an output is readable by no one who cannot read them."""

import os
import stat
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

_OWNER_BITS, _GROUP_BITS, _OTHER_BITS = 0o700, 0o070, 0o007


class _Restriction(NamedTuple):
    """An input, or an ancestor directory of one, that denies access to other users."""

    path: Path
    # The group that has access, if any.
    group_id: int | None


@dataclass(frozen=True)
class AccessPolicy:
    restrictions: tuple[_Restriction, ...] = ()

    @staticmethod
    def from_inputs(inputs: Iterable[Path]) -> AccessPolicy:
        restrictions = []
        for path in map(Path.resolve, inputs):
            for component in (path, *path.parents):
                status = component.stat()
                is_directory = stat.S_ISDIR(status.st_mode)
                others_have_access = status.st_mode & (stat.S_IXOTH if is_directory else stat.S_IROTH)
                group_has_access = status.st_mode & (stat.S_IXGRP if is_directory else stat.S_IRGRP)
                if not others_have_access:
                    restrictions.append(_Restriction(component, status.st_gid if group_has_access else None))
        return AccessPolicy(tuple(restrictions))

    def __and__(self, other: AccessPolicy) -> AccessPolicy:
        return AccessPolicy(self.restrictions + other.restrictions)

    def get_allowed_mode(self, output_path: Path, group_id: int) -> int:
        """The permission bits that a file at `output_path` with the group `group_id` may have."""
        # A restricted directory that also contains the output already protects it.
        restrictions = [restriction for restriction in self.restrictions if restriction.path not in output_path.parents]
        if not restrictions:
            return _OWNER_BITS | _GROUP_BITS | _OTHER_BITS
        if all(restriction.group_id == group_id for restriction in restrictions):
            return _OWNER_BITS | _GROUP_BITS
        return _OWNER_BITS


UNRESTRICTED = AccessPolicy()
OWNER_ONLY = AccessPolicy((_Restriction(Path(os.devnull), None),))
