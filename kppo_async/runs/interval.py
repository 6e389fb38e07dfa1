"""Whether a change in test accuracy is more than noise."""

from collections.abc import Sequence
from math import sqrt
from statistics import NormalDist, fmean, pvariance

_Z = NormalDist().inv_cdf(0.975)


def paired_interval(differences: Sequence[float]) -> tuple[float, float]:
    """A 95% interval for the mean of per-row differences in score.

    It is Wald's interval after adding one fixed and one broken row (Bonett and Price's adjustment),
    which keeps it honest when few rows change.
    """
    padded = [*differences, 1.0, -1.0]
    centre, margin = fmean(padded), _Z * sqrt(pvariance(padded) / len(padded))
    return max(-1.0, centre - margin), min(1.0, centre + margin)
