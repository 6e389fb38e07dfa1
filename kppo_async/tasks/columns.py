"""Which column holds what."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ..errors import DataError, InputError
from .task import LETTERS

# Each role's own name comes first and wins. Among the others, two in one file are never chosen between.
USUAL_NAMES = {
    "question": ("question", "questions", "input", "text", "prompt", "query", "problem", "sentence", "q"),
    "answer": (
        *("answer", "answers", "label", "output", "target", "response"),
        *("correctanswer", "correct", "answerkey", "expected", "gold", "a"),
    ),
    "choices": ("choices", "options", "endings"),
    "also": ("also", "aliases", "acceptedanswers"),
    "explanation": ("explanation", "rationale", "evidence", "exp"),
}
_CHOICE_SERIES = (
    *([stem + letter for letter in LETTERS.lower()] for stem in ("", "op", "option", "choice", "answer")),
    *(
        [f"{stem}{n}" for n in range(first, first + 26)]
        for stem in ("", "option", "choice")
        for first in (0, 1)
    ),
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Columns:
    """Names the columns that do not have a usual name."""

    question: str | None = None
    answer: str | None = None
    choices: str | Sequence[str] | None = None
    """One column that holds a list, or one column for each choice, in order."""
    also: str | None = None
    """Other accepted answers: one, or a list."""
    explanation: str | None = None
    count_from: Literal[0, 1] | None = None
    """The number of the first choice, where answers are numbers of choices."""

    def __post_init__(self) -> None:
        if self.count_from not in (None, 0, 1):
            raise InputError(f"choices count from 0 or 1, not from {self.count_from!r}")


class Layout(NamedTuple):
    """Positions in a row."""

    question: int
    answer: int
    choices: tuple[int, ...]
    also: int | None
    explanation: int | None

    @property
    def used(self) -> set[int]:
        optional = (position for position in (self.also, self.explanation) if position is not None)
        return {self.question, self.answer, *self.choices, *optional}


def plain(name: str) -> str:
    """A column's name without case, spaces or separators."""
    return re.sub(r"[\s_\-:.\ufeff]+", "", name).casefold()


def header_likeness(cells: Sequence[str], columns: Columns) -> int:
    """How many of the two required columns the cells name."""
    names = {plain(cell) for cell in cells}
    roles = {"question": columns.question, "answer": columns.answer}
    matches = [names.intersection([plain(n)] if n else USUAL_NAMES[role]) for role, n in roles.items()]
    # An "A" by itself is more likely an answer than a column's name.
    return 2 if all(matches) else int(any(len(name) > 1 for found in matches for name in found))


def find_layout(header: Sequence[str], columns: Columns) -> Layout:
    names = [plain(name) for name in header]
    listing = ", ".join(repr(name[:40]) for name in header[:30])

    def position(name: str) -> int:
        if (count := names.count(plain(name))) != 1:
            raise DataError(
                f"{'several columns are' if count else 'no column is'} named {name!r} among {listing}"
            )
        return names.index(plain(name))

    given = {role: getattr(columns, role) for role in ("question", "answer", "also", "explanation")}
    found = {role: position(name) for role, name in given.items() if name}
    choice_names = [columns.choices] if isinstance(columns.choices, str) else columns.choices or ()
    choices = [position(name) for name in choice_names]
    if len({*found.values(), *choices}) < len(found) + len(choices):
        raise DataError("one column is named for two purposes")

    def free() -> set[str]:
        return {name for i, name in enumerate(names) if i not in choices and i not in found.values()}

    choices = choices or [position(name) for name in _choice_series(free())]
    for role, usual in USUAL_NAMES.items():
        if role in found or (role == "choices" and choices):
            continue
        matches = [name for name in usual if name in free()]
        if len(matches) > 1 and matches[0] != role:
            both = " and ".join(map(repr, matches))
            raise DataError(f"{both} could each be the {role} column; name one with --{role}-column")
        if matches:
            found[role] = position(matches[0])
        elif role in ("question", "answer"):
            raise DataError(f"no {role} column among {listing}; name it with --{role}-column")
    if "choices" in found:
        choices = [found["choices"]]
    return Layout(
        found["question"], found["answer"], tuple(choices), found.get("also"), found.get("explanation")
    )


def _choice_series(names: set[str]) -> list[str]:
    """Names such as A to E or option1 to option4, from the first to the first gap."""
    for series in _CHOICE_SERIES:
        length = next((i for i, name in enumerate(series) if name not in names), len(series))
        if length >= 2:
            return series[:length]
    return []
