"""A prompt as a tree of notes under topics, and its Markdown form."""

import re
from collections.abc import Callable, Iterator
from copy import replace
from dataclasses import dataclass, field
from hashlib import blake2s
from itertools import count
from sys import intern
from typing import Literal

from msgspec import Struct

from kppo_async.knowledge.markdown import MAX_LIST_DEPTH, blocks_of

MAX_CHARS = 500_000

Author = Literal["optimizer", "code", "person"]

_DEEP = re.compile(r"(?:^|\r)[ \t>*+\-\d.)]{10}", re.MULTILINE)  # a level of nesting takes a column or more


class TreeLimitError(ValueError):
    """The text is longer or nests deeper than any real prompt."""


class Origin(Struct, frozen=True):
    step: int
    row: str
    """The text of the training row that brought the note."""
    by: Author = "optimizer"
    cites: str = ""
    """The file and heading that the note rests on."""

    @property
    def is_quoted_row(self) -> bool:
        """The note is its training row, with the answer."""
        return self.by == "code" and not self.step


class Node(Struct, frozen=True):
    """A topic if it has children, else a note. The root has no text."""

    text: str = ""
    children: tuple[Node, ...] = ()
    is_heading: bool = False
    origin: Origin | None = None
    id: str = ""
    """A note keeps its id when it is corrected or moved."""

    def notes(self) -> list[Node]:
        found = [] if self.children or not self.text else [self]
        for child in self.children:
            if child.children:
                found += child.notes()
            elif child.text:
                found.append(child)
        return found

    def with_notes(self, change: Callable[[Node], Node | None]) -> Node:
        """The tree with each note changed, in order. None drops the note, and a topic left empty."""
        changed = (child.with_notes(change) if child.children else change(child) for child in self.children)
        kept = (
            new
            for old, new in zip(self.children, changed, strict=True)
            if new and (new.children or not old.children)
        )
        return replace(self, children=tuple(kept))


def note_id(text: str, origin: Origin | None) -> str:
    """From the note's first wording and its step, so that every prompt of a beam knows it by one id."""
    born = f"{origin.step if origin else 0} {text}"
    return blake2s(born.encode(errors="replace"), digest_size=5).hexdigest()


@dataclass(slots=True)
class _Draft:
    text: str = ""
    level: int = 0  # a heading's
    children: list[_Draft] = field(default_factory=list)

    def freeze(self) -> tuple[Node, ...]:
        # Texts are interned, as a line of rewritten prompts repeats most of them.
        return tuple(
            node
            for child in self.children
            for node in (
                (Node(intern(child.text), child.freeze(), child.level > 0),) if child.text else child.freeze()
            )
        )


def parse(text: str) -> Node:
    if len(text) > MAX_CHARS:
        raise TreeLimitError(f"a prompt may hold {MAX_CHARS:,} characters at most")
    headings = [_Draft()]
    items: list[_Draft] = []
    level = 0
    for token in blocks_of(text):
        if token.level > 2 * MAX_LIST_DEPTH + 1:
            raise TreeLimitError(f"a prompt's lists may nest {MAX_LIST_DEPTH} deep at most")
        if token.type == "heading_open":
            level = 0 if items else int(token.tag[1])
        elif token.type == "heading_close":
            level = 0
        elif token.type == "list_item_open":
            item = _Draft()
            (items or headings)[-1].children.append(item)
            items.append(item)
        elif token.type == "list_item_close":
            items.pop()
        elif token.type in ("inline", "fence", "code_block") and (content := token.content.strip()):
            if token.type == "fence":
                content = f"{token.markup}{token.info}\n{content}\n{token.markup}"
            if items:
                items[-1].text = f"{items[-1].text}\n{content}".lstrip()
                continue
            while level and headings[-1].level >= level:
                headings.pop()
            headings[-1].children.append(draft := _Draft(content, level))
            if level:
                headings.append(draft)
    return Node(children=headings[0].freeze())


def check_nesting(text: str) -> None:
    """Raises what `parse` would, but only parses text that could be past a limit."""
    if len(text) > MAX_CHARS or _DEEP.search(text):
        parse(text)


def render(root: Node, *, numbered: bool = False) -> str:
    """`numbered` marks each note with its place in `root.notes()`, from 1."""
    return "\n".join(_lines(root, 1, "", count(1) if numbered else None)).lstrip("\n")


def _lines(parent: Node, level: int, indent: str, numbers: Iterator[int] | None) -> Iterator[str]:
    for node in parent.children:
        if node.is_heading and node.children and level <= 6:  # Markdown has no seventh heading
            yield f"\n{'#' * level} {node.text}"
            yield from _lines(node, level + 1, "", numbers)
        elif not (numbers or node.children or "\n" in node.text):  # most notes, so it is kept quick
            yield f"{indent}* {node.text}"
        else:
            number = f"[{next(numbers)}] " if numbers and not node.children else ""
            yield f"{indent}* {number}" + node.text.replace("\n", f"\n{indent}  ")
            if node.children:
                yield from _lines(node, level, indent + "  ", numbers)
