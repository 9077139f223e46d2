"""Each learner takes a count matrix and gives (topics x words, CPU seconds spent learning)."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time
from typing import Any

import numpy as np
import tomotopy
import vowpalwabbit
from sklearn.decomposition import LatentDirichletAllocation, MiniBatchNMF
from sklearn.feature_extraction.text import TfidfTransformer

import streamspec

BATCH = 256
Result = tuple[np.ndarray, float]


def timed(work: Callable[[], Any]) -> float:
    started = process_time()
    work()
    return process_time() - started


def spectral(counts: Any, words: list[str], k: int, kind: str, shards: int = 1) -> Result:
    """Through learn_one, with the defaults and a last refresh."""
    models = [getattr(streamspec, kind)(k, seed=seed) for seed in range(shards)]
    return streamed(models, bags(counts, words), words)


def bags(counts: Any, words: list[str]) -> list[dict[str, int]]:
    return [
        dict(zip((words[i] for i in row.indices), row.data.tolist(), strict=True)) for row in counts
    ]


def streamed(models: list[Any], documents: list[Any], words: list[str]) -> Result:
    """Each model learns a stretch of the documents, and the first absorbs the others."""

    def learn() -> None:
        for i, document in enumerate(documents):
            models[i * len(models) // len(documents)].learn_one(document)
        for other in models[1:]:
            models[0].merge(other)
        models[0].refresh()

    seconds = timed(learn)
    return topics_of(models[0].snapshot(), words), seconds


def batched(counts: Any, words: list[str], k: int) -> Result:
    """Through learn_many, on the matrix."""
    model = streamspec.AnchorTopics(k)
    seconds = timed(lambda: (model.learn_many(counts, words=words), model.refresh()))
    return topics_of(model.snapshot(), words), seconds


def topics_of(snapshot: Any, words: list[str]) -> np.ndarray:
    column = {word: i for i, word in enumerate(words)}
    topic_word = np.zeros((len(snapshot.ids), len(words)))
    topic_word[:, [column[word] for word in snapshot.words]] = snapshot.topic_word
    return topic_word


def gibbs(counts: Any, words: list[str], k: int, sweeps: int = 200) -> Result:
    model = tomotopy.LDAModel(k=k, seed=0)
    for row in counts:
        model.add_doc(np.repeat(row.indices, row.data).astype(str).tolist())
    seconds = timed(lambda: model.train(sweeps, workers=1))
    topic_word = np.zeros((k, len(words)))
    for topic in range(k):
        topic_word[topic, list(map(int, model.used_vocabs))] = model.get_topic_word_dist(topic)
    return topic_word, seconds


def scikit_learn(counts: Any, words: list[str], k: int) -> Result:
    model = LatentDirichletAllocation(
        k, total_samples=counts.shape[0], batch_size=BATCH, random_state=0
    )
    seconds = timed(lambda: model.partial_fit(counts))
    return model.components_, seconds


def nmf(counts: Any, words: list[str], k: int) -> Result:
    """On tf-idf weights, which are worked out beforehand and taken out again for scoring."""
    weighting, model = TfidfTransformer().fit(counts), MiniBatchNMF(k, random_state=0)
    weighted, size = weighting.transform(counts), model.batch_size
    batches = [weighted[start : start + size] for start in range(0, counts.shape[0], size)]
    seconds = timed(lambda: [model.partial_fit(batch) for batch in batches])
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
            "minibatch": BATCH,
            "initial_t": 1,
            "bit_precision": len(words).bit_length(),
            "data": documents,
            "readable_model": dump,
        }
        arguments = [f"--{name}={value}" for name, value in options.items()]
        seconds = timed(lambda: vowpalwabbit.Workspace(arg_list=[*arguments, "--quiet"]).finish())
        table = [line.split()[1:] for line in dump.read_text().splitlines() if line[:1].isdigit()]
    pseudo_count = 0.1  # its default, which the dump includes
    weights = np.array([row for row in table if len(row) == k], float)[: len(words)].T
    return np.maximum(weights - pseudo_count, 1e-9), seconds
