"""Tells the optimizer where a prompt has outgrown its limits."""

from collections.abc import Sequence
from typing import NamedTuple

from kppo_async.engine.candidate import Candidate
from kppo_async.knowledge.violations import Violation, find_violations
from kppo_async.methods.search import Search
from kppo_async.scoring.replies import quote

MOST_LOST = 0.5
"""A proposal that forgets a larger share of the notes could win on a few rows and erase the run's work."""
_NEARLY_FULL = 0.85


class Alerts(NamedTuple):
    text: str = ""
    share_to_cut: float = 0.0
    """About how much of the prompt they ask to be merged or dropped."""


async def alerts_for(search: Search, candidate: Candidate, step: int) -> Alerts:
    settings, violations, tokens = search.settings, [], None
    if settings.prune:
        notes = candidate.program.notes
        violations = await search.compute(
            lambda: find_violations(notes.tree, settings.max_children, settings.max_imbalance), [notes.text]
        )
    if (cap := settings.max_prompt_tokens) and not await search.fits(
        candidate.program.prompt, int(_NEARLY_FULL * cap), step
    ):
        tokens = await search.measure(candidate.program.prompt, step)
    return word_alerts(search, candidate, violations, tokens)


def word_alerts(
    search: Search, candidate: Candidate, violations: Sequence[Violation], tokens: float | None = None
) -> Alerts:
    """`tokens` is the prompt's length, if that is near its cap."""
    settings, share = search.settings, 0.0
    lines = [_describe(search, violation) for violation in violations]
    held = len(candidate.program.notes.tree.notes()) if violations else 0
    for violation in violations:
        allowed = min(settings.max_children, settings.max_imbalance * violation.branching_factor)
        notes = len(violation.topic.notes()) / held
        share += notes * (1 - allowed / violation.degree)
    if tokens:
        lines.append(
            search.templates.fill("length_alert", tokens=tokens, max_tokens=settings.max_prompt_tokens)
        )
        share += 1 - _NEARLY_FULL
    if not lines:
        return Alerts()
    return Alerts(search.templates.fill("alerts", violations="\n".join(lines)) + "\n\n", share)


def _describe(search: Search, violation: Violation) -> str:
    return search.templates.fill(
        f"{violation.kind}_alert",
        topic=quote(violation.topic.text or "(top level)"),
        children=violation.degree,
        max_children=search.settings.max_children,
        branching_factor=f"{violation.branching_factor:.2f}",
        imbalance=f"{violation.imbalance:.2f}",
        max_imbalance=search.settings.max_imbalance,
    )
