"""Stages: steps that several fits share. Each is computed once, and cached with its timing.

A stage is a pure function whose arguments are its entire cache key, so a cached result cannot be stale and its callers
need not know of the cache.
"""

import functools
import secrets
import typing
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from recsys_core.compute import clock, memory
from recsys_core.compute.context import set_context_variable
from recsys_core.storage import npz, records
from recsys_core.storage.cache import CacheEntry, DiskCache
from recsys_core.storage.environment import get_model_versions
from recsys_core.storage.files import compute_digest

_SMALL_RESULT_BYTES = 2**22
# The throughput of writing an entry to a typical disk and reading it back.
_DISK_BYTES_PER_SECOND = 150_000_000


@dataclass
class Timing:
    """Seconds by stage. The union of two timings counts a shared stage once."""

    seconds_by_stage: dict[str, float] = field(default_factory=dict)
    _nested_seconds: float = 0.0

    def __or__(self, other: Timing) -> Timing:
        return Timing(self.seconds_by_stage | other.seconds_by_stage)

    @property
    def seconds(self) -> float:
        return sum(self.seconds_by_stage.values())


class _StageResult(NamedTuple):
    value: Any
    seconds_by_stage: dict[str, float]
    size_bytes: int


class StageCache:
    """An in-memory LRU cache of stage results, in front of an optional `DiskCache`."""

    def __init__(self, disk_cache: DiskCache | None = None, memory_limit: int | None = None) -> None:
        self._disk_cache = disk_cache or DiskCache.create_disabled()
        self.memory_limit = memory_limit
        self._results: dict[str, _StageResult] = {}
        self._active_timings: list[Timing] = []

    def activate(self) -> AbstractContextManager[None]:
        """Inside the block, stages use this cache. Outside any such block they are not cached."""
        return set_context_variable(_active_cache, self)

    @contextmanager
    def measure_time(self, name: str | None = None) -> Iterator[Timing]:
        name, timing, start = name or secrets.token_hex(8), Timing(), clock.get_time()
        self._active_timings.append(timing)
        try:
            yield timing
        finally:
            self._active_timings.pop()
            elapsed = clock.get_time() - start
            timing.seconds_by_stage[name] = max(elapsed - timing._nested_seconds, 0.0)
            if self._active_timings:
                self._active_timings[-1]._nested_seconds += elapsed
                self._active_timings[-1].seconds_by_stage |= timing.seconds_by_stage

    def get_or_compute(self, name: str, key: str, compute: Callable[[], Any], result_type: type, on_disk: bool) -> Any:
        def compute_entry() -> CacheEntry:
            with self.measure_time(key) as timing:
                result = compute()
            description, arrays = records.serialize_record(result)
            return {"seconds": timing.seconds_by_stage, "result": description}, arrays

        def should_store(entry: CacheEntry) -> bool:
            """Whether computing the entry takes longer than writing it and reading it back."""
            header, arrays = entry
            return bool(npz.count_bytes(arrays) < _SMALL_RESULT_BYTES + _DISK_BYTES_PER_SECOND * header["seconds"][key])

        if (cached := self._results.pop(key, None)) is None:
            header, arrays = (
                self._disk_cache.get_or_compute(name, key, compute_entry, should_store=should_store)
                if on_disk
                else compute_entry()
            )
            value: Any = records.deserialize_record(result_type, header["result"], arrays)
            cached = _StageResult(value, header["seconds"], npz.count_bytes(arrays))
        self._results[key] = cached
        self._evict_results()
        if self._active_timings:
            self._active_timings[-1].seconds_by_stage |= cached.seconds_by_stage
        return cached.value

    def _evict_results(self) -> None:
        sizes = {key: result.size_bytes for key, result in self._results.items()}
        excess_bytes = sum(sizes.values()) - memory.get_scratch_budget(self.memory_limit)
        # Small results, such as biases, are evicted last: they are used often and free little memory.
        for key in sorted(list(sizes)[:-1], key=lambda key: sizes[key] < _SMALL_RESULT_BYTES):
            if excess_bytes <= 0:
                break
            excess_bytes -= self._results.pop(key).size_bytes


_active_cache: ContextVar[StageCache | None] = ContextVar("stages", default=None)


def measure_time() -> AbstractContextManager[Timing]:
    """Times a block: its elapsed time, plus the recorded time of each cached stage that it uses."""
    return (_active_cache.get() or StageCache()).measure_time()


def cache_stage[Function: Callable[..., Any]](name: str, on_disk: bool = True) -> Callable[[Function], Function]:
    """Caches a function that returns an array or a record. Each argument is a plain value or has a `fingerprint`."""

    def decorate(function: Any) -> Any:
        @functools.wraps(function)
        def call_cached(*arguments: Any) -> Any:
            stage_cache = _active_cache.get()
            if stage_cache is None:
                return function(*arguments)
            with clock.exclude_time():
                fingerprints = [getattr(argument, "fingerprint", argument) for argument in arguments]
                key = compute_digest(get_model_versions(), function.__qualname__, fingerprints)
            result_type = typing.get_type_hints(function)["return"]
            uses_disk = on_disk and all(getattr(argument, "is_cacheable", True) for argument in arguments)
            return stage_cache.get_or_compute(name, key, lambda: function(*arguments), result_type, uses_disk)

        return call_cached

    return decorate
