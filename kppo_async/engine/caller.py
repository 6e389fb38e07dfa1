"""One run's way to its models: every call is looked up, budgeted, counted and journalled here."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Mapping
from contextlib import asynccontextmanager
from copy import replace
from datetime import date
from functools import lru_cache, partial
from hashlib import sha256
from typing import Any, Literal, NamedTuple

from kppo_async.engine.accountant import Accountant, Purpose, Role
from kppo_async.engine.background import off_loop, shared
from kppo_async.engine.budget import Meter
from kppo_async.engine.journal import Entry, Journal
from kppo_async.engine.limiter import Ticket
from kppo_async.engine.shared_model import SharedModel
from kppo_async.errors import ModelError, TransientError
from kppo_async.events import Listener, Notice, Spent
from kppo_async.models.base import Reply
from kppo_async.request import Request
from kppo_async.settings import Budget

_REPORT_EVERY = 0.5
_PATIENT_SECONDS = 5  # of failures, before the user is told
_LONG_TEXT = 12_000  # characters; reading fewer takes a few milliseconds
_IDLE_TURNS = 50  # more turns of the loop than lie between one replayed call and the next


def digest(*parts: object) -> bytes:
    return sha256("\0".join(map(str, parts)).encode(errors="replace")).digest()[:16]


_NOT_GREEDY, _DATE = digest("not greedy"), digest("date")
_prompt_digest = lru_cache(maxsize=64)(digest)


class Progress(NamedTuple):
    """The last fields of `Spent`."""

    phase: Literal["search", "scoring"] = "search"
    rows_done: int = 0
    rows_wanted: int = 0
    seconds_left: float | None = None


class _Outage(NamedTuple):
    since: float
    seconds: float
    cause: str


class Caller:
    def __init__(
        self, models: Mapping[Role, SharedModel], budget: Budget, journal: Journal | None, listener: Listener
    ) -> None:
        self.models = models
        self.accountant = Accountant({role: model.traits.price for role, model in models.items()})
        self.meter = Meter(budget, self.accountant, is_one_model=models["task"] is models["optimizer"])
        self.emit = listener
        self.notices: dict[str, str] = {}
        self._journal = journal
        self._replies: dict[bytes, Reply] = {}
        self._facts = journal.facts if journal else {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._paid: set[asyncio.Task[Reply]] = set()
        self._abandoned: dict[bytes, asyncio.Task[Reply]] = {}
        self._reported = 0.0
        self._late_report: asyncio.TimerHandle | None = None
        self._hits = self._computing = 0
        self._failing: dict[Role, _Outage] = {}
        self.progress: Callable[[], Progress] = Progress
        self._replay: asyncio.Task[None] | None = None
        self.is_replaying = bool(journal and journal.entries)

    async def _load(self) -> None:
        """Takes over the journal's replies and its spend."""
        entries = self._journal.entries if self._journal else []
        for index, entry in enumerate(entries):
            self._book(entry)
            if (
                not entry.reply.text.strip()
                and entry.reply.finish == "stop"
                and self._replies[entry.key] is entry.reply
            ):
                del self._replies[entry.key]  # the server may have been at fault, so it is asked again
            if index % 1000 == 999:
                await asyncio.sleep(0)
        self.meter.carry_over(entries[-1].ended if entries else 0.0)
        entries.clear()
        if message := self.recall(_NOT_GREEDY):
            self.notice("not greedy", message)

    def notice(self, topic: str, message: str) -> None:
        """Tells the user, once for each topic."""
        if topic not in self.notices:
            self.notices[topic] = message
            self.emit(Notice(message))

    def spawn[T](self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Starts a task that ends with the run. Its error reaches whoever awaits it, and no one else."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    async def together[T](self, work: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
        """Runs the coroutines at once. An error is raised as it is, and ends the others."""
        tasks = [self.spawn(each) for each in work]
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    async def compute[T](self, work: Callable[[], T], reading: Iterable[str] | None = None) -> T:
        """Keeps slow work off the event loop. Work that is only `reading` short texts is done at once."""
        if reading is not None and sum(map(len, reading)) < _LONG_TEXT:
            return work()
        self._computing += 1
        try:
            return await off_loop(work)
        finally:
            self._computing, self._hits = self._computing - 1, self._hits + 1

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        self._paid.discard(task)
        if not task.cancelled():
            task.exception()

    async def settle(self, *, abandon_paid: bool) -> None:
        """Ends all work. Calls that are being billed may be left to finish, so that they are counted."""
        while tasks := set(self._tasks):
            for task in tasks if abandon_paid else tasks - self._paid:
                task.cancel()
            await asyncio.wait(tasks)
        self._abandoned.clear()
        self._drop_late_report()

    async def call(self, purpose: Purpose, request: Request, ticket: Ticket, sample: object = "") -> Reply:
        """Equal requests get one reply, unless `sample` tells them apart."""
        system = _prompt_digest(request.system)
        asked = (system, request.user, request.max_tokens, request.seed, request.stop, sample)
        key = digest(purpose.role, *asked, *[_prompt_digest(request.schema)] * bool(request.schema))
        if key in self._replies or self._is_on_disk(key):
            self._hits += 1
            self.models[purpose.role].limiter.withdraw(ticket)
        else:
            await self._fetch(key, purpose, request, ticket)
        if self._journal and self._is_on_disk(key):  # so a long run need not hold every reply in memory
            return self._replies.pop(key, None) or await self._journal.reply(key)
        # A sample is asked for once, and may be as long as the prompt.
        return self._replies.pop(key) if sample else self._replies[key]

    def _is_on_disk(self, key: bytes) -> bool:
        return bool(self._journal and key in self._journal.added)

    async def _fetch(self, key: bytes, purpose: Purpose, request: Request, ticket: Ticket) -> Reply:
        if self.is_replaying:
            self._replay = self._replay or self.spawn(self._wait_for_replay())
            await shared(self._replay)
        model = self.models[purpose.role]
        send = partial(self._send, key, purpose, request, ticket)
        if not (model.traits.hosted or self.meter.counts_tokens):  # else an aborted call would go uncounted
            return await model.call(send, ticket)
        if adopted := self._abandoned.pop(key, None):
            model.limiter.withdraw(ticket)
        task = adopted or self.spawn(model.call(send, ticket))
        self._paid.add(task)
        try:
            return await shared(task)
        except asyncio.CancelledError:
            if adopted or ticket.started is not None:
                self._abandoned[key] = task  # it is billed either way, so it may as well be journalled
            else:
                task.cancel()
            raise

    async def _wait_for_replay(self) -> None:
        """Holds back new calls while the journal still answers. Most would be cancelled as before."""
        seen = -1
        while seen != self._hits or self._computing:
            seen = self._hits
            await asyncio.sleep(0.001 * bool(self._computing))
            for _ in range(_IDLE_TURNS):
                await asyncio.sleep(0)
        self.is_replaying = False

    async def _send(self, key: bytes, purpose: Purpose, request: Request, ticket: Ticket) -> Reply:
        model, role = self.models[purpose.role], purpose.role
        if urgency := int(ticket.rank[0]):
            request = replace(request, priority=urgency)
        if model.traits.reads_date:
            request = replace(request, date=await self.remember(_DATE, date.today().isoformat()))
        self.meter.check()
        worst = await self.meter.reserve(role, request, model.backend) if self.meter.counts_tokens else None
        if self._abandoned.get(key) is asyncio.current_task():  # no one wants it, and it is not billed yet
            del self._abandoned[key]
            if worst:
                self.meter.release(worst, role, request, None)
            raise asyncio.CancelledError
        started, reply = self.meter.seconds, None
        self.meter.tempo.begin(purpose, started)
        try:
            reply = _checked(await model.backend.complete(request), request, model.traits.name)
            self._book(entry := Entry(key, purpose, started, self.meter.seconds, reply))
        except asyncio.CancelledError:
            self.accountant.aborted[role] += 1
            raise
        except TransientError as error:
            self._tell_outage(role, error)
            raise
        finally:
            self.meter.tempo.end(purpose)
            if worst:
                self.meter.release(worst, role, request, reply)
        self._failing.pop(role, None)
        if entry.ended - self._reported >= _REPORT_EVERY:
            self.report()
        elif not self._late_report:  # a batch lands at once, and a long silence may follow it
            self._late_report = asyncio.get_running_loop().call_later(_REPORT_EVERY, self.report)
        if self._journal:
            await self._journal.add(entry)
        if (
            not request.temperature
            and role == "task"
            and getattr(model.backend, "refuses_temperature", False)
        ):
            message = (
                f"{model.traits.name} refused a temperature of 0, so its scores can vary from run to run."
            )
            self.notice("not greedy", await self.remember(_NOT_GREEDY, message))
        return reply

    def _tell_outage(self, role: Role, error: TransientError) -> None:
        now = self.meter.seconds
        since = self._failing[role].since if role in self._failing else now
        self._failing[role] = _Outage(since, now - since, str(error))
        if now - since >= _PATIENT_SECONDS:
            self.notice(f"{role} outage", f"The {role} model is failing, and the run waits for it: {error}")

    @property
    def outage(self) -> str | None:
        """Why a model has been failing for a while. A passing fault is none."""
        long = min(_PATIENT_SECONDS, self.meter.seconds / 4)
        return next((each.cause for each in self._failing.values() if each.seconds >= long), None)

    def _book(self, entry: Entry) -> None:
        if not self._is_on_disk(entry.key):
            self._replies.setdefault(entry.key, entry.reply)
        self.accountant.add(entry.purpose, entry.reply)
        self.meter.observe(entry.purpose, entry.reply, entry.started, entry.ended)

    def _drop_late_report(self) -> None:
        if self._late_report:
            self._late_report.cancel()
            self._late_report = None

    def report(self) -> None:
        self._drop_late_report()
        self._reported = self.meter.seconds
        usages = self.accountant.computed.values()
        cached = [usage.cached for usage in usages if usage.cached is not None]
        progress = self.progress()
        if progress.seconds_left:
            progress = progress._replace(seconds_left=min(progress.seconds_left, self.meter.seconds_left))
        self.emit(
            Spent(
                self._reported,
                sum(usage.calls for usage in usages),
                sum(usage.prompt for usage in usages),
                sum(cached) if cached else None,
                sum(usage.completion for usage in usages),
                self.accountant.cost,
                *progress,
            )
        )

    def recall(self, key: bytes) -> str | None:
        return self._facts.get(key)

    async def remember(self, key: bytes, value: str) -> str:
        """Journals the first value given for the key, and returns that one."""
        if key not in self._facts:
            self._facts[key] = value
            if self._journal:
                await self._journal.add_fact(key, value)
        return self._facts[key]


@asynccontextmanager
async def open_caller(
    task_model: SharedModel,
    optimizer_model: SharedModel,
    budget: Budget,
    journal: Journal | None,
    listener: Listener,
) -> AsyncIterator[Caller]:
    """No task or request of the caller's outlives this scope."""
    caller = Caller({"task": task_model, "optimizer": optimizer_model}, budget, journal, listener)
    try:
        await caller._load()
        yield caller
    finally:
        await caller.settle(abandon_paid=True)


def _checked(reply: object, request: Request, model: str) -> Reply:
    """Text that can be stored, and counts that a budget can go by even if the model gave none."""
    if not isinstance(reply, Reply) or not isinstance(reply.text, str):
        raise ModelError(f"{model}.complete must return a Reply, not {reply!r:.80}.")
    if not reply.text.isascii():
        reply = replace(reply, text=reply.text.encode(errors="replace").decode())
    if reply.prompt_tokens or reply.finish in ("overflow", "filtered"):
        return reply
    prompt = estimate_tokens(request.system) + estimate_tokens(request.user)
    completion = reply.completion_tokens or estimate_tokens(reply.text)
    return replace(reply, prompt_tokens=prompt, completion_tokens=completion)


def estimate_tokens(text: str) -> int:
    return (len(text.encode(errors="replace")) + 3) // 4
