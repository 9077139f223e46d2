"""Texts that wait to be learnt together, which is far quicker and gives the same model."""

from typing import Any

from streamspec.models.clock import seconds
from streamspec.runner.fields import Fields, TextFields, time_of
from streamspec.runner.source import Record
from streamspec.text.tokenizer import Tokenizer

MOST_TEXTS, MOST_CHARACTERS = 8192, 4_000_000


class Batch:
    """It takes only what the model cannot refuse, so bad records are still found one by one."""

    def __init__(self, model: Any, fields: Fields) -> None:
        self._model, self._fields = model, None
        if isinstance(fields, TextFields) and type(model.tokenizer) is Tokenizer:
            self._fields = fields
        self._empty()

    def __len__(self) -> int:
        return len(self._texts)

    @property
    def is_full(self) -> bool:
        return len(self._texts) >= MOST_TEXTS or self._characters >= MOST_CHARACTERS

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

    def learn(self) -> int:
        """Says how many records that was."""
        if texts := self._texts:
            self._model.learn_many(texts, self._times)
            self._empty()
        return len(texts)

    def _empty(self) -> None:
        self._texts: list[str] = []
        self._times: list[float | None] = []
        self._characters = 0
