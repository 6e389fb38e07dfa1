"""Numbers, whatever their format."""

import re
from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

from kppo_async.errors import DataError
from kppo_async.knowledge.program import Asking
from kppo_async.knowledge.words import words
from kppo_async.scoring.claims import bare, claim_of, restates, stated
from kppo_async.scoring.example import Example
from kppo_async.scoring.kind import STOP, UNREADABLE, Grade, Kind, Lesson, tagged
from kppo_async.scoring.kinds.label import look_like_labels
from kppo_async.scoring.quantities import CURRENCIES, Quantity, quantities_in, quantity, unit_key
from kppo_async.scoring.workings import result_of

_ASKING = Asking("End your reply with the number alone, between <answer> tags.", stop=STOP)
_WORKED = "####"  # divides a worked solution from its result
_CODE = re.compile(r"0\d|\d+[A-Za-z]$|\d+[eE]\d|\+\d|\d+ \d")
_NOT_ONE_NUMBER = re.compile(r"(?:[\d\s.,$()]|\b(?:to|or)\b|[-–+*/^×<>≤≥])+")
_ROUGHLY = Fraction(1, 5)  # a rate of 3.4% is 0.03 to two decimals
_FORMS = {
    Fraction(1, 100): "as a decimal fraction, not as a percentage",
    Fraction(100): "as a percentage, not as a decimal fraction",
    Fraction(10**3): "in full, not in thousands",
    Fraction(10**6): "in full, not in millions",
    Fraction(10**9): "in full, not in billions",
}


def _result(answer: str) -> str:
    return answer.rpartition(_WORKED)[2].strip()


def _are_codes(answers: set[str], rows: Sequence[Example]) -> bool:
    """Such as 007, versions 1.1 and 1.10, or classes that are numbered from 0 or 1."""
    if any(map(_CODE.match, answers)):
        return True
    if any(re.fullmatch(r"\d+\.[1-9]0", each) and each[:-1] in answers for each in answers):
        return all(re.fullmatch(r"\d{1,2}\.\d\d?", each) for each in answers) and not any(
            re.search(r"\.0\d", each) for each in answers
        )
    counted = ({str(n) for n in range(first, first + len(answers))} for first in (-1, 0, 1))
    return (answers in counted or answers == {"-1", "1"}) and look_like_labels(row.answer for row in rows)


@dataclass(frozen=True)
class Number(Kind):
    name = "number"
    lesson = Lesson(
        "It names its subject and writes out the whole formula or rule, with no number of the question.",
        "Geometry",
        "The area of a trapezium = (short side + long side) / 2 × height.",
        is_general=True,
    )
    tolerance: float = 0.0
    """As a share of the right answer."""

    @classmethod
    def suits(cls, rows: Sequence[Example]) -> bool:
        if not all(quantity(_result(answer)) for row in rows for answer in row.accepted):
            return False
        return not _are_codes({_result(row.answer) for row in rows}, rows)

    @classmethod
    def of(cls, rows: Sequence[Example]) -> Self:
        for row in rows:
            if not quantity(_result(row.answer)):
                raise DataError(
                    f"the answer {row.answer[:60]!r} is not a number; mend it, or use another kind"
                )
        return cls()

    def describe(self) -> str:
        return "numbers" + f", to within {100 * self.tolerance:g}%" * bool(self.tolerance)

    def tidy(self, row: Example) -> Example:
        work, divider, result = row.answer.rpartition(_WORKED)
        return (
            replace(row, answer=result.strip(), explanation=row.explanation or work.strip())
            if divider
            else row
        )

    def ask(self, choices: Sequence[str]) -> Asking:
        return _ASKING

    def read(self, reply: str, choices: Sequence[str] = ()) -> float | None:
        found = stated(result_of(claim_of(reply)), lambda core: quantity(_result(core)))
        return None if found is None else float(found.value)

    def grade(self, row: Example, reply: str) -> Grade | None:
        claim = result_of(claim_of(reply))
        wanted = list(filter(None, map(quantity, row.accepted)))
        if given := stated(claim, lambda core: quantity(_result(core))):
            verdicts = [self._verdict(given, each, row.question) for each in wanted]
            if None in verdicts and not any(verdicts):
                return None
            feedback = "" if any(verdicts) or not wanted else _slip_of_scale(given, wanted[0])
            return Grade(float(any(verdicts)), claim.text if claim.is_marked else _show(given), feedback)
        if any(restates(claim.text, answer, row.question) for answer in row.accepted):
            return Grade(1.0, row.answer)
        if not bare(claim.text) or _NOT_ONE_NUMBER.fullmatch(bare(claim.text)):
            return UNREADABLE
        found = quantities_in(claim.text)
        named = (
            self._is_near(each.value * scale, right._replace(value=abs(right.value)))
            for each in found
            for right in wanted
            for scale in (1, Fraction(1, 100))
        )
        return Grade(0.0, claim.text) if found and not any(named) else None  # it may be spelled out

    def _is_near(self, value: Fraction, right: Quantity) -> bool:
        """A right answer that looks rounded, such as 3.14, also takes a number that rounds to it."""
        last_digit = Fraction(1, 10**right.decimals)
        is_rounded = right.decimals >= 2 and abs(right.value) >= 100 * last_digit
        allowed = max(abs(right.value) * Fraction(str(self.tolerance)), is_rounded * last_digit / 2)
        return abs(value - right.value) <= allowed

    def _verdict(self, given: Quantity, right: Quantity, question: str) -> bool | None:
        """None where it turns on what a unit means."""
        units, is_near = {given.unit, right.unit}, self._is_near(given.value, right)
        asked = {unit_key(word) for word in words(question)}
        if units == {"%", ""}:
            if self._is_near(given.value / 100 if given.unit else given.value * 100, right):
                return "%" not in asked or None
            return is_near and (not given.unit or "%" in asked or None)
        if given.unit in ("", right.unit):
            return is_near
        if not right.unit and given.unit in CURRENCIES | asked - _units_beside_numbers(question):
            return is_near
        return None if is_near or right.unit else False

    def gold(self, row: Example) -> str:
        return tagged(row.answer)


def _slip_of_scale(given: Quantity, right: Quantity) -> str:
    """A small optimizer cannot tell from the two numbers that only the form was wrong."""
    for times, form in _FORMS.items():
        if right.value and abs(given.value * times - right.value) <= _ROUGHLY * abs(right.value):
            return f"The result must be given {form}."
    return ""


def _units_beside_numbers(question: str) -> set[str]:
    """The units that a question gives its figures in. The answer may be wanted in another."""
    return {unit_key(word) for word in re.findall(r"(?:\d|\ban?|\bone) ?([^\W\d]+)", question)}


def _show(found: Quantity) -> str:
    return f"{float(found.value):.15g} {found.unit}".strip()
