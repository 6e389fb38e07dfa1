"""Asks each (prompt, row) pair once, for as long as anyone wants its outcome."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Self
from weakref import WeakValueDictionary

from msgspec import Struct

from kppo_async.data.task import Task
from kppo_async.engine.accountant import Purpose
from kppo_async.engine.caller import Caller, Progress, digest
from kppo_async.engine.grader import Grader, Outcome
from kppo_async.engine.limiter import NOW, Rank, Ticket, Urgency
from kppo_async.knowledge.program import Program
from kppo_async.scoring.example import Example
from kppo_async.settings import Settings

_CHUNK = 32  # rows started between two turns of the event loop
_FEW = 8  # rows that one fetch keeps in line if they are optional, or others have filled it


class _Outcomes(dict[Example, Outcome]):
    """A plain dict cannot be referred to weakly."""

    __slots__ = ("__weakref__",)


class Prompt(Struct, eq=False):
    """A program and what is known of it. Those that make the same requests share their outcomes."""

    program: Program
    key: bytes
    outcomes: dict[Example, Outcome]


Pair = tuple[Prompt, Example]


class _Ask(Ticket):
    """One object, as thousands wait in a busy engine's line."""

    __slots__ = ("evaluator", "pair", "purpose", "task", "watchers")

    def __init__(self, evaluator: Evaluator, pair: Pair, rank: Rank, purpose: Purpose) -> None:
        super().__init__(rank)
        self.evaluator, self.pair, self.purpose = evaluator, pair, purpose
        self.watchers: dict[tuple[Watch, Prompt], Rank] = {}
        self.task: asyncio.Task[None] | None = None
        """Made when its turn comes: most of a busy engine's line is cancelled before then."""

    def on_turn(self) -> None:
        if self.turn:  # its call is waiting, which may outlive the task that began it
            super().on_turn()
        else:
            self.evaluator._start(self)


class Evaluator:
    def __init__(self, task: Task, settings: Settings, caller: Caller) -> None:
        self._caller, self.kind = caller, task.kind
        self._grader = Grader(task, settings, caller)
        self.limiter = caller.models["task"].limiter
        self._outcomes = WeakValueDictionary[bytes, _Outcomes]()  # those of a prompt that lost are let go
        self._asks: dict[tuple[bytes, Example], _Ask] = {}
        self._goal: tuple[Sequence[Prompt], Sequence[Example]] | None = None
        self._answered = 0

    def begin_phase(self, prompts: Sequence[Prompt] = (), rows: Sequence[Example] = ()) -> None:
        """Counts progress anew: towards these prompts' outcomes on these rows, or else by the calls made."""
        self._goal, self._answered = (prompts, rows) if prompts else None, 0

    def progress(self) -> Progress:
        if not self._goal:
            waiting = sum(ask.rank[0] < Urgency.MAYBE for ask in self._asks.values())
            return Progress("search", self._answered, self._answered + waiting)
        prompts, rows = self._goal
        done = sum(row in each.outcomes for each in prompts for row in rows)
        return Progress("scoring", done, len(prompts) * len(rows))

    def prompt(self, program: Program) -> Prompt:
        recall = program.recall
        key = digest(program.instruction, *((recall.system, recall.notes) if recall else (program.prompt,)))
        return Prompt(program, key, self._outcomes.setdefault(key, _Outcomes()))

    def watch(self) -> Watch:
        return Watch(self)

    async def outcomes(
        self, prompt: Prompt, rows: Sequence[Example], stage: str, step: int, rank: Rank = NOW
    ) -> list[Outcome]:
        """The prompt's outcome on each row, counted as asked for by the algorithm."""
        await self.fetch(prompt, rows, stage, step, rank)
        self.count_asked([prompt], rows)
        return [prompt.outcomes[row] for row in rows]

    def score(self, prompt: Prompt, rows: Sequence[Example]) -> float:
        """Its scores on rows that it has answered, added up as the task's kind does."""
        return self.kind.total(rows, [prompt.outcomes[row].score for row in rows])

    async def fetch(
        self, prompt: Prompt, rows: Sequence[Example], stage: str, step: int, rank: Rank = NOW
    ) -> None:
        """Fills in `prompt.outcomes` for the rows."""
        purpose = Purpose("task", stage, step)
        with self.watch() as watch:
            for index, row in enumerate(rows, 1):
                watch.add((prompt, row), rank, purpose)
                if index % _CHUNK == 0:
                    await asyncio.sleep(0)
                while self._is_enough(len(watch.wanted), rank):
                    await watch.changed()
            while watch.wanted:
                await watch.changed()
            watch.raise_any_error()

    def _is_enough(self, awaited: int, rank: Rank) -> bool:
        if rank[0] >= Urgency.MAYBE:
            return awaited >= (1 if self.limiter.has_no_spare_turn else _FEW)
        return awaited >= _FEW and self.limiter.is_backlogged

    def count_asked(self, prompts: Iterable[Prompt | None], rows: Sequence[Example]) -> None:
        """Books what the algorithm as written would have asked. None is a prompt not waited for."""
        accountant = self._caller.accountant
        asked, skipped = accountant.asked["task"], accountant.skipped
        calls, prompt_tokens, completion_tokens = asked.calls, asked.prompt, asked.completion
        missing = 0
        for prompt in prompts:
            for row in rows:
                if prompt and (outcome := prompt.outcomes.get(row)):
                    asked.add(outcome.reply)
                else:
                    missing += 1
        share = missing / max(asked.calls - calls, 1)
        skipped.calls += missing
        skipped.prompt += round(share * (asked.prompt - prompt_tokens))
        skipped.completion += round(share * (asked.completion - completion_tokens))

    def _join(self, watch: Watch, pair: Pair, rank: Rank, purpose: Purpose) -> None:
        prompt, row = pair
        if ask := self._asks.get(key := (prompt.key, row)):
            ask.watchers[watch, prompt] = rank
            self.limiter.rerank(ask, min(ask.watchers.values()))
        else:
            ask = self._asks[key] = _Ask(self, pair, rank, purpose)
            ask.watchers[watch, prompt] = rank
            self._start(ask) if self._caller.is_replaying else self.limiter.reserve(ask)

    def _start(self, ask: _Ask) -> None:
        ask.task = self._caller.spawn(self._ask(ask))
        ask.task.add_done_callback(partial(self._finish, ask))

    def _leave(self, watch: Watch, pair: Pair) -> None:
        prompt, row = pair
        ask = self._asks[key := (prompt.key, row)]
        del ask.watchers[watch, prompt]
        if ask.watchers:
            self.limiter.rerank(ask, min(ask.watchers.values()))
        else:
            del self._asks[key]
            ask.task.cancel() if ask.task else self.limiter.withdraw(ask)

    async def _ask(self, ask: _Ask) -> None:
        prompt, row = ask.pair
        prompt.outcomes[row] = await self._grader.outcome(prompt.program, row, ask.purpose, ask)
        self._answered += 1

    def _finish(self, ask: _Ask, task: asyncio.Task[None]) -> None:
        ask.task = None  # a cancelled task's traceback holds the ask, which would make a cycle
        if ask.place == "reserved" and not ask.turn:
            self.limiter.withdraw(ask)
        prompt, row = ask.pair
        if self._asks.get(key := (prompt.key, row)) is ask:
            del self._asks[key]
            for watch, watched in ask.watchers:
                del watch.wanted[watched, row]
                watch.wake(task)


class Watch:
    """One party's interest in outcomes. A call that no one wants any longer is cancelled."""

    def __init__(self, evaluator: Evaluator) -> None:
        self.wanted: dict[Pair, Rank] = {}
        """The pairs still awaited."""
        self._evaluator = evaluator
        self._changed = asyncio.Event()
        self._failed: asyncio.Future[object] | asyncio.Task[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for pair in self.wanted:
            self._evaluator._leave(self, pair)
        self.wanted = {}

    def add(self, pair: Pair, rank: Rank, purpose: Purpose) -> None:
        if self.wanted.get(pair) != rank and pair[1] not in pair[0].outcomes:
            self.wanted[pair] = rank
            self._evaluator._join(self, pair, rank, purpose)

    def want(self, pairs: Mapping[Pair, Rank], purpose: Purpose) -> None:
        """Replaces all earlier wishes."""
        is_swamped = self._evaluator.limiter.is_swamped
        for pair, rank in pairs.items():
            if rank[0] < Urgency.MAYBE or not is_swamped or pair in self.wanted:
                self.add(pair, rank, purpose)
        for pair in self.wanted.keys() - pairs.keys():
            del self.wanted[pair]
            self._evaluator._leave(self, pair)

    def wake(self, finished: asyncio.Future) -> None:  # type: ignore[type-arg]
        """Also serves as the done callback of any other task that the watcher is waiting for."""
        if finished.cancelled() or finished.exception():
            self._failed = self._failed or finished
        self._changed.set()

    def raise_any_error(self) -> None:
        if self._failed:
            self._failed.result()

    async def changed(self) -> None:
        await self._changed.wait()
        self._changed.clear()
        self.raise_any_error()
