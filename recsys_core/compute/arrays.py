"""Copies of arrays for SIMD kernels."""

import numpy as np

from recsys_core.compute.simd import allocate_aligned_zeros


def copy_aligned(array: np.ndarray) -> np.ndarray:
    """A C-contiguous copy that is aligned to a cache line."""
    copy = allocate_aligned_zeros(array.shape, array.dtype)
    copy[...] = array
    return copy
