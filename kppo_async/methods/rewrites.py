"""Reads gradients and rewritten prompts out of the optimizer's replies."""

import re
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

from ..tasks.replies import blocks, first_block

_MOST_BLOCKS = 100
_UNTAGGED_CHARS = 2000
_FENCE = re.compile(r"(`{3,}|~{3,})(?:markdown|md|text|xml)?[ \t]*\n")


class Analysis(NamedTuple):
    examination: str
    gap: str
    modification: str


def read_analyses(reply: str, is_echo: Callable[[str], bool]) -> list[Analysis | None]:
    """One for each failure that the reply got to, in order; None where it only echoed the template."""
    examples = [block.text for block in islice(blocks(reply, "example"), _MOST_BLOCKS)]
    found = [Analysis(*(first_block(text, tag) for tag in Analysis._fields)) for text in examples]
    if not any(analysis.modification for analysis in found):
        facts = [block.text for block in islice(blocks(reply, "modification"), _MOST_BLOCKS)]
        untagged = [] if facts or found or "<example>" in reply else [reply[:_UNTAGGED_CHARS]]
        found = [Analysis("", "", text) for text in facts + untagged]
    return [None if is_echo(analysis.modification) else analysis for analysis in found]


def read_prompt(reply: str, is_echo: Callable[[str], bool], tag: str = "prompt") -> str | None:
    """The last usable block, as a reply that has two shows the old prompt or a draft first."""
    for block in reversed(list(islice(blocks(reply, tag), _MOST_BLOCKS))):
        if not is_echo(text := _unfenced(block.text)):
            return text
    return None


def _unfenced(text: str) -> str:
    """Takes off a fence around the whole text. Fences inside it stay."""
    opening = _FENCE.match(text)
    if not opening or not text.endswith(f"\n{opening[1]}"):
        return text
    inner = text[opening.end() : -len(opening[1])]
    is_two_blocks = opening[0].strip() == opening[1] and opening[1] in inner
    return text if is_two_blocks else inner.strip()
