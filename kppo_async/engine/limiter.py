"""Decides which call goes to a model next, and how many are in flight."""

import asyncio
import heapq
import math
from enum import IntEnum
from itertools import count

from ..models.base import Traits

_SMOOTHING = 0.05
_FORGETTING = 0.9999  # a call, so that the estimate follows a server that slows
_SPARE_FACTOR = 1.1  # a little past the capacity, or a larger one would never be found
_NEEDED_FACTOR = 8  # batching engines keep gaining throughput long after each stream has slowed
_QUICK_CALL = 0.05  # seconds; against a model this quick, a guess costs us more time than it saves
_SPARE_DELAY = 0.002  # lets a finished call's consequences cancel the optional calls in line


class Urgency(IntEnum):
    NOW = 0
    """The run is waiting for it."""
    SOON = 1
    """A later step will need it."""
    MAYBE = 2
    """A decision may need it. This level and the next get spare capacity only."""
    GUESS = 3


Rank = tuple[Urgency, int]
NOW: Rank = (Urgency.NOW, 0)
SOON: Rank = (Urgency.SOON, 0)


class Ticket:
    """One call's place in line."""

    __slots__ = ("entry", "load_at_start", "rank", "started", "turn")

    def __init__(self, rank: Rank = NOW) -> None:
        self.rank = rank
        self.entry: _Entry | None = None
        self.turn: asyncio.Future[None] | None = None
        self.started: float | None = None
        self.load_at_start = 0.0


_Entry = tuple[Rank, int, Ticket]


class Capacity:
    """Estimates how many streams a server runs before each one slows, by Little's law."""

    def __init__(self, guess: float) -> None:
        self.streams = guess
        self._seconds = self._tokens = self._load = 0.0
        self._best_pace = math.inf

    @property
    def call_seconds(self) -> float:
        return self._seconds * _SMOOTHING

    def observe(self, seconds: float, tokens: int, load: float) -> None:
        """`load` is the number of calls in flight, integrated over this call's time."""
        keep = 1 - _SMOOTHING
        self._seconds = self._seconds * keep + seconds
        self._tokens = self._tokens * keep + max(tokens, 1)
        self._load = self._load * keep + load
        if self._seconds > 0:
            pace = self._seconds / self._tokens
            self._best_pace = min(self._best_pace, pace)
            served = self._load / self._seconds * self._best_pace / pace
            self.streams = max(self.streams * _FORGETTING, served)


class Limiter:
    def __init__(self, traits: Traits) -> None:
        self.active = 0
        self._traits = traits
        self._capacity = Capacity(traits.concurrency / _NEEDED_FACTOR)
        self._ceiling = float(traits.max_concurrency)
        self._last_cut = -math.inf
        self._line: list[_Entry] = []
        self._arrivals = count()
        self._spare_timer: asyncio.TimerHandle | None = None
        self._load = self._load_time = 0.0

    @property
    def limit(self) -> int:
        return int(min(self._ceiling, max(self._traits.concurrency, _NEEDED_FACTOR * self._capacity.streams)))

    @property
    def spare_limit(self) -> int:
        return 0 if self._traits.hosted else min(self.limit, int(_SPARE_FACTOR * self._capacity.streams) + 1)

    @property
    def rewards_guessing(self) -> bool:
        return not self._traits.hosted and self._capacity.call_seconds > _QUICK_CALL

    async def acquire(self, ticket: Ticket) -> None:
        ticket.turn = turn = asyncio.get_running_loop().create_future()
        self._enqueue(ticket)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.release(ticket)
            raise
        finally:
            ticket.entry = None

    def rerank(self, ticket: Ticket, rank: Rank) -> None:
        # A call that has been sent once keeps its urgency, so that its retry is never starved.
        if rank < ticket.rank or (rank > ticket.rank and ticket.started is None):
            ticket.rank = rank
            if ticket.entry:
                self._enqueue(ticket)

    def release(self, ticket: Ticket, *, tokens: int | None = None, overloaded: bool = False) -> None:
        assert ticket.started is not None
        now = self._advance()
        if tokens is not None:
            self._capacity.observe(now - ticket.started, tokens, self._load - ticket.load_at_start)
            self._ceiling = min(self._traits.max_concurrency, self._ceiling + self._ceiling**-0.5)
        elif overloaded and ticket.started >= self._last_cut:  # one burst of failures is one signal
            self._ceiling = max(1.0, 0.7 * min(self.limit, max(self.active, 8)))
            self._last_cut = now
        self.active -= 1
        self._admit()

    def _enqueue(self, ticket: Ticket) -> None:
        if len(self._line) % 1024 == 1023:  # on a full server, withdrawn entries never reach the front
            self._line = [entry for entry in self._line if entry[2].entry is entry]
            heapq.heapify(self._line)
        rank, arrival = ticket.rank, next(self._arrivals)
        if rank[0] is Urgency.SOON:  # it gives way for a while only, or other runs could starve it
            rank = (Urgency.NOW, arrival + 4 * self.limit)
        elif rank[0] is Urgency.NOW:
            rank = (Urgency.NOW, arrival)
        ticket.entry = (rank, arrival, ticket)
        heapq.heappush(self._line, ticket.entry)
        self._admit()

    def _advance(self) -> float:
        now = asyncio.get_running_loop().time()
        self._load += self.active * (now - self._load_time)
        self._load_time = now
        return now

    def _admit(self, spare: bool = False) -> None:
        if spare:
            self._spare_timer = None
        while self._line:
            (urgency, _), _, ticket = entry = self._line[0]
            assert ticket.turn
            if ticket.entry is entry and not ticket.turn.done():
                is_optional = urgency >= Urgency.MAYBE
                if self.active >= (self.spare_limit if is_optional else self.limit):
                    return
                if is_optional and not spare:
                    loop = asyncio.get_running_loop()
                    self._spare_timer = self._spare_timer or loop.call_later(_SPARE_DELAY, self._admit, True)
                    return
                ticket.entry = None
                ticket.started = self._advance()
                ticket.load_at_start = self._load
                self.active += 1
                ticket.turn.set_result(None)
            heapq.heappop(self._line)
