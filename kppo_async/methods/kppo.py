"""The paper's method: for each beam prompt's failures, M gradients and M rewrites of the whole prompt."""

import asyncio
from collections.abc import Sequence
from functools import partial

from ..engine.grader import Outcome
from ..knowledge.compare import share_lost
from ..tasks.replies import quote
from ..tasks.task import Example
from .alerts import Alerts, alerts_for
from .beam import beam_search, find_failures, training_batches
from .candidate import Candidate
from .failures import failure_lists
from .race import Entry
from .rewrites import read_analyses, read_prompt
from .search import Search

_MOST_LOST = 0.5  # a rewrite that forgets more can win on a small window and erase the run's work


async def kppo(search: Search) -> None:
    batches, spawn = training_batches(search), search.caller.spawn

    def propose(step: int, beam: Sequence[Candidate]) -> list[Entry]:
        batch, entries = batches.batch(step), []
        for place, parent in enumerate(beam):
            diagnosis = spawn(diagnose(search, parent, batch, step))

            async def proposal(
                sample: int, place: int = place, diagnosis: asyncio.Task[_Diagnosis] = diagnosis
            ) -> Candidate | None:
                failures, alerts = await asyncio.shield(diagnosis)
                if not failures:
                    return None
                analyses = await gradient(search, beam[place], failures, step, (place, sample))
                if not analyses:
                    return None
                return await rewrite(
                    search, beam[place], batch, failures, analyses, alerts, step, (place, sample)
                )

            entries += [Entry(place, spawn(proposal(sample))) for sample in range(search.settings.samples)]
        return entries

    await beam_search(search, batches, propose)


_Diagnosis = tuple[list[Outcome], Alerts]


async def diagnose(search: Search, parent: Candidate, batch: Sequence[Example], step: int) -> _Diagnosis:
    failures = await find_failures(search, parent, batch, step)
    return failures, await alerts_for(search, parent, step) if failures else Alerts()


async def gradient(
    search: Search, parent: Candidate, failures: Sequence[Outcome], step: int, sample: object
) -> list[str]:
    """An analysis for each failure that got one, or nothing if none did."""
    templates = search.templates
    messages = (
        templates.message("gradient", prompt=search.show(parent), failures=shown)
        for shown in failure_lists(templates, failures)
    )
    if (reply := await search.ask("gradient", step, sample, messages)) is None:
        return []
    analyses = read_analyses(reply, partial(templates.is_echo, "gradient"))
    if len(analyses) > len(failures):  # the template's own block, repeated, takes no failure's place
        analyses = [analysis for analysis in analyses if analysis]
    if not any(analyses):
        search.drop(step, "no analysis in the reply")
        return []
    return [
        templates.fill("analysis", **{part: quote(text) for part, text in each._asdict().items()})
        if each
        else ""
        for each in analyses
    ]


async def rewrite(
    search: Search,
    parent: Candidate,
    batch: Sequence[Example],
    failures: Sequence[Outcome],
    analyses: Sequence[str],
    alerts: Alerts,
    step: int,
    sample: object,
) -> Candidate | None:
    templates = search.templates
    pruning = f"\n{templates.fill('pruning')}\n" if alerts.text else ""
    messages = (
        templates.message(
            "rewrite", prompt=search.show(parent), alerts=alerts.text, failures=shown, pruning=pruning
        )
        for shown in failure_lists(templates, failures, analyses)
    )
    if (reply := await search.ask("rewrite", step, sample, messages, repeats=parent.body)) is None:
        return None
    body = read_prompt(reply, lambda text: text == parent.body or templates.is_echo("rewrite", text))
    if body is None:
        search.drop(step, "no new prompt in the reply")
        return None
    shown_rows = [failure.example for failure in failures]
    if parent is not search.first and share_lost(parent.tree, body) > _MOST_LOST + alerts.share_to_cut:
        search.drop(step, "lost most of its parent's notes")
        return None
    return await search.admit(body, parent, step, batch=batch, failures=shown_rows)
