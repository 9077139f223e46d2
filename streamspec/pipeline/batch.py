"""Texts that wait to be learnt together, which is far quicker and gives the same model."""

from concurrent.futures import Executor, Future
from time import monotonic
from typing import Any

from streamspec.core.clock import seconds
from streamspec.records.fields import Fields, TextFields, time_of
from streamspec.records.source import Record
from streamspec.text.tokenizer import Tokenizer
from streamspec.topics.records import Table

MOST_TEXTS, MOST_CHARACTERS = 8192, 8_000_000
"""Most of the cost is for each distinct word of a batch, so large ones are cheaper."""
MOST_SECONDS = 1.0


class Batch:
    """It takes only what the model cannot refuse, so bad records are still found one by one.

    Another thread counts the words of some while the next are read.
    """

    def __init__(self, model: Any, fields: Fields, counter: Executor) -> None:
        self._model, self._fields, self._counter = model, None, counter
        self._counting: tuple[Future[Table], list[float | None]] | None = None
        self._advanced_at = monotonic()
        self._failure: BaseException | None = None
        if isinstance(fields, TextFields) and type(model.tokenizer) is Tokenizer:
            self._fields = fields
        self._empty()

    def __len__(self) -> int:
        return len(self._texts) + (len(self._counting[1]) if self._counting else 0)

    @property
    def is_full(self) -> bool:
        return len(self._texts) >= MOST_TEXTS or self._characters >= MOST_CHARACTERS

    @property
    def is_stale(self) -> bool:
        return monotonic() - self._advanced_at >= MOST_SECONDS

    def add(self, record: Record) -> bool:
        """Says whether the record could join. Raises `BadRecord`."""
        fields = self._fields
        if not (fields and isinstance(text := fields.question(record.value), str)):
            return False
        t = time_of(record, fields.time, self._model)
        self._times.append(None if t is None else seconds(t))
        self._texts.append(text)
        self._characters += len(text)
        return True

    def advance(self) -> int:
        """Hand the waiting texts to the counter, and learn those that it had. Says how many."""
        if self._failure:  # or a save would pass over records that were never learnt
            raise self._failure
        earlier, self._counting, self._advanced_at = self._counting, None, monotonic()
        try:
            if self._texts:
                table = self._counter.submit(Table.of_texts, self._texts, self._model.tokenizer)
                self._counting = table, self._times
                self._empty()
            if earlier:
                self._model.learn_many(earlier[0].result(), earlier[1])
        except BaseException as failure:
            self._failure = failure
            raise
        return len(earlier[1]) if earlier else 0

    def learn(self) -> int:
        """Learn them all, and say how many that was."""
        return self.advance() + self.advance()

    def salvage(self) -> int:
        """After an error, learn the waiting texts, or drop them if the error was among them."""
        if self._failure:
            self._failure = self._counting = None
            self._empty()
        return self.learn()

    def _empty(self) -> None:
        self._texts: list[str] = []
        self._times: list[float | None] = []
        self._characters = 0
