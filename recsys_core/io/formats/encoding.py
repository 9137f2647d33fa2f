"""Detects a file's text encoding and transcodes it to UTF-8."""

import codecs
import re

import numpy as np
import pyarrow as pa

from recsys_core.errors import DataError, cite
from recsys_core.io.files import ByteBuffer

# Windows-1252 stands in for Latin-1, which would decode any bytes. Code page 932 is Shift-JIS.
_CANDIDATE_ENCODINGS = ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "cp932"]
_ASCII_LINES = re.compile(rb"(?m)^(?:[\x01-\x09\x0b-\x7f]*+\n)++")
# An accented letter, a dash or a quotation mark in UTF-8. Genuine Windows-1252 text has no such byte sequences, and
# Shift-JIS has them only after another non-ASCII byte.
_UTF8_SEQUENCE = re.compile(rb"[\xc2\xc3\xc5](?<![\x80-\xff].)[\x80-\xbf]|\xe2\x80[\x80-\xbf]")


def convert_to_utf8(content: ByteBuffer, encoding: str | None, label: str) -> tuple[ByteBuffer, str]:
    """Returns `content` as UTF-8 without a byte order mark, and its original encoding.

    Args:
        content: The file's bytes. Valid UTF-8 is not decoded or copied, unless it has a byte order mark.
        encoding: A codec name, or None to detect it.
        label: The file's name in error messages.
    """
    is_utf8_candidate = encoding == "utf-8" if encoding else b"\0" not in content[:1024]  # NUL bytes suggest UTF-16.
    if is_utf8_candidate and _is_valid_utf8(content):
        return (content[3:] if content[:3] == codecs.BOM_UTF8 else content), "utf-8"
    encoding = encoding or _detect_encoding(content)
    try:
        return str(content, encoding).removeprefix("\ufeff").encode(), encoding
    except UnicodeError as error:
        decoded_prefix = str(content[: getattr(error, "start", 0)], encoding, "replace")
        line_number = len(re.findall(r"\r\n?|\n", decoded_prefix)) + 1
        raise DataError(
            f"{label}, line {line_number:,}: this is not {encoding} text. Correct the line, or name the file's "
            f"encoding with {cite('encoding')}."
        ) from None


def _is_valid_utf8(content: ByteBuffer) -> bool:
    offsets = pa.py_buffer(np.array([0, len(content)]))
    try:
        pa.Array.from_buffers(pa.large_string(), 1, [None, offsets, pa.py_buffer(content)]).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _detect_encoding(content: ByteBuffer) -> str:
    """Detects from the non-ASCII lines only. A file that mixes UTF-8 with another encoding counts as invalid UTF-8."""
    import chardet

    evidence = _ASCII_LINES.sub(b"", content)
    detected = chardet.detect(evidence, include_encodings=_CANDIDATE_ENCODINGS)["encoding"]
    encoding = codecs.lookup(detected or "utf-8").name
    return "utf-8" if encoding.startswith("cp") and _UTF8_SEQUENCE.search(evidence) else encoding
