"""The base classes of model configs, which describe a model without importing its kernels."""

from collections.abc import Hashable
from enum import Flag, auto
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar

from recsys_core.errors import SettingsError
from recsys_core.parameters.group import ParameterGroup
from recsys_core.parameters.plugin_code import PluginCode

if TYPE_CHECKING:
    from recsys_core.models.base import Model


class Capability(Flag):
    """What a model can do. Commands test these flags, never a model's name. Model files store the flags' names.

    A config declares the flags that `protocols.derive_capabilities` gives for its model class.
    """

    PREDICT = auto()
    RANK = auto()
    EXPLAIN = auto()
    SERVE_NEW_USERS = auto()
    GIVE_INTERVALS = auto()
    GIVE_FACTORS = auto()
    LEARN_FROM_EVENTS = auto()
    USE_PAIR_TIMES = auto()


DEFAULT_CAPABILITIES = Capability.PREDICT | Capability.RANK | Capability.EXPLAIN | Capability.SERVE_NEW_USERS


class ResultSource(ParameterGroup):
    """What a run evaluates: a model to fit (`ModelConfig`), or another tool's fixed results (`ExternalConfig`)."""

    is_trainable: ClassVar[bool] = False
    # A subclass overrides one of these with a property if it depends on the parameters.
    capabilities: ClassVar[Capability] = DEFAULT_CAPABILITIES
    uses_features: ClassVar[bool] = False
    uses_user_features: ClassVar[bool] = False
    uses_timestamps: ClassVar[bool] = False
    # Whether it reads the event log, and not only its pairs. It must then set `uses_timestamps` too.
    uses_event_order: ClassVar[bool] = False

    @property
    def batch_key(self) -> Hashable | None:
        """Configs of one class with an equal key share a `fit_predict_many` call. None disables batching."""
        return None

    def require_trainable(self) -> ModelConfig:
        raise SettingsError(f"{self.name} is another tool's result, which cannot be trained.")

    def to_keywords(self) -> dict[str, Any]:
        """The keyword arguments that reproduce this config."""
        return {"model": self.name, **self.get_params()}

    def to_result_columns(self) -> dict[str, Any]:
        """The parameters as JSON values, with a fingerprint of any user code."""
        columns = {name: _to_json_value(value) for name, value in self.get_params().items()}
        if user_code := [code for code in self.list_plugins() if code.has_source and ":" in code.reference]:
            columns["user_code"] = "+".join(code.fingerprint[:8] for code in user_code)
        return columns


class ModelConfig(ResultSource):
    """A model's hyperparameters."""

    is_trainable = True
    # "module:Class" under `recsys_core.models`, imported on first use.
    implementation: ClassVar[str]
    # Why the model cannot serve new users without its training users, if it cannot. It completes an error message.
    training_user_dependency: ClassVar[str | None] = None

    def require_trainable(self) -> ModelConfig:
        return self

    def load_model_class(self) -> type[Model]:
        module_name, _, class_name = self.implementation.partition(":")
        model_class: type[Model] = getattr(import_module(f"recsys_core.models.{module_name}"), class_name)
        return model_class


def _to_json_value(value: Any) -> Any:
    if isinstance(value, PluginCode):
        return value.name
    if isinstance(value, list | tuple):
        return list(map(_to_json_value, value))
    return value if value is None or isinstance(value, bool | int | float | str) else repr(value)
