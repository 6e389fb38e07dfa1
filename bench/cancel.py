"""The task calls that early cancel saves when many runs keep the simulated engine full."""

import argparse
import asyncio

from kppo_async import Event, Settings, StepDone, optimize

from .simulated.clock import run_virtual
from .simulated.engine import simulated_models
from .simulated.world import World


async def _runs(method: str, count: int, early_cancel: bool) -> tuple[int, float, list[list[int]]]:
    world = World()
    task_model, optimizer_model = simulated_models(world)

    async def one(seed: int) -> list[int]:
        beams: list[int] = []

        def listen(event: Event) -> None:
            if isinstance(event, StepDone):
                beams.append(hash(event.beam))

        settings = Settings(method=method, seed=seed, early_cancel=early_cancel)
        await optimize(
            world.task(f"task {seed}"),
            task_model=task_model,
            optimizer_model=optimizer_model,
            settings=settings,
            on_event=listen,
        )
        return beams

    beams = await asyncio.gather(*map(one, range(count)))
    return task_model.started, asyncio.get_running_loop().time(), beams


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench cancel", description=__doc__)
    parser.add_argument("--runs", type=int, default=30, help="at once, each at the paper's settings")
    count = parser.parse_args(argv).runs
    print(f"Simulated: {count} runs at once. A call counts once it reaches the engine, aborted or not.")
    for method in ("kppo", "kppo-edits"):
        (full, slow, expected), (calls, quick, beams) = (
            run_virtual(_runs(method, count, on)) for on in (False, True)
        )
        print(
            f"{method:<11} {full:,} -> {calls:,} calls ({1 - calls / full:.1%} saved), "
            f"{slow:,.0f} -> {quick:,.0f} s, "
            f"{'the same' if beams == expected else 'DIFFERENT'} beams"
        )
