"""What every contender is given, and what it hands back."""

from dataclasses import dataclass, field
from typing import NamedTuple

from kppo_async.methods.search import FIRST_PROMPT
from kppo_async.settings import Settings
from kppo_async.tasks.task import Task


class Program(NamedTuple):
    """A system prompt, and any worked examples that follow it as turns of the chat."""

    system: str
    demos: tuple[tuple[str, str], ...] = ()

    def messages(self, user: str) -> list[dict[str, str]]:
        turns = [turn for demo in self.demos for turn in zip(("user", "assistant"), demo, strict=True)]
        chat = [*[("system", self.system)] * bool(self.system), *turns, ("user", user)]
        return [{"role": role, "content": text} for role, text in chat]


class Moment(NamedTuple):
    seconds: float
    program: Program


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
    small_optimizer: bool = False
    """The optimizer is slow and cannot follow a long template, so the peers are set up for that."""

    @property
    def first(self) -> Program:
        return Program(FIRST_PROMPT if self.task.first_prompt is None else self.task.first_prompt)


@dataclass
class Run:
    timeline: list[Moment]
    """What the contender would have returned from each moment on. The last is what it did return."""
    seconds: float = 0.0
    task_calls: int = 0
    tokens: int = 0
    """Read and written by both models, in the calls that were answered."""
    optimizer_written: int = 0
    beams: list[tuple[str, ...]] = field(default_factory=list)
    """At each step, for our own methods."""

    def at(self, seconds: float) -> Moment:
        return next(moment for moment in reversed(self.timeline) if moment.seconds <= seconds)
