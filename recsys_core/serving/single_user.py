"""The low-latency path: one user's recommendations, without output columns."""

from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.threads import use_serial_blas
from recsys_core.data.event_log import EventLog
from recsys_core.data.exclusions import get_excluded_pairs
from recsys_core.data.interactions import UserInteractions
from recsys_core.data.sparse import CsrMatrix
from recsys_core.models.base import Model
from recsys_core.models.common.top_n import ItemSelector, select_top_items
from recsys_core.models.protocols import fold_in_users, get_input_interactions
from recsys_core.serving.filters import compute_excluded_item_mask, compute_user_excluded_item_mask
from recsys_core.serving.recommendations import RecommendationRequest
from recsys_core.serving.trained_model import TrainedModel

_FIRST_ROW = np.array([0])


class SingleUserRecommendations(NamedTuple):
    """Item indices and their scores, best first."""

    items: Array
    scores: Array
    is_fallback: bool


class SingleUserRequest(NamedTuple):
    """The options of one list, with its filters resolved.

    Attributes:
        n: The maximum list length.
        include_seen: See `get_excluded_pairs`.
        offsets: Added to the scores, of shape (item_count,). -inf excludes an item.
        select_items: Selects the list from the scores.
    """

    n: int
    include_seen: bool | str
    offsets: Array
    select_items: ItemSelector = select_top_items

    @staticmethod
    def from_request(trained: TrainedModel, request: RecommendationRequest, user_id: str) -> SingleUserRequest:
        """`user_id` selects the rows of any filter that has a user column."""
        is_excluded = compute_excluded_item_mask(trained, request.only, request.exclude, request.labels)
        is_excluded |= compute_user_excluded_item_mask(trained, request.only, request.exclude, user_id)
        offsets = np.where(is_excluded, np.float32(-np.inf), trained.default_score_offsets)
        return SingleUserRequest(request.n, request.include_seen, offsets, request.item_selector)


def recommend_for_user(trained: TrainedModel, user_id: str, request: SingleUserRequest) -> SingleUserRecommendations:
    """An unknown `user_id` gets the fallback list."""
    model, index = trained.recommendation_model, trained.find_index("user", user_id)
    row = len(trained.user_ids) - 1 if index is None else index
    excluded_pairs = get_excluded_pairs(trained.histories, request.include_seen)
    with _limit_blas_threads(model):
        return _recommend_for_row(trained, model, trained.histories, excluded_pairs, row, request)


def recommend_for_history(
    trained: TrainedModel, items: Array, ratings: Array | None, request: SingleUserRequest
) -> SingleUserRecommendations:
    """The list of a new user. Its history equals that from `fold_in_tables`, which takes far longer to build.

    Args:
        trained: A model with `Capability.SERVE_NEW_USERS`.
        items: uint32 item indices. Rated items are distinct and ascending, and events are in order, oldest first.
        ratings: float32 ratings of the same shape, or None if `items` are events.
        request: The options.
    """
    histories = (
        _build_event_history(trained, items) if ratings is None else _build_rating_history(trained, items, ratings)
    )
    # Every weight is positive, so only `include_seen` needs the log.
    excluded_pairs = get_excluded_pairs(histories, request.include_seen) if request.include_seen else histories.seen
    model = trained.recommendation_model
    with _limit_blas_threads(model):
        return _recommend_for_row(trained, fold_in_users(model, histories), histories, excluded_pairs, 0, request)


def _build_rating_history(trained: TrainedModel, items: Array, ratings: Array) -> UserInteractions:
    row = CsrMatrix(np.array([0, len(items)]), items, ratings, len(trained.item_ids))
    empty = trained.unknown_user_interactions
    timestamps = None if empty.timestamps is None else np.full(len(items), np.inf)
    return UserInteractions(row, timestamps=timestamps, events=empty.events, user_features=empty.user_features)


def _build_event_history(trained: TrainedModel, items: Array) -> UserInteractions:
    """`EventLog.positive_pairs` would take longer than a light model takes to make the list."""
    first_positions, weights = items.argsort(kind="stable"), np.ones(len(items), np.float32)
    pair_items, counts = items.take(first_positions), weights
    if np.count_nonzero(pair_items[1:] == pair_items[:-1]):
        pair_items, first_positions, event_counts = np.unique(items, return_index=True, return_counts=True)
        counts = event_counts.astype(np.float32)
    item_count, empty, latest_time = len(trained.item_ids), trained.unknown_user_interactions, trained.latest_time
    pairs = CsrMatrix(np.array([0, len(pair_items)]), pair_items, counts, item_count)
    pair_times = None if latest_time is None else first_positions + (latest_time + 1)
    event_times = None if latest_time is None else np.arange(len(items)) + (latest_time + 1)
    log = EventLog(CsrMatrix(np.array([0, len(items)]), items, weights, item_count), event_times)
    if trained.is_implicit:
        return UserInteractions(
            pairs, timestamps=pair_times, log=log, events=empty.events, user_features=empty.user_features
        )
    return UserInteractions(
        empty.ratings,
        timestamps=empty.timestamps,
        events=pairs,
        event_timestamps=pair_times,
        auxiliary_log=log,
        user_features=empty.user_features,
    )


def _limit_blas_threads(model: Model) -> AbstractContextManager[None]:
    """On a busy machine, waiting for BLAS worker threads takes far longer than scoring one user."""
    return use_serial_blas() if model.uses_blas else nullcontext()


def _recommend_for_row(
    trained: TrainedModel,
    model: Model,
    histories: UserInteractions,
    excluded_pairs: CsrMatrix,
    row: int,
    request: SingleUserRequest,
) -> SingleUserRecommendations:
    rows, offsets, shape = np.array([row]), request.offsets, excluded_pairs.shape
    if model.scores_are_ratings:  # For some rating models, the cost of a call grows with the number of users.
        scores = model.select_users(rows, shape[0]).score_users(_FIRST_ROW, (1, shape[1]))
    else:
        scores = model.score_users(rows, shape)
    length = min(request.n, shape[1])
    items = request.select_items(scores, offsets, trained.item_counts, rows, excluded_pairs, length)[0]
    items = items if items[-1] >= 0 else items[items >= 0]
    indptr = get_input_interactions(model, histories).indptr
    is_fallback = indptr.item(row) == indptr.item(row + 1)
    return SingleUserRecommendations(items, scores.take(items) + offsets.take(items), is_fallback)
