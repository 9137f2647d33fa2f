"""The model file: an `.npz` with a JSON header and compressed arrays. See docs/models.md for the format."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from recsys_core.compute.messages import logger
from recsys_core.data.sparse import CsrMatrix
from recsys_core.errors import DataError, SettingsError, cite, quote_value
from recsys_core.models import registry
from recsys_core.models.base import Model, RankingModel
from recsys_core.models.plugin.model import PluginInstance, PluginModel
from recsys_core.parameters.plugin_code import PluginCall, PluginCode
from recsys_core.persistence import stored_code
from recsys_core.persistence.migrations import MIGRATIONS
from recsys_core.serving.finite_values import find_non_finite_field
from recsys_core.serving.trained_model import TrainedModel
from recsys_core.storage import compression, npz, records
from recsys_core.storage.files import check_is_file
from recsys_core.storage.overwrite import OverwritePolicy
from recsys_core.storage.permissions import AccessPolicy
from recsys_core.storage.records import Axis
from recsys_core.storage.validation import check_condition, check_equal, check_shape

FILE_KIND = "ursim model"
FORMAT_VERSION = len(MIGRATIONS) + 1


def save(trained: TrainedModel, path: Path, access: AccessPolicy) -> None:
    description, arrays = records.serialize_record(
        trained, {PluginInstance: stored_code.serialize_instance, PluginCall: stored_code.serialize_call}
    )
    encodings, arrays = compression.compress_arrays(arrays)
    header = {"kind": FILE_KIND, "format": FORMAT_VERSION, "fitted": description, "encodings": encodings}
    npz.save(path, header, arrays, access, durable=True)
    if trained.has_histories:
        data_kind = "events" if trained.is_implicit else "ratings"
        logger.warning(f"{path} holds the training {data_kind} with their user ids. Share it only as you would them.")


def check_replaceable(path: Path, policy: OverwritePolicy) -> None:
    policy.check_replaceable(path, "a model file", _is_model_file, DataError)


def _is_model_file(path: Path) -> bool:
    try:
        return bool(npz.load(path, with_arrays=False)[0].get("kind") == FILE_KIND)
    except npz.CorruptFileError:
        return False


def load(path: Path, code: Sequence[Any] = ()) -> TrainedModel:
    """Reads and validates a model. It is copied into memory, so later changes to the file do not affect it.

    Args:
        path: A model file of any format up to `FORMAT_VERSION`.
        code: The plug-in classes and functions that the model was trained with, as objects or references.
    """
    provided_code = _resolve_provided_code(code)
    check_is_file(path)
    try:
        header, arrays = npz.load(path)
        if header.get("kind") != FILE_KIND or not isinstance(header.get("format"), int) or header["format"] < 1:
            raise npz.CorruptFileError("it has no model header")
        if header["format"] > FORMAT_VERSION:
            raise DataError(
                f"{path} has format {header['format']}, and this ursim reads up to {FORMAT_VERSION}. Upgrade ursim."
            )
        arrays = compression.decompress_arrays(header.get("encodings", {}), arrays)
        for migrate in MIGRATIONS[header["format"] - 1 :]:
            migrate(header["fitted"], arrays)
        trained = _deserialize_model(path, header["fitted"], arrays, provided_code)
        _validate_model(trained)
    except (npz.CorruptFileError, LookupError, TypeError, ValueError) as error:
        raise DataError(
            f"{path} is damaged, or is not a model file ({error}). Copy it again, or run `ursim train`."
        ) from None
    return trained


def _resolve_provided_code(code: Sequence[Any]) -> list[PluginCode]:
    values = [value for entry in code for value in (entry if isinstance(entry, list | tuple) else [entry])]
    plugins = list(filter(None, map(registry.resolve_model_code, values)))
    if len(plugins) < len(values):
        raise SettingsError(
            f"{cite('code')} takes a class or a function, named as FILE.py:NAME or PACKAGE.MODULE:NAME."
        )
    return plugins


def _deserialize_model(
    path: Path, description: dict[str, Any], arrays: npz.Arrays, provided_code: list[PluginCode]
) -> TrainedModel:
    def load_registered_class(metadata_key: str) -> type[Model]:
        name = json.loads(description["about"])[metadata_key]
        if name not in registry.MODELS:
            raise DataError(f"{path} holds the model {quote_value(name)}, which this ursim lacks. Upgrade ursim.")
        return registry.build_model_config({"model": name}).require_trainable().load_model_class()

    model_class = PluginModel if description["is_plain"] else load_registered_class("model")
    plugins = stored_code.PluginDeserializer(path, arrays, provided_code)
    plugin_deserializers: dict[type, Any] = {
        PluginInstance: plugins.deserialize_instance,
        PluginCall: plugins.deserialize_call,
    }
    deserializers: dict[type, Any] = {
        Model: lambda fields: records.deserialize_record(model_class, fields, arrays, plugin_deserializers),
        RankingModel: lambda fields: records.deserialize_record(load_registered_class("lists"), fields, arrays),
    }
    return records.deserialize_record(TrainedModel, description, arrays, deserializers)


def _validate_model(trained: TrainedModel) -> None:
    """Kernels check no bounds, so every shape and index from a file is checked here. Errors name the stored key."""
    shape = len(trained.user_ids), len(trained.item_ids)
    row_counts = dict(zip((Axis.USER, Axis.ITEM), shape))
    validated_patterns: set[tuple[int, int, int]] = set()
    for (key, axis), value in records.walk_record(trained, opaque=(PluginInstance, PluginCall)):
        if isinstance(value, np.ndarray):
            check_condition(f"{key}.dtype", value.dtype, value.dtype.kind in "iuf", "an integer or floating-point type")
            if axis in row_counts:
                check_shape(key, value, (row_counts[axis], *value.shape[1:]))
        elif isinstance(value, CsrMatrix):
            if axis is Axis.USER_BY_ITEM:
                check_shape(key, value, shape)
            check_equal(f"len({key}.data)", len(value.data), len(value))
            # Several matrices may share one sparsity pattern.
            if (pattern := (id(value.indptr), id(value.indices), value.column_count)) not in validated_patterns:
                value.validate()
                validated_patterns.add(pattern)
        elif hasattr(value, "validate"):
            value.validate()
    if non_finite_key := find_non_finite_field(trained):
        raise npz.CorruptFileError(f"its field {non_finite_key} holds NaN or infinity")
