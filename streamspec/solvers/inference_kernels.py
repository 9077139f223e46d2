"""EM on the CPU. `inference.py` and `em.py` define it, and hold the forms that run anywhere."""

import numpy as np

from streamspec.kernels.compiling import kernel
from streamspec.solvers.simd import Width, load, store, total
from streamspec.types import Array

OWN_TOKEN = 0.8
"""A topic used n times weighs n² / (n + OWN_TOKEN): roughly, a token does not vote for itself."""


@kernel
def mixed_documents(
    documents: tuple[Array, Array, Array, Array],
    topics: Array,
    scale: Array,
    prior: Array,
    usage: Array,
    credit: Array,
    steps: int,
    width: Width,
) -> None:
    """Refine `usage` in place. Unless it is empty, `credit` gains the word counts over `topics`.

    Each topic is a column of `topics` times its entry of `scale`.
    """
    starts, words, counts, weights = documents
    alpha, norm = load(prior, 0, width), load(scale, 0, width)
    for d in range(len(weights)):
        used = load(usage, d, width)
        for step in range(steps):
            crediting = step == steps - 1 and len(credit) > 0
            mix, pull = (used * used / (used + OWN_TOKEN) + alpha) * norm, alpha * 0.0
            # Unsigned, so that numba does not test each index for wrap-around.
            for j in range(np.uint64(starts[d]), np.uint64(starts[d + 1])):
                row = load(topics, words[j], width)
                ratio = counts[j] / (total(row * mix) + np.float32(1e-20))
                pull = pull + row * ratio
                if crediting:
                    earned = mix * (ratio * weights[d])
                    store(credit, words[j], load(credit, words[j], width) + earned)
            used = pull * mix
        store(usage, d, used)


@kernel
def step_counts(
    table: tuple[Array, Array, Array, Array],
    totals: Array,
    smoothing: float,
    kept: float,
    gained: float,
    width: Width,
) -> None:
    """Move the smoothed counts and their column sums towards the credit, which is used up.

    Each row keeps its total. Unless it is empty, `exact` gains the credited counts.
    """
    smooth, sums, credit, exact = table
    change = load(sums, 0, width) * 0.0
    for word in range(len(totals)):
        earned = load(credit, word, width)
        if total(earned) > 0:
            row = load(smooth, word, width)
            old, fresh = row + -smoothing, earned * row
            new = old * kept + fresh * gained
            new = new * (totals[word] / (total(new) + np.float32(1e-20)))
            change = change + (new + old * -1.0)
            store(smooth, word, new + smoothing)
            store(credit, word, load(sums, 0, width) * 0.0)
            if len(exact):
                store(exact, word, load(exact, word, width) + fresh)
    store(sums, 0, load(sums, 0, width) + change)


@kernel
def pure_documents(
    documents: tuple[Array, Array, Array, Array],
    topics: Array,
    prior: Array,
    usage: Array,
    word_counts: Array,
) -> None:
    """Fill `usage`. Unless it is empty, `word_counts` gains the expected counts."""
    starts, words, counts, weights = documents
    k = np.count_nonzero(prior)  # the rest is padding
    belief = np.empty(k)
    for d in range(len(weights)):
        length, best, odds = 0.0, -1e300, 0.0
        for t in range(k):
            belief[t] = np.log(prior[t] + 1e-30)
        for j in range(starts[d], starts[d + 1]):
            length += counts[j]
            for t in range(k):
                belief[t] += counts[j] * np.log(topics[words[j], t] + 1e-30)
        for t in range(k):
            best = max(best, belief[t])
        for t in range(k):
            belief[t] = np.exp(belief[t] - best)
            odds += belief[t]
        for t in range(k):
            usage[d, t] = length * belief[t] / odds
        if len(word_counts):
            for j in range(starts[d], starts[d + 1]):
                for t in range(k):
                    word_counts[words[j], t] += weights[d] * counts[j] * belief[t] / odds
