"""Embeds documents with a sentence-transformers model (Reimers and Gurevych 2019), and caches them on disk."""

import hashlib
import json
import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path
from tqdm.auto import tqdm

from otpdag.errors import InputError, import_extra
from otpdag.files import atomic_write, visible_files

# The documents in one file of the cache. With fewer, an interrupted run loses less, and there are more files.
_CHUNK = 2048


def embed(texts: Sequence[str], encoder: Any, device: str = "cpu") -> np.ndarray:
    """Embeddings (documents, features).

    `encoder` is a model's name or folder. It may also be any object with `encode(texts)`, and then nothing is cached.
    """
    if hasattr(encoder, "encode") and not isinstance(encoder, str):
        return _embed_in_passages(encoder, list(texts))
    folder, parts = Path(encoder).expanduser(), []
    stamp = (
        [(str(file), file.stat().st_mtime_ns) for file in visible_files(folder.resolve())] if folder.is_dir() else []
    )
    with tqdm(total=len(texts), desc="Embedding", unit=" documents", delay=2, leave=False) as bar:
        for start in range(0, len(texts), _CHUNK):
            chunk = list(texts[start : start + _CHUNK])
            key = hashlib.sha256(json.dumps([str(encoder), stamp, chunk, "whole"]).encode()).hexdigest()
            path = user_cache_path("otpdag") / "embeddings" / f"{key}.npy"
            if not path.exists():
                model = _load(str(folder) if stamp else str(encoder), str(device), str(stamp))
                with atomic_write(path) as stream:
                    np.save(stream, _embed_in_passages(model, chunk, show_progress_bar=False))
            parts.append(np.load(path))
            bar.update(len(chunk))
    return np.vstack(parts).astype(np.float32)


def _embed_in_passages(model: Any, texts: list[str], **options: Any) -> np.ndarray:
    """A model would truncate a long text, so its passages are embedded separately, and averaged by length."""
    passages = [_passages(model, text) for text in texts]
    vectors = np.asarray(model.encode([passage for parts in passages for passage in parts], **options), np.float32)
    lengths = np.array([len(passage) + 1 for parts in passages for passage in parts], np.float32)[:, None]
    firsts = np.cumsum([0, *map(len, passages[:-1])])
    return np.add.reduceat(vectors * lengths, firsts) / np.add.reduceat(lengths, firsts)


def _passages(model: Any, text: str) -> list[str]:
    max_pieces = (getattr(model, "max_seq_length", None) or math.inf) - 8  # leaves room for special tokens
    if len(text) <= max_pieces:
        return [text]
    spans = model.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)[
        "offset_mapping"
    ]
    count = max(1, math.ceil(len(spans) / max_pieces))
    cuts = [0, *(spans[index * len(spans) // count][0] for index in range(1, count)), len(text)]
    return [text[first:end] for first, end in pairwise(cuts)]


@lru_cache(maxsize=1)
def _load(name: str, device: str, stamp: str) -> Any:
    library = import_extra("sentence_transformers", "encoder")
    try:
        return library.SentenceTransformer(name, device=None if device == "auto" else device)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot load the encoder {name!r}, as a folder or from the Hugging Face hub: {error}"
        ) from error
