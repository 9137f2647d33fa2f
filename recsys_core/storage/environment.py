"""The library versions and the hardware that produced a result."""

import os
import platform
import sys
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from recsys_core.compute.memory import get_machine_memory
from recsys_core.compute.threads import get_thread_count
from recsys_core.storage.files import compute_source_digest

# Libraries that fit and score models, which a cluster's workers do too.
_MODEL_LIBRARIES = ("ursim", "numpy", "scipy", "numba", "llvmlite", "scikit-learn", "pandas", "pyarrow")
# Libraries that only decode input files and their dates.
_READER_LIBRARIES = ("chardet", "python-calamine", "h5py", "xopen", "python-dateutil", "pytz", "tzdata")


@cache
def get_library_version(name: str) -> str:
    try:
        return version(name)
    except PackageNotFoundError:
        return "not installed"


def get_model_versions() -> dict[str, str]:
    """The versions of the software that can change a result, given the dataset."""
    libraries = {name: get_library_version(name) for name in _MODEL_LIBRARIES}
    return libraries | {"code": compute_source_digest()[:16]}


def get_reader_versions() -> dict[str, str]:
    """The versions of the additional software that can change how a dataset is read from a file."""
    libraries = {name: get_library_version(name) for name in _READER_LIBRARIES}
    return libraries | {"standard library": platform.python_version()}


def list_installed_distributions() -> list[str]:
    """The metadata directories on `sys.path`, whose names hold each distribution's name and version."""
    patterns = ("*.dist-info", "*.egg-info")
    return sorted({path.name for entry in sys.path for pattern in patterns for path in Path(entry).glob(pattern)})


def describe_hardware() -> dict[str, Any]:
    cpu_info = Path("/proc/cpuinfo")
    lines = cpu_info.read_text().splitlines() if cpu_info.exists() else []
    cpu_names = (line.partition(":")[2].strip() for line in lines if "model name" in line)
    return {
        "processor": next(cpu_names, platform.machine()),
        "cores": os.cpu_count(),
        "threads": get_thread_count(),
        "memory": get_machine_memory(),
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "python": platform.python_version(),
    }
