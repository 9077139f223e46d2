"""Test each row for a shift of the target's level, or of an expert's share.

Each series has two cumulative sums of log-likelihood ratios, one for a rise and one for a fall, as
in Page, "Continuous Inspection Schemes". They compare it with its own mean since the last alarm.
In a series that comes in clumps the threshold is multiplied by the overdispersion.
"""

from math import exp, log, pi, sqrt
from typing import NamedTuple

from streamspec.kernels.compiling import exact_subroutine
from streamspec.kernels.forecasts import MEAN, VARIANCE
from streamspec.types import Floats

LEVEL_STEP = 1.0
"""The level is tested against a shift of so many standard deviations."""
ODDS_RATIO = 4.0
"""A share is tested against this change of its odds."""
MAX_DEVIATIONS = 3.0
"""A residual counts as no more than this, so that it takes several rows to raise an alarm."""
SETTLING_ROWS, ROBUST_ROWS, REFERENCE_ROWS = 20, 100, 500
"""After an alarm, a usual mean takes so many rows to settle, to resist outliers, and to be full."""
NOISE_RATE, NOISE_MARGIN = 0.15, 1.5
"""The latest noise counts where it exceeds the usual by this factor, lest it pass for a shift."""
MIN_VARIANCE = 1e-3
"""A share of the mixture's variance. However exact the rows, a smaller shift is of no interest."""
CLUMP_ROWS, DISPERSION_ROWS = 32, 1000
"""Overdispersion is that of a moving mean of so many rows, measured over so many."""
OUTLIER_DENSITY = 0.004
"""Over the mixture's standard deviation. A row that no expert makes likelier fits none."""

STATISTIC, DISPERSION, LENGTH, N_COUNTED, OBSERVED, EXPECTED, N_SUM_FIELDS = range(7)
"""Of a cumulative sum. All but the first describe its run, which began when it last was zero."""
SERIES, DIRECTION, ROW = range(N_SUM_FIELDS, N_SUM_FIELDS + 3)
N_ALARM_FIELDS = N_SUM_FIELDS + 3
"""An alarm is a copy of its sum, and these."""
N_TESTED, N_SINCE_ALARM, RESIDUAL_VARIANCE, LATEST_VARIANCE, LAST_RESIDUAL = range(5)
RISE_MEAN, FALL_MEAN, N_TOTALS = range(5, 8)
"""The last two are the means of the level's likelihood ratios, which for Gaussian noise are 1."""


class ShiftTests(NamedTuple):
    """The tests of k + 1 series: the experts' responsibilities, and then the residual."""

    sums: Floats  # (k + 1, 2, N_SUM_FIELDS); for a rise and for a fall
    clumps: Floats  # (k + 1, 2); the moving mean of the standardised series, and the dispersion
    totals: Floats  # (N_TOTALS,)


@exact_subroutine
def update_references(
    references: Floats,
    n_rows: float,
    max_residual: float,
    forecast: Floats,
    gate: Floats,
    y: float,
    series: Floats,
) -> None:
    """Write a row's k + 1 series, and add it to their usual means, which have so many rows.

    The residual is that from the experts that the row follows, so a change of shares does not
    move it. `references` ends with the last residual. `forecast` has the long-run means, and the
    mixture's variance last.
    """
    k, level = len(gate), references[len(gate)]
    floor = OUTLIER_DENSITY / sqrt(forecast[VARIANCE, k])
    total = residual = 0.0
    for h in range(k):
        error = y - level - forecast[MEAN, h]
        series[h] = gate[h] * (normal_density(error, forecast[VARIANCE, h]) + floor)
        total += series[h]
    for h in range(k):
        series[h] /= total
        residual += series[h] * (y - level - forecast[MEAN, h])
    series[k] = residual
    rate = max(2 / (n_rows + 2), 1 / REFERENCE_ROWS)
    for h in range(k):
        references[h] += rate * (series[h] - references[h])
    # While it is young, the level goes as far as two rows in succession agree.
    if n_rows < ROBUST_ROWS and residual * references[k + 1] > 0:
        max_residual = max(max_residual, abs(references[k + 1]))
    references[k] += rate * min(max(residual, -max_residual), max_residual)
    references[k + 1] = residual


@exact_subroutine
def normal_density(error: float, variance: float) -> float:
    """Return a Gaussian's density at this distance from its mean."""
    return exp(-min(error * error / variance / 2, 700.0)) / sqrt(2 * pi * variance)


@exact_subroutine
def test_row(
    tests: ShiftTests,
    references: Floats,
    series: Floats,
    y: float,
    model_variance: float,
    threshold: float,
    alarm: Floats,
) -> bool:
    """Add a row to the sums, and say whether it raises an alarm, which is then written."""
    sums, clumps, totals = tests
    k = len(series) - 1
    totals[N_TESTED] += 1
    totals[N_SINCE_ALARM] += 1
    size_before = abs(totals[LAST_RESIDUAL])
    deviation = _measure_noise(totals, series[k], model_variance)
    is_outlier = abs(series[k]) > max(MAX_DEVIATIONS * deviation, 2 * size_before)
    strongest = 1.0
    for h in range(0 if k > 1 else k, k + 1):
        if h < k:
            observed, expected = series[h], min(max(references[h], 1e-3), 1 - 1e-3)
            score = (observed - expected) / sqrt(expected * (1 - expected))
        else:
            observed, expected = y, y - series[k]
            score = series[k] / deviation
        score = min(max(score, -MAX_DEVIATIONS), MAX_DEVIATIONS)
        for direction in range(2):
            run = sums[h, direction]
            if run[STATISTIC] <= 0:
                _start_run(run, clumps[h, 1])
            if h < k:
                excess = (1 / ODDS_RATIO if direction else ODDS_RATIO) - 1
                run[STATISTIC] += log((1 + excess * observed) / (1 + excess * expected))
            else:
                log_ratio = LEVEL_STEP * ((-score if direction else score) - LEVEL_STEP / 2)
                mean = totals[RISE_MEAN + direction]  # above 1 if the noise is skewed
                run[STATISTIC] += log_ratio - log(max(mean, 1.0))
                n_rows = min(totals[N_TESTED] + ROBUST_ROWS, REFERENCE_ROWS)
                totals[RISE_MEAN + direction] += (exp(log_ratio) - mean) / n_rows
            run[LENGTH] += 1
            if h < k or not is_outlier:  # one row must not decide what an event says, or show in it
                run[N_COUNTED] += 1
                run[OBSERVED] += observed
                run[EXPECTED] += expected
            # Of two experts, one's fall is the other's rise, and the rise is reported.
            strength = run[STATISTIC] / (threshold * run[DISPERSION]) - 1e-6 * direction
            if strength > strongest:
                strongest, alarm[SERIES], alarm[DIRECTION] = strength, h, direction
                for field in range(N_SUM_FIELDS):
                    alarm[field] = run[field]
        _measure_dispersion(clumps[h], score, totals[N_TESTED])
    if strongest == 1:
        return False
    # A run that began before the usual means had settled only restarts them.
    is_settled = totals[N_SINCE_ALARM] - alarm[LENGTH] >= SETTLING_ROWS and alarm[N_COUNTED] > 1
    totals[N_SINCE_ALARM] = 0
    for h in range(k + 1):
        sums[h, 0, STATISTIC] = sums[h, 1, STATISTIC] = clumps[h, 0] = 0
    return bool(is_settled)


@exact_subroutine
def _measure_noise(totals: Floats, residual: float, model_variance: float) -> float:
    """Return the residuals' standard deviation before this one, and then add it.

    The latest noise is measured on differences, which a shift of the level hardly moves.
    """
    usual = totals[RESIDUAL_VARIANCE] + MIN_VARIANCE * model_variance
    variance = max(usual, totals[LATEST_VARIANCE] / NOISE_MARGIN)
    limit = MAX_DEVIATIONS**2 * (variance if totals[N_TESTED] > 1 else model_variance)
    step = min(residual * residual, limit) - totals[RESIDUAL_VARIANCE]
    totals[RESIDUAL_VARIANCE] += step / min(totals[N_TESTED], REFERENCE_ROWS)
    square = min((residual - totals[LAST_RESIDUAL]) ** 2 / 2, limit)
    totals[LATEST_VARIANCE] += NOISE_RATE * (square - totals[LATEST_VARIANCE])
    totals[LAST_RESIDUAL] = residual
    return sqrt(variance)


@exact_subroutine
def _start_run(run: Floats, dispersion: float) -> None:
    """Fix the dispersion for the run, since a shift would itself raise it."""
    run[STATISTIC] = run[LENGTH] = run[N_COUNTED] = run[OBSERVED] = run[EXPECTED] = 0
    run[DISPERSION] = max(dispersion - 0.5, 1.0)  # by chance its estimate is off by that much


@exact_subroutine
def _measure_dispersion(clump: Floats, score: float, n_rows: float) -> None:
    clump[0] += (score - clump[0]) / CLUMP_ROWS
    ratio = min(clump[0] ** 2 * (2 * CLUMP_ROWS - 1), MAX_DEVIATIONS**2 * max(clump[1], 1.0))
    clump[1] += (ratio - clump[1]) / min(n_rows + CLUMP_ROWS, DISPERSION_ROWS)
