"""What a method is: a coroutine, with its defaults, options, forecast and templates."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from kppo_async.data.task import Task
from kppo_async.errors import InputError
from kppo_async.methods.search import Search
from kppo_async.settings import Settings


class Options(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A method's own hyper-parameters, which users set through `Settings.method_options`."""


def read_options[Own: Options](kind: type[Own], settings: Settings) -> Own:
    try:
        return msgspec.convert(dict(settings.method_options), kind, strict=False)
    except msgspec.ValidationError as error:
        known = ", ".join(kind.__struct_fields__) or "none"
        raise InputError(f"Bad option for {settings.method}: {error}. Its options are: {known}.") from None


class Work(NamedTuple):
    """What one step asks, for a forecast. The defaults suit a method that writes instructions."""

    task_calls: float = 0
    optimizer_calls: float = 0
    failures_read: float = 3
    """In each optimizer call."""
    tokens_written: float = 300
    """By each optimizer call."""
    learned_tokens: float = 300
    """The length of what is learned, on average over the run."""
    steps_at_once: int = 1


async def _as_given(search: Search) -> Settings:
    return search.settings


@dataclass(frozen=True, slots=True)
class Method:
    name: str
    run: Callable[[Search], Awaitable[None]]
    steps: int
    about: str = ""
    temperature: float = 1.0
    options: type[Options] = Options
    templates: Mapping[str, str] = field(default_factory=dict)
    forecast: Callable[[Task, Settings], Work] = lambda *_: Work()
    settle: Callable[[Search], Awaitable[Settings]] = _as_given
    """Decides the settings that depend on the models. It runs once, before they are stored."""
    hands_over: Callable[[Settings], str | None] = lambda _: None
    """The name of another method, if the settings call for that one."""
    keeps_first_prompt: bool = False
    """Even the built-in one, which other methods rewrite."""
    recalls: bool = False
    """Recall is on by default for a user's own rows."""
    patience: int = 0
    """The default where the user gives no number of steps."""
    keeps_last_choice: bool = False
    """The best of the last beam is returned, even if an earlier prompt did better on validation."""
    advice: str = "If that goes on, try a stronger --optimizer-model."
    """For a step in which no proposal was usable."""
