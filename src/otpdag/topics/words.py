"""Turns texts into counts of words. By default, words are split by Unicode's rules (UAX #29), through ICU."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache
from typing import Any

from icu4py.breakers import WordBreaker
from scipy import sparse
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer

from otpdag.errors import InputError, check_whole

# From this many documents on, a word must occur in two of them by default. That removes typing errors and shrinks the
# vocabulary, but would leave a small corpus with too few words.
_MANY_DOCUMENTS = 100
_CLITIC = re.compile(r"^(?:[cdjlmnst]|qu|dell|all|nell|un)'|(?:n't|'(?:s|m|d|re|ve|ll))$")
# Web and mail addresses: with a scheme or "www.", or a host followed by a path. They end where ASCII does.
_LINK = re.compile(
    r"(?:https?://|ftp://|mailto:|(?<![\w.-])(?:www\.|(?:[a-z\d-]+\.)+[a-z]{2,6}/))[!-~]+"
    r"|(?<![\w.+-])[\w.+-]+@[\w-]+\.[a-z.]+",
    re.IGNORECASE | re.ASCII,
)
_STEMS_OF_NOT = {"ca", "wo", "sha", "ai", "does", "did"}  # what "n't" leaves, beside English stop words
# Models of format 1 split by a pattern. `\w` lacks combining marks, which would cut words of Hindi into pieces.
_MARKS = "".join(mark for mark in map(chr, range(0x300, 0x3100)) if unicodedata.category(mark)[0] == "M")
_PATTERN = re.compile(rf"[^\W\d_][\w{_MARKS}]+")


def unicode_words(text: str) -> list[str]:
    """Split at ICU's word boundaries, also in scripts without spaces. Numbers, lone letters and links are dropped."""
    return [word for word in map(_word, WordBreaker(_LINK.sub(" ", text), "en")) if word]


@lru_cache(maxsize=2**18)
def _word(piece: str) -> str:
    word = _CLITIC.sub("", folded(piece))
    long_enough = len(word) > 1 or (word and unicodedata.east_asian_width(word) == "W")  # one ideograph is a word
    return word if long_enough and any(map(str.isalpha, word)) else ""


def folded(word: str) -> str:
    """Unicode's case folding, except that a dotted capital I gives a plain i, and Greek keeps its final sigma."""
    plain = unicodedata.normalize("NFKC", word).replace("İ", "i").replace("’", "'").replace("\u00ad", "")
    return unicodedata.normalize("NFC", plain.casefold().upper().lower() if plain[-1:] in "ςσΣ" else plain.casefold())


TOKENIZERS: dict[str, Callable[[str], list[str]]] = {
    "unicode": unicode_words,
    "spaces": str.split,
    "pattern": lambda text: _PATTERN.findall(unicodedata.normalize("NFC", text).lower()),
}


def tokenised(texts: Iterable[str], tokenizer: Any, stop_words: Any) -> list[list[str]]:
    split = TOKENIZERS.get(tokenizer) if isinstance(tokenizer, str) else tokenizer
    if not callable(split):
        raise InputError(
            f"tokenizer must be a function from a text to its words, or one of {', '.join(TOKENIZERS)}; not "
            f"{tokenizer!r}. A model file holds no code: pass your own again, as in otpdag.load(path, tokenizer=...)."
        )
    if isinstance(stop_words, str) and stop_words == "english":
        stopped = set(ENGLISH_STOP_WORDS) | (_STEMS_OF_NOT if tokenizer == "unicode" else set())
    elif isinstance(stop_words, Collection | None) and not isinstance(stop_words, str):
        stopped = {form for word in map(str, () if stop_words is None else stop_words) for form in (word, folded(word))}
    else:
        raise InputError(f"stop_words must be 'english', a list of words, or None; not {stop_words!r}.")
    return [[word for word in split(text) if word not in stopped] for text in texts]


def vocabulary_of(documents: Sequence[Sequence[str]], min_documents: int | None) -> list[str]:
    needed = 1 + (len(documents) >= _MANY_DOCUMENTS) if min_documents is None else min_documents
    check_whole("min_documents", needed)
    try:
        return list(CountVectorizer(analyzer=list, min_df=needed).fit(documents).get_feature_names_out())
    except ValueError as error:
        raise InputError(
            f"No word occurs in {needed} or more documents, stop words aside. Lower min_documents, or drop stop_words."
        ) from error


def counts_of(documents: Sequence[Sequence[str]], vocabulary: Sequence[str]) -> sparse.csr_array:
    return sparse.csr_array(CountVectorizer(analyzer=list, vocabulary=vocabulary).transform(documents))
