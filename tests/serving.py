"""A server in the test's own process, and the command line run against it."""

import asyncio
import json
import os
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web

from bench.server import as_request, start
from tests.doubles import TASK, world_models

ROOT = Path(__file__).parent.parent
_DATA = os.environ.get("KPPO_TEST_DATA")
REAL_DATA = Path(_DATA).resolve() if _DATA and Path(_DATA).is_dir() else None


class Server:
    """`fault(request, body)` may answer in the model's place, or just watch and return None."""

    def __init__(self, models):
        self.models = {"task": models["task_model"], "optimizer": models["optimizer_model"]}
        self.fault = None
        self.url = self.runner = None

    @property
    def options(self):
        return [text for role in self.models for text in (f"--{role}-model", role, f"--{role}-url", self.url)]

    @property
    def requests(self):
        return [request for model in self.models.values() for request in model.requests]

    async def complete(self, http):
        body = await http.json()
        if self.fault and (response := await self.fault(http, body)) is not None:
            return response
        reply = await self.models[body["model"]].complete(as_request(body))
        usage = {"prompt_tokens": reply.prompt_tokens, "completion_tokens": reply.completion_tokens}
        usage["prompt_tokens_details"] = {"cached_tokens": reply.prompt_tokens // 2}
        choice = {"message": {"content": reply.text}, "finish_reason": reply.finish}
        return web.json_response({"choices": [choice], "usage": usage})


@asynccontextmanager
async def serving(models=None):
    server, app = Server(models or world_models(delay=0.002)), web.Application()
    app.router.add_post("/v1/chat/completions", server.complete)
    server.runner, server.url = await start(app)
    try:
        yield server
    finally:
        await server.runner.cleanup()


def write_task(folder, task=TASK):
    folder.mkdir()
    for split in ("train", "validation", "test"):
        rows = [
            {"question": row.question, "answer": row.answer, "choices": row.choices}
            for row in getattr(task, split)
        ]
        (folder / f"{split}.jsonl").write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")
    return folder


async def launch(*arguments, env=None, **options):
    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "kppo_async", *map(str, arguments)),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": str(ROOT), **(env or {})},
        **options,
    )


async def finish(process):
    out, err = await process.communicate()
    return process.returncode, out.decode(), err.decode()


async def kppo(*arguments, **options):
    return await finish(await launch(*arguments, **options))
