"""Build a run from its options, and see it through. `streamspec.learn` is such a run."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from copy import copy
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from streamspec.core.estimator import AnyEstimator, Estimator
from streamspec.core.incidents import KINDS
from streamspec.core.settings import CHANGEABLE_SETTINGS
from streamspec.daemon.endpoints import OUTPUT_OPTIONS, Endpoints
from streamspec.daemon.options import RunOptions
from streamspec.daemon.workers.pool import RunContext
from streamspec.daemon.workers.splitting import split_sources
from streamspec.pipeline.checkpointer import Checkpointer
from streamspec.pipeline.consume import Consumer
from streamspec.pipeline.delivery import Delivery
from streamspec.pipeline.event_feed import EventFeed
from streamspec.pipeline.export import EXPORTED_FILES, Exporter, choose_lineage
from streamspec.pipeline.folder import (
    OUTBOX_FILE,
    REJECTED_FILE,
    STATE_FILES,
    Checkpoint,
    locked,
    open_state,
    resume,
)
from streamspec.pipeline.health import HealthMonitor
from streamspec.pipeline.ingest import Ingester
from streamspec.pipeline.published import last_event_number
from streamspec.pipeline.signals import SignalGuard
from streamspec.pipeline.sink import RejectedFile, Sink
from streamspec.pipeline.summary import RunSummary, Summary
from streamspec.pipeline.threads import RunThreads
from streamspec.records.fields import Fields, fields_class, fields_of
from streamspec.records.source import Source
from streamspec.storage.files import LATEST_FILE, MODEL_FILE

log = logging.getLogger(__name__)


def learn(model: AnyEstimator, *sources: Any, **options: Any) -> Summary:
    """Feed an estimator from each source in turn, with checkpoints, exports and other outputs.

    This is the command `streamspec learn` as a function. A bad record is set aside, and does not
    stop the run.

    Parameters
    ----------
    model : Estimator
        It is changed in place. To read text, a topic model needs a tokenizer.
    *sources : str, path or iterable
        Files, folders, `kafka://HOST:PORT/TOPIC` URLs, or iterables of records or (x, y) pairs.
    **options
        The options of `streamspec learn` other than the model's settings, with underscores. One
        that takes several names also takes a list. If `state` holds a model of the same
        settings, `model` goes on from it. There is also `stop`, a `threading.Event` that ends
        the run.

    Returns
    -------
    Summary
        How many records were learnt, rejected and skipped.

    Raises
    ------
    BadSource
        If a source cannot be read, or has no usable record.
    BadFile
        If the state or export folder is damaged, in use, or another model's.
    OSError
        If an output cannot be written, or some `events` are undelivered when the sources end.
    ValueError
        If an option is invalid, or contradicts the stored model.
    TypeError
        If there is no such option, or `model` is not a streamspec estimator.

    Examples
    --------
    >>> import streamspec
    >>> model = streamspec.AnchorTopics(2, tokenizer=streamspec.Tokenizer())
    >>> summary = streamspec.learn(model, ["The shuttle reached orbit", {"text": 7}])
    >>> summary.learnt, summary.first_rejection
    (1, "item 2: the field 'text' holds 7, not text")
    """
    if not isinstance(model, Estimator):
        raise TypeError(
            f"a {type(model).__name__} cannot be checkpointed: pass a streamspec estimator, "
            "with tokenizer=streamspec.Tokenizer() if it is to read text"
        )

    def choose_model(stored: AnyEstimator | None) -> AnyEstimator:
        if stored is not None:
            resume(model, stored)
        return model

    checked = RunOptions.from_keywords(**options)
    daemon = Daemon(model.family, choose_model, sources, checked, model.device)
    daemon.run()
    return daemon.summary


def choose_field_options(
    family: str, options: RunOptions, stored: Mapping[str, Any]
) -> dict[str, Any]:
    """Return how this run reads records, in the form that a checkpoint stores.

    Each option is the one that was given, or else the stored one, or else the default.
    """
    cls = fields_class(family)
    values = options.values or stored.get("values") or "json"
    chosen = cls.combine_options(options.given_fields(family), stored)
    return cls.default_options() | {"values": values} | chosen


@dataclass
class Daemon:
    """One run. Another thread may watch its `summary` and `sources` as it goes."""

    family: str
    choose_model: Callable[[AnyEstimator | None], AnyEstimator]  # given the stored one, if any
    given_sources: Sequence[Any]
    options: RunOptions
    device: str | None = None
    summary: RunSummary = field(default_factory=RunSummary)
    sources: list[Source] = field(default_factory=list)
    checkpoint: Checkpoint | None = None

    def run(self) -> Checkpoint:
        """Learn until the sources end or the run is stopped."""
        options = self.options
        options.check_for(self.family)
        endpoints = Endpoints(self.given_sources, options, self.family)
        with ExitStack() as stack:
            if options.state:
                stack.enter_context(locked(options.state, *STATE_FILES))
            if options.export:
                stack.enter_context(locked(options.export, *EXPORTED_FILES))
            self.checkpoint, has_new_settings = self._open_checkpoint()
            consumer = self._assemble(self.checkpoint, has_new_settings, endpoints, stack)
            consumer.consume()
        return self.checkpoint

    def _open_checkpoint(self) -> tuple[Checkpoint, bool]:
        """Return the model to go on from, and whether this run changes its settings or curation."""
        state = self.options.state
        stored = open_state(state, self.device) if state else None
        if stored is None:
            return Checkpoint(self.choose_model(None)), False
        model = self.choose_model(stored.estimator)
        has_new_settings = any(
            getattr(model, name, None) != getattr(stored.estimator, name, None)
            for name in CHANGEABLE_SETTINGS
        )
        return replace(stored, model=model), has_new_settings or bool(model._unsaved_edits)

    def _assemble(
        self, checkpoint: Checkpoint, must_save: bool, endpoints: Endpoints, stack: ExitStack
    ) -> Consumer:
        options, summary, model = self.options, self.summary, checkpoint.estimator
        guard, exporter = SignalGuard(options.stop), self._open_exporter(checkpoint)

        stored = fields_class(self.family).implied_options(model) | checkpoint.options
        field_options = choose_field_options(self.family, options, stored)
        self._check_against_stored(field_options, checkpoint)
        fields = fields_of(self.family, field_options)
        _check_time(model, fields, endpoints.all_are_topics)

        self.sources += endpoints.open_sources(checkpoint, fields, field_options["values"], stack)
        for source in self.sources:
            starts = source.find_start(checkpoint.positions)
            checkpoint.positions |= starts
            must_save |= bool(starts)
        dead_letters: Sink | None
        announcements, predictions, dead_letters = (
            endpoints.open_sink(name, guard.is_stopping, stack) for name in OUTPUT_OPTIONS
        )
        if options.state and not dead_letters:
            dead_letters = RejectedFile(options.state / REJECTED_FILE)

        summary.checkpoints.last_at = _written_at(options.state, MODEL_FILE)
        summary.snapshots.last_at = _written_at(options.export, LATEST_FILE)
        events = self._open_event_feed(checkpoint, endpoints, guard, stack)
        threads = RunThreads(model, summary.solves)
        threads.on_events = events.offer
        ingester = Ingester(model, fields, summary, dead_letters, predictions, threads.tokenizer)

        def copy_model() -> AnyEstimator:
            with guard:
                ingester.catch_up()
                return copy(model)

        if options.workers > 1:
            run = RunContext(checkpoint, options, field_options, fields, copy_model)
            self.sources[:] = split_sources(self.sources, endpoints, run, stack)
        checkpointer = Checkpointer(
            checkpoint=checkpoint,
            folder=options.state,
            sources=self.sources,
            ingester=ingester,
            threads=threads,
            summary=summary,
            events=events,
            exporter=exporter,
            announcements=announcements,
            keep_checkpoints=options.keep_checkpoints,
            checkpoint_seconds=options.checkpoint_seconds,
            export_seconds=options.export_seconds,
        )

        health = HealthMonitor(summary)
        if options.listen is not None:
            from streamspec.pipeline import monitor  # other runs need no HTTP or Prometheus

            listener = monitor.listening_socket(options.listen)
            collector = monitor.RunCollector(model, summary, health, events)
            stack.enter_context(monitor.serving_metrics(collector, health, listener))
            log.info("health and metrics are at %s", monitor.url_of(listener))
        if must_save or checkpoint.unsent_event:  # the run may have nothing else to save
            checkpointer.save_start()
        return Consumer(checkpointer, field_options, guard, health, options.checkpoint_every)

    def _open_event_feed(
        self, checkpoint: Checkpoint, endpoints: Endpoints, guard: SignalGuard, stack: ExitStack
    ) -> EventFeed:
        state, destinations, delivery = self.options.state, endpoints.event_destinations, None
        outbox = state / OUTBOX_FILE if state else None
        if destinations or (outbox and outbox.exists()):  # what a crash left there must be dropped
            delivery = Delivery(outbox, last_event_number(checkpoint.estimator))
            stack.enter_context(delivery.sending(destinations, guard.is_stopping))
        return EventFeed(checkpoint, delivery, self.options.event_kind or KINDS, self.summary)

    def _open_exporter(self, checkpoint: Checkpoint) -> Exporter | None:
        options = self.options
        if not options.export:
            return None
        lineage = choose_lineage(options.export, checkpoint, options.state, options.replace_export)
        return Exporter(options.export, options.keep, options.export_users, lineage)

    def _check_against_stored(self, chosen: Mapping[str, Any], checkpoint: Checkpoint) -> None:
        stored, conflicts = checkpoint.options, ""
        may_be_renamed = self.options.replay or stored.get("rejections")
        if "proven" in stored and stored["values"] != chosen["values"]:
            conflicts = f"values is {stored['values']}, not {chosen['values']}"
        elif not may_be_renamed:
            conflicts = fields_class(self.family).find_conflicts(stored, chosen, is_resuming=True)
        if conflicts:
            raise ValueError(
                f"the stored model differs: {conflicts}. "
                "Leave that option out, or use another --state"
            )


def _check_time(model: AnyEstimator, fields: Fields, has_timestamps: bool) -> None:
    in_event_time = isinstance(model.half_life, timedelta)
    if fields.time and not in_event_time and not fields.learns_from_time:
        raise ValueError("--time-field is for a --half-life in time, such as 7d, or a --report")
    if in_event_time and not fields.time and not has_timestamps:
        raise ValueError("a --half-life in time needs --time-field, except from Kafka")


def _written_at(folder: Path | None, name: str) -> float | None:
    return (folder / name).stat().st_mtime if folder and (folder / name).exists() else None
