"""KPPO with edits in place of rewrites, proposed a fixed number of steps before they are judged."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from ..engine.grader import Outcome
from ..engine.limiter import NOW, SOON
from ..knowledge.edits import Edit, apply_edits, regroup
from ..knowledge.tree import render
from ..tasks.task import Example
from .beam import beam_search, find_failures, training_batches
from .candidate import Candidate
from .edit_writer import EditWriter
from .race import Entry
from .search import Search


@dataclass(frozen=True, slots=True)
class _Plan:
    """What one prompt failed in a coming batch, and each sample of edits for that."""

    failures: asyncio.Task[list[Outcome]]
    samples: list[asyncio.Task[list[Edit]]]

    def __contains__(self, row: object) -> bool:
        return row in self.failed_rows()

    def failed_rows(self) -> list[Example]:
        is_known = self.failures.done() and not self.failures.cancelled() and not self.failures.exception()
        return [failure.example for failure in self.failures.result()] if is_known else []


class _Planner:
    def __init__(self, search: Search) -> None:
        self._search, self._spawn = search, search.caller.spawn
        self.batches = training_batches(search)
        self._writer = EditWriter(search)
        self._plans: dict[int, list[_Plan]] = {}

    def propose(self, step: int, beam: Sequence[Candidate]) -> list[Entry]:
        search = self._search
        for ahead in range(step, min(step + search.settings.lookahead, search.steps) + 1):
            if ahead not in self._plans:
                self._plans[ahead] = [
                    self._plan(parent, place, ahead, step) for place, parent in enumerate(beam)
                ]
        plans, entries = self._plans.pop(step), []
        for place, parent in enumerate(beam):
            plan = plans[min(place, len(plans) - 1)]
            entries += [
                Entry(place, self._spawn(self._child(parent, plan, each, step)), plan)
                for each in plan.samples
            ]
        return entries

    def _plan(self, parent: Candidate, place: int, step: int, now: int) -> _Plan:
        search, rank = self._search, NOW if step == now else SOON
        failures = self._spawn(find_failures(search, parent, self.batches.batch(step), step, rank))

        async def write(sample: int) -> list[Edit]:
            found = await asyncio.shield(failures)
            return await self._writer.write(parent, found, step, place, sample, rank) if found else []

        return _Plan(failures, [self._spawn(write(sample)) for sample in range(search.settings.samples)])

    async def _child(
        self, parent: Candidate, plan: _Plan, edits: asyncio.Task[list[Edit]], step: int
    ) -> Candidate | None:
        search, settings = self._search, self._search.settings
        tree = apply_edits(parent.tree, await asyncio.shield(edits))
        if tree is parent.tree:
            return None
        if settings.prune:
            tree = regroup(tree, settings.max_children, settings.max_imbalance)
        batch = self.batches.batch(step)
        return await search.admit(
            render(tree), parent, step, batch=batch, failures=plan.failed_rows(), tree=tree
        )


async def kppo_edits(search: Search) -> None:
    planner = _Planner(search)
    await beam_search(search, planner.batches, planner.propose)
