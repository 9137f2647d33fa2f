"""Selects the base models that the data supports, tunes their hyperparameters, and fits them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import compress

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.random_streams import RandomStream, create_rng
from recsys_core.models.blend import factor_models, item_neighbours, local_ease
from recsys_core.models.blend.base_models import BaseModels, BaseRanker, NeighbourRanker, ProjectionRanker
from recsys_core.models.blend.compaction import compact_base_models
from recsys_core.models.blend.history_weights import HistoryWeights, RatingStatistics
from recsys_core.models.blend.local_ease import RidgePenalty
from recsys_core.models.blend.validation import BlendValidation
from recsys_core.models.common.truncated_svd import Matrix
from recsys_core.models.training_set import TrainingSet
from recsys_core.splitting.sampling import has_time_order

TITLE_MODEL_NAME = "similar titles"
# The candidates for tuning. The first is the default, for data too small to validate on.
_EASE_PENALTIES = [RidgePenalty(1, 2), RidgePenalty(0.3, 0.5), RidgePenalty(0.3, 5), RidgePenalty(3, 0.5)]
# The search for content neighbours takes quadratic time.
_MAX_CONTENT_NEIGHBOUR_ITEMS = 100_000
_EASE_NAME = "EASE"
# Other base models with the weights of EASE, and those with weights of their own, by the weighting that they read.
_EASE_INPUT_NAMES = {
    "recent": "EASE from recent items",
    "opinion": "EASE from opinions",
    "liked": "EASE from liked items",
}
_EASE_VARIANT_NAMES = {"liked": "EASE of liked items", "opinion": "EASE of opinions"}
_SESSION_NAMES = {
    "chosen": "same sitting",
    "recent": "same sitting as recent items",
    "latest": "same sitting as the latest items",
}
_SUCCESSOR_NAMES = {"latest": "next after the latest items"}
_TRANSITION_NAMES = {
    "recent": "transitions from recent items",
    "latest": "transitions from the latest items",
    "last": "transitions from the last item",
}
_RANDOM_WALK_NAMES = "RP3beta", "RP3beta backwards"


def estimate_base_model_bytes(user_count: int, item_count: int, interaction_count: int) -> int:
    """The working memory of EASE and of the factor models."""
    factor_bytes = factor_models.estimate_factor_bytes(user_count, item_count, interaction_count)
    return local_ease.estimate_gram_bytes(item_count) + factor_bytes


class BaseModelTrainer:
    """Fits and tunes every base model on a validation split, and then refits the selected ones on `training_set`."""

    def __init__(self, training_set: TrainingSet) -> None:
        self.training_set = training_set
        self._ease_penalty, self._factor_trainer = _EASE_PENALTIES[0], factor_models.FactorTrainer(training_set)
        self._candidate_names: list[str] = []
        self._selected_names: set[str] | None = None  # None selects all.

    def fit_base_models(self, validation: BlendValidation) -> BaseModels:
        """Fits on `validation.train`, and selects the hyperparameters."""
        models = BaseModels.from_list(self._fit_selected_models(validation.train, validation))
        self._candidate_names = [model.name for model in models.all]
        return models

    def refit_base_models(self, is_used: Array | None) -> BaseModels:
        """Refits those of the last `fit_base_models` that the mask `is_used` selects. None selects EASE alone."""
        self._selected_names = {_EASE_NAME} if is_used is None else set(compress(self._candidate_names, is_used))
        return BaseModels.from_list(compact_base_models(self._fit_selected_models(self.training_set, None)))

    def _is_selected(self, *names: str) -> bool:
        """Whether any of the base models `names` is needed."""
        return self._selected_names is None or not self._selected_names.isdisjoint(names)

    def _fit_selected_models(self, training: TrainingSet, validation: BlendValidation | None) -> list[BaseRanker]:
        models = [*self._fit_ease_models(training, validation), *self._fit_factor_models(training, validation)]
        models += self._fit_random_walk_models(training)
        models += self._fit_temporal_models(training)
        return [model for model in models + self._content_models if self._is_selected(model.name)]

    @cached_property
    def _has_varied_ratings(self) -> bool:
        values = self.training_set.ratings.data
        return bool(values.min() < values.max())

    @cached_property
    def _has_time_order(self) -> bool:
        return has_time_order(self.training_set)

    def _fit_ease_models(self, training: TrainingSet, validation: BlendValidation | None) -> Iterator[BaseRanker]:
        if not self._is_selected(_EASE_NAME, *_EASE_INPUT_NAMES.values(), *_EASE_VARIANT_NAMES.values()):
            return
        histories = HistoryWeights(training, RatingStatistics.from_training_set(training))
        clusters = local_ease.cluster_items(histories["seen"])
        if self._is_selected(_EASE_NAME, *_EASE_INPUT_NAMES.values()):
            penalties = _EASE_PENALTIES if validation else [self._ease_penalty]
            solutions = local_ease.fit_weights(histories["seen"], clusters, penalties)
            candidates = [NeighbourRanker(_EASE_NAME, "chosen", False, weights) for weights in solutions]
            best = validation.select_best(list(candidates)) if validation else 0
            self._ease_penalty, ease = penalties[best], candidates[best]
            del solutions, candidates
            yield ease
            is_supported = self._has_time_order, self._has_varied_ratings, not training.is_implicit
            for weighting, name in compress(_EASE_INPUT_NAMES.items(), is_supported):
                yield replace(ease, name=name, weighting=weighting)
        for weighting, name in _EASE_VARIANT_NAMES.items():
            if not training.is_implicit and self._is_selected(name):
                (weights,) = local_ease.fit_weights(histories[weighting], clusters, [self._ease_penalty])
                yield NeighbourRanker(name, weighting, False, weights)

    def _fit_factor_models(self, training: TrainingSet, validation: BlendValidation | None) -> Iterator[BaseRanker]:
        if not self._factor_trainer.can_fit(training):
            return
        if self._is_selected(factor_models.IALS_NAME):
            yield self._factor_trainer.fit_ials(training, validation)
        if self._is_selected(*factor_models.SINGULAR_VECTOR_NAMES):
            yield from self._factor_trainer.fit_singular_vectors(training)

    def _fit_random_walk_models(self, training: TrainingSet) -> Iterator[BaseRanker]:
        if self._is_selected(*_RANDOM_WALK_NAMES):
            walk_weights = item_neighbours.build_random_walk_neighbours(training.interactions)
            for name, weights in zip(_RANDOM_WALK_NAMES, (walk_weights, walk_weights.transpose())):
                yield NeighbourRanker(name, "chosen", False, weights)

    def _fit_temporal_models(self, training: TrainingSet) -> Iterator[BaseRanker]:
        seen, timestamps = training.merged_interactions
        if timestamps is None or not self._has_time_order:
            return
        rng = create_rng(training.seed, RandomStream.SIMULTANEOUS_ITEMS)
        sequences = item_neighbours.sort_by_time(seen, timestamps, rng)
        # Ratings with equal times keep their random order, since their rows are seldom in a meaningful one.
        events = training.positive_log.sequences if training.log else sequences
        builders = (
            (_SESSION_NAMES, lambda: item_neighbours.build_session_neighbours(sequences)),
            (_SUCCESSOR_NAMES, lambda: item_neighbours.build_successor_neighbours(sequences)),
            (_TRANSITION_NAMES, lambda: item_neighbours.build_transition_neighbours(events)),
        )
        for names, build_weights in builders:
            if self._is_selected(*names.values()):
                weights = build_weights()
                yield from (NeighbourRanker(name, weighting, False, weights) for weighting, name in names.items())

    @cached_property
    def _unit_features(self) -> Matrix | None:
        features = self.training_set.features
        return item_neighbours.normalise_features(features) if features and features.nonempty_mask.any() else None

    @cached_property
    def reduced_item_features(self) -> Array | None:
        rng = create_rng(self.training_set.seed, RandomStream.SINGULAR_VECTORS, 1)
        return None if self._unit_features is None else item_neighbours.reduce_features(self._unit_features, rng)

    @cached_property
    def _content_models(self) -> list[BaseRanker]:
        """These use no interactions, so both fits share them."""
        training, models = self.training_set, list[BaseRanker]()
        weighting, item_count = "chosen" if training.is_implicit else "liked", training.ratings.column_count
        if self._unit_features is not None and self.reduced_item_features is not None:
            unit_scales = np.ones(item_count, np.float32)
            profile = ProjectionRanker("s_ui of liked items", weighting, True, self.reduced_item_features, unit_scales)
            models.append(profile)
            if self._has_varied_ratings:
                models.append(replace(profile, name="s_ui of opinions", weighting="opinion"))
            if self._has_time_order:
                models.append(replace(profile, name="s_ui of the latest items", weighting="latest"))
            if item_count <= _MAX_CONTENT_NEIGHBOUR_ITEMS:
                content_weights = item_neighbours.build_content_neighbours(self._unit_features)
                models.append(NeighbourRanker("content neighbours", weighting, True, content_weights))
                if self._has_time_order:
                    models.append(NeighbourRanker("content neighbours of the last item", "last", True, content_weights))
        if any(training.titles) and len(title_weights := item_neighbours.build_title_neighbours(training.titles)):
            models.append(NeighbourRanker(TITLE_MODEL_NAME, weighting, True, title_weights))
        return models
