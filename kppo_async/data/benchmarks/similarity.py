"""Chooses the training questions that are nearest to the evaluation questions."""

from collections.abc import Sequence

import numpy as np

from kppo_async.data.embeddings import embed
from kppo_async.events import Counting


def most_similar(pool: Sequence[str], targets: Sequence[str], count: int, progress: Counting) -> list[int]:
    """Positions in `pool`. Targets take turns at their nearest free text, so none crowds out the others."""
    vectors = embed([*pool, *targets], progress)
    similarity = vectors[len(pool) :] @ vectors[: len(pool)].T
    count = min(count, len(pool))
    chosen: list[int] = []
    while len(chosen) < count:
        # Closest matches first, which matters when the last round cannot serve every target.
        for target in np.argsort(-similarity.max(axis=1), kind="stable")[: count - len(chosen)]:
            chosen.append(int(similarity[target].argmax()))
            similarity[:, chosen[-1]] = -np.inf
    return chosen
