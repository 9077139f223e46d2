"""Topic learners with one signature: each takes a count matrix, its words and k.

Each returns its topics, (k, n_words), and the CPU seconds that it spent learning.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import tomotopy
import vowpalwabbit
from harness import learn_stream, timed
from sklearn.decomposition import LatentDirichletAllocation, MiniBatchNMF
from sklearn.feature_extraction.text import TfidfTransformer

import streamspec

BATCH_SIZE = 256
Result = tuple[np.ndarray, float]


def spectral(
    counts: Any, words: list[str], k: int, estimator: Any = streamspec.AnchorTopics
) -> Result:
    """Learn through `learn_one`, with the default settings and a last refresh."""
    stream = [(bag,) for bag in to_bags(counts, words)]
    model, seconds = timed(learn_stream, estimator(k), stream)
    return topics_of(model.snapshot(), words), seconds


def to_bags(counts: Any, words: list[str]) -> list[dict[str, int]]:
    return [
        dict(zip((words[i] for i in row.indices), row.data.tolist(), strict=True)) for row in counts
    ]


def topics_of(snapshot: Any, words: list[str]) -> np.ndarray:
    """Return a snapshot's topics, with their columns in the order of `words`."""
    column = {word: i for i, word in enumerate(words)}
    topic_word = np.zeros((len(snapshot.ids), len(words)))
    topic_word[:, [column[word] for word in snapshot.words]] = snapshot.topic_word
    return topic_word


def gibbs(counts: Any, words: list[str], k: int, sweeps: int = 200) -> Result:
    model = tomotopy.LDAModel(k=k, seed=0)
    for row in counts:
        model.add_doc(np.repeat(row.indices, row.data).astype(str).tolist())
    _, seconds = timed(lambda: model.train(sweeps, workers=1))
    topic_word = np.zeros((k, len(words)))
    for topic in range(k):
        topic_word[topic, list(map(int, model.used_vocabs))] = model.get_topic_word_dist(topic)
    return topic_word, seconds


def scikit_learn(counts: Any, words: list[str], k: int) -> Result:
    model = LatentDirichletAllocation(
        k, total_samples=counts.shape[0], batch_size=BATCH_SIZE, random_state=0
    )
    _, seconds = timed(lambda: model.partial_fit(counts))
    return model.components_, seconds


def nmf(counts: Any, words: list[str], k: int) -> Result:
    """Learn from tf-idf weights, and divide the topics by the idf again for scoring."""
    weighting, model = TfidfTransformer().fit(counts), MiniBatchNMF(k, random_state=0)
    weighted, size = weighting.transform(counts), model.batch_size
    batches = [weighted[start : start + size] for start in range(0, counts.shape[0], size)]
    _, seconds = timed(lambda: [model.partial_fit(batch) for batch in batches])
    return model.components_ / weighting.idf_ + 1e-30, seconds


def vowpal_wabbit(counts: Any, words: list[str], k: int) -> Result:
    with TemporaryDirectory() as folder:
        documents, dump = Path(folder, "documents"), Path(folder, "dump")
        with documents.open("w") as file:
            for row in counts:
                print("|", *map("{}:{}".format, row.indices, row.data), file=file)
        options = {
            "lda": k,
            "lda_D": counts.shape[0],
            "minibatch": BATCH_SIZE,
            "initial_t": 1,
            "bit_precision": len(words).bit_length(),
            "data": documents,
            "readable_model": dump,
        }
        arguments = [f"--{name}={value}" for name, value in options.items()]
        arguments.append("--quiet")
        _, seconds = timed(lambda: vowpalwabbit.Workspace(arg_list=arguments).finish())
        table = [line.split()[1:] for line in dump.read_text().splitlines() if line[:1].isdigit()]
    pseudo_count = 0.1  # its default, which the dump includes
    weights = np.array([row for row in table if len(row) == k], float)[: len(words)].T
    return np.maximum(weights - pseudo_count, 1e-9), seconds
