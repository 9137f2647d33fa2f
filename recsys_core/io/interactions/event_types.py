"""Event types, such as views and purchases, and their weights."""

import numpy as np

from recsys_core.compute.messages import log_info
from recsys_core.data.event_log import DEFAULT_TYPE
from recsys_core.data.sparse_kernels import count_keys
from recsys_core.data.vocabulary import CategoricalColumn
from recsys_core.errors import DataError, cite
from recsys_core.io.features.labels import normalise_label
from recsys_core.io.inference.event_names import get_default_type_weight
from recsys_core.io.options import parse_event_weights
from recsys_core.io.parsing.columns import Column, TableReader

MAX_TYPE_COUNT = 1000
_MAX_LISTED_TYPES = 20


def parse_types(column: Column) -> CategoricalColumn:
    """The types in lower case, with sorted categories. An empty cell has `DEFAULT_TYPE`."""
    if len(column.unique_values) > MAX_TYPE_COUNT:
        raise DataError(
            f"{column.label} has {len(column.unique_values):,} event types; the limit is {MAX_TYPE_COUNT:,}. "
            f"Name another column with {cite('type_column')}, or give {cite('type_column', 'none')}."
        )
    names = [normalise_label(text) or DEFAULT_TYPE for text in column.unique_values.to_pylist()]
    categories, codes = np.unique(names, return_inverse=True)
    return CategoricalColumn(column.expand_to_rows(codes.astype(np.uint32)), categories.tolist())


def apply_type_weights(quantities: np.ndarray, types: CategoricalColumn, reader: TableReader) -> np.ndarray:
    """Returns each row's weight, and drops the rows of types whose weight is 0.

    weight = type weight * quantity, or type weight * |quantity| for a negative type, so that a return of -2 stays
    negative.
    """
    configured_weights = parse_event_weights(reader.options.event_weights)
    weights = [configured_weights.get(name, get_default_type_weight(name)) for name in types.categories]
    counts = count_keys(reader.select_valid(types.codes), len(weights))
    descriptions = [
        f"{counts[index]:,} {types.categories[index]} ({f'weight {weights[index]:g}' if weights[index] else 'ignored'})"
        for index in np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), _MAX_LISTED_TYPES)]
    ]
    advice = "" if configured_weights else f" Set their weights with {cite('event_weights')}."
    log_info(f"Event types in {reader.table.label}: {', '.join(descriptions)}.{advice}")
    if all(weight == 1 for weight in weights):
        return quantities
    row_weights = np.array(weights, np.float32)[types.codes]
    reader.drop_rows(row_weights == 0, "of ignored types")
    return np.asarray(row_weights * np.where(row_weights < 0, np.abs(quantities), quantities))
