"""Find, in one pass over documents, each topic's typical ones and share, and alerts' examples."""

from collections import Counter
from collections.abc import Mapping
from heapq import nlargest
from itertools import islice
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import numpy as np

from streamspec.core.batches import is_gap
from streamspec.core.incidents import is_date
from streamspec.core.tokens import as_token, format_token
from streamspec.report import timeline
from streamspec.report.content import Example, Examples
from streamspec.report.formatting import format_date, safe_text
from streamspec.report.incidents import select_incidents
from streamspec.report.spans import Bins
from streamspec.text.tokenizer import Tokenizer
from streamspec.topics.nmf import records as nmf_records
from streamspec.topics.persistent import records as persistent_records
from streamspec.topics.snapshot import TopicSnapshot
from streamspec.types import Floats, Token

N_TYPICAL = 4
EXCERPT_CHARACTERS, EXCERPT_TOKENS = 360, 40
MIN_TYPICAL_SHARE = 0.3
"""A document must have so much of a topic other than its main one to be typical of it."""
MAX_JACCARD_SIMILARITY = 0.6
"""Two documents with more of their words in common are near copies."""


class TypicalDocument(NamedTuple):
    """A document that may be quoted for a topic."""

    score: float
    word_rows: frozenset[int]
    quotation: dict[str, Any]


class DocumentSurvey:
    """What the topics find in the examples, in memory that does not grow with their number."""

    def __init__(self, snapshot: TopicSnapshot, examples: Examples) -> None:
        self._snapshot, self._tokenizer = snapshot, snapshot.tokenizer or Tokenizer()
        self._rows = {
            w: row for row, w in enumerate(snapshot.words) if not snapshot.background[row]
        }
        self._root_topic_word = np.sqrt(snapshot.topic_word)
        self._typical: list[list[TypicalDocument]] = [[] for _ in snapshot.ids]
        self._by_position, self._by_time = Bins(), Bins()
        self._last_time, self._n_steps_forward, self._n_steps_back = -np.inf, 0, 0
        self._incidents = select_incidents(snapshot)
        wanted = {n for each in self._incidents for n in each.alert.examples + each.latest.examples}
        self._by_origin: dict[int, Example] = {}  # the wanted records, by count in the stream
        self._by_order: dict[int, Example] = {}  # the same, if the examples are the stream
        for example, (counts, amounts) in examples.each(self._read):
            if example.number in wanted:
                self._by_origin[example.number] = example
            if examples.n_good in wanted:
                self._by_order[examples.n_good] = example
            # Without a known word a document gets the topics' weights, which say nothing of it.
            if counts and amounts.sum() > 0:
                mix = amounts / amounts.sum()
                self._add_to_timeline(example, examples.n_read, mix)
                self._offer_as_typical(example, examples.n_read, counts, mix)
        self._has_stream_length = snapshot.n_seen in (examples.n_read, examples.n_good)

    @property
    def n_placed(self) -> int:
        """The number of documents that had a known word."""
        return self._by_position.count

    @property
    def quotations(self) -> list[list[dict[str, Any]]]:
        """Each topic's typical documents, the best first."""
        return [[document.quotation for document in typical] for typical in self._typical]

    def view(self) -> timeline.View | None:
        """Return the shares by date, or else by position, if there are enough documents."""
        is_dated = len(self._by_time) > 1 and self._by_time.count >= self.n_placed / 2
        bins = self._by_time if is_dated else self._by_position
        if len(bins) < 2:
            return None
        is_in_order = not is_dated or self._n_steps_back <= self._n_steps_forward / 10
        are_the_stream = self._has_stream_length and is_in_order
        return timeline.view_examples(bins.spans(), self._snapshot, is_dated, are_the_stream)

    def quote_incidents(self) -> dict[int, list[dict[str, Any]]]:
        """Quote each incident's examples, by the number of its alert.

        A file may have changed since it was learnt, so a quotation needs a word of the label,
        if that has any.
        """
        found = (self._by_order if self._has_stream_length else {}) | self._by_origin
        quotations = {}
        for incident in self._incidents:
            alert, latest = incident.alert, incident.latest
            words = {*alert.label.split(), *latest.label.split()}
            quotations[alert.number] = [
                _quote(found[n], n)
                for n in dict.fromkeys(alert.examples + latest.examples)
                if n in found and (not words or self._has_any(found[n], words))
            ]
        return quotations

    def _has_any(self, example: Example, words: set[str]) -> bool:
        return not words.isdisjoint(map(format_token, self._count(example.x)[1]))

    def _count(self, x: Any) -> tuple[Any, Mapping[Token, Any]]:
        """Return a document as the snapshot takes it, and the count of each of its tokens."""
        if self._snapshot.ordered:
            x = persistent_records.read_one(x)
            return x, Counter(x)
        if isinstance(x, list | tuple):
            x = Counter(map(as_token, x))
        elif isinstance(x, str):
            x = self._tokenizer(x)
        tokens, values = nmf_records.read_one(x, None, getattr(self._snapshot, "missing", None))
        return x, dict(zip(tokens, values.tolist(), strict=True))

    def _read(self, example: Example) -> tuple[dict[int, float], Floats]:
        """Return the counts of a document's known words, by row, and each topic's amount."""
        x, counts = self._count(example.x)
        known = {self._rows[w]: n for w, n in counts.items() if n > 0 and w in self._rows}
        return known, np.fromiter(self._snapshot.transform_one(x).values(), float)

    def _add_to_timeline(self, example: Example, position: int, mix: Floats) -> None:
        self._by_position.add(position, mix)
        if example.time is not None and is_date(example.time):
            self._by_time.add(example.time, mix)
            self._n_steps_forward += example.time > self._last_time
            self._n_steps_back += example.time < self._last_time
            self._last_time = example.time

    def _offer_as_typical(
        self, example: Example, position: int, counts: dict[int, float], mix: Floats
    ) -> None:
        rows, amounts = list(counts), np.fromiter(counts.values(), float)
        root_frequencies = np.sqrt(amounts / amounts.sum())
        for topic in np.flatnonzero(mix >= min(MIN_TYPICAL_SHARE, mix.max())):
            # The share alone would favour a document of one word, so it is multiplied by the
            # Bhattacharyya coefficient of the document and the topic.
            score = float(mix[topic] * (self._root_topic_word[topic, rows] @ root_frequencies))
            typical = self._typical[topic]
            if len(typical) < N_TYPICAL or score > typical[-1].score:
                quotation = _quote(example, position) | {"share": round(float(mix[topic]), 3)}
                new = TypicalDocument(score, frozenset(rows), quotation)
                self._typical[topic] = _keep_best(new, typical)


def _keep_best(new: TypicalDocument, typical: list[TypicalDocument]) -> list[TypicalDocument]:
    """Keep the best few documents, and only the best of any near copies."""

    def is_copy(other: TypicalDocument) -> bool:
        common, total = other.word_rows & new.word_rows, other.word_rows | new.word_rows
        return len(common) > MAX_JACCARD_SIMILARITY * len(total)

    if any(is_copy(other) and other.score >= new.score for other in typical):
        return typical
    distinct = [other for other in typical if not is_copy(other)]
    return nlargest(N_TYPICAL, [new, *distinct], attrgetter("score"))


def _quote(example: Example, position: int) -> dict[str, Any]:
    x = example.x
    if isinstance(x, Mapping):
        present = ((word, n) for word, n in x.items() if not is_gap(n) and n)
        largest = nlargest(EXCERPT_TOKENS, present, itemgetter(1))
        x = ", ".join(f"{safe_text(word)} {float(n):g}" for word, n in largest)
    elif not isinstance(x, str):
        x = " ".join(map(safe_text, islice(x, EXCERPT_CHARACTERS)))
    text = " ".join(x[: 20 * EXCERPT_CHARACTERS].split())
    if len(text) > EXCERPT_CHARACTERS:
        last_space = text.rfind(" ", 0, EXCERPT_CHARACTERS)
        text = text[: max(last_space, EXCERPT_CHARACTERS - 30)] + "…"
    return {
        "text": safe_text(text),
        "name": safe_text(position if example.name is None else example.name)[:80],
        "date": format_date(example.time),
    }
