"""The one loader behind the built-in benchmarks."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from kppo_async.data.benchmarks.catalog import BENCHMARKS, Benchmark
from kppo_async.data.columns import Columns
from kppo_async.data.readers.tables import first_line, numbering, read_records
from kppo_async.data.splits import Key, draw, group, require, stem_key
from kppo_async.data.task import Recipe, Task
from kppo_async.errors import DataError
from kppo_async.events import Counting
from kppo_async.scoring.example import Example
from kppo_async.scoring.kinds.choice import Choice
from kppo_async.scoring.kinds.label import Labels

PAPER_TRAIN, PAPER_VALIDATION, PAPER_TEST = 150, 50, 100


def load_benchmark(
    name: str, recipe: Recipe, data_dir: Path | None, progress: Counting, repeats: Key = stem_key
) -> Task:
    """Rows to which `repeats` gives equal keys count as one question."""
    from kppo_async.data.benchmarks.similarity import most_similar

    benchmark, seed, sizes, similar_to = BENCHMARKS[name], recipe.seed, recipe.sizes, recipe.similar_to
    paths, key = _fetch(benchmark, data_dir, progress), benchmark.key or repeats

    def read(files: tuple[str, ...], stride: int = 1) -> Iterator[Example]:
        return (row for file in files for row in _read(benchmark, paths[file], stride))

    pool = group(read(benchmark.pool, benchmark.pool_stride), key)
    held_back = group(read(benchmark.validation), key) if benchmark.validation else pool
    test = draw(group(read(benchmark.test), repeats), sizes.test or PAPER_TEST, seed, "test")
    require(test, sizes.test, "test", name)
    for row in test:
        held_back.pop(key(row), None)
    validation = draw(held_back, sizes.validation or PAPER_VALIDATION, seed, "validation")
    require(validation, sizes.validation, "validation", name)
    for row in validation + test:
        pool.pop(key(row), None)

    candidates = [rows[0] for rows in pool.values()]
    require(candidates, sizes.train, "train", name)
    targets = validation + test if similar_to == "evaluation" else validation
    chosen = most_similar(
        [row.question for row in candidates],
        [row.question for row in targets],
        sizes.train or PAPER_TRAIN,
        progress,
    )
    compared = "validation and test" if similar_to == "evaluation" else "validation"
    origin = "a local copy" if data_dir else f"revision {(benchmark.revision or 'main')[:7]}"
    return Task(
        name,
        train=[candidates[i] for i in chosen],
        validation=validation,
        test=test,
        kind=Labels(benchmark.labels) if benchmark.labels else Choice(),
        is_from_paper=True,
        data_dir=data_dir,
        provenance=(
            f"Rows of {benchmark.repo} ({origin}), split with seed {seed}; the paper's splits are unknown. "
            f"The training rows are the {len(chosen):,} of {len(candidates):,} most similar to the "
            f"{compared} questions, by question text alone and never by label; "
            "none repeats a validation or test question."
        ),
    )


def _fetch(benchmark: Benchmark, data_dir: Path | None, progress: Counting) -> dict[str, Path]:
    files = (*benchmark.pool, *benchmark.validation, *benchmark.test)
    revision = f" --revision {benchmark.revision}" if benchmark.revision else ""
    wanted = " ".join(files) if len(files) <= 3 else "--exclude 'all/*'"
    advice = (
        f"get the files with `hf download {benchmark.repo} {wanted} --repo-type dataset{revision} "
        f"--local-dir DIR/{benchmark.folder}` and pass --data-dir DIR"
    )
    if data_dir is not None:
        root = data_dir / benchmark.folder if (data_dir / benchmark.folder).is_dir() else data_dir
        if missing := [file for file in files if not (root / file).is_file()]:
            raise DataError(f"{data_dir} has no {benchmark.folder}/{missing[0]}; {advice}")
        return {file: root / file for file in files}

    import huggingface_hub
    from huggingface_hub.errors import GatedRepoError

    paths: dict[str, Path] = {}
    for file in files:
        progress(f"Fetching {benchmark.repo}", len(paths), len(files))
        try:
            with _no_hub_bars():
                paths[file] = Path(
                    huggingface_hub.hf_hub_download(
                        benchmark.repo, file, repo_type="dataset", revision=benchmark.revision
                    )
                )
        except GatedRepoError as error:
            raise DataError(
                f"{benchmark.repo} is gated: accept its terms on the Hub, then run `hf auth login`"
            ) from error
        except Exception as error:  # the Hub client also lets its HTTP library's errors through
            raise DataError(
                f"cannot download {benchmark.repo} ({first_line(error)[:100]}); {advice}"
            ) from error
    progress(f"Fetching {benchmark.repo}", len(files), len(files))
    return paths


@contextmanager
def _no_hub_bars() -> Iterator[None]:
    from huggingface_hub.utils.tqdm import (
        are_progress_bars_disabled,
        disable_progress_bars,
        enable_progress_bars,
    )

    were_off = are_progress_bars_disabled()
    disable_progress_bars()
    try:
        yield
    finally:
        if not were_off:
            enable_progress_bars()


def _read(benchmark: Benchmark, path: Path, stride: int) -> Iterator[Example]:
    for number, header, values in islice(read_records(path, Columns()), 0, None, stride):
        try:
            example = benchmark.example(dict(zip(header, values, strict=True)))
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise DataError(
                f"{path}, {numbering(path)} {number}: not a row of {benchmark.repo} ({error!r})"
            ) from error
        if example is not None:
            yield example
