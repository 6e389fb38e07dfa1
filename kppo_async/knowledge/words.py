"""Words, as answers and notes are compared by them."""

import re
import time
import unicodedata
from functools import lru_cache
from itertools import batched

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese put no spaces between words
_LETTER = rf"[^\s!-/:-@\[-`{{-~\u00a1\u00ab\u00bb\u00bf\u2010-\u2027\u3001-\u303f{_UNSPACED}]"
# Signs, decimals and symbols tell answers apart: -5 from 5, 1.10 from 1.1, C++ from C, A- from A.
_WORD = re.compile(
    rf"[{_UNSPACED}]|(?:(?<![\w.])-?\.?)?\d+(?:[.,:/]\d+)*(?!{_LETTER})\+*"
    rf"|{_LETTER}+(?:[+#]+|-(?![\w-]))?|[<>=%$]"
)
_LONG = 10_000
_THOUSANDS = re.compile(r"-?\d{1,3}(?:,\d{3})+(?:\.\d+)?")

_FILLER = """
a an the is are was were be been being it its s this that these those of in on at to for from by with as and
has have had do does did will would which who whom whose what where when how there their they he she his her
called named known answer correct 是 为 的 答 案
"""
FILLER = frozenset(_FILLER.split())
NEGATIONS = frozenset(("not", "no", "never", "neither", "nor", "t", "except", "不"))


def _found_in_turns(text: str) -> list[str]:
    """Lets other threads run between its parts, an event loop above all."""
    found: list[str] = []
    for part in batched(_WORD.finditer(text), 200, strict=False):
        found += (each[0] for each in part)
        time.sleep(0)
    return found


def words(text: str) -> list[str]:
    plain = unicodedata.normalize("NFKC", text).casefold().replace("\u2212", "-")
    found = _WORD.findall(plain) if len(plain) < _LONG else _found_in_turns(plain)
    return [word.replace(",", "") if "," in word and _THOUSANDS.fullmatch(word) else word for word in found]


@lru_cache(maxsize=16384)
def content_words(text: str) -> frozenset[str]:
    """For short texts that are compared again and again. "a" stays, as in "vitamin A"."""
    found = frozenset(words(text)) - FILLER
    return found | {"a"} if re.search(r"\w A\b", text) else found


def spaced(text: str) -> str:
    """The words with a space around each, so that `in` finds whole phrases only."""
    return " " + "".join(map(_spaced_line, text.splitlines()))


@lru_cache(maxsize=16384)
def _spaced_line(line: str) -> str:
    """Most lines of a prompt are its parent's."""
    return "".join(f"{word} " for word in words(line))
