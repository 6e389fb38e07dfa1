"""Holds a run to its budget, keeping back enough to score what it found."""

import asyncio
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from kppo_async.engine.accountant import Accountant, Purpose, Role
from kppo_async.engine.tempo import Tempo
from kppo_async.errors import InputError
from kppo_async.models.base import REASONING_TOKENS, Model, Price, Reply
from kppo_async.request import Request
from kppo_async.settings import Budget

Limit = Literal["max_tokens", "max_cost", "max_seconds"]
_MARGIN = 1.25
_RECENT = 0.05
_DENSER = 1.2  # than the densest prompt so far, in tokens a byte


class BudgetReached(Exception):
    def __init__(self, limit: Limit) -> None:
        self.limit = limit


def require_prices(budget: Budget, prices: Mapping[Role, Price | None]) -> None:
    for role, price in prices.items():
        if budget.max_cost is not None and price is None:
            raise InputError(
                f"max_cost needs the {role} model's price, which is unknown. "
                f"Give it with --{role}-price (0,0 if it is free), or with open_model(price=...)."
            )


class _Spend(NamedTuple):
    tokens: float = 0.0
    cost: float = 0.0

    def towards(self, other: _Spend, weight: float) -> _Spend:
        return _Spend(*(own + (new - own) * weight for own, new in zip(self, other, strict=True)))


class Meter:
    def __init__(self, budget: Budget, accountant: Accountant, *, is_one_model: bool) -> None:
        require_prices(budget, accountant.prices)
        self.reserved_rows: Callable[[], float] = lambda: 0
        """How many rows the final scoring has still to ask. The search stops in time to pay for them."""
        self.has_deadline = budget.max_seconds is not None
        self.counts_tokens = budget.max_tokens is not None or budget.max_cost is not None
        self._budget, self._accountant = budget, accountant
        self._clock = asyncio.get_running_loop().time
        self._zero = self._clock()
        self._row, self._judging = _Spend(), _Spend()
        self.tempo, self._rows = Tempo(is_one_model=is_one_model), 0
        self._in_flight: list[_Spend] = []
        self._landed = asyncio.Event()
        self._tokens_a_byte: dict[Role, float] = {}
        self._overrun: dict[Role, int] = {}

    @property
    def seconds(self) -> float:
        return self._clock() - self._zero

    @property
    def seconds_left(self) -> float:
        return max(0.0, (self._budget.max_seconds or math.inf) - self.seconds)

    def carry_over(self, seconds: float) -> None:
        self._zero = self._clock() - seconds

    def observe(self, purpose: Purpose, reply: Reply, started: float, ended: float) -> None:
        """Learns what scoring one row costs at the prompt's present length."""
        self.tempo.observe(purpose, reply, started, ended)
        is_row, is_verdict = purpose.role == "task", purpose.stage == "judge"
        if not (self.counts_tokens and (is_row or is_verdict)):
            return
        self._rows += is_row
        weight = max(_RECENT, 1 / max(self._rows, 1))
        spend = self._spend(purpose.role, reply.prompt_tokens, reply.completion_tokens)
        if is_row:
            self._row = self._row.towards(spend, weight)
            self._judging = self._judging.towards(_Spend(), weight)
        else:
            self._judging = _Spend(
                *(mean + each * weight for mean, each in zip(self._judging, spend, strict=True))
            )

    async def reserve(self, role: Role, request: Request, model: Model) -> _Spend:
        """Waits until the call's worst case fits beside those of the calls in flight."""
        size = _size(request)
        while True:
            self.check()
            prompt = size * self._tokens_a_byte.get(role, 1.0)
            cap = max(_cap(model, request), request.max_tokens + self._overrun.get(role, 0))
            worst = self._spend(role, prompt, cap)
            # A crowd of calls must not use up what is kept back. One at a time, `check` sees to that.
            others = [*self._in_flight, self._kept_for(self._rows_to_keep())] if self._in_flight else []
            if (limit := self._passed([*others, worst])) is None:
                if role not in self._overrun:  # until it has answered, any model may prove to reason
                    worst = self._spend(role, prompt, max(cap, request.max_tokens + REASONING_TOKENS))
                self._in_flight.append(worst)
                return worst
            if not self._in_flight:
                raise BudgetReached(limit)
            await self._landed.wait()

    def release(self, worst: _Spend, role: Role, request: Request, reply: Reply | None) -> None:
        self._in_flight.remove(worst)
        if reply and reply.prompt_tokens:
            density = _DENSER * reply.prompt_tokens / _size(request)
            self._tokens_a_byte[role] = max(self._tokens_a_byte.get(role, 0), density)
            # A reasoning model writes past the request's own cap.
            self._overrun[role] = max(
                self._overrun.get(role, 0), reply.completion_tokens - request.max_tokens
            )
        self._landed.set()
        self._landed.clear()

    def check(self) -> None:
        if not (self.counts_tokens or self.has_deadline):
            return
        budget, rows = self._budget, self._rows_to_keep()
        kept = self._kept_for(rows)
        spent = (self._accountant.tokens, self._accountant.cost or 0.0) if self.counts_tokens else (0, 0)
        # However few the rows, one of them is slow.
        seconds = max(rows * (self.tempo.row_seconds or 0), self.tempo.slowest * bool(rows))
        checks: tuple[tuple[Limit, float | None, float], ...] = (
            ("max_tokens", budget.max_tokens, spent[0] + kept.tokens),
            ("max_cost", budget.max_cost, spent[1] + kept.cost),
            ("max_seconds", budget.max_seconds, self.seconds + _at_most_half(seconds, budget.max_seconds)),
        )
        for limit, allowed, needed in checks:
            if allowed is not None and needed >= allowed:
                raise BudgetReached(limit)

    def _rows_to_keep(self) -> float:
        return _MARGIN * self.reserved_rows()

    def _kept_for(self, rows: float) -> _Spend:
        """What is kept back for the final scoring."""
        return _Spend(
            _at_most_half(rows * (self._row.tokens + self._judging.tokens), self._budget.max_tokens),
            _at_most_half(rows * (self._row.cost + self._judging.cost), self._budget.max_cost),
        )

    def _spend(self, role: Role, prompt: float, completion: float) -> _Spend:
        price = self._accountant.prices[role]
        cost = price.cost(prompt=round(prompt), completion=round(completion)) if price else 0.0
        return _Spend(prompt + completion, cost)

    def _passed(self, calls: Sequence[_Spend]) -> Limit | None:
        tokens, cost = map(sum, zip(*calls, strict=True))
        if self._accountant.tokens + tokens > (self._budget.max_tokens or math.inf):
            return "max_tokens"
        return (
            "max_cost" if (self._accountant.cost or 0) + cost > (self._budget.max_cost or math.inf) else None
        )


def _at_most_half(reserve: float, allowed: float | None) -> float:
    return min(reserve, (allowed or math.inf) / 2)


def _cap(model: Model, request: Request) -> int:
    """A back end that gives its model room to reason says how much, with a `cap` method."""
    cap = getattr(model, "cap", None)
    return int(cap(request)) if callable(cap) else request.max_tokens


def _size(request: Request) -> int:
    """In bytes, with an allowance for the chat template."""
    return len((request.system + request.user).encode(errors="replace")) + 200
