"""Timing logic, on the virtual clock."""

import asyncio

import pytest

from bench.simulated.clock import run_virtual
from bench.simulated.engine import Profile, SimulatedModel
from kppo_async import ModelError, Reply, Request, TransientError
from kppo_async.engine.limiter import NOW, SOON, Ticket, Urgency
from kppo_async.engine.shared_model import MAX_ATTEMPTS, SharedModel
from kppo_async.models.base import Traits
from tests.doubles import Scripted

HELLO = Request("", "hello")


def test_urgent_calls_go_first_and_equal_ones_in_order():
    async def work():
        model, order = SharedModel(Scripted(str), Traits("m", 1, 1)), []
        ranks = {
            "a": NOW,
            "guess": (Urgency.GUESS, 0),
            "soon": SOON,
            "b": NOW,
            "raised": (Urgency.GUESS, 1),
        }
        tickets = {name: Ticket(rank) for name, rank in ranks.items()}

        async def call(name):
            async def send():
                order.append(name)
                await asyncio.sleep(1)
                model.limiter.rerank(tickets["raised"], NOW)
                return Reply("x")

            await model.call(send, tickets[name])

        await asyncio.gather(*map(call, ranks))
        return order

    assert run_virtual(work()) == ["a", "b", "raised", "soon", "guess"]


def test_a_call_for_later_is_not_starved_by_endless_urgent_ones():
    async def work():
        model = SharedModel(Scripted(lambda _: "x", delay=1), Traits("m", 2, 2))

        async def urgent():
            for _ in range(100):
                await model.complete(HELLO)

        async with asyncio.TaskGroup() as group:
            for _ in range(5):
                group.create_task(urgent())
            await asyncio.sleep(0.1)
            await model.call(lambda: model.backend.complete(HELLO), Ticket(SOON))
            return len(model.backend.answered)

    assert run_virtual(work()) < 20


def flood(model, calls):
    async def work():
        await asyncio.gather(*(model.complete(HELLO) for _ in range(calls)))
        return asyncio.get_running_loop().time()

    return run_virtual(work())


@pytest.mark.parametrize("streams", [4, 300])
def test_the_limit_finds_what_a_server_can_take(streams):
    backend = SimulatedModel("m", lambda _: "word" * 100, Profile(stream=100, total=100 * streams))
    model = SharedModel(backend, Traits("m", concurrency=2))
    seconds = flood(model, 30 * streams)
    assert seconds < 30 * 1.2
    assert streams / 2 <= model.limiter.spare_limit <= 2 * streams


def test_it_eases_off_a_server_that_refuses_past_its_limit():
    class Strict(Scripted):
        refused = 0

        async def complete(self, request):
            if self.in_flight >= 10:
                self.refused += 1
                raise TransientError("429")
            return await super().complete(request)

    backend = Strict(lambda _: "fine", delay=3)
    seconds = flood(SharedModel(backend), 1000)
    assert backend.refused < 250
    assert seconds < 2 * 1000 / 10


def test_retry_after_is_obeyed_and_an_endless_outage_ends_the_run():
    def fail(_):
        raise TransientError("503", retry_after=40)

    async def work():
        with pytest.raises(ModelError, match=f"failed {MAX_ATTEMPTS} times in a row: 503"):
            await SharedModel(Scripted(fail)).complete(HELLO)
        return asyncio.get_running_loop().time()

    assert run_virtual(work()) == pytest.approx(40 * (MAX_ATTEMPTS - 1))
