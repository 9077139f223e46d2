"""Whether held-out records speak against a proposed model."""

import numpy as np

from streamspec.types import Floats

MIN_JUDGES = 20
STANDARD_ERRORS = 2.0


def objection(gains: Floats, weights: Floats, must_gain: bool) -> str:
    """A paired test on each judge's gain in log-likelihood; "" if it passes or they are too few."""
    shares = weights / (weights.sum() + 1e-300)
    if not shares.any() or shares @ shares > 1 / MIN_JUDGES:
        return ""
    mean = shares @ gains
    if mean < -STANDARD_ERRORS * np.linalg.norm(shares * (gains - mean)) - 1e-6:
        return "the new solution predicts held-out records worse than the current model"
    # Real data has many solutions of one quality, and hopping among them would only cost ids.
    if must_gain and mean < 0:
        return "the new solution would retire ids, and predicts held-out records no better"
    return ""
