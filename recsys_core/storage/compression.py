"""Lossless compression of large numeric arrays, in blocks that threads encode and decode independently.

A block's bytes are grouped into planes by their position in a value, and each plane is Zstandard-compressed. So the
unused high bytes of an index and the zero bits of a rounded mantissa cost nothing. Integers are first replaced by
their differences (delta encoding) where that gives a smaller result, as it does for ascending indices.
"""

import math
from compression import zstd
from itertools import accumulate
from typing import Any, TypedDict

import numpy as np

from recsys_core.compute.arrays import copy_aligned
from recsys_core.compute.simd import allocate_aligned_zeros
from recsys_core.compute.threads import run_tasks, split_into_blocks
from recsys_core.storage.npz import Arrays, CorruptFileError
from recsys_core.storage.validation import check_condition, check_equal

MIN_COMPRESSED_BYTES = 2**16
_VALUES_PER_BLOCK = 2**17
_NUMERIC_KINDS = "iuf"
# Searching for longer matches gains little in numeric data, whose savings come from entropy coding.
_COMPRESSION_LEVEL = 1


class ArrayEncoding(TypedDict):
    """The JSON description of a compressed array."""

    dtype: str
    shape: list[int]
    is_delta_encoded: bool
    block_sizes: list[int]  # In bytes, after compression.


def compress_arrays(arrays: Arrays) -> tuple[dict[str, ArrayEncoding], Arrays]:
    """The encodings by name, and `arrays` with each numeric one of `MIN_COMPRESSED_BYTES` or more as uint8 bytes."""
    encodings, stored = dict[str, ArrayEncoding](), dict(arrays)
    for name, array in arrays.items():
        if array.nbytes >= MIN_COMPRESSED_BYTES and array.dtype.kind in _NUMERIC_KINDS:
            encodings[name], stored[name] = _compress_array(array)
    return encodings, stored


def decompress_arrays(encodings: dict[str, ArrayEncoding], stored: Arrays) -> Arrays:
    """The inverse of `compress_arrays`. It copies the other arrays, whose views would keep the file in memory."""
    if not encodings:
        return stored
    return {
        name: _decompress_array(name, encodings[name], array) if name in encodings else copy_aligned(array)
        for name, array in stored.items()
    }


def _compress_array(array: np.ndarray) -> tuple[ArrayEncoding, np.ndarray]:
    blocks = split_into_blocks(np.ravel(array), _VALUES_PER_BLOCK)
    is_delta_encoded = False
    if array.dtype.kind != "f":
        is_delta_encoded = len(_compress_block(blocks[0], True)) < len(_compress_block(blocks[0], False))
    frames = run_tasks(lambda block: _compress_block(block, is_delta_encoded), blocks)
    encoding = ArrayEncoding(
        dtype=array.dtype.str,
        shape=list(array.shape),
        is_delta_encoded=is_delta_encoded,
        block_sizes=list(map(len, frames)),
    )
    return encoding, np.frombuffer(b"".join(frames), np.uint8)


def _compress_block(values: np.ndarray, is_delta_encoded: bool) -> bytes:
    if is_delta_encoded:  # Differences wrap around, and so does the sum that restores them.
        values = np.diff(values, prepend=values.dtype.type(0)).astype(values.dtype, copy=False)
    compressor = zstd.ZstdCompressor(_COMPRESSION_LEVEL)
    # Flushing gives each plane an entropy table of its own.
    chunks = [compressor.compress(plane.tobytes(), compressor.FLUSH_BLOCK) for plane in _get_byte_planes(values)]
    return b"".join([*chunks, compressor.flush()])


def _get_byte_planes(values: np.ndarray) -> np.ndarray:
    """A view of shape (itemsize, len(values))."""
    return values.view(np.uint8).reshape(len(values), -1).T


def _decompress_array(name: str, encoding: ArrayEncoding, content: np.ndarray) -> np.ndarray:
    dtype, shape, block_sizes = np.dtype(encoding["dtype"]), tuple(encoding["shape"]), encoding["block_sizes"]
    check_condition(f"{name}.dtype", dtype, dtype.kind in _NUMERIC_KINDS, "an integer or floating-point type")
    check_equal(f"the block count of {name}", len(block_sizes), -(-math.prod(shape) // _VALUES_PER_BLOCK))
    check_equal(f"the compressed size of {name}", len(content), sum(block_sizes))
    array = allocate_aligned_zeros(shape, dtype)
    frames = np.split(content, list(accumulate(block_sizes))[:-1])
    tasks = list(zip(frames, split_into_blocks(array.reshape(-1), _VALUES_PER_BLOCK)))
    try:
        run_tasks(lambda task: _decompress_block(name, *task, encoding["is_delta_encoded"]), tasks)
    except zstd.ZstdError as error:
        raise CorruptFileError(f"{name} cannot be decompressed: {error}") from error
    return array


def _decompress_block(name: str, frame: Any, values: np.ndarray, is_delta_encoded: bool) -> None:
    """Fills `values`. The limit on the output bounds the memory that a corrupt `frame` can take."""
    content = zstd.ZstdDecompressor().decompress(frame, max_length=values.nbytes + 1)
    check_equal(f"the size of a block of {name}", len(content), values.nbytes)
    for plane, source in zip(_get_byte_planes(values), np.frombuffer(content, np.uint8).reshape(-1, len(values))):
        if source.any():  # `values` starts as zeros.
            plane[:] = source
    if is_delta_encoded:
        np.cumsum(values, dtype=values.dtype, out=values)
