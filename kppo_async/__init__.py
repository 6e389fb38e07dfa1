"""Finds what a language model does not know and writes it into its system prompt."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kppo_async.data.load import Columns, Sizes, load_task, task_from_rows
    from kppo_async.data.task import Task
    from kppo_async.errors import (
        DataError,
        InputError,
        KppoError,
        MetricError,
        ModelError,
        RunFolderError,
        StorageError,
        TransientError,
    )
    from kppo_async.events import (
        Ended,
        Event,
        EventStream,
        Indexing,
        Notice,
        Scoring,
        Spent,
        Started,
        StepDone,
    )
    from kppo_async.knowledge.program import Asking, Program
    from kppo_async.methods.method import Method, Options, read_options
    from kppo_async.methods.registry import register_method
    from kppo_async.methods.search import Search
    from kppo_async.models.base import Model, Price, Reply
    from kppo_async.request import Request
    from kppo_async.result import Result, load_result
    from kppo_async.runs.blocking import optimize_blocking
    from kppo_async.runs.comparison import Comparison, compare
    from kppo_async.runs.evaluation import Evaluation, evaluate
    from kppo_async.runs.models import open_model
    from kppo_async.runs.optimization import optimize
    from kppo_async.runs.saved import load_program
    from kppo_async.scoring.example import Example, Score
    from kppo_async.scoring.kind import Grade, Kind
    from kppo_async.scoring.registry import register_kind
    from kppo_async.settings import Budget, Settings

__all__ = [
    "Asking", "Budget", "Columns", "Comparison", "DataError", "Ended", "Evaluation", "Event", "EventStream",
    "Example", "Grade", "Indexing", "InputError", "Kind", "KppoError", "Method", "MetricError", "Model",
    "ModelError", "Notice", "Options", "Price", "Program", "Reply", "Request", "Result", "RunFolderError",
    "Score", "Scoring", "Search", "Settings", "Sizes", "Spent", "Started", "StepDone", "StorageError", "Task",
    "TransientError", "compare", "evaluate", "load_program", "load_result", "load_task", "open_model",
    "optimize", "optimize_blocking", "read_options", "register_kind", "register_method", "task_from_rows",
]  # fmt: skip

# Lightest first: a name is looked for in this order when it is first used.
_MODULES = (
    "errors", "settings", "models.base", "events", "result", "scoring.example", "knowledge.program",
    "scoring.kind", "scoring.registry", "data.load", "runs.saved", "runs.models", "methods.method",
    "methods.registry", "runs.evaluation", "runs.optimization", "runs.comparison", "runs.blocking",
)  # fmt: skip

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module in _MODULES if name in __all__ else ():
            if hasattr(found := import_module(f".{module}", __name__), name):
                return globals().setdefault(name, getattr(found, name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
