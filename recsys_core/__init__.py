"""Rating prediction and recommendation. `train`, `load` and `evaluate` are the entry points; see docs/python.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from recsys_core.errors import DataError, ModelError, ResourceError, SettingsError, UrsimError, UrsimWarning

if TYPE_CHECKING:
    from recsys_core.api.experiments import Split, audit, compare, evaluate, paired_test, reproduce, split, tune
    from recsys_core.api.findings import Findings, Tuning
    from recsys_core.api.model_check import check_model
    from recsys_core.api.recommender import Best, Factors, Recommender, load, train
    from recsys_core.models.plugin.data import TrainingData

__all__ = [
    "Best",
    "DataError",
    "Factors",
    "Findings",
    "ModelError",
    "Recommender",
    "ResourceError",
    "SettingsError",
    "Split",
    "TrainingData",
    "Tuning",
    "UrsimError",
    "UrsimWarning",
    "audit",
    "check_model",
    "compare",
    "evaluate",
    "load",
    "paired_test",
    "reproduce",
    "split",
    "train",
    "tune",
]

_PUBLIC_MODULES = ("api.recommender", "api.experiments", "api.findings", "api.model_check", "models.plugin.data")


def __getattr__(name: str) -> Any:
    # Imports lazily, so that the command starts without pandas and numba.
    for module_name in _PUBLIC_MODULES if name in __all__ else ():
        if hasattr(module := import_module(f"recsys_core.{module_name}"), name):
            return getattr(module, name)
    raise AttributeError(f"module 'recsys_core' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
