"""`program.json`: a Program on disk."""

from pathlib import Path
from typing import Any, Literal, Self

import msgspec

from kppo_async.errors import RunFolderError
from kppo_async.knowledge.notes import Notes
from kppo_async.knowledge.program import Program
from kppo_async.knowledge.recall import Index, Postings, Recall, Worked
from kppo_async.knowledge.tree import Node
from kppo_async.scoring.kind import Kind
from kppo_async.scoring.registry import dump_kind, load_kind

FILE = "program.json"
FORMAT = 1
_FEW_ROWS = 1000


class SavedRecall(msgspec.Struct, frozen=True):
    system: str
    tokens: int
    index: Literal["embeddings", "words"]
    notes: dict[str, list[str]]
    rows: list[Worked]
    vectors: bytes = b""
    """The rows' embeddings, as 16-bit floats."""
    has_labels: bool = False
    postings: Postings | None = None
    """Left out for so few rows that they are indexed in a moment."""
    cites: dict[str, str] = msgspec.field(default_factory=dict)

    @classmethod
    def of(cls, recall: Recall) -> Self:
        vectors = getattr(recall.index, "vectors", None)
        notes = {row: list(each) for row, each in recall.notes.items()}
        index: Literal["embeddings", "words"] = "words" if vectors is None else "embeddings"
        packed = b"" if vectors is None else vectors.astype("<f2").tobytes()
        postings = recall.index.postings if len(recall.rows) > _FEW_ROWS else None
        rows, cites = list(recall.rows), dict(recall.cites)
        return cls(
            recall.system, recall.tokens, index, notes, rows, packed, recall.has_labels, postings, cites
        )

    def recall(self) -> Recall:
        import numpy as np  # only a program with recall pays for these imports

        from kppo_async.data.indexes import EmbeddingIndex, WordIndex

        if self.postings and self.postings.size != len(self.rows):
            raise RunFolderError(f"The rows in {FILE} have been edited, and no longer match their index.")
        words = WordIndex(self.postings) if self.postings else WordIndex.of([row.user for row in self.rows])
        index: Index = words
        if self.index == "embeddings":
            vectors = np.frombuffer(self.vectors, "<f2").reshape(len(self.rows), -1).astype(np.float32)
            index = EmbeddingIndex(vectors, words, [row.assistant for row in self.rows] * self.has_labels)
        return Recall(self.system, self.rows, index, self.tokens, self.notes, self.has_labels, self.cites)


class SavedProgram(msgspec.Struct, frozen=True):
    format: int
    kind: dict[str, Any]
    preamble: str
    instruction: str | None
    inputs: tuple[str, ...]
    template: str | None
    max_tokens: int
    seed: int
    notes_text: str
    notes: Node
    examples: tuple[Worked, ...]
    recall: SavedRecall | None = None
    pinned: tuple[str, ...] = ()

    @classmethod
    def of(cls, program: Program) -> Self:
        assert isinstance(program.kind, Kind)
        plain = {name: getattr(program, name) for name in _PLAIN_FIELDS}
        plain["recall"] = program.recall and SavedRecall.of(program.recall)
        notes = program.notes
        return cls(
            format=FORMAT, kind=dump_kind(program.kind), notes_text=notes.text, notes=notes.tree, **plain
        )

    def program(self, *, recall: bool = True) -> Program:
        plain = {name: getattr(self, name) for name in _PLAIN_FIELDS}
        plain["recall"] = self.recall.recall() if recall and self.recall else None
        return Program(kind=load_kind(self.kind), notes=Notes.of(self.notes, self.notes_text), **plain)


_PLAIN_FIELDS = ("preamble", "instruction", "inputs", "template", "max_tokens", "seed", "examples", "pinned")


def to_json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=1)


def read_json[T](path: Path, kind: type[T], newest: int) -> T:
    """One of a run folder's files, each of which states its format."""
    try:
        fields = msgspec.json.decode(path.read_bytes(), type=dict)
        if isinstance(fields.get("format"), int) and fields["format"] > newest:
            raise RunFolderError(f"{path} was written by a newer kppo-async. Upgrade to open it.")
        return msgspec.convert(fields, kind)
    except (OSError, msgspec.DecodeError) as error:
        raise RunFolderError(f"Cannot read {path}: {error}.") from None
