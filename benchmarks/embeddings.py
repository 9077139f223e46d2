"""Compare EmbeddingTopics with k-means on the same vectors, and with topics of word counts."""

from contextlib import nullcontext
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from harness import format_rate, parse_data_folder, read_documents, timed
from results import write_table
from sklearn.cluster import KMeans, MiniBatchKMeans
from sklearn.metrics import adjusted_mutual_info_score
from threadpoolctl import threadpool_limits

import streamspec
from streamspec.solvers.directions import DirectionEM, to_unit_length
from streamspec.topics.embedding import algorithm
from streamspec.topics.embedding.encoder import load_encoder

ENCODER = "Xenova/all-MiniLM-L6-v2"
FILES = (("banking77", 8000, 20), ("banking77", 400, 10), ("news_t", 5000, 20), ("agnews", 2000, 4))
N_SEEDS, BATCH_SIZE = 3, 500


class Texts(NamedTuple):
    texts: list[str]
    vectors: np.ndarray
    labels: np.ndarray
    k: int

    def sort_by_label(self) -> "Texts":
        order = np.argsort(self.labels, kind="stable")
        return Texts(
            [self.texts[i] for i in order], self.vectors[order], self.labels[order], self.k
        )


def by_embeddings(data: Texts, seed: int, **settings):
    model = streamspec.EmbeddingTopics(data.k, seed=seed, **settings)
    model.learn_many(data.texts, embeddings=data.vectors)
    model.refresh()
    return model.predict_many(data.texts, embeddings=data.vectors)


def by_words(data: Texts, seed: int):
    model = streamspec.AnchorTopics(data.k, tokenizer=streamspec.Tokenizer(), seed=seed)
    model.learn_many(data.texts)
    model.refresh()
    return model.predict_many(data.texts)


def by_batch_kmeans(data: Texts, seed: int):
    return KMeans(data.k, n_init=10, random_state=seed).fit_predict(data.vectors)


def by_online_kmeans(data: Texts, seed: int):
    model = MiniBatchKMeans(data.k, random_state=seed)
    for start in range(0, len(data.texts), BATCH_SIZE):
        model.partial_fit(data.vectors[start : start + BATCH_SIZE])
    return model.predict(data.vectors)


def score(assign, data: Texts) -> tuple[str, float]:
    """Return the mean adjusted mutual information with the labels, and the least CPU time."""
    runs = [timed(assign, data, seed) for seed in range(N_SEEDS)]
    scores = [adjusted_mutual_info_score(data.labels, list(map(str, found))) for found, _ in runs]
    return f"{np.mean(scores):.3f}", min(seconds for _, seconds in runs)


def random_centres(moments, k, device, rng):
    return moments.mean + 0.1 * to_unit_length(rng.normal(size=(k, len(moments.mean)))), {}


def main() -> None:
    folder, files, header, encoding = parse_data_folder(__doc__), [], [], []
    for name, n_texts, k in FILES:
        records = read_documents(folder, name)
        chosen = np.random.default_rng(100).choice(len(records), n_texts, replace=False)
        texts, labels = ([str(records[i][key]) for i in chosen] for key in ("text", "label"))
        vectors, seconds = timed(load_encoder(ENCODER), texts)
        files.append(Texts(texts, to_unit_length(vectors), np.array(labels), k))
        header.append(f"{name}, {n_texts:,}, k = {k}")
        encoding.append(format_rate(n_texts, seconds))

    no_search = patch.object(DirectionEM, "search", lambda self, fit, *_: fit)
    random_start = patch.object(algorithm, "find_centres", random_centres)
    no_centring = patch.object(algorithm, "find_origin", lambda each, k: np.float32(0 * each.mean))
    learners = {
        "EmbeddingTopics": (by_embeddings, ()),
        "Batch k-means, ten starts": (by_batch_kmeans, ()),
        "Online k-means": (by_online_kmeans, ()),
        "AnchorTopics, from words": (by_words, ()),
        "EmbeddingTopics, `polish=False`": (lambda *given: by_embeddings(*given, polish=False), ()),
        "Without centring": (by_embeddings, [no_centring]),
        "Without the search": (by_embeddings, [no_search]),
        "From a random start": (by_embeddings, [random_start]),
        "Without either": (by_embeddings, [no_search, random_start]),
    }
    rows = []
    for name, (assign, patches) in learners.items():
        first, second, *_ = *patches, nullcontext(), nullcontext()
        with first, second:
            results = [score(assign, data) for data in (*files, files[0].sort_by_label())]
        rate = format_rate(len(files[0].texts), results[0][1])
        rows.append([name, *(figure for figure, _ in results), rate])
    write_table("embeddings", ["Learner", *header, "The first, sorted", "Texts per CPU s"], rows)
    write_table("encoding", ["Encoder", *header], [["Texts per CPU s", *encoding]])


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
