"""Tasks whose answers are worked out, so that a note has to state a rule."""

import re

import pytest

from kppo_async import task_from_rows
from kppo_async.methods.edits.replies import statements
from kppo_async.scoring.example import Example
from kppo_async.scoring.kinds.number import Number
from tests.doubles import Scripted, run

RULES = {"zorp": 3, "blim": 7, "quax": 11}
ROWS = [
    {"question": f"What is the {name} of {number}?", "answer": str(times * number + 0.5)}
    for name, times in RULES.items()
    for number in range(20, 40)
]


def apply_the_rule(request):
    name, number = re.search(r"the (\w+) of (\d+)", request.user).groups()
    times = re.search(rf"{name} = (\d+)", request.system)
    return f"<answer>{int(times[1]) * int(number) + 0.5 if times else 1}</answer>"


def write_the_first_rule(request):
    name = re.search(r"<question>What is the (\w+)", request.user)[1]
    return f'<modification topic="Sums">A {name} = {RULES[name]} times the number, plus a half.'


def learn(method, write=write_the_first_rule):
    models = {"task_model": Scripted(apply_the_rule), "optimizer_model": Scripted(write)}
    settings = {"steps": 1, "batch_size": 20, "window": 20, "samples": 1, "recall": False}
    result = run(task_from_rows(ROWS), models=models, method=method, edit_style="tags", **settings)
    return result, [each.user for each in models["optimizer_model"].requests]


def test_an_optimizer_that_writes_one_rule_a_reply_still_teaches_them_all():
    result, _ = learn("kppo-edits")
    assert (result.test.initial, result.test.final) == (0, 1)
    assert len(result.notes) == len(RULES)
    assert all(note.text.split()[1] in note.source.question for note in result.notes)


@pytest.mark.parametrize("method", ["kppo", "kppo-edits"])
def test_the_optimizer_is_asked_for_the_rule_and_not_for_the_number(method):
    _, asked = learn(method, lambda _: "")
    assert asked
    assert all("give the formula or rule" in each and "must contain the words" not in each for each in asked)


@pytest.mark.parametrize(
    ("answer", "given", "form"),
    [
        ("0.03", "3.4", "as a decimal fraction"),
        ("7.37", "0.07", "as a percentage"),
        ("300000000", "300.00", "not in millions"),
        ("50000", "50", "not in thousands"),
        ("7.37", "9", None),
        ("0.03", "-3", None),
        ("0", "0.001", None),
    ],
)
def test_a_result_on_the_wrong_scale_is_named_as_such(answer, given, form):
    grade = Number().grade(Example("How much?", answer), f"<answer>{given}</answer>")
    assert grade.score == 0
    assert form in grade.feedback if form else not grade.feedback


@pytest.mark.parametrize(
    ("reply", "notes"),
    [
        ("<modification>One is so.</modification>\n<modification>Two is so.\n", ["One is so.", "Two is so."]),
        ("<modification>One is so.</modification>\n<modification>Two is", ["One is so."]),
    ],
)
def test_a_last_note_needs_no_closing_tag_if_its_sentence_is_whole(reply, notes):
    assert [block.text for block in statements(reply)] == notes


def test_a_note_that_works_out_its_own_row_is_dropped():
    def work_it_out(request):
        name, number = re.search(r"<question>What is the (\w+) of (\d+)", request.user).groups()
        answer = re.search(r"<expected>(.*?)<", request.user)[1]
        return f"<modification>A {name} = {RULES[name]} x {number} + 0.5 = {answer}.</modification>"

    result, _ = learn("kppo-edits", work_it_out)
    assert not result.notes
    assert result.dropped == {"a note that works out its own row": 1}
