"""A program in the search, and where it came from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kppo_async.engine.evaluator import Prompt
from kppo_async.knowledge.program import Program
from kppo_async.scoring.example import Example


@dataclass(eq=False, frozen=True, slots=True)
class Candidate:
    prompt: Prompt
    parent: Candidate | None = None
    step: int = 0
    batch: Sequence[Example] = ()
    """The training rows of its step."""
    failures: Sequence[Example] = ()
    """The rows that the optimizer was shown to make it."""
    tried: Candidate | None = None
    """The candidate that stood for it in its step: the same edits, made to an older prompt."""

    @property
    def program(self) -> Program:
        return self.prompt.program

    def overflows_where(self, other: Candidate, rows: Sequence[Example]) -> bool:
        """Whether it is known to be too long for the task model on a row where the other is not."""
        own, theirs = self.prompt.outcomes, other.prompt.outcomes
        return any(
            row in theirs and theirs[row].reply.finish != "overflow"
            for row in rows
            if row in own and own[row].reply.finish == "overflow"
        )

    def ancestry(self) -> list[Candidate]:
        """From the first prompt down to this one."""
        line = [self]
        while parent := line[-1].parent:
            line.append(parent)
        return line[::-1]

    def updates(self) -> list[tuple[Candidate, Candidate]]:
        """Each change in its ancestry as it was judged on its batch: before, and after."""
        judged = (each.tried or each for each in self.ancestry())
        return [(child.parent, child) for child in judged if child.parent and child.batch]


def distinct(candidates: Iterable[Candidate]) -> list[Candidate]:
    """Of those that make the same requests, the first stays."""
    found: dict[bytes, Candidate] = {}
    for candidate in candidates:
        found.setdefault(candidate.prompt.key, candidate)
    return list(found.values())
