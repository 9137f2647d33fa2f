"""Reading the matrices that papers publish in MATLAB files, or in SciPy's conversion of one."""

import io
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
from scipy import sparse

from recsys_core.errors import DataError, ResourceError, quote_value
from recsys_core.io.files import InputFile

_ZIP_MAGIC, _HDF5_MAGIC = b"PK\x03\x04", b"\x89HDF"
# MATLAB 7.3 writes its own header of this size before the HDF5 content.
_MATLAB_HEADER_BYTES = 512
_ROWS_PER_BLOCK = 512


def import_h5py(source: Path) -> Any:
    """`source` is the MATLAB 7.3 file that the error message names."""
    try:
        import h5py
    except ImportError:
        raise ResourceError(
            f"Reading the MATLAB 7.3 file {source} needs h5py, which ursim installs on Python 3.14 only. "
            "Use Python 3.14, or run `pip install h5py`, which may need a C compiler and the HDF5 headers."
        ) from None
    return h5py


def read_sparse_matrix(source: Path, name: str, memory_limit: int | None) -> sparse.csr_array:
    """Returns the variable `name` of a MATLAB file, or the matrix of a `scipy.sparse.save_npz` file, as float32."""
    content = bytes(InputFile(source).read_bytes(memory_limit))
    stream = io.BytesIO(content)
    try:
        if content.startswith(_ZIP_MAGIC):
            matrix = sparse.load_npz(stream)
        elif any(content.startswith(_HDF5_MAGIC, offset) for offset in (0, _MATLAB_HEADER_BYTES)):
            with import_h5py(source).File(stream) as stored:
                matrix = _read_transposed(stored[name])
        else:
            matrix = scipy.io.loadmat(stream, variable_names=[name], spmatrix=False)[name]
        matrix = sparse.csr_array(matrix).astype(np.float32)
        matrix.check_format()
    except (
        *(AttributeError, IndexError, KeyError, OSError, TypeError, ValueError),
        *(scipy.io.matlab.MatReadError, zipfile.BadZipFile, zlib.error),
    ):
        raise DataError(
            f"{source} is neither a MATLAB file with the matrix {quote_value(name)} nor a SciPy sparse .npz file."
        ) from None
    return matrix


def _read_transposed(dense: Any) -> Any:
    """MATLAB stores by column, so HDF5 shows the transpose. Only one block of it is dense in memory at a time."""
    starts = range(0, dense.shape[1], _ROWS_PER_BLOCK)
    return sparse.hstack([sparse.csr_array(dense[:, start : start + _ROWS_PER_BLOCK]) for start in starts]).T
