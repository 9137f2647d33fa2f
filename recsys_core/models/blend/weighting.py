"""The weights of the base models m, fitted to the relevant items of a validation set.

    score_ui = sum_m (a_m + b_m l_i + c_m n_i) t(z_mui) + sum_k v_k term_ki

l is the item's popularity, and n is 1 for a new item. The weights come from a softmax regression over each user's
candidates. Those are mostly the user's top items under the current weights, so the regression is run twice.
Base models that barely lower its loss get a = b = 0, and the blend drops them. Content-based ones always remain,
because a validation set has too few new items to show their use.
"""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.random_streams import RandomStream, create_rng
from recsys_core.compute.threads import run_tasks, use_serial_blas
from recsys_core.metrics.ranking import MIN_VALIDATION_USERS, mask_hits
from recsys_core.models.blend import kernels
from recsys_core.models.blend.base_models import BaseRanker
from recsys_core.models.blend.elimination import eliminate_groups
from recsys_core.models.blend.item_terms import IS_NEW, POPULARITY, TERM_COUNT, TERM_PENALTIES, TERM_PRIORS
from recsys_core.models.blend.validation import BlendValidation, ValidationBatch
from recsys_core.models.common.softmax_regression import SoftmaxExamples, compute_derivatives, fit_softmax_regression
from recsys_core.storage.records import Stored

# Each user's candidates. The random ones stop the weights from promoting items that rank far below the top.
_TOP_CANDIDATES, _NEW_CANDIDATES, _RANDOM_CANDIDATES = 200, 30, 30
# The ridge penalties on a, b and c.
_PENALTIES = [100.0, 300.0, 10.0]
# The sum of the coefficients a in the prior, which divides it equally among the base models.
_PRIOR_WEIGHT_SUM = 2.0
_TIE_BREAK_WEIGHT = 1e-3
# The cross-entropy, in nats, that dropping base models may add: for each unit of target weight, and in total.
_MAX_MEAN_LOSS_INCREASE, _MAX_TOTAL_LOSS_INCREASE = 0.004, 10.0


@dataclass(frozen=True, eq=False)
class BlendWeights:
    """Its methods take the item `terms`, of shape (term_count, item_count)."""

    model_coefficients: Annotated[Array, Stored("of_members")]  # (model_count, 3): a, b and c
    term_coefficients: Annotated[Array, Stored("of_terms")]  # (term_count,): v

    @property
    def is_used(self) -> Array:
        """A mask of the base models that have a nonzero coefficient."""
        return np.asarray(self.model_coefficients.any(axis=1))

    def drop_unused_models(self) -> BlendWeights:
        return BlendWeights(self.model_coefficients[self.is_used], self.term_coefficients)

    def compute_item_weights(self, terms: Array) -> Array:
        """a + b l + c n, of shape (model_count, item_count)."""
        a, b, c = self.model_coefficients.T[:, :, None]
        return np.asarray(a + b * terms[POPULARITY] + c * terms[IS_NEW], np.float32)

    def compute_item_offsets(self, terms: Array) -> Array:
        """sum_k v_k term_k, of shape (item_count,)."""
        return np.asarray((self.term_coefficients[:, None] * terms).sum(axis=0), np.float32)


def build_constant_weights(a: Array) -> BlendWeights:
    """Weights with b = c = 0, under which the more popular item wins a tie."""
    term_coefficients = np.zeros(TERM_COUNT)
    term_coefficients[POPULARITY] = _TIE_BREAK_WEIGHT
    return BlendWeights(np.pad(a.astype(float)[:, None], ((0, 0), (0, 2))), term_coefficients)


class _BatchEvaluation(NamedTuple):
    examples: SoftmaxExamples  # Of the users who have a relevant item among their candidates.
    ndcgs: list[Array]  # If requested, the users' values for the blend, for popularity, and for each base model.


def fit_blend_weights(
    models: list[BaseRanker], validation: BlendValidation, terms: Array
) -> tuple[BlendWeights, dict[str, float]]:
    """The weights, and the validation metrics.

    The best base model gets all the weight if the users are too few, or the blend is significantly worse than it.
    """
    fitter, batches = _WeightFitter(models, validation, terms), validation.batches
    weights = build_constant_weights(np.ones(len(models)) / len(models))
    has_enough_users, half = len(validation.users) >= 2 * MIN_VALIDATION_USERS, len(batches) // 2
    if has_enough_users:
        weights = fitter.fit(fitter.evaluate(weights, batches[:half], half))
    # These weights were not fitted on the second half of the users, so its metrics are unbiased.
    evaluations = fitter.evaluate(weights, batches, half if has_enough_users else 0)
    ndcgs = np.vstack([np.column_stack(evaluation.ndcgs) for evaluation in evaluations if evaluation.ndcgs])
    blend_ndcgs, popularity_ndcgs, model_ndcgs = ndcgs[:, 0], ndcgs[:, 1], ndcgs[:, 2:]
    best = model_ndcgs.mean(axis=0).argmax()
    differences = blend_ndcgs - model_ndcgs[:, best]
    use_blend = has_enough_users and differences.mean() >= -2 * differences.std() / np.sqrt(len(differences))
    metrics = {
        "ndcg": float((blend_ndcgs if use_blend else model_ndcgs[:, best]).mean()),
        "ndcg_of_best_member": float(model_ndcgs[:, best].mean()),
        "ndcg_of_popularity": float(popularity_ndcgs.mean()),
        "users": len(ndcgs),
    }
    return fitter.fit(evaluations) if use_blend else build_constant_weights(np.arange(len(models)) == best), metrics


class _WeightFitter:
    def __init__(self, models: list[BaseRanker], validation: BlendValidation, terms: Array) -> None:
        self._models, self._seed = models, validation.train.seed
        self._terms, self._item_counts = terms, validation.train.seen.nnz_per_column
        self._content_models = np.flatnonzero([model.is_content_based for model in models])

    def evaluate(
        self, weights: BlendWeights, batches: list[ValidationBatch], ndcg_start: int
    ) -> list[_BatchEvaluation]:
        """Computes nDCGs only for the batches from index `ndcg_start` on."""
        item_weights, offsets = weights.compute_item_weights(self._terms), weights.compute_item_offsets(self._terms)

        def evaluate_batch(index: int) -> _BatchEvaluation:
            batch = batches[index]
            model_scores = [model.score(batch.history_weights) for model in self._models]
            blended = np.tile(offsets, (batch.relevant.row_count, 1))
            for scores, model_weights in zip(model_scores, item_weights):
                kernels.add_weighted_scores(*scores, model_weights, blended)
            # Equal scores rank by popularity.
            compared = [blended, np.zeros_like(blended), *(scores.raw for scores in model_scores)]
            ndcgs = [batch.compute_ndcgs(scores, self._item_counts) for scores in compared if index >= ndcg_start]
            items = self._select_candidates(batch, blended, index)
            z = [np.take_along_axis(scores.raw, items, axis=1) * scores.scales[:, None] for scores in model_scores]
            return _BatchEvaluation(self._build_examples(batch, items, kernels.compress_scores(np.stack(z, -1))), ndcgs)

        with use_serial_blas():
            return run_tasks(evaluate_batch, range(len(batches)), "weighting the base models")

    def _select_candidates(self, batch: ValidationBatch, scores: Array, batch_index: int) -> Array:
        """A row of distinct unseen items for each user, padded with -1."""
        new_item_offsets = np.where(self._item_counts == 0, np.float32(0), np.float32(-np.inf))
        rng = create_rng(self._seed, RandomStream.BLEND_CANDIDATES, batch_index)
        random_items = rng.integers(len(self._item_counts), size=(len(scores), _RANDOM_CANDIDATES))
        groups = [
            batch.select_top_items(scores, np.zeros_like(new_item_offsets), self._item_counts, _TOP_CANDIDATES),
            batch.select_top_items(scores, new_item_offsets, self._item_counts, _NEW_CANDIDATES),
            np.where(mask_hits(random_items, np.arange(len(scores)), batch.excluded), -1, random_items),
        ]
        items = np.sort(np.hstack(groups), axis=1)
        items[:, 1:][items[:, 1:] == items[:, :-1]] = -1
        return items

    def _build_examples(self, batch: ValidationBatch, items: Array, scores: Array) -> SoftmaxExamples:
        """`scores` is t(z), of shape (user_count, candidate_count, model_count)."""
        is_relevant = mask_hits(items, np.arange(len(items)), batch.relevant)
        has_relevant = is_relevant.any(axis=1)
        items, scores, is_relevant = items[has_relevant], scores[has_relevant], is_relevant[has_relevant]
        terms = self._terms.T[items]
        products = scores * terms[..., [POPULARITY]], scores[..., self._content_models] * terms[..., [IS_NEW]]
        # A user's total weight is the square root of the number of relevant items.
        targets = (is_relevant / np.sqrt(is_relevant.sum(axis=1, keepdims=True))).astype(np.float32)
        return SoftmaxExamples(np.concatenate([scores, *products, terms], axis=-1), targets, items >= 0)

    def fit(self, evaluations: list[_BatchEvaluation]) -> BlendWeights:
        model_count, examples = len(self._models), [evaluation.examples for evaluation in evaluations]
        sizes = [model_count, model_count, len(self._content_models)]
        prior = np.append(np.repeat([_PRIOR_WEIGHT_SUM / model_count, 0, 0], sizes), TERM_PRIORS)
        penalties = np.append(np.repeat(_PENALTIES, sizes), TERM_PENALTIES)
        coefficients = self._drop_weak_models(fit_softmax_regression(examples, penalties, prior), examples, penalties)
        a, b, content_c, v = np.split(coefficients, np.cumsum(sizes))
        c = np.zeros(model_count)
        c[self._content_models] = content_c
        return BlendWeights(np.column_stack([a, b, c]), v)

    def _drop_weak_models(self, coefficients: Array, examples: list[SoftmaxExamples], penalties: Array) -> Array:
        model_count, point = len(self._models), coefficients.astype(np.float32)
        groups = [np.array([m, model_count + m]) for m in np.setdiff1d(range(model_count), self._content_models)]
        total_weight = sum(float(batch.targets.sum()) for batch in examples)
        max_increase = min(_MAX_MEAN_LOSS_INCREASE * total_weight, _MAX_TOTAL_LOSS_INCREASE)
        with use_serial_blas():
            hessians = run_tasks(lambda batch: compute_derivatives(batch, point)[2], examples)
            hessian = np.sum(hessians, axis=0, dtype=np.float64) + np.diag(penalties)
            return eliminate_groups(coefficients, hessian, groups, max_increase)
