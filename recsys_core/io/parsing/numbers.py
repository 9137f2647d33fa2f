"""Parses numbers with either decimal mark, thousands separators, and currency or percent signs."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

NUMBER_PATTERN = r"^[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?$"
INTEGER_PATTERN = r"^-?\d+([.,]0+)?$"
BINARY_PATTERN = r"^[01]([.,]0+)?$"
# Common markers of a missing value, in lower case.
MISSING_VALUES = ("", "na", "n/a", "nan", "null", "none", "-", "#n/a", "?", "unknown", "\\n")
NOT_AVAILABLE = "#N/A"
# The results of failed formulas in Excel, Google Sheets and LibreOffice.
SPREADSHEET_ERROR_PATTERN = (
    r"^(#(REF|DIV/0|VALUE|NUM|NULL|SPILL|CALC|FIELD|BLOCKED|CONNECT|BUSY|UNKNOWN|PYTHON|DATA|ERROR)!"
    r"|#NAME\?|#N/A|#GETTING_DATA|Err:5\d\d"
    # Localised in German, French, Spanish, Portuguese, Italian, Dutch and Russian.
    r"|#¡?(BEZUG|WERT|ZAHL|VALEUR|NOMBRE|REF|DIV/0|VALOR|N[UÚ]M|RIF|VALORE|VERW|WAARDE|DEEL/0|ССЫЛКА|ЗНАЧ|ДЕЛ/0)!"
    r"|#¿?(NOM|NOMBRE|NOME|NAAM|ИМЯ)\?|#(NV|N/D|N/B|Н/Д)"  # noqa: RUF001
    # A number that is too wide for its column.
    r"|#{5,})$"
)

_DECIMAL_MARKS = {"point": ".", "comma": ","}
# A number such as 1,500, in which the mark may be a decimal or a thousands mark.
_AMBIGUOUS_PATTERNS = {mark: rf"^[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$" for mark in ".,"}


class ParsedNumbers(NamedTuple):
    values: np.ndarray  # NaN where a string is not a number.
    # Such as 1,500, which is one and a half or fifteen hundred.
    ambiguous_mask: np.ndarray


def match_regex(texts: Any, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False))


def is_missing(texts: Any) -> np.ndarray:
    return np.asarray(pc.is_in(pc.utf8_lower(texts), pa.array(MISSING_VALUES)).to_numpy(zero_copy_only=False))


def parse_numbers(texts: Any, decimal: str = "auto", separator: str = "") -> ParsedNumbers:
    """Parses the unique values of one column together, since any of them may reveal the decimal mark.

    Args:
        texts: An Arrow string array.
        decimal: "point", "comma", or "auto" to infer the decimal mark.
        separator: The table's field separator. ";" suggests a decimal comma.
    """
    is_ambiguous = np.zeros(len(texts), bool)
    if decimal == "auto":
        is_ambiguous = _mask_ambiguous_points(texts, separator)
    if decimal != "comma":
        try:
            return ParsedNumbers(np.array(texts.cast(pa.float64())), is_ambiguous)
        except pa.ArrowInvalid:
            pass
    texts = _strip_units(texts)
    if decimal == "auto":
        evident_marks = [name for name, mark in _DECIMAL_MARKS.items() if _has_decimal_evidence(texts, mark)]
        if len(evident_marks) == 1:
            decimal, is_ambiguous = evident_marks[0], np.zeros(len(texts), bool)
        else:
            is_ambiguous = match_regex(texts, _AMBIGUOUS_PATTERNS[","]) | _mask_ambiguous_points(texts, separator)
    for name, mark in _DECIMAL_MARKS.items():
        # Thousands marks are removed if the decimal mark is known, or if the value itself is unambiguous.
        other_mark = "," if mark == "." else "."
        grouped_pattern = rf"^[-+]?[1-9]\d{{0,2}}([{other_mark} ']\d{{3}})+([{mark}]\d+)?$"
        is_resolved = (decimal == name) | ~match_regex(texts, _AMBIGUOUS_PATTERNS[other_mark])
        is_grouped = match_regex(texts, grouped_pattern) & is_resolved
        texts = pc.if_else(is_grouped, pc.replace_substring_regex(texts, f"[{other_mark} ']", ""), texts)
    normalised = pc.if_else(match_regex(texts, NUMBER_PATTERN), pc.replace_substring(texts, ",", "."), "nan")
    return ParsedNumbers(np.array(normalised.cast(pa.float64())), is_ambiguous)


def _strip_units(texts: Any) -> Any:
    """Removes currency and percent signs, and a denominator such as "/10" that all values share."""
    texts = pc.replace_substring(pc.utf8_normalize(texts, "NFKC"), "\u2212", "-")
    texts = pc.replace_substring_regex(texts, r"^\p{Sc} ?| ?[\p{Sc}%]$", "")
    if len(pc.unique(pc.extract_regex(texts, r"^[\d.,]+ ?/ ?(?P<top>\d+)$").drop_null().field(0))) == 1:
        texts = pc.replace_substring_regex(texts, r"^([\d.,]+) ?/ ?\d+$", r"\1")
    return texts


def _has_decimal_evidence(texts: Any, mark: str) -> bool:
    """Whether some cell can only have `mark` as its decimal mark: 4,5 or 1.234,5 or 1.234.567 for the comma."""
    other_mark = "," if mark == "." else "."
    is_ambiguous = match_regex(texts, _AMBIGUOUS_PATTERNS[mark])
    with_decimals = match_regex(texts, rf"^[-+]?[\d{other_mark} ']*[{mark}]\d+$") & ~is_ambiguous
    return bool(with_decimals.any() or match_regex(texts, rf"^[-+]?\d{{1,3}}([{other_mark}]\d{{3}}){{2,}}$").any())


def _mask_ambiguous_points(texts: Any, separator: str) -> np.ndarray:
    """A point is a decimal point, unless every one could mark thousands and something else suggests that it does."""
    has_point = np.asarray(pc.match_substring(texts, ".").to_numpy(zero_copy_only=False))
    with_point = texts.filter(has_point)
    pattern = _AMBIGUOUS_PATTERNS["."]
    if not len(with_point) or not all(match_regex(sample, pattern).all() for sample in (with_point[:100], with_point)):
        return np.zeros(len(texts), bool)
    # A writer that pads 1.2 to 1.200 would also pad 12 to 12.000.
    is_inconsistent = match_regex(texts, r"^\d+$").any() and match_regex(with_point, "0$").any()
    return has_point & (separator == ";" or is_inconsistent)
