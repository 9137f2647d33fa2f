"""Keeps users' text from being interpreted as a spreadsheet formula or as a terminal escape sequence."""

import re

from recsys_core.errors import SettingsError, cite, quote_value

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# A quoted cell may contain tabs and newlines.
_TERMINAL_CODE = re.compile(rf"(?![\t\n]){_CONTROL_CHARACTER.pattern}")
_FORMULA_PREFIX = re.compile(r"\s*[=+\-@]")
_NUMBER_OR_DASH = re.compile(r"[-+]?\d+\.?\d*|-")
# A fast filter that matches every unsafe id and a few safe ones.
_POSSIBLY_UNSAFE = re.compile(rf"^{_FORMULA_PREFIX.pattern}|{_CONTROL_CHARACTER.pattern}")


def replace_control_characters(text: str) -> str:
    return _CONTROL_CHARACTER.sub(" ", text)


def _is_formula(text: str) -> bool:
    return bool(_FORMULA_PREFIX.match(text)) and not _NUMBER_OR_DASH.fullmatch(text)


def escape_csv_formula(text: str) -> str:
    """Replaces control characters, and prefixes an apostrophe if a spreadsheet would evaluate `text`."""
    text = replace_control_characters(text)
    return f"'{text}" if _is_formula(text) else text


def check_csv_safe_ids(ids: list[str], alternative: str) -> None:
    """Raises `SettingsError` if an id needs escaping, which would turn it into a different id.

    Args:
        ids: Every id that may be written.
        alternative: The remedy to suggest, as an imperative clause.
    """
    for text in filter(_POSSIBLY_UNSAFE.search, ids):
        if _is_formula(text) or _TERMINAL_CODE.search(text):
            reason = "a spreadsheet would run it" if _is_formula(text) else "it holds a terminal code"
            raise SettingsError(
                f"The id {quote_value(text)} cannot go into CSV or TSV both exactly and safely: {reason}. "
                f"Instead {alternative}, or give {cite('raw_ids', True)} if only a program will read the output."
            )
