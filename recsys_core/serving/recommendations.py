"""Top-N recommendations by raw id, as batches of columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.messages import log_info
from recsys_core.data.exclusions import get_excluded_pairs
from recsys_core.data.sparse import CsrMatrix
from recsys_core.data.vocabulary import CategoricalColumn, ColumnsByName
from recsys_core.errors import format_count, quote_values
from recsys_core.models.base import Model
from recsys_core.models.common import fallbacks
from recsys_core.models.common.top_n import ItemSelector, TopN, iter_top_n, select_top_items
from recsys_core.models.config import Capability
from recsys_core.models.protocols import get_input_interactions
from recsys_core.serving.filters import ItemFilter
from recsys_core.serving.label_cap import LabelCap
from recsys_core.serving.reasons import build_reasons
from recsys_core.serving.trained_model import TrainedModel

# Attribution shares work between users who are recommended the same item, so reasons use large batches.
_REASON_BATCH_ROW_COUNT = 500_000
_MAX_USERS_WITHOUT_WARM_UP = 50


@dataclass(frozen=True)
class RecommendationRequest:
    """The options of a request for recommendations or similar items.

    Attributes:
        n: The maximum list length.
        popularity_weight: If set, items are ranked by the rating model with this weight.
        reasons: Whether to add the column `reasons`.
        only: An item must be in each of these filters.
        exclude: An item must be in none of these filters.
        labels: An item must have each of these labels.
        label_cap: If set, it limits the items of a list that share a label.
        include_seen: Which of a user's earlier items may be listed. See `get_excluded_pairs`.
        memory: The memory limit in bytes.
    """

    n: int = 10
    popularity_weight: float | None = None
    reasons: bool = False
    only: Sequence[ItemFilter] = ()
    exclude: Sequence[ItemFilter] = ()
    labels: Sequence[str] = ()
    label_cap: LabelCap | None = None
    include_seen: bool | str = False
    memory: int | None = field(default=None, compare=False)

    @property
    def item_selector(self) -> ItemSelector:
        return self.label_cap.select_top_items if self.label_cap else select_top_items


def restrict_to_candidates(
    request: RecommendationRequest, candidates: ItemFilter, users: Sequence[str] | None, n: int | None
) -> tuple[RecommendationRequest, list[str] | None]:
    """The request that ranks `candidates`, and the users to serve.

    `n` defaults to all candidates, and `users` to those of `candidates` in order of first appearance.
    """
    max_candidate_count = len(candidates.items.categories) + len(candidates.encoded_items)
    if candidates.users:
        codes, user_ids = candidates.users
        max_candidate_count = int(np.bincount(codes).max())
        first_rows = np.sort(np.unique(codes, return_index=True)[1])
        users = users or [user_ids[code] for code in codes[first_rows].tolist()]
    return replace(request, n=n or max_candidate_count, only=[*request.only, candidates]), list(users or ()) or None


def get_recommendation_column_names(trained: TrainedModel, has_reasons: bool) -> list[str]:
    prediction = ["prediction"] if trained.has_capability(Capability.PREDICT) else []
    names = ["user", "rank", "item", "title", *prediction, "score", "ratings"]
    return names + ["reasons"] * has_reasons + ["fallback"]


def get_fallback_user_mask(trained: TrainedModel, request: RecommendationRequest) -> Array:
    """A mask of the users with no interaction that the scoring model can use."""
    return np.asarray(get_input_interactions(_get_scoring_model(trained, request), trained.histories).nnz_per_row == 0)


def iter_recommendations(
    trained: TrainedModel, request: RecommendationRequest, is_excluded: Array, column_names: list[str]
) -> Iterator[ColumnsByName]:
    """Batches of recommendations for all users of `trained`, in order.

    Args:
        trained: The model, restricted to the users to serve.
        request: The options.
        is_excluded: The result of `compute_excluded_item_mask`.
        column_names: The result of `get_recommendation_column_names`.
    """
    model, is_fallback = _get_scoring_model(trained, request), get_fallback_user_mask(trained, request)
    weight = request.popularity_weight
    offsets = trained.default_score_offsets if weight is None else trained.compute_score_offsets(model, weight)
    excluded_pairs, candidates = _resolve_user_filters(trained, request)
    users = np.arange(len(trained.user_ids) - 1)
    if len(users) > _MAX_USERS_WITHOUT_WARM_UP:
        model.warm_up(request.memory)
    masked_offsets = np.where(is_excluded, np.float32(-np.inf), offsets)
    batches = iter_top_n(
        model,
        excluded_pairs,
        users,
        request.n,
        masked_offsets,
        trained.item_counts,
        candidates,
        request.reasons,
        request.item_selector,
    )
    fallback_flags = is_fallback * np.uint8(fallbacks.UNSEEN_USER)
    has_recommendations = np.zeros(len(users), bool)
    for top_n in _merge_batches(batches, _REASON_BATCH_ROW_COUNT) if request.reasons else batches:
        has_recommendations[top_n.users] = True
        columns: ColumnsByName = {
            "user": CategoricalColumn(top_n.users, trained.user_ids),
            "rank": top_n.ranks,
            "item": CategoricalColumn(top_n.items, trained.item_ids),
            "title": CategoricalColumn(top_n.items, trained.titles),
            "score": top_n.scores,
            "ratings": trained.item_counts[top_n.items],
            "fallback": CategoricalColumn(fallback_flags[top_n.users], fallbacks.FLAG_LABELS),
        }
        if "prediction" in column_names and model.scores_are_ratings:
            columns["prediction"] = trained.clip_to_scale(top_n.model_scores)
        elif "prediction" in column_names:
            columns["prediction"] = trained.predict_by_index(top_n.users, top_n.items)["prediction"]
        if "reasons" in column_names:
            columns["reasons"] = build_reasons(trained, model, offsets, top_n, is_fallback[top_n.users])
        yield {name: columns[name] for name in column_names}
    if unserved_users := [trained.user_ids[user] for user in users[~has_recommendations]]:
        examples = quote_values(unserved_users, 3)
        log_info(f"No item is left to list for {format_count(len(unserved_users), 'user')}: {examples}.")


def _get_scoring_model(trained: TrainedModel, request: RecommendationRequest) -> Model:
    return trained.recommendation_model if request.popularity_weight is None else trained.model


def _resolve_user_filters(trained: TrainedModel, request: RecommendationRequest) -> tuple[CsrMatrix, CsrMatrix | None]:
    """The excluded pairs, including the seen ones; and the candidate pairs, if a per-user filter restricts them."""
    excluded_pairs, candidates = get_excluded_pairs(trained.histories, request.include_seen), None
    for pairs in (item_filter.to_pairs(trained) for item_filter in request.exclude if item_filter.users):
        excluded_pairs = excluded_pairs.concatenate_entries(pairs)[0]
    for pairs in (item_filter.to_pairs(trained) for item_filter in request.only if item_filter.users):
        candidates = pairs if candidates is None else candidates.filter_entries(candidates.mask_entries_in(pairs))
    return excluded_pairs, candidates


def _merge_batches(batches: Iterator[TopN], min_row_count: int) -> Iterator[TopN]:
    pending: list[TopN] = []
    for batch in batches:
        pending.append(batch)
        if sum(len(top_n.users) for top_n in pending) >= min_row_count:
            yield TopN.concatenate(pending)
            pending = []
    if pending:
        yield TopN.concatenate(pending)
