"""The batch-invariant matrix product."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from recsys_core.models.common.dense_products import PackedMatrix, multiply


@pytest.mark.parametrize(
    ("row_count", "depth", "column_count"), [(1, 1, 1), (6, 5, 16), (13, 70, 37), (7, 0, 20), (0, 3, 4), (3, 4, 0)]
)
def test_each_row_equals_the_reference_and_is_independent_of_the_batch(row_count, depth, column_count):
    random = np.random.default_rng(0)
    left = random.standard_normal((row_count, depth), np.float32)
    right = random.standard_normal((depth, column_count), np.float32)
    product = multiply(left, PackedMatrix.from_dense(right))
    assert_allclose(product, left.astype(float) @ right, atol=1e-4)
    for row in range(row_count):
        assert_array_equal(multiply(left[[row]], right)[0], product[row])
    for column in range(column_count):
        assert_array_equal(multiply(left, right[:, [column]])[:, 0], product[:, column])


def test_surplus_columns_are_ignored_and_missing_columns_are_refused():
    assert multiply(np.array([[2, 3, np.nan]]), np.ones((2, 1))).tolist() == [[5]]
    with pytest.raises(ValueError, match="left has 1 columns; expected at least 2"):
        multiply(np.ones((1, 1)), np.ones((2, 1)))
