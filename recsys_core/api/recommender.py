"""Trains, loads and queries a model."""

import json
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from recsys_core.api.arguments import (
    TableLike,
    prepare_experiment,
    restore_id_dtype,
    to_data_frame,
    to_source,
    wrap_public_function,
)
from recsys_core.api.serving_arguments import (
    DEFAULT_SETTINGS,
    ListArguments,
    build_serving_context,
    is_on_rating_scale,
    is_valid_list_length,
    parse_seen_types,
    parse_settings,
    to_item_source,
    to_strings,
)
from recsys_core.compute.threads import limit_threads
from recsys_core.config.run_config import RunConfig
from recsys_core.errors import SettingsError, format_count
from recsys_core.io.formats.mappings import MappingSource
from recsys_core.io.parsing.conversion import format_cell
from recsys_core.io.table import Table
from recsys_core.models.config import Capability
from recsys_core.persistence import model_file
from recsys_core.serving import single_user
from recsys_core.serving.context import ServingContext
from recsys_core.serving.fold_in import ANONYMOUS_USER_ID
from recsys_core.serving.inspection import describe_model
from recsys_core.serving.single_user import SingleUserRequest
from recsys_core.serving.trained_model import TrainedModel
from recsys_core.storage.overwrite import OverwritePolicy
from recsys_core.storage.permissions import AccessPolicy
from recsys_core.workflows.serve import DEFAULT_LIST_LENGTH, find_similar_items, predict_ratings, recommend_items
from recsys_core.workflows.serving_inputs import ItemSource
from recsys_core.workflows.train import train_model

Id = str | int


class Factors(NamedTuple):
    """A model's latent factors. A prediction is `mean`, plus both biases, plus the dot product of the factors.

    Attributes:
        users: Indexed by user id, with shape (user_count, factor_count + 1). The last column is `bias`.
        items: The same for items, with shape (item_count, factor_count + 1).
        mean: The global offset.
    """

    users: pd.DataFrame
    items: pd.DataFrame
    mean: float


class Best(NamedTuple):
    """One user's recommendations.

    Attributes:
        items: The item ids, best first.
        scores: Their scores, with shape (len(items),).
        fallback: Whether the model has no history of the user, so that the list is not personalised.
    """

    items: list[Id]
    scores: np.ndarray
    fallback: bool


class Recommender:
    """A trained model. Get one from `train` or `load`."""

    def __init__(
        self,
        model: TrainedModel,
        access: AccessPolicy,
        input_paths: Iterable[Path] = (),
        settings: RunConfig = DEFAULT_SETTINGS,
    ) -> None:
        self._model, self._threads, self._memory = model, settings.threads, settings.memory
        self._access, self._input_paths = access, tuple(path.absolute() for path in input_paths)
        self._integer_id_roles = self.about.get("integer_ids", [])

    @property
    def about(self) -> dict[str, Any]:
        """The model's metadata: its name, its settings and the data that it was fitted on."""
        return dict(json.loads(self._model.metadata_json))

    def __repr__(self) -> str:
        model, metadata = self._model, self.about
        settings = ", ".join(f"{name}={value!r}" for name, value in metadata["settings"].items())
        ranker = f", with lists by {metadata['lists']}" if "lists" in metadata else ""
        count = model.rating_count
        if model.is_implicit:
            interactions = format_count(count, "pair")
        else:
            interactions = f"{format_count(count, 'rating')} from {model.scale.low:g} to {model.scale.high:g}"
        return (
            f"Recommender: {metadata['model']} ({settings}){ranker}\nFitted on {metadata['data']}: {interactions}, "
            f"{format_count(model.training_user_count, 'user')}, {format_count(len(model.item_ids) - 1, 'item')} and "
            f"{format_count(len(model.feature_names), 'feature')}."
        )

    def inspect(self) -> dict[str, Any]:
        """Returns what `ursim inspect` shows: the data, its counts, the date, the settings and validation metrics."""
        return describe_model(self._model)

    @wrap_public_function
    def predict(
        self,
        pairs: TableLike,
        history: TableLike = None,
        *,
        user_features: TableLike = None,
        probabilities: bool = False,
        **read_options: Any,
    ) -> pd.DataFrame:
        """Predicts ratings.

        Args:
            pairs: A table of users and items, and optionally timestamps.
            history: Ratings or events of users to fold in: a table, a dict from item to rating, or a list of items.
            user_features: A table of those users' features, or a dict of one user's.
            probabilities: Whether to add the probability of each rating level, and the `median`.
            **read_options: Options for reading the tables, such as `missing=0`.

        Returns:
            A row for each of `pairs`, in order: `user`, `item`, `prediction` and `fallback`.
        """
        settings, source = parse_settings(read_options), to_source(pairs, "pairs")
        with limit_threads(self._threads):
            context = build_serving_context(self._model, settings, history, user_features=user_features)
            result = predict_ratings(context, source, settings, probabilities)
            is_in_memory = isinstance(source, Table | MappingSource)
            return to_data_frame(result.batches, result.integer_id_columns if is_in_memory else self._integer_id_roles)

    @wrap_public_function
    def recommend(
        self,
        users: Id | Iterable[Id] | None = None,
        n: int | None = None,
        *,
        history: TableLike = None,
        events: TableLike = None,
        user_features: TableLike = None,
        reasons: bool = False,
        candidates: TableLike = None,
        only: TableLike = None,
        exclude: TableLike = None,
        label: str | Iterable[str] | None = None,
        max_per_label: int | None = None,
        cap_column: str | None = None,
        popularity_weight: float | None = None,
        include_seen: bool | str | Iterable[str] = False,
        **read_options: Any,
    ) -> pd.DataFrame:
        """Recommends the best items.

        Args:
            users: One or more user ids. By default the users of `candidates`, else those of `history`, else all.
            n: The length of each list. By default 10, or all of `candidates`.
            history: Ratings or events of users to fold in: a table, a dict from item to rating, or a list of items.
            events: Items that those users have seen without rating them.
            user_features: A table of those users' features, or a dict of one user's.
            reasons: Whether to add a column of the largest contributions to each score.
            candidates: The items to rank: a list or table of items, or a table of users and items.
            only: A list or table of the only items to return.
            exclude: A list or table of items to leave out.
            label: One or more labels that each returned item must have.
            max_per_label: At most this many items of a list may share a label.
            cap_column: The feature column, such as "brand", that `max_per_label` applies to. By default all labels.
            popularity_weight: Rank by the predicted rating plus this weight times the log of the item's rating count.
            include_seen: Whether a user's earlier items may be listed; or the event types whose items may be.
            **read_options: Options for reading the tables, such as `missing=0`.

        Returns:
            A row for each user and rank, with the `item`, its `title`, its `score` and any `fallback`.
        """
        settings = parse_settings(
            {
                "popularity_weight": popularity_weight,
                "include_seen": parse_seen_types(include_seen) or None,
                **read_options,
            }
        )
        user_ids = to_strings(users, "users")
        single_user_id = user_ids[0] if user_ids and len(user_ids) == 1 else None
        arguments = ListArguments(only, exclude, label, max_per_label, cap_column)
        options = arguments.to_options(n, self._item_indices, self._memory)
        candidate_source = self._to_candidates(candidates)
        with limit_threads(self._threads):
            context = build_serving_context(self._model, settings, history, events, user_features, single_user_id)
            self._model.recommendation_model.warm_up(self._memory)
            result = recommend_items(context, user_ids, options, settings, reasons, candidate_source)
            return to_data_frame(result.batches, self._integer_id_roles)

    def best(
        self,
        user: Id | None = None,
        n: int | None = None,
        *,
        history: TableLike = None,
        candidates: TableLike = None,
        only: TableLike = None,
        exclude: TableLike = None,
        label: str | Iterable[str] | None = None,
        max_per_label: int | None = None,
        cap_column: str | None = None,
        include_seen: bool | str | Iterable[str] = False,
    ) -> Best:
        """Recommends to one user. It gives the items and scores of `recommend`, without the cost of a data frame.

        Args:
            user: The user's id. Optional if `history` is set.
            n: The length of the list. By default 10, or all of `candidates`.
            history: The user's interactions to fold in: a dict from item to rating, a list of items with the oldest
                first, or a table.
            candidates: As for `recommend`.
            only: As for `recommend`.
            exclude: As for `recommend`.
            label: As for `recommend`.
            max_per_label: As for `recommend`.
            cap_column: As for `recommend`.
            include_seen: As for `recommend`.
        """
        model, user_id = self._model, None if user is None else format_cell(user)
        encoded_history = folded_in = None
        if history is None:
            if user_id is None:
                raise SettingsError("Give a user or a history.")
            if not model.has_histories:
                wrap_public_function(model.require_histories)()
        elif user_id is not None or not (encoded_history := self._encode_history(history)):
            folded_in = self._fold_in_user(history, user_id)
            user_id = folded_in.user_ids[0] if user_id is None else user_id

        has_item_filter = not (candidates is None and only is None and exclude is None and label is None)
        has_cap = not (max_per_label is None and cap_column is None)
        has_plain_arguments = type(include_seen) is bool and is_valid_list_length(n)
        if has_plain_arguments and not (has_item_filter or has_cap):
            request = SingleUserRequest(n or DEFAULT_LIST_LENGTH, include_seen is True, model.default_score_offsets)
        else:
            arguments = ListArguments(only, exclude, label, max_per_label, cap_column)
            request = self._resolve_request(folded_in, user_id, n, arguments, candidates, include_seen)

        model.recommendation_model.warm_up(self._memory)
        if encoded_history:
            result = single_user.recommend_for_history(model, *encoded_history, request)
        else:
            assert user_id is not None
            user_model = ServingContext(model, folded_in).get_model_for_user(user_id) if folded_in else model
            result = single_user.recommend_for_user(user_model, user_id, request)
        return Best(self._item_ids.take(result.items).tolist(), result.scores, result.is_fallback)

    @wrap_public_function
    def _resolve_request(
        self,
        folded_in: TrainedModel | None,
        user_id: str | None,
        n: int | None,
        arguments: ListArguments,
        candidates: TableLike,
        include_seen: bool | str | Iterable[str],
    ) -> SingleUserRequest:
        """Validates and reads the options of `best`."""
        model, seen_types = self._model, parse_seen_types(include_seen)
        ServingContext(model, folded_in).check_seen_types(seen_types)
        options = arguments.to_options(n, self._item_indices, self._memory)
        request, _ = options.read_candidate_request(model, DEFAULT_SETTINGS, self._to_candidates(candidates), None)
        request = replace(request, include_seen=seen_types)
        return SingleUserRequest.from_request(model, request, (user_id or ANONYMOUS_USER_ID).strip())

    def _to_candidates(self, candidates: TableLike) -> ItemSource | None:
        return None if candidates is None else to_item_source(candidates, "candidates", self._item_indices)

    def _encode_history(self, history: TableLike) -> tuple[np.ndarray, np.ndarray | None] | None:
        """Returns the item indices and any ratings, or None unless every id is exactly as `best` returns it."""
        model, has_ratings = self._model, type(history) is dict
        is_supported = (
            not model.is_implicit if has_ratings else type(history) is list and model.can_recommend_from_events
        )
        if not (is_supported and history and model.has_capability(Capability.SERVE_NEW_USERS)):
            return None
        try:
            items = np.fromiter(map(self._item_indices.__getitem__, history), np.uint32, len(history))
        except KeyError, TypeError:
            return None
        if not has_ratings:
            return items, None
        order, ratings = items.argsort(), list(history.values())
        return (items[order], np.array(ratings, np.float32)[order]) if is_on_rating_scale(model, ratings) else None

    @wrap_public_function
    def _fold_in_user(self, history: TableLike, user_id: str | None) -> TrainedModel:
        folded_in = build_serving_context(self._model, DEFAULT_SETTINGS, history, user_id=user_id).folded_in_users
        if folded_in is None or len(folded_in.get_ids("user")) != 1:
            raise SettingsError("best takes one user's history. For several, call recommend.")
        return folded_in

    def _get_ids(self, role: str) -> Any:
        return restore_id_dtype(self._model.get_ids(role), role in self._integer_id_roles)

    @cached_property
    def _item_ids(self) -> np.ndarray:
        return np.array(self._get_ids("item").tolist(), object)

    @cached_property
    def _item_indices(self) -> dict[Id, int]:
        return {item: index for index, item in enumerate(self._item_ids.tolist())}

    @wrap_public_function
    def similar(
        self,
        items: Id | Iterable[Id] | None = None,
        n: int = 10,
        *,
        only: TableLike = None,
        exclude: TableLike = None,
        label: str | Iterable[str] | None = None,
        max_per_label: int | None = None,
        cap_column: str | None = None,
        **read_options: Any,
    ) -> pd.DataFrame:
        """Finds similar items.

        Args:
            items: One or more query items. By default all.
            n: The number of similar items for each.
            only: A list or table of the only items to return.
            exclude: A list or table of items to leave out.
            label: One or more labels that each returned item must have.
            max_per_label: At most this many items of a list may share a label.
            cap_column: The feature column, such as "brand", that `max_per_label` applies to. By default all labels.
            **read_options: Options for reading the tables, such as `missing=0`.

        Returns:
            A row for each query item, in the column `like`, and each rank.
        """
        arguments = ListArguments(only, exclude, label, max_per_label, cap_column)
        settings, options = parse_settings(read_options), arguments.to_options(n, self._item_indices, self._memory)
        with limit_threads(self._threads):
            result = find_similar_items(self._model, to_strings(items, "items"), options, settings)
            return to_data_frame(result.batches, ["like", "item"] if "item" in self._integer_id_roles else [])

    @wrap_public_function
    def explain(
        self,
        user: Id | None,
        item: Id,
        history: TableLike = None,
        *,
        events: TableLike = None,
        user_features: TableLike = None,
        score: bool = False,
        time: Any = None,
        **read_options: Any,
    ) -> pd.DataFrame:
        """Breaks one prediction into additive contributions.

        Args:
            user: The user's id, or None for the only user of `history`.
            item: The item's id.
            history: Ratings or events of users to fold in: a table, a dict from item to rating, or a list of items.
            events: Items that those users have seen without rating them.
            user_features: A table of those users' features, or a dict of one user's.
            score: Whether to explain the item's ranking score instead of the predicted rating.
            time: The date (UTC) or timestamp at which to predict.
            **read_options: Options for reading the tables, such as `missing=0`.

        Returns:
            A row for each contribution. The column `value` sums to the prediction or the score.
        """
        user_id, settings = None if user is None else format_cell(user), parse_settings(read_options)
        context = build_serving_context(self._model, settings, history, events, user_features, user_id)
        frame = pd.DataFrame(context.explain(user_id, format_cell(item), score, None if time is None else str(time)))
        frame = frame.astype({"rating": float, "share": float})
        if ("user" if "similar user" in set(frame.part) else "item") in self._integer_id_roles:
            ids = restore_id_dtype(frame.id.tolist(), is_integer=True)
            frame["id"] = pd.Series(ids).convert_dtypes().where(frame.id != "")
        return frame

    @wrap_public_function
    def factors(self) -> Factors:
        """Returns the latent factors and biases of `svd`, `svdpp`, `ials` or `bayes`."""
        with limit_threads(self._threads):
            factors = self._model.get_latent_factors()

        def to_frame(rows: np.ndarray, role: str) -> pd.DataFrame:
            column_names = [*(f"factor {number}" for number in range(1, rows.shape[1])), "bias"]
            return pd.DataFrame(rows[:-1], pd.Index(self._get_ids(role), name=role), column_names)

        return Factors(to_frame(factors.users, "user"), to_frame(factors.items, "item"), factors.mean)

    @wrap_public_function
    def save(self, path: str | PathLike[str], force: bool = False) -> None:
        """Writes the model file, which contains the training interactions unless `histories` was False.

        Args:
            path: The file to write.
            force: Whether to replace a file that is not a model file. A training input is never replaced.
        """
        model_file.check_replaceable(Path(path), OverwritePolicy(self._input_paths, force))
        model_file.save(self._model, Path(path), self._access)


@wrap_public_function
def train(
    ratings: TableLike = None, features: TableLike = (), *, histories: bool = True, **settings: Any
) -> Recommender:
    """Fits a model on all the data.

    Args:
        ratings: A table of users, items and ratings, or a list of tables. A table is a pandas, Polars or Arrow table,
            a list of rows, a dict, a path, or an array or sparse matrix with shape (user_count, item_count).
            Omit it if `events=` or `dataset=` supplies the data.
        features: A table of item features, or a list of tables to join.
        histories: If False, the model keeps no user id, interaction or user parameter, and serves only by `history`.
        **settings: The options of `ursim train`, with underscores and one value each. Without `model=`, `bayes`
            predicts ratings and `blend` recommends.
    """
    if not isinstance(histories, bool | np.bool_):
        raise SettingsError(f"histories must be True or False, not {histories!r}.")
    config, dataset_cache = prepare_experiment(ratings, features, settings)
    run_config = config.with_default_model().get_single_run("train")
    if run_config.predictions:
        raise SettingsError("train makes no predictions. Pass predictions= to evaluate, or call .predict().")
    model = train_model(run_config, dataset_cache, not config.specifies_model, histories)
    return Recommender(model, dataset_cache.get_permissions(), dataset_cache.list_input_paths(), run_config)


@wrap_public_function
def load(path: str | PathLike[str], code: Any = None) -> Recommender:
    """Loads a model file.

    Args:
        path: The file that `Recommender.save` or `ursim train` wrote.
        code: The plug-in class or function that the model was trained with, if any.
    """
    model = model_file.load(Path(path), [] if code is None else [code])
    return Recommender(model, AccessPolicy.from_inputs([Path(path)]))
