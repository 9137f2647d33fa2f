"""The base models with latent factors: iALS and singular vectors."""

from dataclasses import replace

import numpy as np

from recsys_core.compute.arrays import copy_aligned
from recsys_core.compute.random_streams import RandomStream, create_rng
from recsys_core.data.sparse import CsrMatrix
from recsys_core.models.blend.base_models import BaseRanker, IalsRanker, ProjectionRanker
from recsys_core.models.blend.validation import BlendValidation
from recsys_core.models.common.truncated_svd import compute_right_singular_vectors
from recsys_core.models.ranking.config import IalsConfig
from recsys_core.models.ranking.graph_filters import normalise_adjacency
from recsys_core.models.ranking.ials import Ials
from recsys_core.models.ranking.sparse_products import compute_powers
from recsys_core.models.training_set import TrainingSet

IALS_NAME = "iALS"
SINGULAR_VECTOR_NAMES = "singular vectors", "leading singular vectors"
# Each candidate starts from the factors of the one before it.
_REGULARISATIONS = [0.006, 0.002]
_INITIAL_EPOCHS, _WARM_START_EPOCHS = 6, 3
_MAX_SINGULAR_VECTORS = 128
# Bounds the number of parameters, and so the time, by the number of interactions.
_MAX_FACTORS_PER_INTERACTION = 20
_BYTES_PER_FACTOR = 24
# A constant, so that the factor count depends on the data alone and not on the machine.
_MAX_FACTOR_BYTES = 4 * 10**9


def choose_factor_count(item_count: int, row_count: int, interaction_count: int) -> int:
    """The default for `item_count`, or a smaller multiple of 16 if `row_count` rows would have too many factors."""
    default = 64 if item_count < 2000 else 128 if item_count < 20_000 else 256
    max_total = min(_MAX_FACTOR_BYTES // _BYTES_PER_FACTOR, _MAX_FACTORS_PER_INTERACTION * interaction_count)
    return min(default, max(max_total // row_count // 16 * 16, 16))


def estimate_factor_bytes(user_count: int, item_count: int, interaction_count: int) -> int:
    row_count = user_count + item_count
    return _BYTES_PER_FACTOR * choose_factor_count(item_count, row_count, interaction_count) * row_count


class FactorTrainer:
    """Fits on a validation split of `training_set` and then on all of it. iALS continues from its last factors."""

    def __init__(self, training_set: TrainingSet) -> None:
        seen = training_set.seen
        # A user with one item relates no items to each other.
        self._users = np.flatnonzero(seen.nnz_per_row > 1)
        item_count = int(np.count_nonzero(seen.nnz_per_column))
        self._factor_count = choose_factor_count(item_count, len(self._users) + item_count, len(seen))
        self._seed = training_set.seed
        self._ials: Ials | None = None

    def can_fit(self, training: TrainingSet) -> bool:
        """Whether `training` has an interaction of a user with several items."""
        return bool(training.interactions.nnz_per_row[self._users].any())

    def fit_ials(self, training: TrainingSet, validation: BlendValidation | None) -> BaseRanker:
        """With `validation`, it selects the regularisation."""
        interactions = training.interactions.take_rows(self._users)
        unobserved_weight = _compute_unobserved_weight(interactions)
        if self._ials is None:
            config = IalsConfig(
                factors=self._factor_count, regularisation=_REGULARISATIONS[0], unobserved_weight=unobserved_weight
            )
            models = [_continue_fit(Ials.initialise(interactions, config, self._seed), _INITIAL_EPOCHS)]
        else:
            model = replace(self._ials, interactions=interactions, unobserved_weight=unobserved_weight)
            models = [_continue_fit(model, _WARM_START_EPOCHS)]
        for regularisation in _REGULARISATIONS[1:] if validation else []:
            users, items = map(copy_aligned, (models[-1].user_factors, models[-1].item_factors))
            model = replace(models[-1], regularisation=regularisation, user_factors=users, item_factors=items)
            models.append(_continue_fit(model, _WARM_START_EPOCHS))
        candidates = list(map(_build_ranker, models))
        best = validation.select_best(candidates) if validation else 0
        self._ials = models[best] if validation else None
        return candidates[best]

    def fit_singular_vectors(self, training: TrainingSet) -> list[BaseRanker]:
        interactions, rank = training.interactions, min(self._factor_count, _MAX_SINGULAR_VECTORS)
        adjacency = normalise_adjacency(interactions.take_rows(self._users))
        vectors = compute_right_singular_vectors(adjacency, rank, create_rng(self._seed, RandomStream.SINGULAR_VECTORS))
        leading_quarter = np.ascontiguousarray(vectors[:, : -(-vectors.shape[1] // 4)])
        scales = compute_powers(np.maximum(interactions.nnz_per_column, 1), 0.4)
        return [
            ProjectionRanker(name, "chosen", False, item_vectors, scales)
            for name, item_vectors in zip(SINGULAR_VECTOR_NAMES, (vectors, leading_quarter))
        ]


def _compute_unobserved_weight(interactions: CsrMatrix) -> float:
    """The square root of the density of the non-empty rows and columns."""
    size = int(np.count_nonzero(interactions.nnz_per_row)) * int(np.count_nonzero(interactions.nnz_per_column))
    return float(np.sqrt(len(interactions) / size))


def _continue_fit(model: Ials, epoch_count: int) -> Ials:
    """The blend folds every user in, so the users' final solve is skipped."""
    model.run_epochs(epoch_count, final_steps=0)
    return model


def _build_ranker(model: Ials) -> BaseRanker:
    hyperparameters = model.factor_count, model.regularisation, model.unobserved_weight
    return IalsRanker(IALS_NAME, "chosen", False, *hyperparameters, model.item_factors)
