"""Common column names for each role. A name matches only if `normalise_name` gives exactly one of them."""

import re
from collections.abc import Iterable, Sequence

# Sets of names, from the highest priority to the lowest.
NameTiers = Sequence[set[str]]


def _combine_words(prefixes: str, suffixes: str = "-") -> set[str]:
    """Concatenates each space-separated prefix with each suffix. "-" is the empty word."""
    return {(prefix + suffix).replace("-", "") for prefix in prefixes.split() for suffix in suffixes.split()} - {""}


_USER_NOUNS = "user customer member reviewer rater person visitor account client reader listener player student taster"
_ITEM_NOUNS = (
    "item movie film product book song track artist album article business anime game app recipe course show video "
    "joke wine beer place restaurant hotel tool"
)
_ID_SUFFIXES = "id no number code key uuid idx index"

USER: NameTiers = (
    _combine_words("user", _ID_SUFFIXES) | {"uid"},
    _combine_words(_USER_NOUNS, _ID_SUFFIXES),
    {"user", "users"},
    _combine_words(_USER_NOUNS, "- s name") | {"u", "profilename"},
    _combine_words(f"- {_USER_NOUNS}", "email emailaddress"),
)
ITEM: NameTiers = (
    _combine_words("item", _ID_SUFFIXES) | {"iid", "movieid"},
    _combine_words(_ITEM_NOUNS, _ID_SUFFIXES),
    {"isbn", "asin", "parentasin", "stockcode"} | _combine_words("- lineitem product item variant", "sku skuid"),
    {"item", "items"},
    _combine_words(_ITEM_NOUNS, "- s") | {"i"},
)
PERSONAL_RATING_NAMES = _combine_words("my your", "rating score")
RATING: NameTiers = (
    {"rating", "ratings", "userrating"} | PERSONAL_RATING_NAMES,
    _combine_words(f"{_USER_NOUNS} {_ITEM_NOUNS} star review overall", "rating score")
    | {"star", "stars", "overall", "reviewoverall"},
    _combine_words("rating", "value score stars given outof5 outof10 outof100 15 110"),
    {"score", "grade", "rate", "vote", "feedback", "preference"},
    {"value", "points", "r"},
)
TIME: NameTiers = (
    {"timestamp", "unixtime", "unixtimestamp", "unixreviewtime"},
    _combine_words("- rating review", "date time datetime") | {"ts", "daterated"},
    _combine_words("created rated updated reviewed", "- at on date time datetime timestamp"),
    _combine_words("event order invoice purchase transaction click visit", "time datetime timestamp ts"),
    _combine_words("event order invoice purchase transaction click visit", "date"),
)
ROLES = {"user": USER, "item": ITEM, "rating": RATING, "time": TIME}
WEIGHT: NameTiers = (
    {"weight", "count", "plays", "playcount", "quantity", "qty", "clicks", "views"},
    _combine_words("lineitem line item product order ordered purchase", "quantity qty") | {"quantityordered", "units"},
    {"click", "clicked", "isclick", "label", "purchased", "bought"},
)
# Where a table has no user, one of these identifies the visitor.
VISIT: NameTiers = (_combine_words("session visit", _ID_SUFFIXES), {"session", "usersession", "sid"})
SESSION: NameTiers = (
    *VISIT,
    _combine_words("basket order invoice transaction receipt cart", _ID_SUFFIXES),
    {"basket", "invoice", "receipt"},
)
EVENT_TYPE: NameTiers = (
    _combine_words("event action behavior behaviour interaction activity feedback", "type name")
    | {"action", "behavior", "behaviour", "interaction"},
)
# These name a column of event types only if it has a well-known type. "event" may be a concert, and "type" a shoe.
POSSIBLE_EVENT_TYPE: NameTiers = ({"event", "type", "activity", "feedback", "verb", "kind", "status"},)
# A cell of such a column holds several items.
ITEM_LIST_NAMES = _combine_words("- item product click purchase", "history sequence seq list") | _combine_words(
    "item product", "ids"
)

TITLE: NameTiers = ({"title"}, _combine_words(_ITEM_NOUNS, "title name"), {"name"})
FEATURE: NameTiers = (
    _combine_words("tag feature attribute term keyword label genre category topic variable dimension", "- id name"),
)
VALUE: NameTiers = ({"relevance", "value", "score", "weight", "count", "tfidf", "strength"},)
# In the long layout, these name the columns of attributes whose values may be text.
ATTRIBUTE = _combine_words("attribute attr property feature field meta spec", "- id name key") | {"key"}
ATTRIBUTE_VALUE = _combine_words("- attribute attr property feature field meta spec tag", "value val")
# Names that pandas and databases give to a row index.
ROW_INDEX_NAMES = {"", "id", "index", "unnamed0", "row", "rowid", "ratingid", "reviewid"}

# The rest are single words of a name, as in "main_genre" or "Plot summary".
LABEL_WORDS = _combine_words("genre tag keyword label topic", "- s") | {"category", "categories"}
VECTOR_WORDS = _combine_words("vector embedding", "- s") | {"vec", "emb"}
DESCRIPTION_WORDS = _combine_words("description desc overview summary plot synopsis abstract blurb text bio")
FREE_TEXT_WORDS = DESCRIPTION_WORDS | _combine_words("comment review remark note", "- s")
# Attributes of a user, an item or an event. Such a column is never the user, the item or the rating.
CONTEXT_WORDS = _combine_words(
    "year month day weekday hour date time age gender sex country city region language zip price"
)
# Beside the items or users of a matrix, these columns describe its rows. "Country" or "Time" may well be an item.
ROW_METADATA_NAMES = _combine_words("- user", "age gender sex zip zipcode occupation income birthyear email")
ROW_METADATA_NAMES |= {"year", "timestamp"}
# Under these names, a user feature's numbers are category codes, not quantities.
CATEGORICAL_USER_WORDS = _combine_words(
    "gender sex occupation job country region state city language segment zip zipcode"
)
ID_WORDS = _combine_words("- imdb tmdb user movie item", "id") | _combine_words("ids isbn isbn13 sku barcode ean upc")
# Identifiers and usage statistics, which do not describe an item's content. Average ratings would leak the test set.
NON_FEATURE_WORDS = ID_WORDS | _combine_words("count vote rating review view sale", "- s")
NON_FEATURE_WORDS |= {"url", "link", "index", "unnamed", "popularity", "date", "timestamp", "num", "number"}
# As the last word of a name, these mean that the column's numbers identify categories.
CODE_WORDS = _combine_words("id code", "- s") | {"no", "nr", "cd"}
CATEGORY_WORDS = _combine_words(
    "aisle department dept section division group class type cluster segment category subcategory brand manufacturer "
    "publisher supplier vendor seller store shop colour color material region zip postal"
)
# Alone, these may also name a score, as in a table of genres. Before a suffix such as "code" they name a category.
QUALIFIED_CATEGORY_WORDS = CATEGORY_WORDS | {"country", "language", "style", "state", "city", "artist", "author"}
# Columns that summarise the ratings or other feedback, whether as numbers or as text.
FEEDBACK_WORDS = _combine_words("rating review vote", "- s") | {"popularity"}
SESSION_ID_NAMES = _combine_words("session order transaction invoice basket", _ID_SUFFIXES)
# Before "rating", these mean an age classification, such as PG-13.
CLASSIFICATION_WORDS = {"age", "content", "maturity", "mpaa", "esrb", "pegi", "parental"}

_RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?$")


def is_total_label(text: str) -> bool:
    total = r"all|(grand |sub|row |column )?(total|sum|average|avg\.?|mean)s?([ _](rating|score))?:?"
    return bool(re.fullmatch(total, text, re.IGNORECASE))


def is_timestamp_name(name: str) -> bool:
    """Such as `event_time` or `occurred_at`, but not a duration such as `play_time`."""
    name_words = tokenize_name(name)
    has_timestamp_suffix = bool(name_words) and name_words[-1] in ("at", "ts", "timestamp", "datetime")
    return has_timestamp_suffix or normalise_name(name) in _combine_words("event order purchase click visit", "time")


def get_recbole_type(name: str) -> str:
    """'token_seq' for 'class:token_seq'."""
    return match[0][1:] if (match := _RECBOLE_TYPE.search(name)) else ""


def strip_recbole_type(name: str) -> str:
    return _RECBOLE_TYPE.sub("", name)


def normalise_name(name: str) -> str:
    """'User-ID', 'user_id:token' and 'User Id (text)' are all 'userid'."""
    return re.sub(r"[\W_]+", "", re.sub(r"\(.*\)|\[.*\]", "", strip_recbole_type(name[:200]).lower()))


def tokenize_name(name: str) -> list[str]:
    return re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", strip_recbole_type(name))).lower().split()


def match_names(names: list[str], tiers: NameTiers, indices: Iterable[int] | None = None) -> list[int]:
    """Returns the indices of the names in the highest-priority tier that has a match. `indices` limits the search."""
    normalised = {index: normalise_name(names[index]) for index in (range(len(names)) if indices is None else indices)}
    matches_by_tier = ([index for index, name in normalised.items() if name in tier] for tier in tiers)
    return next(filter(None, matches_by_tier), [])


def find_column(names: list[str], reference: str) -> int | None:
    """Resolves an option's value to a column index: by exact name, by normalised name, or by position from 1."""
    for to_key in (str.strip, normalise_name):
        if matches := [index for index, name in enumerate(names) if to_key(name) == to_key(reference) != ""]:
            return matches[0]
    return int(reference) - 1 if reference.isdecimal() and 0 < int(reference) <= len(names) else None
