"""Whitening: the coordinates in which a covariance is the identity."""

from typing import NamedTuple

from array_api_compat import array_namespace

from streamspec.solvers.solution import Solution, Status
from streamspec.types import Array


class Whitening(NamedTuple):
    """The maps to whitened coordinates and back."""

    forward: Array  # (d, rank): forward.T @ covariance @ forward is the identity
    back: Array  # (d, rank): takes a whitened vector back to the original space


def whiten(covariance: Array, rank: int) -> Solution[Whitening]:
    """Whiten the top `rank` directions, or as many as have a positive variance.

    The residual is the share of the positive spectrum that is left out.
    """
    xp = array_namespace(covariance)
    values, vectors = xp.linalg.eigh(covariance)
    values, vectors = xp.maximum(xp.flip(values), 0.0), xp.flip(vectors, axis=1)
    kept = min(rank, int(xp.count_nonzero(values > 1e-10 * values[0])))
    # Libraries disagree on the signs of eigenvectors, and later random starts would notice.
    vectors = vectors[:, :kept] * xp.sign(xp.sum(vectors[:, :kept] ** 3, axis=0) + 1e-12)
    spread = xp.sqrt(values[:kept])
    residual = 1 - float(xp.sum(values[:kept]) / (xp.sum(values) + 1e-300))
    status: Status = "solved" if kept == rank else "deficient"
    return Solution(Whitening(vectors / spread, vectors * spread), status, residual)


def transform_cube(tensor: Array, matrix: Array) -> Array:
    """Compute T(M, M, M) for a (d, d, d) tensor and a (d, r) matrix."""
    xp = array_namespace(tensor, matrix)
    for _ in range(3):
        tensor = xp.tensordot(tensor, matrix, axes=((0,), (0,)))
    return tensor


def three_placements(tensor: Array) -> Array:
    """Sum the three placements of the last axis of a tensor that is symmetric in the others."""
    xp = array_namespace(tensor)
    return tensor + xp.moveaxis(tensor, -1, -2) + xp.moveaxis(tensor, -1, -3)
