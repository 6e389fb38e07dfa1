"""Recall's index over many rows: building it, loading it from a program's file, and asking it."""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import median, quantiles

from kppo_async import Event, Example, Indexing, Settings, Task, load_program
from kppo_async.methods.search import first_program
from kppo_async.runs.programs import FILE, SavedProgram, to_json
from kppo_async.runs.recall import find_neighbours, with_nearest_rows
from kppo_async.scoring.registry import kind_for

from .plots import table
from .simulated.texts import questions


def _measure(size: int, settings: Settings, file: Path) -> list[str]:
    rows = [Example(text, f"label_{at % 77}") for at, text in enumerate(questions(size + 100, seed=0))]
    task = Task("index", rows[:size], rows[size:-50], rows[-50:], kind=kind_for(rows, "label"))
    reports: list[Event] = []
    began = time.perf_counter()
    program = with_nearest_rows(
        first_program(task, settings), find_neighbours(task, settings, reports.append)
    )
    built = time.perf_counter()
    file.write_bytes(to_json(SavedProgram.of(program)))
    saved = time.perf_counter()
    program = load_program(file)
    loaded = time.perf_counter()
    program.request("The first question loads any model.")
    times = []
    for question in questions(300, seed=1):
        asked = time.perf_counter()
        program.request(question)
        times.append(1000 * (time.perf_counter() - asked))
    return [
        f"{size:,}",
        f"{built - began:.1f}",
        str(sum(isinstance(each, Indexing) for each in reports)),
        f"{file.stat().st_size / 2**20:.0f}",
        f"{loaded - saved:.2f}",
        f"{median(times):.1f}",
        f"{quantiles(times, n=100)[-1]:.1f}",
    ]


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench index", description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--by", choices=["words", "embeddings"], default="words")
    args = parser.parse_args(argv)
    settings = Settings(recall=True, recall_by=args.by)
    heading = ["rows", "build s", "progress reports", "file MB", "load s", "median ms", "99th percentile ms"]
    with tempfile.TemporaryDirectory() as folder:
        print(table([heading, *(_measure(size, settings, Path(folder) / FILE) for size in args.rows)]))
