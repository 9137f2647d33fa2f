"""The adapter for a user's metric. docs/extending.md describes the class that it expects."""

import copy
import re
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from recsys_core.errors import PluginError, SettingsError, quote_value
from recsys_core.metrics.base import InputKind, Metric
from recsys_core.parameters.plugin_code import PluginCode
from recsys_core.parameters.plugin_methods import call_plugin_method, check_plugin_method

if TYPE_CHECKING:
    from numpy import ndarray as Array

    from recsys_core.metrics.aggregation import MetricInput


@dataclass(frozen=True)
class PluginMetric(Metric["MetricInput"]):
    code: PluginCode
    name: str
    label: str
    input_kind: InputKind
    higher_is_better: bool

    @staticmethod
    def from_code(code: PluginCode) -> PluginMetric:
        check_plugin_method(code, "metric", "compute")
        default_name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", code.short_name).lower()
        name = str(getattr(code.target, "name", default_name))
        input_kind = getattr(code.target, "input_kind", None)
        higher_is_better = getattr(code.target, "higher_is_better", None)
        checks = (
            ("name", name, re.fullmatch(r"[a-z][a-z0-9_]*", name), "a lower-case identifier"),
            ("input_kind", input_kind, input_kind in list(InputKind), " or ".join(map(quote_value, InputKind))),
            ("higher_is_better", higher_is_better, isinstance(higher_is_better, bool), "True or False"),
        )
        for attribute, value, is_valid, expected in checks:
            if not is_valid:
                raise SettingsError(f"{code.name}.{attribute} is {value!r}; expected {expected}.")
        label = str(getattr(code.target, "label", code.short_name))
        return PluginMetric(code, name, label, InputKind(str(input_kind)), bool(higher_is_better))

    def compute(self, data: MetricInput) -> Array:
        import numpy as np

        # The arrays are shared with other metrics and runs, so the plug-in gets copies of them.
        data_copy = copy.deepcopy(data, memo={id(data.user_ids): data.user_ids})
        values: Array = call_plugin_method(self.code, "compute", data_copy, convert=partial(np.asarray, dtype=float))
        if values.shape not in ((), data.users.shape):
            raise PluginError(
                f"{self.code.name}.compute returned shape {values.shape}; "
                f"expected a number or shape {data.users.shape}."
            )
        if not np.isfinite(values).all():
            raise PluginError(f"{self.code.name}.compute returned a value that is not a finite number.")
        return values

    def list_plugins(self) -> list[PluginCode]:
        return [self.code]

    @property
    def reference(self) -> str:
        return self.code.reference
