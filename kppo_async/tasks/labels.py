"""Tells classification from short answers, and finds the label set."""

import re
from collections import Counter
from collections.abc import Sequence

from ..errors import DataError
from .task import Example, Kind

MAX_INFERRED_LABELS = 200
MAX_LABELS = 1000
MAX_INFERRED_LENGTH = 80
MIN_QUESTIONS_PER_LABEL = 3
MAX_SHARE_USED_ONCE = 0.1


def kind_and_labels(rows: Sequence[Example], kind: Kind | None, name: str) -> tuple[Kind, tuple[str, ...]]:
    if kind not in (None, "label"):
        return kind, ()
    rows = [row for row in rows if not row.choices]
    spellings = Counter(answer for row in rows for answer in (row.answer, *row.also))
    labels: dict[str, str] = {}
    for spelling, _ in spellings.most_common():
        labels.setdefault(spelling.casefold(), spelling)
    if kind is None and not (2 <= len(labels) <= MAX_INFERRED_LABELS and _look_like_labels(rows)):
        return "short", ()
    if not 2 <= len(labels) <= MAX_LABELS:
        raise DataError(
            f"{name} has {len(labels):,} different answers in rows without choices, and a label task needs "
            f"2 to {MAX_LABELS:,}; use another kind"
        )
    return "label", tuple(labels[key] for key in sorted(labels))


def lacks_its_choices(rows: Sequence[Example]) -> bool:
    """Every answer is a letter, yet no row has choices, in columns or inside its question."""
    return all(not row.choices and re.fullmatch("[A-Ea-e]", row.answer) for row in rows) and not any(
        re.search(r"\b[Bb][.):]", row.question) for row in rows
    )


def _look_like_labels(rows: Sequence[Example]) -> bool:
    """Short answers that repeat across questions, so often that a new row is unlikely to bring a new one."""
    uses = Counter({row.question: row.answer.casefold() for row in rows}.values())
    return (
        not any(row.also for row in rows)
        and max(map(len, uses)) <= MAX_INFERRED_LENGTH
        and uses.total() >= MIN_QUESTIONS_PER_LABEL * len(uses)
        and sum(count == 1 for count in uses.values()) <= MAX_SHARE_USED_ONCE * uses.total()
    )
