"""Checking that two inputs use the same ids."""

import numpy as np

from recsys_core.errors import DataError, cite, quote_values

_MIN_KNOWN_FRACTION = 0.05


def check_id_overlap(
    label: str, entity: str, ids: list[str], row_counts: np.ndarray, indices: np.ndarray, known_ids: list[str]
) -> None:
    """Raises if almost none of an input's rows have a known id.

    Args:
        label: The input's name in the message.
        entity: "user" or "item".
        ids: The input's distinct ids.
        row_counts: The number of rows with each of `ids`.
        indices: Negative for each of `ids` that is unknown.
        known_ids: Examples for the message.
    """
    known_count, total_count = row_counts[indices >= 0].sum(), row_counts.sum()
    if known_count < _MIN_KNOWN_FRACTION * total_count:
        raise DataError(
            f"{label}: only {known_count:,} of {total_count:,} rows have a known {entity}, so the results would be "
            f"only fallbacks. Its {entity}s look like {quote_values(ids[:3])}, and the known ones like "
            f"{quote_values(known_ids[:3])}. Check {cite(f'{entity}_column')} or, if they are really new, give "
            f"{cite('allow_unseen', True)}."
        )
