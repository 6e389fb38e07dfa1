"""Finds what a language model does not know and writes it into its system prompt."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .errors import (
        DataError,
        InputError,
        KppoError,
        MetricError,
        ModelError,
        RunFolderError,
        StorageError,
        TransientError,
    )
    from .events import Ended, Event, EventStream, Notice, Scoring, Spent, Started, StepDone
    from .models.base import Model, Price, Reply, Request
    from .result import Result, load_result
    from .runs.evaluation import Evaluation, evaluate
    from .runs.models import open_model
    from .runs.optimization import optimize
    from .settings import Budget, Settings
    from .tasks.load import Columns, Sizes, load_task, task_from_rows
    from .tasks.task import Example, Score, Task

__all__ = [
    "Budget", "Columns", "DataError", "Ended", "Evaluation", "Event", "EventStream", "Example", "InputError",
    "KppoError", "MetricError", "Model", "ModelError", "Notice", "Price", "Reply", "Request", "Result",
    "RunFolderError", "Score", "Scoring", "Settings", "Sizes", "Spent", "Started", "StepDone", "StorageError",
    "Task", "TransientError", "evaluate", "load_result", "load_task", "open_model", "optimize",
    "task_from_rows",
]  # fmt: skip

# Lightest first: a name is looked for in this order when it is first used.
_MODULES = (
    "errors", "settings", "models.base", "tasks.task", "events", "result", "tasks.load", "runs.models",
    "runs.evaluation", "runs.optimization",
)  # fmt: skip

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module in _MODULES if name in __all__ else ():
            if hasattr(found := import_module(f".{module}", __name__), name):
                return globals().setdefault(name, getattr(found, name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
