"""Taste groups from the moments alone."""

from typing import NamedTuple

import numpy as np

from streamspec.models.rankings.tastes import Tastes
from streamspec.sketches.third_moment import ThirdMoment
from streamspec.solvers.device import Device, to_host
from streamspec.solvers.dirichlet import Moments, unmix
from streamspec.types import Floats

STARTS = 3
CONCENTRATIONS = (0.1, 3.0)
"""Real tastes are nearly Gaussian, which a huge α0 would fit with groups that nobody is near."""


class Estimate(NamedTuple):
    rates: Floats
    """(items, k): a group's mean contrast for an item, which for votes is wins less losses."""
    weights: Floats
    concentration: float
    residuals: dict[str, float]


def by_tensor(tastes: Tastes, k: int, device: Device, rng: np.random.Generator) -> Estimate:
    third = tastes.detail
    assert isinstance(third, ThirdMoment)
    moments = Moments(*map(device.put, third.moments()))
    probes = device.put(rng.standard_normal((STARTS, k)))
    solution = unmix(moments, probes, None)
    if solution.value.concentration > CONCENTRATIONS[1]:
        solution = unmix(moments, probes, CONCENTRATIONS[1])
    coordinates, weights, concentration, _ = solution.value
    weights, coordinates = to_host(weights), to_host(coordinates)
    # The mean is known exactly, also outside the basis.
    offsets = third.basis @ (coordinates - (coordinates @ weights)[:, None])
    rates = tastes.second.per_entry(offsets + (tastes.second.first / tastes.second.mass)[:, None])
    residuals = {"power": solution.residual}
    return Estimate(rates, weights, max(concentration, CONCENTRATIONS[0]), residuals)
