"""The order of a JSON object's fields. A constrained reply that skips a field cannot go back to it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any


def usual_order(objects: Iterable[Mapping[str, object]]) -> list[str]:
    """All their field names. If one order fits every object, it is such an order."""
    followers: dict[str, Counter[str]] = {}
    late = Counter[str]()
    for names, count in Counter(map(tuple, objects)).items():
        for name in names:
            followers.setdefault(name, Counter())
        for name, following in pairwise(names):
            followers[name][following] += count
            late[following] += count
    early = {name: each.total() + 1 for name, each in followers.items()}
    order = []
    while followers:
        order.append(first := min(followers, key=lambda name: late[name] / early[name]))
        late.subtract(followers.pop(first))
    return order


def in_order(value: Any, schema: Mapping[str, Any]) -> Any:
    """The value with its fields as the schema lists them, at every level. Unknown fields come last."""
    for option in schema.get("anyOf", [schema]):
        if isinstance(value, list) and "items" in option:
            return [in_order(item, option["items"]) for item in value]
        if isinstance(value, dict) and (known := option.get("properties")):
            ordered = {name: in_order(value[name], known[name]) for name in known if name in value}
            return ordered | {name: each for name, each in value.items() if name not in known}
    return value
