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
    encoder, n_rows, shares = sketch.encoder, float(experts.effective_size), experts.shares
    has_value, is_dummy = encoder.has_value[:-1], find_dummies(encoder)
    moments = _gather_moments(experts, sketch)
    is_fixed, is_complete = np.zeros((2, len(experts), len(columns)), bool)
    presence = np.zeros(is_fixed.shape)
    kernels.find_fixed_presence(
        moments, shares, n_rows, columns, is_dummy, is_fixed, is_complete, presence
    )
    is_fixed |= ~(has_value | is_dummy)

    centres, scales = encoder.centres[:-1], encoder.scales[:-1]
    ends = np.where(has_value, [encoder.minimum[:-1], encoder.maximum[:-1]] - centres, 0) / scales
    slopes = experts.params.lines.take(encoder.value_positions[:-1], axis=1)
    slopes /= np.sqrt(experts.params.noise)[:, None]
    means, variances = np.zeros((2, *is_fixed.shape))
    suspects = np.full(is_fixed.shape, np.inf)
    sample = np.ascontiguousarray(sketch.sample.rows, float)
    numbers = kernels.Numbers(centres, scales * has_value, slopes, sample, sample.view(np.int64))
    results = is_fixed, means, variances, suspects
    kernels.find_fixed_numbers(moments, shares, n_rows, numbers, 1.0 * MIN_SHARED_SUPPORT, *results)
    for h, j in _confirm_suspects(experts, sketch, suspects):
        is_fixed[h, j], means[h, j] = True, (suspects[h, j] - centres[j]) / scales[j]
    free_scales = scales * (has_value & ~is_fixed)
    # The reach is rounded up to a power of 2, since it is that of one row.
    _, powers = np.frexp(np.maximum(ends[1] - means, means - ends[0]) * scales)
    profile = FeatureProfile(
        presence=presence,
        means=(centres + scales * means) * has_value,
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
    counts, presence = experts.counts[:, None], moments.presence[kernels.ALL]
    if_present = -np.minimum(counts * presence, MAX_WITHDRAWAL) * is_lacking
    is_dummy = find_dummies(encoder)
    changes[:, 1 : 1 + n] = if_present * is_dummy
    changes[:, 1 + n :] = -if_present * ~is_dummy
    for h, j in np.argwhere(is_constant).tolist():
        # A linear gate can leave out the other values only if they are all on one side.
        value, scale = profile.means[h, j], encoder.scales[j]
        if min(value - encoder.minimum[j], encoder.maximum[j] - value) < 1e-9 * scale:
            usual = (value - encoder.centres[j]) / scale
            offset = moments.sums[kernels.ALL, h, j] - usual * presence[h, j]
            if abs(offset) < 1e-12:  # the other values have decayed
                continue
            distance = kernels.scatter(moments, kernels.ALL, h, j, usual) / offset
            slope = -min(counts[h, 0] * offset / distance, MAX_WITHDRAWAL) / (distance * scale)
            changes[h, [1 + j, 1 + n + j]] = slope, slope * value
    changes[:, 0] = -changes[:, 1 + n :].sum(axis=1)
    return changes


def _confirm_suspects(
    experts: OnlineMixture, sketch: RegressionSketch, suspects: Floats
) -> Iterator[tuple[int, int]]:
    """Yield the experts and numbers for which the sample has next to no rows with other values."""
    if np.isinf(suspects).all():  # as it nearly always is
        return
    rows, weights = sketch.sample.rows, sketch.sample.unbiased_weights
    posterior = e_step(experts.params, sketch.encode(rows, weights))
    for h, j in np.argwhere(np.isfinite(suspects)).tolist():
        others = weights * (np.abs(rows[:, j] - suspects[h, j]) > 0) / weights.sum()
        share = float(experts.shares[h])
        own = posterior.responsibilities[h] @ others / (share + 1e-300)
        gated = (posterior.gate_probabilities[h] * others).sum() * experts.beats_line
        if kernels.is_absent(own, gated, others.sum(), share, experts.effective_size):
            yield h, j


def _gather_moments(experts: OnlineMixture, sketch: RegressionSketch) -> kernels.Moments:
    encoder = sketch.encoder
    grams = np.empty((3, *experts.curvature.shape))
    grams[kernels.OWN] = experts.grams[:, :-1, :-1] / (experts.grams[:, :1, :1] + 1e-300)
    grams[kernels.ALL] = sketch.gram.means[:-1, :-1]
    if not experts.beats_line:  # the gate has no part in the mean
        grams[kernels.GATE] = 0
    elif experts.params.is_gated:
        grams[kernels.GATE] = experts.curvature  # by p (1 - p), which is about p where p is small
    else:
        grams[kernels.GATE] = experts.shares[:, None, None] * grams[kernels.ALL]
    firsts, seconds = grams[:, :, 0], grams.diagonal(axis1=2, axis2=3)
    indicators, values = encoder.indicator_positions[:-1], encoder.value_positions[:-1]
    missing = firsts.take(indicators, axis=2) * encoder.has_missing[:-1]
    return kernels.Moments(
        totals=firsts[:, :, 0].copy(),
        presence=np.maximum(firsts[:, :, :1] - missing, 0),
        sums=firsts.take(values, axis=2),
        squares=seconds.take(values, axis=2),
    )
