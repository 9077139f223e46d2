"""Whether a proposed model is clearly worse than the current one."""

import numpy as np

from streamspec.types import Floats

MIN_JUDGES = 20
STANDARD_ERRORS = 2.0


def clearly_worse(gains: Floats, weights: Floats) -> bool:
    """A paired test on each judge's gain in log-likelihood. Too few judges object to nothing."""
    shares = weights / (weights.sum() + 1e-300)
    if not shares.any() or shares @ shares > 1 / MIN_JUDGES:
        return False
    mean = shares @ gains
    return bool(mean < -STANDARD_ERRORS * np.linalg.norm(shares * (gains - mean)) - 1e-6)
