"""Streams whose true topics are known, and scores against them."""

from collections import Counter
from dataclasses import fields, is_dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array


class World:
    """k topics. Each has words of its own, and all draw on a common pool."""

    def __init__(self, k=4, own=20, common=20, seed=0, prefix="w"):
        self.k, self.rng = k, np.random.default_rng(seed)
        self.words = [f"{prefix}{i}" for i in range(k * own + common)]
        private = np.kron(np.eye(k), np.ones(own)) * self.rng.uniform(0.5, 1.5, k * own)
        weights = np.hstack([private, self.rng.uniform(0, 0.6, (k, common))])
        self.topics = weights / weights.sum(axis=1, keepdims=True)

    def matrix(self, n, shares=None, concentration=0.5, length=40):
        """A concentration of 0 gives one topic a document."""
        shares = np.ones(self.k) if shares is None else np.array(shares, float)
        shares /= shares.sum()
        if concentration:
            mixes = self.rng.dirichlet(shares * concentration, n)
        else:
            mixes = self.rng.multinomial(1, shares, n)
        return csr_array(self.rng.multinomial(length, mixes @ self.topics))

    def documents(self, n, *args, **kwargs):
        return bags(self.matrix(n, *args, **kwargs), self.words)

    def texts(self, n, *args, **kwargs):
        return [" ".join(Counter(bag).elements()) for bag in self.documents(n, *args, **kwargs)]

    def match(self, snapshot):
        """For each true topic, its l1 distance to the topic found for it, and that topic's id."""
        column = {word: i for i, word in enumerate(snapshot.words)}
        found = np.pad(snapshot.topic_word, ((0, 0), (0, 1)))
        found = found[:, [column.get(word, -1) for word in self.words]]
        distances = np.abs(self.topics[:, None] - found).sum(axis=2) + 1 - found.sum(axis=1)
        errors, ids = np.full(self.k, 2.0), [None] * self.k
        for true, row in zip(*linear_sum_assignment(distances), strict=True):
            errors[true], ids[true] = distances[true, row], snapshot.ids[row]
        return errors, ids

    def error(self, model):
        return self.match(model.snapshot())[0].max()

    def ids(self, model):
        return self.match(model.snapshot())[1]


def bags(matrix, words):
    rows = zip(matrix.indptr, matrix.indptr[1:], strict=False)
    indices, counts = matrix.indices.tolist(), matrix.data.tolist()
    return [{words[indices[j]]: counts[j] for j in range(a, b)} for a, b in rows]


def feed(model, stream):
    for record in stream:
        model.learn_one(record)
    return model


def fit(model, stream):
    feed(model, stream).refresh()
    return model


def assert_same(a, b):
    """Two snapshots, to the last bit."""
    for field in fields(a):
        left, right = getattr(a, field.name), getattr(b, field.name)
        if is_dataclass(left):
            assert_same(left, right)
        else:
            is_array = isinstance(left, np.ndarray)
            assert np.array_equal(left, right) if is_array else left == right, field


def assert_sound(snapshot):
    for array in (snapshot.topic_word, snapshot.weights, snapshot.topic_correlation):
        assert np.isfinite(array).all()
    assert (snapshot.topic_word >= 0).all()
    np.testing.assert_allclose(snapshot.topic_word.sum(axis=1), 1, atol=1e-4)
    assert len(set(snapshot.ids)) == len(snapshot.ids) == len(snapshot.weights)
    assert snapshot.reason
    mix = snapshot.transform_one(dict.fromkeys(snapshot.words[:5], 1))
    assert not snapshot.ready or abs(sum(mix.values()) - 1) < 1e-6
