"""Gets edits as tags, from an optimizer that can write them."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from ..engine.grader import Outcome
from ..engine.limiter import Rank
from ..knowledge.edits import Edit
from ..knowledge.tree import Node, render
from ..models.base import Reply
from ..tasks.replies import close_last, first_block, quote, visible
from ..tasks.task import Example
from .alerts import alerts_for
from .candidate import Candidate
from .edit_replies import read_edits
from .failures import failure_lists
from .search import Search
from .templating import Message

_TRIAL_TOKENS = 300
_TAG_END = "</modification>"
_TRIAL = Outcome(
    Example("Which metal is the Tarn Medal struck in?", "bismuth"), 0.0, "gold", "It is gold.", "", Reply("")
)


class Revision(NamedTuple):
    edits: Sequence[Edit] = ()
    examples: str = ""
    """Replace the parent's worked examples, if given."""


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


class TagWriter:
    def __init__(self, search: Search) -> None:
        self._search = search

    async def write(
        self, parent: Candidate, failures: Sequence[Outcome], step: int, place: int, sample: int, rank: Rank
    ) -> Revision:
        search, rows = self._search, [failure.example for failure in failures]
        alerts = await alerts_for(search, parent, step)
        messages = _messages(search, parent.tree, failures, alerts.text)
        if (reply := await search.ask("edits", step, (place, sample), messages, rank=rank)) is None:
            return Revision()
        notes = [note.text for note in parent.tree.notes()]
        edits = read_edits(reply, notes, rows, step, partial(search.templates.is_echo, "edits"))
        if not edits:
            search.drop(step, "no edit in the reply")
        return Revision(edits)
