"""A start for EM on a small sample of real text: clusters of its documents.

With few documents the spectral estimate is rough, and EM stays close to wherever it starts.
Spherical k-means on tf-idf weights gets much further from the same estimate.
"""

import numpy as np

from streamspec.sketches.counts import row_sums, with_values
from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.reservoir import Reservoir
from streamspec.solvers.inference import Prior
from streamspec.solvers.spherical import cluster
from streamspec.topics.topics import STARTING_ALPHA, Topics
from streamspec.types import Floats, Sparse, float32

WORK, PROVISIONAL_WORK = 8e6, 3e5
"""The budget for all runs of k-means, each of which costs (entries + 8 a document) · topics."""
FEWEST_TOPICS = 20
"""A run for fewer topics is hardly faster."""
MOST_RUNS = 16
MOST_DOCUMENTS, MOST_ENTRIES = 5000, 150_000
"""In a larger sample the spectral estimate is as good a start."""
IDF_POWER = 1.5
MARGIN = 0.01
"""New clusters must raise the objective by this share to replace those of the current topics."""


def affordable_runs(sample: Reservoir, k: int, provisional: bool) -> int:
    """How many runs of k-means the budget allows; 0 unless the sample is small."""
    if not 0 < sample.rows.nnz <= MOST_ENTRIES or len(sample.weights) > MOST_DOCUMENTS:
        return 0
    cost = (sample.rows.nnz + 8 * len(sample.weights)) * max(k, FEWEST_TOPICS)
    return min(int((PROVISIONAL_WORK if provisional else WORK) / cost), MOST_RUNS)


def cluster_sample(
    sample: Reservoir, start: Topics, current: Topics, k: int, runs: int, rng: np.random.Generator
) -> Topics:
    """The word counts of k clusters, from the spectral `start` or from the `current` topics."""
    weights = sample.unbiased_weights / sample.unbiased_weights.max()
    rows = _tf_idf(sample.rows, weights)
    best = cluster(rows, _assign(sample.rows, start, k, rng), runs - 1, rng)
    if len(current) == k:
        kept = cluster(rows, _assign(sample.rows, current, k, rng), 0, rng)
        if 1 - best.residual < (1 + MARGIN) * (1 - kept.residual):
            best = kept
    counts = sample.rows.T @ (best.value * float32(weights)[:, None])
    return Topics.of(counts, Prior(np.full(k, STARTING_ALPHA), start.single))


def _assign(counts: Sparse, topics: Topics, k: int, rng: np.random.Generator) -> Floats:
    """Each document goes to its main topic. A place with no topic takes half of the largest."""
    labels = topics.mixes(counts)[:, :k].argmax(axis=1)
    for empty in np.setdiff1d(np.arange(k), labels):
        largest = np.flatnonzero(labels == np.bincount(labels).argmax())
        labels[rng.permutation(largest)[: len(largest) // 2]] = empty
    memberships: Floats = np.eye(k, dtype=np.float32)[labels]
    return memberships


def _tf_idf(counts: Sparse, weights: Floats) -> Sparse:
    """Rows whose lengths are their weights, without the words that only one document has."""
    documents = np.bincount(counts.indices, minlength=counts.shape[1])
    counts = Reindexing.selecting(documents > 1).columns(counts)
    idf = (1 + np.log((1 + counts.shape[0]) / (1 + documents[documents > 1]))) ** IDF_POWER
    values = np.log1p(counts.data) * idf[counts.indices]
    scales = weights / np.sqrt(row_sums(counts, values**2) + 1e-30)
    return with_values(counts, float32(values * np.repeat(scales, np.diff(counts.indptr))))
