"""Serialises a plug-in's attributes as JSON and arrays. Nothing is pickled, so only data can be stored."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from recsys_core.errors import PluginError
from recsys_core.models.plugin.data import TrainingData
from recsys_core.storage.npz import Arrays

_SEQUENCE_TYPES = {"list": list, "tuple": tuple, "set": set}
# These are large, so they are stored only if the plug-in has read them.
_LOG_ATTRIBUTES = ("log", "sequences")
_TRAINING_DATA_ATTRIBUTES = [name for name in vars(TrainingData) if name[0] != "_" and name not in _LOG_ATTRIBUTES]
# A longer list of vectors is stored as one array, not as an archive member for each.
_MAX_SEPARATE_VECTORS = 16


def serialize_state(value: Any, arrays: Arrays, path: str) -> Any:
    """A JSON scalar, or [kind, content]. Arrays are added to `arrays`. `path` names `value` in an error message."""
    import pandas as pd
    import scipy.sparse

    def serialize_child(child: Any, name: object = None) -> Any:
        return serialize_state(child, arrays, f"{path}.{name}" if isinstance(name, str) else path)

    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        name = f"state.{len(arrays)}"
        arrays[name] = np.asarray(value)
        kind = "scalar" if isinstance(value, np.generic) else "matrix" if isinstance(value, np.matrix) else "array"
        return [kind, name]
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) is list and _is_vector_list(value):
        return ["vectors", serialize_child([np.concatenate(value), np.cumsum(list(map(len, value)))])]
    if type(value) in _SEQUENCE_TYPES.values():
        return [type(value).__name__, [serialize_child(child) for child in value]]
    if type(value) is dict:
        return ["dict", [[serialize_child(key), serialize_child(child, key)] for key, child in value.items()]]
    if scipy.sparse.issparse(value):
        csr = value.tocsr()
        components = csr.data, csr.indices, csr.indptr, csr.shape, value.format, scipy.sparse.isspmatrix(value)
        return ["sparse", serialize_child(list(components))]
    if isinstance(value, np.random.Generator) and isinstance(value.bit_generator, np.random.PCG64):
        return ["generator", serialize_child(value.bit_generator.state)]
    if isinstance(value, TrainingData | SimpleNamespace):
        names = list(vars(value))
        if isinstance(value, TrainingData):
            names = _TRAINING_DATA_ATTRIBUTES + [name for name in _LOG_ATTRIBUTES if name in names]
        return ["namespace", serialize_child({name: getattr(value, name) for name in names})]
    if isinstance(value, pd.DataFrame) and value.index.equals(pd.RangeIndex(len(value))) and value.columns.is_unique:
        return ["frame", serialize_child({name: _split_column(column) for name, column in value.items()})]
    raise PluginError(
        f"{path} is a {type(value).__name__}, which a model file cannot hold. It holds numbers, text, NumPy arrays, "
        "SciPy sparse matrices, and lists and dicts of those; __getstate__ and __setstate__ can convert to them."
    )


def _is_vector_list(values: list[Any]) -> bool:
    if len(values) <= _MAX_SEPARATE_VECTORS or any(type(value) is not np.ndarray for value in values):
        return False
    return (
        all(value.ndim == 1 and value.dtype == values[0].dtype for value in values) and values[0].dtype.kind in "biuf"
    )


def _split_column(column: Any) -> list[Any]:
    """A data frame's column as its values, or as its codes and its categories."""
    if column.dtype == "category":
        return [column.cat.codes.to_numpy(), column.cat.categories.tolist()]
    return [column.to_numpy()]


def deserialize_state(description: Any, arrays: Arrays) -> Any:
    import scipy.sparse

    if not isinstance(description, list):
        return description
    kind, content = description
    if kind == "array":
        return arrays[content]
    if kind == "matrix":
        return np.asmatrix(arrays[content])
    if kind == "scalar":
        return arrays[content][()]
    if kind in _SEQUENCE_TYPES:
        return _SEQUENCE_TYPES[kind](deserialize_state(child, arrays) for child in content)
    if kind == "dict":
        return {deserialize_state(key, arrays): deserialize_state(child, arrays) for key, child in content}
    components = deserialize_state(content, arrays)
    if kind == "sparse":
        data, indices, indptr, shape, sparse_format, is_matrix = components
        csr = (scipy.sparse.csr_matrix if is_matrix else scipy.sparse.csr_array)((data, indices, indptr), shape)
        csr.check_format(full_check=True)  # SciPy's own loops check no bounds either.
        return csr.asformat(sparse_format)
    if kind == "vectors":
        return np.split(components[0], components[1][:-1])
    if kind == "frame":
        import pandas as pd

        return pd.DataFrame(
            {name: pd.Categorical.from_codes(*parts) if parts[1:] else parts[0] for name, parts in components.items()}
        )
    if kind == "generator":
        generator = np.random.default_rng()
        generator.bit_generator.state = components
        return generator
    return SimpleNamespace(**components)
