"""Makes a task from a built-in name, a file, a folder of splits, or rows in memory."""

import difflib
import re
from collections.abc import Iterable, Mapping
from copy import replace
from pathlib import Path
from typing import get_args

from kppo_async.data.benchmarks.catalog import BENCHMARKS
from kppo_async.data.benchmarks.hub import load_benchmark
from kppo_async.data.columns import Columns
from kppo_async.data.doubts import doubts
from kppo_async.data.readers.tables import READERS
from kppo_async.data.rows import Reading, Row, Source, file_source, memory_source
from kppo_async.data.shapes import shape
from kppo_async.data.splits import Sizes, sample, split_rows, without_explanations
from kppo_async.data.task import Recipe, SimilarTo, Task, Unsplit
from kppo_async.errors import DataError, InputError
from kppo_async.events import Counting
from kppo_async.scoring.kinds.label_set import LabelSet
from kppo_async.scoring.kinds.number import Number
from kppo_async.scoring.registry import kind_for, named_kind

__all__ = ["BUILTIN_TASKS", "Columns", "Sizes", "load_task", "load_unsplit", "task_from_rows"]

BUILTIN_TASKS = {
    "demo": "Short answers about invented facts that no model knows; needs no download",
    **{name: benchmark.description for name, benchmark in BENCHMARKS.items()},
}

_SPLIT_NAMES = {
    "train": {"train", "training"},
    "validation": {"validation", "valid", "val", "dev"},
    "test": {"test", "testing"},
}


def load_task(
    source: str | Path,
    *,
    seed: int = 0,
    data_dir: str | Path | None = None,
    columns: Columns | None = None,
    kind: str | None = None,
    tolerance: float | None = None,
    similar_to: SimilarTo = "evaluation",
    sizes: Sizes | None = None,
    progress: Counting | None = None,
) -> Task:
    """Loads and splits a task. It blocks, so call it in a thread from async code.

    A string that is a built-in name means that task; write `./demo` for a folder of the same name.
    """
    if similar_to not in get_args(SimilarTo):
        raise InputError(f"similar_to must be one of {', '.join(get_args(SimilarTo))}, not {similar_to!r}")
    recipe = _recipe(seed, sizes, columns, kind, similar_to)
    if isinstance(source, str) and source in BUILTIN_TASKS:
        folder = None if data_dir is None else Path(data_dir).expanduser()
        return _within(tolerance, _built_in(source, recipe, folder, progress or (lambda *_: None)))
    path = _existing(source)
    files = _split_files(path) if path.is_dir() else {"train": path}
    sources = {split: file_source(file, recipe.columns) for split, file in files.items()}
    name = path.resolve().name if path.is_dir() else path.stem
    origin = ", ".join(file.name for file in files.values())
    return _within(tolerance, _split(_read(name, origin, sources, recipe), sources["train"].name))


def task_from_rows(
    rows: Iterable[Row],
    *,
    validation: Iterable[Row] | None = None,
    test: Iterable[Row] | None = None,
    name: str = "rows",
    seed: int = 0,
    columns: Columns | None = None,
    kind: str | None = None,
    tolerance: float | None = None,
    sizes: Sizes | None = None,
) -> Task:
    """Makes a task from mappings or Examples. A split that is not given is drawn from `rows`."""
    sources = {"train": memory_source(name, rows)}
    for split, given in (("validation", validation), ("test", test)):
        if given is not None:
            sources[split] = memory_source(f"{name} ({split})", given)
    task = _read(name, "the caller's data", sources, _recipe(seed, sizes, columns, kind))
    return _within(tolerance, _split(task, name))


def load_unsplit(
    rows: str | Path | Iterable[Row],
    *,
    columns: Columns | None = None,
    kind: str | None = None,
    tolerance: float | None = None,
) -> Task:
    """A task for scoring only: every row of one file, or in memory, in order, as its test split."""
    recipe = _recipe(0, None, columns, kind)
    if isinstance(rows, str | Path):
        if (isinstance(rows, str) and rows in BUILTIN_TASKS) or (path := _existing(rows)).is_dir():
            raise DataError(f"{rows} has splits of its own; name one of them, or a single file")
        name, source = path.stem, file_source(path, recipe.columns)
    else:
        name, source = "rows", memory_source("rows", rows)
    task = _read(name, name, {"train": source}, recipe)
    assert task.unsplit
    every = without_explanations(task.unsplit.tidied["train"])
    return _within(tolerance, replace(task, test=every, provenance="Every row."))


def _recipe(
    seed: int,
    sizes: Sizes | None,
    columns: Columns | None,
    kind: str | None,
    similar_to: SimilarTo = "evaluation",
) -> Recipe:
    if kind is not None:
        named_kind(kind)  # a misspelt name should not wait for a large file
    return Recipe(
        seed=seed, sizes=sizes or Sizes(), columns=columns or Columns(), kind=kind, similar_to=similar_to
    )


def _read(name: str, origin: str, sources: Mapping[str, Source], recipe: Recipe) -> Task:
    """A task that has its rows, and no splits yet."""
    reading = Reading(sources, recipe.columns, may_be_empty=recipe.kind == LabelSet.name)
    shaped = shape(reading, recipe.kind, sources["train"].name)
    notes = [f"Rows of {origin}."]
    if len(reading.inputs) > 1:
        notes.append(f"The model sees {', '.join(repr(column[:40]) for column in reading.inputs)}.")
    if reading.unused:
        notes.append(
            f"Columns not used: {', '.join(repr(column[:40]) for column in list(reading.unused)[:20])}."
        )
    return Task(
        name,
        (),
        (),
        (),
        shaped.kind,
        first_prompt=shaped.first_prompt,
        provenance=" ".join(notes),
        notices=(*shaped.notices, *doubts(reading, shaped.rows)),
        inputs=reading.inputs,
        recipe=recipe,
        unsplit=Unsplit(reading.by_split(reading.rows), reading.by_split(shaped.rows)),
    )


def _split(task: Task, source: str) -> Task:
    assert task.unsplit
    given, recipe, notes = task.unsplit.tidied, task.recipe, [task.provenance]
    splits = split_rows(given, recipe.sizes, recipe.seed, source, by_answer=task.kind.has_classes)
    if drawn := [split for split in ("validation", "test") if split not in given]:
        evenly = ", from each label in proportion" * task.kind.has_classes
        notes.append(f"The {' and '.join(drawn)} rows were drawn with seed {recipe.seed}{evenly}.")
    if recipe.sizes != Sizes():
        notes.append("Split sizes were set by the user.")
    if splits.dropped:
        notes.append(f"Rows dropped for repeating a validation or test question: {splits.dropped:,}.")
    return replace(
        task, train=splits.train, validation=splits.validation, test=splits.test, provenance=" ".join(notes)
    )


def _built_in(name: str, recipe: Recipe, folder: Path | None, progress: Counting) -> Task:
    if recipe.columns != Columns():
        raise InputError(f"{name} is built in, so its columns cannot be named")
    task = (
        _demo(recipe.sizes, recipe.seed) if name == "demo" else load_benchmark(name, recipe, folder, progress)
    )
    if recipe.kind not in (None, task.kind.name):
        kind = kind_for([*task.train, *task.validation, *task.test], recipe.kind)
        task = replace(task, kind=kind.styled("tagged") if task.is_from_paper else kind)
    return replace(task, recipe=recipe)


def _within(tolerance: float | None, task: Task) -> Task:
    if tolerance is None:
        return task
    if not isinstance(task.kind, Number):
        raise InputError(f"a tolerance is for numbers, but {task.name} has {task.kind.describe()}")
    if not 0 <= tolerance < 1:
        raise InputError(f"the tolerance is a share of the right answer, from 0 to below 1, not {tolerance}")
    return replace(task, kind=Number(tolerance))


def _demo(sizes: Sizes, seed: int) -> Task:
    from kppo_async.data.benchmarks.demo import demo_task

    task = demo_task()
    return replace(
        task,
        train=sample(task.train, sizes.train, seed, "train", "demo"),
        validation=sample(task.validation, sizes.validation, seed, "validation", "demo"),
        test=sample(task.test, sizes.test, seed, "test", "demo"),
    )


def _existing(source: str | Path) -> Path:
    path = Path(source).expanduser()
    try:
        if str(source) and (path.is_file() or path.is_dir()):
            return path
        siblings = [str(file) for file in path.parent.glob("*") if file.suffix.lower() in READERS]
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from error
    typed = str(source)
    close = [name for name in BUILTIN_TASKS if len(typed) > 3 and typed.lower() in name]
    close = close or difflib.get_close_matches(typed, [*BUILTIN_TASKS, *siblings], n=1, cutoff=0.7)
    hint = (
        f"did you mean {' or '.join(close[:3])}?" if close else "the `tasks` command lists the built-in ones"
    )
    raise DataError(f"{typed!r} is not a built-in task, a file or a folder; {hint}")


def _split_files(folder: Path) -> dict[str, Path]:
    """Files such as train.csv, quiz_dev.jsonl or test-00000-of-00001.parquet."""
    found: dict[str, Path] = {}
    for file in sorted(folder.glob("*")):
        if file.name.startswith((".", "~$")) or not file.is_file():  # hidden files and Excel's lock files
            continue
        words = set(re.split(r"[\W_]+", file.stem.lower()))
        splits = [split for split, names in _SPLIT_NAMES.items() if words & names]
        if not splits or {suffix.lower() for suffix in file.suffixes}.isdisjoint(
            {*READERS, ".xls"} - {".txt"}
        ):
            continue
        if len(splits) > 1:
            raise DataError(f"{file} could be the {' or the '.join(splits)} split; rename it")
        if (other := found.setdefault(splits[0], file)) != file:
            raise DataError(f"{folder} has two {splits[0]} files, {other.name} and {file.name}; keep one")
    if "train" not in found:
        raise DataError(
            f"{folder} has no train file, such as train.csv or train.jsonl; add one, or name a file"
        )
    return {split: found[split] for split in _SPLIT_NAMES if split in found}
