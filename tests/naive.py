"""Slow, obvious versions of the fast code."""

from itertools import permutations

import numpy as np


def token_moment(counts, weights, order):
    """Σ weight · length · (the mean, over ordered tuples of different tokens, of e⊗...⊗e)."""
    moment = np.zeros((counts.shape[1],) * order)
    for row, weight in zip(counts.toarray().astype(int), weights, strict=True):
        tokens = np.repeat(np.arange(len(row)), row)
        tuples = list(permutations(tokens, order))
        for words in tuples:
            moment[words] += weight * len(tokens) / len(tuples)
    return moment


def pairs_times(counts, weights, scale, vectors):
    total = 0
    for c, weight in zip(counts.toarray().astype(float), weights, strict=True):
        total = total + weight * (np.outer(c, c) - np.diag(c * np.minimum(c, 1)))
    return np.diag(scale) @ total @ np.diag(scale) @ vectors


def wins(rows, directions):
    counted = np.zeros(len(rows), int)
    for direction in [*directions, *-directions]:
        counted[max(range(len(rows)), key=lambda i: rows[i] @ direction)] += 1
    return counted


def expectation(counts, weights, topics, alpha, single, steps):
    usage, word_counts = [], np.zeros(topics.shape)
    for c, weight in zip(counts.toarray().astype(float), weights, strict=True):
        if single:
            belief = alpha * np.prod(topics.astype(float) ** c[:, None], axis=0)
            shares = np.outer(c, belief / belief.sum())
        else:
            n = np.ones(len(alpha))
            for _ in range(steps):
                odds = topics * (n * n / (n + 0.8) + alpha)
                shares = c[:, None] * odds / odds.sum(axis=1, keepdims=True)
                n = shares.sum(axis=0)
        usage.append(shares.sum(axis=0))
        word_counts += weight * shares
    return np.array(usage), word_counts


def dirichlet_moments(topics, alpha):
    """The exact first three moments of the words; `topics` is (V, k)."""
    k, total = len(alpha), alpha.sum()
    moments = []
    for order in (1, 2, 3):
        mixes = np.empty((k,) * order)
        for draw in np.ndindex(mixes.shape):  # Pólya's urn
            chances = [(alpha[t] + draw[:i].count(t)) / (total + i) for i, t in enumerate(draw)]
            mixes[draw] = np.prod(chances)
        for _ in range(order):
            mixes = np.tensordot(mixes, topics, axes=(0, 1))
        moments.append(mixes)
    return moments
