"""What it costs not to know which line each row follows.

After Louis, "Finding the Observed Information Matrix when Using the EM Algorithm".
"""

import numpy as np
from scipy.linalg import block_diag

from streamspec.solvers.regimes import Expectation, Rows
from streamspec.types import Floats

MOST_MISSING = 0.98
MOST_PARAMETERS = 200
"""Past this many, only the first inputs are looked at. The others fare much the same."""


def variance_inflation(seen: Expectation, rows: Rows) -> Floats:
    """For each line, its coefficients' variance over what it would be if rows had labels."""
    z = rows.points[:-1][: max(MOST_PARAMETERS // len(seen.errors), 2)]
    own, shared, is_line = [], [], []
    for claims, errors, variances in zip(*seen[:1], *seen[2:4], strict=True):
        weights, inputs = claims * rows.weights, z / np.sqrt(variances)
        values, vectors = np.linalg.eigh((inputs * weights) @ inputs.T)
        known = values > 1e-9 * values[-1] + 1e-30
        # The scores of the line, the noise and the weight, each of unit information if labelled.
        errors = np.where(claims > 0, errors / np.sqrt(variances), 0)
        others = np.array([(errors**2 - 1) / 2**0.5, np.ones_like(errors)])
        line = (vectors[:, known] / np.sqrt(values[known])).T @ inputs * errors
        scores = np.vstack([line, others / np.sqrt(weights.sum() + 1e-9)])
        own.append((scores * weights) @ scores.T)
        shared.append(scores * claims * np.sqrt(rows.weights))
        is_line.append(np.arange(len(scores))[None] < len(line))
    stacked, lines = np.vstack(shared), block_diag(*is_line)
    missing, vectors = np.linalg.eigh(block_diag(*own) - stacked @ stacked.T)
    inflation = vectors**2 @ (1 / (1 - missing.clip(0, MOST_MISSING)))
    mean: Floats = np.maximum(lines @ inflation / np.maximum(lines.sum(axis=1), 1), 1)
    return mean
