"""Polish a spectral estimate on the reservoir."""

from dataclasses import replace

import numpy as np

from streamspec.models.topics.corpus import Corpus
from streamspec.models.topics.topics import Topics
from streamspec.solvers import em
from streamspec.solvers.device import Device, to_host
from streamspec.solvers.inference import Documents, Prior
from streamspec.solvers.solution import Solution
from streamspec.types import float32

PASSES, PROVISIONAL_PASSES = 4, 1
BATCHES, SMALLEST_BATCH = 8, 256
PRIOR_SHARE = 0.07
"""Unless the user fixes it, the prior weighs at least this share of an average document."""
TRUST = 3.0
"""Pseudo-counts for the start, on words of which the sample holds only some occurrences."""


def with_prior(start: Topics, corpus: Corpus, concentration: float, fixed: bool) -> Topics:
    """The start with its prior scaled for EM, given the α0 that the moments or the user chose."""
    if not fixed:
        mean_length = corpus.totals.sum() / corpus.documents
        concentration = max(concentration, PRIOR_SHARE * mean_length)
    total = 1.0 if start.single else concentration
    return replace(start, alpha=start.alpha * float32(total / start.alpha.sum()))


def polished(
    start: Topics, corpus: Corpus, provisional: bool, device: Device, rng: np.random.Generator
) -> Solution[Topics]:
    """The sample decides how words split among topics; their counts are the whole stream's."""
    rows, weights, totals = corpus.sample.rows, corpus.sample.unbiased_weights, corpus.totals
    if not rows.nnz:
        return Solution(start, "deficient", 0.0)
    # EM's pseudo-counts are measured against the sample's own size.
    weights = float32(weights / np.quantile(weights, 0.9))
    sampled = weights @ rows
    joint = (start.shapes + np.float32(1e-9)) * float32(start.weights)
    split = em.rescale_rows(joint, np.ones_like(sampled))

    n_batches = int(np.clip(len(weights) // SMALLEST_BATCH, 1, BATCHES))
    parts = map(np.sort, np.array_split(rng.permutation(len(weights)), n_batches))
    batches = [Documents.of(rows[part], weights[part], device) for part in parts]
    first = em.Fit(
        device.put(split * sampled[:, None]), Prior(device.put(start.alpha), start.single)
    )
    fit = em.polish(first, batches, PROVISIONAL_PASSES if provisional else PASSES)

    unseen = np.clip(totals - sampled, 1e-6, TRUST).astype(np.float32)
    counts = to_host(fit.value.counts) + unseen[:, None] * split
    topics = Topics.of(counts, Prior(to_host(fit.value.prior.alpha), start.single))
    return Solution(topics.matching(totals), fit.status, fit.residual)
