"""Follow a stream row by row, beside a mixture of experts that stays fixed.

Two corrections are learnt all the time. Each is applied only while its own predictions have been
clearly better than those without it, so a steady stream has none.

- **Drift.** Kalman filters of several speeds track the residual, as a linear function of the row.
  They are averaged by their recent errors, as in Raftery, Kárný and Ettler, "Online Prediction
  Under Model Uncertainty via Dynamic Model Averaging".
- **Shares.** Online EM tracks the experts' shares, which shift the gate's logits.

Each row's forecast then goes to `calibration`, and its long-run residual to `shifts`.
"""

from collections.abc import Callable
from math import exp, log, sqrt
from typing import NamedTuple

import numpy as np

from streamspec.kernels import calibration, forecasts, shifts
from streamspec.kernels.calibration import MIN_EVIDENCE, Record, add_evidence
from streamspec.kernels.compiling import (
    Handle,
    exact_kernel,
    exact_subroutine,
    specialize,
    subroutine,
)
from streamspec.kernels.forecasts import MEAN, VARIANCE, Mixture
from streamspec.kernels.shifts import ShiftTests
from streamspec.types import Floats, Integers

LOSS_DISCOUNT = 0.995
MAX_DEFICIT = 15.0
"""No filter falls further behind the best, in nats, so it can soon lead again after a jump."""
SHARE_RATE, MIN_SHARE = 0.02, 1e-4
LEVEL_SHIFT_RATE = 0.05
"""That of the moving mean of the drift, which is only for display."""
MAX_RESIDUAL, RESIDUAL_GROWTH = 6.0, 4.0
"""A residual is clipped at so many deviations, or at so many times the one before if that is more.

So one outlier does little, and a jump of any size is believed within a few rows.
"""
MAX_INPUT, MAX_JUMP = 30.0, 1e6
DRIFT_EVIDENCE, SHARE_EVIDENCE, LOSS_WEIGHT, LAST_RESIDUAL, MEAN_CORRECTION = range(5)
LEAST_LOSS, N_REFERENCE_ROWS, N_LEVELS = range(5, 8)
"""The entries of `Trackers.levels`."""


class Trackers(NamedTuple):
    """What refers to the present model. A filter's d inputs are those of `_fill_inputs`."""

    means: Floats  # (n_filters + 1, d); the coefficients, the last being their average
    covariances: Floats  # (n_filters, d, d); over the noise variance
    process_noise: Floats  # (n_filters, d)
    persistence: Floats  # (n_filters,); the share of its coefficients that a filter keeps each row
    sizes: Integers  # (n_filters,); how many of the first inputs each has
    losses: Floats  # (n_filters + 1,); discounted squared errors, the last without any filter
    shares: Floats  # (k,); their ratios to the long-run shares multiply the gate's odds
    mean_gate: Floats  # (k,); the recent mean of the gate, so shifted
    references: Floats  # (k + 2,); see `shifts`
    line: Floats  # (D + 1, D); recursive least squares: its covariance, and its whitened change
    levels: Floats  # (N_LEVELS,)


class Tilts(NamedTuple):
    """The features along which a drift may tilt the lines, and how to standardise them."""

    values: Integers  # their positions among a row's inputs
    indicators: Integers  # those of their missing indicators
    centres: Floats  # among the recent rows
    defaults: Floats  # the value of a missing one
    scales: Floats


class Scales(NamedTuple):
    """Constants of the present model, and the settings."""

    target_centre: float
    target_scale: float
    noise: float  # around least squares
    to_unit_covariance: float  # scales the leverage factors to the coordinates of `Trackers.line`
    max_line_error: float
    line_is_expert: bool
    follows_drift: bool
    alarm_threshold: float


@exact_kernel
def bind(
    mixture: Mixture,
    trackers: Trackers,
    record: Record,
    tests: ShiftTests,
    tilts: Tilts,
    scales: Scales,
    corrected: Floats,
) -> Handle:
    """Prepare for `follow`, which writes the functions with the latest drift to `corrected`."""
    k, size = len(mixture.log_weights), max(corrected.shape[1], sum(trackers.means.shape))
    scratch = np.zeros((7, size)), np.empty((forecasts.N_FORECAST_ROWS, k + 1))
    return Handle((mixture, trackers, record, tests, tilts, scales, corrected, *scratch))


@exact_kernel
def follow(handle: Handle, rows: Floats, is_replay: bool, alarms: Floats) -> int:
    """Learn rows of inputs, each with its target last. Return how many alarms were written.

    A replay fits the trackers to rows that the record and the tests have had already.
    """
    mixture, trackers, record, tests, tilts, scales, corrected, vectors, forecast = handle.value
    k, n_alarms = len(mixture.log_weights), 0
    calibration.set_gaussian(record, mixture.gaussian)
    outputs, inputs = vectors[0, : corrected.shape[1]], vectors[1, : trackers.means.shape[1]]
    blend, series, scratch = vectors[2, : k + 1], vectors[3, : k + 1], vectors[4]
    gate, no_shifts = vectors[5, :k], vectors[6, :k]
    for i in range(len(rows)):
        y = rows[i, -1]
        leverage = forecasts.evaluate(mixture, rows[i], outputs)
        first_line = outputs[0]  # before least squares, if it is that, is brought up to date
        if mixture.predicts_as_line and not is_replay:
            _step_line(trackers.line, scales, outputs, k, y, scratch)
        if not k:
            continue
        forecasts.softmax(outputs, 2 * k + 2, no_shifts, gate)
        forecasts.weigh_lines(mixture, outputs, leverage, mixture.share_shifts, blend)
        residual = y
        for h in range(k + 1):
            residual -= blend[h] * outputs[h]
        limit = max(MAX_RESIDUAL * scales.noise, RESIDUAL_GROWTH * trackers.levels[LAST_RESIDUAL])
        residual = min(max(residual, -limit), limit)
        trackers.levels[LAST_RESIDUAL] = abs(residual)

        _fill_inputs(tilts, scales, rows[i], outputs, blend, inputs)
        if scales.follows_drift and trackers.levels[DRIFT_EVIDENCE] > MIN_EVIDENCE:
            _evaluate_drift(mixture, scales, trackers.means[-1], outputs, inputs)
        forecasts.fill_forecast(mixture, outputs, leverage, blend, forecast)
        variance = forecast[VARIANCE, k]
        limits, is_first = mixture.drift_limits, not trackers.levels[LOSS_WEIGHT]
        limits[0] = residual if is_first else min(limits[0], residual)
        limits[1] = residual if is_first else max(limits[1], residual)
        share_gain = _step_shares(mixture, trackers, outputs, forecast, gate, y, scratch)
        drift_gain = _step_filters(trackers, inputs, residual, scratch)
        add_evidence(trackers.levels, DRIFT_EVIDENCE, drift_gain)
        add_evidence(trackers.levels, SHARE_EVIDENCE, share_gain)
        if not is_replay:
            calibration.score_forecast(record, forecast, mixture.gaussian, y)
        _shift_shares(mixture, trackers, scales)

        # The tests judge the long-run model, whatever is being corrected.
        for h in range(k):
            forecast[MEAN, h] = outputs[h] if h else first_line
        forecast[VARIANCE, k] = variance
        n_since_alarm = tests.totals[shifts.N_SINCE_ALARM]
        if is_replay and len(rows) - i > n_since_alarm:
            continue
        n_reference = min(trackers.levels[N_REFERENCE_ROWS], n_since_alarm)
        trackers.levels[N_REFERENCE_ROWS] = n_reference + 1
        limit = shifts.MAX_DEVIATIONS * sqrt(tests.totals[shifts.RESIDUAL_VARIANCE])
        references = trackers.references
        shifts.update_references(references, n_reference, limit, forecast, gate, y, series)
        alarm = alarms[n_alarms]
        if not is_replay and shifts.test_row(
            tests, references, series, y, variance, scales.alarm_threshold, alarm
        ):
            alarm[shifts.ROW] = i
            n_alarms += 1
    _shift_shares(mixture, trackers, scales)
    _correct(mixture, trackers, tilts, scales, corrected)
    return n_alarms


def specialize_follow(handle: Handle) -> Callable[[Handle, Floats, bool, Floats], int]:
    """Return `follow` for contiguous arrays, without the cost of finding their types."""
    return specialize(follow, handle, np.empty((1, 1)), False, np.empty((1, 1)))


@exact_subroutine
def _step_line(
    line: Floats, scales: Scales, outputs: Floats, k: int, y: float, gain: Floats
) -> None:
    """Bring the row's least-squares prediction up to date, and then learn the row."""
    width, whitened, scale = line.shape[1], outputs[4 * k + 2 :], scales.to_unit_covariance
    outputs[k] += scale * _dot(line[width], whitened, width)
    if scales.line_is_expert:
        outputs[0] = outputs[k]
    for a in range(width):
        gain[a] = scale * _dot(line[a], whitened, width)
    variance, error = 1 + abs(scale * _dot(gain, whitened, width)), y - outputs[k]
    # An outlier waits for the flush, which measures whether it ruins the line.
    if abs(error) < scales.max_line_error * variance:
        for a in range(width):
            step = gain[a] / variance
            line[width, a] += step * error
            for b in range(width):
                line[a, b] -= step * gain[b]


@exact_subroutine
def _fill_inputs(
    tilts: Tilts, scales: Scales, row: Floats, outputs: Floats, blend: Floats, inputs: Floats
) -> None:
    """Write 1, each line's weight, that times the line's value, and the standardised features.

    So drift may move all the lines or one, stretch one, or tilt them all.
    """
    n_lines = len(blend)
    inputs[0] = 1
    for h in range(n_lines):
        weight = blend[h] if h == n_lines - 1 or not blend[n_lines - 1] else 0.0
        inputs[1 + h] = weight
        inputs[1 + n_lines + h] = weight * (outputs[h] - scales.target_centre) / scales.target_scale
    for j in range(len(tilts.values)):
        value = row[tilts.values[j]] + row[tilts.indicators[j]] * tilts.defaults[j]
        inputs[1 + 2 * n_lines + j] = (value - tilts.centres[j]) / tilts.scales[j]
    for j in range(len(inputs)):
        inputs[j] = min(max(inputs[j], -MAX_INPUT), MAX_INPUT)


@exact_subroutine
def _evaluate_drift(
    mixture: Mixture, scales: Scales, coefficients: Floats, outputs: Floats, inputs: Floats
) -> None:
    """Write each line's drift for a row among its outputs."""
    k = len(mixture.log_weights)
    shared = coefficients[0]
    for j in range(2 * k + 3, len(inputs)):
        shared += coefficients[j] * inputs[j]
    for h in range(k + 1):
        own = k if mixture.predicts_as_line else h
        value = (outputs[own] - scales.target_centre) / scales.target_scale
        outputs[k + 1 + h] = shared + coefficients[1 + own] + coefficients[k + 2 + own] * value


@exact_subroutine
def _step_filters(trackers: Trackers, inputs: Floats, residual: float, scratch: Floats) -> float:
    """Step each filter, and average them anew. Return what the old average gained on this row."""
    means, losses, levels = trackers.means, trackers.losses, trackers.levels
    n_filters, correction = len(losses) - 1, _dot(means[-1], inputs, len(inputs))
    levels[MEAN_CORRECTION] += LEVEL_SHIFT_RATE * (correction - levels[MEAN_CORRECTION])
    # A large error may be a jump, which each filter is then free to put down to the level.
    mse = levels[LEAST_LOSS] / max(levels[LOSS_WEIGHT], 1.0)
    surprise = min((residual - correction) ** 2 / (mse + 1e-300), MAX_JUMP)
    for f in range(n_filters + 1):
        error = residual
        if f < n_filters:
            if surprise > MAX_RESIDUAL**2:
                trackers.covariances[f, 0, 0] += surprise
            error -= _dot(means[f], inputs, trackers.sizes[f])
            _step_filter(trackers, f, inputs, error, scratch)
        losses[f] = LOSS_DISCOUNT * losses[f] + error * error
    levels[LOSS_WEIGHT] = LOSS_DISCOUNT * levels[LOSS_WEIGHT] + 1

    # With the noise variance integrated out, a filter's likelihood is a power of its loss.
    least, total = losses[0] + 1e-300, 0.0
    for f in range(n_filters + 1):
        least = min(least, losses[f] + 1e-300)
    levels[LEAST_LOSS] = least
    most = least * exp(2 * MAX_DEFICIT / levels[LOSS_WEIGHT])
    for f in range(n_filters + 1):
        losses[f] = min(losses[f], most)
        scratch[f] = exp(levels[LOSS_WEIGHT] / 2 * log(least / (losses[f] + 1e-300)))
        total += scratch[f]
    for j in range(len(inputs)):
        means[n_filters, j] = 0
    for f in range(n_filters):
        for j in range(trackers.sizes[f]):
            means[n_filters, j] += scratch[f] / total * means[f, j]
    return float((residual**2 - (residual - correction) ** 2) * levels[LOSS_WEIGHT] / (2 * least))


@exact_subroutine
def _step_filter(trackers: Trackers, f: int, inputs: Floats, error: float, gain: Floats) -> None:
    """Take one step of a Kalman filter whose coefficients drift, and revert towards zero."""
    mean, covariance = trackers.means[f], trackers.covariances[f]
    size, persistence = trackers.sizes[f], trackers.persistence[f]
    for a in range(size):
        gain[a] = 0
    for a in range(size):
        row, value = covariance[a], inputs[a]
        if value != 0:  # most are 0 in a table of categories
            for b in range(size):
                gain[b] += value * row[b]
    variance = 1 + abs(_dot(gain, inputs, size))
    precision, decay = 1 / variance, persistence * persistence
    for a in range(size):
        step, row = gain[a] * precision, covariance[a]
        mean[a] = persistence * (mean[a] + step * error)
        for b in range(size):
            row[b] = decay * (row[b] - step * gain[b])
        covariance[a, a] += trackers.process_noise[f, a]


@exact_subroutine
def _step_shares(
    mixture: Mixture,
    trackers: Trackers,
    outputs: Floats,
    forecast: Floats,
    gate: Floats,
    y: float,
    scratch: Floats,
) -> float:
    """Take a step of online EM for the shares. Return what the old ones gained on this row.

    A row may follow an expert's line with the drift or without it. Otherwise a drift that was
    learnt in place of a change of shares would hide that change.
    """
    shares, k = trackers.shares, len(gate)
    if k == 1:
        return 0.0
    floor = shifts.OUTLIER_DENSITY / sqrt(forecast[VARIANCE, k])
    priors, likelihoods = scratch[:k], scratch[k:]
    normaliser = density = shifted_density = total = 0.0
    for h in range(k):
        likelihoods[h] = floor + shifts.normal_density(y - outputs[h], forecast[VARIANCE, h])
        if forecast[MEAN, h] != outputs[h]:
            likelihoods[h] += shifts.normal_density(y - forecast[MEAN, h], forecast[VARIANCE, h])
        priors[h] = gate[h] * shares[h] / exp(mixture.log_weights[h])
        normaliser += priors[h]
        density += gate[h] * likelihoods[h]
        shifted_density += priors[h] * likelihoods[h]
    for h in range(k):
        prior, surprise = priors[h] / normaliser, likelihoods[h] * normaliser / shifted_density - 1
        trackers.mean_gate[h] += SHARE_RATE * (prior - trackers.mean_gate[h])
        # Where the gate favours an expert, the step is shortened so that none passes zero.
        shares[h] = max(shares[h] + SHARE_RATE * min(prior, shares[h]) * surprise, MIN_SHARE)
        total += shares[h]
    for h in range(k):
        shares[h] /= total
    return log(shifted_density / normaliser / density)


@exact_subroutine
def _shift_shares(mixture: Mixture, trackers: Trackers, scales: Scales) -> None:
    """Give the mixture the recent shares, if they have enough evidence."""
    are_shifted = scales.follows_drift and trackers.levels[SHARE_EVIDENCE] > MIN_EVIDENCE
    for h in range(len(trackers.shares)):
        shift = log(trackers.shares[h]) - mixture.log_weights[h] if are_shifted else 0.0
        mixture.share_shifts[h] = shift


@exact_subroutine
def _correct(
    mixture: Mixture, trackers: Trackers, tilts: Tilts, scales: Scales, corrected: Floats
) -> None:
    """Express the latest line, and `_evaluate_drift`, as functions of the mixture's inputs."""
    k, width, coefficients = len(mixture.log_weights), trackers.line.shape[1], trackers.means[-1]
    for i in mixture.used_inputs:
        change = _dot(trackers.line[width], corrected[i, 4 * k + 2 :], width)
        corrected[i, k] = mixture.functions[i, k] + scales.to_unit_covariance * change
        if scales.line_is_expert:
            corrected[i, 0] = corrected[i, k]
    is_drifting = scales.follows_drift and trackers.levels[DRIFT_EVIDENCE] > MIN_EVIDENCE
    for h in range(k + 1):
        own, column = k if mixture.predicts_as_line else h, k + 1 + h
        stretch = coefficients[k + 2 + own] / scales.target_scale if is_drifting else 0.0
        for i in range(len(corrected)):
            corrected[i, column] = stretch * corrected[i, own]
        if not is_drifting:
            continue
        constant = coefficients[0] + coefficients[1 + own] - stretch * scales.target_centre
        for j in range(len(tilts.values)):
            slope = coefficients[2 * k + 3 + j] / tilts.scales[j]
            corrected[tilts.values[j], column] += slope
            corrected[tilts.indicators[j], column] += slope * tilts.defaults[j]
            constant -= slope * tilts.centres[j]
        corrected[0, column] += constant


@subroutine
def _dot(a: Floats, b: Floats, n: int) -> float:
    total = 0.0
    for j in range(n):
        total += a[j] * b[j]
    return total
