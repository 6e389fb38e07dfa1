"""Gets edits where the optimizer cannot write tags: as cards, or as one sentence of its own a failure."""

import asyncio
from collections.abc import Sequence

from kppo_async.engine.background import shared
from kppo_async.engine.candidate import Candidate
from kppo_async.engine.grader import Outcome
from kppo_async.engine.limiter import Rank
from kppo_async.knowledge.edits import Put
from kppo_async.knowledge.tree import Origin
from kppo_async.methods.cards.cards import Cards
from kppo_async.methods.edits.replies import read_sentence
from kppo_async.methods.edits.tag_writer import Revision
from kppo_async.methods.search import Search
from kppo_async.scoring.example import Example

_SENTENCE_TOKENS = 64
_COOLING = 0.85  # a small model garbles names at the temperature that suits a large one
_EVIDENCE_CHARS = 600
_RECENT_ROWS = 48


class PlainWriter:
    def __init__(self, search: Search, cards: Cards) -> None:
        self._search, self._cards, self._batches = search, cards, search.batches
        self._sentences: dict[tuple[int, Example, int], asyncio.Task[Put | None]] = {}

    async def write(
        self, parent: Candidate, failures: Sequence[Outcome], step: int, place: int, sample: int, rank: Rank
    ) -> Revision:
        """Cards and sentences take turns, until cards of facts have won."""
        cards, rows = self._cards, [failure.example for failure in failures]
        have_won = bool(parent.program.examples)
        if not (cards.suit_the_task and (have_won or (step + sample) % 2)):
            return Revision(await self._in_sentences(rows, step, sample, rank))
        recent = self._batches.window(step, _RECENT_ROWS)
        self._search.random("examples", step, sample).shuffle(recent)
        # The first list covers the right answers too, as it would mislead the model on facts that it lacks.
        carded = rows if have_won else self._batches.batch(step)
        notes = [
            Put(card.reply, origin=Origin(step, row.text, "code"))
            for row in carded
            if (card := cards.of(row))
        ]
        notes += await self._in_sentences([row for row in rows if not cards.of(row)], step, sample, rank)
        return Revision(notes, cards.examples([*rows, *recent] if have_won else recent))

    async def _in_sentences(self, rows: Sequence[Example], step: int, sample: int, rank: Rank) -> list[Put]:
        # A sample that writes no usable sentence for a row takes the first sample's.
        tries = [[self._sentence(row, step, each, rank) for each in (sample, 0)] for row in rows]
        written = [await shared(own) or await shared(first) for own, first in tries]
        return list(filter(None, written))

    def _sentence(self, row: Example, step: int, sample: int, rank: Rank) -> asyncio.Task[Put | None]:
        """It does not depend on the prompt, so the beam's prompts share it."""
        if (key := (step, row, sample)) not in self._sentences:
            self._sentences[key] = self._search.start(self._write_sentence(*key, rank))
        return self._sentences[key]

    async def _write_sentence(self, step: int, row: Example, sample: int, rank: Rank) -> Put | None:
        search = self._search
        evidence = f"Background: {row.explanation[:_EVIDENCE_CHARS]}\n" if row.explanation else ""
        template = "label_sentence" if search.task.kind.has_classes and not row.choices else "sentence"
        message = search.templates.message(
            template, question=row.question, answer=row.answer_text, evidence=evidence
        )
        reply = await search.ask(
            "edits",
            step,
            (row.text, sample),
            [message],
            # A row that fails again would get the same sentence, unless a step samples now and then.
            temperature=_COOLING * search.temperature if sample or step % 3 == 0 else 0.0,
            max_tokens=_SENTENCE_TOKENS,
            stop=".\n",
            rank=rank,
        )
        if reply is None:
            return None
        if not (edit := await search.compute(lambda: read_sentence(reply, row, step), [row.question])):
            search.drop(step, "a sentence that does not tie the answer to its question", reply)
        return edit
