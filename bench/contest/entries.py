"""Our own entries in the contest, and the controls."""

import asyncio
import random
from copy import replace
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from kppo_async import Budget, Event, Example, Program, Spent, load_program, open_model, optimize
from kppo_async.data.embeddings import embed
from kppo_async.data.indexes import EmbeddingIndex
from kppo_async.engine.caller import estimate_tokens
from kppo_async.methods.registry import resolve
from kppo_async.runs import programs
from kppo_async.runs.recall import find_neighbours

from ..job import PASTED_TOKENS, Chat, Job, Messages, Moment, Run


@dataclass(frozen=True, eq=False)
class Shipped:
    """A program as a user would load it."""

    program: Program

    def ask(self, job: Job, row: Example) -> Messages:
        return list(self.program.request(row.question, row.choices)["messages"])


def default_run(job: Job, *, steps: int | None = None) -> tuple[Run, Run]:
    """One run, seen twice: by what `program.json` held at each moment, and by what `prompt.md` did."""
    kept: list[tuple[float, Program]] = []
    written = 0

    def look(folder: Path, seconds: float) -> None:
        nonlocal written
        file = folder / programs.FILE
        if file.exists() and file.stat().st_mtime_ns != written:
            written = file.stat().st_mtime_ns
            kept.append((seconds, load_program(file)))

    async def search(folder: Path) -> Run:
        def listen(event: Event) -> None:
            if isinstance(event, Spent):
                look(folder, event.seconds)

        async with (
            open_model(job.task_model, url=job.url) as task_model,
            open_model(job.optimizer_model, url=job.url) as optimizer_model,
        ):
            result = await optimize(
                # A run needs a test row. This one has been answered by then, so it costs nothing.
                replace(job.task, test=job.task.validation[:1]),
                task_model=task_model,
                optimizer_model=task_model if job.optimizer_model == job.task_model else optimizer_model,
                settings=replace(job.settings, steps=job.settings.steps if steps is None else steps),
                budget=Budget(max_seconds=job.seconds),
                out=folder,
                on_event=listen,
            )
        look(folder, result.seconds)
        task, optimizer = result.tokens.task, result.tokens.optimizer
        return Run(
            [], result.seconds, task.calls + task.aborted, task.total + optimizer.total, optimizer.completion
        )

    with TemporaryDirectory() as folder:
        run = asyncio.run(search(Path(folder)))
    start = Moment(0.0, job.first)
    return (
        replace(run, timeline=[start, *(Moment(seconds, Shipped(each)) for seconds, each in kept)]),
        replace(run, timeline=[start, *(Moment(seconds, Chat(each.prompt)) for seconds, each in kept)]),
    )


def pasted_rows(job: Job) -> Run:
    """Training rows at random. The one that crosses the limit goes in too, so there is always one."""
    text, rows = f"{job.first.system}\n", job.task.train
    for row in random.Random(job.settings.seed).sample(rows, len(rows)):
        text += f"\nQ: {row.question}\nA: {row.answer_text}"
        if estimate_tokens(text) >= PASTED_TOKENS:
            break
    return Run([Moment(0.0, Chat(text))])


def copied_scores(job: Job, *, is_ranked: bool) -> list[float]:
    """Each test row gets the answer of a training row: the first that recall shows, or the plain nearest."""
    task = job.task
    found = find_neighbours(task, resolve(job.settings, task), print)
    index = found.recall.index
    if is_ranked:
        sources = list(map(found.nearest, task.test))
    elif isinstance(index, EmbeddingIndex):
        cosines = embed([row.text for row in task.test]) @ index.vectors.T
        sources = [found.rows[at] for at in cosines.argmax(axis=1).tolist()]
    else:
        sources = [found.rows[next(iter(index.nearest(row.text)), 0)] for row in task.test]
    return [job.score(row, task.kind.gold(source)) for row, source in zip(task.test, sources, strict=True)]
