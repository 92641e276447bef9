"""Corpora: the synthetic bars, OCTIS's data sets, and users' text."""

import re
import unicodedata
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from otpdag.data.downloads import Download, Source, fetch_all, find
from otpdag.data.tables import MAX_BYTES, read_table
from otpdag.errors import InputError, check_whole, unknown
from otpdag.files import read_text, visible_files

_OCTIS = "https://raw.githubusercontent.com/MIND-Lab/OCTIS/8f9a0ac5a12e3b72ecd77dcba4f181c77e4595f1"
_CORPORA = {
    "20news": ("20 Newsgroups", "20NewsGroup", "git:39471c2aad975ca3c2ebc27382b14de04d106c80"),
    "bbc": (
        "BBC News",
        "BBC_News",
        "sha256:f76c715babb4b1decbe0d929454d1f2fd902c67d118cecaf7fbf39f1b376c624",
    ),
    "dblp": ("DBLP", "DBLP", "sha256:4f45f91db9795324d876317e9b8e63d4f792059c9291a0a1af1aecd82c98c883"),
}
_SPLITS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "dev": "val", "test": "test"}
# `\w` lacks combining marks, and would cut words of Hindi or vowelled Arabic into pieces.
_MARKS = "".join(mark for mark in map(chr, range(0x300, 0x3100)) if unicodedata.category(mark)[0] == "M")
_WORD = rf"[^\W\d_][\w{_MARKS}]+"


@dataclass(frozen=True)
class Planted:
    """A corpus drawn from LDA, with the parameters that drew it."""

    counts: sparse.csr_array
    topic_word: np.ndarray
    alpha: np.ndarray


def planted(topic_word: np.ndarray, alpha: np.ndarray, n_documents: int, length: int, seed: int) -> Planted:
    rng = np.random.default_rng(seed)
    counts = rng.multinomial(length, rng.dirichlet(alpha, n_documents) @ topic_word)
    return Planted(sparse.csr_array(counts), topic_word, alpha)


def bars(n_topics: int, n_documents: int, length: int, seed: int) -> Planted:
    """The rows and columns of a (K/2)×(K/2) grid of words, with α = 1/K (Section 4.1)."""
    for name, value in (
        ("data.n_topics", n_topics),
        ("data.n_documents", n_documents),
        ("data.length", length),
    ):
        check_whole(name, value)
    if n_topics % 2:
        raise InputError(f"Bars need an even number of topics, not {n_topics}.")
    side = n_topics // 2
    topics = np.vstack([np.eye(side).repeat(side, 1), np.tile(np.eye(side), side)]) / side
    return planted(topics, np.full(n_topics, 1 / n_topics), n_documents, length, seed)


def _uneven_alpha(n_topics: int) -> np.ndarray:
    return np.geomspace(0.05, 0.6, n_topics)


def uneven_bars(n_topics: int, n_documents: int, length: int, seed: int) -> Planted:
    """Bars, the commonest 12 times as common as the rarest."""
    return planted(bars(n_topics, 1, 1, seed).topic_word, _uneven_alpha(n_topics), n_documents, length, seed)


def uneven(n_topics: int, n_documents: int, length: int, seed: int) -> Planted:
    """Sparse random topics over 500 words, the commonest 12 times as common as the rarest."""
    topics = np.random.default_rng([seed, 1]).dirichlet(np.full(500, 0.05), n_topics)
    return planted(topics, _uneven_alpha(n_topics), n_documents, length, seed)


@dataclass(frozen=True)
class Corpus:
    texts: list[list[str]]
    splits: np.ndarray  # "train", "val" or "test" for each document
    source: Source
    names: Sequence[object] = ()  # of each document, in the user's terms

    def vocabulary(self, min_documents: int = 1) -> list[str]:
        vectoriser = CountVectorizer(analyzer=list, min_df=min_documents)
        try:
            return list(vectoriser.fit(self.texts).get_feature_names_out())
        except ValueError as error:
            raise InputError(
                f"No word of {self.source.label} occurs in {min_documents} or more documents, stop words aside. "
                "Lower data.min_documents, or set data.stop_words=null."
            ) from error

    def counts(self, vocabulary: Sequence[str]) -> sparse.csr_array:
        return sparse.csr_array(CountVectorizer(analyzer=list, vocabulary=vocabulary).transform(self.texts))


def standard_corpus(name: str) -> Corpus:
    if name not in _CORPORA:
        raise unknown("corpus", name, [*_CORPORA, "file"])
    label, folder, checksum = _CORPORA[name]
    download = Download(f"octis/{folder}/corpus.tsv", f"{_OCTIS}/preprocessed_datasets/{folder}/corpus.tsv", checksum)
    if not find(download.relative) and (rebuilt := find(f"octis/{folder}-rebuilt/corpus.tsv")):
        return read_octis(rebuilt, Source.of_files(f"{label} (rebuilt, not official)", rebuilt))
    (path,), source = fetch_all(label, download)
    return read_octis(path, source)


def read_octis(path: Path, source: Source) -> Corpus:
    """Lines of tokens, split and label, separated by tabs. The format has no quoting."""
    texts, splits, numbers = [], [], []
    text = read_text(path, MAX_BYTES)
    has_splits = re.search(r"[\t,;](train|test)\b", text)
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            if has_splits and "\t" not in line:
                raise InputError(f"Line {number} of {path} must hold tokens, a tab, and train, val or test.")
            tokens, split, *_ = (*line.split("\t"), "")
            if (split := split.strip().lower() or "train") not in _SPLITS:
                raise InputError(f"Line {number} of {path}: {unknown('split', split, _SPLITS)}")
            texts.append(tokens.split())
            splits.append(_SPLITS[split])
            numbers.append(number)
    return Corpus(texts, np.array(splits), source, numbers)


def read_corpus(path: Path, column: str | None, stop_words: str | None) -> Corpus:
    """An OCTIS folder, a folder of text files, a column of a table, or a file with a document a line."""
    octis = path if path.name == "corpus.tsv" and column is None else path / "corpus.tsv"
    if octis.is_file():
        return read_octis(octis, Source.of_files(path.name, octis))
    if stop_words not in ("english", None):
        raise unknown("data.stop_words", stop_words, ["english", "null"])
    documents = _folder_documents(path) if path.is_dir() else _file_documents(path, column)
    tokenise = CountVectorizer(stop_words=stop_words, token_pattern=_WORD).build_analyzer()
    texts = [tokenise(unicodedata.normalize("NFC", text)) for text in documents.values()]
    source = Source.of_bytes(path.name, repr((list(documents), texts)).encode())
    return Corpus(texts, np.full(len(texts), "train"), source, list(documents))


def _folder_documents(folder: Path) -> dict[object, str]:
    files = [path for path in visible_files(folder) if path.name.lower() not in ("thumbs.db", "desktop.ini")]
    if not files:
        raise InputError(f"The folder {folder} holds no files.")
    return {path.relative_to(folder).as_posix(): read_text(path, MAX_BYTES) for path in files}


def _file_documents(path: Path, column: str | None) -> dict[object, str]:
    if column is not None:
        return dict(read_table(path, [column])[column].fillna(""))
    lines = read_text(path, MAX_BYTES).split("\n")
    if path.suffix.lower() in (".csv", ".tsv"):
        raise InputError(f"Name the column of text with data.column=NAME. {path} begins: {lines[0][:100]}")
    return {number: line for number, line in enumerate(lines, 1) if line.strip()}


def warn_of_new_words(corpus: Corpus, vocabulary: Sequence[str]) -> None:
    if new := sorted({word for text in corpus.texts for word in text}.difference(vocabulary)):
        warnings.warn(f"Ignored {len(new)} words that the model does not know: {', '.join(new[:10])}", stacklevel=1)
