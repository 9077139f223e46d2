"""One pass over documents: each topic's typical ones, and the shares through them."""

from collections import Counter
from collections.abc import Mapping
from heapq import nlargest
from itertools import compress, islice
from typing import Any, NamedTuple

import numpy as np

from streamspec.core.batches import is_gap
from streamspec.core.tokens import as_token
from streamspec.report import timeline
from streamspec.report.examples import Example, Examples
from streamspec.report.spans import Bins, is_date
from streamspec.report.spelling import shown
from streamspec.text.tokenizer import Tokenizer
from streamspec.topics.nmf import records as gappy
from streamspec.topics.persistent import records as ordered
from streamspec.topics.snapshot import TopicSnapshot
from streamspec.types import Floats, Token

TYPICAL, EXCERPT, EXCERPT_TOKENS = 4, 360, 40
LEAST_SHARE = 0.3
"""Of a document, for it to stand for a topic that is not its main one."""
ALIKE = 0.6
"""Two documents with this part of their words in common are near copies."""


class Candidate(NamedTuple):
    merit: float
    words: frozenset[int]
    shown: dict[str, Any]


class Reading:
    """What the topics make of the examples, in memory that does not grow with their number."""

    def __init__(self, snapshot: TopicSnapshot, examples: Examples) -> None:
        self._snapshot, self._tokenizer = snapshot, snapshot.tokenizer or Tokenizer()
        telling = ~snapshot.background
        self._rows = dict(compress(((w, i) for i, w in enumerate(snapshot.words)), telling))
        self._roots = np.sqrt(snapshot.topic_word)
        self._best: list[list[Candidate]] = [[] for _ in snapshot.ids]
        self._by_place, self._by_time = Bins(), Bins()
        self._latest, self._steps = -np.inf, Counter[bool]()  # of time, by whether forward
        for example, (counts, amounts) in examples.read(self._read):
            # Without a known word a document gets the topics' weights, which say nothing of it.
            if counts and amounts.sum() > 0:
                self._note(example, examples.n_read, counts, amounts / amounts.sum())
        self._is_the_stream = snapshot.n_seen in (examples.n_read, examples.n_read - examples.n_bad)

    @property
    def n_placed(self) -> int:
        return self._by_place.count

    def typical(self) -> list[list[dict[str, Any]]]:
        return [[each.shown for each in best] for best in self._best]

    def view(self) -> dict[str, Any] | None:
        is_dated = len(self._by_time) > 1 and self._by_time.count >= self.n_placed / 2
        bins = self._by_time if is_dated else self._by_place
        if len(bins) < 2:
            return None
        is_in_order = not is_dated or self._steps[False] <= self._steps[True] / 10
        is_aligned = self._is_the_stream and is_in_order
        return timeline.of_examples(bins.spans(), self._snapshot, is_dated, is_aligned)

    def _read(self, example: Example) -> tuple[dict[int, float], Floats]:
        """The counts of its known words, by row, and each topic's amount."""
        x, snapshot = example.x, self._snapshot
        counts: Mapping[Token, Any]
        if snapshot.ordered:
            counts = Counter(x := ordered.read_one(x))
        else:
            if isinstance(x, list | tuple):
                x = Counter(map(as_token, x))
            elif isinstance(x, str):
                x = self._tokenizer(x)
            missing = getattr(snapshot, "missing", None)
            tokens, values = gappy.read_one(x, None, missing)
            counts = dict(zip(tokens, values.tolist(), strict=True))
        known = {self._rows[w]: n for w, n in counts.items() if n > 0 and w in self._rows}
        return known, np.fromiter(snapshot.transform_one(x).values(), float)

    def _note(self, example: Example, place: int, counts: dict[int, float], mix: Floats) -> None:
        self._by_place.add(place, mix)
        if example.time is not None and is_date(example.time):
            self._by_time.add(example.time, mix)
            self._steps[example.time > self._latest] += example.time != self._latest
            self._latest = example.time
        rows, amounts = list(counts), np.fromiter(counts.values(), float)
        roots = np.sqrt(amounts / amounts.sum())
        for topic in np.flatnonzero(mix >= min(LEAST_SHARE, mix.max())):
            # Its share alone would favour a document of one word, so it must resemble the topic.
            merit = float(mix[topic] * (self._roots[topic, rows] @ roots))
            best = self._best[topic]
            if len(best) < TYPICAL or merit > best[-1].merit:
                about = _excerpt(example, place) | {"share": round(float(mix[topic]), 3)}
                self._best[topic] = _admitted(Candidate(merit, frozenset(rows), about), best)


def _admitted(new: Candidate, best: list[Candidate]) -> list[Candidate]:
    """The best few, with only the best of any near copies."""
    copies = [c for c in best if len(c.words & new.words) > ALIKE * len(c.words | new.words)]
    if any(copy.merit >= new.merit for copy in copies):
        return best
    return nlargest(TYPICAL, [new, *(c for c in best if c not in copies)], lambda c: c.merit)


def _excerpt(example: Example, place: int) -> dict[str, Any]:
    x = example.x
    if isinstance(x, Mapping):
        present = ((w, n) for w, n in x.items() if not is_gap(n) and n)
        largest = nlargest(EXCERPT_TOKENS, present, lambda pair: pair[1])
        x = ", ".join(f"{shown(word)} {float(n):g}" for word, n in largest)
    elif not isinstance(x, str):
        x = " ".join(map(shown, islice(x, EXCERPT)))
    text = " ".join(x[: 20 * EXCERPT].split())
    if len(text) > EXCERPT:
        text = text[: max(text.rfind(" ", 0, EXCERPT), EXCERPT - 30)] + "…"
    return {
        "text": shown(text),
        "name": shown(place if example.name is None else example.name)[:80],
        "date": timeline.date(example.time),
    }
