"""Streams whose true topics are known, and scores against them."""

from collections import Counter
from dataclasses import fields, is_dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array

NAMES = [
    "AnchorTopics",
    "TensorTopics",
    "SparseTopics",
    "NetworkTopics",
    "PersistentTopics",
    "OnlineNMF",
]


class World:
    """k topics. Each has words of its own, and all draw on a common pool."""

    ordered = False  # whether documents are lists of tokens, two from each draw of a topic

    def __init__(self, k=4, own=20, common=20, seed=0, prefix="w"):
        self.k, self.rng = k, np.random.default_rng(seed)
        self.words = [f"{prefix}{i}" for i in range(k * own + common)]
        private = np.kron(np.eye(k), np.ones(own)) * self.rng.uniform(0.5, 1.5, k * own)
        weights = np.hstack([private, self.rng.uniform(0, 0.6, (k, common))])
        self.topics = weights / weights.sum(axis=1, keepdims=True)

    def mixes(self, n, shares=None, concentration=0.5):
        """A concentration of 0 gives one topic a document."""
        shares = np.ones(self.k) if shares is None else np.array(shares, float)
        shares /= shares.sum()
        if concentration:
            return self.rng.dirichlet(shares * concentration, n)
        return self.rng.multinomial(1, shares, n)

    def matrix(self, n, *args, length=40, **kwargs):
        return csr_array(self.rng.multinomial(length, self.mixes(n, *args, **kwargs) @ self.topics))

    def lists(self, mixes, starts):
        """A topic is drawn at each position where `starts` is true, and lasts until the next."""
        shape, positions = (len(mixes), starts.shape[-1]), np.arange(starts.shape[-1])
        drawn = (self.rng.random((*shape, 1)) > mixes.cumsum(axis=1)[:, None, :-1]).sum(axis=2)
        latest = np.maximum.accumulate(np.broadcast_to(starts * positions, shape), axis=1)
        topics, tokens = np.take_along_axis(drawn, latest, axis=1), np.empty(shape, int)
        for topic, chances in enumerate(self.topics):
            tokens[topics == topic] = self.rng.choice(
                len(chances), np.sum(topics == topic), p=chances
            )
        return list(map(Tokens, np.fromiter(self.words, object)[tokens].tolist()))

    def documents(self, n, *args, length=40, **kwargs):
        if self.ordered:
            return self.lists(self.mixes(n, *args, **kwargs), np.arange(length) % 2 == 0)
        return bags(self.matrix(n, *args, length=length, **kwargs), self.words)

    def document(self, counts):
        return Tokens() | counts if self.ordered else counts

    def texts(self, n, *args, **kwargs):
        documents = self.documents(n, *args, **kwargs)
        return [" ".join(d if self.ordered else Counter(d).elements()) for d in documents]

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


class Tokens(list):
    def __or__(self, counts):
        """As for a dict: the document with these words too."""
        return Tokens([*self, *Counter(counts).elements()])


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
        elif field.name != "device":  # a setting, which files leave out
            is_array = isinstance(left, np.ndarray)
            has_gaps = is_array and field.name in ("scores", "errors")  # those of a score history
            assert np.array_equal(left, right, has_gaps) if is_array else left == right, field


def assert_sound(snapshot):
    for array in (snapshot.topic_word, snapshot.weights, snapshot.topic_correlation):
        assert np.isfinite(array).all()
    assert (snapshot.topic_word >= 0).all()
    np.testing.assert_allclose(snapshot.topic_word.sum(axis=1), 1, atol=1e-4)
    assert len(set(snapshot.ids)) == len(snapshot.ids) == len(snapshot.weights)
    assert snapshot.reason
    words = snapshot.words[:5]
    answer = snapshot.answer(words if snapshot.ordered else dict.fromkeys(words, 1))
    assert answer["topic"] is None or abs(sum(answer["shares"].values()) - 1) < 1e-4 * len(
        snapshot.ids
    )
