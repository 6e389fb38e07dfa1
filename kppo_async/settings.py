"""How a run searches, and what it may spend."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, get_args

from kppo_async.errors import InputError

Filter = Literal["divergence", "batch", "validation"]
RecallBy = Literal["auto", "embeddings", "words"]
EditStyle = Literal["auto", "groups", "tags", "plain"]

_AT_LEAST = {
    "steps": 0,
    "seed": 0,
    "batch_size": 1,
    "window": 1,
    "samples": 1,
    "beam_width": 1,
    "max_children": 2,
    "max_imbalance": 2,
    "lookahead": 0,
    "max_prompt_tokens": 1,
    "task_max_tokens": 1,
    "optimizer_max_tokens": 1,
    "temperature": 0,
    "recall_tokens": 1,
    "patience": 0,
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The defaults are the paper's."""

    method: str | None = None
    """None picks the task's own default."""
    steps: int | None = None
    """T. None picks the method's own default."""
    seed: int = 0
    batch_size: int = 5
    """B, the training rows drawn each step."""
    window: int = 10
    """K, the latest rows on which candidates are judged."""
    samples: int = 4
    """M, the candidates proposed for each beam prompt."""
    beam_width: int = 2
    """W."""
    filter: Filter = "divergence"
    """How candidates are ranked: Algorithm 2, accuracy on the window, or accuracy on validation."""
    prune: bool = False
    max_children: int = 16
    """C."""
    max_imbalance: float = 8.0
    """F."""
    lookahead: int = 5
    """How many later steps `kppo-edits` runs beside the current one."""
    edit_style: EditStyle = "auto"
    """How `kppo-edits` gets notes: from groups of like failures, as tagged edits, or by way of `cards`."""
    widen: bool = True
    """Wider steps for groups and for cards, unless B, K, M, W or `lookahead` is changed."""
    reasoning: bool = False
    """A reply that a schema constrains gives its reasons before its answer."""
    recall: bool | None = None
    """Also try giving each question its nearest training rows. None means yes for KPPO on your own rows."""
    recall_tokens: int = 400
    """The most that recall adds to a question."""
    recall_by: RecallBy = "auto"
    """How the nearest rows are found. With `auto`, validation picks among the ways that are installed."""
    patience: int | None = None
    """The search stops after this many checks on validation without a new best. 0 never stops."""
    early_cancel: bool = True
    """Skips the calls that cannot change a decision."""
    max_prompt_tokens: int | None = None
    task_max_tokens: int = 1024
    optimizer_max_tokens: int = 2048
    """A rewrite also gets room for the prompt that it has to repeat."""
    temperature: float | None = None
    """The optimizer's. None picks the method's own default."""
    templates: Mapping[str, str] = field(default_factory=dict)
    """Texts to use in place of the built-in templates, by name."""
    method_options: Mapping[str, float | str] = field(default_factory=dict)
    """The method's own hyper-parameters."""

    def __post_init__(self) -> None:
        for name, least in _AT_LEAST.items():
            if (value := getattr(self, name)) is not None and not value >= least:
                raise InputError(f"{name} must be at least {least}, not {value}.")
        for name, choices in (("filter", Filter), ("edit_style", EditStyle), ("recall_by", RecallBy)):
            if (value := getattr(self, name)) not in get_args(choices):
                raise InputError(f"{name} must be one of {', '.join(get_args(choices))}, not {value!r}.")


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Limits on both models together, over every sitting of a run, final scoring included."""

    max_tokens: int | None = None
    max_cost: float | None = None
    """In US dollars."""
    max_seconds: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not value > 0:
                raise InputError(f"{name} must be above 0, not {value}.")
