"""Inter-process locks that only prevent duplicate work. Writes are atomic, so running unlocked is always safe."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from recsys_core.compute import clock
from recsys_core.compute.messages import logger

if TYPE_CHECKING:
    from filelock import BaseFileLock

_POLL_SECONDS = 0.02
_SILENT_WAIT_SECONDS = 5
# A network file system may never release the lock of a host that crashed.
_TIMEOUT_SECONDS = 600


@contextmanager
def hold_lock(path: Path) -> Iterator[None]:
    """Runs the block under the lock file `path`, or unlocked if locking is unsupported or times out."""
    from filelock import FileLock

    # Without `flock`, filelock would fall back on a marker file, which a killed process never removes.
    lock = FileLock(path, fallback_to_soft=False)
    with clock.exclude_time(), suppress(OSError):
        _acquire_lock(lock, path)
    try:
        yield
    finally:
        lock.release()


def _acquire_lock(lock: BaseFileLock, path: Path) -> None:
    """It logs directly, because a cached stage would store a note and replay it."""
    with suppress(TimeoutError):
        lock.acquire(_SILENT_WAIT_SECONDS, _POLL_SECONDS)
        return
    logger.info(f"Waiting up to {_TIMEOUT_SECONDS:g} s for another process that does the same work and holds {path}.")
    try:
        lock.acquire(_TIMEOUT_SECONDS, _POLL_SECONDS)
    except TimeoutError:
        logger.info(f"Timed out waiting for {path}. Continuing without the lock.")
