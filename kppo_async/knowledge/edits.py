"""Changes to a note tree. An edit names notes by their ids, so it also applies to a newer tree."""

from collections.abc import Iterable, Mapping
from copy import replace
from functools import lru_cache
from itertools import batched
from typing import NamedTuple

from kppo_async.knowledge.compare import likeness
from kppo_async.knowledge.tree import Node, Origin, note_id
from kppo_async.knowledge.violations import branching_factor
from kppo_async.knowledge.words import spaced

DEFAULT_TOPIC = "Facts"
_CONTINUED = " (continued)"
_SAME_ROW_OVERLAP = 0.5
_wording = lru_cache(maxsize=16384)(spaced)  # each edit is compared with every note


class Put(NamedTuple):
    """Adds a note. With `replaces` it corrects one note, or merges several, under the first one's id."""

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
            leaving = [note for note in root.notes() if note.id in edit.notes]
            root = _swap(root, dict.fromkeys(edit.notes))
            if isinstance(edit, Move):
                for note in leaving:
                    root = _append(root, edit.topic, note)
    return root


def _put(root: Node, edit: Put) -> Node:
    """Likeness never drops or replaces a note: "is safe" and "is not safe" are much alike."""
    notes, wording = root.notes(), spaced(edit.text)
    wordings, row = [_wording(note.text) for note in notes], edit.origin and edit.origin.row
    outdated = [
        note.id
        for note in notes
        if note.id in edit.replaces or (note.origin and note.origin.row == row and _corrects(edit, note))
    ]
    if wording in wordings:
        twin = notes[wordings.index(wording)]
        others = [each for each in outdated if each != twin.id and each in edit.replaces]
        return _swap(root, dict.fromkeys(others)) if others else root
    if not outdated:
        return _append(
            root, edit.topic, Node(edit.text, origin=edit.origin, id=note_id(edit.text, edit.origin))
        )
    new = Node(edit.text, origin=edit.origin, id=outdated[0])
    return _swap(root, {**dict.fromkeys(outdated), outdated[0]: new})


def _corrects(new: Put, old: Node) -> bool:
    """Both notes are from one row. It failed in spite of the old one, which the new one restates."""
    if not (new.origin and old.origin and new.origin.step > old.origin.step):
        return False
    return likeness(new.text, old.text) >= _SAME_ROW_OVERLAP


def _swap(parent: Node, replacements: Mapping[str, Node | None]) -> Node:
    """Replaces or drops notes, and drops the topics that this leaves empty."""
    children = []
    for child in parent.children:
        if not child.children:
            if kept := replacements.get(child.id, child):
                children.append(kept)
        elif (topic := _swap(child, replacements)).children:
            children.append(topic)
    return replace(parent, children=tuple(children))


def _append(parent: Node, topic: tuple[str, ...], note: Node) -> Node:
    """Adds as late in the text as the topic allows, which keeps the longest cached prefix."""
    children = parent.children
    if not topic and not any(child.is_heading for child in children):
        return replace(parent, children=(*children, note))
    name = topic[0] if topic else DEFAULT_TOPIC  # in Markdown, a note after a heading belongs to it
    for index in reversed(range(len(children))):
        child = children[index]
        if child.children and _has_topic(child, name):
            grown = _append(child, topic[1:] if _is_named(child, name) else (name, *topic[1:]), note)
            return replace(parent, children=(*children[:index], grown, *children[index + 1 :]))
    return replace(parent, children=(*children, _append(Node(name, is_heading=True), topic[1:], note)))


def _has_topic(topic: Node, name: str) -> bool:
    return _is_named(topic, name) or any(
        _has_topic(child, name) for child in topic.children if child.children
    )


def _is_named(node: Node, name: str) -> bool:
    return bool(node.children) and _base(node.text).casefold() == _base(name).casefold()


def _base(name: str) -> str:
    return name.removesuffix(_CONTINUED)


def regroup(root: Node, max_children: int, max_imbalance: float) -> Node:
    """Continues each overloaded topic under a second heading, until both checks pass. No note is lost."""
    while len(parts := _split(root, max_children, max_imbalance)) > 1:
        root = Node(children=tuple(parts))
    return parts[0]


def _split(topic: Node, max_children: int, max_imbalance: float) -> list[Node]:
    children, size = topic.children, max_children
    if any(child.children for child in children):  # a topic of notes alone is never lopsided
        children = tuple(part for child in children for part in _split(child, max_children, max_imbalance))
        topic = replace(topic, children=children)
        size = min(max_children, int(max_imbalance))  # a branching factor is at least 1
    if len(children) <= size or len(children) <= min(max_children, max_imbalance * branching_factor(topic)):
        return [topic]
    name = topic.text or DEFAULT_TOPIC
    return [
        Node(_base(name) + _CONTINUED if index else name, part, True)
        for index, part in enumerate(batched(children, size, strict=False))
    ]
