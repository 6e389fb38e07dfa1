"""The search for labels, sets and JSON fields. A note has to hold on rows that it was not written from."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from kppo_async.data.task import Task
from kppo_async.engine.candidate import Candidate
from kppo_async.engine.grader import Outcome
from kppo_async.knowledge.compare import holds_any, likeness
from kppo_async.knowledge.edits import Put
from kppo_async.knowledge.tree import Origin
from kppo_async.knowledge.words import spaced
from kppo_async.methods.edits.loop import better_start, revised, with_notes
from kppo_async.methods.edits.passages import start_from_passages
from kppo_async.methods.edits.replies import first_sentence
from kppo_async.methods.edits.tag_writer import Revision
from kppo_async.methods.edits.typical import TYPICAL_TOKENS, typical_rows
from kppo_async.methods.failures import failure_lists
from kppo_async.methods.pastes import pastes_of
from kppo_async.methods.search import Search
from kppo_async.scoring.example import Example
from kppo_async.scoring.kind import Kind
from kppo_async.scoring.replies import clip, quote

_FAILURES_SHOWN, _SOLVED_SHOWN, _ROWS_TRIED = 3, 2, 6  # the last two are for each side of a confusion
_ROWS_COMPARED, _COMPARED_CHARS = 100, 600
_NOTE_TOKENS = 80
_CHARS_A_TOKEN, _FEWEST_CHARS_A_TOKEN = 4, 2.5
_TOPIC = ("Rules",)


class Confusion(NamedTuple):
    part: str
    """The label or field that was missed."""
    rival: str
    """The one that was given in its place, if any."""


def suits_groups(task: Task) -> bool:
    return bool(task.kind.legend) and any(task.kind.parts(row.answer) for row in task.train[:100])


def _confusions(kind: Kind, failure: Outcome) -> Iterator[Confusion]:
    wanted, given = kind.parts(failure.example.answer), kind.parts(failure.prediction or "")
    rival = next((part for part in given if part not in wanted), "")
    return (Confusion(part, rival) for part, value in wanted.items() if given.get(part) != value)


def _rows_by_part(search: Search) -> dict[str, list[Example]]:
    rows, found = list(search.task.train), dict[str, list[Example]]()
    search.random("parts").shuffle(rows)
    for row in rows:
        for part in search.task.kind.parts(row.answer):
            found.setdefault(part, []).append(row)
    return found


def _quoted_rows(candidate: Candidate) -> set[str]:
    origins = (note.origin for note in candidate.program.notes.tree.notes())
    return {origin.row for origin in origins if origin and origin.is_quoted_row}


async def learn_from_groups(search: Search) -> None:
    if not search.steps:
        return
    with search.choosing_start():
        by_part = await search.compute(partial(_rows_by_part, search))
        lead = await _start(search, by_part)
    if search.settings.patience and _were_of_no_use(search):
        search.caller.notice(
            "no notes",
            "This optimizer's notes did not help the earlier run, so the update only takes in the new rows. "
            "Give --steps to search all the same.",
        )
    else:
        lead = await _add_notes(search, lead, by_part)
    await search.validate([lead])


def _were_of_no_use(search: Search) -> bool:
    """In the run that this one updates, and nothing has changed that could make them better."""
    start, optimizer = search.task.start, search.caller.models["optimizer"].traits.name
    return start is not None and start.fruitless_optimizer == optimizer and not search.task.passages


async def _add_notes(search: Search, lead: Candidate, by_part: dict[str, list[Example]]) -> Candidate:
    quoted = _quoted_rows(lead)
    teacher = _Teacher(search, by_part, quoted)
    groups: dict[Confusion, list[Outcome]] = {}
    seen: set[Example] = set()
    for step in range(1, search.steps + 1):
        batch = [row for row in dict.fromkeys(search.batches.batch(step)) if row not in seen]
        if not (batch or groups):
            break
        seen.update(batch)
        batch = [row for row in batch if row.text not in quoted] or batch
        for failure in await search.failures(lead, batch, step):
            for confusion in _confusions(search.task.kind, failure):
                groups.setdefault(confusion, []).append(failure)
        accuracy = search.evaluator.score(lead.prompt, batch) if batch else search.history[-1].accuracy
        largest = sorted(groups, key=lambda each: -len(groups[each]))[: search.settings.samples]
        notes = await search.together(
            teacher.proven_note(lead, each, groups.pop(each), step) for each in largest
        )
        lead = await with_notes(search, lead, list(filter(None, notes)), step)
        await search.record(step, [lead], accuracy)
    return lead


async def _start(search: Search, by_part: dict[str, list[Example]]) -> Candidate:
    """The first prompt with typical rows, if validation prefers that. Without recall, no row is stored."""
    first, start, settings = await start_from_passages(search), search.task.start, search.settings
    if not settings.recall:
        return first
    if start and _quoted_rows(first):
        new = start.new_rows or frozenset()
        by_part = {part: rows for part, rows in by_part.items() if all(row.text in new for row in rows)}
    chars = TYPICAL_TOKENS * _CHARS_A_TOKEN
    if cap := settings.max_prompt_tokens:
        chars = min(chars, int(cap * _FEWEST_CHARS_A_TOKEN) - len(first.program.prompt))
    return await better_start(search, first, await search.compute(partial(typical_rows, by_part, chars)))


class _Teacher:
    def __init__(self, search: Search, by_part: dict[str, list[Example]], quoted: set[str]) -> None:
        self._search, self._by_part, self._quoted = search, by_part, quoted

    async def proven_note(
        self, lead: Candidate, confusion: Confusion, failures: Sequence[Outcome], step: int
    ) -> Put | None:
        search, own = self._search, [failure.example for failure in failures[:_FAILURES_SHOWN]]
        sides = [self._likest(part, own) for part in confusion]
        solved = [row for rows in sides for row in rows[-_SOLVED_SHOWN:]]
        others = [row for rows in sides for row in rows[:_ROWS_TRIED] if row not in solved]
        note = await self._write(confusion, failures[:_FAILURES_SHOWN], solved, step)
        program = note and revised(lead.program, Revision([note]), search.settings)
        if not (note and program and (child := await search.accept(program, lead, step))):
            return None
        if await self._gain(lead, child, own, step) <= 0:
            reason = "a note that does not mend its own rows"
        elif await self._gain(lead, child, list(dict.fromkeys(others)), step) < 0:
            reason = "a note that breaks more other rows than it mends"
        else:
            return note
        search.drop(step, reason, note.text, whole=False)
        return None

    def _likest(self, part: str, own: Sequence[Example]) -> list[Example]:
        """Other rows with that label or field. Those most like the failures are the ones a note reaches."""
        said = " ".join(row.text[:_COMPARED_CHARS] for row in own)
        rows = self._by_part.get(part, [])[:_ROWS_COMPARED]
        rows = [row for row in rows if row not in own]
        rows.sort(key=lambda row: (row.text in self._quoted, -likeness(row.text[:_COMPARED_CHARS], said)))
        return rows

    async def _write(
        self, confusion: Confusion, failures: Sequence[Outcome], solved: Sequence[Example], step: int
    ) -> Put | None:
        search, templates = self._search, self._search.templates
        message = partial(
            templates.message,
            "group",
            solved="\n".join(quote(f"{clip(row.text, _COMPARED_CHARS)} -> {row.answer}") for row in solved),
            part=confusion.part,
            rival=templates.fill("rival", rival=confusion.rival) if confusion.rival else "",
        )
        messages = (message(failures=each) for each in failure_lists(templates, failures))
        reply = await search.ask(
            "edits", step, confusion, messages, max_tokens=_NOTE_TOKENS, whole_until=". "
        )
        if reply is None:
            return None
        text, rows = first_sentence(reply), [failure.example for failure in failures]
        shown = [*rows, *solved]
        if spaced(confusion.part) not in spaced(text):
            search.drop(step, "a note that names no expected answer", reply)
        elif await search.compute(lambda: holds_any(text, pastes_of(shown)), (row.question for row in shown)):
            search.drop(step, "a pasted question", reply)
        else:
            return Put(text, _TOPIC, origin=Origin(step, rows[0].text))
        return None

    async def _gain(self, lead: Candidate, child: Candidate, rows: Sequence[Example], step: int) -> float:
        if not rows:
            return 0.0
        search = self._search
        before, after = await search.together(
            search.score(each, rows, "evaluate", step) for each in (lead, child)
        )
        return after - before
