"""One run, from its inputs to its result."""

import asyncio
from collections.abc import Coroutine
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Literal

from ..engine.background import off_loop
from ..engine.budget import BudgetReached, Limit
from ..engine.caller import Caller, open_caller
from ..engine.limiter import Urgency
from ..engine.shared_model import share
from ..errors import InputError
from ..events import Ended, Listener, Started
from ..methods.registry import METHODS, resolve
from ..methods.search import Search
from ..models.base import Model
from ..result import Result, StopReason
from ..settings import Budget, Settings
from ..tasks.task import Metric, Task
from . import folder
from .final import rows_to_reserve, score_finalists
from .inputs import TaskSource, as_task, require_rows
from .summary import summarize

_WHEN_IDLE = (Urgency.GUESS, 1000)
_CLOCK_CHECK = 0.1


async def optimize(
    task: TaskSource,
    *,
    task_model: Model,
    optimizer_model: Model | None = None,
    settings: Settings | None = None,
    budget: Budget | None = None,
    first_prompt: str | None = None,
    instruction: str | None = None,
    metric: Metric | None = None,
    out: str | Path | None = None,
    on_event: Listener | None = None,
) -> Result:
    """Learns a system prompt for the task: a Task, a built-in name, a path, or rows.

    With `out`, every call is journalled there, and the same call again resumes.
    """
    emit = on_event or (lambda _: None)
    outcome: Literal["finished", "failed", "cancelled"] = "failed"
    try:
        settings, budget = settings or Settings(), budget or Budget()
        task = await as_task(
            task, settings.seed, first_prompt=first_prompt, instruction=instruction, metric=metric
        )
        require_rows(task, "train", "validation", "test")
        settings = resolve(settings, task)
        models = share(task_model), share(optimizer_model or task_model)
        async with AsyncExitStack() as stack:
            journal = result = None
            if out is not None:
                names = (model.traits.name for model in models)
                journal = await stack.enter_async_context(folder.claim(Path(out), task, settings, *names))
                result = await off_loop(folder.finished_result, journal.folder, settings, budget)
            if result is None:
                async with open_caller(*models, budget, journal, emit) as caller:
                    result = await _run(task, settings, budget, caller)
                if journal:
                    await off_loop(folder.save, journal.folder, result)
        outcome = "finished"
        return result
    except asyncio.CancelledError:
        outcome = "cancelled"
        raise
    finally:
        emit(Ended(outcome))


async def _run(task: Task, settings: Settings, budget: Budget, caller: Caller) -> Result:
    assert settings.method
    method = METHODS[settings.method]
    search = Search(task, settings, caller, keep_first_prompt=method.keeps_first_prompt)
    calls = sum(usage.calls for usage in caller.accountant.computed.values())
    caller.emit(Started(task.name, settings.method, search.steps, calls))

    async def learn() -> None:
        await caller.wait_for_room()
        cap = settings.max_prompt_tokens
        if cap and not await search.fits(search.first.text, cap, 0):
            raise InputError(f"The first prompt alone is longer than max_prompt_tokens ({cap}).")
        ahead = caller.spawn(
            search.evaluator.fetch(search.first.prompt, task.validation, "validation", 0, _WHEN_IDLE)
        )
        caller.meter.reserved_rows = partial(rows_to_reserve, search, ahead)
        await method.run(search)

    reached = await _within_budget(caller, learn())
    caller.meter.reserved_rows = lambda: 0
    reached = await _within_budget(caller, score_finalists(search)) or reached
    await caller.settle(abandon_paid=reached == "max_seconds")
    caller.report()
    reason: StopReason = reached or ("steps" if len(search.history) >= search.steps else "converged")
    return await off_loop(summarize, search, budget, reason)


async def _within_budget(caller: Caller, work: Coroutine[None, None, None]) -> Limit | None:
    """Each call checks the budget before it goes. Time also runs out between calls."""
    task = caller.spawn(work)
    try:
        while not task.done():
            await asyncio.wait([task], timeout=_CLOCK_CHECK if caller.meter.has_deadline else None)
            if not (task.done() or caller.is_replaying):
                caller.meter.check()
        task.result()
    except BudgetReached as stop:
        await caller.settle(abandon_paid=stop.limit == "max_seconds")
        return stop.limit
    return None
