"""Whole runs on a real model in process, beside the staged yardstick, on the same task and steps."""

import argparse
import asyncio
from pathlib import Path

from kppo_async import Settings, load_task, open_model, optimize

from . import yardsticks  # noqa: F401

_WIDE = "-wide"  # as the product runs with a small optimizer; the others keep the paper's sizes


async def _compare(args: argparse.Namespace) -> None:
    seconds: dict[str, float] = {}
    async with open_model(args.model, url=args.url, backend=args.backend) as model:
        for seed in range(args.seeds):
            task = await asyncio.to_thread(load_task, args.task, seed=seed, data_dir=args.data_dir)
            for method in args.methods:
                settings = Settings(
                    method=method.removesuffix(_WIDE),
                    widen=method.endswith(_WIDE),
                    seed=seed,
                    steps=args.steps,
                    task_max_tokens=args.task_tokens,
                    optimizer_max_tokens=args.optimizer_tokens,
                )
                result = await optimize(task, task_model=model, settings=settings)
                seconds[method] = seconds.get(method, 0) + result.seconds
                print(
                    f"seed {seed} {method:<15} {result.seconds:4.0f} s, "
                    f"test {result.test.initial:.0%} -> {result.test.final:.0%}, "
                    f"{result.tokens.task.calls} task calls, "
                    f"{result.tokens.optimizer.completion:,} optimizer tokens written, "
                    f"{sum(result.dropped.values())} unusable proposals",
                    flush=True,
                )
    for method, total in seconds.items():
        if "staged" in seconds and method != "staged":
            print(f"{method}: {seconds['staged'] / total:.2f}x as fast as staged")


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench real", description=__doc__)
    add = parser.add_argument
    add("--model", help="it plays both roles; by default the product's own")
    add("--url")
    add("--backend", default="auto")
    add("--task", default="demo")
    add("--data-dir", type=Path)
    add("--steps", type=int, help="by default the task's own")
    add("--seeds", type=int, default=1, help="how many")
    add(
        "--methods",
        nargs="+",
        default=["kppo-edits", "kppo-edits-wide", "staged"],
        help="in order; a later one may find prefixes cached",
    )
    add("--task-tokens", type=int, default=Settings.task_max_tokens)
    add("--optimizer-tokens", type=int, default=Settings.optimizer_max_tokens)
    asyncio.run(_compare(parser.parse_args(argv)))
