"""A fault-tolerant version of numba's on-disk cache. If it is corrupt or unwritable, kernels are compiled again."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache

from recsys_core.compute.messages import logger


class _FaultTolerantCache(FunctionCache):
    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(signature, target_context)
        except Exception:  # Unpickling a corrupt file can raise almost anything.
            # An empty index makes numba compile the kernel and overwrite the corrupt file.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except Exception as error:  # Saving reads the index, which may be corrupt as well as unwritable.
            _log_failed_save(Path(self.cache_path).parent, getattr(error, "strerror", None) or "corrupt index file")


@cache
def _log_failed_save(directory: Path, cause: str) -> None:
    logger.info(
        f"Could not cache compiled code in {directory} ({cause}), so later runs will compile it again. "
        "Set NUMBA_CACHE_DIR to a writable directory with free space."
    )


def enable_caching(dispatcher: Any, function: Callable[..., Any], directory: str) -> None:
    """Caches the machine code of `dispatcher`, which compiles `function`, under `directory`."""
    # numba reads this global as it creates a cache; other packages' caches must not be moved.
    previous_directory, numba.config.CACHE_DIR = numba.config.CACHE_DIR, directory
    try:
        function_cache = _FaultTolerantCache(function)
    except RuntimeError:  # numba found no writable location.
        function_cache = None
    finally:
        numba.config.CACHE_DIR = previous_directory
    # numba's own fallback locations are not named after the shared helpers, so code there could be stale.
    if function_cache and Path(function_cache.cache_path).is_relative_to(directory):
        dispatcher._cache = function_cache
    else:
        _log_failed_save(Path(directory), "a subdirectory is not writable")
