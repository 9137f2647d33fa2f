"""The config of a plug-in class. Its keyword arguments are its parameters, and its methods give its capabilities."""

from collections.abc import Mapping
from typing import Any

from recsys_core.errors import SettingsError
from recsys_core.models.config import Capability, ModelConfig
from recsys_core.parameters.plugin_code import PluginCall, PluginCode

_CAPABILITIES_BY_METHOD = {
    "predict": Capability.PREDICT | Capability.RANK,
    "scores": Capability.RANK | Capability.LEARN_FROM_EVENTS,
    "explain": Capability.EXPLAIN,
    "for_users": Capability.SERVE_NEW_USERS,
}


def detect_capabilities(code: PluginCode) -> Capability:
    capabilities = Capability(0)
    for method, capability in _CAPABILITIES_BY_METHOD.items():
        if callable(getattr(code.target, method, None)):
            capabilities |= capability
    return capabilities


class PluginConfig(ModelConfig):
    implementation = "plugin.model:PluginModel"
    uses_features = uses_user_features = uses_timestamps = uses_event_order = True
    training_user_dependency = "ursim cannot tell which attributes of a class of your own describe users"

    call: PluginCall

    @staticmethod
    def from_class(code: PluginCode, params: Mapping[str, Any], reserved_names: frozenset[str]) -> PluginConfig:
        if not (hasattr(code.target, "fit") and Capability.RANK in detect_capabilities(code)):
            raise SettingsError(
                f"{code.name} is not a model. A model is a class with fit(data), and with predict(users, items), "
                "scores(users) or both."
            )
        return PluginConfig.model_construct(call=PluginCall.from_params(code, params, reserved_names))

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.call.code.name

    @property
    def capabilities(self) -> Capability:  # type: ignore[override]
        return detect_capabilities(self.call.code)

    def get_params(self) -> dict[str, Any]:
        return self.call.get_params()

    def list_plugins(self) -> list[PluginCode]:
        return [self.call.code]

    def to_keywords(self) -> dict[str, Any]:
        return {"model": self.call.code, **self.get_params()}
