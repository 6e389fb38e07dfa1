"""KPPO with edits in place of rewrites. An edit fits a newer prompt too, so several steps run at once."""

import asyncio
from collections import deque
from collections.abc import Sequence
from copy import replace
from functools import partial
from typing import NamedTuple, Protocol

from kppo_async.engine.background import shared
from kppo_async.engine.candidate import Candidate, distinct
from kppo_async.engine.grader import Outcome
from kppo_async.engine.limiter import NOW, SOON, Rank
from kppo_async.engine.race import Entry
from kppo_async.events import Scoring
from kppo_async.knowledge.edits import Put, apply_edits, regroup
from kppo_async.knowledge.notes import Notes
from kppo_async.knowledge.program import Program
from kppo_async.methods.edits.tag_writer import Revision
from kppo_async.methods.search import Search
from kppo_async.settings import Settings


class Writer(Protocol):
    async def write(
        self, parent: Candidate, failures: Sequence[Outcome], step: int, place: int, sample: int, rank: Rank
    ) -> Revision: ...


class _Trial(NamedTuple):
    """One step's verdict on the beam that it began with."""

    parents: Sequence[Candidate]
    winners: list[Candidate]
    revisions: dict[Candidate, Revision]


def revised(program: Program, revision: Revision, settings: Settings) -> Program | None:
    """None if the revision changes nothing."""
    tree, examples = apply_edits(program.notes.tree, revision.edits), revision.examples or program.examples
    if tree is program.notes.tree:
        return None if examples == program.examples else replace(program, examples=examples)
    if settings.prune:
        tree = regroup(tree, settings.max_children, settings.max_imbalance)
    return replace(program, notes=Notes.of(tree), examples=examples)


async def with_notes(search: Search, parent: Candidate, notes: Sequence[Put], step: int) -> Candidate:
    """With as many of the notes as keep the limit on length."""
    while notes and (
        program := await search.compute(partial(revised, parent.program, Revision(notes), search.settings))
    ):
        if await search.keeps_limit(program, step):
            return Candidate(search.evaluator.prompt(program), parent, step)
        notes = notes[: len(notes) // 2]
    return parent


async def better_start(search: Search, start: Candidate, notes: Sequence[Put]) -> Candidate:
    """The start with the notes, if that leads on validation. A run that stops now then returns it."""
    if (noted := await with_notes(search, start, notes, 0)) is start:
        return start
    search.caller.emit(Scoring("validation"))
    await search.score_each([noted], search.task.validation, "validation")
    if not await search.check(noted, 0):
        return start
    search.finalists = [noted]
    return noted


async def _try_edits(
    search: Search, writer: Writer, parents: Sequence[Candidate], step: int, rank: Rank
) -> _Trial:
    batch, revisions = search.batches.batch(step), dict[Candidate, Revision]()

    async def child(failing: asyncio.Task[list[Outcome]], place: int, sample: int) -> Candidate | None:
        parent = parents[place]
        if not (failures := await shared(failing)):
            return None
        revision = await writer.write(parent, failures, step, place, sample, rank)
        if not (program := revised(parent.program, revision, search.settings)):
            if revision.reply:
                search.drop(step, "nothing that the notes do not say", revision.reply)
            return None
        if made := await search.accept(program, parent, step, batch, [each.example for each in failures]):
            revisions[made] = revision
        return made

    failing = [search.start(search.failures(parent, batch, step, rank)) for parent in parents]
    entries = [
        Entry(place, search.start(child(found, place, sample)))
        for place, found in enumerate(failing)
        for sample in range(search.settings.samples)
    ]
    try:
        with search.selector(works_ahead=False) as selector:
            return _Trial(
                parents, await selector.select(step, parents, entries, search.window(step)), revisions
            )
    finally:
        for task in (*failing, *(entry.proposal for entry in entries)):
            task.cancel()


async def _carried(
    search: Search, winner: Candidate, revision: Revision, lead: Candidate
) -> Candidate | None:
    """The lead with a winner's edits, less the notes for rows that another step has seen to meanwhile."""
    assert winner.parent
    seen = {note.origin for note in winner.parent.program.notes.tree.notes()}
    origins = (note.origin for note in lead.program.notes.tree.notes())
    mended = {origin.row for origin in origins if origin and origin not in seen}
    edits = [
        each
        for each in revision.edits
        if not (isinstance(each, Put) and each.origin and each.origin.row in mended)
    ]
    program, step = revised(lead.program, revision._replace(edits=edits), search.settings), winner.step
    if not (
        program and await search.keeps_limit(program, step) and await search.has_room(program, lead, step)
    ):
        return None
    return replace(winner, prompt=search.evaluator.prompt(program), parent=lead, tried=winner)


async def _next_beam(search: Search, beam: list[Candidate], trial: _Trial) -> list[Candidate]:
    """If the beam has moved on since the trial began, the winning edits go into the prompt that leads now."""
    if trial.parents == beam:
        return trial.winners
    children = [each for each in trial.winners if each in trial.revisions]
    carried = await search.together(
        _carried(search, each, trial.revisions[each], beam[0]) for each in children
    )
    return distinct([*filter(None, carried), *beam])[: search.settings.beam_width]


async def edit_ahead(search: Search, writer: Writer, start: Candidate) -> None:
    """Which beam a step begins with depends on its number alone, never on which reply came first."""
    beam, trials = [start], deque[asyncio.Task[_Trial]]()
    try:
        for step in range(1, search.steps + 1):
            for ahead in range(step + len(trials), min(step + search.settings.lookahead, search.steps) + 1):
                trials.append(
                    search.start(_try_edits(search, writer, beam, ahead, NOW if ahead == step else SOON))
                )
            trial = await trials.popleft()
            beam = await _next_beam(search, beam, trial)
            await search.record(
                step, beam, search.evaluator.score(trial.winners[0].prompt, search.window(step))
            )
    finally:
        for task in trials:
            task.cancel()
    await search.validate(beam)
