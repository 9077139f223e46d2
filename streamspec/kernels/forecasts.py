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

from streamspec.kernels.compiling import kernel, specialize, subroutine
from streamspec.types import Floats, Integers

LOG_PROBABILITY, MEAN, VARIANCE = range(3)
"""The rows of a (3, k + 1) forecast. Its last component is one Gaussian around the prediction."""
GAUSSIAN_WEIGHT, GAUSSIAN_SCALE = range(2)
NEVER = -1e300
"""The logarithm of a probability of 0. Kernels assume that every number is finite."""
MIN_TAIL = 1e-300


class Mixture(NamedTuple):
    """A mixture's parameters, in the user's units."""

    functions: Floats  # (inputs, outputs)
    used_inputs: Integers  # those on which some function depends
    log_weights: Floats  # (k,); of the long-run shares
    leverage_scales: Floats  # (k,); what a leverage of 1 adds to each variance
    share_shifts: Floats  # (k,); added to the logits
    gaussian: Floats  # (2,); its weight, and its variance over that of the mixture
    max_leverage: float
    predicts_as_line: bool


@kernel
def predict(mixture: Mixture, inputs: Floats, forecast: Floats) -> float:
    """Return the mean of y, and write its distribution to `forecast`."""
    k = len(mixture.log_weights)
    outputs, blend = np.empty(mixture.functions.shape[1]), np.empty(k + 1)
    leverage = evaluate(mixture, inputs, outputs)
    weigh_lines(mixture, outputs, leverage, mixture.share_shifts, blend)
    prediction = fill_forecast(mixture, outputs, leverage, blend, forecast)
    add_gaussian(forecast, mixture.gaussian[GAUSSIAN_WEIGHT])
    return prediction


def specialize_predict(mixture: Mixture) -> Callable[[Mixture, Floats, Floats], float]:
    """Return `predict` for contiguous arrays, without the cost of finding their types."""
    return specialize(predict, mixture, np.empty(1), np.empty((1, 1)))


@subroutine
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


@subroutine
def uses_line(mixture: Mixture, leverage: float) -> bool:
    """Say whether least squares predicts a row, and not the gated experts."""
    return mixture.predicts_as_line or leverage > mixture.max_leverage


@subroutine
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


@subroutine
def softmax(logits: Floats, start: int, shifts: Floats, probabilities: Floats) -> float:
    """Write the softmax of shifted logits from `start` on, and return its log normaliser."""
    largest, total = NEVER, 0.0
    for h in range(len(shifts)):
        largest = max(largest, logits[start + h] + shifts[h])
    for h in range(len(shifts)):
        probabilities[h] = exp(max(logits[start + h] + shifts[h] - largest, -700.0))
        total += probabilities[h]
    for h in range(len(shifts)):
        probabilities[h] /= total
    return largest + log(max(total, 1.0))


@subroutine
def fill_forecast(
    mixture: Mixture, outputs: Floats, leverage: float, blend: Floats, forecast: Floats
) -> float:
    """Write a row's forecast, with the experts' probabilities summing to 1, and return the mean."""
    k, shifts = len(mixture.log_weights), mixture.share_shifts
    prediction = 0.0
    for h in range(k + 1):
        forecast[MEAN, h] = outputs[h] + outputs[k + 1 + h]
        prediction += blend[h] * forecast[MEAN, h]
    normaliser = softmax(outputs, 2 * k + 2, shifts, forecast[VARIANCE])
    mean = variance = 0.0
    for h in range(k):
        mean += forecast[VARIANCE, h] * outputs[h]
    for h in range(k):
        probability = forecast[VARIANCE, h]
        forecast[LOG_PROBABILITY, h] = outputs[2 * k + 2 + h] + shifts[h] - normaliser
        forecast[VARIANCE, h] = outputs[3 * k + 2 + h] + mixture.leverage_scales[h] * leverage
        variance += probability * (forecast[VARIANCE, h] + (outputs[h] - mean) ** 2)
    forecast[LOG_PROBABILITY, k], forecast[MEAN, k] = NEVER, prediction
    forecast[VARIANCE, k] = mixture.gaussian[GAUSSIAN_SCALE] * variance
    return prediction


@subroutine
def log_joint(forecast: Floats, component: int, y: float) -> float:
    """Return the log of a component's probability times its density at y."""
    variance = forecast[VARIANCE, component]
    square = (y - forecast[MEAN, component]) ** 2 / variance
    return float(forecast[LOG_PROBABILITY, component] - (square + log(2 * pi * variance)) / 2)


@subroutine
def log_density(forecast: Floats, y: float) -> float:
    """Return the log density at y."""
    largest, total = NEVER, 1.0
    for h in range(forecast.shape[1]):
        if forecast[LOG_PROBABILITY, h] > NEVER:
            term = log_joint(forecast, h, y)
            ratio = exp(max(-abs(term - largest), -700.0))
            total = 1 + total * ratio if term > largest else total + ratio
            largest = max(largest, term)
    return largest + log(total)


@subroutine
def add_gaussian(forecast: Floats, weight: float) -> None:
    """Give this weight to the last component, and the rest to the experts."""
    if weight > 0:
        k = forecast.shape[1] - 1
        for h in range(k):
            forecast[LOG_PROBABILITY, h] += log(1 - weight)
        forecast[LOG_PROBABILITY, k] = log(weight)


@subroutine
def tail(forecast: Floats, y: float, side: float) -> float:
    """Return the probability above y if `side` is 1, and that below it if `side` is -1."""
    total = 0.0
    for h in range(forecast.shape[1]):
        if forecast[LOG_PROBABILITY, h] > -700:
            distance = side * (y - forecast[MEAN, h]) / sqrt(2 * forecast[VARIANCE, h])
            total += exp(forecast[LOG_PROBABILITY, h]) * erfc(distance) / 2
    return total


@subroutine
def density_tail(forecast: Floats, y: float) -> float:
    """Return about the probability of a target whose density is lower than that of y.

    Around each component's mean the density is taken to fall as that component's does. This is
    exact for components that lie apart, and for those that coincide.
    """
    at_y, total = log_density(forecast, y), 0.0
    for h in range(forecast.shape[1]):
        if forecast[LOG_PROBABILITY, h] > -700:
            drop = log_density(forecast, forecast[MEAN, h]) - at_y
            total += exp(forecast[LOG_PROBABILITY, h]) * erfc(sqrt(max(drop, 0.0)))
    return total


@subroutine
def to_deviations(probability: float) -> float:
    """Put a tail probability on a scale that grows about as a Gaussian's deviations do."""
    return sqrt(-2 * log(min(max(probability, MIN_TAIL), 1.0)))
