"""Dictionary encoding, so that each unique value of a column is validated and converted only once."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy import ndarray as Array

from recsys_core.compute.jit import kernel
from recsys_core.compute.simd import load_word
from recsys_core.compute.threads import run_tasks, split_into_blocks
from recsys_core.io.parsing.conversion import cast_to_string, is_numeric_type

# A string of up to this many bytes fits one 64-bit key, together with a bit that marks its length.
_MAX_SHORT_BYTES = 7
# The log2 sizes and code types of the hash tables to try. The smallest with a load factor up to 1/4 is the fastest.
_HASH_TABLES = ((15, np.uint16), (17, np.uint16), (21, np.uint32))
_MIN_INTEGER_ROWS, _MAX_INTEGER = 2**18, 2**25
_MAX_ROWS_PER_DEFERRED_VALUE = 3
_TABLE_FULL, _VALUE_TOO_LONG = -1, -2
_ENCODED_TYPES = [pa.dictionary(code_type, pa.string()) for code_type in (pa.uint16(), pa.uint32())]


@dataclass(frozen=True, eq=False)
class EncodedColumn:
    """A column as its unique values and a code for each row.

    Attributes:
        unique_values: An Arrow string array, in order of first appearance. Values are trimmed, and null is "".
        chunks: For each chunk, the code of each row and the index in `unique_values` of each code, or None
            if the codes are those indices.
    """

    unique_values: Any
    chunks: list[tuple[Array, Array | None]]

    @staticmethod
    def from_arrow(column: Any) -> EncodedColumn:
        is_text = column.type == pa.string() and not column.null_count
        if is_text and (encoded := _merge_integer_strings(column.chunks)):
            blocks = split_into_blocks(encoded.indices.to_numpy(), _MIN_INTEGER_ROWS)
            return EncodedColumn(encoded.dictionary, [(codes, None) for codes in blocks])
        chunks = run_tasks(_encode_chunk, column.chunks)
        dictionaries = [chunk.dictionary for chunk in chunks] or [pa.array([], pa.string())]
        merged = _merge_integer_strings(dictionaries) or _encode_chunk(pa.concat_arrays(dictionaries))
        trimmed = pc.utf8_trim_whitespace(merged.dictionary).dictionary_encode()
        value_indices = trimmed.indices.to_numpy().take(merged.indices.to_numpy())
        indices_by_chunk = split_like_chunks(value_indices, dictionaries)
        codes_by_chunk = [chunk.indices.to_numpy() for chunk in chunks]
        return EncodedColumn(trimmed.dictionary, list(zip(codes_by_chunk, indices_by_chunk)))

    def mask_nonempty_rows(self) -> Array:
        return self.expand_to_rows(pc.not_equal(self.unique_values, "").to_numpy(zero_copy_only=False))

    def expand_to_rows(self, per_value: Array) -> Array:
        """Maps an array of shape (unique values,) to one of shape (rows,)."""
        offsets = np.cumsum([0, *(len(codes) for codes, _ in self.chunks)])
        per_row = np.empty(offsets[-1], per_value.dtype)

        def fill_chunk(index: int) -> None:
            codes, value_indices = self.chunks[index]
            per_code = per_value if value_indices is None else per_value.take(value_indices)
            _gather(per_code, codes, per_row[offsets[index] : offsets[index + 1]])

        run_tasks(fill_chunk, range(len(self.chunks)))
        return per_row


def split_like_chunks(values: Array, chunks: list[Any]) -> list[Array]:
    """Consecutive views of `values`, with the lengths of `chunks`."""
    return np.split(values, np.cumsum(list(map(len, chunks)), dtype=np.int64)[:-1])


def _merge_integer_strings(arrays: list[Any]) -> Any:
    """Encodes the concatenated `arrays` if they hold many small integers, and otherwise returns None.

    Each integer is its own slot in a table, which for a million ids is several times as fast as hashing.
    """
    row_count = sum(map(len, arrays))
    if row_count < _MIN_INTEGER_ROWS:
        return None
    integers = np.empty(row_count, np.uint32)
    outputs = split_like_chunks(integers, arrays)

    def parse_array(index: int) -> bool:
        return bool(_parse_integers(*_get_string_buffers(arrays[index]), outputs[index]))

    if not (parse_array(0) and all(run_tasks(parse_array, range(1, len(arrays))))):
        return None
    distinct_integers = _encode_integers(integers, int(integers.max()) + 1)
    return pa.DictionaryArray.from_arrays(integers, pa.array(distinct_integers).cast(pa.string()), safe=False)


def _encode_chunk(chunk: Any) -> Any:
    """Returns a dictionary array of strings with unsigned codes, no nulls and no unused values."""
    if _is_encoded(chunk):
        return chunk
    if not is_numeric_type(chunk.type):
        chunk = cast_to_string(chunk)
        if pa.types.is_dictionary((chunk := encode_short_strings(chunk, defers_integers=False)).type):
            return chunk
    encoded = pc.dictionary_encode(chunk, null_encoding="encode")
    codes, values = encoded.indices.view(pa.uint32()), cast_to_string(encoded.dictionary).fill_null("")
    return pa.DictionaryArray.from_arrays(codes, values, safe=False)


def _is_encoded(chunk: Any) -> bool:
    if chunk.type not in _ENCODED_TYPES or chunk.null_count or chunk.dictionary.null_count:
        return False
    return bool(_uses_every_code(chunk.indices.to_numpy(), len(chunk.dictionary)))


def encode_short_strings(chunk: Any, defers_integers: bool = True) -> Any:
    """Encodes a string array if all its values are short. Nulls become "" in either case.

    Ratings and integer ids are short, and hashing them as 64-bit keys is over twice as fast as `dictionary_encode`.
    With `defers_integers`, integers that seldom repeat stay as they are, since the whole column encodes faster.
    """
    chunk = chunk.fill_null("") if chunk.null_count else chunk
    if not (len(chunk) and chunk.buffers()[2]):
        return chunk
    offsets, data = _get_string_buffers(chunk)
    for bits, code_type in _HASH_TABLES:
        keys, slot_codes = np.zeros(2**bits, np.uint64), np.empty(2**bits, code_type)
        codes, first_rows = np.empty(len(chunk), code_type), np.empty(2**bits // 4, np.int64)
        unique_count = _hash_short_strings(offsets, data, bits, keys, slot_codes, codes, first_rows)
        if unique_count == _VALUE_TOO_LONG:
            break
        if unique_count != _TABLE_FULL:
            return pa.DictionaryArray.from_arrays(codes, chunk.take(first_rows[:unique_count]), safe=False)
        seldom_repeats = first_rows[-1] < _MAX_ROWS_PER_DEFERRED_VALUE * len(first_rows)
        if defers_integers and seldom_repeats and _parse_integers(offsets, data, np.empty(len(chunk), np.uint32)):
            break
    return chunk


def _get_string_buffers(chunk: Any) -> tuple[Array, Array]:
    """The offsets and the bytes of a string array."""
    _, offsets, data = chunk.buffers()
    offsets = np.frombuffer(offsets, np.int32)[chunk.offset : chunk.offset + len(chunk) + 1]
    return _set_read_only(offsets), _set_read_only(np.frombuffer(data or b"", np.uint8))


def _set_read_only(array: Array) -> Array:
    """Some Arrow buffers are writable and some are not, and numba would compile for each."""
    array.flags.writeable = False
    return array


@kernel
def _parse_integers(offsets: Array, data: Array, integers: Array) -> bool:
    """Fills `integers`. Returns False unless each string is a number below `_MAX_INTEGER`, without leading zeros."""
    for row in range(len(integers)):
        start, stop, value = offsets[row], offsets[row + 1], 0
        if not 0 < stop - start <= 8 or (data[start] == 48 and stop - start > 1):
            return False
        for p in range(start, stop):
            if not 48 <= data[p] <= 57:
                return False
            value = 10 * value + data[p] - 48
        if value >= _MAX_INTEGER:
            return False
        integers[row] = value
    return True


@kernel
def _encode_integers(integers: Array, slot_count: int) -> Array:
    """Replaces `integers` by codes in order of first appearance, and returns each code's integer."""
    next_code_by_integer = np.zeros(slot_count, np.uint32)
    distinct_integers, unique_count = np.empty(min(slot_count, len(integers)), np.uint32), 0
    for row in range(len(integers)):
        integer = integers[row]
        if not next_code_by_integer[integer]:
            distinct_integers[unique_count] = integer
            unique_count += 1
            next_code_by_integer[integer] = unique_count
        integers[row] = next_code_by_integer[integer] - 1
    return distinct_integers[:unique_count]


@kernel
def _hash_short_strings(
    offsets: Array, data: Array, bits: int, keys: Array, slot_codes: Array, codes: Array, first_rows: Array
) -> int:
    """Fills `codes`, numbered by first appearance, and each code's `first_rows`. Returns the number of codes.

    A string's key is its bytes below a single 1 bit, which marks the length and keeps the key from being 0. The table
    uses Fibonacci hashing with linear probing.
    """
    unique_count, one, slot_mask = 0, np.uint64(1), np.uint64(len(keys) - 1)
    for row in range(len(codes)):
        start, length = offsets[row], offsets[row + 1] - offsets[row]
        if length > _MAX_SHORT_BYTES:
            return _VALUE_TOO_LONG
        key = one << np.uint64(8 * length)
        if start + 8 <= len(data):
            key |= load_word(data, start) & (key - one)
        else:
            for byte_index in range(length):
                key |= np.uint64(data[start + byte_index]) << np.uint64(8 * byte_index)
        slot = (key * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(64 - bits)
        while keys[slot] != key:
            if keys[slot]:
                slot = (slot + one) & slot_mask
            elif unique_count == len(first_rows):
                return _TABLE_FULL
            else:
                keys[slot], slot_codes[slot], first_rows[unique_count] = key, unique_count, row
                unique_count += 1
        codes[row] = slot_codes[slot]
    return unique_count


@kernel
def _gather(values: Array, codes: Array, result: Array) -> None:
    for row in range(len(codes)):
        result[row] = values[codes[row]]


@kernel
def _uses_every_code(codes: Array, unique_count: int) -> bool:
    is_used = np.zeros(unique_count, np.bool_)
    for code in codes:
        is_used[code] = True
    return bool(is_used.all())
