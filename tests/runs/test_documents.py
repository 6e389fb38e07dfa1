import re
from copy import replace

import pytest

from kppo_async import DataError, Example, load_program
from kppo_async.data.documents import with_documents
from tests.doubles import TASK
from tests.runs.test_update import HOMES, NOTES, facts, glossary, learn, look_up, write_notes


def test_notes_rest_on_the_documents_and_cite_them(tmp_path):
    def copy_evidence(request):
        found = re.findall(r"<evidence>.*?\] (Ann\w lives .*?\.)", request.user, re.DOTALL)
        return "\n".join(f"<modification>{each}</modification>" for each in found)

    docs = glossary(tmp_path / "docs")
    result, models = learn(
        facts(HOMES), tmp_path / "run", write=copy_evidence, sources=docs, settings={"steps": 8}
    )
    assert result.test.final > 0.5
    assert all(note.cites == f"People.MD > Homes > {note.text[:4]}" for note in result.notes)
    assert (
        f"People.MD &gt; Homes &gt; {result.notes[0].text[:4]}" in (tmp_path / "run/report.html").read_text()
    )
    asked = [request.user for request in models["optimizer_model"].requests]
    assert any("write a poem" in text for text in asked)
    assert all(text.count("<evidence>") == text.count("</evidence>") for text in asked)
    assert not any("poem" in each.system + each.user for each in models["task_model"].requests)


def test_small_words_and_weak_matches_bring_no_passage(tmp_path):
    terms = {"Yield": "Coupon / price", "Spread": "Ask - bid", "Margin": "Profit / sales"}
    terms["Term"] = "It is the time that is left to the end of a bond"
    (tmp_path / "terms.md").write_text("".join(f"# {name}\n\n{text}\n\n" for name, text in terms.items()))
    row = Example("What is the yield of a bond that has a coupon of 4 and is at a price of 80?", "0.05")
    found = with_documents(replace(TASK, train=[row]), [tmp_path]).passages[row.text]
    assert [each.place for each in found] == ["terms.md > Yield"]


def test_a_note_that_no_passage_supports_cites_none(tmp_path):
    def invent(request):
        return write_notes(request).replace(".<", ", near seven quiet purple mountain lakes.<")

    result, _ = learn(
        facts(HOMES), None, write=invent, sources=glossary(tmp_path / "d"), settings={"steps": 2}
    )
    assert {note.cites for note in result.notes} == {""}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [("a.pdf", b"x", "no Markdown or text"), ("a.md", b"# Title\n", "no text in a.md")],
)
def test_a_document_that_cannot_be_used_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=message):
        with_documents(TASK, [tmp_path / name])


def read_passage(request):
    """It writes nothing from failures, and rambles after each fact."""
    found = "<failure" not in request.user and re.search(r"Ann\w lives .*?\.", request.user)
    return (
        f"{found[0]} Such seaside places often make rather pleasant spots for quiet retirement."
        if found
        else ""
    )


@pytest.mark.parametrize(("kind", "style"), [("short", "tags"), ("label", "groups")])
def test_a_search_begins_with_a_note_on_each_passage_that_rows_lean_on(tmp_path, kind, style):
    docs, settings = glossary(tmp_path / "docs"), {"steps": 1, "edit_style": style}
    result, _ = learn(facts(HOMES), None, write=read_passage, sources=docs, settings=settings, kind=kind)
    assert result.test.initial == 0 < 0.8 < result.test.final
    for note in result.notes:
        name = note.text[:4]
        assert note.text == f"{name} lives in {HOMES[name]}, by the harbour."
        assert note.cites == f"People.MD > Homes > {name}"
        assert name in note.source.question


def test_notes_that_lose_as_one_list_still_reach_recall_the_report_and_an_update(tmp_path):
    def lost_in_a_list(request):
        return look_up(replace(request, system=""))

    docs, settings = glossary(tmp_path / "docs"), {"steps": 1, "recall": True}
    options = {"say": lost_in_a_list, "write": read_passage, "sources": docs, "settings": settings}
    result, _ = learn(facts(HOMES), tmp_path / "old", **options)
    assert result.uses_recall and result.test.final == 0 < 0.5 < result.test.recall
    cites = load_program(tmp_path / "old").recall.cites
    assert cites == {note.text: note.cites for note in result.notes} != {}

    deleted, file = result.notes[0].text, tmp_path / "old" / NOTES
    file.write_text(file.read_text().replace(f"* {deleted}", ""))
    update, _ = learn(facts(HOMES), None, start_from=tmp_path / "old", **options)
    del cites[deleted]
    assert cites == {note.text: note.cites for note in update.notes}
