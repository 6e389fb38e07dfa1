"""What every contender is given, and what it hands back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Protocol

from kppo_async.data.task import Task
from kppo_async.knowledge.program import Program
from kppo_async.methods.search import first_program
from kppo_async.models.base import Model
from kppo_async.request import Request
from kppo_async.scoring.example import Example
from kppo_async.settings import Settings

Messages = list[dict[str, str]]
PASTED_TOKENS = 2000
"""Of training rows, in a fixed prompt that is made of them."""


class Asker(Protocol):
    """What a contender returns."""

    def ask(self, job: Job, row: Example) -> Messages:
        """The chat that it sends for the row."""


class Chat(NamedTuple):
    """A system prompt, and any worked examples that follow it as turns of the chat."""

    system: str
    demos: tuple[tuple[str, str], ...] = ()

    def messages(self, user: str) -> Messages:
        turns = [turn for demo in self.demos for turn in zip(("user", "assistant"), demo, strict=True)]
        chat = [*[("system", self.system)] * bool(self.system), *turns, ("user", user)]
        return [{"role": role, "content": text} for role, text in chat]

    def ask(self, job: Job, row: Example) -> Messages:
        return self.messages(job.request(row).user)


class Moment(NamedTuple):
    seconds: float
    program: Asker


@dataclass(frozen=True)
class Job:
    task: Task
    url: str
    task_model: str = "task"
    optimizer_model: str = "optimizer"
    settings: Settings = field(default_factory=Settings)
    """Its seed and its two limits on replies hold for the peers too."""
    seconds: float | None = None
    """A hard deadline for the search, its choice on validation included."""
    task_calls: int | None = None
    """A peer stops once it has made this many. Remembered answers are free."""
    is_slow: bool = False
    """The budget allows few calls of the optimizer, so the peers are set up to make the most of them."""
    simulated: Mapping[str, Model] | None = None
    """Models by name, which a peer calls on a virtual clock in place of the server."""

    @property
    def first(self) -> Chat:
        return Chat(self.program.prompt)

    @cached_property
    def program(self) -> Program:
        return first_program(self.task, self.settings)

    def request(self, row: Example) -> Request:
        """Under the first prompt."""
        return self.program.build(row.question, row.choices)

    def score(self, row: Example, reply: str) -> float:
        """There is no judge, so a reply that code is unsure of counts as wrong."""
        grade = self.task.kind.grade(row, reply)
        return grade.score if grade else 0.0


@dataclass
class Run:
    timeline: list[Moment]
    """What the contender would have returned from each moment on. The last is what it did return."""
    seconds: float = 0.0
    task_calls: int = 0
    """Those that were started, aborted ones too."""
    tokens: int = 0
    """Read and written by both models, in the calls that were answered."""
    optimizer_written: int = 0
    beams: list[tuple[str, ...]] = field(default_factory=list)
    """At each step, for our own methods."""

    def at(self, seconds: float) -> Moment:
        return next(moment for moment in reversed(self.timeline) if moment.seconds <= seconds)
