from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import to_csr_matrix, to_dense_with_nan

from recsys_core.data.sparse import CsrMatrix
from recsys_core.data.time_order import argsort_by_time, mask_latest_per_user
from recsys_core.datasets.synthetic import generate_dataset
from recsys_core.storage.npz import CorruptFileError


@st.composite
def draw_matrices(draw):
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    dense = rng.integers(-4, 5, (draw(st.integers(1, 9)), draw(st.integers(1, 9)))) / 2
    dense[rng.random(dense.shape) < draw(st.sampled_from([0, 0.5, 0.9, 1]))] = np.nan
    return dense, rng


@given(draw_matrices())
def test_entries_in_any_order_make_the_same_matrix(case):
    dense, rng = case
    rows, columns = rng.permutation(np.argwhere(~np.isnan(dense))).T
    matrix, order = CsrMatrix.from_entries(rows, columns, dense[rows, columns], dense.shape)
    assert_array_equal([matrix.get_row_indices(), matrix.indices], np.nonzero(~np.isnan(dense)))
    assert_array_equal(to_dense_with_nan(matrix), dense)
    assert_array_equal(columns[order], matrix.indices)
    matrix.validate()


@given(draw_matrices())
def test_reshaping_agrees_with_numpy(case):
    dense, rng = case
    matrix, row_indices = to_csr_matrix(dense), rng.integers(len(dense), size=4)
    rows, columns = (rng.random(size) < 0.7 for size in dense.shape)
    assert_array_equal(to_dense_with_nan(matrix.select_submatrix(rows, columns)), dense[rows][:, columns])
    assert_array_equal(to_dense_with_nan(matrix.transpose()), dense.T)
    assert_array_equal(to_dense_with_nan(matrix.take_rows(row_indices)), dense[row_indices])
    assert_array_equal(to_dense_with_nan(matrix.filter_entries(matrix.data > 0)), np.where(dense > 0, dense, np.nan))


@given(draw_matrices())
def test_sums_agree_with_numpy(case):
    dense, rng = case
    matrix, is_stored, zeroed = to_csr_matrix(dense), ~np.isnan(dense), np.nan_to_num(dense)
    per_row, per_column = (rng.random(size) for size in dense.shape)
    assert_allclose(matrix.sum_per_row(matrix.data), zeroed.sum(axis=1))
    assert_allclose(matrix.sum_per_column(matrix.data), zeroed.sum(axis=0))
    assert_allclose(matrix.sum_per_row(per_column, per_column=True), is_stored @ per_column)
    assert_allclose(matrix.sum_per_column(per_row, per_row=True), per_row @ is_stored)
    assert_allclose(
        matrix.compute_outer_sum(per_row, per_column), np.add.outer(per_row, per_column)[is_stored], rtol=1e-6
    )
    assert_allclose(matrix.matmul(zeroed.T), zeroed @ zeroed.T)


def test_a_matrix_of_many_blocks_transposes_and_sums():
    matrix = generate_dataset(6000, 500, 600_000, 0).ratings
    dense = to_dense_with_nan(matrix)
    assert len(matrix.partition_rows()) > 2
    assert_array_equal(to_dense_with_nan(matrix.transpose()), dense.T)
    assert_allclose(matrix.sum_per_column(matrix.data), np.nansum(dense, axis=0))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": np.ones(3)}, "data.dtype is float64; expected float32"),
        ({"data": np.ones(2, np.float32)}, "len(data) is 2; expected 3"),
        ({"indptr": np.array([0, 1, 2, 4])}, "indptr[-1] is 4; expected 3"),
        ({"indptr": np.array([0, 2, 1, 3])}, "the smallest step of indptr is -1; expected at least 0"),
        ({"column_count": 2}, "max(indices) is 2; expected less than 2"),
    ],
)
def test_validation_names_the_field_and_both_values(changes, message):
    with pytest.raises(CorruptFileError) as raised:
        replace(CsrMatrix.create_identity(3), **changes).validate()
    assert str(raised.value) == message


@given(draw_matrices(), st.integers(1, 4))
def test_time_order_agrees_with_sorting_each_user(case, count):
    dense, rng = case
    matrix = to_csr_matrix(dense)
    timestamps, tie_breakers = rng.integers(3, size=len(matrix)), rng.random(len(matrix))
    expected_rows = [
        sorted(range(start, stop), key=lambda entry: (timestamps[entry], tie_breakers[entry]))
        for start, stop in pairwise(matrix.indptr)
    ]
    order = argsort_by_time(matrix, timestamps, tie_breakers)
    assert order.tolist() == [entry for row in expected_rows for entry in row]
    mask = mask_latest_per_user(matrix, timestamps, count, tie_breakers)
    assert set(np.flatnonzero(mask)) == {entry for row in expected_rows for entry in row[1:][-count:]}
