"""The most similar items to a query item."""

from collections.abc import Iterator

import numpy as np
from numpy import ndarray as Array

from recsys_core.compute.messages import log_info, track_progress
from recsys_core.compute.threads import run_tasks, split_into_blocks, use_serial_blas
from recsys_core.data.sparse import CsrMatrix
from recsys_core.data.vocabulary import CategoricalColumn, ColumnsByName
from recsys_core.errors import NotApplicableError, SettingsError, cite, quote_values
from recsys_core.models.knn.config import SIMILARITIES, RatingSimilarity
from recsys_core.models.protocols import SupportsItemSimilarity
from recsys_core.models.ranking.sparse_products import compute_cosines, multiply_to_dense
from recsys_core.serving.filters import check_known_items, compute_excluded_item_mask
from recsys_core.serving.recommendations import RecommendationRequest
from recsys_core.serving.trained_model import TrainedModel

SIMILAR_ITEM_COLUMNS = ["like", "rank", "item", "title", "score", "ratings"]
_ITEMS_PER_TASK, _TASKS_PER_BATCH = 32, 64
_SHRINKAGE = 100


def iter_similar_items(
    trained: TrainedModel, item_ids: list[str] | None, request: RecommendationRequest
) -> Iterator[ColumnsByName]:
    """Batches of `SIMILAR_ITEM_COLUMNS`. Only positive similarities are listed, so a list may be shorter than `n`.

    Args:
        trained: The model.
        item_ids: The query items, served in this order and once each. None means all items.
        request: The list length and the item filters.
    """
    if any(item_filter.users for item_filter in (*request.only, *request.exclude)):
        raise SettingsError(
            f"Similar items are the same for every user, so {cite('only')} and {cite('exclude')} take items alone."
        )
    if not (trained.has_histories or isinstance(trained.recommendation_model, SupportsItemSimilarity)):
        raise NotApplicableError(
            f"{trained.metadata['model']} finds similar items by the users that they share, and this model was "
            f"trained with {cite('histories', False)}."
        )
    item_ids = trained.get_ids("item") if item_ids is None else item_ids
    check_known_items(trained, item_ids)
    indices = dict.fromkeys(trained.find_index("item", item) for item in item_ids)
    query_items = np.array([index for index in indices if index is not None])
    is_excluded = compute_excluded_item_mask(trained, request.only, request.exclude, request.labels)
    offsets = np.where(is_excluded, np.float32(-np.inf), np.float32(0))
    offsets[-1] = -np.inf
    no_pairs, length = CsrMatrix.create_empty(_ITEMS_PER_TASK, len(offsets)), min(request.n, len(offsets))

    def find_most_similar(queries: Array) -> tuple[Array, ...]:
        rows = np.arange(len(queries))
        scores = _compute_similarities(trained, queries)
        scores[rows, queries] = 0
        scores[~(scores > 0)] = -np.inf
        top_items = request.item_selector(scores, offsets, trained.item_counts, rows, no_pairs, length)
        rows, ranks = np.nonzero(top_items >= 0)
        return queries[rows], ranks + 1, top_items[rows, ranks], scores[rows, top_items[rows, ranks]]

    blocks = split_into_blocks(query_items, _ITEMS_PER_TASK)
    has_results = np.zeros(len(offsets), bool)
    with track_progress("similar items", len(blocks)) as advance:
        for batch in split_into_blocks(blocks, _TASKS_PER_BATCH):
            with use_serial_blas():
                results = run_tasks(find_most_similar, batch)
            advance(len(batch))
            queries, ranks, items, scores = map(np.concatenate, zip(*results))
            has_results[queries] = True
            yield {
                "like": CategoricalColumn(queries, trained.item_ids),
                "rank": ranks,
                "item": CategoricalColumn(items, trained.item_ids),
                "title": CategoricalColumn(items, trained.titles),
                "score": scores,
                "ratings": trained.item_counts[items],
            }
    if isolated_items := [trained.item_ids[item] for item in query_items[~has_results[query_items]]]:
        log_info(f"No similar item was found for {quote_values(isolated_items)}.")


def _compute_similarities(trained: TrainedModel, items: Array) -> Array:
    """The model's similarities or, if it defines none, the cosines of the items' binary interaction vectors."""
    model, histories = trained.recommendation_model, trained.histories
    if not isinstance(model, SupportsItemSimilarity):
        return compute_cosines(trained.item_user_matrix.take_rows(items), histories.interactions)
    similarities = np.array(model.compute_item_similarities(items), np.float32, order="C")
    if _uses_shrinkage(trained):
        co_rater_counts = _count_co_raters(trained, items)
        similarities *= co_rater_counts / (co_rater_counts + _SHRINKAGE)
    return similarities


def count_neighbour_co_raters(trained: TrainedModel) -> CsrMatrix | None:
    """The users shared by each two items that have a positive similarity, or None if `similar` reads no such count."""
    if not _uses_shrinkage(trained):
        return None

    def count_block(items: Array) -> CsrMatrix:
        return CsrMatrix.from_dense(_count_co_raters(trained, items) * (_compute_similarities(trained, items) > 0))

    blocks = split_into_blocks(np.arange(len(trained.item_ids)), _ITEMS_PER_TASK)
    return CsrMatrix.stack_rows(run_tasks(count_block, blocks))


def _uses_shrinkage(trained: TrainedModel) -> bool:
    """A similarity of ratings is shrunk, because two co-raters who agree by chance give a correlation of 1."""
    similarity_class = SIMILARITIES.get(trained.metadata["settings"].get("similarity"))
    return bool(similarity_class and issubclass(similarity_class, RatingSimilarity))


def _count_co_raters(trained: TrainedModel, items: Array) -> Array:
    if trained.history_summary and (counts := trained.history_summary.co_rater_counts) is not None:
        return counts.take_rows(items).to_dense()
    return multiply_to_dense(trained.item_user_matrix.take_rows(items), trained.histories.interactions)
