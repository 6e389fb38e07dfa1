"""Chooses the prompt to return on validation, then scores it on the test rows."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from ..events import Scoring
from ..methods.candidate import Candidate
from ..methods.search import Search
from ..tasks.task import Example


def mean_score(candidate: Candidate | None, rows: Sequence[Example]) -> float | None:
    """None unless every row has been scored."""
    if candidate is None or not all(row in candidate.prompt.outcomes for row in rows):
        return None
    return fmean(candidate.prompt.outcomes[row].score for row in rows)


@dataclass(frozen=True, slots=True)
class Choice:
    returned: Candidate
    learned: Candidate | None


def choose(search: Search) -> Choice:
    """The first prompt wins only if strictly better. With validation unfinished, the method's order holds."""
    learned = [each for each in search.finalists if each.prompt.key != search.first.prompt.key]
    learned = [each for each in learned if not each.overflows_where(search.first, search.task.validation)]
    if not learned:
        return Choice(search.first, None)
    first, *scores = (mean_score(each, search.task.validation) for each in (search.first, *learned))
    known = [score for score in scores if score is not None]
    best = learned[known.index(max(known))] if len(known) == len(learned) else learned[0]
    own = mean_score(best, search.task.validation)
    return Choice(search.first if first is not None and own is not None and first > own else best, best)


def rows_to_reserve(search: Search, first_validation: asyncio.Task[None]) -> int:
    prompts = search.settings.beam_width + (not first_validation.done())
    return prompts * len(search.task.validation) + 2 * len(search.task.test)


async def score_finalists(search: Search) -> None:
    async def score(candidates: Sequence[Candidate | None], rows: Sequence[Example], stage: str) -> None:
        prompts = {each.prompt.key: each.prompt for each in candidates if each}.values()
        await search.together(search.evaluator.outcomes(prompt, rows, stage, step) for prompt in prompts)

    step = len(search.history)
    search.caller.emit(Scoring("validation"))
    await score([*search.finalists, search.first], search.task.validation, "validation")
    choice = choose(search)
    search.caller.emit(Scoring("test"))
    await score([choice.returned, search.first, choice.learned], search.task.test, "test")
    # For the learning gain. KPPO has these already, unless its window is shorter than its batch.
    await search.together(
        search.evaluator.fetch(each.prompt, child.batch, "gain", step)
        for child in choice.returned.ancestry()
        if child.parent
        for each in (child.parent, child)
    )
