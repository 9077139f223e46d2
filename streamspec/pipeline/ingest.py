"""What happens to one record: it is learnt, or it is set aside with a dead letter.

`streamspec.learn` and Spark both give their records to an `Ingester`.
"""

from concurrent.futures import Executor
from typing import NamedTuple, cast

from streamspec.core.estimator import AnyEstimator
from streamspec.errors import BadRecord
from streamspec.pipeline.sink import Message, Sink, dead_letter
from streamspec.pipeline.summary import Summary
from streamspec.pipeline.text_batch import FEW_TEXTS, TextBatch, TextEstimator
from streamspec.records.documents import TextFields
from streamspec.records.fields import Fields, label
from streamspec.records.source import Record
from streamspec.text.tokenizer import Tokenizer


class RecordOutcome(NamedTuple):
    """What became of a record. One with neither a problem nor a warning is called usable."""

    is_learnt: bool
    problem: str = ""  # why it was rejected, or why it tells the model nothing
    warning: str = ""  # why the field options may be mistyped, although it was learnt


USABLE = RecordOutcome(is_learnt=True)


class Ingester:
    """Turns records into samples for a model, sets the bad ones aside, and counts both.

    Texts may wait in a batch, so call `catch_up` before the model is saved or used.
    """

    def __init__(
        self,
        model: AnyEstimator,
        fields: Fields,
        summary: Summary,
        dead_letters: Sink | None = None,
        predictions: Sink | None = None,
        tokenizer_pool: Executor | None = None,
    ) -> None:
        self._model, self._fields, self._summary = model, fields, summary
        self._dead_letters, self._predictions = dead_letters, predictions
        self.predictor = model
        """The estimator that gives every answer. It may be set to another one at any time."""
        self._texts: TextBatch | None = None
        # A subclass of the tokenizer may split a single text in its own way.
        has_tokenizer = type(getattr(model, "tokenizer", None)) is Tokenizer
        has_tokenizer &= not getattr(model, "embeds", False)  # which needs more than counts
        if predictions:  # each needs its record's words at once, so no text can wait
            predictions.on_too_large = self._set_prediction_aside
        elif has_tokenizer and isinstance(fields, TextFields) and not fields.embedding:
            self._texts = TextBatch(cast(TextEstimator, model), fields, tokenizer_pool)

    @property
    def n_waiting(self) -> int:
        """The number of texts that have been taken, and that the model has yet to learn."""
        return self._texts.n_waiting if self._texts else 0

    @property
    def writes_predictions(self) -> bool:
        """Whether each record that is learnt is also predicted."""
        return self._predictions is not None

    def ingest(self, record: Record, may_wait: bool = True) -> RecordOutcome:
        """Learn a record or set it aside. A text that waits counts as usable, words or none."""
        try:
            if record.problem:
                raise BadRecord(record.problem)
            if may_wait and self._texts and self._texts.add(record):
                return USABLE
            return self._learn(record)
        except BadRecord as error:
            self.set_aside(record, str(error))
            return RecordOutcome(is_learnt=False, problem=str(error))

    def set_aside(self, record: Record, reason: str) -> None:
        """Count a record as rejected, and send its dead letter."""
        self._summary.count_rejection(record, reason)
        if self._dead_letters:
            self._dead_letters.write(dead_letter(record, reason), record.key)

    def advance_if_full(self) -> None:
        """Pass on the waiting texts, if they make a whole batch."""
        if self._texts and self._texts.is_full:
            self._summary.learnt += self._texts.advance()

    def advance_if_stale(self) -> None:
        """Pass on the waiting texts, if they have waited long enough."""
        if texts := self._texts:
            is_slow_stream = texts.n_waiting <= FEW_TEXTS
            if texts.is_stale:
                self._summary.learnt += texts.learn_all() if is_slow_stream else texts.advance()

    def catch_up(self) -> None:
        """Learn every text that is waiting."""
        if self._texts:
            self._summary.learnt += self._texts.learn_all()

    def recover(self) -> None:
        """Learn the waiting texts after an error, or drop them if their batch caused it."""
        if self._texts:
            self._texts.recover()
        self.catch_up()

    def flush_sinks(self) -> None:
        """Wait until every prediction and dead letter is durable."""
        # Predictions go first, since one that is too large becomes a dead letter.
        for sink in (self._predictions, self._dead_letters):
            if sink:
                sink.flush()

    def _learn(self, record: Record) -> RecordOutcome:
        model = self._model
        sample = self._fields.sample(record, model)
        self.catch_up()  # the model must see its records in the source's order
        answer = None
        if self._predictions and model._supervised:  # a fair prediction has not seen its target
            answer = self.predictor._answer(sample.question)
        model.learn_one(*sample.arguments)  # type: ignore[attr-defined]
        self._summary.learnt += 1
        if self._predictions:
            answer = answer or self.predictor._answer(sample.question)
            message = {"position": record.where, **label(record.value), **answer}
            self._predictions.write(message, record.key)
        if sample.problem or sample.warning:
            return RecordOutcome(is_learnt=True, problem=sample.problem, warning=sample.warning)
        return USABLE

    def _set_prediction_aside(self, prediction: Message, key: bytes | None) -> None:
        record = Record(prediction["position"], prediction, key=key)
        self.set_aside(record, "it was learnt, but its prediction is too large for the broker")
