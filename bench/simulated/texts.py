"""Questions made of invented words."""

import random
from itertools import accumulate


def questions(count: int, seed: int, words: int = 20) -> list[str]:
    """The words are as common as Zipf's law has them, so that most questions share some."""
    rng, vocabulary = random.Random(seed), [f"w{rank}" for rank in range(5000)]
    shares = list(accumulate(1 / rank for rank in range(1, 5001)))
    return [" ".join(rng.choices(vocabulary, cum_weights=shares, k=words)) for _ in range(count)]
