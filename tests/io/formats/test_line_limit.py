"""Every line-based format enforces the limit on a line's length."""

import json

import pytest
from support import load_test_dataset, write_file

from recsys_core.errors import DataError
from recsys_core.io.formats import csv_parser

LIMIT = csv_parser.MAX_LINE_BYTES
RECORD = '{"user": "a", "item": "x"}\n'
# A file name, the text before and after the padding, the settings, and the number of the padded line.
FORMATS = {
    "CSV": ("f.csv", "user,item\na,x\nb,", "\n", {}, 3),
    "quoted CSV": ("f.csv", 'user,item\r"a",x\rb,', "\r", {}, 3),
    "JSON lines": ("f.json", RECORD + '{"user": "b", "item": "', '"}\n' + RECORD, {}, 2),
    "one JSON line": ("f.jsonl", '{"user": "b", "item": "', '"}', {}, 1),
    "lists": ("f.txt", "1 2 3\n2 ", "\n", {"layout": "lists"}, 2),
    "blocks": ("f.txt", "1:\n7,3\n8,", "\n", {}, 3),
    "Matrix Market": ("f.mtx", "%%MatrixMarket matrix coordinate real general\n%", "\n1 1 1\n1 1 1\n", {}, 2),
}


@pytest.mark.parametrize("format_name", FORMATS)
def test_a_line_over_the_limit_is_rejected(format_name):
    name, prefix, suffix, settings, line_number = FORMATS[format_name]
    with pytest.raises(DataError, match=f"line {line_number}: .* 16 MB"):
        load_test_dataset(events=write_file(name, prefix + "1" * LIMIT + suffix), **settings)


@pytest.mark.parametrize("terminator", [b"\n", b"\r", b"\r\n"])
def test_the_limit_is_exact(terminator):
    line = b"1" * LIMIT
    csv_parser.check_line_lengths(terminator.join([b"1", line, line]), "file")
    with pytest.raises(DataError, match="line 3"):
        csv_parser.check_line_lengths(terminator.join([b"1", line, line + b"1"]), "file")


def test_a_json_document_may_be_one_long_line():
    records = [{"user": "a", "item": "x", "review": "1" * LIMIT}]
    assert load_test_dataset(events=write_file("f.json", json.dumps(records))).user_ids == ["a"]
