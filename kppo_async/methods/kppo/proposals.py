"""From a prompt's failures to a gradient, and from that to a rewrite of the whole prompt."""

from collections.abc import Sequence
from functools import partial

from kppo_async.engine.candidate import Candidate
from kppo_async.engine.grader import Outcome
from kppo_async.knowledge.compare import share_lost
from kppo_async.knowledge.notes import Notes
from kppo_async.methods.alerts import MOST_LOST, Alerts, alerts_for
from kppo_async.methods.failures import RAMBLING, briefs
from kppo_async.methods.rewrites import Analysis, read_analyses, read_prompt
from kppo_async.methods.search import Search
from kppo_async.scoring.example import Example
from kppo_async.scoring.replies import quote

Diagnosis = tuple[list[Outcome], Alerts]


async def diagnose(search: Search, parent: Candidate, batch: Sequence[Example], step: int) -> Diagnosis:
    failures = await search.failures(parent, batch, step)
    return failures, await alerts_for(search, parent, step) if failures else Alerts()


async def gradient(
    search: Search, parent: Candidate, failures: Sequence[Outcome], step: int, sample: object
) -> list[Analysis | None]:
    """An analysis for each failure that got one, or nothing if none did."""
    templates, lesson = search.templates, search.task.kind.lesson
    messages = (
        templates.message("gradient", prompt=search.show(parent), **brief._asdict(), **lesson._asdict())
        for brief in briefs(templates, lesson, failures)
    )
    reply = await search.ask("gradient", step, sample, messages, stop=RAMBLING, whole_until="</modification>")
    if reply is None:
        return []
    analyses = read_analyses(reply, partial(templates.is_echo, "gradient", sample=lesson.sample))
    if len(analyses) > len(failures):  # the template's own block, repeated, takes no failure's place
        analyses = [analysis for analysis in analyses if analysis]
    if not any(analyses):
        search.drop(step, "no analysis in the reply", reply)
        return []
    return analyses


async def rewrite(
    search: Search,
    parent: Candidate,
    batch: Sequence[Example],
    failures: Sequence[Outcome],
    analyses: Sequence[Analysis | None],
    alerts: Alerts,
    step: int,
    sample: object,
) -> Candidate | None:
    templates = search.templates
    pruning = f"\n{templates.fill('pruning')}\n" if alerts.text else ""
    quoted = [each and Analysis(*map(quote, each)) for each in analyses]
    shown = [templates.fill("analysis", **each._asdict()) if each else "" for each in quoted]
    messages = (
        templates.message(
            "rewrite",
            prompt=search.show(parent),
            alerts=alerts.text,
            failures=brief.failures,
            pruning=pruning,
            facts="\n".join(f"- {each.modification}" for each in quoted[: brief.shown] if each),
        )
        for brief in briefs(templates, search.task.kind.lesson, failures, shown)
    )
    if (
        reply := await search.ask("rewrite", step, sample, messages, repeats=parent.program.notes.text)
    ) is None:
        return None
    body = read_prompt(
        reply, lambda text: text == parent.program.notes.text or templates.is_echo("rewrite", text)
    )
    if body is None:
        search.drop(step, "no new prompt in the reply", reply)
        return None
    shown_rows = [failure.example for failure in failures]
    old = Notes() if parent is search.first else parent.program.notes
    if await search.compute(lambda: share_lost(old.tree, body), [old.text]) > MOST_LOST + alerts.share_to_cut:
        search.drop(step, "lost most of its parent's notes", body)
        return None
    return await search.admit(body, parent, step, batch=batch, failures=shown_rows)
