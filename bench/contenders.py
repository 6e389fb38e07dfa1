"""Our own methods as contenders for speed."""

from copy import replace
from typing import Any

from kppo_async import Budget, Event, Model, StepDone, optimize

from . import yardsticks  # noqa: F401
from .job import Chat, Job, Moment, Run


async def search(job: Job, task_model: Model, optimizer_model: Model, **settings: Any) -> Run:
    """The clock stops once the prompt is chosen on validation, as it does for the peers."""
    steps: list[StepDone] = []

    def listen(event: Event) -> None:
        if isinstance(event, StepDone):
            steps.append(event)

    result = await optimize(
        # A run needs a test row. This one has been answered by then, so it costs nothing.
        replace(job.task, test=job.task.validation[:1]),
        task_model=task_model,
        optimizer_model=optimizer_model,
        settings=replace(job.settings, **settings),
        budget=Budget(max_seconds=job.seconds),
        on_event=listen,
    )
    timeline = [Moment(0.0, job.first), *(Moment(step.seconds, Chat(step.beam[0])) for step in steps)]
    tokens = result.tokens
    return Run(
        [*timeline, Moment(result.seconds, Chat(result.prompt))],
        result.seconds,
        tokens.task.calls + tokens.task.aborted,
        tokens.task.total + tokens.optimizer.total,
        tokens.optimizer.completion,
        [step.beam for step in steps],
    )
