"""Keep a stray rating, such as a 999 that stood for "none", from outweighing all the others."""

from dataclasses import replace

import numpy as np

from streamspec.sketches.ballots import Ballots

FEWEST_RATINGS, GLANCE = 20, 20_000
MARGIN = 2


def fences(*known: Ballots) -> tuple[float, float] | None:
    """The range of the middle 98% of the ratings, widened on each side by twice itself."""
    step = sum(len(ballots.values) for ballots in known) // GLANCE + 1
    ratings = np.sort(np.concatenate([ballots.values[::step] for ballots in known]))
    if len(ratings) < FEWEST_RATINGS:
        return None
    trimmed = len(ratings) // 100 + 1
    low, high = float(ratings[trimmed]), float(ratings[-1 - trimmed])
    return (low - MARGIN * (high - low), high + MARGIN * (high - low)) if high > low else None


def within(ballots: Ballots, limits: tuple[float, float]) -> Ballots:
    return replace(ballots, values=np.clip(ballots.values, *limits))
