"""Scores a reply against a row's right answer."""

from typing import NamedTuple

from .answers import normalize, read_option, read_short, states
from .task import LETTERS, Example, Task

_VERDICTS = ("right", "wrong", "correct", "incorrect")


class Grade(NamedTuple):
    score: float
    prediction: str | None
    """None if no answer could be read."""
    feedback: str = ""


def grade(task: Task, example: Example, reply: str) -> Grade:
    accepted = (example.answer, *example.also)
    if example.choices:
        index = read_option(reply, example.choices, lettered=True)
        if index is None:
            return Grade(0.0, None)
        # Some rows give the same text under two letters.
        is_right = LETTERS[index] in accepted or example.choices[index] == example.answer_text
        return Grade(float(is_right), LETTERS[index])
    if task.kind == "label":
        index = read_option(reply, task.labels, lettered=False)
        if index is None:
            return Grade(0.0, None)
        return Grade(float(task.labels[index] in _as_labels(accepted, task.labels)), task.labels[index])
    claim = read_short(reply)
    return Grade(float(claim is not None and states(claim, accepted, example.question)), claim)


def read_verdict(reply: str) -> bool | None:
    """A judge model's decision, or None if it gave none."""
    index = read_option(reply, _VERDICTS, lettered=False)
    return None if index is None else index % 2 == 0


def _as_labels(answers: tuple[str, ...], labels: tuple[str, ...]) -> set[str]:
    """The labels that the answers stand for, though their case or punctuation may differ."""
    loose = {normalize(answer) for answer in answers if answer not in labels}
    return {label for label in labels if label in answers or (loose and normalize(label) in loose)}
