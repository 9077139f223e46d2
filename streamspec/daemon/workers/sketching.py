"""Sketch a worker's records into a shard."""

from contextlib import ExitStack
from typing import Any

from typing_extensions import override

from streamspec.core.estimator import AnyEstimator
from streamspec.pipeline.consume import MAX_REJECTION_RUN
from streamspec.pipeline.field_validation import FieldValidation
from streamspec.pipeline.ingest import Ingester, RecordOutcome
from streamspec.pipeline.shards import Shard
from streamspec.pipeline.sink import BatchSink, dead_letter
from streamspec.pipeline.summary import Summary, Timing
from streamspec.pipeline.threads import RunThreads
from streamspec.records.fields import Fields
from streamspec.records.source import Mark, Record

MAX_OUTCOMES = 10_000
"""A shard is closed once it has to tell the run of so many single records."""
MIN_WARM_START_RECORDS = 256


class _ShardIngester(Ingester):
    """Leaves the dead letters to the run. Some are of predictions, and come after their records."""

    outcomes: list[tuple[Record, RecordOutcome]]

    @override
    def set_aside(self, record: Record, reason: str) -> None:
        excerpt = None if record.value is None else dead_letter(record, reason)["record"]
        rejected = record._replace(value=excerpt, problem=reason)
        self.outcomes.append((rejected, RecordOutcome(is_learnt=False, problem=reason)))


class ShardBuilder:
    """Learns records into an empty estimator, and moves the worker's positions as a run would.

    What follows the last learnt record stays out of the shard. The run takes that item by item,
    so its rules for a run of rejections, and for bad records at a file's end, hold as ever.
    """

    def __init__(
        self,
        sketch: AnyEstimator,
        fields: Fields,
        validation: FieldValidation,
        positions: dict[str, Any],
        *,
        is_log: bool,
        max_records: float,
        predictions: BatchSink | None,
        predictor: AnyEstimator | None,
    ) -> None:
        self._shard, self._validation, self._positions = Shard(sketch), validation, positions
        self._is_log, self._room = is_log, max_records
        self._tail: list[Record | Mark] = []
        self._is_warm = False
        self._stack, threads = ExitStack(), RunThreads(sketch, Timing())
        self._stack.enter_context(threads.running())
        self._ingester = _ShardIngester(
            sketch, fields, Summary(), None, predictions, threads.tokenizer
        )
        self._ingester.outcomes = self._shard.outcomes
        if predictor is not None:
            self._ingester.predictor = predictor

    @property
    def is_full(self) -> bool:
        """Whether the shard must be closed before it takes more."""
        return (
            self._room <= 0
            or len(self._tail) >= MAX_REJECTION_RUN
            or len(self._shard.outcomes) >= MAX_OUTCOMES
        )

    def add(self, item: Record | Mark) -> None:
        """Take the next item of the source."""
        if isinstance(item, Mark):
            self._add_to_tail(item)
            return
        validation = self._validation
        outcome = self._ingester.ingest(item, may_wait=validation.has_passed)
        if not outcome.is_learnt:
            self._add_to_tail(self._shard.outcomes.pop()[0])  # which the ingester has just added
            return
        if self._tail:
            self._absorb_tail()
        if not validation.has_passed:
            validation.observe(item, outcome)
            self._shard.outcomes.append((Record(item.where, ""), outcome))
        self._shard.positions[item.stream] = self._positions[item.stream] = item.position
        self._room -= 1
        self._ingester.advance_if_full()

    def warm_start(self, model: AnyEstimator) -> None:
        """Let online steps start from the run's model, once there are rows to set the scales."""
        sketch = self._shard.sketch
        if not self._is_warm and sketch.n_seen >= MIN_WARM_START_RECORDS:
            sketch._learner.warm_start(model._learner)
            self._is_warm = True

    def close(self) -> list[Record | Mark]:
        """Finish the work, and return the items for the run."""
        with self._stack:
            self._ingester.catch_up()
            self._ingester.flush_sinks()  # no position may pass a record whose output is lost
        sketch = self._shard.sketch
        if not sketch.n_seen:
            return self._tail
        sketch._learner.flush()  # which the run would otherwise have to do
        return [Mark(shard=self._shard), *self._tail]

    def _moves_position(self, item: Record | Mark) -> bool:
        return bool(item.stream) and (self._is_log or isinstance(item, Mark))

    def _add_to_tail(self, item: Record | Mark) -> None:
        self._tail.append(item)
        if self._moves_position(item):
            self._positions[item.stream] = item.position

    def _absorb_tail(self) -> None:
        for item in self._tail:
            if self._moves_position(item):
                self._shard.positions[item.stream] = item.position
            if isinstance(item, Record):
                self._shard.outcomes.append((item, RecordOutcome(False, item.problem)))
        self._tail = []
