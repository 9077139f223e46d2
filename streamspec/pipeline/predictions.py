"""Predictions that wait to be made together, after their records have been learnt."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import wait
from functools import partial
from typing import Any, NamedTuple

from streamspec.core.answering import Answerer
from streamspec.core.batches import isolate_failures
from streamspec.core.estimator import AnyEstimator
from streamspec.errors import BadRecord
from streamspec.pipeline.sink import BatchSink, Message
from streamspec.pipeline.threads import ThreadRunner
from streamspec.records.fields import label
from streamspec.records.source import Record
from streamspec.topics.records import DocumentTable

TOO_LARGE = "it was learnt, but its prediction is too large for the broker"
MAX_QUESTIONS = 1024
MIN_SHARE_SOLVED = 1 / 4
"""Answers wait for the solver while its model has seen less than this share of the stream."""


class _Batch(NamedTuple):
    messages: list[Message]  # which lack their answers
    keys: list[bytes | None]
    questions: Any  # a sequence
    counts: DocumentTable | None = None  # of all the questions, if they are texts


class PredictionQueue:
    """Takes the records that a model has learnt, and writes their predictions in that order.

    A record that cannot be answered is set aside. Once the sink has failed, every call raises its
    error, so that no checkpoint can pass a record whose prediction was lost.
    """

    def __init__(
        self, model: AnyEstimator, sink: BatchSink, set_aside: Callable[[Record, str], None]
    ) -> None:
        self._model, self._sink, self._set_aside = model, sink, set_aside
        self._is_supervised = model._supervised
        self._predictor, self._answerer = model, model._new_answerer(self._is_supervised)
        self._batches: list[_Batch] = []
        self._failure: BaseException | None = None
        self.n_waiting = 0
        sink.on_too_large = partial(self._reject, TOO_LARGE)

    @property
    def is_full(self) -> bool:
        """Whether enough records are waiting for a batch."""
        return self.n_waiting >= MAX_QUESTIONS

    def prepare(self, predictor: AnyEstimator) -> None:
        """Call this before a record is learnt, since a fair prediction has not seen its target."""
        if not self._is_supervised:
            return
        has_same_buffer = self._answerer.buffers[-1] is predictor._learner.buffer
        if self.n_waiting and not has_same_buffer:
            self.write(self._predictor)
        if not self.n_waiting:
            self._begin(predictor)

    def add(self, record: Record, question: Any) -> None:
        """Take a record that has just been learnt."""
        if not self._batches or self._batches[-1].counts is not None:
            self._batches.append(_Batch([], [], []))
        messages, keys, questions, _ = self._batches[-1]
        keys.append(record.key)
        messages.append(_start_message(record))
        questions.append(question)
        self.n_waiting += 1

    def add_texts(self, records: list[Record], counts: DocumentTable) -> None:
        """Take the first so many texts of a batch, which have just been learnt."""
        if records:
            messages, keys = list(map(_start_message, records)), [each.key for each in records]
            whole = counts if len(records) == len(counts.texts) else None
            self._batches.append(_Batch(messages, keys, counts.texts[: len(records)], whole))
            self.n_waiting += len(records)

    def write(self, predictor: AnyEstimator) -> None:
        """Answer the waiting records, and write their predictions.

        An unexpected error is raised only after all the others have been written.
        """
        if self._failure:
            raise self._failure
        if not self._is_supervised:
            self._begin(predictor)
        batches, self._batches, self.n_waiting = self._batches, [], 0
        try:
            errors = [error for batch in batches for error in self._write_batch(batch)]
        except BaseException as failure:
            self._failure = failure
            raise
        for error in errors:
            if not isinstance(error, BadRecord):
                raise error

    def flush(self) -> None:
        """Wait until the predictions that have been written are durable."""
        if self._failure:
            raise self._failure
        self._sink.flush()

    def _begin(self, predictor: AnyEstimator) -> None:
        _wait_for_usable_model(predictor)
        if predictor is not self._predictor:
            is_prequential = self._is_supervised and predictor is self._model
            self._predictor, self._answerer = predictor, predictor._new_answerer(is_prequential)
        self._answerer.begin()

    def _write_batch(self, batch: _Batch) -> list[Exception]:
        messages, keys, questions, counts = batch
        answerer: Answerer = self._answerer

        def answer(start: int, stop: int) -> Sequence[Mapping[str, Any]]:
            has_counts = counts is not None and stop - start == len(keys)
            return answerer.answer(counts if has_counts else questions[start:stop], start)

        errors = []
        for start, stop, found in isolate_failures(answer, 0, len(keys), Exception):
            if isinstance(found, Exception):
                cause = found if isinstance(found, BadRecord) else type(found).__name__
                self._reject(f"learnt, but not predicted: {cause}", messages[start], keys[start])
                errors.append(found)
                continue
            answered = messages[start:stop]
            for message, each in zip(answered, found, strict=True):
                message.update(each)
            self._sink.write_many(answered, keys[start:stop])
        return errors

    def _reject(self, reason: str, message: Message, key: bytes | None) -> None:
        self._set_aside(Record(message["position"], message, key=key), reason)


def _start_message(record: Record) -> Message:
    return {"position": record.where, **label(record.value)}


def _wait_for_usable_model(model: AnyEstimator) -> None:
    """Keep the start of a backlog from outrunning the solver, and so from getting empty answers."""
    learner = model._learner
    learner.collect(wait=False)
    while isinstance(runner := learner.runner, ThreadRunner) and runner.jobs:
        engine = runner.engine
        if engine.state.tracker.ids and engine.n_seen >= MIN_SHARE_SOLVED * learner.n_seen:
            return
        wait([runner.jobs[0].future])
        learner.collect(wait=False)
