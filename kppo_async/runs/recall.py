"""Builds a run's recall from its training rows, and the control that uses no model at all."""

import os
from collections.abc import Iterator, Sequence
from copy import replace
from dataclasses import dataclass
from importlib.util import find_spec

from kppo_async.data.splits import group, question_key, sample
from kppo_async.data.task import Task
from kppo_async.errors import DataError, StorageError
from kppo_async.events import Indexing, Listener, Notice
from kppo_async.knowledge.notes import Notes
from kppo_async.knowledge.program import Program
from kppo_async.knowledge.recall import Index, Recall, Worked
from kppo_async.knowledge.tree import Node
from kppo_async.runs.breakdown import score_of_copying
from kppo_async.scoring.example import Example
from kppo_async.settings import Settings

MAX_ROWS = 100_000
MAX_EMBEDDED = 20_000
"""Embedding more would take over a minute on a CPU, so it has to be asked for."""
_WORDS_MUST_LEAD = 0.05  # embeddings are usually better, and validation rows are few


@dataclass(frozen=True)
class Neighbours:
    rows: Sequence[Example]
    recall: Recall

    def nearest(self, row: Example) -> Example:
        return self.rows[next(iter(self.recall.near(row.text)), 0)]

    def copied_score(self, task: Task, rows: Sequence[Example]) -> float | None:
        """The score of giving each row the answer of its nearest training row."""
        return score_of_copying(task, rows, list(map(self.nearest, rows)))


def find_neighbours(task: Task, settings: Settings, tell: Listener) -> Neighbours:
    """It blocks. Of the indexes to be had, it takes the one whose nearest rows answer validation best."""
    rows = [repeats[0] for repeats in group(task.train, question_key).values()]
    if len(rows) > MAX_ROWS:
        rows = sample(rows, MAX_ROWS, settings.seed, "recall", task.name)
    worked = [Worked(row.text, row.answer_text) for row in rows]
    has_labels = task.kind.has_classes and not any(row.choices for row in rows)
    found = []
    for index in _indexes(worked, has_labels, settings, tell):
        index.prepare(row.text for row in (*task.validation, *task.test))
        found.append(Neighbours(rows, Recall("", worked, index, settings.recall_tokens, {}, has_labels)))

    def merit(each: Neighbours) -> float:
        return (each.copied_score(task, task.validation) or 0) + _WORDS_MUST_LEAD * (each is found[0])

    return max(found, key=merit)


def _indexes(rows: Sequence[Worked], has_labels: bool, settings: Settings, tell: Listener) -> Iterator[Index]:
    from kppo_async.data.embeddings import embed
    from kppo_async.data.indexes import EmbeddingIndex, WordIndex

    def progress(what: str, done: int, total: int) -> None:
        tell(Indexing(what, done, total))

    texts, labels = [row.user for row in rows], [row.assistant for row in rows] * has_labels
    words = WordIndex.of(texts, progress)
    way = os.environ.get("KPPO_RECALL_BY", "auto") if settings.recall_by == "auto" else settings.recall_by
    if way == "embeddings":
        yield EmbeddingIndex(embed(texts, progress), words, labels)
        return
    if (
        way == "auto"
        and settings.recall
        and len(texts) <= MAX_EMBEDDED
        and find_spec("sentence_transformers")
    ):
        try:
            yield EmbeddingIndex(embed(texts, progress), words, labels)
        except (DataError, StorageError) as error:  # a machine may have no way to the Hub
            tell(Notice(f"Recall goes by words, not embeddings: {error}"))
    yield words


def with_nearest_rows(first: Program, neighbours: Neighbours) -> Program:
    recalling = replace(first, recall=replace(neighbours.recall, system=first.prompt))
    is_update = any(note.id for note in first.notes.tree.notes())
    return with_nearest_notes(recalling, first) if is_update or first.examples else recalling


def with_nearest_notes(recalling: Program, learned: Program) -> Program:
    """A note is recalled with the training row that brought it. One without goes with every question."""
    assert recalling.recall
    indexed = {row.user for row in recalling.recall.rows}
    notes: dict[str, list[str]] = {}
    cites: dict[str, str] = {}

    def unless_recalled(note: Node) -> Node | None:
        if note.origin and note.origin.is_quoted_row:  # recall has nearer rows
            return None
        if not (note.origin and note.origin.row in indexed):
            return note
        notes.setdefault(note.origin.row, []).append(note.text)
        if note.origin.cites:
            cites[note.text] = note.origin.cites
        return None

    shared = replace(learned, notes=Notes.of(learned.notes.tree.with_notes(unless_recalled)), examples=())
    return replace(
        recalling, recall=replace(recalling.recall, system=shared.prompt, notes=notes, cites=cites)
    )
