"""Reads edits out of the optimizer's replies."""

import re
from collections.abc import Callable, Sequence
from itertools import islice

from ..knowledge.compare import holds_any, likeness, pasted_phrases
from ..knowledge.edits import Edit, Move, Put, Remove
from ..knowledge.tree import Origin
from ..knowledge.words import content_words, spaced
from ..tasks.answers import normalize, sentences
from ..tasks.replies import blocks
from ..tasks.task import Example

MAX_NOTE_CHARS = 1000
MAX_EDITS = 50  # of each kind, in one reply
_TOPIC_DEPTH = 3
_ENOUGH_SHARED, _MOST_INVENTED = 2, 4  # words of a sentence that are in its question, and that are not
_ATTRIBUTE = re.compile(r"""\b(topic|replaces|notes?)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s/]+))""")
_MARKER = re.compile(r"^(?:(?:[-*+#>]+|\d{1,3}[.)]|\[\d{1,6}\]|Sentence:|Rule:)\s+)+")


def likeliest_source(note: str, failures: Sequence[Example]) -> Example:
    return max(failures, key=lambda row: likeness(note, f"{row.question[:2000]} {row.answer_text[:2000]}"))


def _stems(text: str) -> set[str]:
    return {word.removesuffix("s") for word in content_words(text)}


def _one_line(text: str) -> str:
    return _MARKER.sub("", " ".join(text[: MAX_NOTE_CHARS + 1].split()))


def read_edits(
    reply: str, notes: Sequence[str], failures: Sequence[Example], step: int, is_echo: Callable[[str], bool]
) -> list[Edit]:
    """`notes` are the notes that the optimizer saw, numbered from 1."""
    pastes = pasted_phrases([row.question for row in failures])
    if not any(tag in reply for tag in ("<modification", "<remove", "<move", "<gap")):
        bare = (read_sentence(reply, row, step) for row in failures)
        return list(islice((edit for edit in bare if edit and not holds_any(edit.text, pastes)), 1))

    def read(attributes: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
        values = {name: "".join(value) for name, *value in _ATTRIBUTE.findall(attributes)}
        topic = values.pop("topic", "")
        path = (
            []
            if holds_any(topic, pastes)
            else [name for part in topic.split(" > ") if (name := _one_line(part))]
        )
        numbers = map(int, re.findall(r"\d{1,6}", " ".join(values.values())))
        return tuple(path[:_TOPIC_DEPTH]), tuple(notes[n - 1] for n in numbers if 0 < n <= len(notes))

    edits: list[Edit] = []
    has_echo = False
    for block in islice(blocks(reply, "modification"), MAX_EDITS):
        text = _one_line(block.text)
        if is_echo(text):
            has_echo = True
        elif len(block.text) <= MAX_NOTE_CHARS and content_words(text) and not holds_any(text, pastes):
            topic, replaces = read(block.attributes)
            edits.append(Put(text, topic, replaces, Origin(step, likeliest_source(text, failures).text)))
    if has_echo:  # then its removals and moves may be the template's examples too
        return edits
    for block in islice(blocks(reply, "remove"), MAX_EDITS):
        if named := read(block.attributes)[1]:
            edits.append(Remove(named))
    for block in islice(blocks(reply, "move"), MAX_EDITS):
        topic, named = read(block.attributes)
        if topic and named:
            edits.append(Move(named, topic))
    return edits


def read_sentence(reply: str, failure: Example, step: int) -> Put | None:
    """The reply's first sentence, if it ties the row's answer to its question and invents little."""
    text = _one_line(next(iter(sentences(reply)), ""))
    text = text[1:-1] if text[:1] == text[-1:] == '"' else text
    if f" {normalize(failure.answer_text)} " not in spaced(text) or text.endswith("?"):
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
    if len(text) > MAX_NOTE_CHARS or holds_any(text, pasted_phrases([failure.question])):
        return None
    return Put(text, origin=Origin(step, failure.text))
