import pickle
from typing import ClassVar, Literal

import pytest

from recsys_core.errors import SettingsError
from recsys_core.parameters.fields import declare_parameter
from recsys_core.parameters.group import ParameterGroup, declare_group, declare_variants
from recsys_core.parameters.plugin_code import PluginCall
from recsys_core.parameters.plugin_loading import resolve_plugin


class Optimizer(ParameterGroup):
    solver: Literal["als", "sgd"] = declare_parameter("als", "The solver.")
    rate: float = declare_parameter(0.1, "The learning rate.", lambda group: group.solver == "sgd", gt=0)


class Linear(ParameterGroup):
    name: ClassVar[str] = "linear"


class Polynomial(ParameterGroup):
    name: ClassVar[str] = "polynomial"

    degree: int = declare_parameter(2, "The degree.", ge=2)


class Example(ParameterGroup):
    k: int = declare_parameter(5, "The neighbour count.", ge=1)
    optimizer: Optimizer = declare_group(Optimizer)
    kernel: Linear | Polynomial | PluginCall = declare_variants(
        {"linear": Linear, "polynomial": Polynomial}, "linear", "The kernel."
    )


def test_specs_flatten_nested_groups_and_variants():
    specs = Example.get_specs()
    assert list(specs) == ["k", "solver", "rate", "kernel", "degree"]
    assert specs["kernel"].choices == ["linear", "polynomial"]
    assert [name for name, spec in specs.items() if spec.accepts_plugin] == ["kernel"]


def test_get_params_inverts_from_params():
    group = Example.from_params({"k": "7", "solver": "SGD", "kernel": "polynomial", "degree": "3"})
    assert group.get_params() == {"k": 7, "solver": "sgd", "rate": 0.1, "kernel": "polynomial", "degree": 3}
    assert Example.from_params(group.get_params()) == group


def test_inactive_parameters_do_not_affect_equality_or_the_fingerprint():
    group = Example.from_params({"rate": 0.5, "degree": 4})
    assert {group, Example(), pickle.loads(pickle.dumps(group))} == {Example()}
    assert group.fingerprint == Example().fingerprint


def test_modified_copy_has_a_new_fingerprint():
    group = Example()
    assert group.fingerprint != group.copy_with(k=6).fingerprint


def test_constraint_error_names_the_parameter_and_value():
    with pytest.raises(SettingsError, match="k cannot be '0': it should be greater than or equal to 1"):
        Example.from_params({"k": 0})


def test_plugin_parameters_with_reserved_names_get_a_prefix():
    def compute_kernel(data, k=1, split=2, width=3):
        return k, split, width

    params = {"kernel": resolve_plugin(compute_kernel), "k": 9, "split": "time", "set.split": 4, "width": 8}
    group = Example.from_params(params, reserved_names=frozenset({"split"}))
    assert group.kernel.get_params() == {"set.k": 1, "set.split": 4, "width": 8}
    assert group.kernel(None) == (1, 4, 8)
