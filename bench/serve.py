"""What `kppo serve` adds to a request, and how it holds and ends streams. The model is a mock."""

import argparse
import asyncio
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory
from typing import Any

import aiohttp
import uvloop
from aiohttp import web

from kppo_async.data.indexes import WordIndex
from kppo_async.files import write_atomically
from kppo_async.knowledge.program import Program
from kppo_async.knowledge.recall import Recall, Worked
from kppo_async.runs.programs import FILE, SavedProgram, to_json
from kppo_async.scoring.example import Example
from kppo_async.scoring.registry import kind_for

from .server import start
from .simulated import texts

_WARM_UP = 50
_PATIENCE = 30.0


class _Model:
    """Answers at once. A stream gets its first text at once, and its last when `go_on` is set."""

    def __init__(self) -> None:
        self.go_on = asyncio.Event()
        self.open = 0
        self.ended: asyncio.Queue[float] = asyncio.Queue()

    async def complete(self, http: web.Request) -> web.StreamResponse:
        if not (await http.json()).get("stream"):
            message = {"content": '{"answer": "label_0"}'}
            return web.json_response({"choices": [{"message": message, "finish_reason": "stop"}]})
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(http)
        self.open += 1
        try:
            await response.write(b'data: {"choices": [{"delta": {"content": "label_0"}}]}\n\n')
            await self.go_on.wait()
            await response.write(b'data: {"choices": [{"delta": {}, "finish_reason": "stop"}]}\n\n')
        except asyncio.CancelledError:
            self.ended.put_nowait(time.perf_counter())
            raise
        finally:
            self.open -= 1
        return response


def _program(size: int) -> Program:
    questions = texts.questions(size, 0)
    rows = [Worked(question, f"label_{number % 77}") for number, question in enumerate(questions)]
    kind = kind_for([Example(*row) for row in rows], "label")
    return Program(kind=kind, recall=Recall(kind.legend, rows, WordIndex.of(questions), 512))


@asynccontextmanager
async def _served(file: Path, model_url: str) -> AsyncIterator[tuple[str, asyncio.StreamReader]]:
    """The command in a process of its own. Gives its URL, and what it tells."""
    command = ("-m", "kppo_async", "serve", file, "--port=0", "--task-model=mock", "--task-url", model_url)
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(sys.executable, *command, stdout=pipe, stderr=pipe)
    assert process.stdout and process.stderr
    if not (line := await process.stdout.readline()):
        raise RuntimeError((await process.stderr.read()).decode())
    try:
        await process.stderr.readuntil(b"answers.\n")
        yield line.decode().split()[-1], process.stderr
    finally:
        process.terminate()
        await process.wait()


def _bare(question: str, **fields: object) -> dict[str, Any]:
    return {"messages": [{"role": "user", "content": question}], **fields}


async def _milliseconds(client: aiohttp.ClientSession, url: str, body: dict[str, Any]) -> float:
    began = time.perf_counter()
    async with client.post(f"{url}/chat/completions", json=body) as response:
        await response.read()
    return 1000 * (time.perf_counter() - began)


async def _measure(args: argparse.Namespace, file: Path) -> None:
    program, model, app = _program(args.rows), _Model(), web.Application()
    write_atomically(file, saved := to_json(SavedProgram.of(program)))
    app.router.add_post("/v1/chat/completions", model.complete)
    runner, model_url = await start(app)
    questions = texts.questions(_WARM_UP + args.requests, 1)
    async with (
        _served(file, model_url) as (url, told),
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), raise_for_status=True) as client,
    ):
        model.go_on.set()
        for stream in (False, True):
            added = [
                await _milliseconds(client, url, _bare(question, stream=stream))
                - await _milliseconds(client, model_url, {**program.request(question), "stream": stream})
                for question in questions
            ][_WARM_UP:]
            print(
                f"Added to a {'streamed' if stream else 'whole'} reply: median {median(added):.2f} ms, "
                f"99th percentile {quantiles(added, n=100)[-1]:.2f} ms"
            )

        model.go_on.clear()
        bodies = [_bare(question, stream=True) for question in texts.questions(args.streams, 2)]
        began = time.perf_counter()
        async with asyncio.timeout(_PATIENCE):
            streams = await asyncio.gather(
                *(client.post(f"{url}/chat/completions", json=each) for each in bodies)
            )
            await asyncio.gather(*(each.content.readline() for each in streams))
        print(f"Streams open at the model at once: {model.open}, after {time.perf_counter() - began:.2f} s")

        write_atomically(file, saved)
        reloaded, waits = asyncio.create_task(told.readline()), []
        async with asyncio.timeout(_PATIENCE):
            while not reloaded.done():
                waits.append(await _milliseconds(client, url, _bare(questions[0])))
        assert reloaded.result().startswith(b"Loaded")
        print(f"During a reload: {len(waits):,} requests answered, the slowest in {max(waits):.0f} ms")

        leaving, staying, delays = streams[::2], streams[1::2], []
        for response in leaving:
            began = time.perf_counter()
            response.close()
            delays.append(1000 * (await asyncio.wait_for(model.ended.get(), _PATIENCE) - began))
        print(
            f"{len(leaving)} clients left: the model's request ended after a median of "
            f"{median(delays):.2f} ms, and {max(delays):.2f} ms at most"
        )
        model.go_on.set()
        finished = [(await each.read()).endswith(b"[DONE]\n\n") for each in staying]
        print(f"Of the other {len(staying)} streams, {sum(finished)} ran to their end")
    await runner.cleanup()


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench serve", description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000, help="that recall searches, by words")
    parser.add_argument("--requests", type=int, default=1000, help="timed one at a time")
    parser.add_argument("--streams", type=int, default=200, help="open at once")
    args = parser.parse_args(argv)
    if args.rows < 200 or min(args.requests, args.streams) < 2:
        parser.error("it needs 200 rows, 2 requests and 2 streams at least")
    print(f"Recall by words over {args.rows:,} invented rows, in front of a mock model on loopback.")
    with TemporaryDirectory() as folder:
        uvloop.run(_measure(args, Path(folder, FILE)))
