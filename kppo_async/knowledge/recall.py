"""Puts in front of a question only the knowledge that is nearest to it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import NamedTuple, Protocol

from msgspec import Struct

from kppo_async.knowledge.words import spaced

_MOST_ROWS, _MOST_NOTES = 5, 3
_ROWS_WITH_NOTES = 12
_VOTERS = 3  # rows of each label
_NEAREST_VOTES_MORE = 0.2
_BYTES_A_TOKEN = 4
_NOTES, _CASES = "Notes:\n", "Similar cases that are solved, the most similar first:"
_NEW_CASE = "Now answer this new case.\nCase: "


class Worked(NamedTuple):
    """A question and its right answer."""

    user: str
    assistant: str


class Postings(Struct, frozen=True):
    """An index of words as it is stored: for each term, the rows that have it and what it weighs in each."""

    size: int
    terms: str
    """One on each line."""
    starts: bytes
    rows: bytes
    weights: bytes


class Index(Protocol):
    """Finds the rows that are nearest to a text."""

    name: str
    postings: Postings

    def nearest(self, text: str) -> Mapping[int, float]:
        """Positions among the rows, nearest first, each with its likeness to the text."""

    def prepare(self, texts: Iterable[str]) -> None:
        """Looks the texts up together, so that `nearest` then answers for them at once."""


@dataclass(frozen=True, eq=False)
class Recall:
    system: str
    """What all questions share. It stays the same byte for byte, so that it is cached."""
    rows: Sequence[Worked]
    """Training rows only."""
    index: Index
    tokens: int
    """The most that it adds to a question, at four bytes a token."""
    notes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By the question of the row that brought them."""
    has_labels: bool = False
    """Then the nearest rows vote on the label, and the rows of the likeliest one are shown first."""
    cites: Mapping[str, str] = field(default_factory=dict)
    """By a note's text, the file and heading that it rests on."""

    def near(self, question: str, *, is_scored: bool = False) -> list[int]:
        """Positions among the rows. A row that is being scored never recalls its own answer."""
        found = self.index.nearest(question)
        if is_scored:
            own = _identity(question)
            found = {at: likeness for at, likeness in found.items() if _identity(self.rows[at].user) != own}
        return self._by_vote(found) if self.has_labels and found else list(found)

    @cached_property
    def _rows_of_label(self) -> Counter[str]:
        return Counter(row.assistant for row in self.rows)

    def _by_vote(self, found: Mapping[int, float]) -> list[int]:
        """The likeliest label's nearest rows, and then the nearest row of each other label."""
        by_label: dict[str, list[int]] = {}
        for at in found:
            by_label.setdefault(self.rows[at].assistant, []).append(at)
        too_far = [min(found.values())] * _VOTERS

        def vote(label: str) -> float:
            votes = [*(found[at] for at in by_label[label]), *too_far]
            return fmean(votes[: min(_VOTERS, self._rows_of_label[label])]) + _NEAREST_VOTES_MORE * votes[0]

        first, *others = sorted(by_label, key=vote, reverse=True)
        return list(
            dict.fromkeys([*by_label[first][:_VOTERS], *(by_label[each][0] for each in others), *found])
        )

    def above(self, question: str, *, is_scored: bool = False) -> str:
        """The text that goes before the question."""
        near = [self.rows[at] for at in self.near(question, is_scored=is_scored)[:_ROWS_WITH_NOTES]]
        notes = [f"* {note}" for row in near for note in self.notes.get(row.user, ())][:_MOST_NOTES]
        cases = [f"Case: {row.user}\nAnswer: {row.assistant}" for row in near[:_MOST_ROWS]]
        room = self.tokens * _BYTES_A_TOKEN - _size((_NOTES, _CASES, _NEW_CASE))
        cases = _fitting(cases, room - min(_size(notes), room // 2))
        notes = _fitting(notes, room - _size(cases))
        parts = [
            *[_NOTES + "\n".join(notes)] * bool(notes),
            *[_CASES, *cases] * bool(cases),
        ]
        return "\n\n".join([*parts, _NEW_CASE]) if parts else ""


def _identity(question: str) -> list[str]:
    """The same for a repeat, whatever the order of its lettered choices."""
    return sorted(spaced(line[3:] if line[1:3] == ". " else line) for line in question.splitlines())


def _size(texts: Iterable[str]) -> int:
    """With the empty line after each."""
    return sum(len(text.encode()) + 2 for text in texts)


def _fitting(texts: Sequence[str], room: int) -> list[str]:
    """Whole texts only, as a row that is cut short can teach the wrong thing."""
    kept: list[str] = []
    for text in texts:
        if _size([*kept, text]) <= room:
            kept.append(text)
    return kept
