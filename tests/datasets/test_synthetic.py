import numpy as np
from numpy.testing import assert_array_equal
from support import to_dense_with_nan

from recsys_core.datasets.synthetic import generate_dataset


def test_the_generator_is_seeded_and_gives_the_requested_size():
    dataset = generate_dataset(300, 90, 9000, 20, seed=3)
    assert abs(len(dataset.ratings) - 9000) < 20
    assert dataset.features.dense.shape == (90, 20)
    assert not dataset.ratings.mask_duplicates().any()
    assert_array_equal(
        to_dense_with_nan(dataset.ratings), to_dense_with_nan(generate_dataset(300, 90, 9000, 20, seed=3).ratings)
    )
    assert not np.array_equal(
        dataset.ratings.nnz_per_row, generate_dataset(300, 90, 9000, 20, seed=4).ratings.nnz_per_row
    )
