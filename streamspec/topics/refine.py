"""Refine a spectral estimate by EM on the sample, and choose where EM starts.

EM stays close to its start. That is the spectral estimate if k topics explain the moments, or if
another refresh will soon follow. Otherwise it is the moments' rotated factors (see `factors`). With
few documents either is rough, and spherical k-means on tf-idf weights first improves on it.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace

from streamspec.core.algorithm import Context
from streamspec.core.tracking import match_signatures
from streamspec.sketches.counts import column_sums, row_sums, with_values
from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.reservoir import Reservoir
from streamspec.sketches.second_moment import SecondMoment
from streamspec.solvers import em
from streamspec.solvers.device import CPU, to_host
from streamspec.solvers.inference import Documents, EStep, TopicPrior, expect
from streamspec.solvers.solution import Solution
from streamspec.solvers.spherical import cluster
from streamspec.topics.document_sketch import DocumentSketch
from streamspec.topics.factors import MAX_FACTORS, start_from_sample, start_from_sketch
from streamspec.topics.parameters import INITIAL_ALPHA, MIN_CONCENTRATION, Topics, mix_concentration
from streamspec.topics.unsampled import add_unsampled
from streamspec.types import Floats, Sparse, float32

SAMPLE_ENTRIES_PER_TOPIC, MIN_SAMPLE_ENTRIES, MAX_SAMPLE_ENTRIES = 50_000, 1_700_000, 6_000_000
START_SMOOTHING = 0.1
"""The share of the unigram that is mixed into a start, since EM is slow to leave a zero."""
PASSES, PROVISIONAL_PASSES = 3, 1
LARGE_SAMPLE_ENTRIES = 600_000
"""See `_count_passes`."""
MAX_BATCHES, MIN_BATCH_DOCUMENTS = 8, 256
PRIOR_SHARE, OUTGROWN_PRIOR_SHARE = 0.05, 0.015
"""Where the topics do not explain everything, the prior weighs this share of a mean document. A
heavier one gives more coherent topics, and a lighter one better predictions."""
MAX_START_COUNT = 3.0
"""The pseudo-count of the start, for a word of which the sample holds only some occurrences."""

CLUSTERING_BUDGET, PROVISIONAL_CLUSTERING_BUDGET = 8e6, 3e5
"""For all runs of k-means together. Each costs (entries + 8 for each document) · topics."""
MIN_COST_TOPICS = 20
"""A run for fewer topics is hardly faster."""
MAX_CLUSTERINGS = 16
MAX_CLUSTERED_DOCUMENTS, MAX_CLUSTERED_ENTRIES = 5000, 150_000
"""In a larger sample k-means adds nothing to the start."""
IDF_POWER = 1.5
MIN_CLUSTERING_GAIN = 0.01
"""New clusters must raise the objective by this share to replace those of the current topics."""


class RefinementGoal(NamedTuple):
    """The model that a refinement is to fit."""

    k: int
    fits: bool  # whether the spectrum shows no more topics than were asked for
    concentration: float | None  # α0 of the prior, where the solver or the user has given one


def default_sample_size(k: int) -> int:
    """Return the entries of the sample for k topics, unless the user says otherwise."""
    return min(max(SAMPLE_ENTRIES_PER_TOPIC * k, MIN_SAMPLE_ENTRIES), MAX_SAMPLE_ENTRIES)


def refine(
    corpus: DocumentSketch[Any],
    spectral: Topics,
    current: Topics,
    goal: RefinementGoal,
    context: Context,
    rng: np.random.Generator,
) -> Solution[Topics]:
    """Run EM on the sample, and add the evidence of any documents that it has dropped."""
    concentration = goal.concentration
    if goal.fits:
        concentration = concentration or mix_concentration(corpus.pairs, spectral.word_topic)
        start = spectral.deduplicate()
    else:
        start = _choose_start(corpus, spectral, current, goal.k, context, rng)
    fit = run_em(
        start.smooth_with_unigram(START_SMOOTHING),
        corpus.sample,
        corpus.totals,
        rng,
        concentration=concentration,
        is_provisional=context.is_provisional,
    )
    if corpus.sample.is_outgrown:
        return replace(fit, value=add_unsampled(fit.value, (spectral, current), corpus))
    return fit


def refine_within_error(
    corpus: DocumentSketch[Any], spectral: Topics, rng: np.random.Generator
) -> Solution[Topics]:
    """Run EM on the sample, and follow it only as far as `limit_step` allows."""
    alpha0 = mix_concentration(corpus.pairs, spectral.word_topic)
    fit = run_em(spectral, corpus.sample, corpus.totals, rng, concentration=alpha0)
    return replace(fit, value=limit_step(spectral, fit.value, corpus.pairs))


def run_em(
    start: Topics,
    sample: Reservoir,
    totals: Floats,
    rng: np.random.Generator,
    *,
    concentration: float | None = None,
    is_provisional: bool = True,
    e_step: EStep = expect,
) -> Solution[Topics]:
    """Let the sample decide how words split among topics. Their counts are the stream's `totals`.

    With a `concentration` the prior is that α0, shared as the topics' weights are. Without one
    it is heavier, and EM fits its shares. A provisional fit takes fewer passes.
    """
    rows, weights = sample.rows, sample.unbiased_weights
    if not rows.nnz:
        return Solution(start, "deficient", 0.0)
    # EM's pseudo-counts are measured against the sample's own size.
    weights = float32(weights / np.quantile(weights, 0.9))
    sampled = float32(column_sums(weights, rows))
    unsampled = np.clip(totals - sampled, 1e-6, MAX_START_COUNT)
    shares, word_counts, start_counts = map(start.put, (start.weights, sampled, unsampled))
    ones = array_namespace(word_counts).ones_like(word_counts)
    splits = em.rescale_rows((start.word_topic + 1e-9) * shares, ones)

    n_batches = int(np.clip(len(weights) // MIN_BATCH_DOCUMENTS, 1, MAX_BATCHES))
    parts = map(np.sort, np.array_split(rng.permutation(len(weights)), n_batches))
    batches = [Documents.of(rows[part], weights[part], start.device) for part in parts]
    if concentration is None:
        share = OUTGROWN_PRIOR_SHARE if sample.is_outgrown else PRIOR_SHARE
        alpha = start.alpha * (share * sampled.sum() / weights.sum() / start.alpha.sum())
    else:
        alpha = start.weights * max(concentration, MIN_CONCENTRATION)
    prior = TopicPrior(start.put(alpha), start.is_single)
    first = em.TopicFit(splits * word_counts[:, None], prior)
    passes = _count_passes(sample, is_provisional)
    fit = em.polish(first, batches, passes, refit=concentration is None, e_step=e_step)

    unigram = start.put(totals / totals.sum())  # shares, since decayed counts underflow
    joint = em.rescale_rows(fit.value.counts + start_counts[:, None] * splits, unigram)
    topics = Topics.from_counts(joint, fit.value.prior)
    topics = replace(topics, token_counts=topics.token_counts * totals.sum())
    return Solution(topics, fit.status, fit.residual)


def limit_step(spectral: Topics, refined: Topics, pairs: SecondMoment) -> Topics:
    """Go towards EM's answer, but no further than sampling error could explain.

    This is for topics that fit the moments but not EM's Dirichlet prior, which would bias them.
    """
    scale = pairs.device.put((pairs.totals > 0) * (pairs.spread.max() / pairs.spread))
    before, after = spectral.word_topic * scale[:, None], refined.word_topic * scale[:, None]
    squared_distance = float(array_namespace(after).sum((after - before) ** 2))
    step = pairs.squared_errors(before).sum() / (squared_distance + 1e-300)
    return spectral.interpolate(refined, min(step, 1.0))


def inherit_prior(new: Topics, old: Topics) -> Topics:
    """Give each new topic the Dirichlet weight that EM has fitted for the one it continues."""
    predecessors = match_signatures(old.signatures, new.signatures)
    alpha, is_matched = new.alpha.copy(), predecessors >= 0
    alpha[is_matched] = old.alpha[predecessors[is_matched]]
    return replace(new, alpha=alpha)


def count_clusterings(sample: Reservoir, k: int, is_provisional: bool) -> int:
    """Count the runs of k-means that the budget allows. That is 0 unless the sample is small."""
    n_entries, n_documents = sample.rows.nnz, len(sample.weights)
    if not 0 < n_entries <= MAX_CLUSTERED_ENTRIES or n_documents > MAX_CLUSTERED_DOCUMENTS:
        return 0
    cost = (n_entries + 8 * n_documents) * max(k, MIN_COST_TOPICS)
    budget = PROVISIONAL_CLUSTERING_BUDGET if is_provisional else CLUSTERING_BUDGET
    return min(int(budget / cost), MAX_CLUSTERINGS)


def cluster_sample(
    sample: Reservoir, start: Topics, current: Topics, k: int, n_runs: int, rng: np.random.Generator
) -> Topics:
    """Make topics of k clusters, which start from the spectral `start` or the `current` topics."""
    weights = sample.unbiased_weights / sample.unbiased_weights.max()
    rows = _tf_idf(sample.rows, weights)
    best = cluster(rows, _assign(sample.rows, start, k, rng), n_runs - 1, rng)
    if len(current) == k:
        kept = cluster(rows, _assign(sample.rows, current, k, rng), 0, rng)
        if 1 - best.residual < (1 + MIN_CLUSTERING_GAIN) * (1 - kept.residual):
            best = kept
    counts = sample.rows.T @ (best.value * float32(weights)[:, None])
    return Topics.from_counts(counts, TopicPrior(np.full(k, INITIAL_ALPHA), start.is_single))


def _count_passes(sample: Reservoir, is_provisional: bool) -> int:
    """Save a pass on a large sample of the whole stream, where a refresh is much of the work."""
    if is_provisional:
        return PROVISIONAL_PASSES
    is_costly = sample.rows.nnz > LARGE_SAMPLE_ENTRIES and not sample.is_outgrown
    return PASSES - 1 if is_costly else PASSES


def _choose_start(
    corpus: DocumentSketch[Any],
    spectral: Topics,
    current: Topics,
    k: int,
    context: Context,
    rng: np.random.Generator,
) -> Topics:
    """Choose where EM starts, in a stream that has more subjects than k."""
    sample = corpus.sample
    if k > MAX_FACTORS or (context.is_provisional and not sample.is_outgrown):
        start = inherit_prior(spectral.deduplicate(), current)
    else:
        find_start = start_from_sketch if sample.is_outgrown else start_from_sample
        start = replace(find_start(corpus, k), is_single=spectral.is_single)
    if sample.is_outgrown or not count_clusterings(sample, k, context.is_provisional):
        return start
    if context.replaces_provisional and not context.is_provisional:
        current = Topics()  # which would hand on the accidents of the first few documents
    return cluster_sample(sample.to(CPU), start, current, k, 1, rng).to(start.device)


def _assign(counts: Sparse, topics: Topics, k: int, rng: np.random.Generator) -> Floats:
    """Put each document in its main topic's cluster. An empty one takes half of the largest."""
    labels = to_host(topics.infer_mixes(counts))[:, :k].argmax(axis=1)
    for empty in np.setdiff1d(np.arange(k), labels):
        largest = np.flatnonzero(labels == np.bincount(labels).argmax())
        labels[rng.permutation(largest)[: len(largest) // 2]] = empty
    memberships: Floats = np.eye(k, dtype=np.float32)[labels]
    return memberships


def _tf_idf(counts: Sparse, weights: Floats) -> Sparse:
    """Return rows whose lengths are their weights, without the words of only one document."""
    frequency = np.bincount(counts.indices, minlength=counts.shape[1])
    counts = Reindexing.drop_and_compact(frequency > 1).columns(counts)
    idf = (1 + np.log((1 + counts.shape[0]) / (1 + frequency[frequency > 1]))) ** IDF_POWER
    values = np.log1p(counts.data) * idf[counts.indices]
    scales = weights / np.sqrt(row_sums(counts, values**2) + 1e-30)
    return with_values(counts, float32(values * np.repeat(scales, np.diff(counts.indptr))))
