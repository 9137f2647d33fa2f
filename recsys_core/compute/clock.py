"""A monotonic clock that excludes compilation and cache I/O, so that a model's timings do not include them."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_lock = threading.Lock()
_pause_count = 0
_paused_at = 0.0
_excluded_seconds = 0.0


def get_time() -> float:
    with _lock:
        return (_paused_at if _pause_count else time.perf_counter()) - _excluded_seconds


def stop_clock() -> None:
    global _pause_count, _paused_at
    with _lock:
        if not _pause_count:
            _paused_at = time.perf_counter()
        _pause_count += 1


def resume_clock() -> None:
    global _pause_count, _excluded_seconds
    with _lock:
        _pause_count -= 1
        if not _pause_count:
            _excluded_seconds += time.perf_counter() - _paused_at


@contextmanager
def exclude_time() -> Iterator[None]:
    stop_clock()
    try:
        yield
    finally:
        resume_clock()
