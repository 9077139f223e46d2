"""What happens to one record: it is learnt, or it is set aside with a dead letter.

`streamspec.learn` and Spark both give their records to an `Ingester`.
"""

from concurrent.futures import Executor
from time import monotonic
from typing import NamedTuple, cast

from streamspec.core.estimator import AnyEstimator
from streamspec.errors import BadRecord
from streamspec.pipeline.predictions import PredictionQueue
from streamspec.pipeline.sink import BatchSink, Sink, dead_letter
from streamspec.pipeline.summary import Summary
from streamspec.pipeline.text_batch import FEW_TEXTS, TextBatch, TextEstimator
from streamspec.records.documents import TextFields
from streamspec.records.fields import Fields
from streamspec.records.source import Record
from streamspec.text.tokenizer import Tokenizer

PAUSE_PER_RECORD_SECONDS, MAX_PROMPT_RECORDS = 0.001, 32
"""For each such pause of the source, one of the next records is predicted at once, and alone."""


class RecordOutcome(NamedTuple):
    """What became of a record. One with neither a problem nor a warning is called usable."""

    is_learnt: bool
    problem: str = ""  # why it was rejected, or why it tells the model nothing
    warning: str = ""  # why the field options may be mistyped, although it was learnt


USABLE = RecordOutcome(is_learnt=True)


class Ingester:
    """Turns records into samples for a model, sets the bad ones aside, and counts both.

    Texts and predictions may wait in a batch, so call `catch_up` before the model is saved or used.
    """

    def __init__(
        self,
        model: AnyEstimator,
        fields: Fields,
        summary: Summary,
        dead_letters: Sink | None = None,
        predictions: BatchSink | None = None,
        tokenizer_pool: Executor | None = None,
    ) -> None:
        self._model, self._fields, self._summary = model, fields, summary
        self._dead_letters = dead_letters
        self._predictions = predictions and PredictionQueue(model, predictions, self.set_aside)
        self._caught_up_at = monotonic()
        self._n_prompt, self._has_read_since_tick = 0, False
        self.predictor = model
        """The estimator that gives every answer. It may be set to another one at any time."""
        self._texts: TextBatch | None = None
        # A subclass of the tokenizer may split a single text in its own way.
        has_tokenizer = type(getattr(model, "tokenizer", None)) is Tokenizer
        has_tokenizer &= not getattr(model, "embeds", False)  # which needs more than counts
        if has_tokenizer and isinstance(fields, TextFields) and not fields.embedding:
            on_learnt = self._predictions.add_texts if self._predictions else None
            self._texts = TextBatch(cast(TextEstimator, model), fields, tokenizer_pool, on_learnt)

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
        if self._predictions:
            self._has_read_since_tick = True
            if not (self._predictions.n_waiting or self.n_waiting):
                n_earned = int((monotonic() - self._caught_up_at) / PAUSE_PER_RECORD_SECONDS)
                self._n_prompt = min(self._n_prompt + n_earned, MAX_PROMPT_RECORDS)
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
        """Pass on what is waiting, if it makes a whole batch or the stream is too slow for one."""
        if self._texts and self._texts.is_full:
            self._summary.learnt += self._texts.advance()
            self._write_predictions()
        elif self._n_prompt:
            self._n_prompt -= 1
            self.catch_up()
        elif self._predictions and self._predictions.is_full:
            self._write_predictions()

    def advance_if_stale(self) -> None:
        """Pass on what has waited long enough. Call this at every tick."""
        has_read, self._has_read_since_tick = self._has_read_since_tick, False
        texts, is_slow_stream = self._texts, self.n_waiting <= FEW_TEXTS
        if self._predictions and (is_slow_stream or not has_read):
            self._learn_texts()
        elif texts and texts.is_stale:
            self._summary.learnt += texts.learn_all() if is_slow_stream else texts.advance()
        self._write_predictions()

    def catch_up(self) -> None:
        """Learn every text that is waiting, and write every prediction."""
        self._learn_texts()
        self._write_predictions()

    def recover(self) -> None:
        """Catch up after an error, but drop the waiting texts if their batch caused it."""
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
        model, predictions = self._model, self._predictions
        sample = self._fields.sample(record, model)
        self._learn_texts()  # the model must see its records in the source's order
        if predictions:
            predictions.prepare(self.predictor)
        model.learn_one(*sample.arguments)  # type: ignore[attr-defined]
        self._summary.learnt += 1
        if predictions:
            predictions.add(record, sample.question)
        if sample.problem or sample.warning:
            return RecordOutcome(is_learnt=True, problem=sample.problem, warning=sample.warning)
        return USABLE

    def _learn_texts(self) -> None:
        if self._texts:
            self._summary.learnt += self._texts.learn_all()

    def _write_predictions(self) -> None:
        if self._predictions and self._predictions.n_waiting:
            self._predictions.write(self.predictor)
            self._caught_up_at = monotonic()
