import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=30,
    database=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.explicit, Phase.generate],  # Shrinking a failure that goes through files takes minutes.
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def disable_plots(monkeypatch):
    """For tests of a study's tables. Drawing takes most of a small study's time, and test_reports.py covers it."""
    for name in ("intervals.plot_published_comparisons", "intervals.plot_claims", "curves.plot_scatter"):
        monkeypatch.setattr(f"recsys_core.reporting.plots.{name}", lambda *arguments: None)


@pytest.fixture
def real_data():
    if not os.environ.get("URSIM_TEST_DATA"):
        pytest.skip("URSIM_TEST_DATA does not name a directory of MovieLens data")
    return Path(os.environ["URSIM_TEST_DATA"])
