"""Lines from moments alone: regress the residual's square and cube, whiten, and decompose."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from streamspec.sketches.gram import Gram
from streamspec.sketches.residual_moments import Aim, ResidualMoments
from streamspec.solvers import convex, tensor_regression
from streamspec.solvers.device import Device, to_host
from streamspec.solvers.power import find_simplex
from streamspec.solvers.regimes import Regimes
from streamspec.solvers.ridge import Line
from streamspec.solvers.solution import Solution
from streamspec.solvers.tensor_regression import Regression
from streamspec.solvers.whitening import transform_cube, whiten
from streamspec.types import Array, Floats

PENALTY = 0.1
"""The nuclear norm's, as a share of the spectral norm of the gradient's noise."""
NOISE_SHARES = (0.1, 0.5)
"""Guesses at how much of the residual's variance at the centre is noise."""
PROBES = 4
MOST_DIRECTIONS, BARE_DIRECTIONS = 14, 10


class Estimates(NamedTuple):
    """Of each size. Those from the slopes alone are consistent, whatever each expert's noise.
    Parallel lines, or too few features, leave only the guesses."""

    from_slopes: list[Regimes]
    guessed: Iterable[Regimes]  # worked out only if they are looked at
    residuals: dict[str, float]
    spectrum: tuple[float, ...] = ()  # of how the slopes differ: k experts give k - 1 values


def aims(k: int, is_nuclear: bool, polish: bool) -> tuple[Aim, Aim]:
    """For a solve, and for the stream. With no polish to fall back on, spare directions are kept
    for the lines that have yet to come."""
    solved = Aim(k, MOST_DIRECTIONS if is_nuclear else min(k, MOST_DIRECTIONS), not is_nuclear)
    spare = 0 if polish else BARE_DIRECTIONS
    return solved, solved._replace(directions=max(solved.directions, spare))


def estimate(
    moments: ResidualMoments,
    line: Line,
    k: int,
    nuclear_solver: str | None,
    device: Device,
    rng: np.random.Generator,
) -> Estimates:
    grams = moments.squares_on_axes(), moments.cubes
    if not all(gram.weight > 0 for gram in grams):
        return Estimates([], [], {})
    if nuclear_solver:
        second, third = (_nuclear(gram, nuclear_solver, device) for gram in grams)
    else:
        second = tensor_regression.of_rank(_put(grams[0].regression(), device), k)
        third = tensor_regression.least_squares(_put(grams[1].regression(), device))
    inputs, matrix = moments.axes[:-1, :-1] * np.sqrt(line.variance), to_host(second.value)

    def of_each_size(to_whiten: Floats, covariance: Floats) -> Iterator[Regimes]:
        for size in range(2, k + 1):
            whitening = whiten(device.put(to_whiten), size - 1)
            if whitening.status == "deficient":
                return
            forward, probes = whitening.value.forward, device.put(rng.normal(size=(PROBES, size)))
            weights, vertices = find_simplex(transform_cube(third.value, forward), probes).value
            deviations = to_host(device.put(covariance) @ forward @ vertices).T @ inputs
            if np.isfinite(deviations).all():
                yield Regimes.of(
                    line.coefficients + deviations, line.variance / 4, to_host(weights)
                )

    slopes, corner = np.pad(matrix[1:, 1:], (1, 0)), np.zeros_like(matrix)
    corner[0, 0] = matrix[0, 0]
    guesses = (matrix - share * corner for share in NOISE_SHARES)
    return Estimates(
        list(of_each_size(slopes, matrix)),
        (regimes for guess in guesses for regimes in of_each_size(guess, guess)),
        {"second_moment": second.residual, "third_moment": third.residual},
        tuple(np.linalg.eigvalsh(np.nan_to_num(matrix[1:, 1:]))[::-1].clip(0).tolist()),
    )


def _nuclear(gram: Gram, solver: str, device: Device) -> Solution[Array]:
    size, noise = gram.size - 1, np.sqrt(gram.means[-1, -1] / gram.count)
    penalty = float(PENALTY * noise * (size**0.5 + size ** ((gram.degree - 1) / 2)))
    if solver == "admm":
        return tensor_regression.nuclear(_put(gram.regression(), device), penalty)
    solution = convex.nuclear(gram.regression(), penalty)
    return Solution(device.put(solution.value), solution.status, solution.residual)


def _put(problem: Regression, device: Device) -> Regression:
    return Regression(*map(device.put, problem))
