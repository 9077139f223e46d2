"""Find, in one pass over documents, what the page shows of them beside each topic and alert."""

from heapq import nlargest
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from streamspec.core.incidents import is_date
from streamspec.core.tokens import format_token
from streamspec.report import timeline
from streamspec.report.breakdown import Breakdown
from streamspec.report.content import Example, Examples
from streamspec.report.incidents import select_incidents
from streamspec.report.quoting import quote
from streamspec.report.reading import DocumentReader, Reading
from streamspec.report.spans import Bins
from streamspec.topics.labels import split_label
from streamspec.topics.snapshot import TopicSnapshot
from streamspec.types import Floats

N_TYPICAL = 4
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
        self._snapshot, self._reader = snapshot, DocumentReader(examples.model, snapshot)
        self.breakdown = Breakdown()
        self._root_topic_word = np.sqrt(snapshot.topic_word)
        self._typical: list[list[TypicalDocument]] = [[] for _ in snapshot.ids]
        self._by_position, self._by_time = Bins(), Bins()
        self._last_time, self._n_steps_forward, self._n_steps_back = -np.inf, 0, 0
        self._incidents = select_incidents(snapshot)
        wanted = {n for each in self._incidents for n in each.alert.examples + each.latest.examples}
        self._by_origin: dict[int, Example] = {}  # the wanted records, by count in the stream
        self._by_order: dict[int, Example] = {}  # the same, if the examples are the stream
        for example, reading in examples.each_in_batches(
            self._reader.read_many, self._reader.check
        ):
            if example.number in wanted:
                self._by_origin[example.number] = example
            if examples.n_good in wanted:
                self._by_order[examples.n_good] = example
            self.breakdown.add(example.group, reading.topic)
            if reading.mix.any():
                self._add_to_timeline(example, examples.n_read, reading.mix)
                self._offer_as_typical(example, examples.n_read, reading)
        self._has_stream_length = snapshot.n_seen in (examples.n_read, examples.n_good)

    @property
    def n_placed(self) -> int:
        """The number of documents that had a topic."""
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
            words = {*split_label(alert.label), *split_label(latest.label)} - {""}
            quotations[alert.number] = [
                quote(found[n], n)
                for n in dict.fromkeys(alert.examples + latest.examples)
                if n in found and (not words or self._has_any(found[n], words))
            ]
        return quotations

    def _has_any(self, example: Example, words: set[str]) -> bool:
        tokens = self._reader.count_tokens([example.x]).tokens
        return not words.isdisjoint(map(format_token, tokens))

    def _add_to_timeline(self, example: Example, position: int, mix: Floats) -> None:
        self._by_position.add(position, mix)
        if example.time is not None and is_date(example.time):
            self._by_time.add(example.time, mix)
            self._n_steps_forward += example.time > self._last_time
            self._n_steps_back += example.time < self._last_time
            self._last_time = example.time

    def _offer_as_typical(self, example: Example, position: int, reading: Reading) -> None:
        _, mix, rows, counts = reading
        root_frequencies = np.sqrt(counts / counts.sum())
        for topic in np.flatnonzero(mix >= min(MIN_TYPICAL_SHARE, mix.max())):
            # The share alone would favour a document of one word, so it is multiplied by the
            # Bhattacharyya coefficient of the document and the topic.
            score = float(mix[topic] * (self._root_topic_word[topic, rows] @ root_frequencies))
            typical = self._typical[topic]
            if len(typical) < N_TYPICAL or score > typical[-1].score:
                quotation = quote(example, position) | {"share": round(float(mix[topic]), 3)}
                if quotation["text"]:  # an embedding may come without its text
                    new = TypicalDocument(score, frozenset(rows.tolist()), quotation)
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
