"""JSON objects, compared field by field."""

from collections import Counter
from collections.abc import Iterator, Sequence
from copy import replace
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, Self

import msgspec

from kppo_async.errors import DataError
from kppo_async.knowledge.program import Asking
from kppo_async.scoring.claims import Numeral, claim_of, parse_json
from kppo_async.scoring.example import Example
from kppo_async.scoring.field_order import in_order, usual_order
from kppo_async.scoring.kind import (
    UNREADABLE,
    Grade,
    Kind,
    Lesson,
    Style,
    answer_form,
    answer_schema,
    to_json,
)

MAX_DEPTH, MAX_FIELDS = 10, 500
_MOST_VALUES, _USES_PER_VALUE = 20, 10  # for a field to be taken as one of a fixed list


def _schema(values: Sequence[Any], depth: int = 0) -> dict[str, Any]:
    """One that all the values fit. Lengths are bounded, so that a small model comes to an end."""
    if depth > MAX_DEPTH:
        raise DataError(f"its answers nest more than the limit of {MAX_DEPTH} levels")
    by_type: dict[type, list[Any]] = {}
    for value in values:
        by_type.setdefault(type(value), []).append(value)
    if len(by_type) != 1:
        return (
            {"anyOf": [_schema(each, depth) for each in by_type.values()]} if values else {"type": "string"}
        )
    match values[0]:
        case None:
            return {"type": "null"}
        case bool():
            return {"type": "boolean"}
        case Numeral():
            return {"type": "integer" if all(value.lstrip("-").isdecimal() for value in values) else "number"}
        case str():
            uses = Counter(values)
            if 2 <= len(uses) <= _MOST_VALUES and min(uses.values()) >= _USES_PER_VALUE:
                return {"type": "string", "enum": sorted(uses)}
            return {"type": "string", "maxLength": 20 + 2 * max(map(len, uses))}
        case list():
            items = _schema([item for value in values for item in value], depth + 1)
            return {"type": "array", "items": items, "maxItems": 5 + 2 * max(map(len, values))}
    fields: dict[str, list[Any]] = {}
    for value in values:
        for name, each in value.items():
            fields.setdefault(name, []).append(each)
    if len(fields) > MAX_FIELDS:
        raise DataError(f"its answers have {len(fields):,} field names, and the limit is {MAX_FIELDS}")
    return {
        "type": "object",
        "properties": {name: _schema(fields[name], depth + 1) for name in usual_order(values)},
        "required": [name for name, each in fields.items() if len(each) == len(values)],
        "additionalProperties": False,
    }


def _outline(schema: dict[str, Any]) -> str:
    """The schema in few tokens, for a model that nothing constrains."""
    if "anyOf" in schema:
        return " or ".join(map(_outline, schema["anyOf"]))
    if "enum" in schema:
        return " or ".join(map(to_json, schema["enum"]))
    if "items" in schema:
        return f"[{_outline(schema['items'])}, ...]"
    if "properties" in schema:
        return (
            "{"
            + ", ".join(f'"{name}": {_outline(each)}' for name, each in schema["properties"].items())
            + "}"
        )
    return str(schema["type"])


def _comparable(value: Any, depth: int = 0) -> Any:
    if isinstance(value, Numeral) and len(value) < 50 and "e" not in value.lower():
        return Fraction(value), "number"  # or True would equal 1
    if isinstance(value, list) and depth < MAX_DEPTH:
        return [_comparable(item, depth + 1) for item in value]
    if isinstance(value, dict) and depth < MAX_DEPTH:
        return dict(_fields(value, "", depth + 1))
    return " ".join(value.casefold().split()) if isinstance(value, str) else value


def _fields(value: dict[str, Any], prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Each value by its dotted name. A null or empty field is the same as one left out."""
    for name, each in value.items():
        if isinstance(each, dict) and depth < MAX_DEPTH:
            yield from _fields(each, f"{prefix}{name}.", depth + 1)
        elif each not in (None, "", []):
            yield prefix + name, _comparable(each, depth)


def json_text(value: Any) -> str:
    """JSON in which numbers keep their digits."""
    return msgspec.json.format(msgspec.json.encode(value, enc_hook=_digits).decode(), indent=0)


def _digits(value: object) -> msgspec.Raw:
    if not isinstance(value, Numeral):
        raise TypeError(f"{type(value).__name__} is no JSON type")
    return msgspec.Raw(str(value))


@dataclass(frozen=True)
class JsonObject(Kind):
    name = "json"
    lesson = Lesson(
        "The job is to fill in JSON fields, so it names a field that was wrong and says what belongs in it.",
        "Dates",
        'The field "due" holds the day by which a bill must be paid.',
    )
    schema: str
    style: Style = "direct"

    @classmethod
    def suits(cls, rows: Sequence[Example]) -> bool:
        return all(row.answer.startswith("{") and isinstance(parse_json(row.answer), dict) for row in rows)

    @classmethod
    def of(cls, rows: Sequence[Example]) -> Self:
        answers = [parse_json(row.answer) for row in rows]
        for row, answer in zip(rows, answers, strict=True):
            if not isinstance(answer, dict):
                raise DataError(
                    f"the answer {row.answer[:60]!r} is no JSON object; mend it, or use another kind"
                )
        return cls(to_json(_schema(answers)))

    @cached_property
    def _parsed(self) -> dict[str, Any]:
        return msgspec.json.decode(self.schema, type=dict)

    def describe(self) -> str:
        return f"JSON objects over {len(self._parsed['properties']):,} fields"

    def tidy(self, row: Example) -> Example:
        """Rows are shown as examples, so they must have the order that the schema forces on a reply."""
        given = parse_json(row.answer)
        ordered = json_text(in_order(given, self._parsed))
        return row if ordered == json_text(given) else replace(row, answer=ordered)

    def styled(self, style: Style) -> Kind:
        return replace(self, style=style)

    @cached_property
    def legend(self) -> str:
        outline = _outline(self._parsed)
        form = (
            answer_form(outline, self.style)
            if self.style == "reasoned"
            else f"Reply in JSON, in this form: {outline}"
        )
        is_fixed = len(self._parsed["required"]) == len(self._parsed["properties"])
        return form if is_fixed else f"{form}\nLeave out each field that does not apply."

    @cached_property
    def _asking(self) -> Asking:
        return Asking(
            schema=answer_schema(self._parsed, self.style) if self.style == "reasoned" else self.schema
        )

    def ask(self, choices: Sequence[str]) -> Asking:
        return self._asking

    def _object(self, reply: str) -> dict[str, Any] | None:
        found = parse_json(reply)
        if not isinstance(found, dict):
            claim = claim_of(reply)
            text = claim.text if claim.is_marked else reply
            found = parse_json(text[text.find("{") : text.rfind("}") + 1])  # the only object, amid prose
        if not isinstance(found, dict):
            return None
        is_wrapped = self.style == "reasoned" and found.keys() <= {"reasoning", "answer"}
        return found["answer"] if is_wrapped and isinstance(found.get("answer"), dict) else found

    def read(self, reply: str, choices: Sequence[str] = ()) -> Any:
        found = self._object(reply)
        return None if found is None else msgspec.json.decode(json_text(found))

    def grade(self, row: Example, reply: str) -> Grade:
        """The share of the fields in either object that are equal in both."""
        if (found := self._object(reply)) is None:
            return UNREADABLE
        given, wanted = dict(_fields(found)), dict(_fields(parse_json(row.answer)))
        names = wanted | given
        wrong = [
            f"{name} is {'missing' if name not in given else 'wrong' if name in wanted else 'not wanted'}."
            for name in names
            if given.get(name) != wanted.get(name)
        ]
        return Grade(1 - len(wrong) / (len(names) or 1), json_text(found), " ".join(wrong))

    def parts(self, answer: str) -> dict[str, object]:
        found = parse_json(answer)
        return dict(_fields(found)) if isinstance(found, dict) else {}
