"""A lock that is never released only delays a run, and is reported."""

import errno
import fcntl
import os
from contextlib import ExitStack
from pathlib import Path

import pytest
from filelock import FileLock
from support import SMALL_DEMO_FLAGS, drop_timings, run_cli, run_cli_json

from recsys_core.storage import locks

COMMAND = f"baseline {SMALL_DEMO_FLAGS}"


@pytest.fixture
def lock_paths():
    """The lock files of `COMMAND`, in a cache that holds nothing else."""
    run_cli(COMMAND)
    paths = {path.with_suffix(".lock") for path in Path("data/cache").iterdir()}
    for path in Path("data/cache").glob("*.npz"):
        path.unlink()
    return paths


@pytest.mark.timeout(60)
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_without_flock_another_hosts_marker_file_is_ignored(lock_paths, monkeypatch, code):
    def fail_flock(*arguments):
        raise OSError(code, os.strerror(code))

    for path in lock_paths:
        path.write_text("12345\nanother-host\n")
    monkeypatch.setattr(fcntl, "flock", fail_flock)
    assert drop_timings(run_cli_json(COMMAND)) == drop_timings(run_cli_json(f"{COMMAND} --cache-size 0"))
    assert list(Path("data/cache").glob("result-*.npz"))


@pytest.mark.timeout(60)
def test_a_lock_that_is_never_released_is_named_and_times_out(lock_paths, monkeypatch):
    monkeypatch.setattr(locks, "_SILENT_WAIT_SECONDS", 0.01)
    monkeypatch.setattr(locks, "_TIMEOUT_SECONDS", 0.05)
    with ExitStack() as stack:
        for path in lock_paths:
            stack.enter_context(FileLock(path))
        log = run_cli(COMMAND).stderr
    assert "Waiting up to 0.05 s for another process" in log
    assert "Timed out waiting for data/cache/dataset-" in log
