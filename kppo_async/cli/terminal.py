"""Text on its way to a terminal."""

import re

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Users' and models' text must not move the cursor or retitle the window."""
    return _CONTROL.sub("\ufffd", text.replace("\r\n", "\n"))


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def dollars(cost: float | None) -> str:
    return "price unknown" if cost is None else f"${cost:,.{2 if cost >= 1 or not cost else 4}f}"
