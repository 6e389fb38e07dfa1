"""A task: rows in three splits, and the kind that says how a reply to one is scored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from kppo_async.data.columns import Columns
from kppo_async.data.splits import Sizes
from kppo_async.knowledge.program import Program
from kppo_async.scoring.example import Example, Metric
from kppo_async.scoring.kind import Kind
from kppo_async.scoring.kinds.choice import Choice

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
SimilarTo = Literal["evaluation", "validation"]
"""The questions that a built-in task's training rows are chosen to be like."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Recipe:
    """How rows were loaded, so that they can be loaded so again."""

    seed: int = 0
    sizes: Sizes = field(default_factory=Sizes)
    columns: Columns = field(default_factory=Columns)
    kind: str | None = None
    similar_to: SimilarTo = "evaluation"


@dataclass(frozen=True, slots=True)
class Unsplit:
    """All of a user's rows, by the split that each file or list was given for."""

    as_read: Mapping[str, Sequence[Example]]
    tidied: Mapping[str, Sequence[Example]]


class Passage(NamedTuple):
    place: str
    """The file, and the headings above the passage."""
    text: str

    @property
    def heading(self) -> str:
        return self.place.partition(" > ")[2]

    @property
    def with_heading(self) -> str:
        return f"{self.heading} {self.text}"


@dataclass(frozen=True, slots=True)
class Start:
    """What an update takes over from an earlier run."""

    program: Program
    was_right: frozenset[Example]
    """The test rows that the earlier run got right."""
    new_rows: frozenset[str] | None
    """The training questions that are new. None if all are new to this model."""
    fruitless_optimizer: str | None = None
    """The optimizer whose notes the earlier run tried on this model, and did not use."""


@dataclass(frozen=True, slots=True)
class Task:
    name: str
    train: Sequence[Example]
    validation: Sequence[Example]
    test: Sequence[Example]
    kind: Kind = field(default_factory=Choice)
    instruction: str | None = None
    """Follows each question, in place of the kind's own instruction."""
    first_prompt: str | None = None
    """The user's own system prompt. It stays word for word, with what is learned below it."""
    metric: Metric | None = None
    """Replaces the kind's scoring."""
    provenance: str = ""
    """Where the rows came from and how they were split, in a sentence or two for the result."""
    notices: tuple[str, ...] = ()
    """What a person should know about the rows."""
    inputs: tuple[str, ...] = ()
    """The columns that each question was made of."""
    is_from_paper: bool = False
    """Then the paper's method is the default."""
    steps: int | None = None
    """The number of steps if the settings give none, for a task that needs fewer than the method's own."""
    recipe: Recipe = field(default_factory=Recipe)
    data_dir: Path | None = field(default=None, compare=False)
    """Where a built-in task's files were read."""
    unsplit: Unsplit | None = field(default=None, compare=False, repr=False)
    start: Start | None = field(default=None, compare=False, repr=False)
    passages: Mapping[str, Sequence[Passage]] = field(default_factory=dict, compare=False, repr=False)
    """From the user's documents, by the text of the training row that they are nearest to."""

    def __post_init__(self) -> None:
        for split in SPLITS:
            object.__setattr__(self, split, tuple(getattr(self, split)))
