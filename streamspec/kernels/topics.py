"""EM for topic models on the CPU.

`solvers/inference.py` and `solvers/em.py` have the same steps for any other array library. Every
array with an axis of topics is float32 and widened, unless its shape is given with k.
"""

from typing import TypeAlias

import numpy as np

from streamspec.kernels.compiling import kernel
from streamspec.kernels.simd import Width, load, row_sum, store
from streamspec.types import Array

WeightedCsr: TypeAlias = tuple[Array, Array, Array, Array]
"""Documents: int32 starts (n + 1,), int32 words and float32 counts (n_entries,), weights (n,)."""

SELF_DISCOUNT = 0.8
"""A topic with n of a document's tokens weighs n² / (n + SELF_DISCOUNT) in that document.

This approximates collapsed inference, which leaves a token out when it infers that token's topic.
"""


@kernel
def infer_mixed_topics(
    documents: WeightedCsr,
    topics: Array,
    topic_scale: Array,
    prior: Array,
    usage: Array,
    word_stats: Array,
    steps: int,
    width: Width,
) -> None:
    """Take fixed-point steps of the E-step for documents that mix topics.

    The topics are the columns of `topics * topic_scale`, (n_words, width), and `prior` has their
    Dirichlet weights. `usage`, (n_documents, width), has each document's tokens in each topic and
    is updated in place. Unless `word_stats`, (n_words, width), is empty, the last step adds to it
    the expected counts divided by `topics`.
    """
    starts, words, counts, weights = documents
    alpha, scale = load(prior, 0, width), load(topic_scale, 0, width)
    for d in range(len(weights)):
        used = load(usage, d, width)
        for step in range(steps):
            accumulates = step == steps - 1 and len(word_stats) > 0
            mix = (used * used / (used + SELF_DISCOUNT) + alpha) * scale
            gradient = alpha * 0.0
            for j in range(np.uint64(starts[d]), np.uint64(starts[d + 1])):
                row = load(topics, words[j], width)
                ratio = counts[j] / (row_sum(row * mix) + np.float32(1e-20))
                gradient = gradient + row * ratio
                if accumulates:
                    term = mix * (ratio * weights[d])
                    store(word_stats, words[j], load(word_stats, words[j], width) + term)
            used = gradient * mix
        store(usage, d, used)


@kernel
def infer_single_topics(
    documents: WeightedCsr, topics: Array, prior: Array, usage: Array, word_counts: Array
) -> None:
    """Take the exact E-step for documents that have one topic each.

    `topics` is (n_words, width), and `prior` has each topic's probability. Each document's length
    times its posterior is written to `usage`, (n_documents, width). Unless `word_counts`,
    (n_words, width), is empty, the expected counts are added to it.
    """
    starts, words, counts, weights = documents
    k = np.count_nonzero(prior)  # the rest is padding
    posterior = np.empty(k)  # first its logarithm, and never normalised
    for d in range(len(weights)):
        length, largest, evidence = 0.0, -1e300, 0.0
        for t in range(k):
            posterior[t] = np.log(prior[t] + 1e-30)
        for j in range(starts[d], starts[d + 1]):
            length += counts[j]
            for t in range(k):
                posterior[t] += counts[j] * np.log(topics[words[j], t] + 1e-30)
        for t in range(k):
            largest = max(largest, posterior[t])
        for t in range(k):
            posterior[t] = np.exp(posterior[t] - largest)
            evidence += posterior[t]
        for t in range(k):
            usage[d, t] = length * posterior[t] / evidence
        if len(word_counts):
            for j in range(starts[d], starts[d + 1]):
                for t in range(k):
                    word_counts[words[j], t] += weights[d] * counts[j] * posterior[t] / evidence


@kernel
def update_topic_counts(
    tables: tuple[Array, Array, Array, Array],
    word_totals: Array,
    smoothing: float,
    old_weight: float,
    batch_weight: float,
    width: Width,
) -> None:
    """Take the M-step of stepwise EM in place, for the words of the latest minibatch.

    `tables` has the word-topic counts plus `smoothing`, (n_words, width); their column sums,
    (width,); the `word_stats` of `infer_mixed_topics`, which are reset to zero; and a running sum
    to which the minibatch's expected counts are added, unless it is empty. A word's new counts are
    a weighted sum of the old and the expected ones, rescaled to its entry of `word_totals`.
    """
    smoothed, column_sums, word_stats, running_sum = tables
    change = load(column_sums, 0, width) * 0.0
    for word in range(len(word_totals)):
        stats = load(word_stats, word, width)
        if row_sum(stats) > 0:
            row = load(smoothed, word, width)
            old, expected = row + -smoothing, stats * row
            new = old * old_weight + expected * batch_weight
            new = new * (word_totals[word] / (row_sum(new) + np.float32(1e-20)))
            change = change + (new + old * -1.0)
            store(smoothed, word, new + smoothing)
            store(word_stats, word, load(column_sums, 0, width) * 0.0)
            if len(running_sum):
                store(running_sum, word, load(running_sum, word, width) + expected)
    store(column_sums, 0, load(column_sums, 0, width) + change)


@kernel
def prepare_document(words: Array, counts: Array, starts: Array) -> None:
    """Turn one document into a CSR row in place, writing its bounds to `starts`, (2,).

    The entries are sorted by word with an insertion sort. If their mean is below 1, as with
    frequencies, they are scaled up to that mean.
    """
    length = 0.0
    for i in range(len(words)):
        word, count, j = words[i], counts[i], i
        while j and words[j - 1] > word:
            words[j], counts[j] = words[j - 1], counts[j - 1]
            j -= 1
        words[j], counts[j] = word, count
    for count in counts:
        length += count
    for i in range(len(words) if length < len(words) else 0):
        counts[i] *= len(words) / length
    starts[0], starts[1] = 0, len(words)


@kernel
def normalise_usage(usage: Array, pseudo_counts: Array, proportions: Array) -> None:
    """Write the rows of `usage + pseudo_counts`, scaled to sum to 1, to `proportions`, (n, k).

    For one short document, the same in NumPy would take longer than the E-step.
    """
    for d in range(len(proportions)):
        total = 0.0
        for t in range(len(pseudo_counts)):
            proportions[d, t] = usage[d, t] + pseudo_counts[t]
            total += proportions[d, t]
        for t in range(len(pseudo_counts)):
            proportions[d, t] /= total
