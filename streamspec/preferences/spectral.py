"""Taste groups from the moments alone."""

from typing import NamedTuple

import numpy as np

from streamspec.preferences.moments import BallotMoments
from streamspec.sketches.third_moment import ThirdMoment
from streamspec.solvers.device import Device, to_host
from streamspec.solvers.unmixing import Moments, unmix
from streamspec.types import Floats

STARTS = 3
FEWEST_USERS = 2
"""A third moment is easily caught by one eccentric user, who is no group."""
CONCENTRATIONS = (0.1, 3.0)
"""Real tastes are nearly Gaussian, which a huge α0 would fit with groups that nobody is near."""


class Estimate(NamedTuple):
    rates: Floats
    """(items, k): a group's mean contrast for an item, which for votes is wins less losses."""
    weights: Floats
    concentration: float
    residuals: dict[str, float]


def by_tensor(moments: BallotMoments, k: int, device: Device, rng: np.random.Generator) -> Estimate:
    second, third = moments.second, moments.detail
    assert isinstance(third, ThirdMoment)
    on_device = Moments(*map(device.put, third.moments()))
    mean = second.per_entry((second.first / second.mass)[:, None])  # exact, unlike the basis
    for n_groups in range(k, 1, -1):
        probes = device.put(rng.standard_normal((STARTS, n_groups)))
        solution = unmix(on_device, probes, None)
        if solution.value.parameter > CONCENTRATIONS[1]:
            solution = unmix(on_device, probes, CONCENTRATIONS[1])
        coordinates, weights = map(to_host, solution.value[:2])
        if weights.min() * second.n_ballots >= FEWEST_USERS:
            offsets = third.basis @ (coordinates - (coordinates @ weights)[:, None])
            concentration = max(solution.value.parameter, CONCENTRATIONS[0])
            residuals = {"power": solution.residual}
            return Estimate(mean + second.per_entry(offsets), weights, concentration, residuals)
    # The third moment is all noise, so the users are taken to lie evenly along the main axis.
    return Estimate(mean + second.loadings(1) * [-1.4, 1.4], np.full(2, 0.5), 1.0, {})
