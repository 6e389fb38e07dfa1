"""The loop of Algorithm 1, for any way of proposing candidates."""

import asyncio
from collections.abc import Iterable, Sequence
from functools import partial
from statistics import fmean
from typing import Protocol

from ..engine.evaluator import Pair
from ..engine.grader import Outcome
from ..engine.limiter import NOW, Rank
from ..tasks.task import Example
from .batches import Batches
from .candidate import Candidate
from .race import Entry, Race
from .search import Search


class Proposer(Protocol):
    batches: Batches

    def propose(self, step: int, beam: Sequence[Candidate]) -> list[Entry]:
        """Starts a step's proposals, in the order of (parent's place, sample)."""

    def foresee(self, step: int, parent: Candidate, place: int) -> Iterable[tuple[Pair, int]]:
        """Calls worth spare capacity, should `parent` hold that place when the step begins."""


def training_batches(search: Search) -> Batches:
    return Batches(search.task.train, search.random("batches"), search.settings.batch_size)


async def find_failures(
    search: Search, parent: Candidate, batch: Sequence[Example], step: int, rank: Rank = NOW
) -> list[Outcome]:
    outcomes = await search.evaluator.outcomes(parent.prompt, batch, "failures", step, rank)
    return [outcome for outcome in dict.fromkeys(outcomes) if outcome.is_failure]


async def beam_search(search: Search, proposer: Proposer) -> None:
    settings, batches, beam = search.settings, proposer.batches, [search.first]
    with search.evaluator.watch() as watch:
        for step in range(1, search.steps + 1):
            entries = proposer.propose(step, beam)
            rows = (
                search.task.validation
                if settings.filter == "validation"
                else batches.window(step, settings.window)
            )
            if settings.filter != "divergence":
                beam = await _most_accurate(search, step, beam, entries, rows)
            else:
                if not settings.early_cancel:
                    await _score_all(search, step, beam, entries, rows)
                upcoming = batches.batch(step + 1) if step < search.steps else ()
                foresee = partial(proposer.foresee, step + 1)
                beam = await Race(search, step, beam, entries, rows, upcoming, foresee).run(watch)
            del entries  # the run may wait long for room
            await search.record(step, beam, _accuracy(beam[0], rows))


def _accuracy(candidate: Candidate, rows: Sequence[Example]) -> float:
    return fmean(candidate.prompt.outcomes[row].score for row in rows)


async def _score_all(
    search: Search, step: int, parents: Sequence[Candidate], entries: Sequence[Entry], rows: Sequence[Example]
) -> list[Candidate]:
    """Scores each parent, and each candidate as it arrives, on all the rows."""

    async def score(source: Candidate | asyncio.Task[Candidate | None]) -> Candidate | None:
        candidate = source if isinstance(source, Candidate) else await source
        if candidate:
            await search.evaluator.fetch(candidate.prompt, rows, "evaluate", step)
        return candidate

    scored = await search.together([*map(score, parents), *(score(entry.proposal) for entry in entries)])
    return [candidate for candidate in scored if candidate]


async def _most_accurate(
    search: Search, step: int, parents: Sequence[Candidate], entries: Sequence[Entry], rows: Sequence[Example]
) -> list[Candidate]:
    """The paper's two other filters. On a tie the older prompt stays."""
    scored = await _score_all(search, step, parents, entries, rows)
    search.evaluator.count_asked([candidate.prompt for candidate in scored], rows)
    distinct: dict[bytes, Candidate] = {}
    for candidate in scored:
        distinct.setdefault(candidate.prompt.key, candidate)
    return sorted(distinct.values(), key=lambda each: -_accuracy(each, rows))[: search.settings.beam_width]
