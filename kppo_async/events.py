"""What a run reports while it goes."""

import asyncio
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Started:
    task: str
    method: str
    steps: int
    journalled_calls: int
    """Above 0 when the run resumes."""


@dataclass(frozen=True, slots=True)
class Spent:
    """The totals so far, of both models. Sent about twice a second."""

    seconds: float
    calls: int
    prompt_tokens: int
    cached_tokens: int | None
    completion_tokens: int
    cost: float | None
    phase: Literal["search", "scoring"] = "search"
    rows_done: int = 0
    rows_wanted: int = 0
    """Of the step or the scoring that is under way. A step finds out as it goes how many it wants."""
    seconds_left: float | None = None
    """An estimate for the whole run, with its final scoring."""


@dataclass(frozen=True, slots=True)
class StepDone:
    step: int
    seconds: float
    accuracy: float
    """Of the best prompt, on the rows that the method judged it by."""
    notes: int
    beam: tuple[str, ...]
    """The prompts that the run would choose from if it ended now, best first."""


@dataclass(frozen=True, slots=True)
class Scoring:
    split: Literal["validation", "test"]


@dataclass(frozen=True, slots=True)
class Indexing:
    """Recall's index is being built, which takes a while with many training rows."""

    what: str
    done: int
    total: int


@dataclass(frozen=True, slots=True)
class Notice:
    """Something that a person should know, with what to change."""

    message: str


@dataclass(frozen=True, slots=True)
class Ended:
    """Always a run's last event."""

    outcome: Literal["finished", "failed", "cancelled"]


Event = Started | Spent | StepDone | Scoring | Indexing | Notice | Ended
Listener = Callable[[Event], object]
Counting = Callable[[str, int, int], None]
"""Is told what is being done, how many are done, and of how many."""


class EventStream:
    """Pass one as `on_event`, then read it with `async for`. Each reader starts from the first event."""

    def __init__(self) -> None:
        self._events: list[Event] = []
        self._grown = asyncio.Event()

    def __call__(self, event: Event) -> None:
        self._events.append(event)
        self._grown.set()
        self._grown.clear()

    async def __aiter__(self) -> AsyncIterator[Event]:
        read = 0
        while not (read and isinstance(self._events[read - 1], Ended)):
            if read == len(self._events):
                await self._grown.wait()
            yield self._events[read]
            read += 1
