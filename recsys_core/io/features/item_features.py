"""Reading a table of item features or titles."""

from recsys_core.compute.messages import log_info
from recsys_core.data.vocabulary import CategoricalColumn, Vocabulary
from recsys_core.errors import quote_value
from recsys_core.io.features.embeddings import read_embeddings
from recsys_core.io.features.feature_table import FeatureBlock, FeatureTable, take_last_per_id
from recsys_core.io.features.long_layout import find_long_columns, read_long_features
from recsys_core.io.features.wide_layout import WideFeatureEncoder
from recsys_core.io.files import InputFile
from recsys_core.io.formats.dispatch import open_table
from recsys_core.io.inference.column_names import TITLE, match_names, normalise_name
from recsys_core.io.inference.join_key import KnownItems, build_item_table_hints, infer_join_key
from recsys_core.io.options import ReadOptions
from recsys_core.io.parsing.columns import Column, TableReader
from recsys_core.io.sources import Source


def read_item_table(
    source: Source, options: ReadOptions, known_items: KnownItems, with_features: bool = True
) -> FeatureTable:
    """Reads item features and titles.

    Args:
        source: A wide or long table, or an `.npz` file of embeddings.
        options: How to interpret it.
        known_items: The items of the interactions, from which the id column is inferred.
        with_features: If False, only the titles are read.
    """
    if isinstance(source, InputFile) and source.name.endswith(".npz"):
        return read_embeddings(source, options, "item")
    table = open_table(source, options, build_item_table_hints(options, known_items))
    if not table.has_header and len(table.column_names) == 3 and table.separator == "::":  # MovieLens's movies.dat
        table.column_names = ["movieId", "title", "genres"]
    reader = TableReader(table, options)
    columns = read_all_columns(reader)
    key_column = columns.pop(infer_join_key(columns, options, known_items))
    columns = [column for column in columns if column.name]
    row_ids = parse_key_column(key_column, known_items.vocabulary) if with_features else key_column.parse_ids()
    header = [column.name for column in columns]
    has_repeated_ids = len(row_ids.categories) < reader.valid_row_count
    is_name_value = with_features and has_repeated_ids and list(map(normalise_name, header)) == ["name", "value"]
    title_indices = [] if is_name_value else match_names(header, TITLE)
    titles = columns.pop(title_indices[0]) if title_indices else None
    origin = table.label if table.is_matrix_entries else describe_join(key_column)
    blocks: list[FeatureBlock] = []
    selectable_names = list(table.column_names)
    if with_features:
        encoder = WideFeatureEncoder(row_ids, key_column, columns, "item")
        blocks, description = extract_feature_blocks(encoder)
        selectable_names += encoder.attribute_names
        log_info(f"Features from {origin}: {description}")
        if titles is None and encoder.title_candidates:
            titles = encoder.title_candidates[0]
            log_info(f"Titles from {table.label}: {quote_value(titles.name)}.")
    else:
        titles = titles or _infer_title_column(columns)
        log_info(f"Titles from {origin}: {quote_value(titles.name) if titles else 'none'}.")
    reader.report_dropped_rows()
    items = reader.select_valid_ids(row_ids)
    result = FeatureTable(table.label, items.categories, blocks, column_names=selectable_names)
    if titles is not None and not titles.is_nested:
        codes, texts = titles.to_categorical()
        result.titles = [texts[code] for code in take_last_per_id(items, reader.select_valid(codes))]
    return result


def _infer_title_column(columns: list[Column]) -> Column | None:
    """Returns the column with the most distinct values, preferring text to numbers."""
    candidates = [column for column in columns if not column.is_nested]
    return max(candidates, key=lambda column: (not column.contains_numbers(), len(column.unique_values)), default=None)


def read_all_columns(reader: TableReader) -> list[Column]:
    """Drops the rows in which every cell is empty."""
    column_count = len(reader.table.column_names)
    return reader.read_columns(list(range(column_count)), key_count=column_count)


def parse_key_column(column: Column, known_ids: Vocabulary) -> CategoricalColumn:
    """Rejects a final row of totals, unless its label is one of `known_ids`."""
    is_last_id_known = known_ids.get_index(column.get_cell_text(-1)) is not None
    return column.parse_ids() if is_last_id_known else column.parse_row_ids()


def describe_join(key_column: Column) -> str:
    return f"{key_column.reader.table.describe()}, joined on {quote_value(key_column.name or 'its index')}"


def extract_feature_blocks(encoder: WideFeatureEncoder) -> tuple[list[FeatureBlock], str]:
    """Returns the features in the long layout if that is detected, or else the wide one, and a description of them."""
    has_repeated_ids = len(encoder.row_ids.categories) < encoder.reader.valid_row_count
    if long_columns := find_long_columns(encoder.columns, has_repeated_ids):
        name_column, value_column = long_columns
        result = read_long_features(encoder.row_ids, name_column, value_column, encoder.entity)
        encoder.title_candidates += [result.titles] if result.titles else []
        encoder.attribute_names = result.attribute_names
        return result.blocks, f"{quote_value(name_column.name)}, valued by {quote_value(value_column.name)}."
    return encoder.encode_columns(), encoder.describe_columns()
