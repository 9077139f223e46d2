"""A worker's record loop. It sketches a backlog, and passes on the records of a live stream.

A record that the run learns itself also feeds alerts, the history and online steps, which need
the model. So a worker sketches only what one process could not keep up with.
"""

from contextlib import ExitStack
from copy import deepcopy
from itertools import count
from time import monotonic
from typing import Protocol

from streamspec.core.estimator import AnyEstimator
from streamspec.core.schedule import FIRST_REFRESHES
from streamspec.daemon.workers.protocol import Job, Reply, Report, Status
from streamspec.daemon.workers.sketching import ShardBuilder
from streamspec.errors import BadSource
from streamspec.pipeline.field_validation import FieldValidation
from streamspec.pipeline.folder import Checkpoint
from streamspec.pipeline.positions import Positions
from streamspec.pipeline.signals import TICK_SECONDS
from streamspec.records.source import Mark, Record
from streamspec_connectors.files.sharing import FileShare

MAX_LIVE_LAG = 4096
"""A worker that is further behind an endless source than so many records starts a shard."""
MIN_SHARD_SECONDS, MAX_SHARD_SECONDS = 1.0, 10.0
"""Between these, a shard lasts as long as the worker has run, so a new run soon shows a model."""
MAX_CLOSING_SHARE = 0.05
"""A shard also lasts so long that closing and sending it takes no more than this share."""


class RunLink(Protocol):
    """A worker's way to its run."""

    def send(self, message: Report) -> None:
        """Send a report."""

    def has_reply(self) -> bool:
        """Say whether `receive` would return at once."""

    def receive(self) -> Reply:
        """Wait for the next reply."""


class ShareReader:
    """Reads one share of a source, and reports to the run a few times a second."""

    def __init__(self, job: Job, link: RunLink, stack: ExitStack) -> None:
        self._job, self._link = job, link
        empty = job.template.estimator
        checkpoint = Checkpoint(empty, positions=job.positions, options=job.stored_options)
        self._positions = checkpoint.positions
        values = job.field_options["values"]
        [self._source] = job.endpoints.open_sources(checkpoint, job.fields, values, stack)
        self._predictions = job.endpoints.open_sink("predictions", lambda: False, stack)
        # This only tells when the run's own validation needs no more outcomes.
        unsaved = Checkpoint(empty, options=deepcopy(job.stored_options))
        self._validation = FieldValidation(
            unsaved, Positions(unsaved), job.field_options, self._source.log
        )
        self._items: list[Record | Mark] = []  # to be passed on as they are
        self._is_passing_on = False  # whether there is a record among them
        self._shard: ShardBuilder | None = None
        self._shard_numbers = count()
        self._has_warm_start = empty._learner.engine.algorithm.has_warm_start
        self._model: AnyEstimator | None = None  # the latest copy of the run's
        self._is_reply_due = False
        self._started_at = self._reported_at = self._shard_started_at = monotonic()
        self._closing_seconds = 0.0

    def read(self) -> None:
        """Read to the end. What came before an error of the source still reaches the run."""
        try:
            for item in self._source.read(self._positions):
                if isinstance(item, Mark) and not item.stream:
                    self._tick()
                    continue
                self._take(item)
                if self._shard and self._shard.is_full:
                    self._report(closes_shard=True)
                elif monotonic() - self._reported_at > TICK_SECONDS:
                    self._tick()
        except BadSource:
            self._report(closes_shard=True)
            raise
        self._report(closes_shard=True, is_last=True)

    def _take(self, item: Record | Mark) -> None:
        if not (self._shard or self._is_passing_on or isinstance(item, Mark)):
            self._is_passing_on = self._source.endless and self._lag() <= MAX_LIVE_LAG
            if not self._is_passing_on:
                self._open_shard()
        if self._shard:
            self._shard.add(item)
        else:
            self._items.append(item)
            self._positions[item.stream] = item.position

    def _tick(self) -> None:
        """Report, unless a shard could use the time in which the run is busy."""
        if not self._shard:
            self._report()
            return
        if self._has_warm_start and self._model is not None:
            self._shard.warm_start(self._model)
        if not self._is_reply_due or self._link.has_reply():
            self._report(closes_shard=self._is_shard_due())

    def _lag(self) -> int:
        return sum(self._source.lag().values())

    def _open_shard(self) -> None:
        job, predictor = self._job, None
        max_records = job.max_shard_records
        if self._predictions:
            predictor = self._fetch_model()
            # No record is predicted by a model that has seen less than half of those before it.
            max_records = min(max_records, max(predictor.n_seen, FIRST_REFRESHES[0]))
        self._shard = ShardBuilder(
            job.template.new_sketch(job.number, next(self._shard_numbers)),
            job.fields,
            self._validation,
            self._positions,
            is_log=bool(self._source.log),
            max_records=max_records,
            predictions=self._predictions,
            predictor=predictor,
        )
        self._shard_started_at = monotonic()

    def _is_shard_due(self) -> bool:
        seconds = min(self._shard_started_at - self._started_at, MAX_SHARD_SECONDS)
        if self._source.endless and not self._lag():
            seconds = 0
        seconds = max(seconds, MIN_SHARD_SECONDS, self._closing_seconds / MAX_CLOSING_SHARE)
        return monotonic() - self._shard_started_at >= min(seconds, self._job.max_shard_seconds)

    def _fetch_model(self) -> AnyEstimator:
        self._report(wants_model=True)
        self._wait_for_reply()
        assert self._model is not None
        return self._model

    def _report(
        self, closes_shard: bool = False, wants_model: bool = False, is_last: bool = False
    ) -> None:
        items, self._items, self._is_passing_on = self._items, [], False
        started, shard = monotonic(), self._shard if closes_shard else None
        if shard:
            items += shard.close()
            self._shard, wants_model = None, self._has_warm_start and not is_last
        closing_seconds = monotonic() - started
        self._wait_for_reply()
        source, started = self._source, monotonic()
        status = Status(source.trouble(), source.lag(), source.progress(), source.skipped)
        tally = source.tally if is_last and isinstance(source, FileShare) else None
        self._link.send(Report(items, status, wants_model, is_last, tally))
        self._is_reply_due, self._reported_at = True, monotonic()
        if shard:
            self._closing_seconds = closing_seconds + self._reported_at - started

    def _wait_for_reply(self) -> None:
        if not self._is_reply_due:
            return
        reply, self._is_reply_due = self._link.receive(), False
        if reply.model is not None:
            self._model = reply.model
