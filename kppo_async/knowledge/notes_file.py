"""A program's notes as a text that a person can correct, and the way back."""

import re
from copy import replace
from functools import partial

from kppo_async.knowledge.compare import likeness
from kppo_async.knowledge.edits import Put, apply_edits
from kppo_async.knowledge.notes import Notes
from kppo_async.knowledge.program import Program
from kppo_async.knowledge.tree import Node, Origin, note_id, parse, render

_HEADER = (
    "<!-- Correct, add or delete notes here. Begin one with [pinned], and no search will change it. "
    "Your changes take effect in `kppo run DATA --from THIS_FOLDER`. -->"
)
_COMMENT = re.compile(r"^<!--.*-->[ \t]*$", re.MULTILINE)
_PIN = re.compile(r"^\[pin(?:ned)?\]\s*", re.IGNORECASE)
_CORRECTION = 0.4  # the likeness from which a new line is taken to correct one that is gone


def in_use(program: Program) -> Notes:
    """Recall may use notes that lost as a plain prompt."""
    if not (recall := program.recall):
        return program.notes
    tree = program.notes.tree
    known = {note.text for note in tree.notes()}
    more = [
        Put(text, origin=Origin(0, row, cites=recall.cites.get(text, "")))
        for row, texts in recall.notes.items()
        for text in texts
        if text not in known
    ]
    return Notes.of(apply_edits(tree, more)) if more else program.notes


def as_text(program: Program) -> str:
    pinned = Node(children=tuple(Node(f"[pinned] {text}") for text in program.pinned))
    return "\n\n".join(filter(None, (_HEADER, render(pinned), in_use(program).text))) + "\n"


def corrected(program: Program, text: str | None) -> Program:
    """The plain program with the notes of the text, or of its own if there is none. All are of step 0."""
    notes = in_use(program)
    is_edited = text is not None and text.split() != as_text(program).split()
    tree = parse(_COMMENT.sub("", text or "")) if is_edited else notes.tree
    pinned = [_PIN.sub("", note.text) for note in tree.notes() if _PIN.match(note.text)]
    old = {note.text: note for note in notes.tree.notes()}
    gone = sorted(old.keys() - {_PIN.sub("", note.text) for note in tree.notes()})
    taken = set[str]()

    def identified(note: Node) -> Node | None:
        if is_edited and (note.is_heading or _PIN.match(note.text)):
            return None
        nearest = note.text if note.text in old else max(gone, key=partial(likeness, note.text), default="")
        was = old[nearest] if nearest == note.text or likeness(nearest, note.text) >= _CORRECTION else note
        origin = replace(was.origin or Origin(0, ""), step=0)
        if note.text not in old:
            origin = Origin(0, origin.row, "person")
        name = was.id or note_id(note.text, origin)
        while name in taken:
            name = note_id(name, origin)
        taken.add(name)
        return replace(note, origin=origin, id=name)

    return replace(
        program,
        pinned=tuple(filter(None, pinned)) if is_edited else program.pinned,
        notes=Notes.of(tree.with_notes(identified), None if is_edited else notes.text),
        recall=None,
    )
