"""What a model is given of a split, and the mapping of its output back to the dataset's indices.

Under a split by time, the dataset's ids include users and items that appear only in the test period. A model that saw
them would know which items are about to be chosen. So it is fitted as `train` would have fitted it at the cutoff: on
the ids that have a training interaction or features, and on one last row and column that stand for all other ids.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy import ndarray as Array

from recsys_core.data.features import FeatureMatrix
from recsys_core.data.interactions import UserInteractions
from recsys_core.data.sparse import CsrMatrix, take_optional
from recsys_core.data.vocabulary import UNKNOWN_ID, Vocabulary, sort_ids
from recsys_core.models.base import Prediction, Scorer
from recsys_core.models.common.sparse_scores import SparseScores
from recsys_core.models.training_set import TrainingSet


@dataclass(frozen=True, eq=False)
class ModelInput:
    """The identity mapping. A model is given `training`, and the test pairs without their values."""

    training: TrainingSet
    test: CsrMatrix
    pair_times: Array | None

    @cached_property
    def pairs(self) -> CsrMatrix:
        return self.test.with_zeros()

    def restore_order(self, pair_values: Array) -> Array:
        """Puts values in the entry order of `pairs` into that of the split's test set."""
        return pair_values

    def restore_prediction(self, prediction: Prediction) -> Prediction:
        names = "values", "fallback_flags", "standard_deviations"
        arrays = {name: array for name in names if (array := getattr(prediction, name)) is not None}
        restored: dict[str, Any] = {name: self.restore_order(array) for name, array in arrays.items()}
        return replace(prediction, **restored)

    def restore_scorer(self, scorer: Scorer) -> Scorer:
        """A scorer that takes and returns the dataset's indices."""
        return scorer

    def get_item_order(self) -> Array:
        """For each item of the dataset, a rank that depends on the training data alone. It breaks the last ties."""
        return np.arange(self.test.column_count)


@dataclass(frozen=True, eq=False)
class _KnownIdInput(ModelInput):
    """`user_indices` and `item_indices` give the model's index for each of the dataset's."""

    user_indices: Array
    item_indices: Array
    # For each entry of the split's test set, its index in `test`.
    entry_indices: Array

    def restore_order(self, pair_values: Array) -> Array:
        return np.asarray(pair_values[self.entry_indices])

    def restore_scorer(self, scorer: Scorer) -> Scorer:
        return _KnownIdScorer(scorer, self)

    def get_item_order(self) -> Array:
        return self.item_indices


@dataclass(frozen=True, eq=False)
class _KnownIdScorer(Scorer):
    scorer: Scorer
    mapping: _KnownIdInput

    def score_users(self, users: Array, shape: tuple[int, int]) -> Array:
        """An item that is unknown at the cutoff cannot be recommended."""
        mapping = self.mapping
        distinct_users, inverse = np.unique(mapping.user_indices[users], return_inverse=True)
        scores = self.scorer.score_users(distinct_users, mapping.test.shape)[inverse]
        scores[:, -1] = -np.inf
        return scores.take(mapping.item_indices, axis=1)

    def get_sparse_scores(self) -> SparseScores | None:
        if not (factors := self.scorer.get_sparse_scores()):
            return None
        item_indices, unknown_index = self.mapping.item_indices, factors.right.column_count - 1
        item_sources = _invert(item_indices, unknown_index + 1).astype(np.uint32)
        # The unknown item has no interaction, and so no entry in `right`.
        right = replace(factors.right, indices=item_sources[factors.right.indices], column_count=len(item_indices))
        item_scores = np.where(item_indices == unknown_index, np.float32(-np.inf), factors.item_scores[item_indices])
        return SparseScores(factors.left.take_rows(self.mapping.user_indices), right, item_scores)

    @property
    def scores_are_ratings(self) -> bool:
        return self.scorer.scores_are_ratings

    def get_user_batch_size(self, item_count: int) -> int:
        return self.scorer.get_user_batch_size(item_count)

    def warm_up(self, memory_limit: int | None, /) -> None:
        self.scorer.warm_up(memory_limit)


def restrict_to_known_ids(training: TrainingSet, test: CsrMatrix, pair_times: Array | None) -> ModelInput:
    has_interactions = _mask_ids_with_interactions(training)
    user_ids, user_indices = _index_known_ids(training.user_ids, has_interactions[0], training.user_features)
    item_ids, item_indices = _index_known_ids(training.item_ids, has_interactions[1], training.features)
    shape = len(user_ids), len(item_ids)
    user_sources, item_sources = _invert(user_indices, shape[0]), _invert(item_indices, shape[1])
    restricted = replace(
        training.reindex(user_indices, item_indices, shape),
        user_ids=user_ids,
        item_ids=item_ids,
        titles=[training.titles[item] if item >= 0 and training.titles else "" for item in item_sources.tolist()],
        features=training.features and training.features.take_rows(item_sources),
        user_features=training.user_features and training.user_features.take_rows(user_sources),
    )
    mapped_test, order = test.reindex(user_indices, item_indices, shape)
    return _KnownIdInput(
        restricted, mapped_test, take_optional(pair_times, order), user_indices, item_indices, np.argsort(order)
    )


def _mask_ids_with_interactions(data: UserInteractions) -> tuple[Array, Array]:
    matrices = [data.ratings, *(log.sequences for log in (data.log, data.auxiliary_log) if log)]
    user_mask = np.logical_or.reduce([matrix.nnz_per_row > 0 for matrix in matrices])
    return user_mask, np.logical_or.reduce([matrix.nnz_per_column > 0 for matrix in matrices])


def _index_known_ids(
    ids: list[str], has_interactions: Array, features: FeatureMatrix | None
) -> tuple[list[str], Array]:
    """The sorted known ids and then `UNKNOWN_ID`; and for each of `ids`, its index among those."""
    known = np.flatnonzero(has_interactions | features.nonempty_mask if features else has_interactions)
    unsorted_ids = [ids[index] for index in known.tolist()]
    known_ids = sort_ids(unsorted_ids)
    indices = np.full(len(ids), len(known_ids))
    indices[known] = (
        np.arange(len(known)) if known_ids == unsorted_ids else Vocabulary(known_ids).get_indices(unsorted_ids)
    )
    return [*known_ids, UNKNOWN_ID], indices


def _invert(indices: Array, size: int) -> Array:
    """For each of the model's indices, the dataset's; or -1 for the last."""
    sources = np.empty(size, np.int64)
    sources[indices] = np.arange(len(indices))
    sources[-1] = -1
    return sources
