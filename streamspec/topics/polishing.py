"""Polish a spectral estimate on the reservoir."""

from dataclasses import replace

import numpy as np

from streamspec.sketches.counts import column_sums
from streamspec.solvers import em
from streamspec.solvers.device import Device, to_host
from streamspec.solvers.inference import Documents, EStep, Prior, expect
from streamspec.solvers.solution import Solution
from streamspec.topics import mixing
from streamspec.topics.state import Memory
from streamspec.topics.topics import Topics
from streamspec.types import float32

PASSES, PROVISIONAL_PASSES = 3, 1
BATCHES, SMALLEST_BATCH = 8, 256
PRIOR_SHARE = 0.05
"""Where the topics do not explain everything, the prior weighs this share of a mean document."""
TRUST = 3.0
"""Pseudo-counts for the start, on words of which the sample holds only some occurrences."""


def polished(
    start: Topics,
    corpus: Memory,
    concentration: float | None,
    provisional: bool,
    device: Device,
    rng: np.random.Generator,
    e_step: EStep = expect,
) -> Solution[Topics]:
    """The sample decides how words split among topics; their counts are the whole stream's.

    With a `concentration` the prior is that α0, shared as the topics' weights are. Without one
    it is heavier, and EM shares it out.
    """
    rows, weights, totals = corpus.sample.rows, corpus.sample.unbiased_weights, corpus.totals
    if not rows.nnz:
        return Solution(start, "deficient", 0.0)
    # EM's pseudo-counts are measured against the sample's own size.
    weights = float32(weights / np.quantile(weights, 0.9))
    sampled = float32(column_sums(weights, rows))
    unseen = np.clip(totals - sampled, 1e-6, TRUST)
    shapes, shares, in_sample, unseen = (
        device.put(float32(part)) for part in (start.shapes, start.weights, sampled, unseen)
    )
    split = em.rescale_rows((shapes + 1e-9) * shares, device.namespace.ones_like(in_sample))

    n_batches = int(np.clip(len(weights) // SMALLEST_BATCH, 1, BATCHES))
    parts = map(np.sort, np.array_split(rng.permutation(len(weights)), n_batches))
    batches = [Documents.of(rows[part], weights[part], device) for part in parts]
    if concentration is None:
        alpha = start.alpha * (PRIOR_SHARE * sampled.sum() / weights.sum() / start.alpha.sum())
    else:
        alpha = start.weights * max(concentration, mixing.LEAST_CONCENTRATION)
    prior = Prior(device.put(float32(alpha)), start.single)
    first = em.Fit(split * in_sample[:, None], prior)
    passes = PROVISIONAL_PASSES if provisional else PASSES
    fit = em.polish(first, batches, passes, concentration is None, e_step)

    stream = device.put(float32(totals / totals.sum()))  # shares, since faded counts underflow
    joint = em.rescale_rows(fit.value.counts + unseen[:, None] * split, stream)
    topics = Topics.of(to_host(joint), Prior(to_host(fit.value.prior.alpha), start.single))
    return Solution(replace(topics, mass=topics.mass * totals.sum()), fit.status, fit.residual)


def lightly_polished(
    bare: Topics, corpus: Memory, device: Device, rng: np.random.Generator
) -> Solution[Topics]:
    """For topics that the moments fit, but not EM's Dirichlet law, which would bias them.

    They move towards one pass of EM halfway at most, and no further than their own sampling
    error could explain.
    """
    pairs = corpus.pairs
    fit = polished(bare, corpus, mixing.concentration(pairs, bare.shapes), True, device, rng)
    scale = (pairs.totals > 0) * (pairs.spread.max() / pairs.spread)
    before, after = (topics.shapes * scale[:, None] for topics in (bare, fit.value))
    step = pairs.errors(before).sum() / (np.sum((after - before) ** 2) + 1e-300)
    return replace(fit, value=bare.towards(fit.value, min(0.5, step)))
