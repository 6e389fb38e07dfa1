import json
import re

import numpy as np
import pytest

from kppo_async import Indexing, Reply, RunFolderError, Settings, Sizes, load_program, task_from_rows
from kppo_async.data import embeddings, indexes
from kppo_async.data.indexes import WordIndex
from kppo_async.knowledge.recall import Recall, Worked
from kppo_async.report.verdict import verdict
from kppo_async.runs.recall import find_neighbours
from tests.doubles import Scripted, run

SIGNS = {"cat": "purrs", "dog": "barks", "owl": "hoots"}


def pet_rows(each):
    return [
        {"text": f"Number {number}{label[0]} {sign} at night", "label": label}
        for label, sign in SIGNS.items()
        for number in range(each)
    ]


ROWS = pet_rows(12)
TASK = task_from_rows(ROWS, sizes=Sizes(validation=6, test=9))


def copy_the_first_case(request):
    """It knows nothing, and has no use for notes."""
    found = re.search(r"^Answer: (\w+)", request.user, re.MULTILINE)
    return json.dumps({"answer": found[1] if found else "cat"})


def pets(say=copy_the_first_case, *, write=lambda _: "Nothing.", **options):
    models = {"task_model": Scripted(say), "optimizer_model": Scripted(write)}
    options = {"method": None, "steps": 0, "edit_style": "tags", **options}
    return run(options.pop("task", TASK), models=models, **options), models["task_model"]


def recall_of(rows, tokens=400, **notes):
    return Recall("", rows, WordIndex.of([row.user for row in rows]), tokens, notes)


def test_both_forms_are_scored_beside_the_control():
    result, _ = pets()
    assert (result.test.final, result.test.recall, result.test.nearest) == (pytest.approx(1 / 3), 1, 1)
    assert result.uses_recall
    assert result.added_tokens == 0 < result.added_tokens_recall < 400
    assert "holds training rows" in verdict(result)
    assert "with no model, scores 100.0%" in verdict(result)


def test_recall_that_does_not_win_is_not_shipped(tmp_path):
    result, _ = pets(lambda _: '{"answer": "dog"}', out=tmp_path)
    assert result.test.recall == result.test.final
    assert not result.uses_recall
    assert "Number" not in (tmp_path / "program.json").read_text()


def test_without_recall_a_label_run_still_has_the_control():
    result, model = pets(recall=False)
    assert (result.test.recall, result.test.nearest) == (None, 1)
    assert not any("Case:" in request.user for request in model.requests)


def test_no_held_out_row_is_in_the_index(tmp_path):
    pets(out=tmp_path)
    assert {row.user for row in load_program(tmp_path).recall.rows} == {row.text for row in TASK.train}


@pytest.mark.parametrize("recall", [True, False])
def test_a_loaded_program_sends_what_was_scored(tmp_path, recall):
    result, model = pets(out=tmp_path)
    program, scored = load_program(tmp_path, recall=recall), {(r.system, r.user) for r in model.requests}
    built = [program.build(row.question) for row in TASK.test]
    assert {(each.system, each.user) for each in built} <= scored
    assert len({each.system for each in built}) == 1
    right = [
        program.read(copy_the_first_case(each)) == row.answer
        for each, row in zip(built, TASK.test, strict=True)
    ]
    assert sum(right) / len(right) == pytest.approx(result.test.recall if recall else result.test.final)


def test_a_scored_row_recalls_neither_itself_nor_a_repeat():
    rows = [
        Worked("Is it RED?", "own"),
        Worked("is it  red", "repeat"),
        Worked("Is it reddish, or red?", "other"),
    ]
    shown = recall_of(rows).above("Is it red?", is_scored=True)
    assert re.findall(r"Answer: (\w+)", shown) == ["other"]
    assert "own" in recall_of(rows).above("Is it red?")  # in production, a known question gets its answer


def test_only_whole_rows_within_the_budget_are_shown():
    rows = [Worked("red " * 100, "long"), Worked("red apple", "short"), Worked("blue sky", "far")]
    assert re.findall(r"Answer: (\w+)", recall_of(rows, tokens=50).above("red")) == ["short"]
    assert all(
        len(recall_of(rows, room, **{"red apple": ["Ripe."]}).above("red")) <= 4 * room for room in range(200)
    )
    assert recall_of(rows, tokens=1).above("red") == ""


def test_a_note_comes_only_with_a_near_row():
    recall = recall_of([Worked("apple", "1"), Worked("sky", "2")], apple=["Apples fall."], sky=["It is up."])
    assert "* Apples fall." in recall.above("an apple")
    assert "It is up." not in recall.above("an apple")


def test_words_work_without_spaces():
    assert next(iter(WordIndex.of(["犬が吠える", "猫が眠っている"]).nearest("猫が眠る"))) == 1


@pytest.fixture
def encoder(monkeypatch, tmp_path):
    """Stands in for the embedding model. `of` gives a text's one axis."""
    monkeypatch.setenv("KPPO_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("KPPO_RECALL_BY", "auto")
    monkeypatch.setattr("kppo_async.runs.recall.find_spec", lambda _: True)

    def use(of):
        for module in (embeddings, indexes):
            monkeypatch.setattr(module, "load_encoder", lambda: lambda texts: np.eye(3)[list(map(of, texts))])

    return use


def by_sign(text):
    return next(place for place, sign in enumerate(SIGNS.values()) if sign in text)


def misleadingly(text):
    return (by_sign(text) + any(text == row.text for row in TASK.validation)) % 3


@pytest.mark.parametrize(("of", "name"), [(by_sign, "embeddings"), (misleadingly, "words")])
def test_validation_picks_the_index(encoder, of, name):
    encoder(of)
    assert find_neighbours(TASK, Settings(recall=True), print).recall.index.name == name


def test_embeddings_travel_in_the_program(encoder, tmp_path):
    encoder(by_sign)
    _, model = pets(out=tmp_path / "run")
    program = load_program(tmp_path / "run")
    assert program.recall.index.name == "embeddings"
    assert program.build(TASK.test[0].question).user in {request.user for request in model.requests}


def test_a_search_that_validation_has_no_use_for_stops_early():
    def write(request):
        return Reply(f"<modification>Case {request.seed} is a dog, or an owl.</modification>", 9, 9)

    result, _ = pets(write=write, steps=None)
    assert (result.stop_reason, result.uses_recall) == ("converged", True)
    assert len(result.history) == 20


def test_three_near_rows_outvote_one_that_is_nearer():
    class Fixed:
        def nearest(self, text):
            return {0: 0.9, 1: 0.85, 2: 0.85, 3: 0.8, 4: 0.8, 5: 0.3, 6: 0.2, 7: 0.1}

    rows = [Worked(f"row {at}", label) for at, label in enumerate("abbbbaca")]
    assert Recall("", rows, Fixed(), 400, has_labels=True).near("new")[:5] == [1, 2, 3, 0, 6]
    assert Recall("", rows, Fixed(), 400).near("new")[:5] == [0, 1, 2, 3, 4]


def test_labels_teach_the_index_which_differences_do_not_matter(monkeypatch):
    # The first axis is the writer's tone, which varies widely within each label.
    vectors = np.array([[0.9, 0.1, 0.4], [-0.9, 0.1, 0.4], [0.5, -0.1, 0.8], [-0.9, -0.1, 0.4]], np.float32)
    question = np.array([[0.5, 0.4, 0.7]], np.float32)
    monkeypatch.setattr(indexes, "load_encoder", lambda: lambda _: question)
    words = WordIndex.of(["one", "two", "three", "four"])
    assert next(iter(indexes.EmbeddingIndex(vectors, words).nearest("new"))) == 2
    assert next(iter(indexes.EmbeddingIndex(vectors, words, list("aabb")).nearest("new"))) == 0


def test_recall_that_starts_ahead_is_on_disk_before_validation_ends(tmp_path):
    task, had_recall = task_from_rows(pet_rows(20), sizes=Sizes(validation=24, test=6)), []

    def answer(request):
        had_recall.append(load_program(tmp_path).recall is not None)
        return copy_the_first_case(request)

    pets(answer, task=task, out=tmp_path)
    assert had_recall.index(True) == 24  # of the 48 calls that validate both forms


def test_a_large_index_reports_progress_and_is_loaded_without_being_built_again(tmp_path, monkeypatch):
    monkeypatch.setattr(indexes, "_ROWS_A_REPORT", 500)
    task, events = task_from_rows(pet_rows(400), sizes=Sizes(validation=6, test=9)), []
    _, model = pets(task=task, out=tmp_path, events=events)
    assert [event.done for event in events if isinstance(event, Indexing)] == [500, 1000, 1185]
    monkeypatch.delattr(WordIndex, "of")
    program, sent = load_program(tmp_path), {request.user for request in model.requests}
    assert {program.build(row.question).user for row in task.test} <= sent

    saved = json.loads((tmp_path / "program.json").read_text())
    del saved["recall"]["rows"][0]
    (tmp_path / "program.json").write_text(json.dumps(saved))
    with pytest.raises(RunFolderError, match="no longer match"):
        load_program(tmp_path)
