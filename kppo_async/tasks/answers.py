"""Reads the answer out of a reply as models really write it. What is unclear is None, never a guess."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice

from ..knowledge.words import FILLER, NEGATIONS, spaced, words
from .replies import blocks
from .task import LETTERS

_READ_CHARS = 4000  # an untagged answer stands at the start or the end of a reply
_MOST_CLAIMS = 20
_CLAIM = re.compile(
    r"(?<!incorrect )(?<!wrong )\b(?:answer|(?:correct|right|best) (?:option|choice)|label|category)"
    r"(?: to (?:the|this|your) question)?[* ]{0,3}(?:is\b|would be\b|:)[:*\s]{0,8}(?=([^\n]{1,500}))",
    re.IGNORECASE,
)
_LETTERED = re.compile(
    r"(?:(?i:answer|option|choice):? ?)?[(\[{]?(?:([A-Z])\b|([a-z])(?=[.)\]]|$))([.:,)\]}]*)\s*(.*)",
    re.DOTALL,
)
_ANOTHER_LETTER = re.compile(r"(?:[,/&+]|or\b|and\b)? ?\(?[A-Z](?:[.),]|$| or\b| and\b)")
_MARKED_LETTER = re.compile(r"\b([A-Z])[.)]")
_REASON = re.compile(r"(?:[-–—(:]|(?:because|since|as|which|is (?:the )?(?:correct|right))\b)")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b[DMS][rt]\.)\s+|\n+|(?<=。)")
_DOUBT = NEGATIONS | {"or", "maybe", "perhaps", "possibly", "或"}
_LISTING = re.compile(r"[,;、，]\s|[、，]|\D[,/]\D|\b(?:and|or)\b")
_ENDING = re.compile(r"(?<=[a-z]{2})(?:e[sd]?|s|ing)$")
_ITEM = re.compile(r"\s*(?:[-*•]|\d+[.)])\s")


def normalize(text: str) -> str:
    found = words(text)
    return " ".join(found[1:] if found[:1] == ["the"] and found[1:] else found) or text.strip()


def sentences(text: str) -> list[str]:
    return [sentence for sentence in _SENTENCE_END.split(text[:_READ_CHARS]) if sentence.strip()]


def _claims(reply: str) -> Iterator[str]:
    """What the reply puts forward as its answer: its tags in order, or else its last words on the matter."""
    tagged = [block.text[:_READ_CHARS] for block in islice(blocks(reply, "answer"), _MOST_CLAIMS)]
    yield from (text for text in tagged if text.strip(". ") and text != "LETTER")
    if len(reply) > 2 * _READ_CHARS:
        reply = f"{reply[:_READ_CHARS]}\n{reply[-_READ_CHARS:]}"
    yield from reversed(_CLAIM.findall(reply)[-_MOST_CLAIMS:])


@lru_cache(maxsize=4096)
def _normalized(options: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(normalize, options))


def _by_text(text: str, options: tuple[str, ...]) -> int | None:
    if options.count(text) == 1:
        return options.index(text)
    names = _normalized(options)
    for part in (text, *sentences(text)[:1]):
        if names.count(name := normalize(part)) == 1:
            return names.index(name)
    return None


def _by_letter_or_text(text: str, options: tuple[str, ...]) -> int | None:
    text = text.replace("*", "").strip(" \n`\"'$")
    match = _LETTERED.match(text)
    index = LETTERS.index((match[1] or match[2]).upper()) if match else len(options)
    if not match or index >= len(options):
        return _by_text(text, options)
    marked, rest = match[3], match[4]
    if not rest:
        return index
    if (whole := _by_text(text, options)) is not None and normalize(text) == _normalized(options)[whole]:
        return whole  # "B cells" and "C. difficile" begin with no option letter
    if normalize(rest) == _normalized(options)[index]:
        return index
    if (named := _by_text(rest, options)) is not None:
        return index if named == index else None
    if _ANOTHER_LETTER.match(rest):
        return None
    return index if marked or _REASON.match(rest) else _by_text(text, options)


def _only_one_named(reply: str, options: tuple[str, ...]) -> int | None:
    """The option that the first sentence affirms, if the reply names no other."""
    text, names = spaced(reply[:_READ_CHARS]), [f" {name} " for name in _normalized(options)]
    named = [name for name in names if name in text]
    longest = max(named, key=len, default="")
    if not named or len(reply) > _READ_CHARS or names.count(longest) > 1 or longest.strip() in FILLER:
        return None
    opening = spaced(sentences(reply)[0])
    others = text.replace(longest, " ")
    if longest not in opening or any(name in others for name in named):
        return None
    return None if _DOUBT & set(opening.replace(longest, " ").split()) else names.index(longest)


def read_option(reply: str, options: tuple[str, ...], *, lettered: bool) -> int | None:
    """Which of a row's choices, or of a task's labels, the reply picks."""
    read = _by_letter_or_text if lettered else _by_text
    for claim in _claims(reply):
        if (index := read(claim, options)) is not None:
            return index
    lines = [line for line in reply[:_READ_CHARS].splitlines() if line.strip()]
    picks = [read(line, options) for line in lines[:_MOST_CLAIMS]]
    if len(set(picks) - {None}) > 1:
        return None
    if picks and (index := picks[0] if picks[0] is not None else picks[-1]) is not None:
        return index
    index = _only_one_named(reply, options)
    marked = (
        set(_MARKED_LETTER.findall(reply[:_READ_CHARS])) & set(LETTERS[: len(options)]) if lettered else set()
    )
    return index if index is None or marked <= {LETTERS[index : index + 1]} else None


def read_short(reply: str) -> str | None:
    has_tags = next(blocks(reply, "answer"), None)
    return next(_claims(reply), "" if has_tags else reply[:_READ_CHARS]).strip() or None


def states(claim: str, accepted: Sequence[str], question: str) -> bool:
    """Whether the claim is one of the accepted answers, bare or in a sentence that offers no other."""
    answers = [normalize(answer) for answer in accepted]
    if normalize(claim) in answers:
        return True
    first, *later = sentences(claim) or [""]
    frame = FILLER | set(words(question))
    return any(_affirms(first, later[0] if later else "", answer, frame) for answer in answers)


def _affirms(sentence: str, following: str, answer: str, frame: frozenset[str]) -> bool:
    head, found, tail = spaced(sentence).partition(f" {answer} ")
    if not found or answer in FILLER:
        return False
    before, after = head.split(), tail.split()
    stems = {_ENDING.sub("", word) for word in frame - FILLER}  # "uses" repeats the question's "use"
    new = [word for word in before + after if word not in frame]
    extra = [word for word in new if word in _DOUBT or _ENDING.sub("", word) not in stems]
    neighbours = before[-1:] + after[:1]
    if len(extra) > 3 or _DOUBT.intersection(extra) or _DOUBT.intersection(neighbours):
        return False
    if any(word in extra for word in neighbours):
        return False  # "New York" is not "York"
    if extra and _LISTING.search(sentence):
        return False
    if all(word in frame for word in answer.split()) and set(before + after) - FILLER:
        return False  # the question holds the answer, so repeating the question proves nothing
    next_words = words(following)
    if not next_words or found in spaced(following):
        return True
    is_item = _ITEM.match(following) or (len(next_words) <= 3 and not FILLER.intersection(next_words))
    return not (is_item or (before and next_words[: len(before)] == before))
