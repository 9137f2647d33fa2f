"""Extracting a training file and a test file from a published split that is stored in one file."""

from pathlib import Path

import numpy as np

from recsys_core.datasets.matlab_files import import_h5py
from recsys_core.errors import DataError, quote_value
from recsys_core.io.files import InputFile


def split_by_shuffle(source: Path, seed: int, test_fraction: float, memory_limit: int | None) -> tuple[bytes, bytes]:
    """Returns the training file and the test file. `source` has a rating on each line, after any digit-free header."""
    content = bytes(InputFile.from_path(source).read_bytes(memory_limit))
    lines = [line + b"\n" for line in content.splitlines() if line.strip()]
    has_header = bool(lines) and not any(byte in b"0123456789" for byte in lines[0])
    header, rows = (lines[0], lines[1:]) if has_header else (b"", lines)
    order, test_count = np.random.RandomState(seed).permutation(len(rows)), int(test_fraction * len(rows))

    def format_rows(indices: np.ndarray) -> bytes:
        return header + b"".join(rows[index] for index in np.sort(indices))

    return format_rows(order[test_count:]), format_rows(order[:test_count])


def split_by_masks(source: Path, ratings: str, training: str, test: str) -> tuple[bytes, bytes]:
    """Returns the training file and the test file, as CSV.

    `source` is a MATLAB 7.3 file, which is HDF5. The other parameters name its dense matrices, of shape (users, items).
    """
    h5py = import_h5py(source)
    try:
        with h5py.File(source) as stored:
            # MATLAB stores by column, so HDF5 shows each matrix transposed.
            values, *masks = (np.asarray(stored[name], np.float32).T for name in (ratings, training, test))
    except OSError, KeyError, TypeError, ValueError:
        names = ", ".join(map(quote_value, (ratings, training, test)))
        raise DataError(f"{source} is not a MATLAB 7.3 file with the dense matrices {names}.") from None
    if values.ndim != 2 or any(mask.shape != values.shape for mask in masks):
        raise DataError(f"{source}: the ratings and their two masks are not matrices of one shape.")

    def format_csv(mask: np.ndarray) -> bytes:
        rows = (f"{user},{item},{values[user, item]}\n" for user, item in np.argwhere(mask))
        return ("user,item,rating\n" + "".join(rows)).encode()

    return format_csv(masks[0]), format_csv(masks[1])
