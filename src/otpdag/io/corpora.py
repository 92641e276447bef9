"""Generate and read corpora: synthetic bars (Griffiths and Steyvers, 2004), OCTIS's data sets, and users' text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from otpdag.errors import InputError, check_whole, unknown
from otpdag.files import read_text, visible_files
from otpdag.io.downloads import Download, Source, fetch_all, find
from otpdag.io.layout import Dialect
from otpdag.io.odd_rows import leave_out_odd_rows
from otpdag.io.tables import MAX_BYTES, read_table
from otpdag.memory import check_memory
from otpdag.topics.words import counts_of, tokenised, vocabulary_of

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
_ID_NAMES = re.compile(r"(doc(ument)?[ _]?)?id", re.IGNORECASE)


@dataclass(frozen=True)
class Planted:
    """A corpus drawn from LDA, with the parameters that drew it."""

    counts: sparse.csr_array
    topic_word: np.ndarray
    alpha: np.ndarray


def planted(topic_word: np.ndarray, alpha: np.ndarray, n_documents: int, length: int, seed: int) -> Planted:
    check_memory(f"data.n_documents={n_documents}", 24 * n_documents * sum(topic_word.shape))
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
    check_memory(f"data.n_topics={n_topics}", 24 * n_topics * side**2)
    topics = np.vstack([np.eye(side).repeat(side, 1), np.tile(np.eye(side), side)]) / side
    return planted(topics, np.full(n_topics, 1 / n_topics), n_documents, length, seed)


def _uneven_alpha(n_topics: int) -> np.ndarray:
    return np.geomspace(0.05, 0.6, n_topics)


def uneven_bars(n_topics: int, n_documents: int, length: int, seed: int) -> Planted:
    """Bars, of which the commonest is 12 times as common as the rarest."""
    return planted(bars(n_topics, 1, 1, seed).topic_word, _uneven_alpha(n_topics), n_documents, length, seed)


def uneven(n_topics: int, n_documents: int, length: int, seed: int) -> Planted:
    """Sparse random topics over 500 words, of which the commonest is 12 times as common as the rarest."""
    topics = np.random.default_rng([seed, 1]).dirichlet(np.full(500, 0.05), n_topics)
    return planted(topics, _uneven_alpha(n_topics), n_documents, length, seed)


@dataclass(frozen=True)
class Corpus:
    texts: list[list[str]]
    splits: np.ndarray  # "train", "val" or "test" for each document
    source: Source
    names: Sequence[object] = ()  # of each document, in the user's terms
    labels: Sequence[str] = ()
    raw: Sequence[str] = ()  # each document before it was split; none, where the file holds tokens
    id_column: str | None = None
    ids: Sequence[object] = ()
    account: Sequence[str] = ()

    def vocabulary(self, min_documents: int = 1) -> list[str]:
        return vocabulary_of(self.texts, min_documents)

    def counts(self, vocabulary: Sequence[str]) -> sparse.csr_array:
        return counts_of(self.texts, vocabulary)


def standard_corpus(name: str) -> Corpus:
    if name not in _CORPORA:
        raise unknown("corpus", name, [*_CORPORA, "file"])
    label, folder, checksum = _CORPORA[name]
    download = Download(f"octis/{folder}/corpus.tsv", f"{_OCTIS}/preprocessed_datasets/{folder}/corpus.tsv", checksum)
    if not find(download.relative) and (rebuilt := find(f"octis/{folder}-rebuilt/corpus.tsv")):
        return read_octis(rebuilt, Source.of_files(f"{label} (rebuilt, not official)", rebuilt))
    (path,), source = fetch_all(label, download)
    return read_octis(path, source)


def read_octis(path: Path, source: Source, encoding: str | None = None) -> Corpus:
    """Read OCTIS's format. Each line holds tokens, a split and a label, separated by tabs and never quoted."""
    texts, splits, numbers, labels = [], [], [], []
    text = _read_words(path, encoding)
    has_splits = re.search(r"[\t,;](train|test)\b", text)
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            if has_splits and "\t" not in line:
                raise InputError(f"Line {number} of {path} must hold tokens, a tab, and train, val or test.")
            tokens, split, label, *_ = (*line.split("\t"), "", "")
            if (split := split.strip().lower() or "train") not in _SPLITS:
                raise InputError(f"Line {number} of {path}: {unknown('split', split, _SPLITS)}")
            texts.append(tokens.split())
            splits.append(_SPLITS[split])
            numbers.append(number)
            labels.append(label.strip())
    return Corpus(
        texts,
        np.array(splits),
        source,
        numbers,
        labels,
        account=[f"Read {path}: tokens as they stand, a document a line."],
    )


def read_corpus(
    path: Path,
    column: str | None,
    dialect: Dialect | None = None,
    id_column: str | None = None,
    usual_id: str | None = None,
    tokenizer: Any = "unicode",
    stop_words: Any = "english",
) -> Corpus:
    """Read an OCTIS folder, a folder of text files, a column of a table, or a file with one document to a line."""
    encoding, more = dialect.encoding if dialect else None, dict[str, Any]()
    octis = path if path.name == "corpus.tsv" and column is None else path / "corpus.tsv"
    if octis.is_file():
        return read_octis(octis, Source.of_files(path.name, octis), encoding)
    if path.is_dir():
        documents, more["account"] = _folder_documents(path, encoding), [f"Read {path}: a document a file."]
    elif column is None:
        documents, more["account"] = _line_documents(path, encoding), [f"Read {path}: a document a line."]
    else:
        sheet = read_table(path, [column, *filter(None, [id_column])], dialect)
        leave_out_odd_rows(sheet, [column], {column: None})
        usual = (name for name in sheet.cells if name != column and (name == usual_id or _ID_NAMES.fullmatch(name)))
        id_column, documents = id_column or next(usual, None), sheet.text(column).to_dict()
        more = {"account": sheet.account([column], {"ID": [id_column]}), "id_column": id_column}
        more["ids"] = () if id_column is None else sheet.text(id_column).tolist()
    raw = list(documents.values())
    texts = tokenised(raw, tokenizer, stop_words)
    source = Source.of_bytes(path.name, repr((documents, texts, more.get("ids"))).encode())
    return Corpus(texts, np.full(len(texts), "train"), source, list(documents), raw=raw, **more)


def read_stop_words(given: Any) -> Any:
    """Read the stop words if `given` names a file. "english", None and a list are returned unchanged."""
    if not isinstance(given, str) or given == "english":
        return given
    if not (path := Path(given).expanduser()).is_file():
        raise InputError(f"data.stop_words must be english, null, a list, or a file; there is none at {path}.")
    return re.findall(r"[^\s,;]+", read_text(path, MAX_BYTES))


def _read_words(path: Path, encoding: str | None) -> str:
    text = read_text(path, MAX_BYTES, encoding)
    check_memory(f"Splitting {path} into words", 15 * len(text))
    return text


def _folder_documents(folder: Path, encoding: str | None) -> dict[object, str]:
    files = [path for path in visible_files(folder) if path.name.lower() not in ("thumbs.db", "desktop.ini")]
    if not files:
        raise InputError(f"The folder {folder} holds no files.")
    check_memory(f"Reading {folder}", 15 * sum(path.stat().st_size for path in files))
    return {path.relative_to(folder).as_posix(): read_text(path, MAX_BYTES, encoding) for path in files}


def _line_documents(path: Path, encoding: str | None) -> dict[object, str]:
    lines = _read_words(path, encoding).split("\n")
    if path.suffix.lower() in (".csv", ".tsv"):
        raise InputError(f"Name the column of text with data.column=NAME. {path} begins: {lines[0][:100]}")
    return {number: line for number, line in enumerate(lines, 1) if line.strip()}
