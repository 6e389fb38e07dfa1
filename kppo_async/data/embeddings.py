"""Sentence embeddings, each computed once and kept on disk."""

import hashlib
import os
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cache
from itertools import batched
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kppo_async.data.readers.tables import first_line
from kppo_async.errors import DataError, InputError, StorageError
from kppo_async.events import Counting

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
REVISION = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
TEXTS_PER_COMMIT = 256

Vectors = NDArray[np.float32]


def cache_dir() -> Path:
    if override := os.environ.get("KPPO_CACHE_DIR"):
        return Path(override).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kppo-async"


def embed(texts: Sequence[str], progress: Counting = lambda *_: None) -> Vectors:
    """Unit vectors. The model is loaded only if a text is new, and an interrupted call keeps its work."""
    path = cache_dir() / f"embeddings-{REVISION[:12]}.sqlite"
    keys = [hashlib.blake2b(text.encode("utf-8"), digest_size=16).digest() for text in texts]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, timeout=60)) as db:
            db.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB NOT NULL)")
            known = _look_up(db, keys)
            new = {key: text for key, text in zip(keys, texts, strict=True) if key not in known}
            if new:
                _compute(db, new, known, progress)
    except (OSError, sqlite3.Error) as error:
        raise StorageError(
            f"cannot use the cache {path}: {error}; delete it or set KPPO_CACHE_DIR"
        ) from error
    stored = np.frombuffer(b"".join(known[key] for key in keys), dtype="<f2")
    return stored.reshape(len(texts), -1).astype(np.float32)


def _look_up(db: sqlite3.Connection, keys: Sequence[bytes]) -> dict[bytes, bytes]:
    known: dict[bytes, bytes] = {}
    for chunk in batched(keys, db.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER), strict=False):
        known.update(db.execute(f"SELECT * FROM vectors WHERE key IN ({','.join('?' * len(chunk))})", chunk))
    return known


def _compute(
    db: sqlite3.Connection,
    new: dict[bytes, str],
    known: dict[bytes, bytes],
    progress: Counting,
) -> None:
    progress("Embedding questions", 0, len(new))
    encode = load_encoder()
    keys = sorted(new, key=lambda key: -len(new[key]))  # like lengths in a batch need little padding
    done = 0
    for chunk in batched(keys, TEXTS_PER_COMMIT, strict=False):
        vectors = encode([new[key] for key in chunk]).astype("<f2")
        rows = [(key, vector.tobytes()) for key, vector in zip(chunk, vectors, strict=True)]
        with db:
            db.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)
        known.update(rows)
        progress("Embedding questions", done := done + len(chunk), len(keys))


@cache
def load_encoder() -> Callable[[list[str]], Vectors]:
    try:
        from sentence_transformers import SentenceTransformer
        from transformers.utils import logging
    except ImportError as error:
        raise InputError(
            "finding similar rows needs sentence-transformers: pip install 'kppo-async[local]'"
        ) from error
    had_bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    try:
        # On the CPU, so that the GPU's memory is left whole for the task model.
        model = SentenceTransformer(MODEL, revision=REVISION, device="cpu")
    except Exception as error:  # the Hub client, its HTTP library and transformers each raise their own
        raise DataError(f"cannot load {MODEL}, which finds similar rows: {first_line(error)}") from error
    finally:
        if had_bars:
            logging.enable_progress_bar()  # type: ignore[no-untyped-call]
    return lambda texts: np.asarray(model.encode(texts, normalize_embeddings=True, show_progress_bar=False))
