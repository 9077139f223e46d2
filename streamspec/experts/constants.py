"""Profile each expert's rows, and find the features that do not vary in them.

EM gives such a feature a coefficient all the same, from its prior or from a stray row. The snapshot
folds it into the intercept. That changes the expert's line only on rows unlike its own, so it is
done only where the expert has little say in those, and the gate then gives it less still. Until a
new category has had enough rows to show that, the coefficient that it borrows from the common line
stays.
"""

from collections.abc import Iterator

import numpy as np

from streamspec.core.tokens import MIN_SHARED_SUPPORT
from streamspec.experts.online import OnlineMixture
from streamspec.experts.profile import FeatureProfile
from streamspec.experts.sketch import RegressionSketch
from streamspec.kernels import constants as kernels
from streamspec.sketches.encoding import RowEncoder
from streamspec.solvers.mixture_regression import e_step
from streamspec.types import Floats, Integers, Mask

MAX_WITHDRAWAL = 5.0
"""The most that an expert's logit is lowered on a kind of row that it lacks."""


def find_dummies(encoder: RowEncoder) -> Mask:
    """Say of each feature whether it is 1 or missing, as a category is."""
    is_dummy: Mask = ((encoder.minimum == 1) & ~encoder.has_value & encoder.has_missing)[:-1]
    return is_dummy


def find_constants(
    experts: OnlineMixture, sketch: RegressionSketch, columns: Integers
) -> tuple[FeatureProfile, Integers, Floats]:
    """Measure the features in each expert's rows, given the number of each feature's column.

    Return the profile, the columns that its `fold` takes, and the (k, 1 + 2n) change to the gate.
    """
    encoder, shape = sketch.encoder, (len(experts), len(columns))
    has_value, is_dummy = encoder.has_value[:-1], find_dummies(encoder)
    moments = _gather_moments(experts, sketch)
    is_fixed, is_complete, is_proved = np.zeros((3, *shape), bool)
    presence, means, variances = np.zeros((3, *shape))
    kernels.find_fixed_presence(moments, columns, is_dummy, is_fixed, is_complete, presence)
    is_fixed |= ~(has_value | is_dummy)

    centres, scales = encoder.centres[:-1], encoder.scales[:-1]
    sample, constants = np.ascontiguousarray(sketch.sample.rows, float), np.full(shape, np.inf)
    numbers = kernels.Numbers(centres, scales * has_value, sample, sample.view(np.int64))
    results = means, variances, constants, is_proved
    kernels.measure_numbers(moments, numbers, float(MIN_SHARED_SUPPORT), *results)
    means = (centres + scales * means) * has_value
    for h, j in _confirm_constants(experts, sketch, moments, constants, is_proved):
        is_fixed[h, j], means[h, j] = True, constants[h, j]

    low, high = np.where(has_value, [encoder.minimum[:-1], encoder.maximum[:-1]], 0)
    free_scales = scales * (has_value & ~is_fixed)
    # The reach is rounded up to a power of 2, since it is that of one row.
    _, powers = np.frexp(np.maximum(high - means, means - low))
    profile = FeatureProfile(
        presence=presence,
        means=means,
        deviations=np.sqrt(variances) * free_scales,
        reaches=np.ldexp(np.sign(free_scales), powers),
        is_fixed=is_fixed,
    )
    withdrawals = _withdraw(experts, encoder, profile, moments)
    return profile, np.where(is_complete & is_dummy, columns, -1), withdrawals


def _withdraw(
    experts: OnlineMixture, encoder: RowEncoder, profile: FeatureProfile, moments: kernels.Moments
) -> Floats:
    """Return linear functions that lower the logits on the rows that each expert lacks.

    Had it its usual share of them, it would have none with a log probability of minus their
    expected number. That is the change, so a rare kind of row makes next to none.
    """
    k, n = profile.is_fixed.shape
    changes = np.zeros((k, 1 + 2 * n))
    is_lacking, has_value = profile.presence == 0, encoder.has_value[:-1]
    is_constant = profile.is_fixed & has_value & ~is_lacking
    if not (experts.params.is_gated and (is_lacking.any() or is_constant.any())):
        return changes
    counts, presence = experts.counts[:, None], moments.presence[k]
    if_present = -np.minimum(counts * presence, MAX_WITHDRAWAL) * is_lacking
    is_dummy = find_dummies(encoder)
    changes[:, 1 : 1 + n] = if_present * is_dummy
    changes[:, 1 + n :] = -if_present * ~is_dummy
    for h, j in np.argwhere(is_constant).tolist():
        # A linear gate can leave out the other values only if they are all on one side.
        value, scale = profile.means[h, j], encoder.scales[j]
        if value in (encoder.minimum[j], encoder.maximum[j]):
            usual = (value - encoder.centres[j]) / scale
            offset = moments.sums[k, j] - usual * presence[j]
            if abs(offset) < 1e-12:  # the other values have decayed
                continue
            distance = kernels.scatter(moments, k, j, usual) / offset
            slope = -min(counts[h, 0] * offset / distance, MAX_WITHDRAWAL) / (distance * scale)
            changes[h, [1 + j, 1 + n + j]] = slope, slope * value
    changes[:, 0] = -changes[:, 1 + n :].sum(axis=1)
    return changes


def _confirm_constants(
    experts: OnlineMixture,
    sketch: RegressionSketch,
    moments: kernels.Moments,
    constants: Floats,
    is_proved: Mask,
) -> Iterator[tuple[int, int]]:
    """Yield the experts and numbers that stay at their constants. In doubt, count the sample."""
    encoder, rows, posterior = sketch.encoder, sketch.sample.rows, None
    for h, j in zip(*np.nonzero(constants < np.inf), strict=True):
        # A linear gate may be unable to keep an expert from the values on both sides of its own.
        is_inside = encoder.minimum[j] < constants[h, j] < encoder.maximum[j]
        if is_proved[h, j] and not (is_inside and experts.beats_line):
            yield h, j
            continue
        weights = sketch.sample.unbiased_weights
        posterior = posterior or e_step(experts.params, sketch.encode(rows, weights))
        others = weights * (np.abs(rows[:, j] - constants[h, j]) > 0) / weights.sum()
        own = posterior.responsibilities[h] @ others / experts.shares[h]
        gated = (posterior.gate_probabilities[h] * others).sum() * experts.beats_line
        if kernels.is_absent(moments, h, own, others.sum(), gated):
            yield h, j


def _gather_moments(experts: OnlineMixture, sketch: RegressionSketch) -> kernels.Moments:
    encoder, grams = sketch.encoder, np.concatenate([experts.grams, sketch.gram.sums[None]])
    totals = grams[:, 0, :1] + 1e-300
    firsts, seconds = grams[:, 0] / totals, grams.diagonal(axis1=1, axis2=2) / totals
    indicators, values = encoder.indicator_positions[:-1], encoder.value_positions[:-1]
    missing = firsts.take(indicators, axis=1) * encoder.has_missing[:-1]
    return kernels.Moments(
        presence=np.maximum(1 - missing, 0),
        sums=firsts.take(values, axis=1),
        squares=seconds.take(values, axis=1),
        shares=experts.shares.copy(),
        # Without a gate an expert has its share in every prediction, unless the line makes them.
        floors=experts.shares * (experts.beats_line and not experts.params.is_gated),
        n_rows=float(experts.effective_size),
    )
