"""Whether a component's share of a fading sample depends on the records' age."""

import numpy as np

from streamspec.types import Floats

RATIO, STANDARD_ERRORS = 2.0, 3.0
RECENT = (0.75, 0.5, 0.3)
"""A record is recent while it has one of these parts of the freshest one's weight."""


def trend(shares: Floats, weights: Floats) -> float:
    """The recent share over the earlier one, where that is clearly far from 1; and else 1."""
    for cut in RECENT:
        is_recent = weights > cut * weights.max(initial=0)
        now, before = shares[is_recent], shares[~is_recent]
        if len(now) and len(before):
            error = shares.std() * np.sqrt(1 / len(now) + 1 / len(before))
            ratio = float((now.mean() + 1e-12) / (before.mean() + 1e-12))
            is_clear = abs(now.mean() - before.mean()) > STANDARD_ERRORS * error
            if is_clear and not 1 / RATIO < ratio < RATIO:
                return ratio
    return 1.0
