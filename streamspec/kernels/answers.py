"""The numbers in the experts' answer for a row: its interval, and how strange its target is."""

from math import exp

import numpy as np

from streamspec.kernels import drift, forecasts
from streamspec.kernels.calibration import DEVIATIONS
from streamspec.kernels.compiling import Handle, exact_kernel, exact_subroutine
from streamspec.kernels.forecasts import MIN_TAIL
from streamspec.types import Floats

INTERVALS, SCORES = range(2)
"""The rows of a calibration."""
PREDICTION, LOW, HIGH, LOG_DENSITY, TAIL, N_NUMBERS = range(6)
"""The numbers that `assess_rows` writes for a row."""


@exact_kernel
def assess_rows(
    handle: Handle, rows: Floats, levels: Floats, calibration: Floats, result: tuple[Floats, Floats]
) -> None:
    """Write the forecast and the numbers of each row, whose last input is its target."""
    for i in range(len(rows)):
        row, y, forecast, numbers = rows[i : i + 1], rows[i, -1], result[0][i], result[1][i]
        k = forecast.shape[1] - 1
        has_gaps = is_imputed(row, k)
        numbers[PREDICTION] = forecasts.predict(handle, row, forecast, 1.0 if has_gaps else 0.0)
        if k:
            stretches = np.maximum(calibration, 0.0) if has_gaps else calibration
            numbers[LOW], numbers[HIGH] = find_interval(forecast, stretches, levels[i])
            numbers[LOG_DENSITY] = forecasts.log_density(forecast, y)
            numbers[TAIL] = find_tail(forecast, stretches, y)


@exact_kernel
def assess_and_follow(
    follower: Handle,
    learnt: Floats,
    alarms: Floats,
    handle: Handle,
    rows: Floats,
    levels: Floats,
    calibration: Floats,
    result: tuple[Floats, Floats],
) -> None:
    """Do as `assess_rows`, and after each row let the mixture's follower learn it."""
    is_replay = len(rows) < 0  # a literal False would have `follow` compiled a second time
    for i in range(len(rows)):
        own = result[0][i : i + 1], result[1][i : i + 1]
        assess_rows(handle, rows[i : i + 1], levels[i : i + 1], calibration, own)
        drift.follow(follower, learnt[i : i + 1], is_replay, alarms)


@exact_subroutine
def is_imputed(row: Floats, k: int) -> bool:
    """Say whether the only row has an imputed value, of which small recent errors say nothing."""
    return bool(k > 0 and row[0, -2] > 0)


@exact_kernel
def find_interval(forecast: Floats, calibration: Floats, level: float) -> tuple[float, float]:
    """Return the central interval that has lately held this share of the targets."""
    tail = _map_tail(1 - level, DEVIATIONS, observed_deviations(calibration[INTERVALS])) / 2
    low = forecasts.find_quantile(forecast, tail, -1.0)
    return low, forecasts.find_quantile(forecast, tail, 1.0)


@exact_kernel
def find_tail(forecast: Floats, calibration: Floats, y: float) -> float:
    """Return the share of ordinary targets that would have a lower density than y."""
    tail = forecasts.density_tail(forecast, y)
    return _map_tail(tail, observed_deviations(calibration[SCORES]), DEVIATIONS)


@exact_kernel
def observed_deviations(stretches: Floats) -> Floats:
    """Return the quantiles that one row of a calibration stands for. They never fall."""
    observed, largest = np.empty(len(stretches)), 0.0
    for j in range(len(stretches)):
        observed[j] = largest = max(largest, DEVIATIONS[j] * exp(stretches[j]))
    return observed


@exact_subroutine
def _map_tail(tail: float, sources: Floats, targets: Floats) -> float:
    """Map a tail probability on the scale of `to_deviations`.

    The map is linear between the knots, and proportional beyond them.
    """
    deviations, j = forecasts.to_deviations(tail), 0
    while j < len(sources) - 1 and sources[j + 1] <= deviations:
        j += 1
    mapped = deviations * targets[j] / sources[j]
    if sources[0] < deviations < sources[-1]:
        slope = (targets[j + 1] - targets[j]) / (sources[j + 1] - sources[j])
        mapped = targets[j] + slope * (deviations - sources[j])
    return max(exp(-(mapped**2) / 2), MIN_TAIL)
