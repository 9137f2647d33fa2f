"""Runs serial kernels over fixed blocks on a thread pool.

The blocks depend only on the data, never on the thread count, so results are bitwise reproducible.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cache
from threading import Lock
from typing import Any

from recsys_core.compute import cgroups
from recsys_core.compute.context import set_context_variable
from recsys_core.compute.messages import track_progress

_thread_limit: ContextVar[int | None] = ContextVar("threads", default=None)


@cache
def _count_usable_cores() -> int:
    return min([os.process_cpu_count() or 1, *cgroups.read_cpu_limits()])


def get_thread_count() -> int:
    return _thread_limit.get() or _count_usable_cores()


def limit_threads(thread_count: int | None) -> AbstractContextManager[None]:
    return set_context_variable(_thread_limit, thread_count or _thread_limit.get())


class _SerialBlas:
    """The BLAS thread count is process-wide, so the first entry sets it to 1 and the last exit restores it."""

    def __init__(self) -> None:
        import scipy.linalg  # noqa: F401  The controller sees only libraries that are already loaded.
        from threadpoolctl import ThreadpoolController

        self._libraries = ThreadpoolController().select(user_api="blas").lib_controllers
        self._lock, self._entry_count = Lock(), 0
        self._previous_thread_counts: list[int] = []

    def __enter__(self) -> None:
        with self._lock:
            self._entry_count += 1
            if self._entry_count == 1:
                self._previous_thread_counts = [library.get_num_threads() for library in self._libraries]
                for library in self._libraries:
                    library.set_num_threads(1)

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._entry_count -= 1
            if not self._entry_count:
                for library, count in zip(self._libraries, self._previous_thread_counts):
                    library.set_num_threads(count)


@cache
def use_serial_blas() -> AbstractContextManager[None]:
    """Limits BLAS to one thread, because its rounding depends on its thread count. The caller splits the work."""
    return _SerialBlas()


@cache
def _get_thread_pool(worker_count: int, process_id: int) -> ThreadPoolExecutor:
    """Cached by `process_id`, because a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(worker_count, thread_name_prefix="ursim")


def run_tasks[Task, Result](function: Callable[[Task], Result], tasks: Sequence[Task], label: str = "") -> list[Result]:
    """Calls `function` on each task in parallel, and returns the results in task order.

    The calling thread takes part, and nested calls run serially. A `label` enables a progress bar.
    """
    results: list[Any] = [None] * len(tasks)
    pending_indices = list(range(len(tasks) - 1, -1, -1))
    thread_count = get_thread_count()

    with track_progress(label, len(tasks)) as advance:

        def run_pending_tasks() -> None:
            try:
                with limit_threads(1):
                    while True:
                        try:
                            index = pending_indices.pop()
                        except IndexError:
                            return
                        results[index] = function(tasks[index])
                        advance(1)
            finally:
                pending_indices.clear()  # After an error or Ctrl-C, the other threads stop at their next task.

        futures = [
            _get_thread_pool(thread_count - 1, os.getpid()).submit(run_pending_tasks)
            for _ in range(min(thread_count, len(tasks)) - 1)
        ]
        try:
            run_pending_tasks()
        finally:
            wait(futures)
        for future in futures:
            future.result()
    return results


def split_range(length: int, block_size: int) -> list[tuple[int, int]]:
    """The (start, stop) bounds of consecutive blocks of `range(length)`."""
    return [(start, min(start + block_size, length)) for start in range(0, length, block_size)]


def split_into_slices(length: int, block_size: int) -> list[slice]:
    return [slice(*bounds) for bounds in split_range(length, block_size)]


def split_into_blocks(values: Any, block_size: int) -> list[Any]:
    """Consecutive slices of a list, or views of an array's rows."""
    return [values[block] for block in split_into_slices(len(values), block_size)]
