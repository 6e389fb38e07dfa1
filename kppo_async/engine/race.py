"""Picks the next beam (Algorithm 2) with as few calls, and as little waiting, as the decision allows.

Each candidate is ranked by the best that it could still reach. Once the leaders are fully scored, no
outcome still to come can change the beam, so the result never depends on which reply came first.
"""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from kppo_async.engine.accountant import Purpose
from kppo_async.engine.candidate import Candidate
from kppo_async.engine.evaluator import Evaluator, Pair, Prompt, Watch
from kppo_async.engine.limiter import NOW, SOON, Rank, Urgency
from kppo_async.engine.ranking import Marks, Standing, full_marks, marks, standing
from kppo_async.scoring.example import Example
from kppo_async.settings import Settings


@dataclass(frozen=True, slots=True)
class Entry:
    """A candidate that may still be in the writing."""

    place: int
    """Its parent's place in the beam."""
    proposal: asyncio.Task[Candidate | None]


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


class Race:
    def __init__(
        self,
        evaluator: Evaluator,
        settings: Settings,
        step: int,
        parents: Sequence[Candidate],
        entries: Sequence[Entry],
        window: Sequence[Example],
        coming: tuple[Sequence[Example], Sequence[Example]],
    ) -> None:
        """`coming` has the batches of the next two steps."""
        self._upcoming, self._later = coming
        self._evaluator, self._step, self._window = evaluator, step, window
        self._full = full_marks(evaluator.kind.weights(window))
        self._parents, self._entries = parents, entries
        self._width, self._may_guess = settings.beam_width, settings.early_cancel
        self._parent_marks: list[Marks] = []
        self._out: set[int] = set()

    async def run(self, watch: Watch) -> list[Candidate]:
        """Leaves the watch wanting what the next step will, for that step's race to take over."""
        purpose = Purpose("task", "evaluate", self._step)
        inherited = dict(watch.wanted)
        for entry in self._entries:
            entry.proposal.add_done_callback(watch.wake)
        while (beam := self._decide_or_ask(watch, inherited, purpose)) is None:
            await watch.changed()
        ahead = [wish for place, each in enumerate(beam) for wish in self._ahead(each, place, is_safe=True)]
        watch.want(dict(ahead), purpose)
        self._close(watch)
        return beam

    def _decide_or_ask(
        self, watch: Watch, inherited: dict[Pair, Rank], purpose: Purpose
    ) -> list[Candidate] | None:
        """The beam, if it is certain. Else the watch is set to what would settle it."""
        watch.raise_any_error()
        self._parent_marks = [marks(parent.prompt, self._window, self._full) for parent in self._parents]
        field = self._field()
        leaders = self._distinct(field)
        if self._is_decided(leaders):
            return self._fill([runner.candidate for runner in leaders if runner.candidate])
        wishes = self._wishes(field)
        if inherited and not all(runner.candidate for runner in field):  # its call may be under way
            arrived = {candidate.prompt.key for candidate in self._arrived()}
            wishes = {pair: rank for pair, rank in inherited.items() if pair[0].key not in arrived} | wishes
        watch.want(wishes, purpose)
        return None

    def _arrived(self) -> list[Candidate]:
        done = (entry.proposal.result() for entry in self._entries if entry.proposal.done())
        return [candidate for candidate in done if candidate]

    def _field(self) -> list[_Runner]:
        """The candidates that may yet win, most hopeful first."""
        field = []
        for order, entry in enumerate(self._entries):
            candidate = entry.proposal.result() if entry.proposal.done() else None
            if order in self._out or (entry.proposal.done() and not candidate):
                continue
            own = (
                marks(candidate.prompt, self._window, self._full) if candidate else [None] * len(self._window)
            )
            parent = self._parent_marks[entry.place]
            best = standing(own, parent, self._full, order)
            if best.loss >= 0 or (
                candidate and candidate.overflows_where(self._parents[entry.place], self._window)
            ):
                self._out.add(order)
            else:
                field.append(
                    _Runner(
                        entry, candidate, own, best, standing(own, parent, self._full, order, best_case=False)
                    )
                )
        return sorted(field, key=lambda runner: runner.best)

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

    def _wishes(self, field: Sequence[_Runner]) -> dict[Pair, Rank]:
        wishes: dict[Pair, Rank] = {}
        for parent, known in zip(self._parents, self._parent_marks, strict=True):
            wishes.update(
                ((parent.prompt, row), NOW)
                for row, mark in zip(self._window, known, strict=True)
                if mark is None
            )
        arrived = [runner for runner in field if runner.candidate and not self._is_beaten(runner, field)]
        front = self._distinct(arrived)
        limiter, untested = self._evaluator.limiter, []
        for position, runner in enumerate(arrived):
            assert runner.candidate
            first, rest = self._open_rows(runner)
            spare = (Urgency.MAYBE, position)
            # A billed model has no spare capacity, and taking the candidates in turn would be slow.
            first_rank = NOW if runner in front or not limiter.spare_limit else spare
            rest_rank = NOW if runner in front and not first else (Urgency.MAYBE, len(arrived) + position)
            wishes.update(((runner.candidate.prompt, row), first_rank) for row in first)
            wishes.update(((runner.candidate.prompt, row), rest_rank) for row in rest)
            if first:
                untested.append(runner.candidate)
        if not self._upcoming:
            return wishes
        likely = self._fill([runner.candidate for runner in front if runner.candidate])
        places = {each: place for place, each in enumerate(likely) if each not in untested}
        for position, runner in enumerate(arrived):
            assert runner.candidate
            places.setdefault(runner.candidate, self._width + position)
        for candidate, place in places.items():
            is_safe = place < self._width and self._is_safe(candidate, field)
            for pair, rank in self._ahead(candidate, place, is_safe=is_safe):
                wishes.setdefault(pair, rank)
        return wishes

    def _ahead(self, candidate: Candidate, place: int, *, is_safe: bool) -> Iterator[tuple[Pair, Rank]]:
        """Work for later steps: known work if the candidate is safely in the beam, and guesses."""
        may_guess = self._may_guess and self._evaluator.limiter.rewards_guessing
        if is_safe or (may_guess and place < self._width):
            rank = SOON if is_safe else (Urgency.GUESS, 0)
            yield from (((candidate.prompt, row), rank) for row in self._upcoming)
        if may_guess:  # the task model idles while the optimizer writes, so even outsiders get a batch
            rows = self._upcoming if place >= self._width else self._later
            yield from (((candidate.prompt, row), (Urgency.GUESS, 1 + place)) for row in rows)

    def _open_rows(self, runner: _Runner) -> tuple[list[Example], list[Example]]:
        """The rows still to ask: those where it could gain on its parent, and the rest."""
        first: list[Example] = []
        rest: list[Example] = []
        for row, most, own, theirs in zip(
            self._window, self._full, runner.marks, self._parent_marks[runner.entry.place], strict=True
        ):
            if own is None:
                (first if theirs is not None and theirs < most else rest).append(row)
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
        prompts: list[Prompt | None] = [each.prompt for each in (*self._parents, *self._arrived())]
        for order, entry in enumerate(self._entries):
            entry.proposal.remove_done_callback(watch.wake)
            if entry.proposal.cancel() and order not in self._out:
                prompts.append(None)
        self._evaluator.count_asked(prompts, self._window)
