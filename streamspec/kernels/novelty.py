"""Measure how much of a document its topics leave unexplained."""

from streamspec.kernels.compiling import kernel
from streamspec.types import Floats, Integers, Mask

UNKNOWN, IGNORED = -1, -2
"""The rows of a word that the model lacks, and of one that it leaves out, such as "the"."""
RARE_DISCOUNT = 0.1
"""Of a rare word's probability, which the topics may have from the very document that is scored."""
PRIOR_WORDS = 10.0
"""A mix explains too well the few words that it was fitted to, so it is shrunk by so many."""


@kernel
def measure_novelty(
    documents: tuple[Integers, Integers, Floats],
    mixes: Floats,
    weights: Floats,
    word_topic: Floats,
    rare: Mask,
    even_probability: float,
    novelty: Floats,
    has_topic: Mask,
) -> None:
    """Write the expected share of each document's words that were not drawn from its topics.

    Each word is taken to come, at even odds, from the document's mix of topics or from a uniform
    distribution over the vocabulary. The mix is shrunk towards the topics' `weights`. A document
    without words has a novelty of 1.
    """
    starts, rows, counts = documents
    for d in range(len(mixes)):
        total = explained = 0.0
        for entry in range(starts[d], starts[d + 1]):
            total += counts[entry] * (rows[entry] != IGNORED)
        size, has_topic[d] = mixes[d].sum(), False
        shrinkage = PRIOR_WORDS / (PRIOR_WORDS + total)
        scale = (1 - shrinkage) / (size + 1e-300)
        for entry in range(starts[d], starts[d + 1]):
            row = rows[entry]
            if row >= 0 and counts[entry] > 0:
                probability, has_topic[d] = 0.0, size > 0
                for h in range(len(weights)):
                    share = scale * mixes[d, h] + shrinkage * weights[h]
                    probability += share * word_topic[row, h]
                probability *= RARE_DISCOUNT if rare[row] else 1.0
                explained += counts[entry] * probability / (probability + even_probability)
        novelty[d] = 1 - explained / total if total else 1.0
