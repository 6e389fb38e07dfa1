"""Gets edits as tags, from an optimizer that can write them."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple, TypeGuard

from kppo_async.engine.candidate import Candidate
from kppo_async.engine.grader import Outcome
from kppo_async.engine.limiter import Rank
from kppo_async.knowledge.compare import share_lost
from kppo_async.knowledge.edits import Edit, Put, Remove, apply_edits
from kppo_async.knowledge.notes import Notes
from kppo_async.knowledge.reasoning import visible
from kppo_async.knowledge.recall import Worked
from kppo_async.knowledge.tree import Node, render
from kppo_async.methods.alerts import MOST_LOST, alerts_for
from kppo_async.methods.edits.replies import Reading, read_edits, statements
from kppo_async.methods.failures import RAMBLING, briefs
from kppo_async.methods.search import Search
from kppo_async.methods.templating import Message
from kppo_async.models.base import Reply
from kppo_async.scoring.example import Example
from kppo_async.scoring.kind import Lesson
from kppo_async.scoring.replies import clip, quote

_TRIAL_TOKENS = 300
_TRIAL = [
    Outcome(Example(question, answer), 0.0, wrong, f"It is {wrong}.", "", Reply(""))
    for question, answer, wrong in (
        ("Which metal is the Tarn Medal struck in?", "bismuth", "gold"),
        ("Which town lies below Mount Essary?", "Quenby", "Leeds"),
    )
]
_TRIAL_FACTS = (("tarn", "bismuth"), ("essary", "quenby"))


class Revision(NamedTuple):
    edits: Sequence[Edit] = ()
    examples: tuple[Worked, ...] = ()
    """Replace the parent's worked examples, if given."""
    reply: str = ""
    """What the optimizer wrote."""


@lru_cache(maxsize=16)  # each sample of a step shows the same notes
def _numbered(notes: Notes) -> str:
    return f"<notes>\n{quote(render(notes.tree, numbered=True))}\n</notes>"


def _messages(
    search: Search, lesson: Lesson, notes: Notes, failures: Sequence[Outcome], alerts: str
) -> Iterator[Message]:
    templates = search.templates
    revising = templates.fill("revising") + "\n" if notes.text else ""
    for brief in briefs(templates, lesson, failures):
        parts = lesson._asdict() | brief._asdict()
        yield templates.message("edits", notes=_numbered(notes), alerts=alerts, revising=revising, **parts)


async def can_write_tags(search: Search) -> bool:
    """Tries the optimizer on two made-up failures, and tells the user if it fails."""
    if search.settings.edit_style in ("tags", "plain"):
        return search.settings.edit_style == "tags"
    message = next(_messages(search, Lesson(), Notes(), _TRIAL, ""))
    reply = await search.sample("trial", 0, "", message, temperature=0.0, max_tokens=_TRIAL_TOKENS)
    text = visible(reply.text)
    notes = [block.text.lower() for block in statements(text)]
    found = sum(any(one in note and other in note for note in notes) for one, other in _TRIAL_FACTS)
    # Being cut off says nothing against a model: it may be wordy, or have spent its room on thought.
    if found == len(_TRIAL_FACTS) or (reply.finish == "length" and (found or not text)):
        return True
    search.caller.notice(
        "small optimizer",
        f"The optimizer did not write its trial notes in tags: it replied {clip(text, 120)!r}. So the run "
        "uses the method cards. --edit-style tags overrides this.",
    )
    return False


def _is_merge(edit: Edit) -> TypeGuard[Put]:
    return isinstance(edit, Put) and len(edit.replaces) > 1


def _wiped(tree: Node, edits: Sequence[Edit], allowed: float) -> list[Node]:
    """The notes that the edits take away, if they are too many. A merge that keeps their words takes none."""
    notes = tree.notes()
    gone = {note for edit in edits if isinstance(edit, Remove) for note in edit.notes}
    merged = {note for edit in edits if _is_merge(edit) for note in edit.replaces}
    if merged and share_lost(tree, render(apply_edits(tree, edits))) > allowed:
        gone |= merged
    return [note for note in notes if note.id in gone] if len(gone) > max(1, allowed * len(notes)) else []


class TagWriter:
    def __init__(self, search: Search) -> None:
        self._search = search

    async def write(
        self, parent: Candidate, failures: Sequence[Outcome], step: int, place: int, sample: int, rank: Rank
    ) -> Revision:
        search, alerts = self._search, await alerts_for(self._search, parent, step)
        # Asked for several rules at once, a small optimizer writes one and stops.
        shares = [[each] for each in failures] if search.task.kind.lesson.is_general else [failures]
        asked = await search.together(
            self._ask(parent, share, "" if at else alerts.text, step, (place, sample, *[at] * bool(at)), rank)
            for at, share in enumerate(shares)
        )
        if not (answered := list(filter(None, asked))):
            return Revision()
        reply = "\n".join(text for text, _ in answered)
        edits = [edit for _, reading in answered for edit in reading.edits]
        refused = [part for _, reading in answered for part in reading.refused]
        if wiped := _wiped(parent.program.notes.tree, edits, MOST_LOST + alerts.share_to_cut):
            kept = (edit for edit in edits if not isinstance(edit, Remove))
            edits = [edit._replace(replaces=()) if _is_merge(edit) else edit for edit in kept]
            refused.append(("a removal of most notes", "\n".join(note.text for note in wiped)))
        if not edits:
            search.drop(step, refused[0][0] if refused else "no edit in the reply", reply)
            return Revision()
        for reason, text in refused:
            search.drop(step, reason, text, whole=False)
        return Revision(edits, reply=reply)

    async def _ask(
        self,
        parent: Candidate,
        failures: Sequence[Outcome],
        alerts: str,
        step: int,
        sample: object,
        rank: Rank,
    ) -> tuple[str, Reading] | None:
        search, rows = self._search, [failure.example for failure in failures]
        lesson, notes = search.task.kind.lesson, parent.program.notes
        messages = _messages(search, lesson, notes, failures, alerts)
        reply = await search.ask(
            "edits", step, sample, messages, rank=rank, stop=RAMBLING, whole_until="</modification>"
        )
        if reply is None:
            return None
        is_echo = partial(search.templates.is_echo, "edits", sample=lesson.sample)
        read = partial(read_edits, reply, notes.tree.notes(), rows, step, lesson, is_echo)
        return reply, await search.compute(read, (row.question for row in rows))
