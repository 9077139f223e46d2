"""Load a corpus, and score topics on it the same way whoever learnt them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from xopen import xopen

SPLITTING = {"token_pattern": r"\b[^\W\d_]{3,}\b", "stop_words": "english"}


def read(folder: Path, name: str) -> list[dict[str, Any]]:
    """The records of the JSON Lines file in `folder` whose name starts with `name`."""
    path = next(iter(sorted(folder.rglob(f"{name}*.jsonl*"))), None)
    if path is None:
        raise SystemExit(f"no {name}*.jsonl file under {folder}")
    with xopen(path, encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


@dataclass
class Corpus:
    """Shuffled, cut to the commonest content words, and with a tenth of the documents held out."""

    train: Any
    labels: np.ndarray
    held_out: Any
    words: list[str]
    texts: list[str]  # of the training documents

    @classmethod
    def of(cls, records: list[dict[str, Any]], seed: int, n_words: int = 10_000) -> "Corpus":
        vectorizer = CountVectorizer(**SPLITTING, min_df=5, max_features=n_words)
        counts = vectorizer.fit_transform(record["text"] for record in records)
        order = np.random.default_rng(seed).permutation(np.flatnonzero(counts.getnnz(axis=1) > 2))
        held_out, train = np.split(order, [len(order) // 10])
        labels = np.array([str(records[i].get("label")) for i in train])
        if len(set(labels)) == 1:  # clusters stand in for subjects
            weighted = TfidfTransformer().fit_transform(counts[train])
            labels = KMeans(20, n_init=1, random_state=0).fit_predict(weighted)
        words = vectorizer.get_feature_names_out().tolist()
        return cls(
            counts[train], labels, counts[held_out], words, [records[i]["text"] for i in train]
        )

    def in_order(self) -> list[list[str]]:
        """The training documents as lists of their known words."""
        split, known = CountVectorizer(**SPLITTING).build_analyzer(), set(self.words)
        return [[word for word in split(text) if word in known] for text in self.texts]

    def perplexity(self, topic_word: np.ndarray) -> float:
        """Of a random half of each held-out document's tokens, given the other half."""
        unigram = np.ravel(self.train.sum(axis=0)) + 1.0
        topics = 0.99 * topic_word / topic_word.sum(axis=1, keepdims=True)
        topics += 0.01 * unigram / unigram.sum()
        rng, log_chance, asked = np.random.default_rng(0), 0.0, 0
        for document in self.held_out:
            shown = rng.binomial(document.data, 0.5)
            columns, mix = topics[:, document.indices], np.ones(len(topics))
            for _ in range(25):
                mix = mix * (columns @ (shown / (mix @ columns))) + 2 / len(topics)
            log_chance += (document.data - shown) @ np.log(mix @ columns / mix.sum())
            asked += (document.data - shown).sum()
        return float(np.exp(-log_chance / asked))

    def coherence(self, topic_word: np.ndarray) -> float:
        """Mean NPMI, over training documents, of the pairs in each topic's ten likeliest words."""
        occurs, scores = (self.train > 0).tocsc().astype(float), []
        for top in np.argsort(-topic_word)[:, :10]:
            both = (occurs[:, top].T @ occurs[:, top]).toarray() / occurs.shape[0] + 1e-12
            npmi = np.log(np.outer(both.diagonal(), both.diagonal())) / np.log(both) - 1
            scores.append(npmi[~np.eye(10, dtype=bool)].mean())
        return float(np.mean(scores))
