"""Find documents in records: texts, lists of tokens, or counts of words."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse
from typing_extensions import TypedDict, override

from streamspec.core.tokens import format_token
from streamspec.errors import BadRecord, excerpt
from streamspec.records.fields import TEXT_FLAG, Fields, Sample, lookup, time_of
from streamspec.records.keys import ID_KEY, refuse_unknown_keys
from streamspec.records.source import Counts, Record
from streamspec.text.tokenizer import Tokenizer
from streamspec.topics.embedding.records import EmbeddedText
from streamspec.topics.nmf.records import read_many
from streamspec.topics.records import CountedText, find_documents
from streamspec.topics.snapshot import TopicSnapshot
from streamspec.topics.task import TextOptions
from streamspec.types import Token

EMBEDDING_FLAG = "--embedding-field"


class TopicQuestion(TypedDict, total=False):
    """A document, in one of three forms."""

    text: str
    """For a model that has a tokenizer."""
    counts: dict[str, float | None]
    """Words and their counts. Write a column number as "7", and an n-gram as "new_york"."""
    tokens: list[str | int]
    """In place of a text. Persistent topics need them in order."""
    embedding: list[float]
    """For a model of embeddings: the text's vector. By default the model's encoder gives it."""


@dataclass(frozen=True, kw_only=True)
class TextFields(TextOptions, Fields):
    """Reads a record's document."""

    takes_plain_text = True

    @override
    def sample(self, record: Record, model: Any) -> Sample:
        value, tokenizer = record.value, model.tokenizer
        if self._embeds(model):
            text = self.question_for(value, model)
            is_blank = not (self.embedding or text.strip())
            t = time_of(record, self.time, model)
            return Sample((text, t), text, "there are no words in it" if is_blank else "")
        words = self.question(value) if tokenizer or model.ordered else self._find_counts(value)
        if tokenizer and isinstance(words, str):
            counts = tokenizer(words)
            words = CountedText(counts, words) if type(counts) is dict else counts
        elif tokenizer and tokenizer.stop_words and isinstance(words, Counts):
            dropped = set(tokenizer.stop_words)
            words = {word: n for word, n in words.items() if str(word).lower() not in dropped}
        t = time_of(record, self.time, model)
        return Sample((words, t), words, "" if words else "there are no words in it")

    @override
    def question(self, value: object) -> str | list[Any] | Counts:
        if isinstance(value, str | list | Counts):
            return value
        text = lookup(value, self.text, TEXT_FLAG)
        if not isinstance(text, str | list):
            raise BadRecord(f"the field {self.text!r} holds {excerpt(text)}, not text")
        return text

    @property
    @override
    def document_field(self) -> str | None:
        return None if self.embedding else self.text

    @override
    def question_for(self, value: Any, snapshot: TopicSnapshot) -> Any:
        # A null text in JSON or Parquet is what CSV has as an empty cell.
        has_fields = isinstance(value, Mapping) and not isinstance(value, Counts)
        is_null = has_fields and lookup(value, self.text, TEXT_FLAG) is None
        document = "" if is_null else self.question(value)
        if self._embeds(snapshot):
            vector = lookup(value, self.embedding, EMBEDDING_FLAG) if self.embedding else None
            return EmbeddedText.of(document, vector)
        if isinstance(document, str) and not snapshot.ordered:
            require_tokenizer(snapshot)
        return document

    @override
    def read_request(self, body: Mapping[str, Any], snapshot: TopicSnapshot) -> Any:
        refuse_unknown_keys(body, (*TopicQuestion.__annotations__, ID_KEY))
        text, counts, tokens = body.get("text"), body.get("counts"), body.get("tokens")
        if snapshot.embeds:
            if counts is not None or tokens is not None or {"text", "embedding"}.isdisjoint(body):
                raise BadRecord("give text, as a string, or its embedding, or both")
            return EmbeddedText.of(text, body.get("embedding"))
        if "embedding" in body:
            raise BadRecord("this model counts words, and takes no embedding")
        if snapshot.ordered:
            if tokens is None and isinstance(text, str):
                return text
            if tokens is not None and text is None:
                return tokens
            raise BadRecord("give either text, as a string, or tokens")
        if counts is None and text is None and isinstance(tokens, list):
            return tokens
        if counts is None and isinstance(text, str):
            if not snapshot.tokenizer:
                raise BadRecord("this model has no tokenizer: send counts, not text")
            return text
        if counts is None or text is not None:
            raise BadRecord("give either text, as a string, or counts, or a list of tokens")
        numbers = {int, float, type(None)}  # a model that allows no gaps refuses None itself
        if not isinstance(counts, dict) or not set(map(type, counts.values())) <= numbers:
            raise BadRecord("counts: give an object of words and their counts")
        words = _find_words_that_are_not_text(snapshot)
        return {words.get(key, key): count for key, count in counts.items()} if words else counts

    @override
    def read_example(self, record: Record, snapshot: TopicSnapshot) -> tuple[Any, None]:
        # A text stays whole, since the report quotes it.
        if snapshot.embeds:
            return self.question_for(record.value, snapshot), None
        return self.question(record.value), None

    @classmethod
    @override
    def split_batch(
        cls, X: Any, words: Sequence[Token] | None, snapshot: TopicSnapshot
    ) -> Iterable[Any]:
        documents = find_documents(X)
        if documents is not None:
            return documents
        is_matrix = issparse(X) or (isinstance(X, np.ndarray) and X.ndim == 2)
        if snapshot.ordered or not (is_matrix or nw.dependencies.is_into_dataframe(X)):
            records: Iterable[Any] = X
            return records
        table = read_many(X, words, None, getattr(snapshot, "missing", None))
        return (dict(zip(tokens, counts.tolist(), strict=True)) for tokens, counts in table.rows())

    @classmethod
    @override
    def default_options(cls) -> dict[str, Any]:
        return {"text": cls.text}  # in the file format, topics have a "time" only if it is set

    def _embeds(self, model: Any) -> bool:
        if self.embedding and not model.embeds:
            raise ValueError(f"{EMBEDDING_FLAG} is for --method embedding")
        if model.embeds and not (self.embedding or model.encoder):
            raise ValueError(
                f"--method embedding needs {EMBEDDING_FLAG}, or a model with --encoder"
            )
        return bool(model.embeds)

    def _find_counts(self, value: Any) -> Any:
        """Return the counts in the field, or else the record itself as counts."""
        if isinstance(value, str | Counts):
            return value  # the model refuses text, and says to pass a tokenizer
        has_default_field = isinstance(value, Mapping) and self.text == TextOptions.text
        if has_default_field and not isinstance(value.get(self.text), str | Mapping):
            return {token: count for token, count in value.items() if token != self.time}
        return lookup(value, self.text, TEXT_FLAG)


@lru_cache(1)  # a server has one snapshot at a time
def _find_words_that_are_not_text(snapshot: TopicSnapshot) -> dict[str, Token]:
    """Return the model's column numbers and n-grams, by the JSON key that stands for each."""
    words = set(snapshot.words).union(*(passage.words for passage in snapshot.passages))
    others = sorted((word for word in words if not isinstance(word, str)), key=repr)
    return {key: word for word in others if (key := format_token(word)) not in words}


def require_tokenizer(model: Any) -> Tokenizer:
    """Return the tokenizer of an estimator or snapshot that is about to be given text."""
    if not isinstance(model.tokenizer, Tokenizer):
        raise ValueError(
            "this model learnt from word counts, and how to split text as they were split is "
            "unknown: use it from Python, or learn with tokenizer=streamspec.Tokenizer()"
        )
    return model.tokenizer
