"""Whole runs at the paper's settings, each against its own simulated models. Every figure is simulated.

The clock is virtual and counts only the models' time, so no contender pays for its own computing.
"""

import argparse
import sys
import time
from collections.abc import Callable, Mapping
from copy import replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from kppo_async.settings import Settings

from .contenders import search
from .job import Asker, Job, Run
from .plots import Curve, draw, mean_curve, spread, table, time_to_reach
from .server import as_request
from .simulated.clock import run_virtual
from .simulated.engine import simulated_models
from .simulated.peer_replies import PeerReplies
from .simulated.world import World

OURS = ("sequential", "staged", "kppo", "kppo-edits")
PEERS = ("gepa", "gepa-parallel", "mipro")


class Timed(NamedTuple):
    run: Run
    cpu: float
    """Real seconds, of the contender and the simulator together."""


def _peer(name: str) -> Callable[[Job], Run]:
    if name == "mipro":
        from .peers.mipro_runner import best_mipro

        return best_mipro
    from .peers.gepa_runner import best_gepa, run_gepa

    return run_gepa if name == "gepa" else best_gepa


def play(name: str, job: Job) -> Timed:
    peer = _peer(name) if name in PEERS else None
    models = {model.traits.name: model for model in simulated_models(PeerReplies(World()))}
    began = time.process_time()
    if peer:
        run = peer(replace(job, simulated=models))
    else:
        run = run_virtual(search(job, *models.values(), method=name))
    return Timed(run, time.process_time() - began)


def accuracy_curve(job: Job, run: Run) -> Curve:
    """Scored off the clock. A simulated reply depends on its request alone, so this needs no server."""
    task, replies = job.task, PeerReplies(World())

    def accuracy(program: Asker) -> float:
        requests = {row: as_request({"messages": program.ask(job, row)}) for row in task.test}
        return fmean(job.score(row, replies.answer(requests[row])) for row in task.test)

    scores = {program: accuracy(program) for program in {moment.program for moment in run.timeline}}
    curve = [(seconds, scores[program]) for seconds, program in run.timeline]
    return [*curve, (run.seconds, curve[-1][1])]


def report(results: Mapping[str, list[Timed]], curves: Mapping[str, list[Curve]], target: float) -> str:
    """Each list has an entry for each seed."""
    heading = ["contender", "simulated s", "vs staged", "task calls started", "optimizer tokens written"]
    rows = [[*heading, "test %", f"s to {target:.0%}", "real CPU s"]]
    for name, seeds in results.items():
        ratios = [
            staged.run.seconds / own.run.seconds
            for staged, own in zip(results.get("staged", []), seeds, strict=False)
        ]
        reached = [time for curve in curves[name] if (time := time_to_reach(curve, target)) is not None]
        missed = f", {len(reached)} of {len(seeds)} seeds" * (len(reached) < len(seeds))
        rows.append(
            [
                name,
                spread([each.run.seconds for each in seeds]),
                spread(ratios, ".2f") if ratios else "-",
                spread([each.run.task_calls for each in seeds]),
                spread([each.run.optimizer_written for each in seeds]),
                spread([100 * curve[-1][1] for curve in curves[name]]),
                spread(reached) + missed if reached else "never",
                f"{fmean(each.cpu for each in seeds):.1f}",
            ]
        )
    lines = [
        table(rows),
        "",
        "Times run until the prompt is chosen on validation. Test rows are scored off the clock.",
    ]
    if "kppo" in results and "sequential" in results:
        pairs = zip(results["kppo"], results["sequential"], strict=True)
        same = all(ours.run.beams == theirs.run.beams for ours, theirs in pairs)
        lines.append(f"kppo's beams equal sequential's at every step: {'yes' if same else 'NO'}.")
    lines.append("All of it is simulated: it shows speed, and says nothing of how well a real model learns.")
    return "\n".join(lines)


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench speed", description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=OURS + PEERS, metavar="NAME", help=", ".join(OURS + PEERS)
    )
    parser.add_argument("--seeds", type=int, default=3, help="how many")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--target", type=float, default=0.65, help="the test accuracy to time the way to")
    parser.add_argument("--picture", type=Path, default=Path("bench-results/speed.png"))
    args = parser.parse_args(argv)
    names = list(dict.fromkeys(["staged", *(args.only or OURS + PEERS)]))
    if min(args.seeds, args.steps) <= 0:
        parser.error("--seeds and --steps must be above 0")

    results: dict[str, list[Timed]] = {name: [] for name in names}
    curves: dict[str, list[Curve]] = {name: [] for name in names}
    for seed in range(args.seeds):
        job = Job(World().task(), "", settings=Settings(seed=seed, steps=args.steps))
        for name in names:
            results[name].append(timed := play(name, job))
            curves[name].append(accuracy_curve(job, timed.run))
            print(f"seed {seed}: {name} took {timed.run.seconds:.0f} simulated seconds", file=sys.stderr)
            if name == "staged":  # each peer gets as many calls
                job = replace(job, task_calls=timed.run.task_calls)
    print(report(results, curves, args.target))
    means = {name: mean_curve(each) for name, each in curves.items()}
    draw(args.picture, {"Simulated models": means}, "simulated seconds", log_time=True)
    print(f"Accuracy against time: {args.picture}")
