"""The paper's two structural checks (Algorithm 3, equations 6 to 8)."""

from typing import Literal, NamedTuple

from kppo_async.knowledge.tree import Node


class Violation(NamedTuple):
    kind: Literal["degree", "balance"]
    topic: Node
    branching_factor: float

    @property
    def degree(self) -> int:
        return len(self.topic.children)

    @property
    def imbalance(self) -> float:
        return self.degree / self.branching_factor


def _topics(node: Node) -> list[Node]:
    """In pre-order."""
    below = (topic for child in node.children if child.children for topic in _topics(child))
    return [node, *below] if node.children else []


def branching_factor(topic: Node) -> float:
    """The mean number of children over the topics of this subtree."""
    degrees = [len(each.children) for each in _topics(topic)]
    return sum(degrees) / len(degrees)


def find_violations(root: Node, max_children: int, max_imbalance: float) -> list[Violation]:
    found = []
    for topic in _topics(root):
        factor = branching_factor(topic)
        if len(topic.children) > max_children:
            found.append(Violation("degree", topic, factor))
        if len(topic.children) / factor > max_imbalance:
            found.append(Violation("balance", topic, factor))
    return found
