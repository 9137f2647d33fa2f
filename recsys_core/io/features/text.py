"""Free text, such as descriptions, as TF-IDF weights of its words."""

import html
import re
import unicodedata
from collections.abc import Callable

import numpy as np

from recsys_core.data.sparse import CsrMatrix
from recsys_core.data.vocabulary import CategoricalColumn
from recsys_core.io.features.feature_table import FeatureBlock
from recsys_core.io.inference import column_names
from recsys_core.io.parsing.columns import Column

MAX_VOCABULARY_SIZE = 20_000
_MARKUP = re.compile(r"</?[a-zA-Z!][^<>]{0,200}>|https?://\S+")
# Soft hyphens, zero-width joiners and non-joiners, and variation selectors affect rendering and do not end a word.
# Nor does the Arabic tatweel. NFKC would turn the trade mark and service mark signs into letters of the word.
_INVISIBLE = re.compile(r"[\u00ad\u200c\u200d\u2060\ufe00-\ufe0f\u0640\u2120\u2122]")
# Scripts without spaces between words: Thai, Lao, Myanmar, Khmer, kana and Han.
_UNSPACED_CHARACTERS = (
    r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3040-\u30fa\u30fc-\u30ff\u3400-\u9fff\U00020000-\U000323af"
)
_UNSPACED_RUN = re.compile(f"[{_UNSPACED_CHARACTERS}]+")


def is_description_name(name: str) -> bool:
    return bool(column_names.DESCRIPTION_WORDS.intersection(column_names.tokenize_name(name)))


def is_prose(column: Column) -> bool:
    """Titles are short, and a list of labels has only a word or two between its commas."""
    if is_description_name(column.name):
        return True
    texts = [text for text in column.unique_values[:500].to_pylist() if text]
    word_count = sum(map(_estimate_word_count, texts))
    phrase_count = sum(len(re.findall(r"[,;|\u3001\uff0c\uff1b\uff5c]", text)) + 1 for text in texts)
    return word_count >= 8 * len(texts) and word_count >= 3.5 * phrase_count > 0


def _estimate_word_count(text: str) -> float:
    """A Han character takes about half a word, and a kana or a Thai letter about a quarter."""
    characters = "".join(_UNSPACED_RUN.findall(text))
    han_count = sum(character >= "\u3400" for character in characters)
    return len(_UNSPACED_RUN.sub(" ", text).split()) + han_count / 2 + (len(characters) - han_count) / 4


def build_tfidf_block(ids: CategoricalColumn, texts: CategoricalColumn) -> FeatureBlock | None:
    """Encodes a document for each distinct id: the `texts` of its rows. Returns None if no word is shared.

    weight = (1 + ln count) * (1 + ln((1 + documents) / (1 + documents with the word))), at unit L2 norm.

    A word is used if it occurs in at least two documents and is not an English stop word. The vocabulary is the
    `MAX_VOCABULARY_SIZE` most frequent words; ties go to the first in code point order.
    """
    from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

    texts_by_id: list[list[str]] = [[] for _ in ids.categories]
    for id_code, text in zip(ids.codes.tolist(), texts.to_list()):
        texts_by_id[id_code].append(text)
    documents = [_normalise_text(" ".join(paragraphs)) for paragraphs in texts_by_id]
    vectoriser = CountVectorizer(
        lowercase=False,
        tokenizer=_build_tokenizer(documents),
        token_pattern=None,
        stop_words="english",
        min_df=2,
        # This removes the stop words of other languages.
        max_df=0.5 if len(documents) >= 50 else 1.0,
        dtype=np.float32,
    )
    try:
        counts = vectoriser.fit_transform(documents)
    except ValueError:  # No word is shared.
        return None
    # `max_features` breaks ties with an unstable sort, whose order depends on the processor.
    total_counts = np.bincount(counts.indices, weights=counts.data)
    selected = np.sort(np.argsort(-total_counts, kind="stable")[:MAX_VOCABULARY_SIZE])
    weights = TfidfTransformer(sublinear_tf=True).fit_transform(counts[:, selected])
    entries = weights.tocoo()
    matrix = CsrMatrix.from_entries(entries.row, entries.col, entries.data, weights.shape)[0]
    return FeatureBlock(vectoriser.get_feature_names_out()[selected].tolist(), matrix)


def _normalise_text(text: str) -> str:
    """Lower case in NFKC, without markup or invisible formatting characters."""
    plain_text = _INVISIBLE.sub("", html.unescape(_MARKUP.sub(" ", text)))
    lower_text = unicodedata.normalize("NFKC", plain_text).lower()
    # `lower` turns the Turkish dotted capital I into an i and a combining dot.
    return unicodedata.normalize("NFC", lower_text.replace("i\u0307", "i"))


def _build_tokenizer(documents: list[str]) -> Callable[[str], list[str]]:
    """A word is a letter followed by letters or combining marks, with no digit or underscore adjacent.

    In a script without spaces, the tokens are the overlapping pairs of letters, each with its marks.

    `re` has no class for combining marks and excludes them from `\\w`, so those in `documents` are listed.
    """
    characters: set[str] = set().union(*(document for document in documents if not document.isascii()))
    marks = "".join(sorted(character for character in characters if unicodedata.category(character).startswith("M")))
    letter = r"[^\W\d_]"
    continuation = f"(?:{letter}|[{marks}])" if marks else letter
    word = re.compile(rf"(?<![\w{marks}]){letter}{continuation}+(?![\w{marks}])")
    if not _UNSPACED_RUN.search("".join(characters)):
        return word.findall
    marked_letter = f"{letter}[{marks}]*+" if marks else letter
    bigram = re.compile(f"(?=({marked_letter}{marked_letter}))")

    def tokenize(document: str) -> list[str]:
        unspaced_text = " ".join(_UNSPACED_RUN.findall(document))
        return word.findall(_UNSPACED_RUN.sub(" ", document)) + bigram.findall(unspaced_text)

    return tokenize
