"""Budgets hold, forecasts and progress are true, and neither time nor steps go to waste."""

import asyncio
import gc
import re
from copy import replace
from pathlib import Path

import pytest

from bench.simulated.clock import run_virtual
from bench.simulated.world import World
from kppo_async import (
    Budget,
    Example,
    Price,
    Reply,
    Scoring,
    Settings,
    Spent,
    Task,
    TransientError,
    load_result,
    open_model,
    optimize,
)
from tests.doubles import TASK, WORLD, Scripted, run, world_models
from tests.serving import write_task

PRICE = Price(2.5, 10)


def long_rows(rows):
    return [replace(row, question=f"{row.question} " + "Some history. " * 2600) for row in rows]


WIDE = WORLD.task(sizes=(80, 80, 10))
LONG = Task("long", long_rows(WIDE.train), long_rows(WIDE.validation), long_rows(WIDE.test))


def paid_run(task, models, budget, **settings):
    async def work():
        async with (
            open_model(models["task_model"], price=PRICE) as task_model,
            open_model(models["optimizer_model"], price=PRICE) as optimizer,
        ):
            chosen = Settings(**{"steps": 30, **settings})
            return await optimize(
                task, task_model=task_model, optimizer_model=optimizer, settings=chosen, budget=budget
            )

    return run_virtual(work())


def billed(models):
    """By the models' own counts, and for every call that they got."""
    assert all(len(model.requests) == len(model.answered) for model in models.values())
    replies = [reply for model in models.values() for _, reply in model.answered]
    read, written = (
        sum(each.prompt_tokens for each in replies),
        sum(each.completion_tokens for each in replies),
    )
    return {"max_tokens": read + written, "max_cost": PRICE.cost(prompt=read, completion=written)}


@pytest.mark.parametrize("method", ["kppo", "kppo-edits", "opro"])
@pytest.mark.parametrize(
    ("limit", "allowed"), [("max_cost", 0.5), ("max_tokens", 100_000), ("max_tokens", 2_500_000)]
)
def test_long_questions_overshoot_no_budget(limit, allowed, method):
    models = world_models(delay=1)
    result = paid_run(LONG, models, Budget(**{limit: allowed}), method=method, batch_size=80, samples=1)
    assert result.stop_reason == limit
    # Here half of the budget is kept back for scoring, and OPRO has learned nothing to score by then.
    share, crowd = (0.5, 50) if (method, allowed) == ("opro", 2_500_000) else (0.7, 64)
    assert share * allowed < billed(models)[limit] <= 1.05 * allowed
    assert allowed < 1e6 or models["task_model"].most_in_flight >= crowd


def test_a_model_that_reasons_past_the_cap_overshoots_no_budget():
    models = world_models(delay=1)
    models["task_model"].say = lambda request: Reply(WORLD.answer(request), 100, 8000)
    paid_run(WIDE, models, Budget(max_tokens=200_000), method="opro")
    assert 140_000 < billed(models)["max_tokens"] <= 210_000


def test_no_call_to_the_users_own_engine_escapes_a_budget():
    result = run(models=(models := world_models(delay=1)), steps=30, budget=Budget(max_tokens=100_000))
    assert billed(models)["max_tokens"] == result.tokens.task.total + result.tokens.optimizer.total


@pytest.mark.timeout(20)
def test_a_paid_call_that_fails_after_it_was_abandoned_holds_up_nothing():
    models, answered = world_models(delay=1), []

    def answer(request):
        answered.append(request)
        if len(answered) % 3 == 0:
            raise TransientError("HTTP 503")
        return WORLD.answer(request)

    models["task_model"].say = answer
    assert paid_run(TASK, models, None, method="kppo", steps=12).prompt == run(steps=12).prompt


def test_a_budget_too_small_for_one_step_is_told_before_any_call():
    run(budget=Budget(max_tokens=2000), events=(events := []))
    assert "too small" in events[1].message


@pytest.mark.parametrize("allowed", [4000, 6000, 8000])
def test_a_budget_stop_logs_nothing(allowed, caplog):
    """One paid call is still waiting to be tried again when the others use up the budget."""
    models = world_models(delay=1)
    optimizer = models["optimizer_model"]

    def advise(request):
        if request is optimizer.requests[0]:
            raise TransientError("HTTP 429", retry_after=100)
        return WORLD.advise(request)

    optimizer.say = advise
    assert paid_run(TASK, models, Budget(max_tokens=allowed), method="kppo").stop_reason == "max_tokens"
    gc.collect()
    assert caplog.text == ""


def knows_its_cards(request):
    """A small model: it copies from cards, and cannot answer for the gates 0 to 2 whatever it is told."""
    gate = re.search(r"Gate(\d+)", request.user)
    is_known = gate and int(gate[1]) > 2 and f'"{gate[0]}" is' in request.system
    return f"town{gate[1]}" if is_known else "I do not know."


def gates(wording):
    return [Example(wording.format(f"Gate{n}"), f"town{n}") for n in range(60)]


GATES = Task(
    "gates", gates("Where does {} lead?"), gates("{} leads where?")[:20], gates("Past {} lies?")[:40]
)


def test_stubborn_failures_do_not_use_up_the_steps():
    result = run(GATES, models={"task_model": Scripted(knows_its_cards)}, method="kppo-edits", steps=None)
    assert (result.stop_reason, result.test.final) == ("converged", 37 / 40)
    assert len(result.history) <= 8


@pytest.mark.parametrize("is_small", [True, False])
def test_a_forecast_is_within_half_again_of_the_prompt_tokens(is_small, kppo, server):
    world = World(facts=40)
    task, method = (GATES, "kppo-edits") if is_small else (world.task(sizes=(40, 10, 20)), "kppo")
    server.models = {
        "task": Scripted(knows_its_cards if is_small else world.answer),
        "optimizer": Scripted(knows_its_cards if is_small else world.advise),
    }
    command = ("run", write_task(Path("rows"), task), "--method", method, "--steps=4", *server.options)
    forecast = re.findall(r"task model.* ([\d,]+) tokens in", kppo(*command, "--dry-run")[1])
    assert kppo(*command, "--out=run")[0] == 0
    # It cannot know which calls will be spared, so from above it is held to those that the method asked for.
    used = load_result("run").tokens.task
    asked = used.asked.prompt + used.skipped.prompt
    assert used.prompt / 1.5 < int(forecast[-is_small].replace(",", "")) < 1.5 * asked


class SlowEngine:
    """One CPU for both roles: it takes a call at a time, and reads a system prompt once."""

    def __init__(self, world):
        self.world, self.busy, self.read = world, asyncio.Lock(), set()

    async def complete(self, request):
        is_row = request.user.startswith("Which receptor")
        text = self.world.answer(request) if is_row else self.world.advise(request)
        async with self.busy:
            cached = len(request.system) // 4 * (request.system in self.read)
            reply = Reply(text, len(request.system + request.user) // 4, len(text) // 4, cached)
            await asyncio.sleep((reply.prompt_tokens - cached) / 100 + reply.completion_tokens / 25)
            self.read.add(request.system)
        return reply


def slow_run(method, steps, budget=None):
    events, task = [], WORLD.task(sizes=(24, 30, 60))
    models = {"task_model": SlowEngine(WORLD)}
    return run(task, models=models, method=method, steps=steps, budget=budget, events=events), events


@pytest.mark.parametrize("method", ["kppo", "kppo-edits"])
@pytest.mark.parametrize("allowed", [900, 2000])
def test_a_deadline_keeps_back_about_what_the_scoring_takes(method, allowed):
    result, events = slow_run(method, 200, Budget(max_seconds=allowed))
    assert (result.stop_reason, result.test.final is None) == ("max_seconds", False)
    assert 0.85 * allowed < result.seconds <= allowed
    spent = [each for each in events if isinstance(each, Spent)]
    assert all(each.seconds + (each.seconds_left or 0) <= allowed + 0.01 for each in spent)


@pytest.mark.parametrize("method", ["kppo", "kppo-edits"])
def test_the_time_left_covers_the_final_scoring(method):
    result, events = slow_run(method, 6)
    spent = [
        each for each in events if isinstance(each, Spent) and 0.25 < each.seconds / result.seconds < 0.97
    ]
    ratios = [each.seconds_left / (result.seconds - each.seconds) for each in spent]
    assert 0.5 < min(ratios) <= max(ratios) < 2


class BatchingEngine(SlowEngine):
    """It reads all the calls that wait before it answers any, so their replies land together."""

    async def complete(self, request):
        reply = await super().complete(request)
        async with self.busy:
            await asyncio.sleep(0.6)
        return reply


def test_the_time_left_holds_when_replies_land_together():
    events, models = [], {"task_model": BatchingEngine(WORLD)}
    result = run(WORLD.task(sizes=(24, 12, 16)), models=models, method="base", events=events)
    late = [each for each in events if isinstance(each, Spent) and each.seconds > 0.6 * result.seconds]
    assert len(late) > 10
    assert max(each.seconds + (each.seconds_left or 0) for each in late) < 1.2 * result.seconds


def test_every_phase_counts_its_rows():
    phases, phase = {}, "search"
    for event in slow_run("kppo-edits", 3)[1]:
        if isinstance(event, Scoring):
            phase = event.split
        elif isinstance(event, Spent) and (phase == "search" or event.phase == "scoring"):
            phases.setdefault(phase, []).append((event.rows_done, event.rows_wanted))
    assert list(phases) == ["search", "validation", "test"]
    assert all(done <= wanted for counts in phases.values() for done, wanted in counts)
    assert all(any(0 < done < wanted for done, wanted in counts) for counts in phases.values())
    assert phases["test"] == [(done, 120) for done in (0, *range(120))]


def test_the_command_shows_the_rows_and_the_time_left_in_every_phase(kppo, server, monkeypatch):
    monkeypatch.setattr("kppo_async.cli.progress._PLAIN_EVERY", 0)
    monkeypatch.setattr("kppo_async.engine.caller._REPORT_EVERY", 0)
    said = kppo("run", write_task(Path("rows")), "--steps=2", *server.options)[2]
    for phase in ("step 1/2", "scoring on the validation rows", "scoring on the test rows"):
        assert re.search(rf"^{phase} .*\d+ of \d+ rows.* left$", said, re.MULTILINE)
