"""SIMD vector types and intrinsics for numba kernels.

They are LLVM's generic vectors, which it lowers to the host's instruction set, so none is assumed. Offsets count
elements from the start of a C-contiguous array and, like numba's own indices, are checked only under
NUMBA_BOUNDSCHECK=1.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types, uint64
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from recsys_core.compute.jit import inline_kernel

LANES = 16
CACHE_LINE_BYTES = 64
_MAX_VECTORS_PER_CHUNK = 8
_INT32 = ir.IntType(32)

RowChunk = tuple[int, ...]


def pad_to_lanes(width: int) -> int:
    """Rounds `width` up to a multiple of `LANES`."""
    return -(-width // LANES) * LANES


def allocate_aligned_zeros(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """An array of zeros that is aligned to a cache line, so that no vector load spans two lines."""
    size_bytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
    buffer = np.zeros(size_bytes + CACHE_LINE_BYTES, np.uint8)
    offset = -buffer.ctypes.data % CACHE_LINE_BYTES
    return buffer[offset : offset + size_bytes].view(dtype).reshape(shape)


@inline_kernel
def get_row_range(indptr: np.ndarray, row: int) -> range:
    """The entry indices of a CSR row. They are unsigned, so numba omits its check for negative indices."""
    return range(uint64(indptr[row]), uint64(indptr[row + 1]))


class Vector(types.Type):
    """The numba type of a SIMD vector with `lanes` elements of `dtype`."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        # LLVM keeps a vector in vector registers only if its length is a power of two.
        super().__init__(manager, vector, ir.VectorType(element, 1 << (vector.lanes - 1).bit_length()))


def _resize_vector(builder: Any, value: Any, lanes: int) -> Any:
    if value.type.count == lanes:
        return value
    return builder.shuffle_vector(value, value.type(None), ir.VectorType(_INT32, lanes)(list(range(lanes))))


def _emit_address(
    context: Any, builder: Any, array_type: Any, array: Any, offset: Any, vector: Any, element_count: int = 1
) -> Any:
    """A pointer to `array[offset]`. Bounds checks cover a vector type's lanes, or else `element_count` elements."""
    fields = context.make_array(array_type)(context, builder, array)
    if isinstance(vector, ir.VectorType):
        element_count = vector.count
    if context.enable_boundscheck and element_count:
        for lane in (0, element_count - 1):
            cgutils.do_boundscheck(context, builder, builder.add(offset, offset.type(lane)), fields.nitems)
    return builder.bitcast(builder.gep(fields.data, [offset]), vector.as_pointer())


def _as_vector(context: Any, builder: Any, value: Any, value_type: Any, vector: Vector) -> Any:
    """Broadcasts a scalar `value` to the type `vector`. A vector is returned unchanged."""
    if isinstance(value_type, Vector):
        return value
    undefined = ir.Constant(context.get_value_type(vector), ir.Undefined)
    first_lane = builder.insert_element(undefined, context.cast(builder, value, value_type, vector.dtype), _INT32(0))
    return builder.shuffle_vector(first_lane, undefined, ir.Constant(ir.VectorType(_INT32, undefined.type.count), None))


def _make_load_emitter(array: Any, vector: Vector) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        register_type = context.get_value_type(vector)
        address = _emit_address(
            context, builder, array, args[0], args[1], ir.VectorType(register_type.element, vector.lanes)
        )
        return _resize_vector(builder, builder.load(address, align=1), register_type.count)

    return emit


def _make_load_intrinsic(lanes: int) -> Any:
    @intrinsic
    def load(typing: Any, array: Any, offset: Any) -> Any:
        vector = Vector(array.dtype, lanes)
        return vector(array, types.intp), _make_load_emitter(array, vector)

    return load


load8, load = _make_load_intrinsic(8), _make_load_intrinsic(LANES)


def choose_row_chunk(width: int) -> RowChunk:
    """The chunk in which a kernel processes a padded row: the entire row if it is short, and else one vector.

    The tuple has one entry per vector. Its length is part of its type, so kernels are specialised for that size.
    """
    vector_count = width // LANES
    return (0,) * (vector_count if vector_count <= _MAX_VECTORS_PER_CHUNK else 1)


@inline_kernel
def get_static_width(width: int, chunk: RowChunk) -> int:
    """Returns `width`, as a compile-time constant for short rows, so that the loops over them are unrolled."""
    return LANES * len(chunk) if len(chunk) > 1 else width


@intrinsic
def load_chunk(typing: Any, array: Any, offset: Any, chunk: Any) -> Any:
    vector = Vector(array.dtype, LANES * len(chunk))
    return vector(array, types.intp, chunk), _make_load_emitter(array, vector)


@intrinsic
def make_zero_chunk(typing: Any, chunk: Any) -> Any:
    vector = Vector(types.float32, LANES * len(chunk))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_value_type(vector)(None)

    return vector(chunk), emit


@intrinsic
def load_bytes(typing: Any, array: Any, offset: Any) -> Any:
    """Loads a cache line of uint8 values, each widened to uint16."""
    vector = Vector(types.uint16, CACHE_LINE_BYTES)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _emit_address(
            context, builder, array, args[0], args[1], ir.VectorType(ir.IntType(8), CACHE_LINE_BYTES)
        )
        return builder.zext(builder.load(address, align=1), context.get_value_type(vector))

    return vector(array, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        value = _resize_vector(builder, args[2], vector.lanes)
        builder.store(value, _emit_address(context, builder, array, args[0], args[1], value.type), align=1)

    return types.void(array, types.intp, vector), emit


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    """Broadcasts a scalar to `LANES` float32 lanes."""
    vector = Vector(types.float32, LANES)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _as_vector(context, builder, args[0], value, vector)

    return vector(value), emit


@intrinsic
def broadcast(typing: Any, array: Any, offset: Any) -> Any:
    """Broadcasts `array[offset]` to `LANES` lanes."""
    vector = Vector(array.dtype, LANES)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _emit_address(context, builder, array, args[0], args[1], context.get_value_type(array.dtype))
        return _as_vector(context, builder, builder.load(address), array.dtype, vector)

    return vector(array, types.intp), emit


def _register_operator(python_operator: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        vector = left if isinstance(left, Vector) else right

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            operands = [_as_vector(context, builder, *pair, vector) for pair in zip(args, (left, right))]
            if isinstance(vector.dtype, types.Integer):
                return getattr(builder, instruction)(*operands)
            return getattr(builder, f"f{instruction}")(*operands, flags=("contract",))

        return vector(left, right), emit

    @overload(python_operator, strict=False)
    def select_implementation(left: Any, right: Any) -> Any:
        if isinstance(left, Vector) or isinstance(right, Vector):
            return lambda left, right: apply(left, right)
        return None


_register_operator(operator.add, "add")
_register_operator(operator.sub, "sub")
_register_operator(operator.mul, "mul")
_register_operator(operator.truediv, "div")


def _make_unary_intrinsic(name: str) -> Any:
    @intrinsic
    def apply(typing: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            function_type = ir.FunctionType(args[0].type, [args[0].type])
            full_name = f"llvm.{name}.v{vector.lanes}f{vector.dtype.bitwidth}"
            return builder.call(cgutils.get_or_insert_function(builder.module, function_type, full_name), args)

        return vector(vector), emit

    return apply


vector_abs, vector_sqrt = _make_unary_intrinsic("fabs"), _make_unary_intrinsic("sqrt")


@intrinsic
def clip_to_one(typing: Any, vector: Any) -> Any:
    """min(vector, 1) for unsigned lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        ones = args[0].type([1] * vector.lanes)
        return builder.select(builder.icmp_unsigned("<", args[0], ones), args[0], ones)

    return vector(vector), emit


@intrinsic
def sum_lanes(typing: Any, vector: Any) -> Any:
    """The horizontal sum of `vector`, by pairwise reduction."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, lanes = args[0], vector.lanes
        while lanes > 1:
            lanes //= 2
            halves = [ir.VectorType(_INT32, lanes)(list(range(first, first + lanes))) for first in (0, lanes)]
            value = builder.fadd(*(builder.shuffle_vector(value, value, half) for half in halves))
        return builder.extract_element(value, _INT32(0))

    return vector.dtype(vector), emit


def _build_mask_intrinsic(array: Any, limit: Any, comparison: Any, operator: str) -> Any:
    """The signature and emitter that compare 64 elements with `limit`. `comparison` is an `IRBuilder` method."""
    vector = Vector(array.dtype, 64)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _emit_address(context, builder, array, args[0], args[1], context.get_value_type(vector))
        limits = _as_vector(context, builder, args[2], limit, vector)
        is_true = comparison(builder, operator, builder.load(address, align=1), limits)
        return builder.bitcast(is_true, ir.IntType(64))

    return types.uint64(array, types.intp, limit), emit


@intrinsic
def mask_less_than(typing: Any, array: Any, offset: Any, limit: Any) -> Any:
    """A 64-bit mask whose bit n is set if the unsigned `array[offset + n]` is less than `limit`."""
    return _build_mask_intrinsic(array, limit, ir.IRBuilder.icmp_unsigned, "<")


@intrinsic
def mask_at_least(typing: Any, array: Any, offset: Any, limit: Any) -> Any:
    """A 64-bit mask whose bit n is set if the float `array[offset + n]` is at least `limit`. NaN never is."""
    return _build_mask_intrinsic(array, limit, ir.IRBuilder.fcmp_ordered, ">=")


@intrinsic
def load_word(typing: Any, array: Any, offset: Any) -> Any:
    """Loads eight bytes as one uint64. On little-endian hosts the first byte is the least significant."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _emit_address(context, builder, array, args[0], args[1], ir.IntType(64), element_count=8)
        return builder.load(address, align=1)

    return types.uint64(array, types.intp), emit


@intrinsic
def count_trailing_zeros(typing: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(0))

    return types.uint64(types.uint64), emit


@intrinsic
def count_set_bits(typing: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.int64(types.uint64), emit


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Prefetches the cache line of `array[offset]`. An out-of-bounds `offset` is harmless."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _emit_address(context, builder, array, args[0], args[1], ir.IntType(8), element_count=0)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, _INT32(0), _INT32(3), _INT32(1)])

    return types.void(array, types.intp), emit


@intrinsic
def fma(typing: Any, left: Any, right: Any, addend: Any) -> Any:
    """left * right + addend in double precision, as one instruction where the processor has it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fadd(builder.fmul(args[0], args[1], flags=("contract",)), args[2], flags=("contract",))

    return types.float64(types.float64, types.float64, types.float64), emit
