"""Picks the next beam (Algorithm 2) with as few calls, and as little waiting, as the decision allows.

Each candidate is ranked by the best that it could still reach. Once the leaders are fully scored, no
outcome still to come can change the beam, so the result never depends on which reply came first.
"""

import asyncio
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass

from ..engine.accountant import Purpose
from ..engine.evaluator import Pair, Prompt, Watch
from ..engine.limiter import NOW, SOON, Rank, Urgency
from ..tasks.task import Example
from .candidate import Candidate
from .ranking import FULL_MARKS, Marks, Standing, marks, standing
from .search import Search


@dataclass(frozen=True, slots=True)
class Entry:
    place: int
    """Its parent's place in the beam."""
    proposal: asyncio.Task[Candidate | None]
    suspects: Container[Example] = ()
    """Rows that the parent is expected to fail, for as long as that is not known."""


@dataclass(slots=True)
class _Runner:
    entry: Entry
    candidate: Candidate | None
    """None while the optimizer is still writing it."""
    marks: Marks
    best: Standing
    worst: Standing

    @property
    def identity(self) -> object:
        return self.candidate.prompt.key if self.candidate else self.entry.proposal


Foresight = Callable[[Sequence[Candidate]], Iterable[Pair]]
"""The pairs that the next step would ask first, given its beam."""


class Race:
    def __init__(
        self,
        search: Search,
        step: int,
        parents: Sequence[Candidate],
        entries: Sequence[Entry],
        window: Sequence[Example],
    ) -> None:
        self._search, self._step, self._window = search, step, window
        self._parents, self._entries = parents, entries
        self._width = search.settings.beam_width
        self._parent_marks: list[Marks] = []
        self._out: set[int] = set()

    async def run(self, watch: Watch, upcoming: Sequence[Example]) -> list[Candidate]:
        """Leaves the watch wanting the new beam's outcomes on the upcoming rows."""
        purpose = Purpose("task", "evaluate", self._step)
        for entry in self._entries:
            entry.proposal.add_done_callback(watch.wake)
        while True:
            watch.raise_any_error()
            self._parent_marks = [marks(parent.prompt, self._window) for parent in self._parents]
            field = self._field()
            leaders = self._distinct(field)
            if self._is_decided(leaders):
                break
            watch.want(self._wishes(field, upcoming), purpose)
            await watch.changed()
        beam = self._fill([runner.candidate for runner in leaders if runner.candidate])
        watch.want({(each.prompt, row): SOON for each in beam for row in upcoming}, purpose)
        self._close(watch)
        return beam

    def _field(self) -> list[_Runner]:
        """The candidates that may yet win, most hopeful first."""
        field = []
        for order, entry in enumerate(self._entries):
            candidate = entry.proposal.result() if entry.proposal.done() else None
            if order in self._out or (entry.proposal.done() and not candidate):
                continue
            own = marks(candidate.prompt, self._window) if candidate else [None] * len(self._window)
            parent = self._parent_marks[entry.place]
            best = standing(own, parent, order)
            if best.loss >= 0 or (candidate and self._overflows(candidate, self._parents[entry.place])):
                self._out.add(order)
            else:
                field.append(
                    _Runner(entry, candidate, own, best, standing(own, parent, order, best_case=False))
                )
        return sorted(field, key=lambda runner: runner.best)

    def _overflows(self, candidate: Candidate, parent: Candidate) -> bool:
        return any(
            own.reply.finish == "overflow"
            and (theirs := parent.prompt.outcomes.get(row))
            and theirs.reply.finish != "overflow"
            for row, own in candidate.prompt.outcomes.items()
            if row in self._window
        )

    def _distinct(self, runners: Iterable[_Runner]) -> list[_Runner]:
        first: dict[object, _Runner] = {}
        for runner in runners:
            if len(first) < self._width:
                first.setdefault(runner.identity, runner)
        return list(first.values())

    def _is_decided(self, leaders: Sequence[_Runner]) -> bool:
        needed = [runner.marks for runner in leaders]
        if len(leaders) < self._width:
            needed += self._parent_marks
        else:
            needed += [self._parent_marks[runner.entry.place] for runner in leaders]
        return not any(None in each for each in needed)

    def _fill(self, winners: Sequence[Candidate]) -> list[Candidate]:
        """Parents take the places that are left, by accuracy on the window."""
        totals = [-sum(mark or 0 for mark in each) for each in self._parent_marks]
        taken = {winner.prompt.key for winner in winners}
        parents = (self._parents[place] for place in sorted(range(len(totals)), key=totals.__getitem__))
        return [*winners, *(each for each in parents if each.prompt.key not in taken)][: self._width]

    def _wishes(self, field: Sequence[_Runner], upcoming: Sequence[Example]) -> dict[Pair, Rank]:
        wishes: dict[Pair, Rank] = {}
        for parent, known in zip(self._parents, self._parent_marks, strict=True):
            wishes.update(
                ((parent.prompt, row), NOW)
                for row, mark in zip(self._window, known, strict=True)
                if mark is None
            )
        arrived = [runner for runner in field if runner.candidate and not self._is_beaten(runner, field)]
        front = self._distinct(arrived)
        for position, runner in enumerate(arrived):
            assert runner.candidate
            first, rest = self._open_rows(runner)
            later: Rank = NOW if not first and runner in front else (Urgency.MAYBE, position)
            wishes.update(((runner.candidate.prompt, row), NOW) for row in first)
            wishes.update(((runner.candidate.prompt, row), later) for row in rest)
        if len(field) == len(arrived) or front:
            for position, likely in enumerate(
                self._fill([each.candidate for each in front if each.candidate])
            ):
                rank = SOON if self._is_safe(likely, field) else (Urgency.GUESS, position)
                for row in upcoming:
                    wishes.setdefault((likely.prompt, row), rank)
        return wishes

    def _open_rows(self, runner: _Runner) -> tuple[list[Example], list[Example]]:
        """The rows still to ask: those where it could gain on its parent, and the rest."""
        first: list[Example] = []
        rest: list[Example] = []
        for row, own, theirs in zip(
            self._window, runner.marks, self._parent_marks[runner.entry.place], strict=True
        ):
            if own is None:
                could_gain = row in runner.entry.suspects if theirs is None else theirs < FULL_MARKS
                (first if could_gain else rest).append(row)
        return first, rest

    def _is_beaten(self, runner: _Runner, field: Sequence[_Runner]) -> bool:
        ahead = {other.identity for other in field if other.worst < runner.best}
        return len(ahead) >= self._width or runner.identity in ahead

    def _is_safe(self, likely: Candidate, field: Sequence[_Runner]) -> bool:
        """Whether it is in the next beam whatever happens."""
        worst = next((runner.worst for runner in field if runner.candidate is likely), None)
        if worst is None:
            return len(field) + len(self._parents) <= self._width
        return (
            worst.loss < 0
            and sum(other.best <= worst and other.candidate is not likely for other in field) < self._width
        )

    def _close(self, watch: Watch) -> None:
        prompts: list[Prompt | None] = []
        for order, entry in enumerate(self._entries):
            entry.proposal.remove_done_callback(watch.wake)
            if not entry.proposal.done():
                entry.proposal.cancel()
                prompts += [] if order in self._out else [None]
            elif candidate := entry.proposal.result():
                prompts.append(candidate.prompt)
        self._search.evaluator.count_asked([*(each.prompt for each in self._parents), *prompts], self._window)
