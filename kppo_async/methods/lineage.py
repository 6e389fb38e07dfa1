"""Traces a prompt's notes and lines back through its ancestors."""

from collections.abc import Iterator, Mapping, Sequence
from copy import replace
from functools import partial
from itertools import pairwise

from kppo_async.data.task import Passage
from kppo_async.engine.candidate import Candidate
from kppo_async.knowledge.compare import likeness
from kppo_async.knowledge.notes import Notes
from kppo_async.knowledge.program import Program
from kppo_async.knowledge.tree import Node, Origin, note_id
from kppo_async.knowledge.words import content_words
from kppo_async.result import Change, Note, Source
from kppo_async.scoring.example import Example

_SAME_NOTE = 0.6
RESTS_ON = 0.5


def likeliest_source(note: str, failures: Sequence[Example]) -> Example:
    return max(failures, key=lambda row: likeness(note, f"{row.question[:2000]} {row.answer_text[:2000]}"))


def changes(candidate: Candidate) -> list[Change]:
    def only_in(one: Candidate, other: Candidate) -> list[str]:
        known = set(other.program.prompt.splitlines())
        return [line for line in one.program.prompt.splitlines() if line.strip() and line not in known]

    return [
        Change(child.step, only_in(child, parent), only_in(parent, child))
        for parent, child in pairwise(candidate.ancestry())
    ]


def traced(candidate: Candidate) -> Program:
    """Its program, in which the notes that an optimizer wrote as free text have their ids and origins too."""
    notes = candidate.program.notes
    if all(note.id for note in notes.tree.notes()):
        return candidate.program
    known, taken = _identities(candidate), set[str]()

    def named(node: Node) -> Node:
        note = known[node.text]
        while note.id in taken:  # a text that stands twice, or a note that was split in two
            note = replace(note, id=note_id(note.id, note.origin))
        taken.add(note.id)
        return note

    return replace(candidate.program, notes=Notes.of(notes.tree.with_notes(named), notes.text))


def _identities(candidate: Candidate) -> dict[str, Node]:
    """A rewrite rewords freely, so a new line that resembles a vanished one is taken to be the same note."""
    ancestry = list(candidate.ancestry())
    known = {note.text: note for note in ancestry[0].program.notes.tree.notes() if note.id}
    for each in ancestry:
        texts = [note.text for note in each.program.notes.tree.notes()]
        before, vanished, known = known, sorted(known.keys() - texts), {}
        for text in texts:
            old = text if text in before else max(vanished, key=partial(likeness, text), default="")
            if old == text or (old and likeness(old, text) >= _SAME_NOTE):
                known[text] = replace(before[old], text=text)
            else:
                origin = Origin(
                    each.step, likeliest_source(text, each.failures).text if each.failures else ""
                )
                known[text] = Node(text, origin=origin, id=note_id(text, origin))
    return known


def share_in(passage: Passage, note: str, row: str = "") -> float:
    """Of the note's words. What its row says needs no document."""
    said = content_words(note) - content_words(row)
    return len(said & content_words(passage.with_heading)) / (len(said) or 1)


def cited(program: Program, passages: Mapping[str, Sequence[Passage]]) -> Program:
    """Of the passages shown with its row, a note cites the one that has the most of its words."""

    def citing(note: Node) -> Node:
        if not ((origin := note.origin) and origin.step and origin.by == "optimizer"):
            return note
        shown = passages.get(origin.row, ())
        shares = [share_in(each, note.text, origin.row) for each in shown]
        if max(shares, default=0) < RESTS_ON:
            return note
        return replace(note, origin=replace(origin, cites=shown[shares.index(max(shares))].place))

    notes = program.notes
    return (
        replace(program, notes=Notes.of(notes.tree.with_notes(citing), notes.text)) if passages else program
    )


def notes_of(program: Program, train: Sequence[Example]) -> list[Note]:
    found = [(topic, note, note.origin or Origin(0, "")) for topic, note in _with_topics(program.notes.tree)]
    wanted = {origin.row for _, _, origin in found}
    sources = {
        row.text: Source(index, row.text, row.answer_text)
        for index, row in enumerate(train)
        if row.text in wanted
    }
    return [
        *(Note([], text, 0, None, by="person", is_pinned=True) for text in program.pinned),
        *(
            Note(topic, note.text, origin.step, sources.get(origin.row), note.id, origin.by, origin.cites)
            for topic, note, origin in found
        ),
    ]


def _with_topics(parent: Node, topic: Sequence[str] = ()) -> Iterator[tuple[list[str], Node]]:
    for node in parent.children:
        if node.children:
            yield from _with_topics(node, [*topic, node.text])
        else:
            yield list(topic), node
