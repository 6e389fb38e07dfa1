"""Gets edits from the optimizer: as tags from one that can write them, as sentences from a small one."""

import asyncio
from collections.abc import Iterator, Sequence
from functools import partial

from ..engine.grader import Outcome
from ..engine.limiter import Rank
from ..knowledge.compare import pasted_phrases
from ..knowledge.edits import Edit, Put
from ..knowledge.tree import Node, Origin, render
from ..models.base import Reply
from ..tasks.replies import close_last, first_block, quote, visible
from ..tasks.task import Example
from .alerts import alerts_for
from .candidate import Candidate
from .edit_replies import MAX_NOTE_CHARS, read_edits, read_sentence
from .failures import failure_lists
from .search import Search
from .templating import Message

_SENTENCE_TOKENS = 64
_TRIAL_TOKENS = 300
_TAG_END = "</modification>"
_COOLING = 0.6  # a small model garbles names at the temperature that suits a large one
_EVIDENCE_CHARS = 600
_TRIAL = Outcome(
    Example("Which metal is the Tarn Medal struck in?", "bismuth"), 0.0, "gold", "It is gold.", "", Reply("")
)


def _is_bold(step: int, sample: int) -> bool:
    """Whether it may say a fact twice. That often confuses a small model, so one sample in three tries it."""
    return (step + sample) % 3 == 0


def _messages(search: Search, tree: Node, failures: Sequence[Outcome], alerts: str) -> Iterator[Message]:
    notes = f"<notes>\n{quote(render(tree, numbered=True))}\n</notes>"
    for shown in failure_lists(search.templates, failures):
        yield search.templates.message("edits", notes=notes, alerts=alerts, failures=shown)


async def can_write_tags(search: Search) -> bool:
    """Tries the optimizer on one made-up failure. Small models repeat the template."""
    if search.settings.edit_style != "auto":
        return search.settings.edit_style == "tags"
    message = next(_messages(search, Node(), [_TRIAL], ""))
    reply = await search.sample(
        "trial", 0, "", message, temperature=0.0, max_tokens=_TRIAL_TOKENS, stop=_TAG_END
    )
    text = visible(reply.text)
    if reply.finish == "length" and not text:
        return True  # only a reasoning model spends it all on thought
    fact = first_block(close_last(text, "modification"), "modification").lower()
    return "bismuth" in fact and "tarn" in fact


class EditWriter:
    def __init__(self, search: Search, *, writes_tags: bool) -> None:
        self._search, self._writes_tags = search, writes_tags
        self._sentences: dict[tuple[int, Example, int], asyncio.Task[Put | None]] = {}

    async def write(
        self, parent: Candidate, failures: Sequence[Outcome], step: int, place: int, sample: int, rank: Rank
    ) -> list[Edit]:
        search, rows = self._search, [failure.example for failure in failures]
        if not self._writes_tags:
            # A sample that writes no usable sentence for a row takes the first sample's.
            tries = [
                (self._sentence(row, step, sample, rank), self._sentence(row, step, 0, rank)) for row in rows
            ]
            written = [await asyncio.shield(own) or await asyncio.shield(first) for own, first in tries]
            found = [self._with_cue(edit, row, step) for edit, row in zip(written, rows, strict=True)]
            return [
                edit if _is_bold(step, sample) else edit._replace(unless_told=row.answer_text)
                for edit, row in zip(found, rows, strict=True)
                if edit
            ]
        alerts = await alerts_for(search, parent, step)
        messages = _messages(search, parent.tree, failures, alerts.text)
        if (reply := await search.ask("edits", step, (place, sample), messages, rank=rank)) is None:
            return []
        notes = [note.text for note in parent.tree.notes()]
        edits = read_edits(reply, notes, rows, step, partial(search.templates.is_echo, "edits"))
        if not edits:
            search.drop(step, "no edit in the reply")
        return edits

    def _with_cue(self, edit: Put | None, row: Example, step: int) -> Put | None:
        """A small model finds a fact more often behind its question. Only a short one may be quoted."""
        cue = " ".join(row.question.split())
        if row.choices or self._search.task.kind == "label" or pasted_phrases([cue]):
            return edit
        text = f"{cue} {edit.text if edit else ' '.join(row.answer.split())}"
        return Put(text, origin=Origin(step, row.text)) if len(text) <= MAX_NOTE_CHARS else edit

    def _sentence(self, row: Example, step: int, sample: int, rank: Rank) -> asyncio.Task[Put | None]:
        """It does not depend on the prompt, so the beam's prompts share it."""
        if (key := (step, row, sample)) not in self._sentences:
            self._sentences[key] = self._search.caller.spawn(self._write_sentence(*key, rank))
        return self._sentences[key]

    async def _write_sentence(self, step: int, row: Example, sample: int, rank: Rank) -> Put | None:
        search = self._search
        evidence = f"Background: {row.explanation[:_EVIDENCE_CHARS]}\n" if row.explanation else ""
        template = "label_sentence" if search.task.kind == "label" and not row.choices else "sentence"
        message = search.templates.message(
            template, question=row.question, answer=row.answer_text, evidence=evidence
        )
        reply = await search.ask(
            "edits",
            step,
            (row.text, sample),
            [message],
            temperature=_COOLING * search.temperature if sample or _is_bold(step, sample) else 0.0,
            max_tokens=_SENTENCE_TOKENS,
            stop=".\n",
            rank=rank,
        )
        edit = read_sentence(reply, row, step) if reply is not None else None
        if reply is not None and not self._with_cue(edit, row, step):
            search.drop(step, "no edit in the reply")
        return edit
