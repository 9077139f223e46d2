"""Texts that wait to be learnt together, which is far quicker and gives the same model."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from time import monotonic
from typing import NamedTuple, Protocol

from streamspec.core.clock import seconds
from streamspec.pipeline.threads import completed_future
from streamspec.records.documents import TextFields
from streamspec.records.fields import time_of
from streamspec.records.source import Record
from streamspec.text.tokenizer import Tokenizer
from streamspec.topics.records import DocumentTable

# Most of the cost is for each distinct word of a batch, so large batches are cheaper.
MAX_TEXTS = 8192
MAX_CHARACTERS = 8_000_000
MAX_WAIT_SECONDS = 1.0
FEW_TEXTS = 1024
"""So few are tokenized in a moment, and need not wait for the next batch to be collected."""


class TextEstimator(Protocol):
    """An estimator that learns the word counts which its tokenizer finds."""

    tokenizer: Tokenizer

    @property
    def n_seen(self) -> int:
        """The number of records that have been learnt."""

    def learn_many(self, X: DocumentTable, t: list[float | None]) -> None:
        """Learn a table of word counts."""


class _Tokenizing(NamedTuple):
    counts: Future[DocumentTable]
    times: list[float | None]  # one for each text
    records: list[Record]  # the same, or none if nothing needs them


class TextBatch:
    """Collects texts, has them tokenized, and gives their counts to the model.

    It takes only what the model cannot refuse, so bad records are still found one by one. With a
    pool, one batch is tokenized there while the next is collected. `on_learnt` gets the records
    that have been learnt, with their batch's counts, even if an error has stopped the rest.
    """

    def __init__(
        self,
        model: TextEstimator,
        fields: TextFields,
        pool: Executor | None,
        on_learnt: Callable[[list[Record], DocumentTable], None] | None = None,
    ) -> None:
        self._model, self._fields, self._pool, self._on_learnt = model, fields, pool, on_learnt
        self._tokenizing: _Tokenizing | None = None
        self._advanced_at = monotonic()
        self._failure: BaseException | None = None
        self._clear()
        self.n_waiting = 0  # collected or being tokenized

    @property
    def is_full(self) -> bool:
        """Whether the collected texts are enough for a batch."""
        return len(self._texts) >= MAX_TEXTS or self._n_characters >= MAX_CHARACTERS

    @property
    def is_stale(self) -> bool:
        """Whether the texts have waited long enough, however few they are."""
        return monotonic() - self._advanced_at >= MAX_WAIT_SECONDS

    def add(self, record: Record) -> bool:
        """Take a record if it holds a text, and say whether it did. Raises `BadRecord`."""
        text = self._fields.question(record.value)
        if not isinstance(text, str):
            return False
        time = time_of(record, self._fields.time, self._model)
        self._times.append(None if time is None else seconds(time))
        self._texts.append(text)
        if self._on_learnt:
            self._records.append(record)
        self._n_characters += len(text)
        self.n_waiting += 1
        return True

    def advance(self) -> int:
        """Start tokenizing the collected texts, and learn the batch before. Return its size."""
        if self._failure:  # or a checkpoint would pass over records that were never learnt
            raise self._failure
        previous, self._tokenizing = self._tokenizing, None
        self._advanced_at = monotonic()
        self.n_waiting = len(self._texts)
        try:
            if self._texts:
                self._tokenizing = _Tokenizing(self._tokenize(), self._times, self._records)
                self._clear()
            if previous:
                self._learn(previous)
        except BaseException as failure:
            self._failure = failure
            raise
        return len(previous.times) if previous else 0

    def learn_all(self) -> int:
        """Learn the batch that is being tokenized and the collected texts. Return how many."""
        return self.advance() + self.advance()

    def recover(self) -> None:
        """Drop the waiting texts if a batch before them has failed, so that none leaves a gap."""
        if self._failure:
            self._failure = self._tokenizing = None
            self.n_waiting = 0
            self._clear()

    def _learn(self, batch: _Tokenizing) -> None:
        counts, n_before = batch.counts.result(), self._model.n_seen
        try:
            self._model.learn_many(counts, batch.times)
        finally:
            if self._on_learnt:
                self._on_learnt(batch.records[: self._model.n_seen - n_before], counts)

    def _tokenize(self) -> Future[DocumentTable]:
        if self._pool:
            return self._pool.submit(DocumentTable.of_texts, self._texts, self._model.tokenizer)
        return completed_future(DocumentTable.of_texts(self._texts, self._model.tokenizer))

    def _clear(self) -> None:
        self._texts: list[str] = []
        self._times: list[float | None] = []
        self._records: list[Record] = []
        self._n_characters = 0
