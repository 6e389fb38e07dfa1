"""Scores a prompt that exists already."""

from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Literal

from ..engine.background import off_loop
from ..engine.caller import open_caller
from ..engine.evaluator import Evaluator
from ..engine.shared_model import share
from ..errors import InputError
from ..events import Listener
from ..models.base import Model
from ..result import Accounts, Answer
from ..settings import Budget, Settings
from ..tasks.load import load_unsplit
from ..tasks.task import Example, Metric, Task
from .inputs import TaskSource, as_task, require_rows
from .summary import accounts, answer

Split = Literal["train", "validation", "test"]


@dataclass(frozen=True, slots=True)
class Evaluation:
    score: float
    unreadable: int
    rows: list[tuple[Example, Answer]]
    tokens: Accounts


async def evaluate(
    task: TaskSource,
    prompt: str,
    *,
    task_model: Model,
    judge_model: Model | None = None,
    split: Split = "test",
    settings: Settings | None = None,
    instruction: str | None = None,
    metric: Metric | None = None,
    on_event: Listener | None = None,
) -> Evaluation:
    """Scores the prompt on one split of a task, as `optimize` would split it, or on all the rows given."""
    if split not in ("train", "validation", "test"):
        raise InputError(f"split must be train, validation or test, not {split!r}.")
    settings = settings or Settings()
    if not isinstance(task, Task | str | Path):
        task, split = await off_loop(load_unsplit, task), "test"
    task = await as_task(task, settings.seed, instruction=instruction, metric=metric)
    require_rows(task, split)
    models = share(task_model), share(judge_model or task_model)
    async with open_caller(*models, Budget(), None, on_event or (lambda _: None)) as caller:
        evaluator = Evaluator(task, settings, caller)
        outcomes = await evaluator.outcomes(evaluator.prompt(prompt), getattr(task, split), split, 0)
        caller.report()
    return Evaluation(
        fmean(outcome.score for outcome in outcomes),
        sum(outcome.prediction is None for outcome in outcomes),
        [(outcome.example, answer(outcome)) for outcome in outcomes],
        accounts(caller),
    )
