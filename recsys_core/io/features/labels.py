"""Multi-hot encoding of genres, tags and categories."""

import ast
import html
import json
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from recsys_core.data.sparse import CsrMatrix
from recsys_core.data.vocabulary import CategoricalColumn
from recsys_core.io.features.feature_table import FeatureBlock
from recsys_core.io.parsing.conversion import format_cell
from recsys_core.io.parsing.numbers import MISSING_VALUES

_MISSING_LABELS = {*MISSING_VALUES, "(no genres listed)", "character(0)", "set()"}
# A list as JSON, Python, numpy, PostgreSQL or R prints it.
_LIST_LITERAL = re.compile(r"(?:\[|\{|c\(|\((?=['\"]))(.*)[\]})]", re.DOTALL)
_ELEMENT = re.compile(r""" "((?:[^"\\]|\\.)*)" | '((?:[^'\\]|\\.)*)' | ([^,;|\[\]\s][^,;|\[\]]*) """, re.VERBOSE)
# In order of precedence. If `|` separates the labels, a comma is part of a label, and so on. The full-width,
# ideographic and Arabic forms count too.
_SEPARATORS = (
    re.compile(r"[|\uff5c]"),
    re.compile(r"[;,\uff1b\uff0c\u3001\u060c\u061b]|(?:^|\s)#(?=\w)"),
    re.compile(r"\s(?:/|>>?|[\u00bb\u203a])\s"),
)
_HTML_ENTITY = re.compile(r"&(#\d{1,7}|#x[\da-fA-F]{1,6}|\w{2,8});")
# Formatting tags, terminal colour codes, NUL padding and zero-width spaces.
_FORMATTING = re.compile(r"</?(?:b|i|u|em|strong|span)>|\x1b\[[\d;]*m|[\0\u200b\ufeff]")
NAME_FIELDS = ("name", "label", "tag", "genre", "category", "description")


def extract_labels(value: Any) -> list[str]:
    """The labels in a list, or in a record such as {"id": 1, "name": "Drama"} or {"Drama": 120}."""
    if isinstance(value, list | tuple | set):
        return [label for entry in value for label in extract_labels(entry)]
    if not isinstance(value, dict):
        return [format_cell(value).strip()]
    fields = {str(key).lower(): entry for key, entry in value.items()}
    if field := next((name for name in (*NAME_FIELDS, "title", "id") if name in fields), None):
        return extract_labels(fields[field])
    return [str(key) if isinstance(entry, int | float) else f"{key}: {entry}" for key, entry in value.items() if entry]


def parse_list_literal(text: str) -> list[str] | None:
    """Returns the elements of a list that was saved as text, or None if `text` is no list."""
    if not (match := _LIST_LITERAL.fullmatch(text)) or (text[-1] == ")" and text[0] in "[{"):
        return None
    body = re.sub(r"np\.\w+\((.*?)\)", r"\1", match[1])
    if re.fullmatch(r"[-+\d.eE,\s]*", body):
        return body.replace(",", " ").split()
    # `literal_eval` is used only for records, since it would read numpy's ['a' 'b'] as ['ab'].
    for parse in (json.loads, ast.literal_eval) if "{" in text and ":" in text else (json.loads,):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return extract_labels(parse(text))
    return [re.sub(r"\\(.)", r"\1", "".join(entry)).strip() for entry in _ELEMENT.findall(body)]


def split_labels(texts: list[str]) -> list[list[str]]:
    """Splits each text that is no list literal on the first of `_SEPARATORS` that any text has."""
    plain_texts = list(map(clean_label, texts))
    separator = next((pattern for pattern in _SEPARATORS if any(map(pattern.search, plain_texts))), _SEPARATORS[0])
    return [
        [label.strip(" []'\"") for label in separator.split(text)] if elements is None else elements
        for text, elements in zip(plain_texts, map(parse_list_literal, texts))
    ]


def clean_label(label: str) -> str:
    """NFC, with HTML entities decoded, without formatting, and with single spaces."""
    plain_text = _HTML_ENTITY.sub(lambda entity: html.unescape(entity[0]), _FORMATTING.sub("", label))
    return unicodedata.normalize("NFC", " ".join(plain_text.split()))


def is_missing_label(label: str) -> bool:
    return label.lower() in _MISSING_LABELS


def normalise_label(label: str) -> str:
    return unicodedata.normalize("NFKC", clean_label(label)).casefold().removesuffix(".")


def choose_spellings(labels: Iterable[str]) -> dict[str, str]:
    """Maps each normalised label to the first of its spellings in code point order."""
    pairs = sorted(((clean_label(label), normalise_label(label)) for label in set(labels)), reverse=True)
    return {key: spelling for spelling, key in pairs}


def build_label_block(
    ids: CategoricalColumn, list_indices: np.ndarray, label_lists: list[list[str]], prefix: str
) -> FeatureBlock:
    """Returns a binary matrix with a row for each distinct id and a column for each normalised label.

    Args:
        ids: The id of each of the table's rows.
        list_indices: For each row, the index of its labels in `label_lists`.
        label_lists: The distinct lists of labels.
        prefix: The start of each feature's name.
    """
    label_keys = {label: normalise_label(label) for label in set().union(*label_lists)}
    spellings = choose_spellings(label for label in label_keys if not is_missing_label(clean_label(label)))
    column_indices = {key: index for index, key in enumerate(sorted(spellings))}
    entries = [
        (list_index, column_indices[key])
        for list_index, labels in enumerate(label_lists)
        for key in map(label_keys.get, labels)
        if key in column_indices
    ]
    rows, columns = np.array(entries, np.uint32).reshape(-1, 2).T
    by_list, _ = CsrMatrix.from_entries(rows, columns, np.ones(len(rows)), (len(label_lists), len(column_indices)))
    by_row = by_list.take_rows(list_indices)
    shape = len(ids.categories), len(column_indices)
    by_id, _ = CsrMatrix.from_entries(by_row.repeat_per_entry(ids.codes), by_row.indices, by_row.data, shape)
    names = [prefix + spellings[key] for key in column_indices]
    return FeatureBlock(names, by_id.filter_entries(~by_id.mask_duplicates()))
