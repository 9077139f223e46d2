"""Streams planted from the assumptions of the structured topic models."""

import numpy as np
from planted import World
from scipy.sparse import csr_array


class SparseWorld(World):
    """k topics that each use a random part of the words, and so may have none of their own."""

    def __init__(self, k=5, n_words=100, used=25, seed=0):
        self.k, self.rng = k, np.random.default_rng(seed)
        self.words = [f"w{i}" for i in range(n_words)]
        ranks = self.rng.random((k, n_words)).argsort(axis=1)
        weights = (ranks < used) * self.rng.uniform(0.5, 1.5, ranks.shape)
        self.topics = weights / weights.sum(axis=1, keepdims=True)

    def correlated(self, n):
        """Mixes in which the first two topics rise together."""
        logs = 1.4 * self.rng.normal(size=(n, self.k))
        logs[:, 1] = 0.9 * logs[:, 0] + 0.45 * logs[:, 1]
        return normalised(np.exp(logs))

    def counts(self, rates, lengths=None):
        """Poisson at each topic's rate, or with the `lengths` given."""
        lengths = self.rng.poisson(rates.sum(axis=1)) if lengths is None else lengths
        return csr_array(self.rng.multinomial(lengths, normalised(rates + 1e-12) @ self.topics))

    def learnt(self, model, counts):
        model.learn_many(counts, words=self.words)
        model.refresh()
        return model.snapshot()


def normalised(amounts):
    return amounts / amounts.sum(axis=1, keepdims=True)


def nid_amounts(prior, parameter, shares, n, rng):
    """Independent amounts whose Laplace exponents are `shares` times the family's."""
    if prior == "inverse_gaussian":
        return rng.wald(parameter * shares, (parameter * shares) ** 2, (n, len(shares)))
    angles, g = rng.uniform(0, np.pi, (n, len(shares))), parameter  # Kanter's representation
    tail = (np.sin((1 - g) * angles) / rng.exponential(size=angles.shape)) ** ((1 - g) / g)
    return shares ** (1 / g) * np.sin(g * angles) / np.sin(angles) ** (1 / g) * tail
