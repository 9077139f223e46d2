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
from sklearn.metrics import adjusted_mutual_info_score, confusion_matrix
from threadpoolctl import threadpool_limits

import streamspec
from streamspec.topics import anchor, factors, refine, unsampled

sys.path.append(str(Path(__file__).parents[1]))

from corpus import Corpus
from harness import parse_data_folder, read_documents
from results import write_table

SEEDS = range(3)
SMALL_SAMPLE = 300_000


def split_at_random(rows: np.ndarray, totals: np.ndarray, *_: Any) -> tuple[np.ndarray, dict]:
    """Split each word's count among the topics at random, in place of by anchors."""
    rng = np.random.default_rng(int(totals.sum()))
    return rng.dirichlet(np.ones(rows.shape[1]), len(totals)) * totals[:, None], {}


VARIANTS = {  # a patch, and the settings of the model
    "Default": (nullcontext(), {}),
    "Random starts in place of anchors": (
        patch.object(anchor, "split_by_anchors", split_at_random),
        {},
    ),
    "`polish=False`": (nullcontext(), {"polish": False}),
    "No k-means on small samples": (patch.object(refine, "count_clusterings", return_value=0), {}),
    "Anchors in place of rotated factors": (patch.object(refine, "MAX_FACTORS", 0), {}),
    "No spare factors": (patch.object(factors, "SPARE_SHARE", 0), {}),
    "No correction by the moments": (
        patch.object(unsampled, "correct_by_moments", lambda fitted, *_: fitted),
        {},
    ),
    "No carried counts": (patch.object(unsampled, "CARRIED_WEIGHTS", ()), {}),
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


def score_small_sample(build: Any, corpus: Corpus) -> float:
    model = build(20, sample_size=SMALL_SAMPLE)
    return corpus.perplexity(learn_topics(model, corpus.sort_by_label(), corpus.words))


def score_stability(build: Any, corpus: Corpus, seed: int, k: int = 10) -> float:
    """Return the share of documents that keep their topic under another seed and window."""
    step, assignments = corpus.train.shape[0] // 25, []
    for i, window in enumerate((corpus.train[:-step], corpus.train[step:])):
        model = build(k, seed=2 * seed + i)
        learn_topics(model, window, corpus.words)
        mixes = model.transform_many(corpus.held_out, words=corpus.words)
        assignments.append(np.asarray(mixes).argmax(axis=1))
    table = confusion_matrix(*assignments)
    return table[linear_sum_assignment(-table)].sum() / table.sum()


def main() -> None:
    folder, rows = parse_data_folder(__doc__), []
    corpus = Corpus.from_records(read_documents(folder, "20newsgroups"))
    news = Corpus.from_records(read_documents(folder, "agnews_test"))
    queries = read_documents(folder, "banking77")
    for name, (patched, settings) in VARIANTS.items():
        scores = []
        for seed in SEEDS:
            build = partial(streamspec.AnchorTopics, seed=seed, **settings)
            with patched:
                small, planted = score_small_file(build, queries, seed), score_planted(build, seed)
                outgrown, kept = (
                    score_small_sample(build, corpus),
                    score_stability(build, news, seed),
                )
                scores.append([*score_corpus(build, corpus), outgrown, kept, small, planted])
        means = zip(np.mean(scores, axis=0), (0, 3, 0, 2, 2, 2), strict=True)
        rows.append([name, *(f"{mean:.{digits}f}" for mean, digits in means)])
    header = [
        "Variant",
        "Perplexity",
        "NPMI",
        "Small sample",
        "Kept",
        "Small file",
        "Planted error",
    ]
    write_table("ablation-topics", header, rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
