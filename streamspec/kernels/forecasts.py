"""The distribution of y for one row, from a mixture of k linear experts.

Everything that depends on the row is a linear function of its inputs. One matrix holds them all,
so a row costs one sparse product. Its columns are, in order:

    lines (k + 1), drift (k + 1), logits (k), variances (k), leverage factors (the rest)

The last line and the last drift are those of least squares.
"""

from collections.abc import Callable
from math import erfc, exp, log, pi, sqrt
from typing import NamedTuple

import numpy as np

from streamspec.kernels.compiling import Handle, exact_kernel, exact_subroutine, specialize
from streamspec.types import Floats, Integers

PROBABILITY, MEAN, VARIANCE, LOG_PEAK, N_FORECAST_ROWS = range(5)
"""The rows of a forecast of k + 1 components, the last being one Gaussian around the prediction.

A component's peak is its probability times its density at its mean.
"""
GAUSSIAN_WEIGHT, GAUSSIAN_SCALE = range(2)
NEVER = -1e300
"""The logarithm of a probability of 0. Kernels assume that every number is finite."""
MIN_TAIL = 1e-300
MIN_LOGIT = -80.0
"""Smaller probabilities would lead to subnormal numbers, which are slow."""
MAX_DISAGREEMENT = 10.0
"""In standard deviations of the mixture, between its mean and least squares."""
MAX_QUANTILE_STEPS = 200


class Mixture(NamedTuple):
    """A mixture's parameters, in the user's units."""

    functions: Floats  # (inputs, outputs)
    used_inputs: Integers  # those on which some function depends
    log_weights: Floats  # (k,); of the long-run shares
    leverage_scales: Floats  # (k,); what a leverage of 1 adds to each variance
    share_shifts: Floats  # (k,); added to the logits
    drift_limits: Floats  # (2,); the least and the greatest of the recent residuals
    gaussian: Floats  # (2,); its weight, and its variance over that of the mixture
    max_leverage: float
    predicts_as_line: bool


@exact_kernel
def bind(mixture: Mixture) -> Handle:
    """Prepare a mixture for `predict`."""
    return Handle(mixture)


@exact_kernel
def predict(handle: Handle, rows: Floats, forecast: Floats, min_scale: float) -> float:
    """Return the mean of y for the only row, and write its distribution."""
    mixture = handle.value
    k = len(mixture.log_weights)
    scratch = np.empty(mixture.functions.shape[1] + k + 1)
    blend, outputs = scratch[: k + 1], scratch[k + 1 :]
    leverage = evaluate(mixture, rows[0], outputs)
    weigh_lines(mixture, outputs, leverage, mixture.share_shifts, blend)
    if fill_forecast(mixture, outputs, leverage, blend, forecast):
        min_scale = 1.0  # the recent errors say nothing of such a row
    scale = max(mixture.gaussian[GAUSSIAN_SCALE], min_scale)
    add_gaussian(forecast, mixture.gaussian[GAUSSIAN_WEIGHT], scale)
    return float(forecast[MEAN, k])


def specialize_predict(handle: Handle) -> Callable[[Handle, Floats, Floats, float], float]:
    """Return `predict` for contiguous arrays, without the cost of finding their types."""
    return specialize(predict, handle, np.empty((1, 1)), np.empty((1, 1)), 0.0)


@exact_subroutine
def evaluate(mixture: Mixture, inputs: Floats, outputs: Floats) -> float:
    """Evaluate every function, and return the row's leverage."""
    functions, k = mixture.functions, len(mixture.log_weights)
    for j in range(len(outputs)):
        outputs[j] = 0.0
    for i in mixture.used_inputs:
        if inputs[i] != 0:
            for j in range(len(outputs)):
                outputs[j] += inputs[i] * functions[i, j]
    leverage = 0.0
    for j in range(4 * k + 2, len(outputs)):
        leverage += outputs[j] ** 2
    return leverage


@exact_subroutine
def uses_line(mixture: Mixture, leverage: float) -> bool:
    """Say whether least squares predicts a row, and not the gated experts."""
    return mixture.predicts_as_line or leverage > mixture.max_leverage


@exact_subroutine
def weigh_lines(
    mixture: Mixture, outputs: Floats, leverage: float, shifts: Floats, blend: Floats
) -> None:
    """Write the weight of each of the k + 1 lines in the prediction.

    Least squares averages the experts at their long-run shares, so a change of those adds to it.
    """
    k = len(shifts)
    if uses_line(mixture, leverage):
        softmax(mixture.log_weights, 0, shifts, blend)
        is_shifted = False
        for h in range(k):
            is_shifted |= shifts[h] != 0
        for h in range(k):
            blend[h] = blend[h] - exp(mixture.log_weights[h]) if is_shifted else 0.0
        blend[k] = 1.0
    else:
        softmax(outputs, 2 * k + 2, shifts, blend)
        blend[k] = 0.0


@exact_subroutine
def softmax(logits: Floats, start: int, shifts: Floats, probabilities: Floats) -> float:
    """Write the softmax of shifted logits from `start` on, and return its log normaliser."""
    largest, total = NEVER, 0.0
    for h in range(len(shifts)):
        largest = max(largest, logits[start + h] + shifts[h])
    for h in range(len(shifts)):
        probabilities[h] = exp(max(logits[start + h] + shifts[h] - largest, MIN_LOGIT))
        total += probabilities[h]
    for h in range(len(shifts)):
        probabilities[h] /= total
    return largest + log(max(total, 1.0))


@exact_subroutine
def fill_forecast(
    mixture: Mixture, outputs: Floats, leverage: float, blend: Floats, forecast: Floats
) -> bool:
    """Write a row's forecast, in which the Gaussian has no weight yet.

    A drift beyond the recent residuals is an extrapolation, so it fades back towards their middle.
    The result says whether it has.
    """
    k, shifts = len(mixture.log_weights), mixture.share_shifts
    drift = 0.0
    for h in range(k + 1):
        drift += blend[h] * outputs[k + 1 + h]
    low, high = mixture.drift_limits[0], mixture.drift_limits[1]
    distance, radius = drift - (low + high) / 2, (high - low) / 2
    is_faded = drift != 0 and abs(distance) > radius
    excess = distance - radius * radius / distance if is_faded else 0.0
    prediction = 0.0
    for h in range(k + 1):
        forecast[MEAN, h] = outputs[h] + (outputs[k + 1 + h] - excess)
        prediction += blend[h] * forecast[MEAN, h]
    normaliser = softmax(outputs, 2 * k + 2, shifts, forecast[PROBABILITY])
    mean = mixture_variance = 0.0
    for h in range(k):
        mean += forecast[PROBABILITY, h] * outputs[h]
    for h in range(k):
        variance = outputs[3 * k + 2 + h] + mixture.leverage_scales[h] * leverage
        log_probability = outputs[2 * k + 2 + h] + shifts[h] - normaliser
        forecast[VARIANCE, h] = variance
        forecast[LOG_PEAK, h] = log_probability - log(2 * pi * variance) / 2
        mixture_variance += forecast[PROBABILITY, h] * (variance + (outputs[h] - mean) ** 2)
    # Experts that are far from least squares, on a row unlike any that they had, are extrapolating.
    is_far = (mean - outputs[k]) ** 2 > MAX_DISAGREEMENT**2 * mixture_variance
    if is_far and leverage > mixture.max_leverage:
        for h in range(k):
            forecast[MEAN, h] += outputs[k] - mean
    forecast[PROBABILITY, k], forecast[MEAN, k], forecast[LOG_PEAK, k] = 0, prediction, NEVER
    forecast[VARIANCE, k] = mixture_variance
    return bool(is_faded)


@exact_subroutine
def add_gaussian(forecast: Floats, weight: float, scale: float) -> None:
    """Give the last component this weight, and so many times the mixture's variance."""
    if weight > 0:
        k = forecast.shape[1] - 1
        for h in range(k):
            forecast[PROBABILITY, h] *= 1 - weight
            forecast[LOG_PEAK, h] += log(1 - weight)
        forecast[PROBABILITY, k] = weight
        forecast[VARIANCE, k] *= scale
        forecast[LOG_PEAK, k] = log(weight / sqrt(2 * pi * forecast[VARIANCE, k]))


@exact_kernel
def log_density(forecast: Floats, y: float) -> float:
    """Return the log density at y."""
    largest, total = NEVER, 1.0
    for h in range(forecast.shape[1]):
        term = forecast[LOG_PEAK, h] - (y - forecast[MEAN, h]) ** 2 / forecast[VARIANCE, h] / 2
        distance = abs(term - largest)
        ratio = exp(-distance) if distance < 40 else 0.0
        total = 1 + total * ratio if term > largest else total + ratio
        largest = max(largest, term)
    return largest + log(total)


@exact_kernel
def density_tail(forecast: Floats, y: float) -> float:
    """Return about the probability of a target whose density is lower than that of y.

    Around each component's mean the density is taken to fall as that component's does. This is
    exact for components that lie apart, and for those that coincide.
    """
    at_y, total = log_density(forecast, y), 0.0
    for h in range(forecast.shape[1]):
        if forecast[PROBABILITY, h] > 0:
            drop = log_density(forecast, forecast[MEAN, h]) - at_y
            total += forecast[PROBABILITY, h] * erfc(sqrt(max(drop, 0.0)))
    return total


@exact_subroutine
def tail(forecast: Floats, y: float, side: float) -> float:
    """Return the probability above y if `side` is 1, and that below it if `side` is -1."""
    total = 0.0
    for h in range(forecast.shape[1]):
        if forecast[PROBABILITY, h] > 0:
            distance = side * (y - forecast[MEAN, h]) / sqrt(2 * forecast[VARIANCE, h])
            total += forecast[PROBABILITY, h] * erfc(distance) / 2
    return total


@exact_kernel
def find_quantile(forecast: Floats, probability: float, side: float) -> float:
    """Return the y whose `tail` on this side has this probability, which is at most a half.

    It takes Newton steps on the tail's logarithm, and bisects wherever they make no progress.
    """
    low, high, tolerance = -NEVER, NEVER, -NEVER
    for h in range(forecast.shape[1]):
        if forecast[PROBABILITY, h] > 0:
            # The component's own quantile lies between its mean and this bound.
            mean, deviation = forecast[MEAN, h], sqrt(forecast[VARIANCE, h])
            bound = mean + side * to_deviations(probability) * deviation
            low, high = min(low, mean, bound), max(high, mean, bound)
            tolerance = min(tolerance, 1e-9 * deviation)
    y, last_step = (high if side > 0 else low), 2 * (high - low)
    for _ in range(MAX_QUANTILE_STEPS):
        found = max(tail(forecast, y, side), MIN_TAIL)
        if side * (found - probability) > 0:
            low = y
        else:
            high = y
        slope = max(exp(log_density(forecast, y)) / found, 1e-100)
        new = y + side * (log(found) - log(probability)) / slope
        if not (low <= new <= high and abs(new - y) <= last_step / 2):
            new = (low + high) / 2
        y, last_step = new, abs(new - y)
        if last_step <= tolerance:
            break
    return float(y)


@exact_subroutine
def to_deviations(probability: float) -> float:
    """Put a tail probability on a scale that grows about as a Gaussian's deviations do."""
    return sqrt(-2 * log(min(max(probability, MIN_TAIL), 1.0)))
