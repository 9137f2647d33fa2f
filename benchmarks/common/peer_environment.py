"""A virtual environment for the peers, so that their requirements do not change the versions of ursim's libraries."""

import subprocess
import sys
from pathlib import Path

PEER_PACKAGES = (
    "pandas",
    "pyarrow",
    "scikit-surprise",
    "cornac",
    "implicit",
    "irspack",
    "lenskit>=2026",
    "myfm",
    "fastslim",
    "rusket",
    "similaripy",
    "sparse_dot_topn",
)
DEFAULT_WORK_DIRECTORY = Path("data/bench")


def install_peers(work_directory):
    """Creates the environment unless it exists, and returns the path of its Python."""
    directory = work_directory / "peers"
    if not (directory / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", directory], check=True)
        subprocess.run([directory / "bin/python", "-m", "pip", "install", "-q", *PEER_PACKAGES], check=True)
        (directory / "ready").touch()
    return directory / "bin/python"
