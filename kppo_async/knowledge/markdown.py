"""The blocks of a Markdown text, read so that a long one does not stall other threads."""

import time
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markdown_it.token import Token
from msgspec import Struct

MAX_LIST_DEPTH = 20
_MANY_TOKENS, _TOKENS_A_TURN = 2000, 16

# Each list level nests two tokens. Inline markup stays as typed, so it is not parsed.
_MARKDOWN = MarkdownIt("commonmark", {"maxNesting": 2 * MAX_LIST_DEPTH + 4, "html": False}).disable(
    ["inline", "reference", "lheading", "text_join"]
)


class Block(Struct, gc=False):
    """The parser's own token is four objects, and enough of those set off a long garbage collection."""

    type: str
    tag: str
    level: int
    content: str
    markup: str
    info: str
    hidden: bool = False


class _Blocks(list[Any]):
    """The parser fills a token in after adding it, so each is made small when the next one comes."""

    def append(self, token: Token) -> None:
        if (count := len(self)) > _MANY_TOKENS:
            last = self[-1]
            self[-1] = Block(last.type, last.tag, last.level, last.content, last.markup, last.info)
            if count % _TOKENS_A_TURN == 0:
                time.sleep(0)  # else an event loop waits 5 ms for the interpreter after each system call
        super().append(token)


def blocks_of(text: str) -> list[Block | Token]:
    state = StateCore(text, _MARKDOWN, {})
    state.tokens = blocks = _Blocks()
    _MARKDOWN.core.process(state)
    return blocks
