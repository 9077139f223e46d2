"""The E-step on the CPU. `inference.py` defines it and holds the form that runs anywhere."""

import numpy as np

from streamspec.compiled import kernel
from streamspec.types import Array


@kernel
def mixed_documents(
    documents: tuple[Array, Array, Array, Array],
    topics: Array,
    prior: Array,
    usage: Array,
    steps: int,
    own_token: np.float32,
    credit: Array,
) -> None:
    """Refine `usage` in place. Unless it is empty, `credit` gains the word counts over `topics`."""
    starts, words, counts, weights = documents
    k = topics.shape[1]
    mix, pull = np.empty(k, np.float32), np.empty(k, np.float32)
    for d in range(len(weights)):
        for step in range(steps):
            crediting = step == steps - 1 and len(credit) > 0
            for t in range(k):
                mix[t] = usage[d, t] * usage[d, t] / (usage[d, t] + own_token) + prior[t]
                pull[t] = 0
            for j in range(starts[d], starts[d + 1]):
                word = np.uint64(words[j])  # unsigned, so numba does not test for wrap-around
                chance = np.float32(1e-20)
                for t in range(k):
                    chance += topics[word, t] * mix[t]
                ratio = counts[j] / chance
                for t in range(k):
                    pull[t] += ratio * topics[word, t]
                if crediting:
                    ratio *= weights[d]
                    for t in range(k):
                        credit[word, t] += ratio * mix[t]
            for t in range(k):
                usage[d, t] = pull[t] * mix[t]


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
    k = topics.shape[1]
    belief = np.empty(k)
    for d in range(len(weights)):
        length, best, total = 0.0, -1e300, 0.0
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
            total += belief[t]
        for t in range(k):
            usage[d, t] = length * belief[t] / total
        if len(word_counts):
            for j in range(starts[d], starts[d + 1]):
                for t in range(k):
                    word_counts[words[j], t] += weights[d] * counts[j] * belief[t] / total
