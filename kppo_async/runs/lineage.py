"""Traces a prompt's notes and lines back through its ancestors."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from ..knowledge.compare import likeness
from ..knowledge.tree import Node, Origin
from ..methods.candidate import Candidate
from ..methods.edit_replies import likeliest_source
from ..result import Change, Note, Source
from ..tasks.task import Example

_SAME_NOTE = 0.6


def changes(candidate: Candidate) -> list[Change]:
    def only_in(text: str, other: str) -> list[str]:
        known = set(other.splitlines())
        return [line for line in text.splitlines() if line.strip() and line not in known]

    return [
        Change(child.step, only_in(child.text, parent.text), only_in(parent.text, child.text))
        for parent, child in pairwise(candidate.ancestry())
    ]


def notes(candidate: Candidate, train: Sequence[Example]) -> list[Note]:
    origins = _traced(candidate) if any(not note.origin for note in candidate.tree.notes()) else {}
    found = [
        (topic, note.text, note.origin or origins[note.text]) for topic, note in _with_topics(candidate.tree)
    ]
    wanted = {origin.row for _, _, origin in found}
    sources = {
        row.text: Source(index, row.text, row.answer_text)
        for index, row in enumerate(train)
        if row.text in wanted
    }
    return [Note(topic, text, origin.step, sources.get(origin.row)) for topic, text, origin in found]


def _with_topics(parent: Node, topic: Sequence[str] = ()) -> Iterator[tuple[list[str], Node]]:
    for node in parent.children:
        if node.children:
            yield from _with_topics(node, [*topic, node.text])
        else:
            yield list(topic), node


def _traced(candidate: Candidate) -> dict[str, Origin]:
    """A rewrite rewords freely, so a new line that resembles a vanished one is taken to be the same note."""
    origins: dict[str, Origin] = {}
    for each in candidate.ancestry():
        texts = each.note_texts
        vanished = sorted(origins.keys() - texts)
        traced = {}
        for text in texts:
            old = (
                text if text in origins else max(vanished, key=lambda gone: likeness(gone, text), default="")
            )
            if old == text or (old and likeness(old, text) >= _SAME_NOTE):
                traced[text] = origins[old]
            else:
                traced[text] = Origin(
                    each.step, likeliest_source(text, each.failures).text if each.failures else ""
                )
        origins = traced
    return origins
