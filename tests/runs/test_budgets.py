import asyncio

import pytest

from bench.simulated.clock import run_virtual
from kppo_async import Budget, InputError, Price, Settings, open_model, optimize
from tests.doubles import TASK, run, world_models

IN_FLIGHT = 3
PRICE = Price(2, 10)


def limited_run(budget, models, method="kppo", out=None):
    async def work():
        async with (
            open_model(models["task_model"], concurrency=IN_FLIGHT, price=PRICE) as task_model,
            open_model(models["optimizer_model"], concurrency=IN_FLIGHT, price=PRICE) as optimizer,
        ):
            settings = Settings(method=method, steps=30)
            result = await optimize(
                TASK,
                task_model=task_model,
                optimizer_model=optimizer,
                settings=settings,
                budget=budget,
                out=out,
            )
        return result, asyncio.get_running_loop().time()

    return run_virtual(work())


@pytest.mark.parametrize("method", ["kppo", "kppo-edits", "apo-60"])
@pytest.mark.parametrize(
    ("limit", "allowed"), [("max_tokens", 120_000), ("max_cost", 0.3), ("max_seconds", 50)]
)
def test_a_run_stops_within_its_budget_and_still_scores_its_best_prompt(limit, allowed, method):
    result, seconds = limited_run(Budget(**{limit: allowed}), models := world_models(delay=1), method)
    tokens = sum(model.tokens for model in models.values())
    spent = {
        "max_tokens": tokens,
        "max_cost": result.tokens.task.cost + result.tokens.optimizer.cost,
        "max_seconds": seconds,
    }
    assert result.stop_reason == limit
    assert 0.6 * allowed < spent[limit] <= allowed
    assert None not in (result.validation.final, result.test.final)
    assert result.notes or method == "apo-60"


@pytest.mark.parametrize("allowed", [1, 500, 3_000, 10_000, 30_000])
def test_no_budget_is_overshot_by_more_than_the_calls_in_flight(allowed):
    result, _ = limited_run(Budget(max_tokens=allowed), models := world_models(delay=1))
    sizes = sorted(
        reply.prompt_tokens + reply.completion_tokens
        for model in models.values()
        for _, reply in model.answered
    )
    assert result.stop_reason == "max_tokens"
    assert sum(sizes) == result.tokens.task.total + result.tokens.optimizer.total
    assert sum(sizes[: -2 * IN_FLIGHT]) < allowed


def test_time_runs_out_even_while_a_call_hangs():
    result, seconds = limited_run(Budget(max_seconds=5), world_models(delay=1e6))
    assert (result.stop_reason, result.test.final) == ("max_seconds", None)
    assert seconds < 5.5


def test_spend_carries_over_and_a_larger_budget_goes_on(tmp_path):
    first, _ = limited_run(Budget(max_tokens=60_000), world_models(), out=tmp_path)
    limited_run(Budget(max_tokens=60_000), models := world_models(), out=tmp_path)
    assert models["task_model"].requests == []
    second, _ = limited_run(Budget(max_tokens=120_000), models, out=tmp_path)
    spent = [result.tokens.task.total + result.tokens.optimizer.total for result in (first, second)]
    assert spent[0] + sum(model.tokens for model in models.values()) == spent[1] <= 120_000
    assert len(second.history) > len(first.history)


def test_an_unknown_price_is_unknown_and_cannot_be_budgeted():
    assert run(steps=1).tokens.task.cost is None
    with pytest.raises(InputError, match="task model's price, which is unknown"):
        run(budget=Budget(max_cost=1))
