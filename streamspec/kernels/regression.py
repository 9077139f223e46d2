"""The inner loops of EM for a mixture of k linear regressions, on n points of D inputs.

A search takes hundreds of steps on arrays so small that NumPy's overhead would be most of the cost.
Arrays are C-contiguous float64 with the points on the last axis, so that the loops vectorise. The
caller allocates them all, which keeps the compilation short.
"""

import math

from streamspec.kernels.compiling import exact_kernel, exact_subroutine, kernel
from streamspec.types import Floats

MIN_LOG_PROBABILITY, MIN_LOG_DENSITY = -100.0, -200.0
"""These floors avoid subnormal numbers, which are slow."""
CHUNK_POINTS = 256
"""So many points stay in the fastest cache while all their products are summed."""


@exact_subroutine
def _exp(x: float) -> float:
    """Return exp(x) for x from -200 to 0, to 11 digits. Unlike `math.exp`, it vectorises."""
    t = x * (1 / 1024)
    s = t * t  # the Taylor series, in pairs of terms that need not wait for each other
    low = (1 + t) + s * (1 / 2 + t * (1 / 6))
    high = (1 / 24 + t * (1 / 120)) + s * (1 / 720 + t * (1 / 5040))
    power = low + s * s * (high + s * s * (1 / 40320 + t * (1 / 362880)))
    for _ in range(10):
        power *= power
    return power


@exact_kernel
def softmax(logits: Floats, scratch: Floats) -> None:
    """Turn each column of (k, n) logits into probabilities, in place. `scratch` is (2, n)."""
    k, n = logits.shape
    for i in range(n):
        scratch[0, i], scratch[1, i] = logits[0, i], 0.0
    for h in range(1, k):
        for i in range(n):
            scratch[0, i] = max(scratch[0, i], logits[h, i])
    for h in range(k):
        for i in range(n):
            logits[h, i] = _exp(max(logits[h, i] - scratch[0, i], MIN_LOG_PROBABILITY))
            scratch[1, i] += logits[h, i]
    for h in range(k):
        for i in range(n):
            logits[h, i] /= scratch[1, i]


@exact_kernel
def assign_points(
    residuals: Floats, variances: Floats, gate: Floats, densities: Floats, responsibilities: Floats
) -> None:
    """Add the experts' densities to the (n,) densities, and fill in the (k, n) responsibilities.

    The variances and the gate's probabilities are each (k, n), or (k, 1) if they are constant.
    """
    k, n = residuals.shape
    for h in range(k):
        precision, probability = 1 / variances[h, 0], gate[h, 0]
        scale = math.sqrt(precision / (2 * math.pi))
        for i in range(n):
            if variances.shape[1] > 1:
                precision = 1 / variances[h, i]
                scale = math.sqrt(precision / (2 * math.pi))
            exponent = -0.5 * precision * residuals[h, i] * residuals[h, i]
            density = scale * _exp(max(exponent, MIN_LOG_DENSITY))
            responsibilities[h, i] = density if exponent > MIN_LOG_DENSITY else 0.0
        for i in range(n):
            responsibilities[h, i] *= gate[h, i] if gate.shape[1] > 1 else probability
            densities[i] += responsibilities[h, i]
    for h in range(k):
        for i in range(n):
            responsibilities[h, i] /= densities[i]


@kernel
def add_grams(points: Floats, weights: Floats, scratch: Floats, grams: Floats) -> None:
    """Add Σ w vvᵀ to the grams for each row of the (k, n) weights. `scratch` is (CHUNK_POINTS,)."""
    width, n = points.shape
    for start in range(0, n, CHUNK_POINTS):
        size = min(CHUNK_POINTS, n - start)
        for h in range(len(weights)):
            for a in range(width):
                row, factors = points[a, start:], weights[h, start:]
                for i in range(size):
                    scratch[i] = row[i] * factors[i]
                for b in range(0, a + 1, 4):  # four sums at once share the loads of `scratch`
                    v0, v1 = points[b, start:], points[min(b + 1, a), start:]
                    v2, v3 = points[min(b + 2, a), start:], points[min(b + 3, a), start:]
                    s0 = s1 = s2 = s3 = 0.0
                    for i in range(size):
                        s0 += scratch[i] * v0[i]
                        s1 += scratch[i] * v1[i]
                        s2 += scratch[i] * v2[i]
                        s3 += scratch[i] * v3[i]
                    sums = (s0, s1, s2, s3)
                    for c in range(b, min(b + 4, a + 1)):
                        grams[h, a, c] += sums[c - b]
                        grams[h, c, a] = grams[h, a, c]


@exact_kernel
def differentiate_logits(
    responsibilities: Floats,
    gate: Floats,
    residuals: Floats,
    weights: Floats,
    precision: float,
    max_error: float,
    scratch: Floats,
    derivatives: Floats,
) -> None:
    """Fill in the weighted (2, k, n) slopes and curvatures of each point's gain in each logit.

    The gain is Σ responsibility · log gate - precision · e² / 2, for the error e of the mixture's
    mean. An error beyond `max_error` does not count. `scratch` is (2, n), and must be zero.
    """
    k, n = responsibilities.shape
    for h in range(k):
        for i in range(n):
            scratch[0, i] += responsibilities[h, i]
            scratch[1, i] += gate[h, i] * residuals[h, i]
    for h in range(k):
        for i in range(n):
            expected, error = gate[h, i] * scratch[0, i], scratch[1, i]
            slope = responsibilities[h, i] - expected
            pull = gate[h, i] * (error - residuals[h, i]) if abs(error) < max_error else 0.0
            curvature = expected * (1 - gate[h, i]) + precision * pull * pull
            slope += precision * pull * error
            # A saturated gate has next to no curvature where it is wrong, and would diverge.
            curvature = max(curvature, abs(slope) / 4)
            derivatives[0, h, i] = slope * weights[i]
            derivatives[1, h, i] = curvature * weights[i] if curvature > 1e-3 else 0.0


@kernel
def solve_ridges(
    matrices: Floats, ridges: Floats, vectors: Floats, scratch: Floats, dof: Floats
) -> None:
    """Solve (A + diag(ridge)) x = b by Cholesky, for the leading D by D block A of each matrix.

    The (k, D) vectors b are overwritten with x, and the trace of (A + diag(ridge))⁻¹ A is added to
    `dof`. `scratch` is (2, D, D).
    """
    k, width = ridges.shape
    lower, inverse = scratch[0], scratch[1]  # L, and the transpose of its inverse
    for h in range(k):
        for a in range(width):
            for b in range(a + 1):
                rest = matrices[h, a, b]
                for c in range(b):
                    rest -= lower[a, c] * lower[b, c]
                if b < a:
                    lower[a, b] = rest * inverse[b, b]
                else:  # only rounding could make the rest negative
                    inverse[a, a] = 1 / math.sqrt(max(rest, 0.0) + ridges[h, a])
            forward = vectors[h, a]
            for b in range(a):
                forward -= lower[a, b] * vectors[h, b]
                total, row, column = 0.0, lower[a, b:], inverse[b, b:]
                for c in range(a - b):
                    total -= row[c] * column[c]
                inverse[b, a] = total * inverse[a, a]
            vectors[h, a] = forward * inverse[a, a]
        for a in range(width):
            total = squares = 0.0  # a sum that stored as it went would not repeat to the bit
            for b in range(a, width):
                total += inverse[a, b] * vectors[h, b]
                squares += inverse[a, b] * inverse[a, b]
            vectors[h, a] = total
            dof[h] += 1 - squares * ridges[h, a]
