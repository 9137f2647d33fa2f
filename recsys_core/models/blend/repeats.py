"""The blend's second stage, which scores the items that a user already has.

    score_ui = s_ui + g (s_ui - o_i) + sum_k w_k x_uik + sum_k v_k term_ki

s is the first stage's score and o its item offset, and x describes the user's events on the item. A softmax regression
fits g, w and v on the validation set, against the first stage's best new items, whose scores do not change.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.threads import run_tasks, use_serial_blas
from recsys_core.data.event_log import EventLog
from recsys_core.data.interactions import UserInteractions
from recsys_core.data.sparse import CsrMatrix
from recsys_core.data.time_units import are_positions
from recsys_core.metrics.ranking import MIN_VALIDATION_USERS, compute_user_ndcg, mask_hits
from recsys_core.models.baseline.frequency import count_recent_events
from recsys_core.models.blend.validation import NDCG_CUTOFF, BlendValidation, ValidationBatch
from recsys_core.models.common.softmax_regression import SoftmaxExamples, fit_softmax_regression
from recsys_core.models.common.top_n import select_top_items
from recsys_core.storage.records import Axis, Stored
from recsys_core.storage.validation import check_shape

_DAY = 86_400
_HALF_LIVES_IN_DAYS = (7, 30, 120)
# Per later basket, and per later event.
_BASKET_DECAYS, _EVENT_DECAY = (0.5, 0.9), 0.5
_FEATURE_COUNT = 12 + len(_HALF_LIVES_IN_DAYS) + len(_BASKET_DECAYS)
_MAX_TYPES = 8
_REPEAT_RATE_DAMPING = 10
_SEEN_CANDIDATES, _NEW_CANDIDATES = 150, 100
_PENALTY = 3.0
# The first stage's scale is fitted too, and divided out. This bounds that divisor.
_MIN_NEW_ITEM_SCALE = 0.1


class RepeatInputs(NamedTuple):
    """What the features take from the training data.

    Attributes:
        repeat_rates: Shape (item_count,), the log odds that a user of the item has several events on it.
        latest_time: The time of the latest event, or 0 without dates.
        type_names: The most frequent event types.
    """

    repeat_rates: Array
    latest_time: float
    type_names: list[str]

    @staticmethod
    def from_log(log: EventLog) -> RepeatInputs:
        counts = EventLog(log.sequences.with_ones()).net_pairs.matrix
        repeater_counts = counts.sum_per_column((counts.data > 1).astype(np.float32))
        mean_rate = (repeater_counts.sum() + 1) / (len(counts) + 2)
        rates = (repeater_counts + _REPEAT_RATE_DAMPING * mean_rate) / (counts.nnz_per_column + _REPEAT_RATE_DAMPING)
        has_dates = log.timestamps is not None and not are_positions(log.timestamps)
        latest_time = float(log.timestamps.max()) if log.timestamps is not None and has_dates else 0.0
        type_counts = np.zeros(0) if log.types is None else np.bincount(log.types)
        frequent_types = np.argsort(-type_counts, kind="stable")[: min(_MAX_TYPES, np.count_nonzero(type_counts))]
        type_names = [log.type_names[code] for code in frequent_types]
        return RepeatInputs(np.log(rates / (1 - rates)).astype(np.float32), latest_time, type_names)


def compute_pair_features(histories: UserInteractions, inputs: RepeatInputs) -> Array:
    """x, of shape (len(histories.seen), feature_count). A user's rows depend on that user's events alone."""
    log, seen = histories.positive_log, histories.seen
    sequences = log.sequences
    pair_indices = np.searchsorted(seen.get_flat_indices(), sequences.get_flat_indices())
    last_events = np.zeros(len(seen), np.int64)
    last_events[pair_indices] = np.arange(log.event_count)
    final_events = sequences.repeat_per_entry(sequences.indptr[1:] - 1)
    basket_numbers = np.cumsum(log.mask_basket_starts())
    later_baskets = basket_numbers[final_events] - basket_numbers
    later_events = final_events - np.arange(log.event_count)
    basket_counts = 1 + later_baskets[seen.repeat_per_entry(sequences.indptr[:-1])]
    seconds_to_final, days = np.zeros((2, log.event_count))
    if inputs.latest_time and log.timestamps is not None:
        timestamps = np.nan_to_num(log.timestamps, posinf=inputs.latest_time)
        seconds_to_final = np.maximum(timestamps[final_events] - timestamps, 0)
        days = (seconds_to_final + np.maximum(inputs.latest_time - timestamps[final_events], 0)) / _DAY

    def sum_per_pair(event_values: Array | None) -> Array:
        return np.bincount(pair_indices, event_values, len(seen))

    counts = sum_per_pair(None)
    columns = [
        np.ones(len(seen)),
        np.log(counts),
        np.minimum(counts / basket_counts, 1),
        np.log(sum_per_pair(sequences.data) / counts).clip(-8, 8),
        np.log(basket_counts),
        np.log(seen.repeat_per_entry(seen.nnz_per_row)),
        np.log1p(days[last_events]),
        np.log1p(seconds_to_final[last_events] / 60) / 4,
        np.log1p(later_baskets[last_events]),
        later_baskets[last_events] == 0,
        sum_per_pair(_EVENT_DECAY**later_events),
        inputs.repeat_rates[seen.indices],
        *(np.sqrt(sum_per_pair(0.5 ** (days / half_life))) for half_life in _HALF_LIVES_IN_DAYS),
        *(np.sqrt(sum_per_pair(decay**later_baskets)) for decay in _BASKET_DECAYS),
        *(log.mask_types([name])[last_events] for name in inputs.type_names),
    ]
    return np.column_stack(columns).astype(np.float32)


@dataclass(frozen=True, eq=False)
class RepeatScorer:
    personal_weight: Annotated[float, Stored("personal_weight")]  # g
    pair_weights: Annotated[Array, Stored("pair_weights")]  # w
    item_offsets: Annotated[Array, Stored("item_offsets", Axis.ITEM)]  # sum_k v_k term_k
    # See `RepeatInputs`.
    repeat_rates: Annotated[Array, Stored("repeat_rates", Axis.ITEM)]
    latest_time: Annotated[float, Stored("latest_time")]
    type_names: Annotated[list[str], Stored("type_names")]

    @staticmethod
    def from_coefficients(coefficients: Array, inputs: RepeatInputs, terms: Array) -> RepeatScorer:
        """`coefficients` are g, then v for `terms` of shape (term_count, item_count), then w."""
        term_weights, pair_weights = np.split(coefficients[1:].astype(np.float32), [len(terms)])
        return RepeatScorer(float(coefficients[0]), pair_weights, (term_weights[:, None] * terms).sum(axis=0), *inputs)

    def compute_bonuses(self, histories: UserInteractions) -> Array:
        """The terms in w and v, for each entry of `histories.seen`."""
        features = compute_pair_features(histories, RepeatInputs(self.repeat_rates, self.latest_time, self.type_names))
        return np.asarray((features * self.pair_weights).sum(axis=1) + self.item_offsets[histories.seen.indices])

    def update_scores(self, histories: UserInteractions, scores: Array, item_offsets: Array) -> None:
        """Applies the formula in place to `scores`, which are s for the users of `histories`."""
        entries = histories.seen.get_row_indices(), histories.seen.indices
        personal_scores = scores[entries] - item_offsets[histories.seen.indices]
        scores[entries] += np.float32(self.personal_weight) * personal_scores + self.compute_bonuses(histories)

    def validate(self) -> None:
        check_shape("pair_weights", self.pair_weights, (_FEATURE_COUNT + len(self.type_names),))
        check_shape("repeat_rates", self.repeat_rates, self.item_offsets.shape[:1])
        check_shape("item_offsets", self.item_offsets, self.item_offsets.shape[:1])


class RepeatFit(NamedTuple):
    """The result of `fit_repeat_weights`, for `RepeatScorer.from_coefficients`."""

    coefficients: Array
    type_names: list[str]
    metrics: dict[str, float]


class _RepeatBatch(NamedTuple):
    """Validation users' candidates. `items` has shape (user_count, candidate_count), and is padded with -1."""

    examples: SoftmaxExamples
    items: Array
    relevant: CsrMatrix
    baseline_ndcgs: Array


def fit_repeat_weights(
    validation: BlendValidation, score_batch: Callable[[ValidationBatch], Array], terms: Array, item_offsets: Array
) -> RepeatFit | None:
    """Returns None if too few validation users repeat an item.

    Args:
        validation: The split that the first stage was fitted on.
        score_batch: Gives s for a batch's users, with shape (user_count, item_count).
        terms: The item terms of `validation.train`.
        item_offsets: o.
    """
    if np.count_nonzero(validation.repeats.nnz_per_row) < MIN_VALIDATION_USERS:
        return None
    log = validation.train.positive_log
    inputs, recent_counts = RepeatInputs.from_log(log), count_recent_events(log, "28d").astype(np.int64)

    def build_batch(batch: ValidationBatch) -> _RepeatBatch:
        return _build_batch(batch, score_batch(batch), inputs, terms, item_offsets, recent_counts)

    with use_serial_blas():
        batches = run_tasks(build_batch, validation.repeat_batches, "weighting repeats")
    half = len(batches) // 2
    first_half_coefficients = _fit_coefficients(batches[:half] or batches)
    ndcgs = np.concatenate([_compute_ndcgs(batch, first_half_coefficients) for batch in batches[half:]])
    metrics = {
        "ndcg_with_repeats": float(ndcgs.mean()),
        "ndcg_of_user_frequency": float(np.concatenate([batch.baseline_ndcgs for batch in batches[half:]]).mean()),
    }
    new_item_scale, *coefficients = _fit_coefficients(batches)
    return RepeatFit(np.array(coefficients) / max(new_item_scale, _MIN_NEW_ITEM_SCALE), inputs.type_names, metrics)


def _build_batch(
    batch: ValidationBatch, scores: Array, inputs: RepeatInputs, terms: Array, item_offsets: Array, recent_counts: Array
) -> _RepeatBatch:
    histories, seen = batch.histories, batch.histories.seen
    users, no_offsets = np.arange(seen.row_count), np.zeros_like(item_offsets)
    features = compute_pair_features(histories, inputs)

    def select_seen_items(pair_scores: Array, default_score: float, count: int) -> Array:
        dense_scores = np.full_like(scores, default_score)
        dense_scores[seen.get_row_indices(), seen.indices] = pair_scores
        no_pairs = CsrMatrix.create_empty(*seen.shape)
        return select_top_items(dense_scores, no_offsets, recent_counts, users, no_pairs, min(count, seen.column_count))

    decayed_counts = features[:, _FEATURE_COUNT - 1]
    seen_items = select_seen_items(decayed_counts, -np.inf, min(_SEEN_CANDIDATES, int(seen.nnz_per_row.max())))
    items = np.hstack([seen_items, batch.select_top_items(scores, no_offsets, recent_counts, _NEW_CANDIDATES)])
    candidate_scores, seen_count = np.take_along_axis(scores, items, axis=1), seen_items.shape[1]
    pair_indices = np.searchsorted(seen.get_flat_indices(), users[:, None] * seen.column_count + seen_items)
    personal_scores = candidate_scores[:, :seen_count] - item_offsets[seen_items]
    seen_inputs = personal_scores[..., None], terms.T[seen_items], features.take(pair_indices, axis=0, mode="clip")
    padding = (0, 0), (0, items.shape[1] - seen_count), (0, 0)
    candidate_inputs = np.concatenate(
        [candidate_scores[..., None], np.pad(np.concatenate(seen_inputs, -1), padding)], -1
    )
    is_relevant = mask_hits(items, users, batch.relevant)
    targets = is_relevant / np.sqrt(np.maximum(is_relevant.sum(axis=1, keepdims=True), 1))
    frequent_items = select_seen_items(np.round(np.exp(features[:, 1])), 0, NDCG_CUTOFF)
    examples = SoftmaxExamples(candidate_inputs, targets.astype(np.float32), items >= 0)
    return _RepeatBatch(examples, items, batch.relevant, compute_user_ndcg(frequent_items, users, batch.relevant))


def _fit_coefficients(batches: list[_RepeatBatch]) -> Array:
    """The scale of s, and then g, v and w."""
    prior = np.zeros(batches[0].examples.inputs.shape[-1])
    prior[0] = 1
    return fit_softmax_regression([batch.examples for batch in batches], np.full(len(prior), _PENALTY), prior)


def _compute_ndcgs(batch: _RepeatBatch, coefficients: Array) -> Array:
    scores = np.where(batch.examples.is_candidate, (batch.examples.inputs * coefficients).sum(axis=-1), -np.inf)
    top_items = np.take_along_axis(batch.items, np.argsort(-scores, axis=1, kind="stable")[:, :NDCG_CUTOFF], axis=1)
    return compute_user_ndcg(top_items, np.arange(len(top_items)), batch.relevant)
