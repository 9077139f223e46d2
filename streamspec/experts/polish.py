"""The steps of a refresh that use the sample of rows: polishing, model selection and validation.

Once the stream has outgrown the sample, a part of the sample is a validation set, which no fit
sees. Until then every row is needed for the fit, and no proposal is rejected.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from streamspec.core.algorithm import Context
from streamspec.core.tracking import RECENT_WEIGHTS, trend
from streamspec.experts.em import (
    SQUARED_ERROR_WEIGHT,
    SampleEM,
    SampleFit,
    emphasise_spike,
    find_spikes,
    squared_errors,
)
from streamspec.experts.online import LastSearch, OnlineMixture
from streamspec.experts.search import LIGHT, THOROUGH, MixtureSearch
from streamspec.experts.sketch import RegressionSketch
from streamspec.experts.spectral import NO_ESTIMATES, MomentEstimates
from streamspec.solvers.mixture_regression import ExpertParams, WeightedPoints, e_step
from streamspec.types import Floats, Mask

VALIDATION_EVERY = 8
"""One sampled row in so many is in the validation set."""
HOLD_OUT_EVERY = 7
"""One sampled row in so many is held out to compare numbers of experts."""
MIN_GAIN_OVER_LINE = 0.02
"""Nats a row by which a doubtful model must beat the least-squares line."""
SEARCH_GROWTH = 3.9
"""A search is due when the stream weighs so many times as much as the rows of the last one."""
SURPRISE_STANDARD_ERRORS = 3.0
"""It is also due when the experts fit the sample so much worse than they did then."""
MIN_LIGHT_ROWS, LIGHT_ROWS_PER_COEFFICIENT = 1000, 20
"""The size of the subsample on which a provisional refresh searches."""
MIN_MOMENT_ROWS_PER_COEFFICIENT = 5
LIGHT_TOLERANCE, THOROUGH_TOLERANCE = 2e-3, 1e-4
"""EM may stop when a step gains fewer nats a row."""


def polish_estimates(
    sketch: RegressionSketch,
    estimate: Callable[[], MomentEstimates],
    current: OnlineMixture | None,
    k: int,
    has_half_life: bool,
    context: Context,
    rng: np.random.Generator,
) -> OnlineMixture | None:
    """Refine the current experts by EM, and search for better ones if there is a reason to.

    The current experts stay, with all that they learnt online, unless others fit the sample better
    than overfitting could explain. The result is None if the least-squares line is enough. Only a
    search calls `estimate`, for the moments' estimate.
    """
    effort = LIGHT if context.is_provisional else THOROUGH
    em = _em_on_training_set(sketch, LIGHT_TOLERANCE if effort is LIGHT else THOROUGH_TOLERANCE)
    search = MixtureSearch(em, k, effort, rng)
    active = current.take(np.flatnonzero(current.counts >= 1)) if current else None
    known = [em.fit_missing_noise(em.evaluate(active.params, active.dof))] if active else []

    # Under a half-life the sample is new at each refresh, and one regime may be replacing another.
    if active and not (
        has_half_life or _has_reason_to_search(active, known[0], search, sketch, context)
    ):
        best, last = search.refine(known), active.last_search
    else:
        if has_half_life and current and len(current) == k:
            em, survivors = _exclude_ending_regime(sketch, search, current)
            search, known = replace(search, em=em), [*map(em.adopt, known), *survivors]
        is_worthwhile = effort is THOROUGH or _suits_moments(search, active)
        estimates = estimate() if is_worthwhile else NO_ESTIMATES
        best, last = _search(search, estimates, known), None

    if active and _keeps_incumbent(sketch, em, active, known[0], best):
        best, mixture = known[0], active.recalibrate(known[0], em)
    else:
        # The sample stands for the whole stream, but is no better evidence than its own rows.
        weight = sketch.gram.weight * min(em.n / sketch.gram.effective_size, 1) ** 0.5
        mixture = OnlineMixture.from_fit(best, em, weight)
    last = last or LastSearch(sketch.gram.weight, k, best.log_likelihood / em.n)
    return _compare_with_line(replace(mixture, last_search=last), best, em)


def select_estimate(sketch: RegressionSketch, estimates: MomentEstimates) -> OnlineMixture | None:
    """Pick the moment estimate that scores best on the sample, without moving its lines.

    The sample also gives the noise, the experts' shares and the standard errors. The result is
    None if the least-squares line scores best.
    """
    em = _em_on_training_set(sketch)
    single = em.evaluate(em.single_expert)
    fits = [single, *map(em.fit_noise, estimates.from_slopes)]
    for fit in map(em.fit_noise, estimates.from_guessed_noise):
        fits.append(fit._replace(score=fit.score - MIN_GAIN_OVER_LINE * em.n))
    best = max(fits, key=lambda fit: fit.score)
    if best is single:
        return None
    mixture = OnlineMixture.from_fit(best, em, sketch.gram.weight)
    # The lines are wrong by at least as much as a step of EM would move them.
    before, after = best.posterior, em.step(best).posterior
    squared_moves = (before.residuals - after.residuals) ** 2 / before.variances
    excess = (squared_moves * before.responsibilities) @ em.data.weights / best.dof
    return replace(mixture, inflation=mixture.inflation + excess)


def compare_on_validation_set(
    sketch: RegressionSketch, new: ExpertParams, old: ExpertParams
) -> tuple[Floats, Floats]:
    """Return each validation row's gain in the score that the search maximises, and its weight.

    Only recent rows have any weight, since the others may follow a regime that has ended.
    """
    is_validation = _is_validation(sketch)
    data = _encode_sample(sketch, is_validation)
    of_new, of_old = e_step(new, data), e_step(old, data)
    errors = np.array([squared_errors(each, data, sketch.line)[1] for each in (of_new, of_old)])
    mse = errors.mean(axis=0) @ data.weights / (data.weights.sum() + 1e-300) + 1e-300
    error_gains = SQUARED_ERROR_WEIGHT * (errors[1] - errors[0]) / mse / 2
    weights = sketch.sample.weights
    is_recent = weights[is_validation] > RECENT_WEIGHTS[0] * weights.max(initial=0)
    emphasis = emphasise_spike(data.targets, _find_spikes(sketch))
    gains = (of_new.log_densities - of_old.log_densities) * emphasis + error_gains
    return gains, data.weights * is_recent


def hold_out(sketch: RegressionSketch) -> tuple[RegressionSketch, WeightedPoints]:
    """Take some rows out of the sample, and return the sketch without them, and those rows."""
    sample = sketch.sample
    is_held = np.arange(len(sample.rows)) % HOLD_OUT_EVERY == 0
    held_out = sketch.encode(sample.rows[is_held], sample.unbiased_weights[is_held])
    return replace(sketch, sample=sample.where(~is_held)), held_out


def mean_log_density(params: ExpertParams, data: WeightedPoints) -> float:
    """Return a mixture's log-likelihood for each row, on average."""
    return float(np.average(e_step(params, data).log_densities, weights=data.weights))


def _has_outgrown_sample(sketch: RegressionSketch) -> bool:
    """Say whether the stream's effective size is clearly above the sample's."""
    weights = sketch.sample.unbiased_weights
    return bool(sketch.gram.effective_size * (weights @ weights) > 1.2 * weights.sum() ** 2)


def _is_validation(sketch: RegressionSketch) -> Mask:
    is_chosen = np.arange(len(sketch.sample.rows)) % VALIDATION_EVERY == 0
    is_validation: Mask = is_chosen & _has_outgrown_sample(sketch)
    return is_validation


def _encode_sample(sketch: RegressionSketch, chosen: Mask) -> WeightedPoints:
    """Encode some sampled rows, with weights that add up to their effective size."""
    weights = sketch.sample.unbiased_weights[chosen]
    weights = weights / weights.max(initial=1e-300)
    scale = weights.sum() / (weights @ weights + 1e-300)
    return sketch.encode(sketch.sample.rows[chosen], weights * scale)


def _em_on_training_set(sketch: RegressionSketch, tolerance: float = 0.0) -> SampleEM:
    data = _encode_sample(sketch, ~_is_validation(sketch))
    return SampleEM(data, sketch.line, _find_spikes(sketch), tolerance)


def _find_spikes(sketch: RegressionSketch) -> Floats:
    """Return the spikes of the whole sample's targets, encoded."""
    encoder = sketch.encoder
    spikes: Floats = (
        find_spikes(sketch.sample.rows[:, -1]) - encoder.centres[-1]
    ) / encoder.scales[-1]
    return spikes


def _lacks_inputs(mixture: OnlineMixture, em: SampleEM) -> bool:
    """Say whether inputs vary in the sample that were constant in all the mixture's rows."""
    sums = mixture.grams.sum(axis=0)
    is_constant = np.diag(sums) * sums[0, 0] - sums[0] ** 2 < 1e-12 * sums[0, 0] ** 2
    return bool(np.ptp(em.data.points[is_constant], axis=1).any())


def _has_reason_to_search(
    mixture: OnlineMixture,
    incumbent: SampleFit,
    search: MixtureSearch,
    sketch: RegressionSketch,
    context: Context,
) -> bool:
    """Say whether a search might find what the last one could not."""
    em, last = search.em, mixture.last_search
    if last is None or last.k != search.k or _lacks_inputs(mixture, em):
        return True
    if context.replaces_provisional and not context.is_provisional:
        return True
    if sketch.gram.weight > SEARCH_GROWTH * last.weight:
        return True
    mean = incumbent.log_likelihood / em.n
    deviations = (incumbent.posterior.log_densities - mean) * em.data.weights / em.n
    standard_error = float(np.linalg.norm(deviations))
    return mean < last.log_density - SURPRISE_STANDARD_ERRORS * standard_error


def _suits_moments(search: MixtureSearch, current: OnlineMixture | None) -> bool:
    """Say whether there are enough rows for the moments, and no proven gate, which they ignore."""
    has_gate = current and current.params.is_gated and current.beats_line
    n_coefficients = search.k * search.em.line.dof
    return not has_gate and search.em.n >= MIN_MOMENT_ROWS_PER_COEFFICIENT * n_coefficients


def _search(search: MixtureSearch, estimates: MomentEstimates, known: list[SampleFit]) -> SampleFit:
    """Search from the known fits, from one line and from the moments' estimate.

    A light search runs on a subsample. Its result then meets the known fits on the whole sample,
    which also shows regimes that are too small for the subsample.
    """
    em = whole = search.em
    if search.effort is LIGHT:
        n_coefficients = search.k * whole.line.dof
        em = whole.thin(max(MIN_LIGHT_ROWS, int(LIGHT_ROWS_PER_COEFFICIENT * n_coefficients)))
    part = search if em is whole else replace(search, em=em)
    spectral = _spectral_start(em, estimates)
    # With many features, such a start trails the others for a long time before it wins.
    spectral = [em.run([fit]) for fit in spectral] if search.effort is THOROUGH else spectral[:1]
    starts = [em.evaluate(em.single_expert), *spectral]
    starts += [em.run([em.adopt(fit)]) for fit in known]
    best = part.run(starts)
    if em is whole:
        return best
    best = search.refine([whole.adopt(best), *known])
    with_group = list(search.add_marked_group(best))
    return search.refine([best, *with_group]) if with_group else best


def _keeps_incumbent(
    sketch: RegressionSketch,
    em: SampleEM,
    mixture: OnlineMixture,
    incumbent: SampleFit,
    best: SampleFit,
) -> bool:
    """Say whether the incumbent rests on more rows than the sample has, and fits it well enough."""
    if not _has_outgrown_sample(sketch) or _lacks_inputs(mixture, em):
        return False
    margin = _overfitting_margin(incumbent, em.n / mixture.effective_size)
    return best.score < incumbent.score + margin


def _spectral_start(em: SampleEM, estimates: MomentEstimates) -> list[SampleFit]:
    """Return the estimate of each kind that has the most lines, as starts for EM.

    Smaller estimates score better before EM, but the search can drop a spare expert far more easily
    than it can find a missing one. The weights start equal, since a line whose weight the moments
    underestimate would never gain rows.
    """
    largest = next(estimates.from_slopes, None), next(estimates.from_guessed_noise, None)
    return [em.fit_noise(each.with_weights(np.ones(len(each)))) for each in largest if each]


def _overfitting_margin(incumbent: SampleFit, sample_share: float) -> float:
    """Return the nats that refitting to the sample might gain by chance.

    That gain is half a chi-squared variable, and this is three deviations above its mean. It grows
    by up to a factor of two if the incumbent itself rests on few rows.
    """
    mean = (incumbent.dof + 2).sum() * (2 if incumbent.is_gated else 1) / 2
    return float((mean + 3 * mean**0.5) * (1 + min(sample_share, 1)))


def _exclude_ending_regime(
    sketch: RegressionSketch, search: MixtureSearch, current: OnlineMixture
) -> tuple[SampleEM, list[SampleFit]]:
    """Leave out the rows of a regime that is ending, and return a start from the other regimes.

    While one regime gives way to another, the sample holds one more than there are experts, and a
    line would settle between the two. If that is not so, nothing is left out.
    """
    em, k = search.em, len(current)
    larger = replace(search, k=k + 1, effort=LIGHT).run([em.evaluate(current.params, current.dof)])
    responsibilities = larger.posterior.responsibilities
    decayed_weights = sketch.sample.weights[~_is_validation(sketch)]
    trends = np.array([trend(each, decayed_weights) for each in responsibilities])
    if larger.k <= k or trends.min() >= 1:
        return em, []
    ending = int(trends.argmin())
    weights = em.data.weights * (1 - responsibilities[ending])
    em = replace(em, data=em.data._replace(weights=weights))
    others = np.delete(responsibilities, ending, axis=0)
    others /= others.sum(axis=0) + 1e-200
    return em, [em.fit_to_responsibilities(others, larger.params, larger.is_gated and k > 1)]


def _compare_with_line(
    mixture: OnlineMixture, fit: SampleFit, em: SampleEM
) -> OnlineMixture | None:
    """Drop a single expert that has too few rows, or make it a fallback if the line is as good.

    It beats the line only if there are outliers, or if rows with missing values are noisier.
    """
    if len(mixture) > 1:
        return mixture
    data, line = em.data, em.line
    if fit.counts[0] < 2 * len(data.points) + 10:  # it could fit the noise
        return None
    squares = (line.residual_row @ data.points) ** 2
    of_line = -(squares + np.log(2 * np.pi * line.noise_variance)) / 2
    gain = (fit.posterior.log_densities - of_line) @ data.weights - fit.dof[0]
    return replace(mixture, is_fallback=bool(gain < MIN_GAIN_OVER_LINE * em.n + 5))
