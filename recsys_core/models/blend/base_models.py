"""The base models of a blend. They store no users, so scoring one costs the same for any number of training users.

A base model's standardised score z is its raw score divided by the typical magnitude of scores for that history.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np
from numpy import ndarray as Array

from recsys_core.data.features import compute_inverse_sqrt
from recsys_core.data.interactions import UserInteractions
from recsys_core.data.sparse import CsrMatrix
from recsys_core.models.blend import attributions
from recsys_core.models.blend.attributions import AttributionLayout
from recsys_core.models.blend.history_weights import WEIGHTING_NAMES, HistoryWeights
from recsys_core.models.common.dense_products import PackedMatrix, multiply
from recsys_core.models.ranking.ials import Ials
from recsys_core.models.ranking.sparse_products import multiply_to_dense
from recsys_core.storage.records import Axis, Stored
from recsys_core.storage.validation import check_condition, check_equal, check_shape

_MIN_MEAN_SQUARE = 1e-15


class BaseModelScores(NamedTuple):
    raw: Array  # (user_count, item_count)
    scales: Array  # (user_count,): z = scales * raw

    @property
    def standardised(self) -> Array:
        return np.asarray(self.raw * self.scales[:, None])


@dataclass(frozen=True, eq=False)
class BaseRanker(ABC):
    # The label of its contribution in an explanation.
    name: Annotated[str, Stored("name")]
    # Which of the `HistoryWeights` it reads.
    weighting: Annotated[str, Stored("signal")]
    # A content-based model can score items that have no interactions.
    is_content_based: Annotated[bool, Stored("is_content")]

    @abstractmethod
    def score(self, histories: HistoryWeights) -> BaseModelScores:
        """Scores every item for each user of `histories`."""

    @abstractmethod
    def score_leave_one_out(
        self, histories: HistoryWeights, layout: AttributionLayout, cache: dict[int, Array]
    ) -> tuple[Array, Array]:
        """z for each recommended pair of `layout`, and the tables of z without each history item.

        Args:
            cache: The weight tables that other base models have gathered for this `layout`.
        """

    @abstractmethod
    def check_shapes(self, item_count: int) -> None:
        """Raises `CorruptFileError` unless the fields fit a catalogue of `item_count` items."""

    def validate(self) -> None:
        check_condition("weighting", self.weighting, self.weighting in WEIGHTING_NAMES, f"one of {WEIGHTING_NAMES}")


@dataclass(frozen=True, eq=False)
class _LinearBaseRanker(BaseRanker):
    """z_i = sum_j x_j W_ji / sqrt(sum_j y_j m_j)

    x is the history under `weighting`, y measures how much of the history x covers, and m_j is the mean square of
    row j of W.
    """

    @property
    @abstractmethod
    def _row_mean_squares(self) -> Array: ...

    @abstractmethod
    def _apply_weights(self, rows: CsrMatrix) -> Array: ...

    @abstractmethod
    def _gather_weights(self, layout: AttributionLayout) -> Array: ...

    @property
    @abstractmethod
    def _weights_id(self) -> int:
        """Equal for base models that share W and differ in `weighting`."""

    @property
    def _coverage_weighting(self) -> str:
        """The weighting that gives y."""
        return {"liked": "chosen", "opinion": "seen"}.get(self.weighting, self.weighting)

    @cached_property
    def _mean_square_column(self) -> CsrMatrix:
        item_count = len(self._row_mean_squares)
        return CsrMatrix(np.arange(item_count + 1), np.zeros(item_count, np.uint32), self._row_mean_squares, 1)

    def score(self, histories: HistoryWeights) -> BaseModelScores:
        variances = multiply_to_dense(histories[self._coverage_weighting], self._mean_square_column)[:, 0]
        scales = compute_inverse_sqrt(variances, 0.0).astype(np.float32)
        return BaseModelScores(self._apply_weights(histories[self.weighting]), scales)

    def score_leave_one_out(
        self, histories: HistoryWeights, layout: AttributionLayout, cache: dict[int, Array]
    ) -> tuple[Array, Array]:
        if self._weights_id not in cache:
            cache[self._weights_id] = self._gather_weights(layout)
        x, y = map(histories.get_leave_one_out_weights, (self.weighting, self._coverage_weighting))
        return attributions.score_leave_one_out(layout, cache[self._weights_id], self._row_mean_squares, x, y)


@dataclass(frozen=True, eq=False)
class NeighbourRanker(_LinearBaseRanker):
    """W is sparse."""

    weights: Annotated[CsrMatrix, Stored("weights")]

    @cached_property
    def _row_mean_squares(self) -> Array:
        squares = self.weights.sum_per_row(np.square(self.weights.data))
        return np.asarray(squares / self.weights.column_count, np.float32)

    def _apply_weights(self, rows: CsrMatrix) -> Array:
        return multiply_to_dense(rows, self.weights)

    def _gather_weights(self, layout: AttributionLayout) -> Array:
        return np.asarray(attributions.gather_sparse_weights(layout, self.weights.arrays, self.weights.column_count))

    @property
    def _weights_id(self) -> int:
        return id(self.weights.data)

    def check_shapes(self, item_count: int) -> None:
        check_shape("weights", self.weights, (item_count, item_count))


@dataclass(frozen=True, eq=False)
class ProjectionRanker(_LinearBaseRanker):
    """W = D^-1 V V' D has a low rank."""

    item_vectors: Annotated[Array, Stored("item_vectors", Axis.ITEM)]  # V, of shape (item_count, rank)
    item_scales: Annotated[Array, Stored("item_scales", Axis.ITEM)]  # The diagonal of D

    @cached_property
    def _input_vectors(self) -> Array:
        return np.asarray(self.item_vectors / self.item_scales[:, None], np.float32)

    @cached_property
    def _output_vectors(self) -> Array:
        return np.asarray(self.item_vectors * self.item_scales[:, None], np.float32)

    @cached_property
    def _row_mean_squares(self) -> Array:
        gram = self._output_vectors.T @ self._output_vectors / len(self._output_vectors)
        return np.asarray(np.maximum((self._input_vectors @ gram * self._input_vectors).sum(axis=1), 0))

    @cached_property
    def _packed_outputs(self) -> PackedMatrix:
        return PackedMatrix.from_dense(self._output_vectors.T)

    def _apply_weights(self, rows: CsrMatrix) -> Array:
        return multiply(rows.matmul(self._input_vectors), self._packed_outputs)

    def _gather_weights(self, layout: AttributionLayout) -> Array:
        return np.asarray(attributions.gather_low_rank_weights(layout, self._input_vectors, self._output_vectors))

    @property
    def _weights_id(self) -> int:
        return id(self.item_vectors)

    def check_shapes(self, item_count: int) -> None:
        check_equal("item_vectors.ndim", self.item_vectors.ndim, 2)
        check_shape("item_scales", self.item_scales, (item_count,))


@dataclass(frozen=True, eq=False)
class IalsRanker(BaseRanker):
    """The item side of `Ials`. z is a score divided by the root mean square of all the user's scores."""

    factor_count: Annotated[int, Stored("factors")]
    regularisation: Annotated[float, Stored("regularisation")]
    unobserved_weight: Annotated[float, Stored("unobserved_weight")]
    item_factors: Annotated[Array, Stored("item_rows", Axis.ITEM)]

    @cached_property
    def _model(self) -> Ials:
        no_users = CsrMatrix.create_empty(0, len(self.item_factors))
        factors = self.item_factors[:0], self.item_factors
        return Ials(no_users, self.factor_count, *factors, self.regularisation, self.unobserved_weight)

    def _compute_scales(self, user_factors: Array) -> Array:
        """H'H is diagonal, so the mean square of a user's scores follows from the user's factors alone."""
        mean_squares = (np.square(user_factors) * self._model.gram_diagonal).sum(axis=1) / len(self.item_factors)
        return np.asarray(compute_inverse_sqrt(mean_squares, _MIN_MEAN_SQUARE), np.float32)

    def score(self, histories: HistoryWeights) -> BaseModelScores:
        weights = histories[self.weighting]
        factors = self._model.fold_in_users(UserInteractions(weights.filter_entries(weights.data > 0))).user_factors
        return BaseModelScores(multiply(factors, self._model.packed_items), self._compute_scales(factors))

    def score_leave_one_out(
        self, histories: HistoryWeights, layout: AttributionLayout, cache: dict[int, Array]
    ) -> tuple[Array, Array]:
        recommended, weights = layout.recommended, histories[self.weighting]
        full_scores = np.zeros(len(recommended.indices), np.float32)
        reduced_scores = np.zeros(layout.offsets[-1], np.float32)
        for user in range(weights.row_count):
            entries, pairs = weights.get_row_slice(user), slice(recommended.indptr[user], recommended.indptr[user + 1])
            if (is_positive := weights.data[entries] > 0).any():
                factors = self._model.solve_leave_one_out(weights.indices[entries][is_positive])
                z = factors @ self.item_factors[recommended.indices[pairs]].T * self._compute_scales(factors)[:, None]
                full_scores[pairs] = z[0]
                # Leaving out a disliked item changes nothing, so it gets row 0.
                attributions.get_user_table(layout, reduced_scores, user)[:] = z[is_positive.cumsum() * is_positive]
        return full_scores, reduced_scores

    def check_shapes(self, item_count: int) -> None:
        check_equal("len(item_factors)", len(self.item_factors), item_count)
        self._model.validate()


@dataclass(frozen=True, eq=False)
class BaseModels:
    """Grouped by type, since a stored field has one type. `all` is the order of the blend's coefficients."""

    neighbours: Annotated[tuple[NeighbourRanker, ...], Stored("neighbours")]
    projections: Annotated[tuple[ProjectionRanker, ...], Stored("projections")]
    factorisations: Annotated[tuple[IalsRanker, ...], Stored("factorisations")]

    @staticmethod
    def from_list(models: list[BaseRanker]) -> BaseModels:
        return BaseModels(
            tuple(model for model in models if isinstance(model, NeighbourRanker)),
            tuple(model for model in models if isinstance(model, ProjectionRanker)),
            tuple(model for model in models if isinstance(model, IalsRanker)),
        )

    @property
    def all(self) -> list[BaseRanker]:
        return [*self.neighbours, *self.projections, *self.factorisations]
