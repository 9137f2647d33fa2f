"""Reading another tool's predictions or recommendations."""

from typing import NamedTuple

import numpy as np

from recsys_core.data.vocabulary import CategoricalColumn
from recsys_core.errors import DataError, quote_values
from recsys_core.io.formats.dispatch import open_table
from recsys_core.io.inference.column_names import NameTiers, match_names
from recsys_core.io.inference.column_roles import build_rating_hints, infer_roles
from recsys_core.io.options import ReadOptions
from recsys_core.io.parsing.columns import TableReader
from recsys_core.io.sources import Source

_PREDICTION_NAMES: NameTiers = (
    {"prediction", "predicted", "predictedrating", "pred", "est", "estimate", "rhat", "yhat", "ypred"},
    {"score"},
)
_TRUE_RATING_NAMES: NameTiers = ({"rating", "rui", "actual", "truerating", "ytrue"},)


class ExternalResultTable(NamedTuple):
    users: CategoricalColumn
    items: CategoricalColumn
    # Predicted ratings or, if `is_ranking`, negated ranks.
    values: np.ndarray
    is_ranking: bool
    true_ratings: np.ndarray | None


def read_external_results(source: Source, options: ReadOptions, split_number: int | None) -> ExternalResultTable:
    """With several splits, `split_number` selects the rows by their `split` column, which counts from 1."""
    # The other `options` describe the ratings. This file has the columns that `ursim split` wrote.
    options = ReadOptions.model_construct(memory=options.memory)
    table = open_table(source, options, build_rating_hints(options))
    reader = TableReader(table, options)
    roles, _ = infer_roles(table, options, ("user", "item"))

    def find_column(names: NameTiers) -> int | None:
        return next(iter(match_names(table.column_names, names)), None)

    value_index, truth_index = find_column([{"rank"}]), None
    is_ranking = value_index is not None
    if not is_ranking:
        value_index, truth_index = find_column(_PREDICTION_NAMES), find_column(_TRUE_RATING_NAMES)
    if value_index is None:  # A tool may write its predictions in the rating column.
        value_index, truth_index = roles.get("rating"), None
    if value_index is None:
        names = quote_values(table.column_names)
        raise DataError(f"{table.label}: found no column called prediction or rank among {names}.")
    users, items, value_column = reader.read_columns([roles["user"], roles["item"], value_index], key_count=3)
    if split_number is not None:
        if (split_index := find_column([{"split"}])) is None:
            raise DataError(f"{table.label} needs a column called split, numbered from 1, as there are several splits.")
        reader.drop_rows(reader.read_columns([split_index])[0].parse_numbers() != split_number, "of other splits")
        if not reader.valid_row_count:
            raise DataError(f"{table.label} has no rows for split {split_number}.")
    true_ratings = None
    if truth_index is not None:
        true_ratings = reader.select_valid(reader.read_columns([truth_index])[0].parse_numbers())
    values = reader.select_valid(value_column.parse_numbers())
    user_ids, item_ids = (reader.select_valid_ids(column.parse_ids()) for column in (users, items))
    return ExternalResultTable(user_ids, item_ids, -values if is_ranking else values, is_ranking, true_ratings)
