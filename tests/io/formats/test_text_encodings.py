"""Encoding detection and transcoding."""

import pytest

from recsys_core.errors import DataError
from recsys_core.io.formats.encoding import convert_to_utf8

ASCII_ROWS = "".join(f"user {index},Plain title {index},4\r\n" for index in range(10_000))


@pytest.mark.parametrize(
    ("encoding", "title"),
    [
        ("utf-8", "東京"),
        ("utf-8-sig", "Léon"),
        ("utf-16", "上海"),
        ("utf-16-le", "Heat"),
        ("utf-16-be", "Léon"),
        ("cp932", "東京"),
        ("cp1252", "Léon"),
    ],
)
def test_one_late_title_determines_the_encoding(encoding, title):
    text = f"{ASCII_ROWS}z,{title},1\r\n"
    assert convert_to_utf8(text.encode(encoding), None, "file") == (text.encode(), encoding.removesuffix("-sig"))


def test_a_declared_encoding_overrides_detection():
    assert convert_to_utf8("é".encode(), "cp1252", "file") == ("Ã©".encode(), "cp1252")


@pytest.mark.parametrize("encoding", [None, "utf-8"])
def test_an_invalid_byte_in_utf8_is_located(encoding):
    with pytest.raises(DataError, match=r"line 3: this is not utf-8 text.*--encoding"):
        convert_to_utf8("Amélie\nLéon\n".encode() + b"Caf\xe9\n", encoding, "file")
