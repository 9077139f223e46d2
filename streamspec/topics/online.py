"""The step of online EM for topics whose counts decay."""

from dataclasses import replace

import numpy as np

from streamspec.solvers import em
from streamspec.topics.parameters import QUIET_SHARE, Topics
from streamspec.types import Array


def add_counts(topics: Topics, word_counts: Array) -> Topics:
    """Add a minibatch's (V, k) expected counts, so that a token weighs as its record does.

    A quiet topic has so few counts left that stray tokens would soon replace its words. It moves
    the less, the quieter it is.
    """
    grown = topics.reweight(word_counts)
    activity = np.minimum(grown.weights * len(grown) / QUIET_SHARE, 1)
    rates = activity**2 / (grown.token_counts + 1e-20)
    kept = topics.put(1 - rates * em.count_by_topic(word_counts))
    return replace(grown, word_topic=topics.word_topic * kept + word_counts * topics.put(rates))
