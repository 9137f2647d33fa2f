"""Rounding of parameters to a few significant bits, which the model file's compression then stores in under a byte."""

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.arrays import copy_aligned

# The relative error is at most 2^-4, and 2.6% in the root mean square. In a sum of many terms the errors cancel.
_MANTISSA_BITS = 3


def round_mantissas(values: Array, bit_count: int = _MANTISSA_BITS) -> Array:
    """The nearest numbers of the same floating-point type whose mantissa has `bit_count` bits after the leading 1."""
    dropped_count = np.finfo(values.dtype).nmant - bit_count
    bits = copy_aligned(values).view(f"u{values.itemsize}")
    bits += 1 << (dropped_count - 1)
    bits >>= dropped_count
    bits <<= dropped_count
    return np.asarray(bits.view(values.dtype))
