"""One command on this release and on an earlier one, with the same rows, steps and vLLM server."""

import argparse
import sqlite3
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import NamedTuple

import msgspec

from kppo_async import Program, Sizes, Task, load_program, load_result, load_task
from kppo_async.data.task import SPLITS
from kppo_async.engine import journal
from kppo_async.runs import programs

from .contest.entries import Shipped
from .contest.scoring import score_on_test
from .job import Job
from .plots import table
from .vllm_server import reset_prefix_cache, vllm_server


class Sitting(NamedTuple):
    folder: Path
    seconds: float
    """From the command's start to its end."""
    kept: list[tuple[float, Program]]
    """Each program that it put on disk, and when."""


def _write(task: Task, folder: Path) -> None:
    """The releases would draw different splits, so both get them ready-made."""
    folder.mkdir(parents=True)
    for split in SPLITS:
        rows = [{"question": row.question, "answer": row.answer} for row in getattr(task, split)]
        (folder / f"{split}.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(rows))


def _sit(python: str, arguments: Sequence[str], folder: Path) -> Sitting:
    began, file, written, kept = time.perf_counter(), folder / programs.FILE, 0, []
    command = [python, "-P", "-m", "kppo_async", "run", *arguments, f"--out={folder}"]
    with subprocess.Popen(command, stdout=sys.stderr) as process:
        while process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.5)
            if file.exists() and file.stat().st_mtime_ns != written:
                written = file.stat().st_mtime_ns
                kept.append((time.perf_counter() - began, file.read_bytes()))
    if process.returncode:
        sys.exit(f"The run under {python} failed.")
    seconds, loaded = time.perf_counter() - began, []
    for moment, content in kept:
        (copy := folder / "kept.json").write_bytes(content)
        loaded.append((moment, load_program(copy)))
    return Sitting(folder, seconds, loaded)


def busy_seconds(spans: Sequence[tuple[float, float]]) -> float:
    """For how long at least one call was in flight."""
    busy = until = 0.0
    for started, ended in sorted(spans):
        busy, until = busy + max(0.0, ended - max(started, until)), max(ended, until)
    return busy


def _row(name: str, sitting: Sitting) -> list[str]:
    result = load_result(sitting.folder)
    with closing(sqlite3.connect(sitting.folder / journal.FILE)) as db:
        spans = db.execute("SELECT started, ended FROM calls").fetchall()
        (choosing,) = db.execute(
            "SELECT max(ended) FROM calls WHERE stage NOT IN ('test', 'gain')"
        ).fetchone()
    task, both = result.tokens.task, (result.tokens.task, result.tokens.optimizer)
    new = sum(each.prompt - (each.cached or 0) for each in both)
    return [
        name,
        f"{100 * (_shipped_score(sitting) or 0):.0f}",
        f"{sitting.seconds:.0f}",
        f"{sitting.seconds - (result.seconds - choosing):.0f}",
        f"{task.calls + task.aborted:,}",
        f"{task.calls:,}",
        f"{new / task.calls:.0f}",
        f"{sum(each.completion for each in both) / task.calls:.0f}",
        f"{100 * busy_seconds(spans) / sitting.seconds:.0f}",
    ]


def _shipped_score(sitting: Sitting) -> float | None:
    result = load_result(sitting.folder)
    return result.test.recall if result.uses_recall else result.test.final


def _first_to_reach(job: Job, ours: Sitting, score: float) -> str:
    for seconds, program in ours.kept:
        if (found := fmean(score_on_test(job, Shipped(program)).scores)) >= score:
            return f"After {seconds:.0f} s this release had a program on disk that scores {found:.0%}."
    return "This release never reached the earlier one's score."


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench release", description=__doc__)
    add = parser.add_argument
    add("task", type=Path, help="a file or folder of rows")
    add("--earlier", required=True, help="an interpreter that has the earlier release")
    add("--url", help="a running vLLM server; without it, one is started for a CPU")
    add("--python", default=sys.executable, help="the interpreter that has vLLM, to start that server with")
    add("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct", help="it plays both roles")
    add("--steps", type=int, default=3)
    add("--validation-size", type=int, default=30)
    add("--test-size", type=int, default=60)
    add("--task-tokens", type=int, default=64)
    add("--out", type=Path, help="a new folder to keep the two runs in")
    args = parser.parse_args(argv)
    task = load_task(args.task, sizes=Sizes(None, args.validation_size, args.test_size))
    with ExitStack() as stack:
        out = args.out or Path(stack.enter_context(TemporaryDirectory()))
        url = args.url or stack.enter_context(vllm_server(args.model, out / "vllm.log", python=args.python))
        _write(task, out / "rows")
        arguments = [str(out / "rows"), f"--task-model={args.model}", f"--task-url={url}"]
        arguments += [f"--steps={args.steps}", f"--task-max-tokens={args.task_tokens}"]
        sittings = {}
        for name, python in (("this", sys.executable), ("earlier", args.earlier)):
            reset_prefix_cache(url)
            sittings[name] = _sit(python, arguments, out / name)
        heading = ["release", "test %", "seconds", "without test rows", "task calls started", "answered"]
        heading += ["new tokens read for each", "written for each", "engine busy %"]
        print(table([heading, *(_row(*each) for each in sittings.items())]), flush=True)
        job = Job(task, url, args.model, settings=load_result(out / "this").settings)
        print(_first_to_reach(job, sittings["this"], _shipped_score(sittings["earlier"]) or 0))
