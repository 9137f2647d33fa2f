"""Loading a dataset: reading its sources, cleaning the interactions and indexing everything by the same ids."""

import hashlib
from dataclasses import asdict, replace
from itertools import compress

import numpy as np
import pyarrow as pa

from recsys_core.compute import memory
from recsys_core.compute.messages import log_info
from recsys_core.data.cleaning import filter_interactions
from recsys_core.data.dataset import Dataset, InteractionTable
from recsys_core.data.event_log import EventLog
from recsys_core.data.rating_scale import RatingScale
from recsys_core.data.sparse import CsrMatrix
from recsys_core.data.vocabulary import Vocabulary, extend_ids, find_new_ids
from recsys_core.datasets import fold_in, genome, interactions, movielens
from recsys_core.datasets.options import DatasetOptions
from recsys_core.datasets.presets import find_cleaning_preset
from recsys_core.datasets.sources import DatasetSources
from recsys_core.datasets.summary import DatasetSummary, InteractionCounts
from recsys_core.errors import DataError, SettingsError, cite, format_truncated_list, quote_value, suggest_name
from recsys_core.io.features import joining
from recsys_core.io.features.feature_table import FeatureBlock, FeatureTable
from recsys_core.io.features.item_features import read_item_table
from recsys_core.io.features.user_features import read_user_features
from recsys_core.io.inference.column_names import find_column
from recsys_core.io.inference.join_key import KnownItems
from recsys_core.io.interactions.base import SchemaHints
from recsys_core.io.interactions.id_matching import check_id_overlap
from recsys_core.io.interactions.pairs import read_item_list, read_negatives
from recsys_core.io.options import MAX_RATINGS, ReadOptions
from recsys_core.io.sources import Source, TimestampPolicy


def load_dataset(
    sources: DatasetSources,
    options: DatasetOptions,
    timestamp_policy: TimestampPolicy = None,
    with_cold_items: bool = False,
    with_cold_users: bool = False,
) -> tuple[Dataset, DatasetSummary]:
    """Reads, cleans and indexes a dataset.

    Args:
        sources: Its inputs, from `locate_sources`.
        options: How to read and clean them.
        timestamp_policy: Whether the result has timestamps, and whether invalid ones are an error.
        with_cold_items: Whether to include the items that have features and no interactions.
        with_cold_users: The same for users.
    """
    original, catalogues = _read_base_dataset(sources, options, timestamp_policy)
    item_tables = catalogues + _read_item_tables(sources, options, _get_known_items(original))
    for table in item_tables:
        if table.blocks:
            joining.check_any_id_matches(table, original.item_ids, "item")
    features = joining.join_features(item_tables, original.item_ids)
    genome_edition = genome.identify_edition(features, original.item_ids)

    preset = find_cleaning_preset(sources.preset_name, len(original.ratings), len(original.user_ids))
    requires_features = preset.require_features if options.require_features is None else options.require_features
    min_ratings = preset.min_ratings if options.min_ratings is None else options.min_ratings
    item_filters = {"items without features": features.nonempty_mask} if requires_features and features else {}
    if sources.keep_items:
        is_listed = _read_item_mask(sources.keep_items, options, original.item_ids)
        item_filters[f"items not in {cite('keep_items')}"] = is_listed
    cleaned, item_mask = filter_interactions(original, item_filters, min_ratings)
    scale = RatingScale(0, 1) if cleaned.is_implicit else RatingScale.from_ratings(cleaned.ratings.data)

    feature_item_ids = [item_id for table in item_tables if table.blocks for item_id in table.ids]
    user_source = sources.user_features or sources.people
    user_table = read_user_features(user_source, options, original) if user_source else None
    # Under a split by time, the catalogue must not be limited to the ids that will have an interaction later.
    is_temporal = timestamp_policy == "required"
    has_cold_users = user_table and (with_cold_users or is_temporal)
    cold_user_ids = find_new_ids(original.user_ids, user_table.table.ids) if user_table and has_cold_users else []
    cold_item_ids = find_new_ids(original.item_ids, feature_item_ids) if is_temporal else []
    cold_ids = cold_user_ids, feature_item_ids if with_cold_items or options.cold_items else cold_item_ids
    dataset = _assemble_dataset(original, cleaned, sources, options, timestamp_policy, feature_item_ids, cold_ids)
    if features and len(dataset.item_ids) > len(cleaned.item_ids):
        features = joining.join_features(item_tables, dataset.item_ids, quiet=True)
    elif features and not item_mask.all():
        features = features.take_rows(np.flatnonzero(item_mask))
    user_features = user_table.select_users(dataset.user_ids) if user_table else None
    titles = joining.join_titles(item_tables, dataset.item_ids)
    dataset = replace(dataset, titles=titles, features=features, user_features=user_features)
    column_names = [block.column_name for table in item_tables for block in table.blocks for _ in block.names]
    dataset = replace(dataset, feature_column_names=column_names)
    _log_feature_coverage(dataset, cleaned)

    catalogue_ids = [table.ids for table in catalogues] if preset.counts_unrated_items else []
    summary = DatasetSummary(
        original=_count_interactions(original.ratings, len(set(original.item_ids).union(*catalogue_ids))),
        preprocessed=_count_interactions(cleaned.ratings, len(cleaned.item_ids)),
        test_rating_count=len(dataset.test) if dataset.test else None,
        feature_count=len(features.names) if features else 0,
        items_with_features=int(features.nonempty_mask[: len(cleaned.item_ids)].sum()) if features else 0,
        genome_edition=genome_edition,
        user_feature_count=len(user_features.names) if user_features else 0,
        user_feature_schema=asdict(user_table.schema) if user_table else None,
        ratings_fingerprint=compute_ratings_fingerprint(original.ratings),
        is_implicit=cleaned.is_implicit,
        auxiliary_event_count=len(dataset.events) if dataset.events else None,
        has_timestamps=cleaned.timestamps is not None,
        repeat_count=_count_repeats(cleaned.log) if cleaned.log else 0,
        source_columns=cleaned.source_columns,
        integer_id_roles=cleaned.integer_id_roles,
        option_defaults={
            "min_ratings": preset.min_ratings,
            "require_features": preset.require_features,
            "scale": [scale.low, scale.high],
        },
    )
    pa.default_memory_pool().release_unused()  # The models do not use Arrow, so they could not reuse its pool.
    return dataset, summary


def _read_base_dataset(
    sources: DatasetSources, options: DatasetOptions, timestamp_policy: TimestampPolicy
) -> tuple[InteractionTable, list[FeatureTable]]:
    """Returns the primary interactions, and the item tables that come with a named dataset."""
    if not sources.ratings:
        return _generate_demo(options, sources.uses_genres, timestamp_policy is not None)
    table = interactions.read_primary_interactions(sources, options, timestamp_policy)
    if not table.ratings:
        raise DataError(f"{sources.name}: no user and item have a positive net weight, so there is nothing to learn.")
    return table, movielens.read_item_tables(sources, options, _get_known_items(table))


def _generate_demo(
    options: DatasetOptions, with_features: bool, with_timestamps: bool
) -> tuple[InteractionTable, list[FeatureTable]]:
    from recsys_core.datasets.synthetic import generate_dataset

    user_count, item_count = options.demo_users, options.demo_items
    rating_count = min(options.demo_ratings or 70 * user_count, user_count * item_count, MAX_RATINGS)
    required_bytes = 30 * rating_count + 12 * item_count * options.demo_features + 300 * user_count
    memory.check_limit(required_bytes, options.memory, "This demo")
    feature_count = options.demo_features if with_features else 0
    demo = generate_dataset(user_count, item_count, rating_count, feature_count, options.demo_seed, with_timestamps)
    low, high = options.scale or (-np.inf, np.inf)
    if demo.ratings.data.min() < low or demo.ratings.data.max() > high:
        raise DataError(f"{cite('scale')}: the demo's ratings run from 0.5 to 5.")
    blocks = [FeatureBlock(demo.features.names, demo.features.matrix)] if demo.features else []
    catalogue = FeatureTable("the demo", demo.item_ids, blocks, demo.titles)
    return InteractionTable(demo.user_ids, demo.item_ids, demo.ratings, demo.timestamps), [catalogue]


def _get_known_items(table: InteractionTable) -> KnownItems:
    return KnownItems(table.item_ids, table.source_columns.get("item_column", ""))


def _read_item_tables(sources: DatasetSources, options: ReadOptions, known_items: KnownItems) -> list[FeatureTable]:
    """Reads `sources.features` and `sources.titles`."""
    tables = [read_item_table(source, options, known_items) for source in sources.features]
    available_names = [name for table in tables for name in table.column_names]
    for name in options.feature_columns:
        if find_column(available_names, name) is None:
            hint = suggest_name(name, available_names)
            raise DataError(f"{cite('feature_columns')}: no feature file has a column {quote_value(name)}. {hint}")
    if tables and not any(table.feature_names for table in tables):
        raise DataError(
            f"{format_truncated_list(table.label for table in tables)}: no column can serve as a feature. "
            f"Name some with {cite('feature_columns')}, or give a file of titles as {cite('titles')}."
        )
    if sources.titles:
        tables.append(read_item_table(sources.titles, options, known_items, with_features=False))
        joining.check_any_id_matches(tables[-1], known_items.ids, "item")
    return tables


def _read_item_mask(source: Source, options: ReadOptions, item_ids: list[str]) -> np.ndarray:
    """Returns True for each of `item_ids` that `source` lists."""
    items = Vocabulary(item_ids)
    hinted_options = {"item_column": options.item_column} if options.item_column else {}
    hints = SchemaHints(hinted_options, is_known_item=lambda raw_id: items.get_index(raw_id) is not None)
    options = options.copy_with(user_column=None, item_column=None, rating_column=None, time_column=None)
    ids = read_item_list(source, options, hints)[0].categories
    indices = items.get_indices(ids)
    check_id_overlap(cite("keep_items"), "item", ids, np.ones(len(ids), int), indices, item_ids)
    return np.isin(np.arange(len(item_ids)), indices)


def _assemble_dataset(
    original: InteractionTable,
    cleaned: InteractionTable,
    sources: DatasetSources,
    options: DatasetOptions,
    timestamp_policy: TimestampPolicy,
    feature_item_ids: list[str],
    cold_ids: tuple[list[str], list[str]],
) -> Dataset:
    """Reads any events, test set and negatives, and indexes them and `cleaned` by the union of their ids.

    Events do not restore the ids that cleaning dropped from `original`. `cold_ids` are users and items to append last.
    """
    user_ids, item_ids, events, test = cleaned.user_ids, cleaned.item_ids, None, None
    if sources.events:
        events = interactions.read_auxiliary_events(sources, options, timestamp_policy, original)
        if not options.allow_unseen:  # Most users with events may have no ratings, so only the items must match.
            _check_known_ids("The events", events, "item", [*original.item_ids, *feature_item_ids])
        user_ids = user_ids + find_new_ids(original.user_ids, events.user_ids)
        item_ids = item_ids + find_new_ids(original.item_ids, events.item_ids)
    histories = fold_in.read_histories(sources, options, timestamp_policy, cleaned) if sources.fold_in else None
    if histories:
        user_ids, item_ids = extend_ids(user_ids, histories.user_ids), extend_ids(item_ids, histories.item_ids)
    if sources.test:
        test = interactions.read_test_set(sources, options, timestamp_policy, cleaned)
        if not options.allow_unseen:
            _check_known_ids("The test set", test, "user", user_ids)
            _check_known_ids("The test set", test, "item", [*item_ids, *feature_item_ids])
        user_ids, item_ids = extend_ids(user_ids, test.user_ids), extend_ids(item_ids, test.item_ids)
    if any(cold_ids):
        user_ids, item_ids = map(extend_ids, (user_ids, item_ids), cold_ids)

    interactions.check_event_options(options, [table.log for table in (cleaned, events) if table and table.log])
    dataset = Dataset.from_table(cleaned, user_ids, item_ids)
    if events:
        log = events.reindex_log(Vocabulary(user_ids), Vocabulary(item_ids))
        event_matrix, event_timestamps = log.positive_pairs
        dataset = replace(dataset, events=event_matrix, event_timestamps=event_timestamps, auxiliary_log=log)
    if test and histories:
        dataset = fold_in.attach_histories(dataset, histories, test, options.overlap_policy)
    elif test:
        dataset = interactions.attach_test_set(dataset, test, options.overlap_policy)
    if sources.negatives:
        if dataset.test is None:
            raise SettingsError(f"{cite('negatives')} belong to one test set. Give it with {cite('test')}.")
        negatives = read_negatives(sources.negatives, options, user_ids, item_ids, dataset.test)
        dataset = replace(dataset, negatives=negatives)
    return dataset


def _check_known_ids(label: str, table: InteractionTable, entity: str, known_ids: list[str]) -> None:
    ids = table.user_ids if entity == "user" else table.item_ids
    row_counts = table.ratings.nnz_per_row if entity == "user" else table.ratings.nnz_per_column
    check_id_overlap(label, entity, ids, row_counts, Vocabulary(known_ids).get_indices(ids), known_ids)


def _log_feature_coverage(dataset: Dataset, cleaned: InteractionTable) -> None:
    user_count, item_count = cleaned.ratings.shape
    users, items = ("users", "items") if cleaned.is_implicit else ("users with ratings", "rated items")
    if features := dataset.features:
        count = features.nonempty_mask[:item_count].sum()
        log_info(f"{count:,} of {item_count:,} {items} have some of the {len(features.names):,} features.")
        if examples := format_truncated_list(map(quote_value, compress(cleaned.item_ids, ~features.nonempty_mask)), 3):
            log_info(f"Items without features: {examples}.")
    if features := dataset.user_features:
        count = features.nonempty_mask[:user_count].sum()
        log_info(f"{count:,} of {user_count:,} {users} have some of the {len(features.names):,} user features.")


def compute_ratings_fingerprint(ratings: CsrMatrix) -> str:
    """Hashes the counts and sums of each user and item, so it is independent of the file's format and row order."""
    row_sums, column_sums = ratings.sum_per_row(ratings.data), ratings.sum_per_column(ratings.data)
    marginals = ratings.nnz_per_row, ratings.nnz_per_column, row_sums, column_sums
    return hashlib.sha256(b"".join(marginal.astype("<f8").tobytes() for marginal in marginals)).hexdigest()[:16]


def _count_repeats(log: EventLog) -> int:
    """The positive events after each pair's first."""
    return max(int(np.count_nonzero(log.sequences.data > 0)) - len(log.net_pairs.matrix), 0)


def _count_interactions(ratings: CsrMatrix, item_count: int) -> InteractionCounts:
    sparsity = 1 - len(ratings) / (ratings.row_count * item_count)
    return InteractionCounts(len(ratings), ratings.row_count, item_count, sparsity)
