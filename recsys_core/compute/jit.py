"""The numba decorators for kernels, and the location of their cached machine code."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import event

from recsys_core.compute import clock
from recsys_core.compute.kernel_cache import enable_caching
from recsys_core.compute.messages import logger

_PACKAGE_DIRECTORY = Path(__file__).parent


@cache
def _find_cache_directory() -> str | None:
    """The first writable candidate. Its name has a digest of the shared helpers, whose edits numba does not detect."""
    helper_sources = (_PACKAGE_DIRECTORY / "simd.py").read_bytes() + Path(__file__).read_bytes()
    helper_digest = hashlib.sha256(helper_sources).hexdigest()
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    for root in filter(None, (numba.config.CACHE_DIR, _PACKAGE_DIRECTORY / "__pycache__", Path(user_cache, "ursim"))):
        directory = Path(root, f"kernels-{helper_digest[:12]}")
        try:
            directory.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=directory).close()
        except OSError:
            continue
        return str(directory)
    return None


def _make_kernel_decorator(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    def compile_lazily(function: Callable[..., Any]) -> Any:
        dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
        if directory := _find_cache_directory():
            enable_caching(dispatcher, function, directory)
        return dispatcher

    return compile_lazily


# A kernel may call only helpers from its own file or from `simd`, or its cached code could go stale.
kernel = _make_kernel_decorator()
# Allows reassociation, so that sums are vectorised. Unlike `fastmath=True`, it preserves NaN and infinity.
reduction_kernel = _make_kernel_decorator(fastmath={"reassoc", "contract"})
inline_kernel = numba.njit(inline="always", error_model="numpy")


@cache
def _log_compilation() -> None:
    logger.info(
        "Compiling numerical code that is needed for the first time. Later runs start faster."
        if _find_cache_directory()
        else "Compiling numerical code for this run. Set NUMBA_CACHE_DIR to a writable directory to keep it."
    )


class _CompilationLogger(event.Listener):
    def on_start(self, event: Any) -> None:
        if str(event.data["dispatcher"].py_func.__module__).startswith("recsys_core"):
            _log_compilation()

    def on_end(self, event: Any) -> None:
        pass


class _ClockPauser(event.Listener):
    def on_start(self, event: Any) -> None:
        clock.stop_clock()

    def on_end(self, event: Any) -> None:
        clock.resume_clock()


event.register("numba:compile", _CompilationLogger())
event.register("numba:compiler_lock", _ClockPauser())
