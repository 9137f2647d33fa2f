"""The memory limit, and the budgets that derive from it.

`memory_limit` is the `memory` setting in bytes. None means 80% of the machine's memory.
"""

import sys
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cache
from typing import NamedTuple

from recsys_core.compute import cgroups
from recsys_core.compute.context import set_context_variable
from recsys_core.errors import ResourceError, cite

# Caching more than this (a full similarity matrix, stage results) saves little time.
_MAX_SCRATCH_BYTES = 2**29
# The interpreter and its libraries, including the file readers.
_PROCESS_OVERHEAD_BYTES = 285_000_000
# Stage results, a full similarity matrix and a search's sums may coexist, each within one scratch budget.
_SCRATCH_BUDGET_COUNT = 3

_reserved_bytes: ContextVar[float] = ContextVar("reserved", default=0)
_recorded_requirements: ContextVar[list[float] | None] = ContextVar("required", default=None)


class MemoryEstimate(NamedTuple):
    """A memory requirement, and the remedy to suggest if it exceeds the limit."""

    size_bytes: float
    advice: str = "use less data"


def format_bytes(size_bytes: float) -> str:
    for unit, factor in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if size_bytes >= factor:
            return f"{size_bytes / factor:,.1f} {unit}"
    return f"{size_bytes / 1e3:.0f} kB"


@cache
def get_machine_memory() -> int:
    """The minimum of the physical memory, the cgroup limits and the process's address-space limit."""
    import psutil

    limits = [psutil.virtual_memory().total, *cgroups.read_memory_limits()]
    if sys.platform == "linux":
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)


def get_limit(memory_limit: int | None) -> int:
    return memory_limit or int(0.8 * get_machine_memory())


def get_available_bytes(memory_limit: int | None) -> int:
    """The limit minus the process overhead and the bytes reserved with `reserve_bytes`."""
    return max(get_limit(memory_limit) - add_process_overhead(_reserved_bytes.get()), 0)


def get_scratch_budget(memory_limit: int | None) -> int:
    """The maximum size in bytes of each optional buffer, which is allocated only to save time."""
    return min(_MAX_SCRATCH_BYTES, get_available_bytes(memory_limit) // _SCRATCH_BUDGET_COUNT)


def add_process_overhead(size_bytes: float) -> int:
    return int(size_bytes) + _PROCESS_OVERHEAD_BYTES


def check_limit(size_bytes: float, memory_limit: int | None, operation: str, advice: str = "use less data") -> None:
    """Raises `ResourceError` if `size_bytes` and the process overhead exceed the limit."""
    if (requirements := _recorded_requirements.get()) is not None:
        requirements.append(size_bytes)
    if add_process_overhead(size_bytes) > get_limit(memory_limit):
        raise ResourceError(
            f"{operation} needs about {format_bytes(add_process_overhead(size_bytes))} of memory, and "
            f"{format_bytes(get_limit(memory_limit))} is allowed. Raise {cite('memory')}, or {advice}."
        )


def record_requirements(requirements: list[float]) -> AbstractContextManager[None]:
    """Inside the block, `check_limit` appends each `size_bytes` to `requirements`."""
    return set_context_variable(_recorded_requirements, requirements)


def reserve_bytes(size_bytes: float) -> AbstractContextManager[None]:
    """Inside the block, `size_bytes` are subtracted from the available bytes."""
    return set_context_variable(_reserved_bytes, size_bytes)
