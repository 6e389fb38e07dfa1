"""Reads the result of a sum that a model has worked out between the answer tags."""

import re

from kppo_async.knowledge.words import NEGATIONS, words
from kppo_async.scoring.claims import Claim, bare, sentences
from kppo_async.scoring.quantities import quantities_in

_EQUALS = re.compile("[=≈]")
_EMPTY_TAGS = re.compile(r"<answer>\s*</answer>$")  # after a sum, they show that it was the last
_SUM = re.compile(r"[\d%)] *[-−+*/×÷^] *[-−$€£(]*\.?\d")
# A minus after one letter subtracts from an unknown, as in "x -3 * 2".
_FIGURES = re.compile(
    r"(?:(?:^ *|[^\W\d]{2}[:,]? )[-−]?|[^\W\d][:,]? )[$€£(]*(?:\([-−])?\.?\d[\d .,$€£%()+*/×÷^−-]*$"
)
_NAME = re.compile(r"[^\d+*/×÷^]+")
_HEDGES = NEGATIONS - {"t"} | {"or", "if", "unless", "but", "however"}
_DOUBT = re.compile(r"[?<>]|n['’]t\b")
_LONGEST_STEP = 200


def result_of(claim: Claim) -> Claim:
    """Working such as "ROI = 6 / 8 = 0.75" claims its last result, if all that follows only repeats that."""
    text = _EMPTY_TAGS.sub("", claim.text)
    *steps, end = _EQUALS.split(text)
    if not ((claim.is_marked or text != claim.text) and steps and end.strip()):
        return claim
    last = steps[-1].rstrip().rpartition("\n")[2][-_LONGEST_STEP:]
    is_sum = _FIGURES.search(last) and _SUM.search(last)
    names_a_sum = _NAME.fullmatch(last) and f"{last.strip()} =" in "=".join(steps[:-1]) + "="
    if not (is_sum or (names_a_sum and _SUM.search("=".join(steps)))):
        return claim
    result, *after = map(bare, sentences(end))
    is_repeated = all(_values(each) == _values(result) for each in after)
    is_sure = not (_HEDGES.intersection(words(text)) or _DOUBT.search(text))
    return Claim(result, True) if is_repeated and is_sure else claim


def _values(text: str) -> list[object]:
    return [each.value for each in quantities_in(text)] + re.findall(r"[-−](?=[$€£]?\d)", text)
