"""A model file's keys and axes are declared apart from the Python names of its fields."""

import dataclasses
import typing
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from recsys_core.models import registry
from recsys_core.models.common.user_rows import select_user_rows
from recsys_core.models.plugin.model import PluginInstance, PluginModel
from recsys_core.parameters.plugin_code import PluginCall
from recsys_core.serving.trained_model import TrainedModel
from recsys_core.storage import records
from recsys_core.storage.records import Axis, Stored


@dataclass(frozen=True)
class Original:
    offsets: Annotated[np.ndarray, Stored("a", Axis.USER)]
    user_prior: Annotated[np.ndarray, Stored("b")]


@dataclass(frozen=True)
class Renamed:
    prior: Annotated[np.ndarray, Stored("b")]
    biases: Annotated[np.ndarray, Stored("a", Axis.USER)]


def iter_record_types(hint):
    if isinstance(hint, type) and dataclasses.is_dataclass(hint) and hint not in (PluginInstance, PluginCall):
        yield hint
        for field in records.get_record_fields(hint):
            yield from iter_record_types(field.type_hint)
    for argument in typing.get_args(hint):
        yield from iter_record_types(argument)


def test_every_field_of_a_model_file_declares_a_distinct_key():
    model_types = [registry.build_model_config({"model": name}).load_model_class() for name in registry.MODELS]
    record_types = {inner for root in (TrainedModel, PluginModel, *model_types) for inner in iter_record_types(root)}
    assert len(record_types) > 20
    for record_type in record_types:
        fields = records.get_record_fields(record_type)
        assert [field.name for field in fields if not field.is_declared] == [], record_type
        assert len({field.key for field in fields}) == len(fields), record_type


def test_a_record_opens_after_its_fields_are_renamed():
    description, arrays = records.serialize_record(Original(np.arange(3), np.ones(2)))
    renamed = records.deserialize_record(Renamed, description, arrays)
    assert (list(renamed.biases), list(renamed.prior)) == ([0, 1, 2], [1, 1])


def test_the_axis_decides_slicing_and_the_name_does_not():
    selected = select_user_rows(Original(np.arange(3), np.ones(2)), np.array([2]))
    assert (list(selected.offsets), list(selected.user_prior)) == ([2], [1, 1])
