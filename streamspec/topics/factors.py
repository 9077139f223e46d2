"""Start EM from the second moment's leading eigenvectors, rotated until they are sparse.

Real text has more subjects than topics. Which anchors win is then a matter of chance, whereas the
leading eigenspace and its rotation change little when the documents do.
"""

from typing import Any

import numpy as np
from array_api_compat import array_namespace

from streamspec.sketches.counts import row_sums
from streamspec.sketches.low_rank import LowRank
from streamspec.solvers.device import contiguous, leading_columns, put_like, take, to_host
from streamspec.solvers.inference import TopicPrior
from streamspec.solvers.rotation import rotate_to_sparse
from streamspec.solvers.sparse import stack_rows
from streamspec.topics.counting import MAX_LENGTH_IN_MOMENTS, length_weights
from streamspec.topics.document_sketch import DocumentSketch
from streamspec.topics.parameters import INITIAL_ALPHA, Topics
from streamspec.types import Array, Floats, Integers, Sparse

MAX_FACTORS = 100
"""For more topics anchors are the better start, and weak eigenvectors cost much to find."""
MIX_STEPS = 4
MIN_EXTRA_DIRECTIONS = 10
MIN_SUBSPACE_STEPS, MAX_SUBSPACE_STEPS, SUBSPACE_BUDGET = 4, 12, 1.5e8
"""A small problem takes more steps, as many as the budget of multiplications allows."""
MIN_ROTATED_WORDS, ROTATED_WORDS_PER_TOPIC = 2000, 10
"""Only the words of the largest loadings bear on their fourth powers."""
SPARE_SHARE = 0.5
"""A long stream is solved for this many more topics for each that is wanted."""


def start_from_sample(corpus: DocumentSketch[Any], k: int) -> Topics:
    """Find k topics in a stream that the sample holds, and so can give exact eigenvectors of."""
    pairs, (rows, weights) = corpus.pairs, held_documents(corpus)
    rank = k + max(MIN_EXTRA_DIRECTIONS, k // 4)
    step_cost = rank * (rows.nnz + rows.shape[1] * rank / 4)
    steps = int(np.clip(SUBSPACE_BUDGET / step_cost, MIN_SUBSPACE_STEPS, MAX_SUBSPACE_STEPS))
    exact = pairs.recompute(rows, weights, rank, steps)
    topics = _rotate(exact if len(exact.values) >= k else pairs, pairs.totals, k)
    return _add_common_words(topics, corpus)


def start_from_sketch(corpus: DocumentSketch[Any], k: int) -> Topics:
    """Find k topics in a stream that has outgrown the sample.

    An eigenvalue measures how distinct a subject is, and not how large. So this finds more topics
    than k, which so long a stream supports, and merges the small and the similar.
    """
    pairs = corpus.pairs
    topics = _rotate(pairs, pairs.totals, k + int(SPARE_SHARE * k))
    groups = merge_by_ward(topics.signatures, topics.weights, k)
    pooling = topics.put(np.eye(groups.max() + 1)[groups])
    topics = _from_counts(topics.word_topic * topics.put(topics.weights) @ pooling, pairs.totals)
    return _add_common_words(topics, corpus)


def held_documents(corpus: DocumentSketch[Any]) -> tuple[Sparse, Floats]:
    """Return the sample and the validation set, with weights that estimate the second moment.

    The sketch has seen the validation set. An estimate without it would differ by what those
    documents say of their own words, which would bias the acceptance test.
    """
    rows = stack_rows(corpus.sample.rows, corpus.validation.rows)
    weights = np.append(corpus.sample.unbiased_weights, corpus.validation.weights)
    return rows, weights * length_weights(row_sums(rows), MAX_LENGTH_IN_MOMENTS)


def merge_by_ward(points: Array, weights: Floats, k: int) -> Integers:
    """Label the columns of `points` with up to k groups, by Ward's agglomerative clustering."""
    gram = to_host(points.T @ points).astype(np.float64)
    distances = np.add.outer(gram.diagonal(), gram.diagonal()) - 2 * gram
    weights, labels = weights + 1e-12, np.arange(len(weights))
    costs = distances * np.outer(weights, weights) / np.add.outer(weights, weights)
    np.fill_diagonal(costs, np.inf)
    for _ in range(len(weights) - k):
        i, j = np.unravel_index(costs.argmin(), costs.shape)
        # The update of Lance and Williams.
        merged = (weights[i] + weights) * costs[i] + (weights[j] + weights) * costs[j]
        merged = (merged - weights * costs[i, j]) / (weights[i] + weights[j] + weights)
        costs[i] = costs[:, i] = merged
        costs[j] = costs[:, j] = np.inf
        weights[i] += weights[j]
        labels[labels == j] = i
    return np.unique(labels, return_inverse=True)[1]


def _rotate(moment: LowRank, totals: Floats, k: int) -> Topics:
    """Make topics of the positive parts of the top k factors."""
    xp, basis = array_namespace(moment.basis), leading_columns(moment.basis, k)
    loadings = basis * put_like(np.sqrt(moment.values[:k] / moment.values[0]), basis)
    n_words = max(MIN_ROTATED_WORDS, ROTATED_WORDS_PER_TOPIC * k)
    leading = np.argsort(-to_host(xp.vecdot(loadings, loadings)))[:n_words]
    factors = xp.maximum(loadings @ rotate_to_sparse(take(loadings, leading)).value, 0.0)
    factors *= put_like(moment.spread[:, None] / moment.spread.max(), basis)
    # The moment is the sum of f fᵀ over the factors f, and its row sums are the words' counts.
    return _from_counts(factors * xp.sum(factors, axis=0), totals)


def _add_common_words(topics: Topics, corpus: DocumentSketch[Any]) -> Topics:
    """Give each topic its share of all the words of its documents.

    A sparse factor lacks those that other topics use too, and EM would be slow to add them.
    """
    rows = corpus.sample.rows
    counts = rows.T @ contiguous(topics.infer_mixes(rows, MIX_STEPS), "float32")
    return topics.with_splits(counts + topics.splits, corpus.pairs.totals)


def _from_counts(counts: Array, totals: Floats) -> Topics:
    prior = TopicPrior(np.full(counts.shape[1], INITIAL_ALPHA))
    return Topics.from_counts(counts, prior).match_totals(totals)
