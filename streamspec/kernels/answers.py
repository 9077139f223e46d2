"""The numbers in the experts' answer for a row: its interval, and how strange its target is."""

from collections.abc import Callable
from math import exp

import numpy as np

from streamspec.kernels import forecasts
from streamspec.kernels.calibration import DEVIATIONS
from streamspec.kernels.compiling import Handle, exact_kernel, exact_subroutine, specialize
from streamspec.kernels.forecasts import MIN_TAIL
from streamspec.types import Floats

INTERVALS, SCORES = range(2)
"""The rows of a calibration."""
PREDICTION, LOW, HIGH, LOG_DENSITY, TAIL, N_NUMBERS = range(6)
"""The numbers that `assess_row` writes."""


@exact_kernel
def assess_row(
    handle: Handle,
    row: Floats,
    calibration: Floats,
    level: float,
    forecast: Floats,
    numbers: Floats,
) -> None:
    """Write the forecast of the only row, whose last input is its target, and the numbers."""
    k, y = forecast.shape[1] - 1, row[0, -1]
    has_gaps = is_imputed(row, k)
    numbers[PREDICTION] = forecasts.predict(handle, row, forecast, 1.0 if has_gaps else 0.0)
    if k:
        stretches = np.maximum(calibration, 0.0) if has_gaps else calibration
        numbers[LOW], numbers[HIGH] = find_interval(forecast, stretches, level)
        numbers[LOG_DENSITY] = forecasts.log_density(forecast, y)
        numbers[TAIL] = find_tail(forecast, stretches, y)


def specialize_assess_row(handle: Handle) -> Callable[..., None]:
    """Return `assess_row` for contiguous arrays, without the cost of finding their types."""
    matrix = np.empty((1, 1))
    return specialize(assess_row, handle, matrix, matrix, 0.0, matrix, np.empty(1))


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
