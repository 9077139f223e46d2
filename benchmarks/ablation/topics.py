"""Switch off one part of `AnchorTopics` at a time, and measure what is lost."""

import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_mutual_info_score
from threadpoolctl import threadpool_limits

import streamspec
from streamspec.topics import anchor, bag_of_words, replacement

sys.path.append(str(Path(__file__).parents[1]))

from corpus import Corpus
from harness import parse_data_folder, read_documents
from results import write_table

SEEDS = range(3)
HALF_LIFE = 600


def split_at_random(rows: np.ndarray, totals: np.ndarray, *_: Any) -> tuple[np.ndarray, dict]:
    """Split each word's count among the topics at random, in place of by anchors."""
    rng = np.random.default_rng(int(totals.sum()))
    return rng.dirichlet(np.ones(rows.shape[1]), len(totals)) * totals[:, None], {}


def solve_all_topics(algorithm: Any, state: Any, *arguments: Any) -> Any:
    """Propose a whole new set of topics, as a model without a half-life does."""
    return algorithm.build_proposal(state, algorithm._fit(state, *arguments))


VARIANTS = {  # a patch, and the settings of the model
    "Default": (nullcontext(), {}),
    "Random starts in place of anchors": (
        patch.object(anchor, "split_by_anchors", split_at_random),
        {},
    ),
    "`polish=False`": (nullcontext(), {"polish": False}),
    "No k-means on small samples": (
        patch.object(bag_of_words, "count_clusterings", return_value=0),
        {},
    ),
    "No replacement of single topics": (
        patch.object(bag_of_words.BagOfWordsAlgorithm, "_replace_single_topics", solve_all_topics),
        {},
    ),
    "No matching by top words": (
        patch.object(replacement, "top_word_similarity", return_value=0.0),
        {},
    ),
}


def learn_topics(model: Any, counts: Any, words: list[str]) -> np.ndarray:
    """Return the model's topics after these documents, (k, words)."""
    model.learn_many(counts, words=words)
    model.refresh()
    snapshot = model.snapshot()
    column = {word: i for i, word in enumerate(snapshot.words)}
    padded = np.pad(snapshot.topic_word, ((0, 0), (0, 1)))
    return padded[:, [column.get(word, -1) for word in words]]


def score_corpus(build: Any, corpus: Corpus) -> tuple[float, float]:
    topic_word = learn_topics(build(20), corpus.train, corpus.words)
    return corpus.perplexity(topic_word), corpus.coherence(topic_word)


def score_small_file(build: Any, records: list[dict[str, Any]], seed: int) -> float:
    chosen = [records[i] for i in np.random.default_rng(seed).permutation(len(records))[:500]]
    texts, labels = ([record[key] for record in chosen] for key in ("text", "label"))
    model = build(10, tokenizer=streamspec.Tokenizer())
    model.learn_many(texts)
    model.refresh()
    return adjusted_mutual_info_score(labels, [str(model.predict_one(text)) for text in texts])


def score_planted(build: Any, seed: int, k: int = 20, n_words: int = 2000) -> float:
    """Return the mean l1 distance from each planted topic to its match."""
    rng = np.random.default_rng(seed)
    truth = rng.gamma(0.08, size=(k, n_words)) / (np.arange(n_words) + 10)
    truth /= truth.sum(axis=1, keepdims=True)
    counts = rng.multinomial(60, rng.dirichlet(np.full(k, 1 / k), 5000) @ truth)
    found = learn_topics(build(k), counts, [f"w{i}" for i in range(n_words)])
    distances = cdist(truth, found, "cityblock")
    errors = distances[linear_sum_assignment(distances)]
    return (errors.sum() + 2 * (k - len(errors))) / k


def count_false_births(build: Any, corpus: Corpus) -> int:
    """Count the births after three half-lives, in a shuffled stream in which nothing changes."""
    model = build(10, half_life=HALF_LIFE)
    model.learn_many(corpus.train[: 8 * HALF_LIFE], words=corpus.words)
    return sum(event.kind == "born" and event.n_seen > 3 * HALF_LIFE for event in model.events)


def main() -> None:
    folder, rows = parse_data_folder(__doc__), []
    corpus = Corpus.from_records(read_documents(folder, "20newsgroups"))
    queries = read_documents(folder, "banking77")
    for name, (patched, settings) in VARIANTS.items():
        scores = []
        for seed in SEEDS:
            build = partial(streamspec.AnchorTopics, seed=seed, **settings)
            with patched:
                small, planted = score_small_file(build, queries, seed), score_planted(build, seed)
                births = count_false_births(build, corpus)
                scores.append([*score_corpus(build, corpus), small, planted, births])
        means = zip(np.mean(scores, axis=0), (0, 3, 2, 2, 1), strict=True)
        rows.append([name, *(f"{mean:.{digits}f}" for mean, digits in means)])
    header = ["Variant", "Perplexity", "NPMI", "Small file", "Planted error", "False births"]
    write_table("ablation-topics", header, rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
