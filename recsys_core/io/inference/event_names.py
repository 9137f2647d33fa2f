"""Well-known event types, and ids that mean an anonymous visitor. Both are matched in lower case."""

import re

from recsys_core.io.inference.column_names import normalise_name, tokenize_name

# The user saw the item without choosing it, or the event says nothing of interest in it.
_IGNORED_PATTERN = (
    r"impression|impress(ed)?$|^(un)?expos(ure|ed?)$|^shown?$|^display(ed)?$|^viewitemlist$|^(no|not|non)click"
)
# The event cancels an earlier one.
_REVERSAL_PATTERN = (
    r"remov|^delete|^(order|item|product|purchase)?(return|refund|cancel)|^un(like|favou?rite|follow|save|wish|cart)"
    r"|^(cart|basket|wishlist)(delete|del)"
)
_REJECTION_PATTERN = (
    r"dislike|thumbs?down|downvote|notinterested|^(hide|hidden|block(ed)?|report(ed)?|dismiss(ed)?|hate)$"
)
_SKIP_PATTERN = r"^skip(ped)?$"
# A dislike outweighs the views that led to it.
_REJECTION_WEIGHT = -100.0
_POSITIVE_WORD = re.compile(
    r"(page)?view(ed)?|pv|click(ed)?|(addto)?cart|purchased?|buy|bought|order|transaction|like|fav(ou?rite)?|play|watch"
    r"|listen|read|checkout|wishlist|share|rate"
)

ANONYMOUS_NAMES = (
    *("na", "n/a", "nan", "null", "none", "nil", "-", "?", "\\n", "<na>", "unknown", "undefined", "(not set)"),
    *("guest", "anonymous", "anon", "00000000-0000-0000-0000-000000000000"),
)
# These are often real ids too.
ANONYMOUS_NUMBERS = ("0", "0.0", "-1", "-1.0")


def get_default_type_weight(type_name: str) -> float:
    """1, unless the type plainly means no interest."""
    name = normalise_name(type_name)
    if re.search(_REJECTION_PATTERN, name):
        return _REJECTION_WEIGHT
    if re.search(_REVERSAL_PATTERN, name):
        return -1.0
    return 0.0 if re.search(f"{_IGNORED_PATTERN}|{_SKIP_PATTERN}", name) else 1.0


def is_known_type(text: str) -> bool:
    words = tokenize_name(text)
    return len(words) <= 3 and (get_default_type_weight(text) != 1 or any(map(_POSITIVE_WORD.fullmatch, words)))
