"""Shows failures to the optimizer."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kppo_async.engine.grader import Outcome
from kppo_async.methods.templating import Templates
from kppo_async.scoring.example import LETTERS
from kppo_async.scoring.kind import Lesson
from kppo_async.scoring.replies import clip, quote

RAMBLING = "<question>"
"""Where an optimizer has begun to invent failures of its own, its reply is over."""
_QUOTABLE = 150  # characters of an answer that a note could repeat
_FULL, _BRIEF = 6000, 400  # characters of a response or of evidence


class Brief(NamedTuple):
    failures: str
    answers: str
    """What each note must hold. Without it a small optimizer skips failures, or sides with the response."""
    shown: int


def _clip(text: str, limit: int) -> str:
    return quote(clip(text, limit))


def _describe(templates: Templates, number: int, failure: Outcome, limit: int) -> str:
    example, given = failure.example, failure.prediction
    expected = example.answer
    if example.choices:
        expected = f"{example.answer}. {example.answer_text}"
        if given and len(given) == 1 and given in LETTERS[: len(example.choices)]:
            given = f"{given}. {example.choices[LETTERS.index(given)]}"
    extras = (("evidence", example.explanation), ("feedback", failure.feedback))
    return templates.fill(
        "failure",
        number=number,
        question=quote(example.text),
        response=_clip(failure.text, limit),
        expected=quote(expected),
        given=_clip(given or "no answer could be read", _BRIEF),
        extras="".join(f"\n<{tag}>{_clip(text, limit)}</{tag}>" for tag, text in extras if text),
    )


def _shortenings(
    templates: Templates, failures: Sequence[Outcome], analyses: Sequence[str]
) -> Iterator[tuple[str, int]]:
    count, limit, last = len(failures), _BRIEF if analyses else _FULL, None
    while count:
        parts = []
        for index, failure in enumerate(failures[:count]):
            parts += [_describe(templates, index + 1, failure, limit), *analyses[index : index + 1]]
        if (text := "\n".join(filter(None, parts))) != last:
            yield (last := text), count
        count, limit = (count // 2 if limit == _BRIEF else count), _BRIEF


def failure_lists(templates: Templates, failures: Sequence[Outcome]) -> Iterator[str]:
    """The failures in full; then ever shorter, for when that does not fit."""
    return (text for text, _ in _shortenings(templates, failures, ()))


def _reminder(templates: Templates, lesson: Lesson, number: int, failure: Outcome) -> str:
    if lesson.is_general:
        feedback = failure.feedback and templates.fill(
            "rule_feedback", feedback=_clip(failure.feedback, _BRIEF)
        )
        return templates.fill("rule", number=number, feedback=feedback).rstrip()
    answer = failure.example.answer_text
    return templates.fill("answers", number=number, answer=quote(answer)) * (len(answer) <= _QUOTABLE)


def briefs(
    templates: Templates, lesson: Lesson, failures: Sequence[Outcome], analyses: Sequence[str] = ()
) -> Iterator[Brief]:
    """Like `failure_lists`, with any analysis after its failure. An analysed response is kept short."""
    for text, count in _shortenings(templates, failures, analyses):
        answers = (
            _reminder(templates, lesson, number, failure)
            for number, failure in enumerate(failures[:count], 1)
        )
        yield Brief(text, "\n".join(filter(None, answers)), count)
