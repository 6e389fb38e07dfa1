"""How long many runs, large texts and loading a model stall the event loop of the program that hosts them."""

import argparse
import asyncio
import gc
import tempfile
import time
from array import array
from collections.abc import Awaitable, Sequence
from copy import replace
from pathlib import Path

from kppo_async import Example, Model, Reply, Request, Settings, Task, open_model, optimize

from .server import simulated_server
from .simulated import texts
from .simulated.world import World

_TICK = 0.002
_LONG_QUESTION, _NESTED_LINES = 100_000, 5000
_RUNS = {"crowd": 50, "long": 2, "nested": 1}


async def _stalls(what: str, work: Awaitable[object]) -> None:
    # Lists of floats would themselves lengthen the collections that are being timed.
    running, delays, collections = asyncio.ensure_future(work), array("d"), array("d", [0, 0])
    gc.callbacks.append(lambda _phase, _info: collections.append(1000 * time.perf_counter()))
    began, worst_without = time.perf_counter(), 0.0
    while not running.done():
        before, seen = time.perf_counter(), len(collections) // 2 * 2
        await asyncio.sleep(_TICK)
        delays.append(1000 * (time.perf_counter() - before - _TICK))
        worst_without = max(worst_without, delays[-1] - sum(_pauses(collections[seen:])))
    gc.callbacks.pop()
    running.result()
    late = sorted(delays)
    print(
        f"{what}: {time.perf_counter() - began:.0f} s. The loop was late by {late[len(late) // 2]:.1f} ms at "
        f"the median, {late[len(late) * 99 // 100]:.1f} at the 99th percentile and {late[-1]:.1f} at worst. "
        f"Python's longest garbage collection took {max(_pauses(collections)):.1f} ms. "
        f"Less the time of collections, the worst was {worst_without:.1f} ms."
    )


def _pauses(times: Sequence[float]) -> list[float]:
    return [end - start for start, end in zip(times[::2], times[1::2], strict=False)]


def _with_long_questions(task: Task) -> Task:
    """Each question is one line that no other has, so that no cache of lines helps."""

    def lengthened(rows: Sequence[Example], seed: int) -> list[Example]:
        fillers = texts.questions(len(rows), seed, words=_LONG_QUESTION // 4)
        return [
            replace(row, question=f"{filler[:_LONG_QUESTION]}. {row.question}")
            for row, filler in zip(rows, fillers, strict=True)
        ]

    train, validation, test = map(lengthened, (task.train, task.validation, task.test), range(3), strict=True)
    return replace(task, train=train, validation=validation, test=test)


class _Nesting:
    """An optimizer whose rewrites end in a long list of deeply nested lists."""

    def __init__(self, model: Model) -> None:
        self._model = model
        lines = (f"{'  ' * (at % 15)}* Item {at} of a nested list." for at in range(_NESTED_LINES))
        self._lists = "\n".join(("", "# Lists", *lines, "</prompt>"))

    async def complete(self, request: Request) -> Reply:
        reply = await self._model.complete(request)
        return replace(reply, text=reply.text.replace("</prompt>", self._lists))


async def _runs(url: str, folder: Path, case: str, count: int, steps: int) -> None:
    tasks = [World().task(f"task {seed}") for seed in range(count)]
    if case == "long":
        tasks = list(map(_with_long_questions, tasks))
    async with open_model("task", url=url) as task_model, open_model("optimizer", url=url) as optimizer:
        runs = (
            optimize(
                task,
                task_model=task_model,
                optimizer_model=_Nesting(optimizer) if case == "nested" else optimizer,
                settings=Settings(
                    method=("kppo", "kppo-edits")[seed % 2], seed=seed, steps=steps, prune=case == "nested"
                ),
                out=folder / str(seed),
            )
            for seed, task in enumerate(tasks)
        )
        await _stalls(f"{case}, {count} runs of {steps} steps", asyncio.gather(*runs))


async def _load(name: str) -> None:
    async with open_model(name):
        pass


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench guest", description=__doc__)
    parser.add_argument(
        "--case",
        choices=_RUNS,
        default="crowd",
        help="many runs at once, questions of 100,000 characters, or prompts of nested lists",
    )
    parser.add_argument("--runs", type=int, help="at once; by default 50 for a crowd")
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument(
        "--speed", type=float, default=20, help="how many times faster than the standard profile"
    )
    parser.add_argument("--load", metavar="MODEL", help="load this model in process instead")
    args = parser.parse_args(argv)
    if args.load:
        asyncio.run(_stalls(f"loading {args.load}", _load(args.load)))
        return
    # The simulated engine would take minutes over the large texts.
    server = simulated_server(speed=args.speed, instant=args.case != "crowd")
    with server as url, tempfile.TemporaryDirectory() as folder:
        asyncio.run(_runs(url, Path(folder), args.case, args.runs or _RUNS[args.case], args.steps))
