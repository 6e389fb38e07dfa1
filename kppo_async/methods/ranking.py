"""The paper's ranking (equations 4 and 5) and learning gain (equation 2), also on partial results."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from ..engine.evaluator import Prompt
from ..tasks.task import Example

FULL_MARKS = 1_000_000  # whole numbers, so that fractional scores add up and tie exactly
Marks = Sequence[int | None]
"""A prompt's score on each row of the window; None where it is not known yet."""


class Standing(NamedTuple):
    """Sorts best first."""

    loss: int
    """−Δs."""
    divergence: int
    order: int


def marks(prompt: Prompt, rows: Sequence[Example]) -> list[int | None]:
    return [round(known.score * FULL_MARKS) if known else None for known in map(prompt.outcomes.get, rows)]


def standing(child: Marks, parent: Marks, order: int, *, best_case: bool = True) -> Standing:
    """Exact once all is known. Until then, the best or the worst that the candidate can end with."""
    for_child, for_parent = (FULL_MARKS, 0) if best_case else (0, FULL_MARKS)
    gain = divergence = 0
    for new, old in zip(child, parent, strict=True):
        if change := (for_child if new is None else new) - (for_parent if old is None else old):
            gain += change
            divergence += 1
    return Standing(-gain, divergence, order)


def learning_gain(updates: Sequence[tuple[float, float]]) -> float:
    """Each update holds the accuracy on its own batch, before and after."""
    return fmean(after - before for before, after in updates)
