"""Whole runs over HTTP, against servers that count, fail and leak."""

import asyncio
import random
from collections import Counter
from contextlib import AsyncExitStack

import pytest
from aiohttp import web
from tenacity import wait_none

from kppo_async import Price, Settings, open_model, optimize
from kppo_async.engine import shared_model
from tests.doubles import TASK, world_models
from tests.serving import kppo, serving, write_task


async def optimize_on(server, settings, **opening):
    async with AsyncExitStack() as stack:
        models = {
            f"{role}_model": await stack.enter_async_context(open_model(role, url=server.url, **opening))
            for role in server.models
        }
        return await optimize(TASK, **models, settings=settings)


@pytest.mark.parametrize(("early_cancel", "price"), [(False, None), (True, Price(2, 10, cached=1))])
async def test_the_accountant_agrees_with_the_server(early_cancel, price):
    async with serving() as server:
        result = await optimize_on(
            server, Settings(method="kppo", steps=5, early_cancel=early_cancel), price=price
        )
    for role, model in server.models.items():
        replies, ours = [reply for _, reply in model.answered], getattr(result.tokens, role)
        prompt, completion = sum(r.prompt_tokens for r in replies), sum(r.completion_tokens for r in replies)
        cached = sum(reply.prompt_tokens // 2 for reply in replies)
        assert (ours.calls, ours.prompt, ours.cached, ours.completion) == (
            len(replies),
            prompt,
            cached,
            completion,
        )
        assert len(set(model.requests)) == len(model.requests) == len(replies)
        assert sum(line.total for line in result.tokens.ledger if line.role == role) == ours.total
        assert ours.cost == (
            price and pytest.approx((2 * (prompt - cached) + cached + 10 * completion) / 1e6)
        )
    assert result.tokens.task.paper_measure > result.tokens.task.total


async def stall(http):
    response = web.StreamResponse(headers={"Content-Length": "500"})
    await response.prepare(http)
    await response.write(b'{"choices": ')
    await asyncio.sleep(60)


async def hang_up(http):
    http.transport.abort()
    return web.Response()


RESPONSES = {
    "429": lambda: web.json_response(
        {"error": {"message": "slow down"}}, status=429, headers={"Retry-After": "0.001"}
    ),
    "500": lambda: web.json_response({"error": {"message": "oops"}}, status=500),
    "html": lambda: web.Response(status=502, text="<html>Bad gateway</html>", content_type="text/html"),
    "null": lambda: web.json_response({"choices": [{"message": {"content": None}, "finish_reason": "stop"}]}),
    "no choices": lambda: web.json_response({"choices": []}),
    "error in a 200": lambda: web.json_response({"error": {"message": "upstream failed", "code": 502}}),
    "blank": lambda: web.Response(text="\n\n\n"),
}


@pytest.mark.parametrize("method", ["kppo", "kppo-edits"])
async def test_with_30_percent_of_requests_failing_the_result_is_the_clean_one(method, monkeypatch):
    monkeypatch.setattr(shared_model, "_backoff", wait_none())
    rng, faults, settings = random.Random(0), Counter(), Settings(method=method, steps=4)

    async def fault(http, _):
        if rng.random() < 0.3:
            faults[kind := rng.choice([*RESPONSES, stall, hang_up])] += 1
            return await kind(http) if callable(kind) else RESPONSES[kind]()
        return None

    clean = await optimize(TASK, **world_models(), settings=settings)
    async with serving() as server:
        server.fault = fault
        result = await optimize_on(server, settings, options={"stall_timeout": 0.1})
    assert len(faults) == len(RESPONSES) + 2
    assert (result.prompt, result.validation, result.test) == (clean.prompt, clean.validation, clean.test)


async def test_a_key_reaches_no_output_and_no_file(tmp_path):
    secrets = ["sk-from-the-environment-123", "password-in-the-url-456", "key-in-the-query-789"]
    sent = set()

    async def echo(http, body):
        seen = f"{http.headers.get('Authorization')} {http.query_string}"
        sent.update(secret for secret in secrets if secret in seen)
        if len(server.requests) > 60 and not allowed:
            return web.json_response(
                {"error": {"message": f"Bad key {seen} {secrets[1] * (body['model'] != 'task')}"}}, status=401
            )
        return None

    async with serving() as server:
        server.fault, said = echo, []
        optimizer = f"{server.url.replace('//', f'//me:{secrets[1]}@')}?key={secrets[2]}"
        command = [
            "run",
            write_task(tmp_path / "data"),
            "--steps=3",
            "--out",
            tmp_path / "run",
            *server.options,
        ]
        for allowed, debug in ((False, ""), (False, "1"), (True, "")):
            environment = {"KPPO_TASK_API_KEY": secrets[0], "KPPO_DEBUG": debug}
            status, *texts = await kppo(*command, "--optimizer-url", optimizer, env=environment)
            assert status == (0 if allowed else 1)
            said += texts
    assert sent == {secrets[0], secrets[2]}
    written = [file.read_bytes().decode("latin-1") for file in (tmp_path / "run").iterdir()]
    assert not [secret for secret in secrets for text in said + written if secret in text]
