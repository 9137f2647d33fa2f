"""Reading item or user embeddings from an `.npz` file."""

import zipfile
import zlib
from typing import Any

import numpy as np

from recsys_core.compute import memory
from recsys_core.compute.messages import log_info
from recsys_core.errors import DataError, format_truncated_list, quote_value
from recsys_core.io.features.feature_table import FeatureBlock, FeatureTable
from recsys_core.io.files import InputFile
from recsys_core.io.options import ReadOptions
from recsys_core.io.parsing.conversion import format_cell


def read_embeddings(file: InputFile, options: ReadOptions, entity: str) -> FeatureTable:
    """`entity` is "item" or "user". The file may also have the arrays `names` or `feature_names`, and `titles`."""
    advice = (
        f"It needs a list of {entity} ids and a matrix with a row for each; text must be saved as str, not as objects."
    )
    try:
        with zipfile.ZipFile(file.path) as archive:
            size_bytes = sum(member.file_size for member in archive.infolist())
        file.check_decompressed_size(size_bytes)
        memory.check_limit(3 * size_bytes, options.memory, f"Reading {file}")
        with np.load(file.path, allow_pickle=False) as stored:
            arrays: dict[str, Any] = {name: np.asarray(stored[name]) for name in stored.files}
    except (ValueError, zipfile.BadZipFile, EOFError, zlib.error) as error:
        raise DataError(f"{file} cannot be read ({error}). {advice}") from None
    names, titles = arrays.pop("names", arrays.pop("feature_names", None)), arrays.pop("titles", None)
    # A data frame gives a column of ids the shape (n, 1).
    arrays = {name: array[:, 0] if _is_text_column(array) else array for name, array in arrays.items()}
    id_arrays = [array for array in arrays.values() if array.ndim == 1 and array.dtype.kind in "iuUS"]
    matrices = [array for array in arrays.values() if array.ndim == 2 and array.dtype.kind in "iufb"]
    if len(id_arrays) != 1 or len(matrices) != 1 or len(id_arrays[0]) != len(matrices[0]) or not matrices[0].size:
        shapes = format_truncated_list(f"{name} {array.shape}" for name, array in arrays.items())
        raise DataError(f"{file} holds {shapes}. {advice}")
    ids, matrix = [text.strip() for text in _decode_texts(id_arrays[0])], matrices[0]
    if len(set(ids)) < len(ids):
        raise DataError(f"{file} lists an id twice. Give each {entity} one row.")
    if not (is_finite := (np.abs(matrix) <= np.finfo(np.float32).max).all(axis=1)).all():
        invalid_id = quote_value(ids[is_finite.argmin()])
        raise DataError(f"{file}: the row of {entity} {invalid_id} holds something that is not a number.")
    width = matrix.shape[1]
    names = _decode_texts(names) if np.shape(names) == (width,) else [f"dimension {n + 1}" for n in range(width)]
    block = FeatureBlock(names, matrix.astype(np.float32))
    log_info(f"{'Features' if entity == 'item' else 'User features'} from {file}: {width:,} dimensions.")
    return FeatureTable(str(file), ids, [block], _decode_texts(titles) if np.shape(titles) == (len(ids),) else None)


def _is_text_column(array: np.ndarray) -> bool:
    return array.shape[1:] == (1,) and array.dtype.kind in "US"


def _decode_texts(array: np.ndarray) -> list[str]:
    """Byte strings are UTF-8, as in Parquet."""
    return [format_cell(value) for value in array.tolist()]
