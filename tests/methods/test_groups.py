import asyncio
import json
import re

import pytest

from kppo_async import Budget, Columns, Sizes, load_program, task_from_rows
from kppo_async.methods.edits.typical import typical_rows
from kppo_async.report.verdict import verdict
from kppo_async.scoring.example import Example
from tests.doubles import Scripted, run
from tests.runs.test_recall import SIGNS, pet_rows

ROWS = pet_rows(30)
TASK = task_from_rows(ROWS, sizes=Sizes(validation=9, test=9))


def asked(request):
    return request.user.rpartition("Case: ")[2]


def follows_rules(request):
    """It knows cats, and applies the last rule whose word is in the text."""
    rules = re.findall(r"(\w+) calls for (\w+)", request.system)
    found = [label for word, label in rules if word in asked(request).split()]
    return json.dumps({"answer": found[-1] if found else "cat"})


def follows_examples(request):
    found = re.search(rf'{asked(request).split(maxsplit=2)[-1]}" -> (\w+)', request.system)
    return json.dumps({"answer": found[1] if found else "cat"})


def wanted(request):
    return re.search(r'what calls for "(\w+)"', request.user)[1]


def true_rule(request):
    return f"The word {SIGNS[wanted(request)]} calls for {wanted(request)}."


def learn(say=follows_rules, write=true_rule, task=TASK, **options):
    models = {"task_model": Scripted(say), "optimizer_model": Scripted(write)}
    result = run(task, models=models, **{"method": None, "steps": None, "recall": False, **options})
    return result, models["optimizer_model"].requests


def reasons(result):
    return {each.reason for each in result.dropped_proposals}


def test_one_note_is_written_for_each_confusion_with_both_labels_for_contrast():
    result, requests = learn()
    assert (result.settings.edit_style, result.test.final) == ("groups", 1)
    assert sorted(map(wanted, requests)) == ["dog", "owl"]
    assert {note.by for note in result.notes} == {"optimizer"}
    for request in requests:
        assert set(re.findall(r"night -> (\w+)", request.user)) == {"cat", wanted(request)}


def test_the_optimizer_sees_no_held_out_row():
    shown = "\n".join(request.user for request in learn()[1])
    assert not any(row.question in shown for row in (*TASK.validation, *TASK.test))


def test_a_note_that_contradicts_its_own_rows_is_dropped():
    result, _ = learn(write=lambda request: f"The word purrs calls for {wanted(request)}.")
    assert (result.notes, reasons(result)) == ([], {"a note that does not mend its own rows"})


def test_a_note_that_wins_only_on_its_own_rows_is_dropped():
    def overfits(request):
        is_own = asked(request).split()[1] in request.system.split()
        return json.dumps(
            {"answer": "dog" if is_own or ("dog." in request.system and "purrs" in request.user) else "cat"}
        )

    def lists_its_rows(request):
        return (
            " and ".join(re.findall(r"Number (\w+)", request.user.partition("Mistakes")[2])) + " are a dog."
        )

    result, _ = learn(overfits, lists_its_rows)
    assert result.notes == []
    assert "a note that breaks more other rows than it mends" in reasons(result)


def test_the_search_stops_when_validation_shows_no_use():
    result, _ = learn(write=lambda _: "Think hard.")
    assert (result.stop_reason, len(result.history)) == ("converged", 2)
    assert reasons(result) == {"a note that names no expected answer"}


def test_typical_rows_stand_whole_in_the_prompt_if_validation_prefers_them():
    result, requests = learn(follows_examples, recall=True)
    assert (result.test.final, requests) == (1, [])
    assert {note.by for note in result.notes} == {"code"}
    assert {note.source.question for note in result.notes} <= {row.question for row in TASK.train}
    assert "prompt.md holds training rows" in verdict(result)
    assert "Solved examples" not in learn(recall=True)[0].prompt


def test_a_budget_too_small_for_steps_still_buys_the_typical_rows():
    class OneRowASecond(Scripted):
        busy = asyncio.Lock()

        async def complete(self, request):
            async with self.busy:
                await asyncio.sleep(1)
                return await super().complete(request)

    task, model = task_from_rows(ROWS, sizes=Sizes(validation=21, test=3)), OneRowASecond(follows_examples)
    models = {"task_model": model, "optimizer_model": model}
    result = run(task, models=models, method=None, recall=True, budget=Budget(max_seconds=84))
    assert (result.stop_reason, result.test.final) == ("max_seconds", 1)
    assert result.seconds <= 84


def test_without_recall_no_row_is_stored():
    assert "Number" not in learn(follows_examples)[0].prompt


def test_recall_does_not_repeat_the_typical_rows(tmp_path):
    def copies(request):
        found = re.search(r"^Answer: (\w+)", request.user, re.MULTILINE)
        is_helped = "barks" in request.user and "Solved" in request.system
        return json.dumps({"answer": found[1] if found else "dog" if is_helped else "cat"})

    result, _ = learn(copies, lambda _: "No.", recall=True, out=tmp_path)
    request = load_program(tmp_path).build("It barks at night")
    assert "Solved examples" in result.prompt
    assert "->" not in request.system + request.user


def test_typical_rows_keep_the_limit_on_length():
    result, _ = learn(follows_examples, recall=True, max_prompt_tokens=120)
    assert 3 <= len(result.notes) < 10


def test_each_label_gets_its_most_telling_row_before_any_gets_two():
    rain = [Example(text, "rain") for text in ("hello", "wet drops", "wet drops too", "grey day")]
    sun = [Example("hello bright", "sun")]
    chosen = [note.text for note in typical_rows({"rain": rain, "sun": sun}, 70)]
    assert chosen == ['"wet drops too" -> rain', '"hello bright" -> sun']


@pytest.mark.parametrize(
    ("answer", "empty"),
    [(lambda label: [label, "animal"], {"answer": ["animal"]}), (lambda label: {label: "yes"}, {})],
    ids=["sets", "JSON"],
)
def test_sets_and_fields_are_grouped_by_what_was_missed(answer, empty):
    rows = [{"text": row["text"], "wanted": answer(row["label"])} for row in ROWS]
    task = task_from_rows(
        rows,
        columns=Columns(answer="wanted"),
        kind="set" if empty else None,
        sizes=Sizes(validation=9, test=9),
    )
    _, requests = learn(lambda _: json.dumps(empty), task=task, steps=1)
    assert sorted(map(wanted, requests)) == sorted(SIGNS)


@pytest.mark.parametrize(("steps", "searches"), [(None, False), (1, True)])
def test_an_update_spends_nothing_on_notes_that_were_of_no_use(tmp_path, steps, searches):
    learn(write=lambda _: "Think hard.", out=tmp_path)
    more = [*ROWS, *({"text": f"Item {number}x hoots by day", "label": "owl"} for number in range(9))]
    result, requests = learn(task=task_from_rows(more), start_from=tmp_path, steps=steps)
    assert bool(requests) == searches
    assert any("did not help" in notice for notice in result.notices) != searches
