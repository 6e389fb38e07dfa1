"""`kppo-edits`: which of its two searches a task gets, and with what sizes."""

from copy import replace
from typing import Any

from kppo_async.data.task import Task
from kppo_async.methods.edits.groups import learn_from_groups, suits_groups
from kppo_async.methods.edits.loop import edit_ahead
from kppo_async.methods.edits.passages import USUAL_NOTE_TOKENS, leaned_on, start_from_passages
from kppo_async.methods.edits.tag_writer import TagWriter, can_write_tags
from kppo_async.methods.edits.typical import TYPICAL_TOKENS
from kppo_async.methods.kppo.loop import beam_work
from kppo_async.methods.method import Method, Work
from kppo_async.methods.search import Search
from kppo_async.methods.templating import templates_in
from kppo_async.settings import Settings

_GROUP_ROWS, _GROUPS = 50, 8  # in each step
_CALLS_FOR_A_NOTE = 14


def widened(settings: Settings, rows: int, *, samples: int) -> Settings:
    """One prompt, and so many rows a step. If the user has chosen any of these sizes, all stay."""
    sizes: dict[str, Any] = {"batch_size": rows, "window": rows, "samples": samples}
    sizes |= {"beam_width": 1, "lookahead": 0}
    is_free = settings.widen and all(getattr(settings, name) == getattr(Settings, name) for name in sizes)
    return replace(settings, **sizes) if is_free else settings


def for_groups(task: Task, settings: Settings) -> Settings | None:
    """The settings for the search by groups, if the task gets that one."""
    tunes_tags = settings.filter != Settings.filter or "edits" in settings.templates
    is_wanted = settings.edit_style == "groups" or (settings.edit_style == "auto" and not tunes_tags)
    if not (is_wanted and suits_groups(task)):
        return None
    return widened(replace(settings, edit_style="groups"), min(_GROUP_ROWS, len(task.train)), samples=_GROUPS)


async def _settle(search: Search) -> Settings:
    if grouped := for_groups(search.task, search.settings):
        return grouped
    return replace(search.settings, edit_style="tags" if await can_write_tags(search) else "plain")


async def _run(search: Search) -> None:
    if search.settings.edit_style == "groups":
        await learn_from_groups(search)
    else:
        with search.choosing_start():
            start = await start_from_passages(search)
        await edit_ahead(search, TagWriter(search), start)


def _forecast(task: Task, settings: Settings) -> Work:
    """What reading the documents takes is spread over the steps."""
    work, passages, steps = _step_work(task, settings), len(leaned_on(task)), settings.steps or 1
    return work._replace(
        task_calls=work.task_calls + bool(passages) * 2 * len(task.validation) / steps,
        optimizer_calls=work.optimizer_calls + passages / steps,
        learned_tokens=work.learned_tokens + USUAL_NOTE_TOKENS * passages,
    )


def _step_work(task: Task, settings: Settings) -> Work:
    if grouped := for_groups(task, settings):
        rows = grouped.batch_size + _CALLS_FOR_A_NOTE * grouped.samples
        return Work(rows, grouped.samples, 3, 50, learned_tokens=TYPICAL_TOKENS * bool(settings.recall) + 300)
    work = beam_work(task, settings)
    ahead = settings.beam_width * settings.batch_size * bool(settings.lookahead)
    if task.kind.lesson.is_general:
        work = work._replace(optimizer_calls=work.optimizer_calls * work.failures_read, failures_read=1)
    return work._replace(
        task_calls=work.task_calls + ahead,
        tokens_written=100 * work.failures_read,
        steps_at_once=settings.lookahead + 1,
    )


EDITS = Method(
    "kppo-edits",
    _run,
    60,
    "KPPO with small edits in place of rewrites, which is several times faster",
    temperature=0.7,
    templates=templates_in(__package__),
    forecast=_forecast,
    settle=_settle,
    hands_over=lambda settings: "cards" if settings.edit_style == "plain" else None,
    keeps_first_prompt=True,
    recalls=True,
    patience=2,
)
