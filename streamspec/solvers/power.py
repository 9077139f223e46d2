"""The tensor power method, on all components and all starts at once.

After Anandkumar, Ge, Hsu, Kakade and Telgarsky, "Tensor Decompositions for Learning Latent
Variable Models".
"""

from typing import NamedTuple

from array_api_compat import array_namespace, device

from streamspec.solvers.device import eye
from streamspec.solvers.solution import Solution
from streamspec.types import Array


class Eigenpairs(NamedTuple):
    """The terms λ v⊗v⊗v of a symmetric tensor."""

    values: Array  # (k,)
    vectors: Array  # (k, k), one a column


class Simplex(NamedTuple):
    """Weighted points, one more than they have dimensions."""

    weights: Array  # (k,)
    vertices: Array  # (k - 1, k), one a column


def decompose(tensor: Array, probes: Array, steps: int = 30) -> Solution[Eigenpairs]:
    """Maximise Σ T(v, v, v) over orthonormal v, so that T ≈ Σ λ v⊗v⊗v.

    Each row of `probes` (starts, k) gives one start: the eigenvectors of T contracted with it.
    The residual is the share of ‖T‖² that the best start leaves unexplained.
    """
    xp = array_namespace(tensor, probes)
    k = tensor.shape[0]
    unfolded = xp.reshape(tensor, (k * k, k))

    def contract(vectors: Array) -> Array:  # T(I, v, v) for each column of each start
        return xp.sum(xp.reshape(unfolded @ vectors, (-1, k, k, k)) * vectors[:, None, ...], axis=2)

    vectors = xp.linalg.eigh(xp.reshape(probes @ unfolded.T, (-1, k, k)))[1]
    for _ in range(steps):
        left, _, right = xp.linalg.svd(contract(vectors))
        previous, vectors = vectors, left @ right  # the polar factor keeps them orthonormal
    values = xp.sum(contract(vectors) * vectors, axis=1)
    explained = xp.sum(values**2, axis=1)
    best = int(xp.argmax(explained))
    order = xp.argsort(values[best, :])
    pairs = Eigenpairs(xp.take(values[best, :], order), xp.take(vectors[best, ...], order, axis=1))
    moved = float(xp.max(xp.abs(vectors[best, ...] - previous[best, ...])))
    residual = 1 - float(explained[best] / xp.sum(tensor**2))
    return Solution(pairs, "solved" if moved < 1e-4 else "inexact", residual)


def find_simplex(skewness: Array, probes: Array) -> Solution[Simplex]:
    """Find k weighted points with mean 0, covariance I and this (k-1, k-1, k-1) third moment.

    With a constant 1 put before each point, the points times the roots of their weights are
    orthonormal, so the power method finds them. `probes` is (starts, k).
    """
    xp = array_namespace(skewness, probes)
    k = skewness.shape[0] + 1
    identity = eye(k, skewness)
    lifted = xp.zeros((k, k, k), dtype=skewness.dtype, device=device(skewness))
    lifted[0, :, :] = lifted[:, 0, :] = lifted[:, :, 0] = identity
    lifted[1:, 1:, 1:] = skewness
    found = decompose(lifted, probes)
    # The floor keeps a point of next to no weight at a finite distance.
    roots = xp.maximum(found.value.vectors[0, :], 0.05 / k**0.5)
    simplex = Simplex(roots**2 / xp.sum(roots**2), found.value.vectors[1:, :] / roots)
    return Solution(simplex, found.status, found.residual)
