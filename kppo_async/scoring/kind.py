"""What a kind of task is: how its rows are checked, how a reply is asked for, read and scored."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Self

import msgspec

from kppo_async.knowledge.program import Asking
from kppo_async.scoring.example import Example

Style = Literal["direct", "reasoned", "tagged"]
"""A JSON reply that a schema constrains; the same with reasoning first; or free text that ends in tags."""

STOP = "</answer>"
_REASONING = {"type": "string", "maxLength": 1200}


class Grade(NamedTuple):
    score: float
    prediction: str | None
    """None if no answer could be read."""
    feedback: str = ""


UNREADABLE = Grade(0.0, None)


class Lesson(NamedTuple):
    """What a useful note is like, for the optimizer. A small one copies placeholders, so it gets a sample."""

    lesson: str = "It names its subject and states the expected answer."
    topic: str = "Rivers"
    sample: str = "The Danube flows into the Black Sea."
    needs_answer: bool = False
    """A note that lacks the expected answer is of no use, as when it makes up a label."""
    is_general: bool = False
    """The answer is worked out anew for each question, so the optimizer is not told to quote it."""


class Kind(ABC):
    """Write a subclass as a frozen dataclass. Its fields are saved in `program.json`."""

    name: ClassVar[str]
    lesson: ClassVar[Lesson] = Lesson()
    has_classes: ClassVar[bool] = False
    """Many rows share each answer, so splits are stratified and the report gives each one's recall."""

    @classmethod
    def suits(cls, rows: Sequence[Example]) -> bool:
        """Whether the rows make it plain that they are of this kind."""
        return False

    @classmethod
    def of(cls, rows: Sequence[Example]) -> Self:
        """The kind for these rows. Raises DataError if they cannot be scored so."""
        return cls()

    def describe(self) -> str:
        return self.name

    def tidy(self, row: Example) -> Example:
        """The row with its answer in the form that `grade` expects."""
        return row

    def styled(self, style: Style) -> Kind:
        return self

    @property
    def legend(self) -> str:
        """What every request needs to know of the reply's form. It goes in the shared prefix."""
        return ""

    def ask(self, choices: Sequence[str]) -> Asking:
        return Asking()

    @abstractmethod
    def read(self, reply: str, choices: Sequence[str] = ()) -> Any:
        """The answer that a reply gives, or None if that is not certain."""

    @abstractmethod
    def grade(self, row: Example, reply: str) -> Grade | None:
        """None leaves the verdict to the judge model."""

    def gold(self, row: Example) -> str:
        """A right reply."""
        return row.answer

    def parts(self, answer: str) -> Mapping[str, object]:
        """The labels or fields in an answer or a prediction, with their values. Many rows share each one."""
        return {}

    def weights(self, rows: Sequence[Example]) -> list[float]:
        """How much each row counts among these. They average 1."""
        return [1.0] * len(rows)

    def total(self, rows: Sequence[Example], scores: Sequence[float]) -> float:
        weights = self.weights(rows)
        return sum(weight * score for weight, score in zip(weights, scores, strict=True)) / sum(weights)


def to_json(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value).decode(), indent=0)


def answer_schema(answer: object, style: Style) -> str:
    fields = {"reasoning": _REASONING, "answer": answer} if style == "reasoned" else {"answer": answer}
    return to_json(
        {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    )


def answer_form(placeholder: str, style: Style) -> str:
    """The sentence that asks for a reply as `answer_schema` has it."""
    reasoning = '"reasoning": "a few sentences", ' if style == "reasoned" else ""
    return f'Reply in JSON, in this form: {{{reasoning}"answer": {placeholder}}}'


def tagged(answer: str) -> str:
    return f"<answer>{answer}{STOP}"
