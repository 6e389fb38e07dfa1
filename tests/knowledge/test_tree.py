import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kppo_async.knowledge.compare import holds_any, pasted_phrases, share_lost
from kppo_async.knowledge.edits import Move, Put, Remove, apply_edits, regroup
from kppo_async.knowledge.tree import (
    MAX_CHARS,
    Node,
    Origin,
    TreeLimitError,
    check_nesting,
    note_id,
    parse,
    render,
)
from kppo_async.knowledge.violations import branching_factor, find_violations

seeded = settings(derandomize=True, deadline=None, max_examples=150)


def outline(node):
    return {node.text: [outline(child) for child in node.children]} if node.children else node.text


def texts(tree):
    return [note.text for note in tree.notes()]


def test_headings_and_bullets_with_children_are_topics():
    tree = parse(
        "Intro\n# A\n* one\n* two\n  1. deep\n### B\n- three\n  goes on\n# Bare\n# C\n```\n# code\n```"
    )
    assert outline(tree) == {
        "": [
            "Intro",
            {"A": ["one", {"two": ["deep"]}, {"B": ["three\ngoes on"]}]},
            "Bare",
            {"C": ["```\n# code\n```"]},
        ]
    }
    assert texts(tree) == ["Intro", "one", "deep", "three\ngoes on", "Bare", "```\n# code\n```"]


def topic(name, notes, *topics):
    return Node(name, (*(Node(f"{name}{n}") for n in range(notes)), *topics), True)


def test_equations_6_to_8_by_hand():
    """Wide has 8 notes and 2 topics of 1 each: bf = (10 + 1 + 1) / 3 = 4, and its imbalance is 2.5."""
    wide = topic("wide", 8, topic("x", 1), topic("y", 1))
    root = Node("", (wide, topic("flat", 6)))
    assert (branching_factor(wide), branching_factor(root)) == (4, (2 + 10 + 1 + 1 + 6) / 5)

    def found(max_children, max_imbalance):
        return [(each.kind, each.topic.text) for each in find_violations(root, max_children, max_imbalance)]

    assert found(10, 2.5) == []
    assert found(5, 2.5) == [("degree", "wide"), ("degree", "flat")]
    assert found(10, 2.4) == [("balance", "wide")]
    assert found(9, 2.4) == [("degree", "wide"), ("balance", "wide")]


@pytest.mark.parametrize("text", ["x" * (MAX_CHARS + 1), "* " * 30 + "x", "> " * 60 + "x"], ids=range(3))
@pytest.mark.parametrize("check", [parse, check_nesting])
def test_text_past_the_limits_is_refused(text, check):
    with pytest.raises(TreeLimitError):
        check(text)


markdown = st.lists(st.sampled_from([*"#*->\n\r\t `ab.1<&", "\n# ", "\n* ", "  ", "```"]), max_size=60).map(
    "".join
)


@seeded
@given(markdown)
def test_any_text_parses_or_is_refused_and_the_quick_check_agrees(text):
    try:
        tree = parse(text)
    except TreeLimitError:
        with pytest.raises(TreeLimitError):
            check_nesting(text)
    else:
        assert all(node.text for node in below(tree))


facts = st.integers(0, 15).map(lambda n: f"Item{n} weighs {n * 7} grams.")
paths = st.lists(st.sampled_from(["A", "B", "C"]), max_size=3).map(tuple)
some = st.lists(facts.map(lambda text: note_id(text, None)), max_size=2).map(tuple)
edits = st.lists(
    st.builds(Put, facts, paths, some) | st.builds(Remove, some) | st.builds(Move, some, paths), max_size=25
)


@seeded
@given(edits)
def test_notes_go_only_when_named_and_the_text_holds_them_all(changes):
    tree = Node()
    for edit in changes:
        before, tree = tree.notes(), apply_edits(tree, [edit])
        named = edit.replaces if isinstance(edit, Put) else edit.notes * isinstance(edit, Remove)
        kept = {note.text for note in before if note.id not in named}
        assert sorted(texts(tree)) == sorted(kept | {edit.text} if isinstance(edit, Put) else kept)
    assert outline(parse(render(tree))) == outline(tree)


@seeded
@given(edits, st.integers(2, 5), st.integers(2, 4))
def test_regrouping_clears_every_alert_and_loses_nothing(changes, max_children, max_imbalance):
    tree = apply_edits(Node(), changes)
    regrouped = regroup(tree, max_children, max_imbalance)
    assert find_violations(regrouped, max_children, max_imbalance) == []
    assert texts(regrouped) == texts(tree)


def test_an_edit_leaves_the_text_before_it_unchanged():
    tree = apply_edits(Node(), [Put("Tin is soft.", ("Metals",)), Put("Oak is hard.", ("Woods",))])
    for edit in (Put("Elm bends.", ("woods",)), Put("Silk shines.", ("Cloth",)), Put("Clay cracks.")):
        assert render(apply_edits(tree, [edit])).startswith(render(tree))


@pytest.mark.parametrize(
    ("new", "row", "expected"),
    [
        ("the capital of Tessaly is Korvin", "b", ["old"]),
        ("The capital of Tessaly is not Korvin.", "b", ["old", "new"]),
        ("The capital of Korvin is Tessaly.", "b", ["old", "new"]),
        ("The winter capital of Tessaly is Korvin.", "b", ["old", "new"]),
        ("The capital of Tessaly is Pellham.", "a", ["new"]),
        ("The capital of Ostrany is Korvin.", "b", ["old", "new"]),
        ("Tessaly lies north of the great salt marsh.", "a", ["old", "new"]),
    ],
)
def test_restatements_do_not_pile_up_but_like_facts_stay_apart(new, row, expected):
    notes = {"old": "The capital of Tessaly is Korvin.", "new": new}
    tree = apply_edits(Node(), [Put(notes["old"], origin=Origin(1, "a")), Put(new, origin=Origin(2, row))])
    assert texts(tree) == [notes[which] for which in expected]


def test_a_note_keeps_its_id_through_corrections_and_moves():
    tree = apply_edits(Node(), [Put("Tin is hard.", origin=Origin(1, "a")), Put("Oak is hard.")])
    tin = tree.notes()[0].id
    for edit in (
        Put("Tin is soft.", replaces=(tin,)),
        Move((tin,), ("Metals",)),
        Put("Tin bends.", replaces=(tin,)),
    ):
        tree = apply_edits(tree, [edit])
    assert (texts(tree), tree.notes()[1].id) == (["Oak is hard.", "Tin bends."], tin)


def test_an_edit_made_for_an_older_tree_applies_to_a_newer_one():
    tree = apply_edits(
        Node(), [Put("Tin is soft."), Remove(("gone",)), Put("Oak is hard.", replaces=("gone",))]
    )
    assert texts(tree) == ["Tin is soft.", "Oak is hard."]


def test_rewording_loses_no_note_and_dropping_does():
    parent = parse("\n".join(f"* The capital of Land{n} is City{n}." for n in range(4)))
    assert share_lost(parent, "Capitals: " + ", ".join(f"City{n} (Land{n})" for n in range(4))) == 0
    assert share_lost(parent, "* The capital of Land0 is City0.") == 0.75


def test_only_a_long_question_counts_as_pasted():
    long = " ".join(f"word{n}" for n in range(60))
    phrases = pasted_phrases(
        ["What is code 0319?", "Which nerve runs through the second carpal tunnel here?", long]
    )
    assert not holds_any(
        "What is code 0319? A bypass. The median nerve runs through the carpal tunnel.", phrases
    )
    assert holds_any("* which nerve runs through the second carpal tunnel, here: median", phrases)
    assert holds_any(" ".join(long.split()[13:40]), phrases)


def below(parent):
    return [node for child in parent.children for node in (child, *below(child))]


def test_a_long_text_gives_the_same_tree_as_its_parts():
    part = "# Topic\n* a\n  * b\n\n  more\n* c\n\n> quoted\n\n```py\ncode\n```\n\n1. one\n2. two\n\n"
    assert parse(part * 200).children == parse(part).children * 200
