"""Decides which call goes to a model next, and how many are in flight."""

import asyncio
import heapq
import math
from collections.abc import Callable
from enum import IntEnum
from itertools import count

from ..models.base import Traits

_SMOOTHING = 0.05
_FORGETTING = 0.9999  # a call, so that the estimate follows a server that slows
_SPARE_FACTOR = 1.1  # a little past the capacity, or a larger one would never be found
_NEEDED_FACTOR = 4  # batching engines keep gaining throughput long after each stream has slowed
_QUICK_CALL = 0.05  # seconds; against a model this quick, a guess costs us more time than it saves
_BURST = 4  # calls started in one turn of the event loop, which may be serving others too
_SHORT_LINE = 128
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

    __slots__ = ("entry", "has_reservation", "load_at_start", "on_turn", "rank", "started")

    def __init__(self, rank: Rank = NOW) -> None:
        self.rank = rank
        self.entry: _Entry | None = None
        self.on_turn: Callable[[], object] | None = None
        self.has_reservation = False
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
        self._longest_line, self._burst = _SHORT_LINE, 0
        self._arrivals = count()
        self._spare_timer: asyncio.TimerHandle | None = None
        self._load = self._updated = 0.0

    @property
    def limit(self) -> int:
        return int(min(self._ceiling, max(self._traits.concurrency, _NEEDED_FACTOR * self._capacity.streams)))

    @property
    def spare_limit(self) -> int:
        return 0 if self._traits.hosted else min(self.limit, int(_SPARE_FACTOR * self._capacity.streams) + 1)

    @property
    def is_swamped(self) -> bool:
        """So far past its capacity that an optional call has no hope of a turn."""
        return self.active >= min(self.limit, 2 * self.spare_limit)

    @property
    def is_backlogged(self) -> bool:
        return self.active >= self.limit and len(self._line) > self.limit

    @property
    def rewards_guessing(self) -> bool:
        return not self.is_swamped and self._capacity.call_seconds > _QUICK_CALL

    def reserve(self, ticket: Ticket, on_turn: Callable[[], object]) -> None:
        """Waits in line without a task. Once called back, the holder must `acquire` or `withdraw`."""
        ticket.on_turn = on_turn
        self._enqueue(ticket)

    def withdraw(self, ticket: Ticket) -> None:
        """Leaves the line, or gives back a slot that was reserved and never used."""
        ticket.entry = ticket.on_turn = None
        if ticket.has_reservation:
            ticket.has_reservation = False
            self.release(ticket)

    async def acquire(self, ticket: Ticket) -> None:
        if not ticket.has_reservation:
            turn = asyncio.Event()
            self.reserve(ticket, turn.set)
            try:
                await turn.wait()
            except asyncio.CancelledError:
                self.withdraw(ticket)
                raise
        ticket.has_reservation = False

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
        if len(self._line) > self._longest_line:  # on a full server, withdrawn entries never reach the front
            self._line = [entry for entry in self._line if entry[2].entry is entry]
            heapq.heapify(self._line)
            self._longest_line = _SHORT_LINE + 3 * len(self._line) // 2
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
        self._load += self.active * (now - self._updated)
        self._updated = now
        return now

    def _next_turn(self, spare: bool) -> None:
        self._burst = 0
        self._admit(spare)

    def _admit_spare(self) -> None:
        self._spare_timer = None
        self._admit(spare=True)

    def _admit(self, spare: bool = False) -> None:
        while self._line and self._burst < _BURST:
            (urgency, _), _, ticket = entry = self._line[0]
            if ticket.entry is not entry:
                heapq.heappop(self._line)
                continue
            is_optional = urgency >= Urgency.MAYBE
            if self.active >= (self.spare_limit if is_optional else self.limit):
                return
            loop = asyncio.get_running_loop()
            if is_optional and not spare:
                self._spare_timer = self._spare_timer or loop.call_later(_SPARE_DELAY, self._admit_spare)
                return
            heapq.heappop(self._line)
            self._advance()
            self.active += 1
            self._burst += 1
            if self._burst == _BURST:
                loop.call_soon(self._next_turn, spare)
            self._start(ticket)

    def _start(self, ticket: Ticket) -> None:
        on_turn, ticket.on_turn, ticket.entry = ticket.on_turn, None, None
        ticket.has_reservation, ticket.started, ticket.load_at_start = True, self._updated, self._load
        assert on_turn
        on_turn()
