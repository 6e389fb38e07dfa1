"""The edit variant: reading edits, and runs with an optimizer that writes tags."""

import re
from itertools import pairwise

import pytest

from kppo_async import Example, InputError, Reply
from kppo_async.knowledge.edits import Move, Put, Remove
from kppo_async.knowledge.tree import Node, Origin, parse
from kppo_async.knowledge.violations import find_violations
from kppo_async.methods.edits.method import EDITS
from kppo_async.methods.edits.replies import read_edits, read_sentence
from kppo_async.methods.templating import Templates
from kppo_async.scoring.kind import Lesson
from tests.doubles import TASK, WORLD, Scripted, beams, run, world_models

BELL = Example("Which rare metal is the old Orlo bell made of?", "nickel")
CROWN = Example("What is the Yarrow Crown made of?", "ivory")


NOTES = [
    Node("The crown is tin.", id="one"),
    Node("Oak is hard.", id="two"),
    Node("Yarrow has gold.", id="three"),
]


def read(reply):
    return read_edits(
        reply,
        NOTES,
        [BELL, CROWN],
        7,
        Lesson(),
        lambda text: Templates(EDITS.templates).is_echo("edits", text, Lesson().sample),
    ).edits


def test_each_kind_of_edit_is_read():
    reply = """```xml
        <gap>metal</gap><modification topic="Things > Bells">* The Orlo bell
        is nickel.</modification>
        <modification replaces='1, 3, 99'>The Yarrow Crown is ivory & gold.</modification>
        <remove notes="2"/><move notes=3 topic="Rest"></move><remove notes="0"/>```"""
    assert read(reply) == [
        Put("The Orlo bell is nickel.", ("Things", "Bells"), (), Origin(7, BELL.text)),
        Put("The Yarrow Crown is ivory & gold.", (), ("one", "three"), Origin(7, CROWN.text)),
        Remove(("two",)),
        Move(("three",), ("Rest",)),
    ]


def test_a_bare_sentence_counts_as_a_note():
    assert read("The Yarrow Crown is made of ivory.") == [
        Put("The Yarrow Crown is made of ivory.", origin=Origin(7, CROWN.text))
    ]


@pytest.mark.parametrize(
    "reply",
    [
        EDITS.templates["edits"].replace("$sample", Lesson().sample),
        f"<modification>{BELL.question} Nickel.</modification>",
        "I cannot help.",
        "<modification>cut",
    ],
    ids=range(4),
)
def test_an_echo_a_paste_or_chatter_changes_nothing(reply):
    assert read(reply) == []


@pytest.mark.parametrize(
    ("reply", "note"),
    [
        ("Sentence: The Yarrow Crown is ivory\n\nQuestion: Who", "The Yarrow Crown is ivory."),
        ("Ivory.", None),
        ("To the question on the Yarrow Crown, the answer is ivory.", None),
        ("The Yarrow Crown is made of gold.", None),
        ("The Yaro Crown is ivory.", None),
        ("The Yarrow Crown is ivory, taken from elephants hunted across ancient southern Persia.", None),
    ],
)
def test_a_small_models_sentence_has_to_be_faithful(reply, note):
    edit = read_sentence(reply, CROWN, 1)
    assert (edit and edit.text) == note


def test_a_large_optimizer_keeps_the_papers_sizes():
    assert run(method="kppo-edits").settings.batch_size == 5


def test_each_note_knows_its_step_and_row():
    result = run(method="kppo-edits", steps=8)
    assert len(result.notes) > 3
    for note in result.notes:
        assert re.search(r"X\d+ ", note.text)[0] in note.source.question
        assert TASK.train[note.source.row].text == note.source.question
        assert f"* {note.text}" in next(change for change in result.changes if change.step == note.step).added


def test_what_the_optimizer_writes_does_not_grow_with_the_prompt_and_no_fact_is_held_twice():
    models = world_models()
    result = run(models=models, method="kppo-edits", steps=20)
    subjects = re.findall(r"compound (X\d+)", result.learned_prompt)
    assert len(subjects) == len(set(subjects)) > 8
    for request, reply in models["optimizer_model"].answered:
        assert len(reply.text) < 250 * request.user.count("<failure ")


@pytest.mark.parametrize("lookahead", [0, 2])
def test_edits_are_proposed_for_the_prompt_of_that_many_steps_before(lookahead):
    models, events = world_models(), []
    run(
        models=models,
        events=events,
        method="kppo-edits",
        steps=5,
        lookahead=lookahead,
        beam_width=1,
        edit_style="tags",
    )
    notes_after = [0, *(beam[0].count("* ") for beam in beams(events))]
    shown = {request.system.count("* [") for request in models["optimizer_model"].requests}
    assert shown <= set(notes_after[: 5 - lookahead])
    assert max(shown) >= notes_after[3 - lookahead] > 0


def test_steps_that_run_at_once_all_leave_their_notes_in_the_leading_prompt():
    models, events = world_models(delay=1.0), []
    result = run(models=models, events=events, method="kppo-edits", steps=4, edit_style="tags")
    assert not any("* [" in request.system for request in models["optimizer_model"].requests)
    leads = [set(beam[0].splitlines()) for beam in beams(events)]
    assert all(earlier <= later for earlier, later in pairwise(leads))
    assert len({note.step for note in result.notes}) > 2
    assert result.learning_gain > 0
    assert "gain" not in {line.stage for line in result.tokens.ledger}


def test_the_optimizer_is_not_told_to_quote_an_answer_that_is_worked_out():
    rows = [{"question": f"What is {n} times 7?", "answer": str(7 * n)} for n in range(3, 20)]
    models = {
        "task_model": Scripted(lambda _: "<answer>1</answer>"),
        "optimizer_model": Scripted(lambda _: ""),
    }
    run(rows, models=models, method="kppo-edits", steps=1, edit_style="tags", recall=False)
    asked = [request.user for request in models["optimizer_model"].requests]
    assert asked
    assert all("formula" in text and "must contain" not in text for text in asked)


def test_with_pruning_no_beam_prompt_breaks_a_limit():
    events = []
    run(events=events, method="kppo-edits", steps=12, prune=True, max_children=2, max_imbalance=2)
    assert len(parse(beams(events)[-1][0]).notes()) > 6
    for prompt in {prompt for beam in beams(events) for prompt in beam}:
        assert find_violations(parse(prompt.partition("\n\n")[2]), 2, 2) == []


@pytest.mark.parametrize("method", ["kppo", "kppo-edits"])
def test_the_token_cap_holds_by_the_task_models_own_count(method):
    def answer(request):  # a tokenizer twice as fine as any estimate from the length
        return Reply(WORLD.answer(request), len(request.system) // 2 + len(request.user) // 2 + 9, 10)

    models, events = {**world_models(), "task_model": Scripted(answer)}, []
    result = run(models=models, events=events, method=method, steps=10, max_prompt_tokens=300)
    assert 200 < max(len(prompt) // 2 for beam in beams(events) for prompt in beam) <= 300
    assert result.dropped["over max_prompt_tokens"] > 0
    with pytest.raises(InputError, match="first prompt alone"):
        run(method=method, max_prompt_tokens=2)
