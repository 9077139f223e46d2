"""Calibrate the spread and the tails of the forecasts on their recent errors.

While it clearly helps, one Gaussian around the prediction joins the mixture. Its variance follows
the latest errors. What is still wrong with the tails is corrected by tracking their quantiles, as
in Gibbs and Candès, "Adaptive Conformal Inference Under Distribution Shift".
"""

from math import exp, log, pi
from typing import NamedTuple

import numpy as np

from streamspec.kernels import forecasts
from streamspec.kernels.compiling import exact_subroutine
from streamspec.kernels.forecasts import GAUSSIAN_SCALE, GAUSSIAN_WEIGHT, MEAN, VARIANCE
from streamspec.types import Floats

MIN_EVIDENCE, MAX_EVIDENCE, MAX_ROW_EVIDENCE, EVIDENCE_DISCOUNT = 6.0, 12.0, 2.0, 0.999
"""In nats. Without a change, a correction has `MIN_EVIDENCE` for about one row in e⁶, or 400."""
SPREAD_RATE, MIN_GAUSSIAN_WEIGHT = 0.05, 0.02
MAX_DEVIATIONS = 6.0
"""For the Gaussian's variance, an error counts as no more than so many of its deviations."""
TAILS = np.array([0.8, 0.5, 0.2, 0.1, 0.05, 0.02, 0.01, 0.002])
"""The tail probabilities at which the forecast is calibrated."""
DEVIATIONS = np.array([forecasts.to_deviations(alpha) for alpha in TAILS])
LOG_DEVIATIONS = np.log(DEVIATIONS)
CALIBRATION_ROWS, CALIBRATION_MISSES = 200, 4
"""A quantile rests on about so many rows, or on as many as hold so many misses."""

N_ROWS, SPREAD_EVIDENCE, SPREAD_WEIGHT, SPREAD_SCALE, N_TOTALS = range(5)
"""The entries of `Record.totals`."""


class Record(NamedTuple):
    """How the forecasts have fared. It outlasts the model that made them."""

    totals: Floats  # (N_TOTALS,)
    calibration: Floats  # (2, len(TAILS)); for intervals and for scores, each quantile's log factor


@exact_subroutine
def score_forecast(record: Record, forecast: Floats, gaussian: Floats, y: float) -> None:
    """Learn from a forecast that lacks its Gaussian, and update that for the next row."""
    record.totals[N_ROWS] += 1
    add_evidence(record.totals, SPREAD_EVIDENCE, _step_spread(record.totals, forecast, y))
    forecasts.add_gaussian(forecast, gaussian[GAUSSIAN_WEIGHT], gaussian[GAUSSIAN_SCALE])
    _calibrate(record, forecast, y)
    set_gaussian(record, gaussian)


@exact_subroutine
def set_gaussian(record: Record, gaussian: Floats) -> None:
    """Write the Gaussian's weight and scale. Without enough evidence it has no weight."""
    is_used = record.totals[SPREAD_EVIDENCE] > MIN_EVIDENCE
    gaussian[GAUSSIAN_WEIGHT] = record.totals[SPREAD_WEIGHT] if is_used else 0.0
    gaussian[GAUSSIAN_SCALE] = record.totals[SPREAD_SCALE] if is_used else 1.0


@exact_subroutine
def add_evidence(totals: Floats, correction: int, gain: float) -> None:
    """Add a row's gain in log-likelihood to the evidence for a correction."""
    gain = min(max(gain, -MAX_ROW_EVIDENCE), MAX_ROW_EVIDENCE)
    totals[correction] = min(max(EVIDENCE_DISCOUNT * totals[correction] + gain, 0.0), MAX_EVIDENCE)


@exact_subroutine
def _step_spread(totals: Floats, forecast: Floats, y: float) -> float:
    """Update the Gaussian's weight and scale. Return what the old ones gained on this row."""
    weight, scale = totals[SPREAD_WEIGHT], totals[SPREAD_SCALE]
    variance = forecast[VARIANCE, -1]
    square = (y - forecast[MEAN, -1]) ** 2 / variance
    log_gaussian = -(square / scale + log(2 * pi * variance * scale)) / 2
    ratio = exp(min(max(log_gaussian - forecasts.log_density(forecast, y), -50.0), 50.0))
    gain = 1 - weight + weight * ratio
    weight += SPREAD_RATE * (weight * ratio / gain - weight)
    totals[SPREAD_WEIGHT] = min(max(weight, MIN_GAUSSIAN_WEIGHT), 1 - MIN_GAUSSIAN_WEIGHT)
    scale += SPREAD_RATE * (min(square, MAX_DEVIATIONS**2 * scale) - scale)
    totals[SPREAD_SCALE] = min(max(scale, 1e-8), 1e30)
    return log(gain)


@exact_subroutine
def _calibrate(record: Record, forecast: Floats, y: float) -> None:
    """Take a Robbins-Monro step for each quantile of the two tail probabilities."""
    above = forecasts.tail(forecast, y, 1.0)
    central = 2 * (above if above < 0.5 else forecasts.tail(forecast, y, -1.0))
    for kind in range(2):
        observed = forecasts.to_deviations(forecasts.density_tail(forecast, y) if kind else central)
        log_observed = log(max(observed, 1e-300))
        for j in range(len(TAILS)):
            alpha, stretch = TAILS[j], record.calibration[kind, j]
            memory = max(CALIBRATION_ROWS, CALIBRATION_MISSES / alpha)
            n_rows = min(record.totals[N_ROWS] + 1 / alpha + 30, memory)
            is_missed = log_observed > LOG_DEVIATIONS[j] + stretch
            stretch += (is_missed - alpha) / (n_rows * alpha * DEVIATIONS[j] ** 2)
            # Behind a filter that holds anomalies back, a score's tail would shrink without end.
            least = 0.0 if kind and alpha <= 0.1 else -10.0
            record.calibration[kind, j] = min(max(stretch, least), 5.0)
