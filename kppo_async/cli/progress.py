"""Progress on stderr: one live line on a terminal, and plain lines anywhere else."""

import asyncio
import sys
import time
from collections import deque

import click

from kppo_async.cli.terminal import duration, printable
from kppo_async.events import Ended, Event, Indexing, Notice, Scoring, Spent, Started, StepDone

_PLAIN_EVERY = 20.0
_PHASES = {"validation": "scoring on the validation rows", "test": "scoring on the test rows"}
_RATE_OVER = 20  # reports, which come about twice a second


class Status:
    """Where a line of progress goes."""

    def __init__(self) -> None:
        self._live = None
        self.is_closed = False
        self._last = time.monotonic()
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.live import Live
            from rich.spinner import Spinner

            self._spinner = Spinner("dots")
            self._live = Live(
                self._spinner, console=Console(stderr=True), transient=True, redirect_stdout=False
            )

    def update(self, line: str, *, is_milestone: bool = False) -> None:
        if self._live:
            from rich.text import Text

            self._spinner.update(text=Text(printable(line)))
            self._live.start()
        elif is_milestone or time.monotonic() - self._last > _PLAIN_EVERY:
            self.say(line)

    def say(self, line: str) -> None:
        self._last = time.monotonic()
        if self._live:
            self._live.console.print(
                printable(line), markup=False, highlight=False, emoji=False, soft_wrap=True
            )
        else:
            click.echo(printable(line), err=True)

    def close(self) -> None:
        self.is_closed = True
        if self._live:
            self._live.stop()

    def count(self, what: str, done: int, total: int) -> None:
        self.update(f"{what}: {done:,} of {total:,}", is_milestone=done in (0, total))


class RunProgress:
    """A listener for one run's events. It also speaks while a slow model says nothing."""

    def __init__(self, status: Status, doing: str = "step 1") -> None:
        self._status, self._doing = status, doing
        self._steps = 0
        self._last_step: StepDone | None = None
        self._spent: deque[Spent] = deque(maxlen=_RATE_OVER)
        self._heard = self._began = time.monotonic()
        self._is_replaying = self._has_counts = False
        self._timer: asyncio.TimerHandle | None = None

    def __call__(self, event: Event) -> None:
        match event:
            case Started():
                self._steps, self._is_replaying = event.steps, event.journalled_calls > 0
                resuming = f", resuming after {event.journalled_calls:,} calls" if self._is_replaying else ""
                self._status.say(f"Running {event.method} on {event.task} for {event.steps} steps{resuming}.")
            case Notice():
                self._status.say(f"note: {event.message}")
            case Indexing():
                self._pause()
                return self._status.count(event.what, event.done, event.total)
            case Spent():
                self._spent.append(event)
                self._heard, self._is_replaying, self._has_counts = time.monotonic(), False, True
                if self._steps and event.phase == "search":  # recall is validated before the first step
                    self._doing = self._step_line()
            case StepDone():
                self._last_step, self._has_counts = event, False
                self._doing = self._step_line()
            case Scoring():
                self._doing, self._has_counts = _PHASES[event.split], False
            case Ended():
                return self._pause()
        self._show(is_milestone=isinstance(event, StepDone | Scoring) and not self._is_replaying)
        return None

    def _pause(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _show(self, *, is_milestone: bool = False) -> None:
        self._pause()
        if not self._status.is_closed:
            self._status.update(self._line(), is_milestone=is_milestone)
            self._timer = asyncio.get_running_loop().call_later(1, self._show)

    def _step_line(self) -> str:
        if (step := self._last_step) is None:
            return "step 1"
        return f"step {step.step}/{self._steps} | window {step.accuracy:.0%} | {step.notes} notes"

    def _line(self) -> str:
        parts = [self._doing]
        if not self._spent:
            return f"{self._doing} | waiting for the first reply, {duration(time.monotonic() - self._began)}"
        old, new = self._spent[0], self._spent[-1]
        if self._has_counts and new.rows_wanted:
            parts.append(f"{new.rows_done:,} of {new.rows_wanted:,} rows")
        if new.seconds > old.seconds:
            rate = (new.completion_tokens - old.completion_tokens) / (new.seconds - old.seconds)
            parts.append(f"{rate:,.0f} tokens/s")
        if new.cached_tokens is not None and new.prompt_tokens:
            parts.append(f"{new.cached_tokens / new.prompt_tokens:.0%} cached")
        if new.cost:
            parts.append(f"${new.cost:.2f}")
        if new.seconds_left:
            silence = time.monotonic() - self._heard  # a reply that is long overdue is likely to go on
            left = max(new.seconds_left - silence, new.seconds_left / 2, silence / 2)
            parts.append(f"about {duration(left)} left")
        return " | ".join(parts)
