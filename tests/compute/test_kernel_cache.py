"""A corrupt or unwritable cache of compiled kernels causes recompilation, and never fails a run."""

import errno
import os
from pathlib import Path

import pytest
from numba.core.caching import IndexDataCacheFile

from recsys_core.compute import jit


def add_one(value):
    return value + 1


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(jit, "_find_cache_directory", lambda: str(tmp_path / "kernels"))
    caplog.set_level("INFO", "ursim")


def count_cache_hits():
    """Runs a new dispatcher of `add_one`, as a new process would."""
    dispatcher = jit.kernel(add_one)
    assert dispatcher(1) == 2
    return sum(dispatcher.stats.cache_hits.values())


@pytest.mark.parametrize("suffix", [".nbi", ".nbc"])
@pytest.mark.parametrize("fraction", [0, 0.5])
def test_a_truncated_file_is_rebuilt(suffix, fraction):
    assert count_cache_hits() == 0
    (path,) = Path("kernels").rglob(f"*{suffix}")
    os.truncate(path, int(fraction * path.stat().st_size))
    assert [count_cache_hits(), count_cache_hits()] == [0, 1]


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EACCES])
def test_a_failed_write_names_the_directory_and_the_variable(monkeypatch, caplog, code):
    def fail_write(*arguments):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(IndexDataCacheFile, "_open_for_write", fail_write)
    assert count_cache_hits() == 0
    assert f"kernels ({os.strerror(code)})" in caplog.text
    assert "NUMBA_CACHE_DIR" in caplog.text


def test_no_code_is_cached_outside_the_directory(caplog):
    Path("kernels").touch()
    assert [count_cache_hits(), count_cache_hits()] == [0, 0]
    assert "NUMBA_CACHE_DIR" in caplog.text
