"""The similarity of two vectors x and y, which all neighbour lists use.

    normalised      x . y / (|x| |y| + shrinkage)
    otherwise       x . y

If each vector is centred on its mean first, the normalised similarity is a shrunk Pearson correlation.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy import ndarray as Array

from recsys_core.data.features import MIN_RELATIVE_VARIANCE, compute_inverse_sqrt
from recsys_core.data.sparse import CsrMatrix
from recsys_core.models.ranking import sparse_products
from recsys_core.models.ranking.config import NeighbourListsConfig
from recsys_core.models.ranking.kernels import ProductScaling, scale_product
from recsys_core.storage.records import Stored

# A vectorised scan of this many columns costs as much as tracking the column of one product.
_SCANNED_COLUMNS_PER_PRODUCT = 16


@dataclass(frozen=True)
class Similarity:
    # The weighting that the caller applies to the vectors.
    weighting: Annotated[str, Stored("weighting")]
    is_normalised: Annotated[bool, Stored("is_normalised")]
    shrinkage: Annotated[float, Stored("shrinkage")]
    is_centred: Annotated[bool, Stored("is_centred")]

    @staticmethod
    def from_config(config: NeighbourListsConfig, is_centred: bool = False) -> Similarity:
        shrinkage = config.shrinkage if config.normalise else 0.0
        return Similarity(config.weighting, config.normalise, shrinkage, is_centred)

    def compute_scaling(self, vectors: CsrMatrix) -> ProductScaling:
        """For each row, 1 / |x|, and the sum of x over the root of its dimension if it is centred."""
        scales, offsets = np.ones(vectors.row_count), np.zeros(vectors.row_count)
        if self.is_centred:
            offsets = vectors.sum_per_row(vectors.data) / np.sqrt(vectors.column_count)
        if self.is_normalised:
            squares = vectors.sum_per_row(np.square(vectors.data))
            scales = compute_inverse_sqrt(squares - offsets**2, MIN_RELATIVE_VARIANCE * squares)
        scales = scales.astype(np.float32)
        return ProductScaling(scales, scales, offsets.astype(np.float32), np.float32(self.shrinkage))

    def find_neighbours(self, vectors: CsrMatrix, k: int, dense_column_count: int = 0) -> CsrMatrix:
        """For each row of `vectors`, its `k` highest positive similarities with other rows. Lower rows win ties.

        The first `dense_column_count` columns are multiplied as a dense matrix, which is faster if few values are 0.
        """
        scaling, dense = self.compute_scaling(vectors), None
        if dense_column_count:
            all_rows, is_dense = np.ones(vectors.row_count, bool), np.arange(vectors.column_count) < dense_column_count
            dense = vectors.select_submatrix(all_rows, is_dense).to_dense()
            vectors = vectors.select_submatrix(all_rows, ~is_dense)
        transposed = vectors.transpose()
        if (vectors.data == 1).all():
            transposed = sparse_products.drop_values(transposed)
        max_sparse_products = vectors.row_count // _SCANNED_COLUMNS_PER_PRODUCT
        return sparse_products.select_top_scaled_products(vectors, transposed, scaling, k, max_sparse_products, dense)

    def compare(self, queries: CsrMatrix, transposed: CsrMatrix, scaling: ProductScaling) -> Array:
        """The similarity of each of `queries` with each column of `transposed`, whose scaling is `scaling`.

        It rounds as `find_neighbours` would if the queries were among the columns' neighbours.
        """
        query_scaling = self.compute_scaling(queries)
        products = sparse_products.multiply_to_dense(queries, transposed)
        offset_products = query_scaling.offsets[:, None] * scaling.offsets
        shrinkages = scaling.shrinkage * scaling.row_scales
        scaled = scale_product(products, offset_products, shrinkages, query_scaling.column_scales[:, None])
        return np.asarray(scaled * scaling.row_scales)
