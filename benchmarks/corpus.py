"""Split a corpus, and score the topics of any learner on it in the same way."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from harness import read_documents
from sklearn.feature_extraction.text import CountVectorizer

TOKENIZATION = {"token_pattern": r"\b[^\W\d_]{3,}\b", "stop_words": "english"}


@dataclass
class Corpus:
    """Shuffled counts of the commonest content words, with a tenth of the documents held out."""

    train: Any
    labels: np.ndarray
    held_out: Any
    words: list[str]

    @classmethod
    def from_records(
        cls, records: list[dict[str, Any]], seed: int = 0, n_words: int = 10_000
    ) -> "Corpus":
        vectorizer = CountVectorizer(**TOKENIZATION, min_df=5, max_features=n_words)
        counts = vectorizer.fit_transform(record["text"] for record in records)
        order = np.random.default_rng(seed).permutation(np.flatnonzero(counts.getnnz(axis=1) > 2))
        held_out, train = np.split(order, [len(order) // 10])
        labels = np.array([str(records[i].get("label")) for i in train])
        words = vectorizer.get_feature_names_out().tolist()
        return cls(counts[train], labels, counts[held_out], words)

    @classmethod
    def from_sources(cls, folder: Path, names: Iterable[str]) -> "Corpus":
        """Join several data sets. A document's label is the number of its own."""
        sources = enumerate(read_documents(folder, name) for name in names)
        return cls.from_records([row | {"label": i} for i, rows in sources for row in rows])

    def sort_by_label(self) -> Any:
        """Return the training counts in an order in which each subject comes in one burst."""
        return self.train[np.argsort(self.labels, kind="stable")]

    def perplexity(self, topic_word: np.ndarray) -> float:
        """Score a random half of each held-out document's tokens, given the other half."""
        unigram = np.ravel(self.train.sum(axis=0)) + 1.0
        topics = 0.99 * topic_word / topic_word.sum(axis=1, keepdims=True)
        topics += 0.01 * unigram / unigram.sum()
        rng, log_likelihood, n_scored = np.random.default_rng(0), 0.0, 0
        for document in self.held_out:
            observed = rng.binomial(document.data, 0.5)
            columns, mix = topics[:, document.indices], np.ones(len(topics))
            for _ in range(25):
                mix = mix * (columns @ (observed / (mix @ columns))) + 2 / len(topics)
            log_likelihood += (document.data - observed) @ np.log(mix @ columns / mix.sum())
            n_scored += (document.data - observed).sum()
        return float(np.exp(-log_likelihood / n_scored))

    def coherence(self, topic_word: np.ndarray) -> float:
        """Average the NPMI, in the training documents, of each topic's ten likeliest words."""
        occurs, scores = (self.train > 0).tocsc().astype(float), []
        for top in np.argsort(-topic_word)[:, :10]:
            both = (occurs[:, top].T @ occurs[:, top]).toarray() / occurs.shape[0] + 1e-12
            npmi = np.log(np.outer(both.diagonal(), both.diagonal())) / np.log(both) - 1
            scores.append(npmi[~np.eye(10, dtype=bool)].mean())
        return float(np.mean(scores))
