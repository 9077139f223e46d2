"""Streams of any length from known topics, which Gibbs sampling has fitted to real text."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array

CORPORA, SWEEPS = ("20newsgroups", "reuters", "nips"), 50
WORDS, LENGTH, CONCENTRATION = 100_000, 300, 3.0
BATCH_SIZE = 2000
CACHE = Path.home() / ".cache" / "streamspec-benchmarks"


def fitted_topics(folder: Path, k: int) -> Path:
    """Return a file of topics, (k, WORDS), which is cached because fitting them is slow."""
    path = CACHE / f"topics-{k}.npy"
    if not path.exists():  # imported here, so that gpu.py runs without the other learners
        import learners
        from harness import read_documents
        from sklearn.feature_extraction.text import CountVectorizer

        texts = [record["text"] for name in CORPORA for record in read_documents(folder, name)]
        counts = CountVectorizer(stop_words="english", max_features=WORDS).fit_transform(texts)
        topics = learners.gibbs(counts, [""] * counts.shape[1], k, SWEEPS)[0]
        CACHE.mkdir(parents=True, exist_ok=True)
        np.save(path, topics.astype(np.float32))
    return path


def zipf_topics(k: int, n_words: int = WORDS) -> np.ndarray:
    """Draw sparse topics whose words follow Zipf's law, for benchmarks that have no data."""
    topics = np.random.default_rng(0).gamma(0.05, size=(k, n_words)) / (50 + np.arange(n_words))
    return topics / topics.sum(axis=1, keepdims=True)


def batches(topics: np.ndarray, n: int, length: int = LENGTH, seed: int = 0) -> Iterator[Any]:
    """Yield count matrices of n documents in all, with symmetric Dirichlet topic proportions."""
    rng, (k, n_words) = np.random.default_rng(seed), topics.shape
    for _ in range(n // BATCH_SIZE):
        usage = rng.multinomial(length, rng.dirichlet(np.full(k, CONCENTRATION / k), BATCH_SIZE))
        owners = np.concatenate([np.repeat(np.arange(BATCH_SIZE), used) for used in usage.T])
        words = []
        for probabilities, draws in zip(topics, usage.sum(axis=0), strict=True):
            bounds = np.cumsum(probabilities, dtype=float)
            words.append(np.searchsorted(bounds, rng.random(draws) * bounds[-1]))
        entries = np.ones(len(owners), np.float32), (owners, np.concatenate(words))
        yield coo_array(entries, shape=(BATCH_SIZE, n_words)).tocsr()


def errors(snapshot: Any, topics: np.ndarray) -> np.ndarray:
    """Return each true topic's l1 distance to its match, or the maximum of 2 if it has none."""
    found, columns = snapshot.topic_word, np.array(snapshot.words)
    similarity = np.sqrt(topics[:, columns]) @ np.sqrt(found).T
    distances = np.full(len(topics), 2.0)
    for true, match in zip(*linear_sum_assignment(similarity, maximize=True), strict=True):
        known = topics[true, columns]
        distances[true] = np.abs(known - found[match]).sum() + 1 - known.sum()
    return distances
