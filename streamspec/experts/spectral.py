"""Estimate the experts from moments alone, by low-rank regression and the tensor power method.

After Chaganty and Liang, "Spectral Experts for Estimating Mixtures of Linear Regressions". Here
the target is the residual of the least-squares line, whose powers are far less noisy than those of
y. So each expert is found as its difference δ from that line, and Σ π δ = 0.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamspec.sketches.gram import Gram
from streamspec.sketches.residual_moments import ResidualMoments
from streamspec.solvers import convex, tensor_regression
from streamspec.solvers.device import Device, to_host
from streamspec.solvers.mixture_regression import ExpertParams
from streamspec.solvers.power import find_simplex
from streamspec.solvers.ridge import RidgeLine
from streamspec.solvers.solution import Solution
from streamspec.solvers.tensor_regression import Regression
from streamspec.solvers.whitening import transform_cube, whiten
from streamspec.types import Array, Floats

NUCLEAR_PENALTY = 0.1
"""The weight of the nuclear norm, as a share of the spectral norm of the gradient's noise."""
NOISE_SHARES = (0.1, 0.5)
"""Guesses at how much of the residual's variance at the mean of x is noise."""
N_POWER_STARTS = 4


class MomentTensors(NamedTuple):
    """The moments of the δs, on d whitened axes of which the first is the intercept."""

    second: Floats  # (d, d); Σ π δδᵀ, plus the noise variance in its first entry
    third: Array  # (d, d, d); Σ π δ⊗δ⊗δ, on the device
    axes: Floats  # (d, D); takes a point's inputs z to those axes
    residuals: dict[str, float]  # of the two regressions


class MomentEstimates(NamedTuple):
    """Candidate mixtures of every size from k down to 2, each computed when it is read.

    Those from the slopes alone are consistent, whatever each expert's noise. Parallel lines, or
    too few features, leave only those that need a guess at the noise.
    """

    from_slopes: Iterator[ExpertParams]
    from_guessed_noise: Iterator[ExpertParams]
    residuals: dict[str, float]
    spectrum: tuple[float, ...] = ()  # of the slopes' covariance; k experts give k - 1 values


NO_ESTIMATES = MomentEstimates(iter(()), iter(()), {})


def regress_moments(
    moments: ResidualMoments, k: int, nuclear_solver: str | None, device: Device
) -> MomentTensors | None:
    """Regress r² on z⊗z and r³ on z⊗z⊗z. Return None if no row has any weight.

    With a `nuclear_solver` both have a nuclear-norm penalty, and else they are least squares.
    """
    squares, cubes = moments.squares_on_axes(), moments.cubes
    if not (squares.effective_size > 0 and cubes.effective_size > 0):
        return None
    if nuclear_solver:
        second = _regress_with_nuclear_norm(squares, nuclear_solver, device)
        third = _regress_with_nuclear_norm(cubes, nuclear_solver, device)
    else:
        second = tensor_regression.low_rank_least_squares(_pose_regression(squares, device), k)
        third = tensor_regression.least_squares(_pose_regression(cubes, device))
    residuals = {"second_moment": second.residual, "third_moment": third.residual}
    return MomentTensors(to_host(second.value), third.value, moments.axes[:-1, :-1], residuals)


def decompose_moments(
    tensors: MomentTensors | None, line: RidgeLine, k: int, device: Device, rng: np.random.Generator
) -> MomentEstimates:
    """Whiten the third moment by the second, and decompose it into lines and their weights."""
    if tensors is None:
        return NO_ESTIMATES
    second, third = tensors.second, tensors.third
    to_coefficients = tensors.axes * np.sqrt(line.noise_variance)

    def decompose(to_whiten: Floats, covariance: Floats) -> Iterator[ExpertParams]:
        for size in range(min(k, len(second) + 1), 1, -1):
            whitening = whiten(device.put(to_whiten), size - 1)  # centred δs span size - 1 axes
            if whitening.status == "deficient":
                continue
            forward = whitening.value.forward
            probes = device.put(rng.normal(size=(N_POWER_STARTS, size)))
            weights, vertices = find_simplex(transform_cube(third, forward), probes).value
            deltas = to_host(device.put(covariance) @ forward @ vertices).T @ to_coefficients
            if np.isfinite(deltas).all():
                lines = line.coefficients + deltas
                yield ExpertParams.without_gate(lines, line.noise_variance / 4, to_host(weights))

    # The unknown noise is only in the intercept's entry. So either whiten by the slopes alone, or
    # subtract a guess at it.
    of_slopes = np.pad(second[1:, 1:], (1, 0))
    of_intercept = np.zeros_like(second)
    of_intercept[0, 0] = second[0, 0]
    denoised = [second - share * of_intercept for share in NOISE_SHARES]
    from_slopes = decompose(of_slopes, second)
    from_guessed_noise = (params for matrix in denoised for params in decompose(matrix, matrix))
    spectrum = np.linalg.eigvalsh(np.nan_to_num(second[1:, 1:]))[::-1].clip(0)
    return MomentEstimates(
        from_slopes, from_guessed_noise, tensors.residuals, tuple(spectrum.tolist())
    )


def _regress_with_nuclear_norm(gram: Gram, solver: str, device: Device) -> Solution[Array]:
    d = gram.n_variables - 1
    standard_error = np.sqrt(gram.means[-1, -1] / gram.effective_size)
    # An m by n matrix of unit noise has a spectral norm of about √m + √n.
    noise_norm = d**0.5 + d ** ((gram.degree - 1) / 2)
    penalty = float(NUCLEAR_PENALTY * standard_error * noise_norm)
    if solver == "admm":
        return tensor_regression.nuclear(_pose_regression(gram, device), penalty)
    solution = convex.nuclear(gram.regression(), penalty)
    return Solution(device.put(solution.value), solution.status, solution.residual)


def _pose_regression(gram: Gram, device: Device) -> Regression:
    return Regression(*map(device.put, gram.regression()))
