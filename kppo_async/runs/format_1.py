"""The migration from run folders of format 1, which have no manifest and no program."""

import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from copy import replace
from pathlib import Path

import msgspec

from kppo_async.data.benchmarks.hub import load_benchmark
from kppo_async.data.splits import (
    HELD_OUT_SHARE,
    MAX_HELD_OUT,
    Sizes,
    draw,
    group,
    question_key,
    sample,
    without_explanations,
)
from kppo_async.data.task import Recipe, Task
from kppo_async.engine.journal import FILE as JOURNAL
from kppo_async.knowledge.notes import Notes
from kppo_async.knowledge.program import Program
from kppo_async.knowledge.tree import Node, Origin, note_id
from kppo_async.result import Result
from kppo_async.runs.identity import Identity, row_key
from kppo_async.runs.manifest import Manifest
from kppo_async.runs.programs import SavedProgram
from kppo_async.scoring.example import Example
from kppo_async.scoring.kind import Kind
from kppo_async.scoring.kinds.choice import Choice
from kppo_async.scoring.kinds.free import Free
from kppo_async.scoring.kinds.judged import Judged
from kppo_async.scoring.kinds.label import Labels
from kppo_async.scoring.kinds.short import Short
from kppo_async.settings import Settings


def kind_of(identity: Mapping[str, str]) -> Kind:
    """Format 1 had three kinds, and asked for every answer in tags."""
    name = msgspec.json.decode(identity.get("kind", '"short"'))
    labels = msgspec.json.decode(identity.get("labels", "[]"), type=tuple[str, ...])
    kind = Choice(otherwise=Labels(labels) if name == "label" else Judged() if name == "judged" else Short())
    if identity.get("metric", "null") != "null":
        return Free.instead_of(kind)
    return kind.otherwise if name == "judged" else kind


def as_it_was_split(task: Task) -> Task:
    """The task with the rows and splits that format 1 gave it."""
    if task.is_from_paper:  # it took a question with other choices for another question
        old = load_benchmark(task.name, task.recipe, task.data_dir, lambda *_: None, repeats=question_key)
        return replace(task, train=old.train, validation=old.validation, test=old.test)
    if not task.unsplit:
        return task
    given, sizes, seed = task.unsplit.as_read, task.recipe.sizes, task.recipe.seed
    groups = group(given["train"], question_key)
    for row in (*given.get("test", ()), *given.get("validation", ())):
        groups.pop(question_key(row), None)
    share = max(1, int(len(groups) * HELD_OUT_SHARE))
    held_out: dict[str, Sequence[Example]] = {}
    for split, cap in MAX_HELD_OUT.items():
        size = getattr(sizes, split)
        if split in given:
            held_out[split] = without_explanations(sample(given[split], size, seed, split, task.name))
        else:
            held_out[split] = draw(groups, size or min(share, cap), seed, split)
    train = sample([row for rows in groups.values() for row in rows], sizes.train, seed, "train", task.name)
    return replace(task, train=train, validation=held_out["validation"], test=held_out["test"], notices=())


def as_it_was_asked(task: Task, settings: Settings, identity: Identity) -> tuple[Task, Settings]:
    """What the same command meant in format 1."""
    if settings.temperature is None:
        settings = replace(settings, temperature=msgspec.json.decode(identity["temperature"]))
    if settings.lookahead == Settings.lookahead:  # its default was another
        settings = replace(settings, lookahead=msgspec.json.decode(identity["lookahead"]))
    settings = replace(settings, recall=False, patience=settings.patience or 0)
    named = task.recipe.kind and msgspec.json.encode(task.recipe.kind).decode()
    kind = kind_of(identity) if named in (None, identity["kind"]) else task.kind
    return replace(as_it_was_split(task), kind=kind), settings


def with_new_names(identity: Identity, wanted: Identity, task: Task) -> Identity:
    """Format 1's identity, so that it can be compared with today's."""
    is_same_kind = task.kind == kind_of(identity)
    return {"kind of task": wanted["kind of task"] if is_same_kind else identity["kind"], **identity}


def stored_identity(folder: Path) -> Identity:
    """Read without touching the folder. Nothing, if its journal was left behind."""
    address = f"{(folder / JOURNAL).resolve().as_uri()}?mode=ro&immutable=1"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as db:
        return dict(db.execute("SELECT name, value FROM identity"))
    return {}


def program_of(result: Result, identity: Identity, prompt: str) -> Program:
    """`prompt` is the result's first or final prompt, and the program sends it byte for byte."""
    own = msgspec.json.decode(identity["instruction"]) if identity else result.task.instruction
    program = Program(
        kind=kind_of(identity),
        preamble=prompt,
        instruction=own,
        max_tokens=result.settings.task_max_tokens,
        seed=result.settings.seed,
    )
    if prompt != result.learned_prompt:
        return program
    origins = {
        note.text: Origin(note.step, note.source.question if note.source else "") for note in result.notes
    }

    def named(node: Node) -> Node:
        return replace(node, origin=origins.get(node.text), id=note_id(node.text, origins.get(node.text)))

    preamble = result.first_prompt if prompt.startswith(f"{result.first_prompt}\n\n") else ""
    text = prompt.removeprefix(f"{preamble}\n\n") if preamble else prompt
    return replace(program, preamble=preamble, notes=Notes.of(Notes(text).tree.with_notes(named), text))


def manifest_of(result: Result, identity: Identity) -> Manifest:
    """Only the test rows were stored. The other splits can be drawn again from the recipe."""
    task = result.task
    return Manifest(
        began_as=1,
        task=task.name,
        task_model=result.tokens.task.model,
        optimizer_model=result.tokens.optimizer.model,
        settings=result.settings,
        first=SavedProgram.of(program_of(result, identity, result.first_prompt)),
        recipe=Recipe(seed=result.settings.seed, sizes=Sizes(task.train, task.validation, task.test)),
        identity=identity,
        splits={"test": " ".join(row_key(row.question) for row in result.test_rows)},
    )
