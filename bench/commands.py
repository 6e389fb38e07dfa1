"""Each command and public function on a small and a ten times larger input, with an instant server."""

import argparse
import asyncio
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

import kppo_async as kppo
from kppo_async.suite import run_suite, write_comparison

from .plots import table
from .server import simulated_server
from .simulated.world import World

_ROWS, _HELD_OUT, _STEPS = 2000, 100, 6


class _Trial:
    """The rows, the held-out rows and the steps all grow with the scale. A suite grows by its seeds."""

    def __init__(self, url: str, folder: Path, scale: int) -> None:
        self.seconds: dict[str, float] = {}
        self._url, self._folder, self._scale, self._data = url, folder, scale, folder / "rows.jsonl"
        self._sizes = kppo.Sizes(validation=_HELD_OUT * scale, test=_HELD_OUT * scale)
        self._rows = [
            {"question": row.question, "choices": row.choices, "answer": row.answer}
            for row in World(facts=_ROWS * scale // 4).task(sizes=(_ROWS * scale, 1, 1)).train
        ]
        self._data.write_bytes(b"\n".join(map(msgspec.json.encode, self._rows)))
        self._documents = folder / "facts.md"
        facts = range(_ROWS * scale // 4)
        self._documents.write_text(
            "".join(f"# X{at}\n\n{World.fact(f'X{at}')}.\n\n" for at in facts), "utf-8"
        )

    @contextmanager
    def _timed(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.seconds[name] = time.perf_counter() - began

    def commands(self) -> None:
        model = ("--task-model=task", f"--task-url={self._url}")
        both = (*model, "--optimizer-model=optimizer", f"--optimizer-url={self._url}")
        sizes = tuple(f"--{split}-size={_HELD_OUT * self._scale}" for split in ("validation", "test"))
        run = ("run", self._data, *both, *sizes, f"--steps={_STEPS * self._scale}")
        seeds = ",".join(map(str, range(self._scale)))
        suite = ("suite", self._data, *both, "--methods=base,kppo", f"--seeds={seeds}", "--steps=3")
        for name, arguments in {
            "tasks": ("tasks",),
            "methods": ("methods",),
            "run --dry-run": (*run, "--dry-run"),
            "run --method kppo": (*run, "--method=kppo", "--out=paper"),
            "run --method kppo-edits": (*run, "--method=kppo-edits", "--out=run"),
            "run, finished already": (*run, "--method=kppo-edits", "--out=run"),
            "run, one step more": (
                *run,
                "--method=kppo-edits",
                "--out=run",
                f"--steps={_STEPS * self._scale + 1}",
            ),
            "run --from": (*run, "--from=run", "--out=update"),
            "run --source": (*run, "--source", self._documents, "--out=sourced"),
            "compare": ("compare", "paper", "run"),
            "report RUN": ("report", "run"),
            "eval": ("eval", self._data, "run", *model, *sizes),
            "ask": ("ask", "run", self._rows[0]["question"], *model),
            "suite": (*suite, "--out=suite"),
            "report SUITE": ("report", "suite"),
        }.items():
            with self._timed(f"kppo {name}"):
                command = [sys.executable, "-m", "kppo_async", *map(str, arguments)]
                done = subprocess.run(command, cwd=self._folder, capture_output=True, text=True)
            if done.returncode:
                sys.exit(f"kppo {name} failed: {done.stderr}")
        with self._timed("kppo serve, until it listens"):
            command = [sys.executable, "-m", "kppo_async", "serve", "run", "--port=0", *model]
            server = subprocess.Popen(
                command, cwd=self._folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            )
            assert server.stdout
            is_listening = server.stdout.readline()
        with server:
            server.terminate()
        if not is_listening:
            sys.exit("kppo serve failed.")

    def blocking(self) -> None:
        task = kppo.load_task(self._data, sizes=self._sizes)
        with self._timed("optimize_blocking"):
            kppo.optimize_blocking(
                task,
                task_model="task",
                task_url=self._url,
                optimizer_model="optimizer",
                optimizer_url=self._url,
                settings=kppo.Settings(steps=_STEPS * self._scale),
            )

    async def functions(self) -> None:
        out, suite = self._folder / "library", self._folder / "library-suite"
        with self._timed("load_task"):
            task = kppo.load_task(self._data, sizes=self._sizes)
        with self._timed("task_from_rows"):
            kppo.task_from_rows(self._rows, sizes=self._sizes)
        with self._timed("open_model"):
            async with kppo.open_model("task", url=self._url):
                pass
        async with (
            kppo.open_model("task", url=self._url) as model,
            kppo.open_model("optimizer", url=self._url) as optimizer,
        ):
            with self._timed("optimize"):
                settings = kppo.Settings(steps=_STEPS * self._scale)
                await kppo.optimize(
                    task, task_model=model, optimizer_model=optimizer, settings=settings, out=out
                )
            with self._timed("load_result"):
                prompt = kppo.load_result(out).prompt
            with self._timed("load_program"):
                program = kppo.load_program(out)
            with self._timed("Program.request and read, for each test row"):
                for row in task.test:
                    program.request(row.question, row.choices)
                    program.read("<answer>A</answer>", row.choices)
            with self._timed("compare"):
                kppo.compare(out, self._folder / "paper")
            with self._timed("evaluate"):
                await kppo.evaluate(task, prompt, task_model=model)
            with self._timed("run_suite"):
                await run_suite(
                    [str(self._data)],
                    task_model=model,
                    optimizer_model=optimizer,
                    methods=["base", "kppo"],
                    seeds=range(self._scale),
                    settings=kppo.Settings(steps=3),
                    out=suite,
                )
        with self._timed("write_comparison"):
            write_comparison(suite)


def _measure(url: str, scale: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        trial = _Trial(url, Path(folder), scale)
        trial.commands()
        asyncio.run(trial.functions())
        trial.blocking()
    return trial.seconds


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench commands", description=__doc__)
    parser.add_argument("--by", choices=["words", "auto"], default="words", help="how recall finds rows")
    os.environ["KPPO_RECALL_BY"] = parser.parse_args(argv).by
    with simulated_server(instant=True) as url:
        small, large = _measure(url, 1), _measure(url, 10)
    print(f"Small is {_ROWS:,} rows, {_HELD_OUT} each to validate and test, {_STEPS} steps and one seed.")
    rows = [
        [name, f"{small[name]:.2f}", f"{large[name]:.2f}", f"{large[name] / small[name]:.1f}"]
        for name in small
    ]
    print(table([["", "small s", "large s", "ratio"], *rows]))
