"""Shows failures to the optimizer."""

from collections.abc import Iterator, Sequence

from ..engine.grader import Outcome
from ..tasks.replies import quote
from ..tasks.task import LETTERS
from .templating import Templates

_FULL, _BRIEF = 6000, 400  # characters of a response or of evidence


def _clip(text: str, limit: int) -> str:
    return quote(text if len(text) <= limit else f"{text[: limit // 2]} [...] {text[-limit // 2 :]}")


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


def failure_lists(
    templates: Templates, failures: Sequence[Outcome], analyses: Sequence[str] = ()
) -> Iterator[str]:
    """The failures in full, each followed by any analysis; then ever shorter, for when that does not fit."""
    count, limit, last = len(failures), _FULL, None
    while count:
        parts = []
        for index, failure in enumerate(failures[:count]):
            parts += [_describe(templates, index + 1, failure, limit), *analyses[index : index + 1]]
        if (text := "\n".join(filter(None, parts))) != last:
            yield (last := text)
        count, limit = (count // 2 if limit == _BRIEF else count), _BRIEF
