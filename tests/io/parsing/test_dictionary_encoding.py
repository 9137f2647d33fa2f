"""Dictionary encoding preserves every row, also at the limits of the kernels' buffers."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsys_core.io.parsing.dictionary_encoding import EncodedColumn, encode_short_strings


def assert_round_trip(chunk):
    column = pa.chunked_array([chunk])
    expected = [cell or "" for cell in column.to_pylist()]
    encoded = EncodedColumn.from_arrow(column)
    assert sorted(encoded.unique_values.to_pylist()) == sorted(set(expected))
    codes = encoded.expand_to_rows(np.arange(len(encoded.unique_values)))
    assert encoded.unique_values.take(codes).to_pylist() == expected


@pytest.mark.parametrize("last_length", range(10))
def test_cells_at_the_end_of_the_buffer(last_length):
    """A cell is loaded as an 8-byte word unless that would read past the buffer."""
    cells = ["1234567", None, "1", "12", "1", "123456789"[:last_length]]
    for start in range(len(cells)):
        assert_round_trip(pa.array(cells[start:], pa.string()))
        assert_round_trip(pa.array(cells).slice(start))


@pytest.mark.parametrize("unique_count", [2**13, 2**13 + 1, 2**15, 2**15 + 1])
def test_counts_at_the_capacity_of_a_hash_table(unique_count):
    assert_round_trip(pa.array(np.arange(2 * unique_count) % unique_count).cast(pa.string()))


def test_only_short_strings_are_encoded_early():
    assert pa.types.is_dictionary(encode_short_strings(pa.array(["4.5", None])).type)
    assert encode_short_strings(pa.array(["0.123456", None])).equals(pa.array(["0.123456", ""]))


@pytest.mark.parametrize("code_type", [pa.uint16(), pa.uint32()])
@pytest.mark.parametrize("codes", [[2, 0, 1, 2], [2, 0]])
def test_dictionaries_with_and_without_unused_values(code_type, codes):
    assert_round_trip(pa.DictionaryArray.from_arrays(pa.array(codes, code_type), ["a", "b", "c"]))


@given(st.lists(st.text("ab0é", max_size=5), min_size=1, max_size=700), st.integers(1, 3))
def test_unique_values_are_in_order_of_first_occurrence(cells, chunk_count):
    cells = cells + [str(n) for n in range(400 * (chunk_count - 1))]
    encoded = EncodedColumn.from_arrow(
        pa.chunked_array([list(part) for part in np.array_split(np.array(cells, object), chunk_count)], pa.string())
    )
    assert encoded.unique_values.to_pylist() == list(dict.fromkeys(cells))
    assert (
        encoded.unique_values.take(encoded.expand_to_rows(np.arange(len(encoded.unique_values)))).to_pylist() == cells
    )


@pytest.mark.parametrize("last_text", ["7", "007", "", "-1", "33554432", "1.5"])
def test_many_integers_are_encoded_as_other_strings_are(last_text):
    texts = [*map(str, np.random.default_rng(0).integers(10**6, size=300_000).tolist()), last_text]
    encoded = EncodedColumn.from_arrow(
        pa.chunked_array([texts[start : start + 9000] for start in range(0, len(texts), 9000)])
    )
    assert encoded.unique_values.to_pylist() == list(dict.fromkeys(texts))
    assert (
        encoded.unique_values.take(encoded.expand_to_rows(np.arange(len(encoded.unique_values)))).to_pylist() == texts
    )
