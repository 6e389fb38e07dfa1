"""What one prompt kept of another, or took from a question."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain

from kppo_async.knowledge.tree import Node
from kppo_async.knowledge.words import content_words, spaced, words

PASTED_WORDS = 8
PASTED_RUN = 20  # a long question counts as pasted well before all of it is


def share_lost(parent: Node, rewrite: str) -> float:
    """The share of the parent's notes that are gone. A note survives rewording, as its rare words do."""
    texts, lines = [note.text for note in parent.notes()], rewrite.splitlines()
    verbatim = {line.lstrip("*- ") for line in lines}
    changed = [said for text in texts if text not in verbatim and (said := content_words(text))]
    if not changed:
        return 0.0
    notes = [said for text in texts if (said := content_words(text))]
    present = set().union(*map(content_words, lines))
    counts = Counter(chain.from_iterable(notes))
    lost = 0
    for said in changed:
        rarest = min(counts[word] for word in said)
        marks = [word in present for word in said if counts[word] == rarest]
        lost += 2 * sum(marks) < len(marks)
    return lost / len(notes)


def pasted_phrases(questions: Sequence[str]) -> list[str]:
    """The phrases, in `spaced` form, that would show a text to be a copy of one of the questions."""
    return [phrase for question in questions for phrase in _phrases(question)]


@lru_cache(maxsize=32)  # each proposal of a step is held against the same few questions
def _phrases(question: str) -> list[str]:
    found = words(question)
    starts = range(0, max(1, len(found) - PASTED_RUN + 1), PASTED_RUN // 4)
    return [
        f" {' '.join(found[start : start + PASTED_RUN])} " for start in starts if len(found) >= PASTED_WORDS
    ]


def holds_any(text: str, phrases: Sequence[str]) -> bool:
    plain = spaced(text) if phrases else ""
    return any(phrase in plain for phrase in phrases)


def likeness(first: str, second: str) -> float:
    one, other = content_words(first), content_words(second)
    return len(one & other) / (len(one | other) or 1)
