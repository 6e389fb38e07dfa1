"""Changes to a note tree. An edit names notes by their text, so it also applies to a newer tree."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from .tree import Node, Origin
from .violations import branching_factor
from .words import content_words

OTHER_TOPIC = "Other facts"
_SAME_ROW_OVERLAP = 0.5


class Put(NamedTuple):
    """Adds a note. With `replaces` it corrects one note, or merges several, in the first one's place."""

    text: str
    topic: tuple[str, ...] = ()
    replaces: tuple[str, ...] = ()
    origin: Origin | None = None


class Remove(NamedTuple):
    notes: tuple[str, ...]


class Move(NamedTuple):
    notes: tuple[str, ...]
    topic: tuple[str, ...]


Edit = Put | Remove | Move


def apply_edits(root: Node, edits: Iterable[Edit]) -> Node:
    for edit in edits:
        if isinstance(edit, Put):
            root = _put(root, edit)
        else:
            leaving = [note for note in root.notes() if note.text in edit.notes]
            root = _swap(root, dict.fromkeys(edit.notes))
            if isinstance(edit, Move):
                for note in leaving:
                    root = _append(root, edit.topic, note)
    return root


def _put(root: Node, edit: Put) -> Node:
    new, said = Node(edit.text, origin=edit.origin), content_words(edit.text)
    outdated = []
    for note in root.notes():
        known = content_words(note.text)
        if note.text in edit.replaces:
            outdated.append(note.text)
        elif said <= known and not edit.replaces:
            return root
        elif _restates(new, said, note, known):
            outdated.append(note.text)
    if not outdated:
        return _append(root, edit.topic, new)
    return _swap(root, {**dict.fromkeys(outdated), outdated[0]: new})


def _restates(new: Node, said: frozenset[str], old: Node, known: frozenset[str]) -> bool:
    """Likeness alone is not enough: two facts of one kind differ in a word or two."""
    if known == said or (known < said and len(said) <= len(known) + 2 and len(known) > 2):
        return True
    same_row = new.origin and old.origin and new.origin.row == old.origin.row
    is_later = new.origin and old.origin and new.origin.step > old.origin.step
    return bool(same_row and is_later) and len(said & known) >= _SAME_ROW_OVERLAP * len(said | known)


def _swap(parent: Node, replacements: Mapping[str, Node | None]) -> Node:
    """Replaces or drops notes, and drops the topics that this leaves empty."""
    children = []
    for child in parent.children:
        if not child.children:
            if kept := replacements.get(child.text, child):
                children.append(kept)
        elif (topic := _swap(child, replacements)).children:
            children.append(topic)
    return parent._replace(children=tuple(children))


def _append(parent: Node, topic: tuple[str, ...], note: Node) -> Node:
    """Adds as late in the text as the topic allows, which keeps the longest cached prefix."""
    children = parent.children
    if not topic and not any(child.is_heading for child in children):
        return parent._replace(children=(*children, note))
    name = topic[0] if topic else OTHER_TOPIC  # in Markdown, a note after a heading belongs to it
    for index, child in enumerate(children):
        if child.children and child.text.casefold() == name.casefold():
            grown = _append(child, topic[1:], note)
            return parent._replace(children=(*children[:index], grown, *children[index + 1 :]))
    return parent._replace(children=(*children, _append(Node(name, is_heading=True), topic[1:], note)))


def regroup(topic: Node, max_children: int, max_imbalance: float) -> Node:
    """Splits each overloaded topic into parts until both checks pass. No note is lost."""
    if not topic.children:
        return topic
    children = tuple(regroup(child, max_children, max_imbalance) for child in topic.children)
    topic = topic._replace(children=children)
    # A branching factor is at least 1, so a topic of this size passes both checks.
    size = max(2, min(max_children, int(max_imbalance)))
    while len(children) > size and (
        len(children) > max_children or len(children) / branching_factor(topic) > max_imbalance
    ):
        children = tuple(
            Node(f"{topic.text or 'Facts'}, part {start // size + 1}", children[start : start + size], True)
            for start in range(0, len(children), size)
        )
        topic = topic._replace(children=children)
    return topic
