"""Polish a spectral estimate on the reservoir."""

from dataclasses import replace

import numpy as np

from streamspec.models.topics.corpus import Corpus
from streamspec.models.topics.topics import Topics
from streamspec.solvers import em
from streamspec.solvers.device import Device, to_host
from streamspec.solvers.inference import Documents, Prior
from streamspec.solvers.solution import Solution

BATCHES = 8
SMALLEST_BATCH = 256
TRUST = 3.0
"""Pseudo-counts for the start, on words of which the sample holds only some occurrences."""


def polished(
    start: Topics,
    corpus: Corpus,
    passes: int,
    concentration: float | None,
    device: Device,
    rng: np.random.Generator,
) -> Solution[Topics]:
    """The sample decides how words split among topics; their counts are the whole stream's."""
    rows, weights, totals = corpus.sample.rows, corpus.sample.unbiased_weights, corpus.totals
    if not rows.nnz:
        return Solution(start, "deficient", 0.0)
    unit = np.quantile(weights, 0.9)  # EM's pseudo-counts are relative to the sample's own size
    weights = weights / unit
    sampled = weights @ rows
    blurred = start.shapes + np.float32(1e-9)
    split = em.rescale_rows(blurred * np.float32(start.weights), np.ones(len(totals), np.float32))

    n_batches = int(np.clip(len(weights) // SMALLEST_BATCH, 1, BATCHES))
    parts = np.array_split(rng.permutation(len(weights)), n_batches)
    batches = [Documents.of(rows[part], weights[part], device) for part in map(np.sort, parts)]
    counts = device.put(split * np.float32(sampled)[:, None])
    prior = Prior(device.put(start.alpha), start.single)
    fit = em.polish(em.Fit(counts, prior), batches, passes, concentration)

    unseen = np.clip(totals - sampled, 1e-6, TRUST).astype(np.float32)
    counts = to_host(fit.value.counts) + unseen[:, None] * split
    topics = Topics.of(counts, Prior(to_host(fit.value.prior.alpha), start.single))
    return replace(fit, value=topics.matching(totals))
