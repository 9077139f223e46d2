"""Streams of any length from known topics, which Gibbs sampling has fitted to real text."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array

CORPORA, SWEEPS = ("20newsgroups", "reuters", "nips"), 50
WORDS, LENGTH, CONCENTRATION = 100_000, 300, 3.0
AT_ONCE = 2000
CACHE = Path.home() / ".cache" / "streamspec-benchmarks"


def fitted_topics(folder: Path, k: int) -> Path:
    """A file with k x WORDS distributions, which is kept since fitting them takes minutes."""
    if not (path := CACHE / f"topics-{k}.npy").exists():
        import learners
        from corpus import read
        from sklearn.feature_extraction.text import CountVectorizer

        texts = [record["text"] for name in CORPORA for record in read(folder, name)]
        counts = CountVectorizer(stop_words="english", max_features=WORDS).fit_transform(texts)
        topics = learners.gibbs(counts, [""] * counts.shape[1], k, SWEEPS)[0]
        CACHE.mkdir(parents=True, exist_ok=True)
        np.save(path, topics.astype(np.float32))
    return path


def batches(topics: np.ndarray, n: int, length: int = LENGTH, seed: int = 0) -> Iterator[Any]:
    """Count matrices of n documents in all, with mixes from a symmetric Dirichlet law."""
    rng, (k, n_words) = np.random.default_rng(seed), topics.shape
    for _ in range(n // AT_ONCE):
        usage = rng.multinomial(length, rng.dirichlet(np.full(k, CONCENTRATION / k), AT_ONCE))
        owners = np.concatenate([np.repeat(np.arange(AT_ONCE), used) for used in usage.T])
        words = []
        for chances, draws in zip(topics, usage.sum(axis=0), strict=True):
            bounds = np.cumsum(chances, dtype=float)
            words.append(np.searchsorted(bounds, rng.random(draws) * bounds[-1]))
        entries = np.ones(len(owners), np.float32), (owners, np.concatenate(words))
        yield coo_array(entries, shape=(AT_ONCE, n_words)).tocsr()


def errors(snapshot: Any, topics: np.ndarray) -> np.ndarray:
    """Each true topic's l1 distance to its match, from 0 to 2; one that has none counts 2."""
    found, columns = snapshot.topic_word, np.array(snapshot.words)
    likeness = np.sqrt(topics[:, columns]) @ np.sqrt(found).T
    distances = np.full(len(topics), 2.0)
    for true, match in zip(*linear_sum_assignment(likeness, maximize=True), strict=True):
        known = topics[true, columns]
        distances[true] = np.abs(known - found[match]).sum() + 1 - known.sum()
    return distances


def least_error(topics: np.ndarray, tokens: int) -> float:
    """The mean error of counting the words, if each token came with the name of its topic."""
    rng, each = np.random.default_rng(0), tokens // len(topics)
    chances = (row / row.sum(dtype=float) for row in topics.astype(float))
    return float(np.mean([np.abs(rng.multinomial(each, p) / each - p).sum() for p in chances]))
