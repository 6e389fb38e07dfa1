"""Our own cost against models that answer at once: CPU for each call, memory, and start-up time."""

import argparse
import asyncio
import io
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack, redirect_stderr
from multiprocessing import get_context
from statistics import median
from typing import NamedTuple

import aiohttp
import msgspec
import uvloop

from kppo_async import Model, Reply, Request, Settings, open_model, optimize
from kppo_async.cli.progress import RunProgress, Status

from .plots import table
from .server import simulated_server
from .simulated.engine import INSTANT, SimulatedModel, simulated_models
from .simulated.world import World

_METHODS = ("kppo", "kppo-edits")


class Cost(NamedTuple):
    cpu: float
    calls: int
    """Those that were started."""
    characters: int
    megabytes: float


class _Counted:
    def __init__(self, model: Model) -> None:
        self._model, self.traits = model, getattr(model, "traits", None)
        self.calls, self.simulating = 0, 0.0

    async def complete(self, request: Request) -> Reply:
        self.calls += 1
        began, reply = time.thread_time(), await self._model.complete(request)
        if isinstance(self._model, SimulatedModel):  # it never waits, so all that time was its own
            self.simulating += time.thread_time() - began
        return reply


async def _run(url: str | None, method: str, steps: int) -> Cost:
    """With the journal, the accountant, pruning checks, the progress lines and the result files."""
    rows = 5 * steps // 2  # two passes, as in the paper; each row has a fact of its own, so the notes grow
    world = World(facts=rows)
    task = world.task(sizes=(rows, 50, 100))
    async with AsyncExitStack() as stack:
        models: Sequence[Model] = simulated_models(world, INSTANT, INSTANT)
        if url:
            opening = (open_model(name, url=url) for name in ("task", "optimizer"))
            models = [(await stack.enter_async_context(each)).backend for each in opening]
        both = task_model, optimizer_model = list(map(_Counted, models))
        stack.enter_context(redirect_stderr(io.StringIO()))
        began = time.process_time()
        result = await optimize(
            task,
            task_model=task_model,
            optimizer_model=optimizer_model,
            settings=Settings(method=method, steps=steps, prune=True, max_children=1000),
            out=stack.enter_context(tempfile.TemporaryDirectory()),
            on_event=RunProgress(Status()),
        )
        cpu = time.process_time() - began - sum(each.simulating for each in both)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return Cost(cpu, sum(each.calls for each in both), len(result.prompt), megabytes)


def _in_loop(url: str | None, method: str, steps: int) -> Cost:
    return uvloop.run(_run(url, method, steps))


def _row(url: str | None, method: str, steps: int) -> list[str]:
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        cost = fresh.submit(_in_loop, url, method, steps).result()
    figures = (
        f"{cost.characters:,}",
        f"{cost.calls:,}",
        f"{cost.cpu:.1f}",
        f"{1000 * cost.cpu / cost.calls:.2f}",
    )
    return [method, "over HTTP" if url else "in process", str(steps), *figures, f"{cost.megabytes:.0f}"]


async def _bare(url: str, characters: int, calls: int = 3200) -> float:
    messages = [
        {"role": "system", "content": "word " * (characters // 5)},
        {"role": "user", "content": World().task().test[0].text},
    ]
    async with aiohttp.ClientSession() as session:

        async def stream() -> None:
            for _ in range(calls // 32):
                body = msgspec.json.encode({"model": "task", "messages": messages})
                async with session.post(f"{url}/chat/completions", data=body) as response:
                    msgspec.json.decode(await response.read())

        began = time.process_time()
        await asyncio.gather(*(stream() for _ in range(32)))
        return 1000 * (time.process_time() - began) / calls


def _startup(*arguments: str) -> float:
    def once() -> float:
        began = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        return time.perf_counter() - began

    return median(once() for _ in range(5))


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench overhead", description=__doc__)
    parser.add_argument("--steps", type=int, nargs="+", default=[60, 240, 400], help="of the runs in process")
    lengths = parser.parse_args(argv).steps
    print(f"--help: {_startup('-m', 'kppo_async', '--help'):.2f} s")
    print(f"import: {_startup('-c', 'import kppo_async'):.2f} s")
    with simulated_server(instant=True) as url:
        print(f"bare aiohttp: {uvloop.run(_bare(url, 6000)):.2f} ms of CPU a call")
        rows = [_row(url, method, 60) for method in _METHODS]
    rows += [_row(None, method, steps) for method in _METHODS for steps in lengths]
    heading = ["method", "model", "steps", "characters of prompt", "calls", "CPU s", "ms a call", "peak MB"]
    print(table([heading, *rows]))
