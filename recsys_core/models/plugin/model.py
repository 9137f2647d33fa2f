"""Adapts a user's class to the model interface."""

import copy
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.threads import split_into_slices
from recsys_core.data.interactions import UserInteractions
from recsys_core.data.sparse import CsrMatrix
from recsys_core.errors import PluginError
from recsys_core.models.base import Contribution, Model, Prediction, RatingModel
from recsys_core.models.common.user_subset import UserSubsetModel
from recsys_core.models.plugin.config import PluginConfig
from recsys_core.models.plugin.data import TrainingData, build_log_frame, to_scipy, validate_plugin_result
from recsys_core.models.protocols import SupportsExplanation, SupportsFoldIn
from recsys_core.models.training_set import TrainingSet
from recsys_core.parameters.plugin_code import PluginCode, wrap_plugin_errors
from recsys_core.storage.records import Stored

# Bounds the memory of code that gathers a row of factors for each pair.
_PAIRS_PER_CALL = 2**18


@dataclass(frozen=True, eq=False)
class PluginInstance:
    """The user's object. A model file stores its attributes and the name of its class."""

    code: PluginCode
    value: Any

    def call(self, method: str, *arguments: Any) -> Any:
        with wrap_plugin_errors(f"{self.code.name}.{method}"):
            return getattr(self.value, method)(*arguments)

    def validate_result(self, method: str, result: Any, shape: tuple[int, ...], allowed_value: float = 0.0) -> Array:
        return validate_plugin_result(result, shape, f"{self.code.name}.{method}", allowed_value)


@dataclass(frozen=True, eq=False)
class PluginModel(RatingModel, SupportsFoldIn, SupportsExplanation):
    """`detect_capabilities` determines which of these methods the wrapped class supports."""

    instance: Annotated[PluginInstance, Stored("instance")]

    @classmethod
    def fit(cls, training: TrainingSet, config: PluginConfig) -> Self:
        instance = PluginInstance(config.call.code, config.call())
        instance.call("fit", TrainingData(training))
        return cls(instance)

    def predict(self, pairs: CsrMatrix) -> Prediction:
        return Prediction(self.predict_by_index(pairs.get_row_indices(), pairs.indices))

    def predict_by_index(self, users: Array, items: Array) -> Array:
        values = np.empty(len(users), np.float32)
        for pairs in split_into_slices(len(users), _PAIRS_PER_CALL):
            result = self.instance.call("predict", users[pairs].astype(np.int64), items[pairs].astype(np.int64))
            values[pairs] = self.instance.validate_result("predict", result, values[pairs].shape)
        return values

    def score_users(self, users: Array, shape: tuple[int, int]) -> Array:
        if not hasattr(self.instance.value, "scores"):
            items = np.tile(np.arange(shape[1]), len(users))
            return self.predict_by_index(np.repeat(users, shape[1]), items).reshape(len(users), -1)
        result = self.instance.call("scores", users.astype(np.int64))
        return self.instance.validate_result("scores", result, (len(users), shape[1]), allowed_value=-np.inf)

    @property
    def scores_are_ratings(self) -> bool:
        return not hasattr(self.instance.value, "scores")

    def select_users(self, users: Array, user_count: int) -> Model:
        return _PluginUserSubset(self, users, user_count)

    def fold_in_users(self, histories: UserInteractions) -> Self:
        """`for_users` is called on a shallow copy, so it may mutate the object and return None."""
        instance = PluginInstance(self.instance.code, copy.copy(self.instance.value))
        arguments = [to_scipy(histories.ratings)]
        if "log" in inspect.signature(instance.value.for_users).parameters:
            arguments.append(build_log_frame(histories))
        result = instance.call("for_users", *arguments)
        return type(self)(instance if result is None else PluginInstance(instance.code, result))

    def explain(self, user: int, items: Array) -> list[list[Contribution]]:
        explanations = []
        for item in items.tolist():
            contributions = self.instance.call("explain", int(user), item)
            if not isinstance(contributions, Mapping):
                name = self.instance.code.name
                raise PluginError(f"{name}.explain must return a dict from each part's name to its value.")
            values = self.instance.validate_result("explain", list(contributions.values()), (len(contributions),))
            explanations.append([Contribution(str(name), float(value)) for name, value in zip(contributions, values)])
        return explanations


class _PluginUserSubset(UserSubsetModel):
    full_model: PluginModel

    def predict(self, pairs: CsrMatrix) -> Prediction:
        """Avoids building a matrix with a row for each user of `full_model`."""
        return Prediction(self.full_model.predict_by_index(pairs.repeat_per_entry(self.users), pairs.indices))
