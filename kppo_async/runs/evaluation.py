"""Scores a prompt that exists already."""

from copy import replace
from dataclasses import dataclass
from pathlib import Path

from kppo_async.data.load import load_unsplit
from kppo_async.data.task import SPLITS, Split, Task
from kppo_async.engine.background import off_loop
from kppo_async.engine.caller import Progress, open_caller
from kppo_async.engine.evaluator import Evaluator
from kppo_async.engine.shared_model import share
from kppo_async.errors import InputError
from kppo_async.events import Listener
from kppo_async.knowledge.program import Program
from kppo_async.methods.search import first_program
from kppo_async.models.base import Model
from kppo_async.result import Accounts, Answer
from kppo_async.runs.inputs import TaskSource, as_task, require_rows
from kppo_async.runs.summary import accounts, answer
from kppo_async.scoring.example import Example, Metric
from kppo_async.scoring.kind import Kind
from kppo_async.scoring.kinds.free import Free
from kppo_async.settings import Budget, Settings


@dataclass(frozen=True, slots=True)
class Evaluation:
    score: float
    unreadable: int
    rows: list[tuple[Example, Answer]]
    tokens: Accounts
    judged: int
    """Verdicts that were the judge model's."""
    weights: list[float]
    """How much each row counts in `score`."""


async def evaluate(
    task: TaskSource,
    prompt: str | Program,
    *,
    task_model: Model,
    judge_model: Model | None = None,
    split: Split = "test",
    settings: Settings | None = None,
    instruction: str | None = None,
    metric: Metric | None = None,
    on_event: Listener | None = None,
) -> Evaluation:
    """Scores a prompt or a program on one split, as `optimize` would draw it, or on all the rows given."""
    if split not in SPLITS:
        raise InputError(f"split must be train, validation or test, not {split!r}.")
    settings = settings or Settings()
    if not isinstance(task, Task | str | Path):
        task, split = await off_loop(load_unsplit, task), "test"
    task = await as_task(task, settings, instruction=instruction, metric=metric)
    require_rows(task, split)
    if isinstance(prompt, str):
        program = first_program(task, settings).with_prompt(prompt)
    else:
        program = prompt if instruction is None else replace(prompt, instruction=instruction)
        if isinstance(program.kind, Free) and not task.metric:
            raise InputError(
                "This program was scored by a metric. Give the same one with --metric, or metric=."
            )
        if isinstance(program.kind, Kind) and not task.metric:
            task = replace(task, kind=program.kind)
    rows = getattr(task, split)
    if program.recall:
        await off_loop(program.recall.index.prepare, [row.text for row in rows])
    models = share(task_model), share(judge_model or task_model)
    async with open_caller(*models, Budget(), None, on_event or (lambda _: None)) as caller:
        evaluator = Evaluator(task, settings, caller)
        evaluator.begin_phase([scored := evaluator.prompt(program)], rows)

        def progress() -> Progress:
            now, meter = evaluator.progress(), caller.meter
            left = meter.tempo.seconds_for(now.rows_wanted - now.rows_done, meter.seconds, are_under_way=True)
            return now._replace(seconds_left=meter.tempo.row_seconds and left)

        caller.progress = progress
        outcomes = await evaluator.outcomes(scored, rows, split, 0)
        caller.report()
    return Evaluation(
        task.kind.total(rows, [outcome.score for outcome in outcomes]),
        sum(outcome.prediction is None for outcome in outcomes),
        [(outcome.example, answer(outcome)) for outcome in outcomes],
        accounts(caller),
        sum(outcome.was_judged for outcome in outcomes),
        task.kind.weights(rows),
    )
