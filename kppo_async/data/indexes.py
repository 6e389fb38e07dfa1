"""The two ways to find the training rows nearest to a question: by words, or by embeddings as well."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import batched, pairwise
from typing import Any, Self

import numpy as np

from kppo_async.data.embeddings import Vectors, embed, load_encoder
from kppo_async.events import Counting
from kppo_async.knowledge.recall import Postings
from kppo_async.knowledge.words import words

_READ_CHARS = 4000
_NEAREST = 48
_WORDS_WEIGHT = 0.3  # of the best match in words, beside a cosine
_ROWS_A_REPORT = 10_000


class _Index(ABC):
    def __init__(self) -> None:
        self._prepared: dict[str, dict[int, float]] = {}

    @abstractmethod
    def _likeness(self, texts: Sequence[str]) -> Iterable[Vectors]:
        """For each text, its likeness to every row."""

    def nearest(self, text: str) -> dict[int, float]:
        return self._prepared[text] if text in self._prepared else _best(next(iter(self._likeness([text]))))

    def prepare(self, texts: Iterable[str]) -> None:
        for chunk in batched((text for text in texts if text not in self._prepared), 256, strict=False):
            self._prepared.update(zip(chunk, map(_best, self._likeness(chunk)), strict=True))


def _best(likeness: Vectors) -> dict[int, float]:
    """On a tie the earlier row leads. A row with nothing in common is never near."""
    least = np.partition(likeness, -_NEAREST)[-_NEAREST] if len(likeness) > _NEAREST else 0
    (near,) = np.nonzero((likeness >= least) & (likeness > 0))
    near = near[np.argsort(-likeness[near], kind="stable")[:_NEAREST]]
    return dict(zip(near.tolist(), likeness[near].tolist(), strict=True))


@cache
def _bm25s() -> Any:
    """Only building an index needs it."""
    import bm25s

    logging.getLogger("bm25s").setLevel(logging.NOTSET)  # it sets DEBUG, which would fill a host's log
    return bm25s


class WordIndex(_Index):
    """BM25. It needs no model, and suits any language."""

    name = "words"

    def __init__(self, postings: Postings) -> None:
        super().__init__()
        self.postings = postings
        self._rows, self._weights = (
            np.frombuffer(postings.rows, "<i4"),
            np.frombuffer(postings.weights, "<f4"),
        )
        spans = pairwise(np.frombuffer(postings.starts, "<i8").tolist())
        self._spans = dict(zip(postings.terms.split("\n"), spans, strict=False))

    @classmethod
    def of(cls, texts: Sequence[str], progress: Counting = lambda *_: None) -> Self:
        terms: list[list[str]] = []
        for chunk in batched(texts, _ROWS_A_REPORT, strict=False):
            terms += map(_terms, chunk)
            if len(texts) > _ROWS_A_REPORT:
                progress("Indexing training rows", len(terms), len(texts))
        bm25 = _bm25s().BM25()
        bm25.index(terms, show_progress=False)
        layout = (("indptr", "<i8"), ("indices", "<i4"), ("data", "<f4"))
        arrays = (bm25.scores[name].astype(kind).tobytes() for name, kind in layout)
        return cls(Postings(len(texts), "\n".join(sorted(bm25.vocab_dict, key=bm25.vocab_dict.get)), *arrays))

    def _likeness(self, texts: Sequence[str]) -> Iterator[Vectors]:
        for text in texts:
            scores = np.zeros(self.postings.size, np.float32)
            for start, end in filter(None, map(self._spans.get, _terms(text))):
                np.add.at(scores, self._rows[start:end], self._weights[start:end])
            yield scores


def _terms(text: str) -> list[str]:
    """Words cut to six letters, which joins their forms. Scripts without spaces also get pairs of signs."""
    stems = [word[:6] if word.isalpha() else word for word in words(text[:_READ_CHARS])] or ["?"]
    return stems + [f"{one} {other}" for one, other in pairwise(stems) if not one.isascii()]


class EmbeddingIndex(_Index):
    """The cosine of sentence embeddings, with shared words counting too. It needs sentence-transformers."""

    name = "embeddings"

    def __init__(self, vectors: Vectors, words: WordIndex, labels: Sequence[str] = ()) -> None:
        """With each row's label, the directions in which the rows of one label differ count for less."""
        super().__init__()
        self.vectors, self._words, self.postings = vectors, words, words.postings
        self._centre = vectors.mean(axis=0)
        self._projection = _whitening(vectors, labels) if labels else None
        self._projected = self._project(vectors)

    def _project(self, vectors: Vectors) -> Vectors:
        if self._projection is None:
            return vectors
        projected = (vectors - self._centre) @ self._projection
        return np.asarray(projected / np.linalg.norm(projected, axis=1, keepdims=True).clip(1e-9))

    def _likeness(self, texts: Sequence[str]) -> Iterator[Vectors]:
        # A task's rows go through the cache on disk. A question asked in production is never stored.
        vectors = (
            embed(texts) if len(texts) > 1 else load_encoder()(list(texts)).astype("<f2").astype(np.float32)
        )
        cosines = self._project(vectors) @ self._projected.T
        for cosine, shared in zip(cosines, self._words._likeness(texts), strict=True):
            yield cosine + _WORDS_WEIGHT * shared / (shared.max() or 1)


def _whitening(vectors: Vectors, labels: Sequence[str]) -> Vectors:
    _, groups, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    sums = np.zeros((len(sizes), vectors.shape[1]), np.float32)
    np.add.at(sums, groups, vectors)
    apart = vectors - (sums / sizes[:, None].astype(np.float32))[groups]
    spreads, directions = np.linalg.eigh(apart.T @ apart / len(apart))
    # Few rows say little about a direction, so each spread is drawn towards the mean of them all.
    return np.asarray(directions / np.sqrt(spreads + spreads.mean() + 1e-6), np.float32)
