"""The fitted blend. `weighting.py` has its formula."""

import json
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.memory import MemoryEstimate
from recsys_core.compute.threads import run_tasks, use_serial_blas
from recsys_core.data.interactions import UserInteractions
from recsys_core.data.size import DataSize
from recsys_core.data.sparse import CsrMatrix, RowRange, build_indptr, partition_by_cost
from recsys_core.metrics.ranking import MIN_VALIDATION_USERS
from recsys_core.models import protocols
from recsys_core.models.base import Contribution, RankingModel
from recsys_core.models.baseline.frequency import count_recent_events
from recsys_core.models.blend import kernels, weighting
from recsys_core.models.blend.attributions import AttributionLayout, add_attributions, get_user_table
from recsys_core.models.blend.base_models import BaseModels, BaseRanker
from recsys_core.models.blend.cold_start import apply_cold_start_prior
from recsys_core.models.blend.config import BlendConfig
from recsys_core.models.blend.history_weights import HistoryWeights, RatingStatistics
from recsys_core.models.blend.item_terms import PREDICTED_POPULARITY, compute_fallback_scores, compute_item_terms
from recsys_core.models.blend.model_selection import BaseModelTrainer, estimate_base_model_bytes
from recsys_core.models.blend.repeats import RepeatFit, RepeatInputs, RepeatScorer, fit_repeat_weights
from recsys_core.models.blend.validation import BlendValidation, ValidationBatch
from recsys_core.models.blend.weighting import BlendWeights
from recsys_core.models.common.attributions import Attributions
from recsys_core.models.common.user_rows import replace_user_fields, shared_cached_property
from recsys_core.models.training_set import TrainingSet
from recsys_core.storage.records import Axis, Stored
from recsys_core.storage.validation import check_shape

_MIN_SIMILARITY_WEIGHT = 0.05
_ATTRIBUTIONS_PER_TASK = 100_000


@dataclass(frozen=True, eq=False)
class Blend(
    RankingModel,
    protocols.SupportsFoldIn,
    protocols.SupportsExplanation,
    protocols.SupportsAttribution,
    protocols.SupportsUnpersonalisedScores,
    protocols.SupportsItemSimilarity,
    protocols.SupportsValidationMetrics,
):
    histories: Annotated[UserInteractions, Stored("histories")]
    rating_statistics: Annotated[RatingStatistics, Stored("yardstick")]
    base_models: Annotated[BaseModels, Stored("members")]
    weights: Annotated[BlendWeights, Stored("weights")]
    item_terms: Annotated[Array, Stored("terms")]  # (term_count, item_count)
    fallback_scores: Annotated[Array, Stored("item_fallback", Axis.ITEM)]  # For a user with no history.
    validation_metrics_json: Annotated[str, Stored("held_out")]
    repeat_scorer: Annotated[RepeatScorer | None, Stored("repeats")] = None

    @classmethod
    def estimate_memory(cls, size: DataSize, config: BlendConfig) -> MemoryEstimate:
        weight_count = min(1200 * size.n_items, 6 * size.item_pairs) + min(3600 * size.n_items, 60 * size.n_ratings)
        example_bytes = 60_000 * min(size.n_users, 6000)
        # The normalised features and their transpose, and the vectors of their truncated SVD.
        content_bytes = 2 * size.feature_bytes + 1500 * size.n_features
        base_model_bytes = 12 * weight_count + estimate_base_model_bytes(size.n_users, size.n_items, size.n_ratings)
        total_bytes = 80 * size.n_ratings + example_bytes + content_bytes + base_model_bytes
        return MemoryEstimate(total_bytes, "use rp3beta or item-lists")

    @classmethod
    def fit(cls, training: TrainingSet, config: BlendConfig) -> Self:
        trainer = BaseModelTrainer(training)
        weights, repeat_fit, metrics = _tune_blend(trainer, BlendValidation.from_training_set(training))
        base_models = trainer.refit_base_models(weights.is_used if weights else None)
        weights = weights.drop_unused_models() if weights else weighting.build_constant_weights(np.ones(1))
        terms = compute_item_terms(training, trainer.reduced_item_features)
        fallback_scores = compute_fallback_scores(training, terms)
        if training.splitter.is_for_serving:
            weights, terms = apply_cold_start_prior(weights, base_models, terms)
        histories = UserInteractions(**training.get_interaction_fields())
        statistics = RatingStatistics.from_training_set(training)
        repeat_scorer = None
        if repeat_fit:
            inputs = RepeatInputs.from_log(training.positive_log)._replace(type_names=repeat_fit.type_names)
            repeat_scorer = RepeatScorer.from_coefficients(repeat_fit.coefficients, inputs, terms)
        return cls(
            histories, statistics, base_models, weights, terms, fallback_scores, json.dumps(metrics), repeat_scorer
        )

    @shared_cached_property
    def _item_weights(self) -> Array:
        return self.weights.compute_item_weights(self.item_terms)

    @shared_cached_property
    def _item_offsets(self) -> Array:
        return self.weights.compute_item_offsets(self.item_terms)

    def _select_histories(self, users: Array) -> HistoryWeights:
        return HistoryWeights(self.histories.select_users(users), self.rating_statistics)

    def score_users(self, users: Array, shape: tuple[int, int]) -> Array:
        histories = self.histories.select_users(users)
        scores = _sum_base_scores(
            self.base_models.all, HistoryWeights(histories, self.rating_statistics), self._item_weights
        )
        scores += self._item_offsets
        if self.repeat_scorer and histories.seen:
            self.repeat_scorer.update_scores(histories, scores, self._item_offsets)
        scores[histories.seen.nnz_per_row == 0] = self.fallback_scores
        return scores

    def score_unpersonalised(self, shape: tuple[int, int]) -> Array:
        return self._item_offsets

    def select_users(self, users: Array, user_count: int) -> Self:
        return replace_user_fields(self, histories=self.histories.select_users(users))

    def fold_in_users(self, histories: UserInteractions) -> Self:
        return replace_user_fields(self, histories=histories)

    def explain(self, user: int, items: Array) -> list[list[Contribution]]:
        history = self._select_histories(np.array([user]))
        if not len(history.seen):
            return [[Contribution("popularity", float(self.fallback_scores[item]))] for item in items]
        terms = {
            model.name: weights * kernels.compress_scores(model.score(history).standardised)[0]
            for model, weights in zip(self.base_models.all, self._item_weights)
        }
        terms["popularity and standing"] = self._item_offsets
        explanations = [[Contribution(name, float(values[item])) for name, values in terms.items()] for item in items]
        if self.repeat_scorer:
            scores = self.score_users(np.array([user]), self.histories.seen.shape)[0]
            for item, contributions in zip(items, explanations):
                if item in history.seen.indices:
                    bonus = float(scores[item]) - sum(contribution.value for contribution in contributions)
                    contributions.append(Contribution("your earlier events on it", bonus))
        return explanations

    def compute_attributions(self, pairs: CsrMatrix) -> list[Attributions]:
        table_sizes = pairs.nnz_per_row * self.histories.seen.nnz_per_row
        attributions, users = Attributions.create_empty(len(pairs)), np.flatnonzero(table_sizes)

        def update_block(block: RowRange) -> None:
            block_users = users[slice(*block)]
            histories, recommended = self._select_histories(block_users), pairs.take_rows(block_users)
            layout = AttributionLayout.from_matrices(histories.seen, recommended)
            tables, cache = np.zeros(layout.offsets[-1], np.float32), dict[int, Array]()
            for model, weights in zip(self.base_models.all, self._item_weights):
                full, reduced = map(kernels.compress_scores, model.score_leave_one_out(histories, layout, cache))
                add_attributions(layout, full, reduced, weights[recommended.indices], tables)
            if self.repeat_scorer and recommended.mask_entries_in(histories.seen).any():
                self._attribute_repeats(block_users, layout, tables)
            for row, user in enumerate(block_users.tolist()):
                history_items = histories.seen.indices[histories.seen.get_row_slice(row)]
                attributions.update_top(pairs.get_row_slice(user), history_items, get_user_table(layout, tables, row).T)

        costs = build_indptr(table_sizes[users])
        with use_serial_blas():
            run_tasks(update_block, partition_by_cost(costs, int(costs[-1]) // _ATTRIBUTIONS_PER_TASK + 1))
        return [attributions]

    def _attribute_repeats(self, users: Array, layout: AttributionLayout, tables: Array) -> None:
        """Without the user's events on it, a repeat would lose its bonus. That is its only attribution."""
        histories, scores = self.histories.select_users(users), self.score_users(users, self.histories.seen.shape)
        first_stage_scores = replace_user_fields(self, repeat_scorer=None).score_users(users, self.histories.seen.shape)
        for row in range(len(users)):
            history_items = histories.seen.indices[histories.seen.get_row_slice(row)]
            items = layout.recommended.indices[layout.recommended.indptr[row] : layout.recommended.indptr[row + 1]]
            repeats, history_rows, columns = np.intersect1d(history_items, items, return_indices=True)
            table = get_user_table(layout, tables, row)
            own_attributions = table[history_rows, columns] + scores[row, repeats] - first_stage_scores[row, repeats]
            table[:, columns] = 0
            table[history_rows, columns] = own_attributions

    def compute_item_similarities(self, items: Array) -> Array:
        """The base models' scores for a user who liked only that item, combined with positive weights."""
        rows, statistics = CsrMatrix.create_identity(len(self.fallback_scores)).take_rows(items), self.rating_statistics
        like, dislike = statistics.like_threshold, statistics.dislike_threshold
        high_rating = max(like, 1.0) if statistics.is_count_data else 2 * like - dislike
        histories = HistoryWeights(UserInteractions(rows.with_data(rows.data * high_rating)), statistics)
        weights = np.maximum(self.weights.model_coefficients[:, :1], _MIN_SIMILARITY_WEIGHT).astype(np.float32)
        return _sum_base_scores(self.base_models.all, histories, weights.repeat(rows.column_count, axis=1))

    def get_validation_metrics(self) -> dict[str, float]:
        return dict(json.loads(self.validation_metrics_json))

    def get_diagnostics(self) -> dict[str, Any]:
        return {"members": len(self.base_models.all)}

    def validate(self) -> None:
        item_count = len(self.fallback_scores)
        for model in self.base_models.all:
            model.check_shapes(item_count)
        term_count = max(len(self.item_terms), PREDICTED_POPULARITY + 1)  # Earlier releases had fewer terms.
        check_shape("item_terms", self.item_terms, (term_count, item_count))
        check_shape("model_coefficients", self.weights.model_coefficients, (len(self.base_models.all), 3))
        check_shape("term_coefficients", self.weights.term_coefficients, (term_count,))


def _tune_blend(
    trainer: BaseModelTrainer, validation: BlendValidation
) -> tuple[BlendWeights | None, RepeatFit | None, dict[str, float]]:
    """Tunes `trainer`, and returns both stages' weights and the validation metrics, if there are enough users."""
    if len(validation.users) < MIN_VALIDATION_USERS or not len(validation.train.ratings):
        return None, None, {}
    models = trainer.fit_base_models(validation).all
    terms = compute_item_terms(validation.train, trainer.reduced_item_features)
    weights, metrics = weighting.fit_blend_weights(models, validation, terms)
    splitter = validation.train.splitter
    if splitter.is_for_serving and validation.start_time is not None:
        recent_counts = count_recent_events(validation.train.positive_log, "28d")
        metrics["ndcg_of_recent_popularity"] = validation.compute_mean_ndcg(recent_counts)
        metrics["start_time"] = validation.start_time
    if not (splitter.is_for_serving or splitter.include_seen):
        return weights, None, metrics
    item_weights, item_offsets = weights.compute_item_weights(terms), weights.compute_item_offsets(terms)

    def score_batch(batch: ValidationBatch) -> Array:
        return _sum_base_scores(models, batch.history_weights, item_weights) + item_offsets

    repeat_fit = fit_repeat_weights(validation, score_batch, terms, item_offsets)
    return weights, repeat_fit, metrics | (repeat_fit.metrics if repeat_fit else {})


def _sum_base_scores(models: list[BaseRanker], histories: HistoryWeights, item_weights: Array) -> Array:
    totals = np.zeros(histories.seen.shape, np.float32)
    for model, weights in zip(models, item_weights):
        kernels.add_weighted_scores(*model.score(histories), weights, totals)
    return totals
