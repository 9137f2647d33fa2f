"""Textual reasons for recommendations.

    margin = the item's score - the user's mean score over all items = general + personal

A user with no history would get the general term too. The model attributes the personal term to items and features.
"""

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.threads import use_serial_blas
from recsys_core.data.sparse import CsrMatrix
from recsys_core.data.vocabulary import CategoricalColumn
from recsys_core.models.base import Model
from recsys_core.models.common.attributions import Attributions
from recsys_core.models.common.top_n import TopN, compute_finite_means
from recsys_core.models.protocols import SupportsAttribution, SupportsUnpersonalisedScores
from recsys_core.serving.trained_model import TrainedModel

_MAX_REASONS = 3
# The fractions of the margin that one item or feature, and the general or personal term, must exceed to be a reason.
_MIN_ATTRIBUTION_FRACTION, _MIN_TERM_FRACTION = 0.02, 1 / 3
_POPULAR_ITEM_FRACTION = 0.2
# Indexed by is_popular + 2 * is_well_rated.
_GENERAL_REASONS = ("scores well for everyone", "popular", "well rated", "popular and well rated")
_NO_REASON = "nothing lifts it"


def build_reasons(
    trained: TrainedModel, model: Model, offsets: Array, top_n: TopN, is_fallback: Array
) -> CategoricalColumn:
    """Up to three reasons for each row of `top_n`, largest first, joined into one text.

    Args:
        trained: The ids, titles and histories.
        model: The model that scored `top_n`.
        offsets: The per-item score offsets, of shape (item_count,).
        top_n: The recommendations, with `mean_scores`.
        is_fallback: For each row of `top_n`, whether its user has no history.
    """
    general, personal = _decompose_margins(trained, model, offsets, top_n, is_fallback)
    margins = general + personal
    # A code is an index into `phrases`, and 0 means no reason. Each candidate reason is a column of codes and values.
    phrases = ["", model.personal_reason, *_GENERAL_REASONS]
    codes, values = [], []
    pairs, order = CsrMatrix.from_entries(top_n.users, top_n.items, top_n.scores, trained.histories.ratings.shape)
    inverse_order = np.argsort(order)
    for by_pair in model.compute_attributions(pairs) if isinstance(model, SupportsAttribution) else []:
        by_row = Attributions(by_pair.kind, by_pair.indices[inverse_order], by_pair.values[inverse_order])
        is_significant = by_row.values > _MIN_ATTRIBUTION_FRACTION * margins[:, None]
        codes.append(_encode_attributions(trained, model, by_row, top_n.users, is_significant, phrases))
        values.append(np.where(codes[-1] > 0, by_row.values, -1))
    is_unattributed = ~np.hstack([np.zeros((len(margins), 1), int), *codes]).any(axis=1)
    has_personal_reason = is_unattributed & (personal > _MIN_TERM_FRACTION * margins)

    is_popular = _compute_popular_item_mask(trained)
    # A property of the item is a reason only if the score rewards it.
    rewards_popularity = offsets[:-1].any() or not model.scores_are_ratings
    general_code_by_item = is_popular * rewards_popularity + 2 * trained.is_well_rated * model.uses_rating_values
    general_codes = general_code_by_item[top_n.items]
    # Tied scores are ranked by interaction count.
    is_tied = (margins == 0) & ((top_n.model_scores == 0) | np.isclose(top_n.model_scores, top_n.mean_scores))
    is_ranked_by_count = is_unattributed & is_tied & is_popular[top_n.items]
    general_codes[is_ranked_by_count] = _GENERAL_REASONS.index("popular")
    has_general_reason = (general > _MIN_TERM_FRACTION * margins) | is_ranked_by_count

    codes += [has_personal_reason * 1, has_general_reason * (2 + general_codes)]
    values += [np.where(has_personal_reason, personal, -1), np.where(has_general_reason, general, -1)]
    top_columns = np.argsort(-np.column_stack(values), axis=1, kind="stable")[:, :_MAX_REASONS]
    top_codes = np.take_along_axis(np.column_stack(codes), top_columns, axis=1)
    texts = ["; ".join([phrases[code] for code in row if code]) or _NO_REASON for row in top_codes.tolist()]
    return CategoricalColumn(np.arange(len(texts)), texts)


def _decompose_margins(
    trained: TrainedModel, model: Model, offsets: Array, top_n: TopN, is_fallback: Array
) -> tuple[Array, Array]:
    """The general and the personal term for each row of `top_n`, each clipped below at 0."""
    shape = trained.histories.ratings.shape
    with use_serial_blas():
        if isinstance(model, SupportsUnpersonalisedScores):
            general_scores = model.score_unpersonalised(shape)
        else:  # The last user has no history.
            general_scores = model.score_users(np.array([shape[0] - 1]), shape)[0]
    mean_general_score = compute_finite_means(general_scores[None])[0]
    with np.errstate(invalid="ignore"):
        general = np.nan_to_num(general_scores[top_n.items] - mean_general_score, neginf=0)
    model_margins = top_n.model_scores - top_n.mean_scores
    general = np.where(is_fallback, model_margins, general)
    personal = model_margins - general
    general += offsets[top_n.items] - offsets[:-1].mean()
    return np.maximum(general, 0), np.maximum(personal, 0)


def _compute_popular_item_mask(trained: TrainedModel) -> Array:
    counts = trained.item_counts
    return np.asarray(counts >= max(np.quantile(counts[counts > 0], 1 - _POPULAR_ITEM_FRACTION), 2))


def _encode_attributions(
    trained: TrainedModel,
    model: Model,
    attributions: Attributions,
    users: Array,
    is_significant: Array,
    phrases: list[str],
) -> Array:
    """Appends a phrase for each distinct significant attribution to `phrases`, and returns the attributions' codes."""
    codes = np.zeros(attributions.indices.shape, int)
    indices = attributions.indices[is_significant].astype(np.int64)
    if attributions.kind == "feature":
        features, inverse = np.unique(indices, return_inverse=True)
        codes[is_significant] = len(phrases) + inverse
        phrases += [f"your taste for {trained.feature_names[feature]}" for feature in features.tolist()]
        return codes
    seen, ratings = trained.histories.seen, np.full(len(indices), np.nan, np.float32)
    if not trained.is_implicit:
        rows = np.broadcast_to(users[:, None], codes.shape)[is_significant]
        ratings = seen.data[np.searchsorted(seen.get_flat_indices(), rows * seen.column_count + indices)]
    # A disliked item may raise another item's score, but is never shown as a reason.
    is_disliked = ratings < np.float32(trained.scale.levels.dislike_threshold)
    if not model.uses_rating_values:
        ratings[:] = np.nan
    keys, inverse = np.unique(indices << 32 | ratings.view(np.uint32), return_inverse=True)
    codes[is_significant] = np.where(is_disliked, 0, len(phrases) + inverse)
    for item, rating in zip((keys >> 32).tolist(), keys.astype(np.uint32).view(np.float32).tolist()):
        name = trained.titles[item] or trained.item_ids[item]
        phrases.append(f"you chose {name}" if np.isnan(rating) else f"you gave {rating:g} to {name}")
    return codes
