"""Reading the item files of the MovieLens layouts."""

import numpy as np

from recsys_core.compute.messages import capture_messages, log_info
from recsys_core.datasets.sources import DatasetSources
from recsys_core.io.features.feature_table import FeatureBlock, FeatureTable
from recsys_core.io.features.item_features import read_item_table
from recsys_core.io.files import InputFile
from recsys_core.io.formats.dispatch import open_table
from recsys_core.io.inference.header import NO_HINTS
from recsys_core.io.inference.join_key import KnownItems
from recsys_core.io.options import ReadOptions
from recsys_core.io.parsing.columns import TableReader

# The last 18 of the 24 columns of ml-100k's u.item. The flag before them, "unknown", means no genre.
_GENRES_100K = (
    "Action,Adventure,Animation,Children's,Comedy,Crime,Documentary,Drama,Fantasy,Film-Noir,Horror,Musical,"
    "Mystery,Romance,Sci-Fi,Thriller,War,Western"
)


def read_item_tables(sources: DatasetSources, options: ReadOptions, known_items: KnownItems) -> list[FeatureTable]:
    # These options describe the user's files, whereas the MovieLens layouts are fixed.
    options = options.copy_with(
        separator=None, item_column=None, feature_columns=(), encoding=None, feature_key=None, sheet=()
    )
    tables = []
    if sources.genome:
        tables.append(genome := read_item_table(sources.genome, options, known_items))
        if sources.tags and genome.blocks:
            _replace_tag_ids(genome, sources.tags, options)
    if sources.movies and sources.movies.name.startswith("u.item"):
        tables.append(_read_100k_movies(sources.movies, options, sources.uses_genres))
    elif sources.movies:
        tables.append(read_item_table(sources.movies, options, known_items, with_features=sources.uses_genres))
    return tables


def _replace_tag_ids(genome: FeatureTable, tags_file: InputFile, options: ReadOptions) -> None:
    """Renames the features of `genome` from tag ids to the tags in `tags_file`."""
    with capture_messages():
        tags = read_item_table(tags_file, options, KnownItems(genome.blocks[0].names, "tagId"), with_features=False)
    tag_by_id = dict(zip(tags.ids, tags.titles or ()))
    for block in genome.blocks:
        block.names = [tag_by_id.get(name, name) for name in block.names]


def _read_100k_movies(file: InputFile, options: ReadOptions, with_genres: bool) -> FeatureTable:
    reader = TableReader(open_table(file, options.copy_with(separator="|", quotes=False), NO_HINTS), options)
    genres = _GENRES_100K.split(",") if with_genres and len(reader.table.column_names) == 24 else []
    id_column, title_column, *genre_columns = reader.read_columns([0, 1, *range(6, 6 + len(genres))], key_count=1)
    row_ids, flags = id_column.parse_ids(), [column.parse_numbers() for column in genre_columns]
    ids, titles = (reader.select_valid_ids(column).to_list() for column in (row_ids, title_column.to_categorical()))
    table = FeatureTable(str(file), ids, titles=titles)
    if genres:
        log_info(f"Features from {file}: genres.")
        table.blocks = [FeatureBlock(genres, reader.select_valid(np.stack(flags, axis=1)))]
    return table
