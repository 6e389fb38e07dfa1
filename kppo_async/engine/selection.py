"""The paper's CandidateFilter, as one awaited call a step."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Self

from kppo_async.engine.caller import Caller
from kppo_async.engine.candidate import Candidate, distinct
from kppo_async.engine.evaluator import Evaluator
from kppo_async.engine.race import Entry, Race
from kppo_async.scoring.example import Example
from kppo_async.settings import Settings


class Selector:
    """It lasts for a whole search, as calls that one step began ahead of time pass on to the next."""

    def __init__(
        self,
        caller: Caller,
        evaluator: Evaluator,
        settings: Settings,
        batch: Callable[[int], Sequence[Example]],
    ) -> None:
        """`batch` gives the rows of a later step that may be asked ahead of time."""
        self._caller, self._evaluator, self._settings, self._batch = caller, evaluator, settings, batch
        self._watch = evaluator.watch()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._watch.__exit__(*error)

    async def select(
        self, step: int, beam: Sequence[Candidate], entries: Sequence[Entry], rows: Sequence[Example]
    ) -> list[Candidate]:
        """The next beam, best first."""
        settings, evaluator = self._settings, self._evaluator
        if settings.filter != "divergence":
            return await self._most_accurate(step, beam, entries, rows)
        if not settings.early_cancel:
            await self._score_all(step, beam, entries, rows)
        coming = self._batch(step + 1), self._batch(step + 2)
        return await Race(evaluator, settings, step, beam, entries, rows, coming).run(self._watch)

    async def _score_all(
        self, step: int, parents: Sequence[Candidate], entries: Sequence[Entry], rows: Sequence[Example]
    ) -> list[Candidate]:
        """Scores each parent, and each candidate as it arrives, on all the rows."""

        async def score(source: Candidate | asyncio.Task[Candidate | None]) -> Candidate | None:
            candidate = source if isinstance(source, Candidate) else await source
            if candidate:
                await self._evaluator.fetch(candidate.prompt, rows, "evaluate", step)
            return candidate

        scored = await self._caller.together(
            [*map(score, parents), *(score(each.proposal) for each in entries)]
        )
        return [candidate for candidate in scored if candidate]

    async def _most_accurate(
        self, step: int, parents: Sequence[Candidate], entries: Sequence[Entry], rows: Sequence[Example]
    ) -> list[Candidate]:
        """The paper's two other filters. On a tie the older prompt stays."""
        scored = await self._score_all(step, parents, entries, rows)
        self._evaluator.count_asked([candidate.prompt for candidate in scored], rows)
        ranked = sorted(distinct(scored), key=lambda each: -self._evaluator.score(each.prompt, rows))
        return ranked[: self._settings.beam_width]
