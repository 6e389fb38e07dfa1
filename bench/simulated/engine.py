"""Pretend models that take the time real ones would, on the event loop's clock."""

import asyncio
import heapq
import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

from kppo_async.engine.accountant import Usage
from kppo_async.models.base import Reply, Traits
from kppo_async.request import Request

from .facts import CHARS_PER_TOKEN
from .peer_replies import PeerReplies
from .world import World

_BLOCK = 16 * CHARS_PER_TOKEN


@dataclass(frozen=True)
class Profile:
    """Rates in tokens a second."""

    stream: float = math.inf
    total: float = math.inf
    prefill: float = math.inf
    first_token: float = 0.0

    def faster(self, factor: float) -> Profile:
        return Profile(
            self.stream * factor, self.total * factor, self.prefill * factor, self.first_token / factor
        )


# The standard profile: an 8B model on one H100 under vLLM, and DeepSeek's API, from published figures.
TASK = Profile(stream=155, total=6600, prefill=26_000)
OPTIMIZER = Profile(stream=200, first_token=1.1)
INSTANT = Profile()


class SimulatedModel:
    """Streams share the total rate equally. Prompts are read one at a time, less their cached prefix."""

    def __init__(self, name: str, say: Callable[[Request], str], profile: Profile) -> None:
        self.traits = Traits(name)
        self.usage = Usage()
        """The calls that it answered."""
        self.started = 0
        self.decoded = 0.0
        """Tokens generated, those of aborted calls included."""
        self._say, self._profile = say, profile
        self._blocks: set[int] = set()
        self._systems: set[int] = set()
        self._reading_until = self._progress = self._updated = 0.0
        self._streams: list[tuple[float, int, asyncio.Future[None]]] = []
        self._timer: asyncio.TimerHandle | None = None
        self._order = count()

    async def complete(self, request: Request) -> Reply:
        self.started += 1
        text = self._say(request)
        is_cut = len(text) > request.max_tokens * CHARS_PER_TOKEN
        text = text[: request.max_tokens * CHARS_PER_TOKEN]
        prompt = (len(request.system) + len(request.user)) // CHARS_PER_TOKEN + 1
        reply = Reply(
            text,
            prompt,
            len(text) // CHARS_PER_TOKEN,
            self._cached(request.system),
            finish="length" if is_cut else "stop",
        )
        if self._profile != INSTANT:
            now = asyncio.get_running_loop().time()
            reading = (prompt - (reply.cached_tokens or 0)) / self._profile.prefill
            self._reading_until = max(now, self._reading_until) + reading
            await asyncio.sleep(self._reading_until - now + self._profile.first_token)
            await self._decode(reply.completion_tokens)
        self.usage.add(reply)
        return reply

    def _cached(self, system: str) -> int:
        blocks = len(system) // _BLOCK
        if hash(system) not in self._systems and self._profile != INSTANT:
            self._systems.add(hash(system))
            chain = known = 0
            for start in range(0, blocks * _BLOCK, _BLOCK):
                chain = hash((chain, system[start : start + _BLOCK]))
                known += chain in self._blocks
                self._blocks.add(chain)
            blocks = known
        return blocks * _BLOCK // CHARS_PER_TOKEN

    async def _decode(self, tokens: int) -> None:
        self._advance()
        stream = (self._progress + tokens, next(self._order), asyncio.get_running_loop().create_future())
        heapq.heappush(self._streams, stream)
        self._schedule()
        try:
            await stream[2]
        except asyncio.CancelledError:
            if stream in self._streams:
                self._advance()
                self._streams.remove(stream)
                heapq.heapify(self._streams)
                self._schedule()
            raise

    @property
    def _rate(self) -> float:
        return min(self._profile.stream, self._profile.total / max(len(self._streams), 1))

    def _advance(self) -> None:
        now = asyncio.get_running_loop().time()
        tokens = (now - self._updated) * self._rate if self._streams else 0.0
        self._progress += tokens
        self.decoded += tokens * len(self._streams)
        self._updated = now

    def _schedule(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._streams:
            delay = (self._streams[0][0] - self._progress) / self._rate
            self._timer = asyncio.get_running_loop().call_later(max(delay, 1e-5), self._finish)

    def _finish(self) -> None:
        self._advance()
        while self._streams and self._streams[0][0] <= self._progress + 0.01:
            if not (done := heapq.heappop(self._streams)[2]).done():
                done.set_result(None)
        self._schedule()


def simulated_models(
    world: World | PeerReplies, task: Profile = TASK, optimizer: Profile = OPTIMIZER
) -> tuple[SimulatedModel, SimulatedModel]:
    return SimulatedModel("task", world.answer, task), SimulatedModel("optimizer", world.advise, optimizer)
