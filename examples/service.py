"""An aiohttp service that starts, streams and cancels optimization jobs on one shared model.

    python examples/service.py [MODEL] [URL]

    POST   /jobs            {"rows": [{"question": ..., "answer": ...}, ...], "steps": 20}
    GET    /jobs/ID/events  one JSON line for each event, then the result
    DELETE /jobs/ID         cancels the job and forgets it

It has no authentication, so it listens on this machine only.
"""

import asyncio
import json
import sys
from collections.abc import AsyncIterator
from dataclasses import asdict, dataclass
from uuid import uuid4

from aiohttp import web

import kppo_async


@dataclass
class Job:
    task: asyncio.Task[kppo_async.Result]
    events: kppo_async.EventStream


class Service:
    def __init__(self, name: str | kppo_async.Model | None = None, url: str | None = None) -> None:
        self._opening = kppo_async.open_model(name, url=url)
        self._jobs: dict[str, Job] = {}

    def application(self) -> web.Application:
        app = web.Application()
        app.cleanup_ctx.append(self._lifetime)
        app.router.add_post("/jobs", self._start)
        app.router.add_get("/jobs/{id}/events", self._stream)
        app.router.add_delete("/jobs/{id}", self._cancel)
        return app

    async def _lifetime(self, _: web.Application) -> AsyncIterator[None]:
        async with self._opening as self._model:
            yield
            await self._end(*self._jobs.values())

    async def _start(self, request: web.Request) -> web.Response:
        try:
            body = await request.json()
            settings = kppo_async.Settings(method="kppo-edits", steps=int(body.get("steps", 20)))
            task = await asyncio.to_thread(kppo_async.task_from_rows, list(body["rows"]))
        except (kppo_async.InputError, ValueError, TypeError, KeyError, AttributeError) as error:
            return web.json_response({"error": str(error)}, status=400)
        events, name = kppo_async.EventStream(), uuid4().hex
        work = kppo_async.optimize(task, task_model=self._model, settings=settings, on_event=events)
        self._jobs[name] = Job(asyncio.create_task(work), events)
        return web.json_response({"id": name}, status=202)

    async def _stream(self, request: web.Request) -> web.StreamResponse:
        job = self._find(request)
        response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
        await response.prepare(request)

        async def send(kind: str, **fields: object) -> None:
            await response.write(json.dumps({"type": kind, **fields}).encode() + b"\n")

        async for event in job.events:
            await send(type(event).__name__, **asdict(event))
        await asyncio.wait([job.task])
        if not job.task.cancelled():
            if error := job.task.exception():
                await send("Error", message=str(error))
            else:
                await send("Result", prompt=job.task.result().prompt, test=asdict(job.task.result().test))
        return response

    async def _cancel(self, request: web.Request) -> web.Response:
        job = self._find(request)
        del self._jobs[request.match_info["id"]]
        await self._end(job)
        return web.Response(status=204)

    def _find(self, request: web.Request) -> Job:
        if job := self._jobs.get(request.match_info["id"]):
            return job
        raise web.HTTPNotFound

    async def _end(self, *jobs: Job) -> None:
        for job in jobs:
            job.task.cancel()
        await asyncio.gather(*(job.task for job in jobs), return_exceptions=True)


if __name__ == "__main__":
    web.run_app(Service(*sys.argv[1:3]).application(), host="127.0.0.1", port=8080)
