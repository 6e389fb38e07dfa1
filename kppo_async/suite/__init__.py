"""Runs tasks x variants x seeds at once on shared models, and compares them as the paper does."""

from ..report.comparison import is_suite, write_comparison
from ..report.comparison_folder import RunId
from .events import Planned, RunEvent, RunFailed, RunFinished, SuiteEvent, SuiteNotice, TaskLoaded
from .grid import PAPER_TASKS, TABLE_II_TASKS, VARIANTS
from .runner import SuiteOutcome, run_suite

__all__ = [
    "PAPER_TASKS", "TABLE_II_TASKS", "VARIANTS", "Planned", "RunEvent", "RunFailed", "RunFinished", "RunId",
    "SuiteEvent", "SuiteNotice", "SuiteOutcome", "TaskLoaded", "is_suite", "run_suite", "write_comparison",
]  # fmt: skip
