"""Which program leads on validation, as a run goes and at its end."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from copy import replace
from math import ceil
from statistics import fmean
from typing import NamedTuple

from kppo_async.engine.background import off_loop
from kppo_async.engine.candidate import Candidate, distinct
from kppo_async.engine.limiter import SOON
from kppo_async.engine.tempo import work_in
from kppo_async.events import Event, Notice, Scoring
from kppo_async.knowledge.program import Program
from kppo_async.methods import lineage
from kppo_async.methods.search import Search
from kppo_async.runs.recall import Neighbours, find_neighbours, with_nearest_notes, with_nearest_rows
from kppo_async.scoring.example import Example

_ROWS_BEFORE_A_CHECK = 50  # training rows drawn; each later check comes after twice as many
_GLANCE = 12  # validation rows
_REACHED_BY_NOTES = 0.5  # a row whose request stays the same is not asked again


class Converged(Exception):
    """Validation has stopped improving."""


class Choice(NamedTuple):
    returned: Candidate
    learned: Candidate | None
    passed_over: Candidate | None = None
    """An earlier prompt that did better than the one returned."""


async def _find_neighbours(search: Search) -> Neighbours:
    caller, loop, is_waiting = search.caller, asyncio.get_running_loop(), True

    def tell(event: Event) -> None:
        if is_waiting:  # the thread goes on after the run is cancelled
            caller.notice(event.message, event.message) if isinstance(event, Notice) else caller.emit(event)

    try:
        return await off_loop(
            find_neighbours,
            search.task,
            search.settings,
            lambda event: loop.call_soon_threadsafe(tell, event),
        )
    except asyncio.CancelledError:
        is_waiting = False
        raise


class Standings:
    def __init__(
        self,
        search: Search,
        earlier: Iterable[str],
        keep: Callable[[Program], Awaitable[None]],
        *,
        keeps_last_choice: bool,
    ) -> None:
        """`earlier` are the prompts that earlier sittings left. `keep` puts a new leader on disk."""
        self.search, self._keep, self._keeps_last_choice = search, keep, keeps_last_choice
        self.neighbours: Neighbours | None = None
        self._recalling: list[Candidate] = []
        prompts = (search.evaluator.prompt(search.first.program.with_prompt(text)) for text in earlier)
        self._earlier = {prompt.key: Candidate(prompt) for prompt in prompts}
        self._checked: dict[bytes, Candidate] = {}
        self._next_check, self._stale = ceil(_ROWS_BEFORE_A_CHECK / search.settings.batch_size), 0
        search.after_step, search.check = self._after_step, self._check

    def score(self, candidate: Candidate | None, rows: Sequence[Example]) -> float | None:
        """None unless every row has been scored."""
        if candidate is None or not all(row in candidate.prompt.outcomes for row in rows):
            return None
        return self.search.evaluator.score(candidate.prompt, rows)

    def _best(self, candidates: Iterable[Candidate]) -> tuple[Candidate | None, float]:
        """On validation. The first of equals leads, and one that is not fully scored cannot."""
        scores = {each: self.score(each, self.search.task.validation) for each in candidates}
        known = ((each, score) for each, score in scores.items() if score is not None)
        return max(known, key=lambda pair: pair[1], default=(None, -1.0))

    @property
    def _rivals(self) -> list[Candidate]:
        """This sitting's own come first, so that a tie goes as it would in an unbroken run."""
        return [*self._checked.values(), *self._earlier.values()]

    def choose(self, *, is_final: bool = True) -> Choice:
        """A learned prompt is returned only if it is known to do as well as the first on validation.

        Whether the beam has been scored depends on timing, so it counts in the final choice alone.
        """
        first, rows = self.search.first, self.search.task.validation

        def learned(candidates: Iterable[Candidate]) -> list[Candidate]:
            new = (each for each in candidates if each.prompt.key != first.prompt.key)
            return [each for each in new if not each.overflows_where(first, rows)]

        finalists = self.search.finalists if is_final else []
        last, earlier = learned(finalists), learned(self._rivals)
        pool = last if self._keeps_last_choice and self._best(finalists)[0] else last + earlier
        (best, score), (is_scored, to_beat) = self._best(pool), self._best([first])
        returned = best if best and is_scored and score >= to_beat else first
        for kept in learned(self._earlier.values())[:1]:
            if not (is_scored and self._best([kept])[0]):  # what cannot be compared again is not replaced
                return Choice(kept, kept)
        rival, its_score = self._best(earlier)
        passed_over = rival if its_score > max(score, to_beat) else None
        return Choice(returned, best or next(iter(pool), None), passed_over)

    @property
    def recalling(self) -> Candidate | None:
        """The best form of recall."""
        return self._best(self._recalling)[0]

    def program(self, choice: Choice) -> Program:
        """The program to use. It has recall only if that is known to do better."""
        (recalling, score), plain = self._best(self._recalling), self._best([choice.returned])[1]
        program = (
            self.search.first.program
            if choice.returned is self.search.first
            else lineage.traced(choice.returned)
        )
        return (
            replace(program, recall=recalling.program.recall) if recalling and score > plain >= 0 else program
        )

    @property
    def last_step(self) -> int:
        """The step at which the search ends, unless validation improves."""
        patience = self.search.settings.patience
        last = self._next_check << min(max(patience - self._stale - 1, 0), 32) if patience else None
        return min(last or self.search.steps, self.search.steps)

    def rows_left(self, *, after_steps: bool = True) -> float:
        """Of the final scoring. A row with recall counts for more, as less of it is cached."""
        search, task = self.search, self.search.task

        def left(candidate: Candidate | None, rows: Sequence[Example]) -> float:
            done = sum(row in candidate.prompt.outcomes for row in rows) if candidate else 0
            return len(rows) - done

        recalling, weight = self.recalling or next(iter(self._recalling), None), self._recall_weight()
        rows = left(search.first, task.validation) + left(search.first, task.test)
        if recalling:
            rows += weight * (left(recalling, task.test) + left(self._recalling[-1], task.validation))
        if search.is_validated:
            return rows + (left(learned, task.test) if (learned := self.choose().learned) else 0)
        if not after_steps:
            return rows + len(task.test)
        beam: float = search.settings.beam_width * len(task.validation)
        if search.has_ended:
            beam = sum(left(each, task.validation) for each in search.finalists if each is not search.first)
        with_notes = weight * bool(recalling) * len(task.validation) * _REACHED_BY_NOTES
        return rows + (beam + with_notes + len(task.test)) * bool(search.steps)

    def _recall_weight(self) -> float:
        recalled = [
            each.reply for candidate in self._recalling[:1] for each in candidate.prompt.outcomes.values()
        ]
        plain = self.search.caller.meter.tempo.row_work
        return fmean(map(work_in, recalled[:32])) / plain if recalled and plain else 1.0

    async def begin(self) -> None:
        """Recall comes first: it costs one pass over validation, and is often the best that there is."""
        search, task = self.search, self.search.task
        if self._earlier.keys() - {search.first.prompt.key}:  # the journal has these, whatever the budget
            await search.score_each([search.first, *self._earlier.values()], task.validation, "validation")
        if not self._earlier:
            await self._keep_leader()
        if search.settings.recall or task.kind.has_classes:
            self.neighbours = await _find_neighbours(search)
        if search.settings.recall and self.neighbours:
            program = with_nearest_rows(search.first.program, self.neighbours)
            self._recalling.append(Candidate(search.evaluator.prompt(program)))
            search.caller.emit(Scoring("validation"))
            if not self._earlier and len(task.validation) >= 2 * _GLANCE:
                await self._keep_recall_if_it_starts_ahead()
            await search.score_each([search.first], task.validation, "validation")
            await search.score_each(self._recalling, task.validation, "validation")
            await self._keep_leader()

    async def _keep_recall_if_it_starts_ahead(self) -> None:
        """On a slow model validation takes minutes, and a run that is stopped by then leaves this on disk."""
        search, rows = self.search, self.search.task.validation[:_GLANCE]
        both = (search.first, self._recalling[0])
        search.evaluator.begin_phase([each.prompt for each in both], search.task.validation)
        await search.together(search.evaluator.fetch(each.prompt, rows, "validation", 0) for each in both)
        plain, recalled = (sum(each.prompt.outcomes[row].score for row in rows) for each in both)
        if recalled > plain:
            await self._keep(self._recalling[0].program)

    async def _keep_leader(self, *, is_final: bool = False) -> None:
        choice = self.choose(is_final=is_final)
        is_replay = self._earlier and self.search.caller.is_replaying  # the disk is ahead of it
        if not (is_replay or choice.passed_over):  # a better prompt stays until the result can save both
            await self._keep(self.program(choice))

    async def _after_step(self, step: int) -> None:
        search = self.search
        for each in search.finalists:  # an earlier sitting's prompt gets its ancestry back
            if each.prompt.key in self._earlier and not self._earlier[each.prompt.key].parent:
                self._earlier[each.prompt.key] = each
        if step < self._next_check or step == search.steps:
            return
        checking = search.start(self._check(search.finalists[0], step))
        if search.settings.patience:
            self._stale = 0 if await checking else self._stale + 1
            if self._stale >= search.settings.patience:
                raise Converged
        self._next_check *= 2

    async def _check(self, candidate: Candidate, step: int) -> bool:
        """Whether the candidate is the best so far."""
        search, rows = self.search, self.search.task.validation
        before = [search.first, *self._checked.values()]
        self._checked.setdefault(candidate.prompt.key, candidate)
        await search.together(
            search.evaluator.fetch(each.prompt, rows, "check", step, SOON)
            for each in (search.first, candidate)
        )
        is_best = self._best([candidate])[1] > self._best(before)[1]
        if is_best:
            await self._keep_leader()
        return is_best

    async def finish_validation(self) -> None:
        search, rows = self.search, self.search.task.validation
        if not search.is_validated:
            await search.validate(search.finalists)
        search.evaluator.begin_phase([each.prompt for each in self._rivals], rows)
        await search.together(
            search.evaluator.fetch(each.prompt, rows, "check", len(search.history)) for each in self._rivals
        )
        await self._keep_leader(is_final=True)
        if self._recalling and (learned := self.choose().learned):
            # Notes on the documents can help where they apply, even if all together they did not.
            checked = self._checked.values() if search.task.passages else ()
            starts = [each for each in checked if each.parent is search.first and not each.step]
            for each in distinct([*starts, learned]):
                noted = lineage.cited(lineage.traced(each), search.task.passages)
                program = with_nearest_notes(self._recalling[0].program, noted)
                self._recalling.append(Candidate(search.evaluator.prompt(program)))
                await search.score_each(self._recalling[-1:], rows, "validation")

    async def score_on_test(self) -> None:
        search, choice = self.search, self.choose()
        search.caller.emit(Scoring("test"))
        contenders = filter(None, [choice.returned, search.first, self.recalling, choice.learned])
        await search.score_each(contenders, search.task.test, "test")
        # For the learning gain. KPPO has these already, unless its window is shorter than its batch.
        await search.together(
            search.evaluator.fetch(each.prompt, child.batch, "gain", len(search.history))
            for parent, child in choice.returned.updates()
            for each in (parent, child)
        )
