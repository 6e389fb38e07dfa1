"""The loop of `kppo-edits`, with cards and sentences as its proposals."""

from copy import replace

from kppo_async.data.task import Task
from kppo_async.methods.cards.cards import Cards
from kppo_async.methods.cards.plain_writer import PlainWriter
from kppo_async.methods.edits.loop import edit_ahead
from kppo_async.methods.edits.method import EDITS, widened
from kppo_async.methods.method import Work
from kppo_async.methods.search import Search
from kppo_async.methods.templating import templates_in
from kppo_async.settings import Settings

_SENTENCE_ROWS, _CARD_ROWS = 16, 48


async def _cards(search: Search) -> Cards:
    return await search.compute(lambda: Cards(search.task, search.first.program))


async def _run(search: Search) -> None:
    await edit_ahead(search, PlainWriter(search, await _cards(search)), search.first)


async def _settle(search: Search) -> Settings:
    """A small optimizer's samples barely differ, so more rows for each candidate beat more candidates."""
    settings = replace(search.settings, edit_style="plain")
    rows = min(_CARD_ROWS if (await _cards(search)).suit_the_task else _SENTENCE_ROWS, len(search.task.train))
    if (wide := widened(settings, rows, samples=1)) is not settings:
        search.caller.notice(
            "widened",
            f"The optimizer is small, so each step takes {rows} rows and one prompt. "
            "--no-widen keeps the paper's sizes.",
        )
    return wide


def _forecast(task: Task, settings: Settings) -> Work:
    """Cards are long from the first step on."""
    rows = min(_CARD_ROWS, len(task.train)) if settings.widen else settings.window
    cards = min(rows * (settings.steps or 0) / 2 + rows / 2, len(task.train))
    return Work(2 * rows, rows / 4, 1, 20, learned_tokens=12 * cards + 500)


CARDS = replace(
    EDITS,
    name="cards",
    run=_run,
    about="Notes that code writes from the rows, for an optimizer that is too small to write edits",
    templates=templates_in(__package__),
    forecast=_forecast,
    settle=_settle,
    hands_over=lambda _: None,
)
