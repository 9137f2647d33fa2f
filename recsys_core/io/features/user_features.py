"""Reading user features. The layouts are those of item features."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from recsys_core.compute.messages import log_info, log_warning
from recsys_core.data.dataset import InteractionTable
from recsys_core.data.features import FeatureMatrix
from recsys_core.data.sparse import CsrMatrix, as_sparse
from recsys_core.data.vocabulary import CategoricalColumn, Vocabulary
from recsys_core.errors import DataError, cite, format_truncated_list, quote_value, quote_values, suggest_name
from recsys_core.io.features import item_features, joining
from recsys_core.io.features.embeddings import read_embeddings
from recsys_core.io.features.feature_table import FeatureBlock, FeatureTable
from recsys_core.io.features.labels import normalise_label
from recsys_core.io.features.wide_layout import WideFeatureEncoder
from recsys_core.io.files import InputFile
from recsys_core.io.formats.dispatch import open_table
from recsys_core.io.inference import column_names
from recsys_core.io.inference.column_names import match_names, normalise_name
from recsys_core.io.inference.feature_types import FeatureType
from recsys_core.io.inference.join_key import build_join_hints
from recsys_core.io.options import ReadOptions
from recsys_core.io.parsing.columns import Column, TableReader
from recsys_core.io.sources import Source

# The separators and columns of MovieLens's headerless files. The final zip code is omitted, since few users share one.
_MOVIELENS_LAYOUTS = {
    "u.user": ("|", ["user", "age", "gender", "occupation", ""]),
    "users.dat": ("::", ["user", "gender", "age", "occupation", ""]),
}
_PERSONAL_COLUMNS = {"name", "fullname", "firstname", "lastname", "surname", "username", "nickname", "email", "phone"}


@dataclass
class UserFeatureSchema:
    """How columns were encoded in training, so that new users are encoded alike. Model files store these field names.

    Both dicts are keyed by the normalised column name.
    """

    # The name of the `FeatureType` of each column that was used.
    kinds: dict[str, str] = field(default_factory=dict)
    # The offset and the divisor that standardise each numeric column.
    scales: dict[str, tuple[float, float]] = field(default_factory=dict)


class UserFeatureTable(NamedTuple):
    table: FeatureTable
    schema: UserFeatureSchema

    def select_users(self, user_ids: list[str]) -> FeatureMatrix:
        return joining.concatenate_blocks(self.table.feature_names, joining.select_block_rows(self.table, user_ids))


def read_user_features(source: Source, options: ReadOptions, interactions: InteractionTable) -> UserFeatureTable:
    """Reads the features of the users in `interactions` and of any others, and infers their schema."""
    features = _read_user_table(source, options, interactions.user_ids, interactions.source_columns, None)
    joining.check_any_id_matches(features.table, interactions.user_ids, "user")
    return features


def read_new_user_features(
    source: Source,
    options: ReadOptions,
    source_columns: dict[str, str],
    schema: UserFeatureSchema,
    model_feature_names: list[str],
) -> tuple[list[str], CsrMatrix]:
    """Reads user features for a trained model.

    Args:
        source: A wide or long table, or an `.npz` file of embeddings.
        options: How to interpret it.
        source_columns: The column names of the training interactions, by option.
        schema: The encoding that was inferred in training.
        model_feature_names: The model's user features. Any other feature is ignored, with a warning.

    Returns:
        The user ids, and their features with shape (users, len(model_feature_names)).
    """
    user_table = _read_user_table(source, options, [], source_columns, schema)
    user_ids = user_table.table.ids
    features = user_table.select_users(user_ids)
    index_by_name = {_normalise_feature_name(name): index for index, name in enumerate(model_feature_names)}
    column_map = np.array([index_by_name.get(_normalise_feature_name(name), -1) for name in features.names])
    unknown_names = quote_values(name for name, index in zip(features.names, column_map) if index < 0)
    if (column_map < 0).all():
        known_names = quote_values(model_feature_names)
        raise DataError(f"The model knows none of the user features {unknown_names}. It has {known_names}.")
    if unknown_names:
        log_warning(f"Left out, as the model does not know them: {unknown_names}.")
    matrix = as_sparse(features.matrix)
    matrix = matrix.filter_entries(column_map[matrix.indices] >= 0)
    shape = len(user_ids), len(model_feature_names)
    return user_ids, CsrMatrix.from_entries(matrix.get_row_indices(), column_map[matrix.indices], matrix.data, shape)[0]


def _normalise_feature_name(name: str) -> tuple[str, str]:
    column_name, _, label = name.partition(": ")
    return normalise_name(column_name) or column_name, normalise_label(label)


def _read_user_table(
    source: Source,
    options: ReadOptions,
    user_ids: list[str],
    source_columns: dict[str, str],
    trained_schema: UserFeatureSchema | None,
) -> UserFeatureTable:
    options = options.copy_with(feature_columns=())
    if isinstance(source, InputFile) and source.name.endswith(".npz"):
        return UserFeatureTable(read_embeddings(source, options, "user"), UserFeatureSchema())
    training_names = {normalise_name(source_columns.get("user_column", ""))} - {""}
    key_names = [training_names, *column_names.USER[:3], {"id"}, *column_names.USER]
    known_users = Vocabulary(user_ids)
    table = open_table(source, options, build_join_hints(lambda row: bool(match_names(row, key_names)), known_users))
    separator, header = _MOVIELENS_LAYOUTS.get(source.name if isinstance(source, InputFile) else "", ("", []))
    is_movielens = not table.has_header and table.separator == separator and len(table.column_names) == len(header)
    if is_movielens:
        table.column_names = list(header)
    reader = TableReader(table, options)
    columns = item_features.read_all_columns(reader)
    key_column = columns.pop(_infer_key_column(columns, key_names, known_users))
    columns = [column for column in columns if column.name and normalise_name(column.name) not in _PERSONAL_COLUMNS]
    row_ids = item_features.parse_key_column(key_column, known_users)
    encoder = _UserFeatureEncoder(row_ids, key_column, columns, "user", trained_schema=trained_schema)
    blocks, description = item_features.extract_feature_blocks(encoder)
    origin = table.label if is_movielens else item_features.describe_join(key_column)
    log_info(f"User features from {origin}: {description}")
    reader.report_dropped_rows()
    features = FeatureTable(table.label, reader.select_valid_ids(row_ids).categories, blocks)
    if not features.feature_names:
        expected = "numbers, or labels that users share"
        if trained_schema and trained_schema.kinds:
            expected = f"the model's columns, {format_truncated_list(trained_schema.kinds)}"
        raise DataError(f"{table.label}: no column can serve as a user feature. Give {expected}.")
    return UserFeatureTable(features, encoder.schema)


@dataclass
class _UserFeatureEncoder(WideFeatureEncoder):
    """Records the inferred `schema`, or applies `trained_schema`, since a few new users are too few to infer one."""

    trained_schema: UserFeatureSchema | None = None
    schema: UserFeatureSchema = field(default_factory=UserFeatureSchema)

    def _infer_type(self, column: Column) -> FeatureType:
        name = normalise_name(column.name)
        if self.trained_schema:
            return FeatureType.__members__.get(self.trained_schema.kinds.get(name, ""), FeatureType.NOT_SELECTED)
        feature_type = super()._infer_type(column)
        if feature_type in (FeatureType.NUMBERS, FeatureType.FLAGS, FeatureType.LISTS):
            self.schema.kinds[name] = feature_type.name
        return feature_type

    def _needs_label_prefix(self, feature_type: FeatureType) -> bool:
        return True

    def _encode_column(
        self, ids: CategoricalColumn, column: Column, feature_type: FeatureType
    ) -> tuple[FeatureBlock | None, str]:
        block, description = super()._encode_column(ids, column, feature_type)
        # TF-IDF weights depend on the entire table, so free text cannot be encoded for new users.
        if block and feature_type in (FeatureType.LABELS, FeatureType.TEXT, FeatureType.CATEGORIES):
            self.schema.kinds[normalise_name(column.name)] = FeatureType.LABELS.name
        return block, description

    def _rescale(self, matrix: np.ndarray, feature_names: list[str], other_feature_count: int) -> None:
        """Standardises to mean 0, which imputes missing values, and to 0.5, the deviation of a balanced 0/1 column."""
        for name, column in zip(map(normalise_name, feature_names), matrix.T):
            values = column[~np.isnan(column)].astype(float)
            if not self.trained_schema and not np.isin(values, (0, 1)).all():
                self.schema.scales[name] = values.mean(), 2 * values.std() or 1.0
            offset, divisor = (self.trained_schema or self.schema).scales.get(name, (0, 1))
            column[:] = (column.astype(float) - offset) / divisor


def _infer_key_column(columns: list[Column], key_names: column_names.NameTiers, known_users: Vocabulary) -> int:
    """Users and items are often both numbered from 1, so the column names take precedence over matching ids."""
    table, header = columns[0].reader.table, columns[0].reader.table.column_names
    if table.is_matrix_entries:
        return 0
    key_indices = match_names(header, key_names)
    has_user_name = bool(key_indices) and normalise_name(header[key_indices[0]]) != "id"
    title_indices = [] if has_user_name else match_names(header, column_names.TITLE[:2])
    if item_indices := match_names(header, column_names.ITEM[:4]) or title_indices:
        raise DataError(
            f"{table.label} has the column {quote_value(header[item_indices[0]])}, so it seems to be about items. "
            f"{cite('user_features')} takes a row for each user; item features go in {cite('features')}."
        )
    if key_indices:
        return max(key_indices, key=lambda index: np.sum(known_users.get_indices(columns[index].unique_ids) >= 0))
    if table.has_header and header[0]:
        raise DataError(
            f"{table.label}: no column is named as the user. Call it user, or use its name in the ratings. "
            f"{suggest_name('user', header)}"
        )
    if not table.has_header and table.separator == "::" and len(columns) == 3:
        raise DataError(f"{table.label} looks like MovieLens's movies.dat, which goes in {cite('features')}.")
    return 0
