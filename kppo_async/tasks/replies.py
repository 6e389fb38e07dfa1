"""Finds the parts of a model's reply. Replies are not XML, so this only looks for tags, in linear time."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

_OUR_TAGS = re.compile(
    r"<(?=/?(?:prompt|preamble|notes|failure|question|response|reference|expected|given|evidence|feedback"
    r"|analysis|example|examination|gap|modification|remove|move|think)\b)",
    re.IGNORECASE,
)


class Block(NamedTuple):
    text: str
    attributes: str = ""


def visible(reply: str) -> str:
    """What follows the model's reasoning. Nothing, if the reasoning never ended."""
    after = reply.rpartition("</think>")[2].strip()
    return "" if after.startswith("<think>") else after


@cache
def _tag(name: str) -> re.Pattern[str]:
    return re.compile(rf"""<(/?){name}(\s(?:="[^"<]*+"|='[^'<]*+'|[^<>]){{0,500}}+)?>""", re.IGNORECASE)


def blocks(text: str, name: str) -> Iterator[Block]:
    """Each closed `<name>` block, from the opening tag nearest to its end. `<name/>` is an empty one."""
    opened = None
    for tag in _tag(name).finditer(text):
        attributes = tag[2] or ""
        if attributes.endswith("/"):
            yield Block("", attributes)
        elif not tag[1]:
            opened = tag
        elif opened:
            yield Block(text[opened.end() : tag.start()].strip(), opened[2] or "")
            opened = None


def first_block(text: str, name: str) -> str:
    return next((block.text for block in blocks(text, name) if block.text), "")


def close_last(text: str, name: str) -> str:
    """Puts back the closing tag that a server cuts off when it is the stop string."""
    lowered = text.lower()
    return f"{text}</{name}>" if lowered.rfind(f"<{name}>") > lowered.rfind(f"</{name}>") else text


def quote(text: str) -> str:
    """Makes text safe to put between our tags: it cannot open or close any of them."""
    return _OUR_TAGS.sub("&lt;", text)
