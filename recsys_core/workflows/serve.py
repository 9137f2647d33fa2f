"""Queries a trained model: `predict`, `recommend` and `similar`."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import numpy as np

from recsys_core.compute.messages import log_info
from recsys_core.config.experiment_config import ExperimentConfig
from recsys_core.config.run_config import RunConfig
from recsys_core.data.vocabulary import ColumnsByName
from recsys_core.errors import SettingsError, cite
from recsys_core.io.files import resolve_input
from recsys_core.io.sources import Source
from recsys_core.io.writers.export import TableExport
from recsys_core.persistence import model_file
from recsys_core.reporting.tables.listings import build_records_table
from recsys_core.serving.context import ServingContext
from recsys_core.serving.label_cap import LabelCap
from recsys_core.serving.recommendations import RecommendationRequest, restrict_to_candidates
from recsys_core.serving.similar import SIMILAR_ITEM_COLUMNS, iter_similar_items
from recsys_core.serving.trained_model import TrainedModel
from recsys_core.storage.permissions import AccessPolicy
from recsys_core.workflows.inputs import build_overwrite_policy
from recsys_core.workflows.serving_inputs import (
    ItemSource,
    read_exclusions,
    read_item_filter,
    read_query_pairs,
    read_serving_context,
    read_user_features,
)

DEFAULT_LIST_LENGTH = 10


@dataclass(frozen=True)
class QueryResult:
    """A table that is computed as `batches` is consumed, so that its destination can be checked first.

    Attributes:
        column_names: The columns of each batch, in order.
        batches: The rows. It can be consumed once.
        ids: Lists that together hold every user id and item id that may appear.
        max_row_count: An upper bound on the number of rows.
        integer_id_columns: The columns whose ids the query's table held as integers.
    """

    column_names: list[str]
    batches: Iterable[ColumnsByName]
    ids: list[list[str]]
    max_row_count: int
    integer_id_columns: Collection[str] = ()


@dataclass(frozen=True)
class ListOptions:
    """The length of each list, and the items that it may hold.

    Attributes:
        length: The number of items. By default 10, or all the candidates.
        only: An item must be in each of these tables.
        exclude: An item must be in none of these tables.
        labels: An item must have each of these labels.
        max_per_label: If set, at most this many items of a list may share a label.
        cap_column: The feature column whose labels `max_per_label` applies to. By default all labels.
        memory: The memory limit in bytes.
    """

    length: int | None
    only: Sequence[ItemSource]
    exclude: Sequence[ItemSource]
    labels: Sequence[str]
    max_per_label: int | None
    cap_column: str | None
    memory: int | None

    def _build_label_cap(self, model: TrainedModel) -> LabelCap | None:
        max_count = self.max_per_label
        if max_count is None:
            if self.cap_column is not None:
                raise SettingsError(f"{cite('cap_column')} needs {cite('max_per_label')}.")
            return None
        if isinstance(max_count, bool) or not isinstance(max_count, int | np.integer) or max_count < 1:
            raise SettingsError(f"{cite('max_per_label')} must be an integer of at least 1, not {max_count!r}.")
        return LabelCap(int(max_count), model.label_index.select_column(self.cap_column), model.label_index.by_label)

    def read_request(self, model: TrainedModel, settings: RunConfig) -> RecommendationRequest:
        """Reads the filter tables with the read options of `settings`."""
        return RecommendationRequest(
            self.length or DEFAULT_LIST_LENGTH,
            settings.popularity_weight,
            only=[read_item_filter(model, source, settings) for source in self.only],
            exclude=[excluded for source in self.exclude for excluded in read_exclusions(model, source, settings)],
            labels=self.labels,
            label_cap=self._build_label_cap(model),
            include_seen=settings.include_seen,
            memory=self.memory,
        )

    def read_candidate_request(
        self, model: TrainedModel, settings: RunConfig, candidates: ItemSource | None, user_ids: list[str] | None
    ) -> tuple[RecommendationRequest, list[str] | None]:
        """`read_request` restricted to any `candidates`, and the users to serve. See `restrict_to_candidates`."""
        request = self.read_request(model, settings)
        if candidates is None:
            return request, user_ids
        return restrict_to_candidates(request, read_item_filter(model, candidates, settings), user_ids, self.length)


def predict_ratings(context: ServingContext, source: Source, settings: RunConfig, probabilities: bool) -> QueryResult:
    """Predicts a rating for each (user, item) row of `source`, and each rating level's probability if requested."""
    context.require_users()
    pairs = read_query_pairs(context, source, settings)
    return QueryResult(
        context.trained_model.get_prediction_column_names(probabilities),
        (context.predict(batch, probabilities) for batch in [pairs]),
        [pairs.users.categories, pairs.items.categories],
        len(pairs.users.codes),
        pairs.integer_id_roles,
    )


def recommend_items(
    context: ServingContext,
    user_ids: list[str] | None,
    options: ListOptions,
    settings: RunConfig,
    reasons: bool,
    candidates: ItemSource | None,
    allow_all_users: bool = True,
) -> QueryResult:
    """Lists the best items for each user.

    Args:
        context: The model and any folded-in users.
        user_ids: The users to serve. By default those of `candidates`, else the folded-in users, else all.
        options: The list length and item filters.
        settings: The read options, `popularity_weight` and `include_seen`.
        reasons: Whether to add a column of the largest contributions to each score.
        candidates: The items to rank, for all users or for each.
        allow_all_users: If False, defaulting to all the training users is an error.
    """
    model = context.trained_model
    request, user_ids = options.read_candidate_request(model, settings, candidates, user_ids)
    if not (user_ids or context.folded_in_users or allow_all_users):
        model.require_histories()
        raise SettingsError(
            f"{cite('candidates')} has no user column. Say whom to recommend to: "
            f"{cite('user', 'ID')}, {cite('all_users', True)} or {cite('history', 'FILE')}."
        )
    column_names, batches = context.recommend(user_ids, replace(request, reasons=reasons))
    user_ids = user_ids or context.default_user_ids
    max_row_count = len(user_ids) * min(request.n, len(model.item_ids))
    return QueryResult(column_names, batches, [user_ids, model.item_ids], max_row_count)


def find_similar_items(
    model: TrainedModel, item_ids: list[str] | None, options: ListOptions, settings: RunConfig
) -> QueryResult:
    """Lists the most similar items for each of `item_ids`, or for every item if that is None."""
    request = options.read_request(model, settings)
    max_row_count = len(item_ids or model.item_ids) * min(request.n, len(model.item_ids))
    batches = iter_similar_items(model, item_ids, request)
    return QueryResult(SIMILAR_ITEM_COLUMNS, batches, [model.item_ids], max_row_count)


class ModelFileQuery:
    """A command's query of a model file. It records each file that it resolves, so that no output replaces one.

    Args:
        model_path: The model file, which is loaded as `model`.
        plugins: References to the plug-in code that the model was trained with.
        config: The read options, `top_n`, `popularity_weight`, `format` and `raw_ids`.
    """

    def __init__(self, model_path: str, plugins: Sequence[str], config: ExperimentConfig) -> None:
        self.model, self._config = model_file.load(Path(model_path), plugins), config
        self._input_paths = [Path(model_path)]
        metadata = self.model.metadata
        with_s_ui = " with s_ui" if metadata["settings"].get("profile", "none") != "none" else ""
        with_lists = f", with lists by {metadata['lists']}" if "lists" in metadata else ""
        log_info(f"Model: {metadata['model']}{with_s_ui}{with_lists}, fitted on {metadata['data']}.")

    def resolve_input(self, name: str) -> Source:
        source = resolve_input(name)
        self._input_paths += [file.path for file in source.files]
        return source

    def fold_in_users(
        self, history: Sequence[str], events: Sequence[str], user_features: str | None, user_id: str | None = None
    ) -> ServingContext:
        """Reads the files of users to fold in. `user_id` owns a table that has no user column."""
        model, settings = self.model, self._config.settings
        history_sources, event_sources = list(map(self.resolve_input, history)), list(map(self.resolve_input, events))
        features = read_user_features(model, self.resolve_input(user_features), settings) if user_features else None
        return read_serving_context(model, history_sources, settings, user_id, event_sources, features)

    def build_list_options(
        self,
        only: Sequence[str],
        exclude: Sequence[str],
        labels: Sequence[str],
        max_per_label: int | None,
        cap_column: str | None,
    ) -> ListOptions:
        settings = self._config.get_single_run("This command", {"model": ["popularity"]})
        only_sources, exclude_sources = list(map(self.resolve_input, only)), list(map(self.resolve_input, exclude))
        return ListOptions(
            settings.top_n, only_sources, exclude_sources, labels, max_per_label, cap_column, settings.memory
        )

    def export_result(self, result: QueryResult, target: Path | IO[bytes], is_bulk: bool, force: bool) -> None:
        """Checks that `target` can hold `result`, and then computes and writes it.

        Args:
            result: The table to write.
            target: A file, whose suffix sets the format and whose permissions follow the inputs', or a binary stream.
            is_bulk: Whether a stream gets CSV instead of aligned text, unless the config sets `format`.
            force: Whether to replace a file that ursim did not write.
        """
        config, raw_ids = self._config, self._config.settings.raw_ids
        requested_format = config.settings.format if "format" in config.values else None
        if isinstance(target, Path):
            export = TableExport.to_file(target, result.column_names, raw_ids, requested_format)
        else:
            stream_format = requested_format or ("csv" if is_bulk else "table")
            export = TableExport(target, stream_format, result.column_names, raw_ids)
        text_columns = [name for name in result.column_names if name != "title" or any(self.model.titles)]
        export = replace(export, render_table=lambda rows: build_records_table("", rows, names=text_columns).to_text())
        export.check_replaceable(build_overwrite_policy(config, force).with_inputs(self._input_paths))
        export.check_content(result.ids, result.max_row_count)
        with export.open(AccessPolicy.from_inputs(self._input_paths)) as write_batch:
            for batch in result.batches:
                write_batch(batch)
        if isinstance(target, Path):
            log_info(f"Wrote {target}.")
