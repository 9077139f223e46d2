"""Perplexity by document completion, and the coherence of the topics' top words."""

from collections import Counter
from itertools import combinations, compress
from typing import Any

import numpy as np

from streamspec.topics.nmf import records as gappy
from streamspec.topics.persistent import records as ordered
from streamspec.topics.predictor import DOUBT
from streamspec.topics.snapshot import TopicSnapshot
from streamspec.types import Floats, Token

TOP_WORDS = 10


class DocumentScores:
    """Half of a document's words give its mix of topics, which then predicts the other half."""

    def __init__(self, snapshot: TopicSnapshot) -> None:
        self._snapshot, self._rng = snapshot, np.random.default_rng(0)
        telling = (snapshot.topic_word * ~snapshot.background).astype(np.float64)
        telling /= telling.sum(axis=1, keepdims=True) + 1e-300
        self._unigram = snapshot.weights @ telling
        self._topics = (1 - DOUBT) * telling.T + DOUBT * self._unigram[:, None]
        numbered = zip(snapshot.words, range(len(snapshot.words)), strict=True)
        self._rows = dict(compress(numbered, self._unigram > 0))
        self._ignored = set(compress(snapshot.words, snapshot.background))
        self._coherence = Coherence(list(snapshot.top_words(TOP_WORDS, relevance=1).values()))
        self._sums: Counter[str] = Counter()

    def add(self, x: Any, y: Any) -> None:
        shown, hidden = self._halves(x)
        counts = Counter(shown) + Counter(hidden)
        self._coherence.add(counts)
        unknown = sum(n for w, n in counts.items() if not (w in self._rows or w in self._ignored))
        known = sum(n for w, n in counts.items() if w in self._rows)
        self._sums.update(documents=1, unknown=unknown, known=known)
        asked = {self._rows[w]: n for w, n in Counter(hidden).items() if w in self._rows}
        rows, amounts = list(asked), np.fromiter(asked.values(), float)
        mix: Floats = np.fromiter(self._snapshot.transform_one(shown).values(), float)
        mix = mix / mix.sum() if mix.any() else self._snapshot.weights
        fit, base = (amounts @ np.log(p) for p in (self._topics[rows] @ mix, self._unigram[rows]))
        self._sums.update(asked=amounts.sum(), fit=fit, base=base)

    def figures(self) -> dict[str, float]:
        sums = self._sums
        if not sums["asked"]:
            raise ValueError("these documents have too few words that the model knows")
        return {
            "documents": sums["documents"],
            "perplexity": float(np.exp(-sums["fit"] / sums["asked"])),
            "unigram_perplexity": float(np.exp(-sums["base"] / sums["asked"])),
            "coherence": self._coherence.mean(),
            "unknown_words": sums["unknown"] / (sums["unknown"] + sums["known"]),
        }

    def _halves(self, x: Any) -> tuple[Any, Any]:
        """Each token goes to one at random; of an ordered document, the first pairs are shown."""
        snapshot = self._snapshot
        if snapshot.ordered:
            listed = ordered.read_one(x)
            return listed[: (cut := (len(listed) + 2) // 4 * 2)], listed[cut:]
        tokens, values = gappy.read_one(x, snapshot.tokenizer, getattr(snapshot, "missing", None))
        entries = [pair for pair in zip(tokens, values.tolist(), strict=True) if pair[1] > 0]
        entries.sort(key=lambda pair: repr(pair[0]))  # the draws must not depend on the keys' order
        words, counts = [w for w, _ in entries], np.array([n for _, n in entries])
        wholes = np.ceil(counts).astype(np.int64)
        first = self._rng.binomial(wholes, 0.5) * counts / wholes
        shown, hidden = (
            {w: n for w, n in zip(words, half.tolist(), strict=True) if n > 1e-9}
            for half in (first, counts - first)
        )
        return shown, hidden


class Coherence:
    """Normalised pointwise mutual information of each two top words of a topic, over documents.

    After Lau, Newman and Baldwin, "Machine Reading Tea Leaves".
    """

    def __init__(self, tops: list[list[Token]]) -> None:
        self._numbers = {w: i for i, w in enumerate(dict.fromkeys(w for t in tops for w in t))}
        pairs = [[self._numbers[w] for w in pair] for top in tops for pair in combinations(top, 2)]
        self._pairs = np.array(pairs, np.intp).reshape(-1, 2).T
        self._alone, self._both, self._n = np.zeros(len(self._numbers)), np.zeros(len(pairs)), 0

    def add(self, words: Any) -> None:
        present = np.zeros(len(self._numbers), bool)
        present[[self._numbers[w] for w in words if w in self._numbers]] = True
        self._alone += present
        self._both += present[self._pairs].all(axis=0)
        self._n += 1

    def mean(self) -> float:
        """A pair that never meets scores -1, and one that is in every document 0."""
        met = self._both > 0
        joint = np.log(self._both[met] / self._n)
        apart = np.log(self._alone[self._pairs[:, met]] / self._n).sum(axis=0)
        return float((np.sum((joint - apart) / (1e-300 - joint)) - np.sum(~met)) / max(len(met), 1))
