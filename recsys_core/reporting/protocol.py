"""The sentences that name a table's data and split."""

from typing import Any

from recsys_core.evaluation.results import ResultRow
from recsys_core.splitting.registry import SPLITTERS

_SPLIT_DESCRIPTIONS = {name: splitter.description for name, splitter in SPLITTERS.items()}
_SPLIT_DESCRIPTIONS["given"] = "a given test set"


def _get_distinct(rows: list[ResultRow], column: str) -> list[Any]:
    return list(dict.fromkeys(row[column] for row in rows if row.get(column) is not None))


def describe_edition(edition: str | None) -> str:
    return f"the {edition} edition of the Tag Genome" if edition else "features that are no known Tag Genome"


def describe_data(rows: list[ResultRow]) -> str:
    """The data's name, with the edition of its Tag Genome."""
    editions = [f" with {describe_edition(edition)}" for edition in _get_distinct(rows, "genome_edition")]
    return ", ".join(_get_distinct(rows, "data")) + " or".join(editions)


def describe_split(rows: list[ResultRow]) -> str:
    """The splitter and its parameters, without those that differ between `rows`: the table has columns for them."""
    phrases = [" or ".join(_SPLIT_DESCRIPTIONS.get(name, name) for name in _get_distinct(rows, "split"))]
    templates = {
        "folds": "{} folds",
        "test_from": "testing from {}",
        "test_period": "windows of {}",
        "test_size": "{:.0%} for testing",
        "seed": "seed {}",
    }
    for column, template in templates.items():
        values = _get_distinct(rows, column)
        if len(values) == 1:
            if column == "test_size" and round(values[0], 2) != values[0]:
                template = "{:.2%} for testing"
            phrases.append(template.format(values[0]))
    return ", ".join(phrases)


def describe_protocol(rows: list[ResultRow]) -> str:
    split_counts = _get_distinct(rows, "splits")
    means = f" Means over {split_counts[0]} splits." if len(split_counts) == 1 and split_counts != [1] else ""
    return f"Data: {describe_data(rows)}. Split: {describe_split(rows)}.{means}"
