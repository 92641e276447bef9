"""Renders a fitted topic model as one self-contained HTML page."""

from collections.abc import Sequence
from pathlib import Path

import jinja2
import numpy as np

# What the page shows of a topic: words, documents, and characters of each document. They affect only its length.
_N_WORDS, _N_DOCUMENTS, _EXCERPT = 12, 5, 280


def topic_page(
    title: str,
    topic_word: np.ndarray,
    vocabulary: Sequence[str],
    shares: np.ndarray,
    lengths: np.ndarray,
    names: Sequence[object],
    texts: Sequence[str],
) -> str:
    """The page's HTML. Topics are ordered by their share of all tokens."""
    sizes, topics = lengths @ shares / max(lengths.sum(), 1), []
    for topic in np.argsort(-sizes, kind="stable"):
        row, members = topic_word[topic], np.flatnonzero((shares.argmax(1) == topic) & (lengths > 0))
        best = members[np.argsort(-shares[members, topic], kind="stable")[: 10 * _N_DOCUMENTS]]
        distinct = list({texts[index]: index for index in best[::-1]}.values())
        typical = sorted(distinct, key=lambda index: -shares[index, topic])[:_N_DOCUMENTS]
        topics.append(
            {
                "number": topic,
                "size": sizes[topic],
                "n_documents": len(members),
                "words": [
                    (vocabulary[i], row[i], row[i] / row.max()) for i in np.argsort(-row, kind="stable")[:_N_WORDS]
                ],
                "documents": [
                    (names[i], shares[i, topic], texts[i][:_EXCERPT], len(texts[i]) > _EXCERPT) for i in typical
                ],
            }
        )
    template = jinja2.Template(
        Path(__file__).with_suffix(".html").read_text("utf-8"), autoescape=True, trim_blocks=True
    )
    return template.render(title=title, topics=topics, n_documents=len(texts), n_empty=int((lengths == 0).sum()))
