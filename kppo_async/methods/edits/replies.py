"""Reads edits out of the optimizer's replies."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from kppo_async.knowledge.compare import holds_any
from kppo_async.knowledge.edits import Edit, Move, Put, Remove
from kppo_async.knowledge.tree import Node, Origin
from kppo_async.knowledge.words import content_words, spaced
from kppo_async.methods.lineage import likeliest_source
from kppo_async.methods.pastes import pastes_of
from kppo_async.scoring.claims import sentences
from kppo_async.scoring.example import Example
from kppo_async.scoring.kind import Lesson
from kppo_async.scoring.quantities import quantities_in
from kppo_async.scoring.replies import Block, blocks

MAX_NOTE_CHARS = 1000
MAX_EDITS = 50  # of each kind, in one reply
_TOPIC_DEPTH = 3
_ECHO = "an echo of the template"
_ENOUGH_SHARED, _MOST_INVENTED = 2, 4  # words of a sentence that are in its question, and that are not
_CONSTANTS = {0, 1, 2, 100}  # a general formula has these too
_ATTRIBUTE = re.compile(r"""\b(topic|replaces|notes?)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s/]+))""")
_EARLY_BRACKET = re.compile(r'(?<=<modification)> ?(?=(?:topic|replaces)="[^"<>]{0,200}">)')
_UNCLOSED = re.compile(r"modification\b[^>]*>[^\n]+\.\s*")  # a whole sentence that ends the reply
_MARKER = re.compile(r"^(?:(?:[-*+#>]+|\d{1,3}[.)]|\[\d{1,6}\]|Sentence:|Rule:)\s+)+")


def _stems(text: str) -> set[str]:
    return {word.removesuffix("s") for word in content_words(text)}


def one_line(text: str) -> str:
    return _MARKER.sub("", " ".join(text[: 4 * MAX_NOTE_CHARS].split()))


def statements(reply: str) -> Iterator[Block]:
    """The new notes, in the tags that were asked for or in those that a small optimizer takes up instead."""
    reply = _EARLY_BRACKET.sub(" ", reply)
    reply += "</modification>" * bool(_UNCLOSED.fullmatch(reply.rpartition("<")[2]))
    for tag in ("modification", "note"):
        if next(blocks(reply, tag), None):
            return blocks(reply, tag)
    lines = (line for block in blocks(reply, "notes") for line in block.text.splitlines())
    return (Block(line) for line in lines if line.strip() and not line.lstrip().startswith(("#", "<")))


def _quotes_its_case(note: str, row: Example) -> bool:
    """A small model gives such a note's result as its answer to other questions."""
    said, asked = ({each.value for each in quantities_in(text)} for text in (note, row.question))
    results = {each.value for each in quantities_in(row.answer_text)} - asked - _CONSTANTS
    return bool(said & results and said & asked - _CONSTANTS)


class Reading(NamedTuple):
    edits: list[Edit]
    refused: list[tuple[str, str]]
    """The reason for each part of the reply that was left out, and that part."""


def read_edits(
    reply: str,
    notes: Sequence[Node],
    failures: Sequence[Example],
    step: int,
    lesson: Lesson,
    is_echo: Callable[[str], bool],
) -> Reading:
    """`notes` are the notes that the optimizer saw, numbered from 1."""
    pastes = pastes_of(failures)

    def read(attributes: str) -> tuple[tuple[str, ...], tuple[Node, ...]]:
        values = {name: "".join(value) for name, *value in _ATTRIBUTE.findall(attributes)}
        topic = values.pop("topic", "")
        path = (
            []
            if topic == lesson.topic or holds_any(topic, pastes)
            else list(filter(None, map(one_line, topic.split(" > "))))
        )
        numbers = map(int, re.findall(r"\d{1,6}", " ".join(values.values())))
        return tuple(path[:_TOPIC_DEPTH]), tuple(notes[n - 1] for n in numbers if 0 < n <= len(notes))

    def fault(text: str) -> str | None:
        if is_echo(text):
            return _ECHO
        if len(text) > MAX_NOTE_CHARS:
            return f"a note of over {MAX_NOTE_CHARS:,} characters"
        if not content_words(text):
            return "an empty note"
        if lesson.needs_answer and not any(spaced(row.answer_text) in spaced(text) for row in failures):
            return "a note that names no expected answer"
        if lesson.is_general and any(_quotes_its_case(text, row) for row in failures):
            return "a note that works out its own row"
        return "a pasted question" if holds_any(text, pastes) else None

    found = Reading([], [])
    for block in islice(statements(reply), MAX_EDITS):
        if reason := fault(text := one_line(block.text)):
            found.refused.append((reason, block.text))
            continue
        topic, named = read(block.attributes)
        # A small optimizer also numbers a new note as if it replaced one.
        subject = _stems(text) - _stems(lesson.sample)
        replaces = tuple(note.id for note in named if _stems(note.text) & subject)
        found.edits.append(Put(text, topic, replaces, Origin(step, likeliest_source(text, failures).text)))
    if any(reason == _ECHO for reason, _ in found.refused):  # its removals may be the template's too
        return found
    for tag in ("remove", "move"):
        for block in islice(blocks(reply, tag), MAX_EDITS):
            topic, named = read(block.attributes)
            if not named:
                found.refused.append(("an edit of no known note", f"<{tag}{block.attributes}>"))
            elif tag == "remove" or topic:
                ids = tuple(note.id for note in named)
                found.edits.append(Remove(ids) if tag == "remove" else Move(ids, topic))
    if not any(found) and "<modification" not in reply:  # no tags: each line may be a note by itself
        for line in reply.splitlines()[:MAX_EDITS]:
            bare = (read_sentence(line, row, step) for row in failures)
            found.edits.extend(islice((edit for edit in bare if edit and not fault(edit.text)), 1))
    return found


def first_sentence(reply: str) -> str:
    text = one_line(next(iter(sentences(reply)), ""))
    return text[1:-1] if text[:1] == text[-1:] == '"' and text.count('"') == 2 else text


def read_sentence(reply: str, failure: Example, step: int) -> Put | None:
    """The reply's first sentence, if it ties the row's answer to its question and invents little."""
    text = first_sentence(reply)
    answer = spaced(failure.answer_text).removeprefix(" the ").strip()
    if f" {answer} " not in spaced(text) or text.endswith("?"):
        return None
    said = _stems(text) - _stems(failure.answer_text)
    asked = _stems(failure.question[:2000]) - _stems(failure.answer_text)
    if len(said & asked) < max(1, min(_ENOUGH_SHARED, 0.6 * len(asked))):
        return None
    if "question" in said - asked:  # it talks about the question, and states no fact
        return None
    if len(said - asked - _stems(failure.explanation[:2000])) > _MOST_INVENTED:
        return None
    text += "." * text[-1].isalnum()
    if len(text) > MAX_NOTE_CHARS or holds_any(text, pastes_of([failure])):
        return None
    return Put(text, origin=Origin(step, failure.text))
