"""Perplexity by document completion, and the coherence of the topics' top words."""

from collections import Counter
from collections.abc import Iterable
from itertools import combinations, compress
from typing import Any

import numpy as np
from typing_extensions import override

from streamspec.evaluation.api import Scorer
from streamspec.records.documents import require_tokenizer
from streamspec.topics.embedding.records import read_text
from streamspec.topics.nmf import records as nmf_records
from streamspec.topics.persistent import records as persistent_records
from streamspec.topics.predictor import UNIGRAM_SMOOTHING
from streamspec.topics.snapshot import TopicSnapshot
from streamspec.types import Floats, Token

N_COHERENCE_WORDS = 10


class DocumentScorer(Scorer):
    """Infers a document's mix of topics from half of its words, and predicts the other half.

    This is document completion, as in Wallach, Murray, Salakhutdinov and Mimno, "Evaluation
    Methods for Topic Models". Background words and repeated passages are not scored.
    """

    def __init__(self, snapshot: TopicSnapshot) -> None:
        snapshot = snapshot.uncurated or snapshot  # without a hidden topic, no words would sum to 1
        self._snapshot, self._rng = snapshot, np.random.default_rng(0)
        topic_word = (snapshot.topic_word * ~snapshot.background).astype(np.float64)
        topic_word /= topic_word.sum(axis=1, keepdims=True) + 1e-300
        self._unigram = snapshot.weights @ topic_word  # (words,)
        self._word_topic = (
            1 - UNIGRAM_SMOOTHING
        ) * topic_word.T + UNIGRAM_SMOOTHING * self._unigram[:, None]
        self._rows = {w: row for row, w in enumerate(snapshot.words) if self._unigram[row] > 0}
        self._background = set(compress(snapshot.words, snapshot.background))
        top_words = snapshot.top_words(N_COHERENCE_WORDS, relevance=1)
        self._coherence = Coherence(list(top_words.values()))
        self._sums: Counter[str] = Counter()

    @override
    def add(self, x: object, y: object) -> None:
        observed, held_out = self._split(x)
        counts = Counter(observed) + Counter(held_out)
        self._coherence.add(counts)
        n_known = sum(n for w, n in counts.items() if w in self._rows)
        n_unknown = sum(
            n for w, n in counts.items() if w not in self._rows and w not in self._background
        )
        self._sums.update(documents=1, unknown=n_unknown, known=n_known)

        scored = {self._rows[w]: n for w, n in Counter(held_out).items() if w in self._rows}
        rows, amounts = list(scored), np.fromiter(scored.values(), float)
        mix: Floats = np.fromiter(self._snapshot.transform_one(observed).values(), float)
        mix = mix / mix.sum() if mix.any() else self._snapshot.weights
        self._sums.update(
            scored=amounts.sum(),
            log_likelihood=amounts @ np.log(self._word_topic[rows] @ mix),
            unigram_log_likelihood=amounts @ np.log(self._unigram[rows]),
        )

    @override
    def scores(self) -> dict[str, float]:
        sums = self._sums
        if not sums["scored"]:
            raise ValueError("these documents have too few words that the model knows")
        return {
            "documents": sums["documents"],
            "perplexity": float(np.exp(-sums["log_likelihood"] / sums["scored"])),
            "unigram_perplexity": float(np.exp(-sums["unigram_log_likelihood"] / sums["scored"])),
            "coherence": self._coherence.mean(),
            "unknown_words": sums["unknown"] / (sums["unknown"] + sums["known"]),
        }

    def _split(self, x: object) -> tuple[Any, Any]:
        """Split a document in two: at random, or between two pairs if its order matters."""
        snapshot = self._snapshot
        if snapshot.ordered:
            sequence = persistent_records.read_one(x)
            middle = (len(sequence) + 2) // 4 * 2
            return sequence[:middle], sequence[middle:]
        missing = getattr(snapshot, "missing", None)
        document = nmf_records.read_one(x, snapshot.tokenizer, missing)
        tokens, values = snapshot.passage_filter.strip_one(*document)
        entries = [(w, n) for w, n in zip(tokens, values.tolist(), strict=True) if n > 0]
        entries.sort(key=lambda entry: repr(entry[0]))  # the draws must not depend on key order
        words, counts = [w for w, _ in entries], np.array([n for _, n in entries])
        n_draws = np.ceil(counts).astype(np.int64)  # a count need not be whole
        first_half = self._rng.binomial(n_draws, 0.5) * counts / n_draws
        observed, held_out = (
            {w: n for w, n in zip(words, half.tolist(), strict=True) if n > 1e-9}
            for half in (first_half, counts - first_half)
        )
        return observed, held_out


class EmbeddingScorer(Scorer):
    """Measures how close texts' vectors lie to their topics, and the coherence of the words."""

    def __init__(self, snapshot: TopicSnapshot) -> None:
        self._snapshot, self._tokenizer = snapshot, require_tokenizer(snapshot)
        top_words = snapshot.top_words(N_COHERENCE_WORDS, relevance=1)
        self._coherence = Coherence(list(top_words.values()))
        self._n_documents, self._novelty = 0, 0.0

    @override
    def add(self, x: Any, y: object) -> None:
        self._novelty += self._snapshot.score_one(x)
        self._n_documents += 1
        self._coherence.add(self._tokenizer(read_text(x)))

    @override
    def scores(self) -> dict[str, float]:
        if not self._n_documents:
            raise ValueError("there are no documents to score")
        return {
            "documents": self._n_documents,
            "novelty": self._novelty / self._n_documents,
            "coherence": self._coherence.mean(),
        }


def start_scorer(snapshot: TopicSnapshot) -> Scorer:
    """Start the scorer that suits a topic model."""
    return EmbeddingScorer(snapshot) if snapshot.embeds else DocumentScorer(snapshot)


class Coherence:
    """The normalised pointwise mutual information of each two top words of a topic.

    Co-occurrence is counted over documents, after Lau, Newman and Baldwin, "Machine Reading Tea
    Leaves".
    """

    def __init__(self, top_words: list[list[Token]]) -> None:
        distinct = dict.fromkeys(word for words in top_words for word in words)
        self._index = {word: i for i, word in enumerate(distinct)}
        pairs = [
            (self._index[a], self._index[b])
            for words in top_words
            for a, b in combinations(words, 2)
        ]
        self._pairs = np.array(pairs, np.intp).reshape(-1, 2).T  # (2, pairs)
        self._word_counts = np.zeros(len(self._index))
        self._pair_counts = np.zeros(len(pairs))
        self._n_documents = 0

    def add(self, words: Iterable[Token]) -> None:
        """Count one document."""
        is_present = np.zeros(len(self._index), bool)
        is_present[[self._index[word] for word in words if word in self._index]] = True
        self._word_counts += is_present
        self._pair_counts += is_present[self._pairs].all(axis=0)
        self._n_documents += 1

    def mean(self) -> float:
        """Average over the pairs. One that never occurs scores -1, and one that always does 0."""
        occurs, n = self._pair_counts > 0, self._n_documents
        log_joint = np.log(self._pair_counts[occurs] / n)
        log_independent = np.log(self._word_counts[self._pairs[:, occurs]] / n).sum(axis=0)
        npmi = (log_joint - log_independent) / (1e-300 - log_joint)
        return float((np.sum(npmi) - np.sum(~occurs)) / max(len(occurs), 1))
