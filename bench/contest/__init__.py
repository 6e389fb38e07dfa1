"""Accuracy on new questions, with a real model: the same splits, scorer and seconds for every contender."""

import argparse
import sys
from contextlib import ExitStack
from itertools import product
from pathlib import Path

from kppo_async import Columns, InputError, KppoError, Settings, Sizes, Task, load_task

from ..job import Job
from ..plots import draw
from ..vllm_server import vllm_server
from .play import Contest
from .table import CONTENDERS, NO_MODEL, Cell, curves, report

TASKS = ("banking77", "symptom2disease", "tram-attack", "snips-slots")
_ANSWER_COLUMNS = {"snips-slots": "slots", "nlupp-hotels": "intents"}


def _arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench contest", description=__doc__)
    add = parser.add_argument
    add("--data-dir", type=Path, required=True, help="it has a folder of train and test files for each task")
    add("--url", help="a running vLLM server; without it, one is started for a CPU")
    add("--python", default=sys.executable, help="the interpreter that has vLLM, to start that server with")
    add("--rounded", action="store_true", help="round that server's weights, for a CPU without AVX-512")
    add("--model", default="ibm-granite/granite-3.3-2b-instruct", help="it plays both roles")
    add("--tasks", nargs="+", default=TASKS)
    add("--only", nargs="+", choices=CONTENDERS, default=CONTENDERS, help="the contenders to play now")
    add("--seed", type=int, default=0)
    add("--seconds", type=float, default=480, help="for each search, its validation included")
    add("--validation-size", type=int, default=40)
    add("--test-size", type=int, default=100)
    add("--checkpoints", nargs="*", type=float, default=[0.25], help="shares of the budget to score at")
    add("--task-tokens", type=int, default=128, help="the longest reply of the task model")
    add("--optimizer-tokens", type=int, default=400, help="and of the optimizer, besides text it repeats")
    add("--out", type=Path, default=Path("bench-results/contest"), help="finished cells there are kept")
    args = parser.parse_args(argv)
    if args.seconds <= 0 or not all(0 < share < 1 for share in args.checkpoints):
        parser.error("--seconds must be above 0, and --checkpoints between 0 and 1")
    return args


def _load(args: argparse.Namespace, name: str) -> Task:
    sizes, columns = (
        Sizes(None, args.validation_size, args.test_size),
        Columns(answer=_ANSWER_COLUMNS.get(name)),
    )
    return load_task(args.data_dir / name, seed=args.seed, sizes=sizes, columns=columns)


def _hold(args: argparse.Namespace) -> list[Cell]:
    """Plays the cells that are missing, and gives all that are saved for these tasks."""
    setup = (
        f"{args.model}, seed {args.seed}, {args.seconds:g} s a search, {args.validation_size} validation "
        f"and {args.test_size} test rows, replies of {args.task_tokens} and {args.optimizer_tokens} tokens"
    )
    contest, url = Contest(args.out, setup, args.checkpoints), args.url
    tasks = [_load(args, name) for name in args.tasks]

    def saved() -> list[Cell]:
        return [cell for task, name in product(tasks, CONTENDERS) if (cell := contest.saved(task.name, name))]

    if other := next((cell.setup for cell in saved() if cell.setup != setup), None):
        raise InputError(f"{args.out} holds another contest ({other}): give another --out.")
    settings = Settings(
        seed=args.seed, task_max_tokens=args.task_tokens, optimizer_max_tokens=args.optimizer_tokens
    )
    with ExitStack() as stack:
        for task, name in product(tasks, args.only):
            if contest.saved(task.name, name):
                continue
            if not url and name not in NO_MODEL:
                server = vllm_server(
                    args.model, args.out / "vllm.log", python=args.python, is_rounded=args.rounded
                )
                url = stack.enter_context(server)
            print(f"Playing {name} on {task.name}.", file=sys.stderr)
            job = Job(task, url or "", args.model, args.model, settings, args.seconds, is_slow=True)
            contest.play(name, job)
    return saved()


def main(argv: list[str]) -> None:
    args = _arguments(argv)
    try:
        cells = _hold(args)
    except KppoError as error:
        sys.exit(str(error))
    print(report(cells))
    draw(args.out / "contest.png", curves(cells), "seconds of search")
    print(f"Accuracy against time: {args.out / 'contest.png'}")
