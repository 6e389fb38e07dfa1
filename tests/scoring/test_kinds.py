"""Each kind's verdicts. The replies in hard_replies.jsonl are invented and model-labelled."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.verdicts import graded_by_code
from kppo_async import DataError, Example
from kppo_async.scoring.kinds.choice import Choice
from kppo_async.scoring.kinds.json_object import JsonObject
from kppo_async.scoring.kinds.label import Labels
from kppo_async.scoring.kinds.label_set import LabelSet
from kppo_async.scoring.kinds.number import Number
from kppo_async.scoring.registry import dump_kind, kind_for, load_kind
from tests.serving import REAL_DATA

HARD = [Path(__file__).with_name("hard_replies.jsonl")]
HARD += REAL_DATA.parent.glob("cases/replies.jsonl") if REAL_DATA else []


@pytest.mark.parametrize("path", HARD, ids=lambda path: path.name)
def test_code_is_never_wrong_about_a_hard_reply_and_settles_most(path):
    cases = list(graded_by_code(path))
    settled = [case for case in cases if case.grade]
    assert [case.reply for case in settled if (case.grade.score == 1) != case.is_right] == []
    assert 2 * len(settled) >= len(cases) >= 100


@pytest.mark.parametrize(
    ("answer", "reply", "tolerance", "score"),
    [
        ("3.2", "3.20", 0, 1),
        ("3.14", "3.14159", 0, 1),
        ("0.5", "0.54", 0, 0),
        ("200", "203", 0.02, 1),
        ("200", "205", 0.02, 0),
        ("5 kg", "5 kg", 0, 1),
        ("5 kg", "5000 g", 0, None),
        ("$5", "€5", 0, None),
        ("1000", "1000 km", 0, None),
    ],
)
def test_numbers(answer, reply, tolerance, score):
    grade = Number(tolerance).grade(Example("How many metres are in a km?", answer), reply)
    assert (grade and grade.score) == score


SET = LabelSet(("billing", "login", "refund"))


@pytest.mark.parametrize(
    ("answer", "reply", "score", "feedback"),
    [
        ('["billing", "refund"]', '{"answer": ["refund", "Billing"]}', 1, ""),
        ('["billing", "refund"]', "<answer>refund; billing</answer>", 1, ""),
        ('["billing", "refund"]', '{"answer": ["billing"]}', 0.5, "Missing: refund."),
        ('["billing"]', '["billing", "spa"]', 0.5, "Not wanted: spa."),
        ("[]", '{"answer": []}', 1, ""),
        ("[]", '{"answer": ["login"]}', 0, "Not wanted: login."),
        ("[]", "", 0, ""),
        ('["billing"]', "It is not billing", 0, ""),
    ],
)
def test_sets(answer, reply, score, feedback):
    grade = SET.grade(Example("?", answer), reply)
    assert (grade.score, grade.feedback) == (score, feedback)


ORDER = Example("?", '{"item": "pen", "count": 2, "to": {"city": "Lyon"}, "gift": true}')


@pytest.mark.parametrize(
    ("reply", "score", "feedback"),
    [
        ('{"gift": true, "to": {"city": "lyon"}, "count": 2.0, "item": "pen", "note": null}', 1, ""),
        (
            '{"item": "pen", "count": 2, "to": {"city": "Nice"}, "gift": 1}',
            0.5,
            "to.city is wrong. gift is wrong.",
        ),
        ('{"item": "pen", "count": 2, "gift": true, "x": 1}', 0.6, "to.city is missing. x is not wanted."),
    ],
)
def test_objects_are_compared_field_by_field(reply, score, feedback):
    grade = JsonObject.of([ORDER]).grade(ORDER, reply)
    assert (grade.score, grade.feedback) == (pytest.approx(score), feedback)


def test_an_object_nested_too_deep_is_refused():
    with pytest.raises(DataError, match="limit of 10 levels"):
        JsonObject.of([Example("?", '{"a": ' * 12 + "1" + "}" * 12)])


@pytest.mark.parametrize(
    ("answers", "name"),
    [
        (["2", "4", "6"] * 5, "number"),
        (["$1,200", "3.5", "12%"], "number"),
        (["Work.\n#### 4", "More work.\n#### 5"], "number"),
        (["007", "12", "31"], "short"),
        (["1.1", "1.10", "2.3"], "short"),
        (["0", "1"] * 5, "label"),
        (["1", "2", "3", "4", "5"] * 4, "label"),
        (["Paris, Texas", "Paris, France", "Rome, Georgia"] * 4, "label"),
        (["a; b", "b", "c; a", "b; a"] * 3, "set"),
        (['{"a": 1}', "{}"], "json"),
        (["word " * 15, "other " * 20], "judged"),
    ],
)
def test_the_kind_is_inferred_and_survives_saving(answers, name):
    kind = kind_for([Example(f"Question {n}", answer) for n, answer in enumerate(answers)], None)
    assert (kind.name, load_kind(dump_kind(kind))) == (name, kind)


def test_a_rare_label_counts_as_much_as_a_common_one():
    rows = [Example(f"Payment {n}", "ok" if n % 10 else "fraud") for n in range(100)]
    assert kind_for(rows, None).total(rows, [row.answer == "ok" for row in rows]) == pytest.approx(0.5)


PIECES = [
    "<answer>",
    "</answer>",
    "\\boxed{",
    "}",
    "{",
    '"answer"',
    ":",
    '"',
    "[",
    "]",
    "1",
    "-",
    "/0",
    "e999",
    "\n",
]
KINDS = [
    (Choice("direct"), Example("?", "A", ("zebra", "y"))),
    (Labels(("zebra", "y")), Example("?", "zebra")),
    (Number(), Example("?", "987654")),
    (SET, Example("?", '["refund"]')),
    (JsonObject.of([ORDER]), ORDER),
]


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.sampled_from(PIECES) | st.text("xz $%.", max_size=2), max_size=20).map("".join))
def test_no_kind_fails_on_noise_or_marks_it_right(reply):
    for kind, row in KINDS:
        kind.read(reply, row.choices)
        assert 0 <= (kind.grade(row, reply) or [0])[0] < 1


@pytest.mark.parametrize(
    ("working", "score"),
    [
        ("Ratio = Price / Earnings = $54 / $3 = 18.00", 1),
        ("3 * 6 = 18", 1),
        ("18 - 3 = 15", 0),
        ("It is calculated as Price / Earnings. Here, it's $54 / $3 = 18.00.", 1),
        ("Ratio = Price / Earnings\nRatio = $54 / $3\nRatio = 18\n\nTherefore, the ratio is 18.00.", 1),
        ("Ratio = 54 / 3\n= 18", 1),
        ("Ratio = 54.01 / 3 ≈ 18", 1),
        ("3 * 6 = 18\n18 + 2 = 20\nThe total is 20.", 0),
        ("3 * 6 = 18. The total is 20.", None),
        ("3 * 6 = 18. So the change is -18.", None),
        ("3 * 6 = 18. Then add the tax.", None),
        ("3 * 6 = 18. The answer isn't 18.", None),
        ("Total = 4 * 5\nTax = 18", None),
        ("x = -3 * -6 = 18", 1),
        ("x = -3 * 6 = -18", 0),
        ("3 * -6 = -18", 0),
        ("(-3) * (-6) = 18", 1),
        ("The ratio is −2 + 20 = 18", 1),
        (".5 * 36 = 18", 1),
        ("36 * .5 = 18", 1),
        ("x -3 * 2 = 18", None),
        ("x + 3 * 2 = 18", None),
        ("x + 2 = 18", None),
        ("It is not 3 * 6 = 18", None),
        ("x = 4 or x = 3 * 6 = 18", None),
    ],
)
def test_a_sum_between_the_tags_claims_its_result(working, score):
    grade = Number().grade(Example("What is the ratio?", "18"), f"<answer>{working}</answer>")
    assert (grade and grade.score) == score


@pytest.mark.parametrize(("ending", "read"), [(" <answer></answer>", 18), ("", None)])
def test_a_sum_outside_the_tags_is_read_only_if_the_reply_is_known_to_end_on_it(ending, read):
    assert Number().read(f"Ratio = 54 / 3 = 18.00{ending}") == read
