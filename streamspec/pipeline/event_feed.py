"""Pass each of a model's events on to the log, the metrics and the outbox."""

import logging
from collections import deque
from collections.abc import Collection
from dataclasses import replace
from hashlib import sha256
from time import time

from streamspec.core.events import MAX_EVENTS, Event
from streamspec.core.incidents import KIND_GROUPS, KINDS, count_open_incidents, iso_date
from streamspec.core.registry import get_task
from streamspec.pipeline.delivery import Delivery
from streamspec.pipeline.folder import Checkpoint
from streamspec.pipeline.origins import HORIZON, Origins
from streamspec.pipeline.published import last_event_number
from streamspec.pipeline.sink import Message
from streamspec.pipeline.summary import RunSummary
from streamspec.records.source import Record, Source

CHAT_MARKUP = str.maketrans({"<": "‹", "@": "＠"})
"""With these a label could make a link in a chat room, or call everyone in it."""

log = logging.getLogger(__name__)


class EventFeed:
    """Follows a run's events. Only `offer` may be called from the solver's thread."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        delivery: Delivery | None,
        kinds: Collection[str],
        summary: RunSummary,
    ) -> None:
        self._checkpoint, self._model = checkpoint, checkpoint.estimator
        self.delivery, self._kinds, self._summary = delivery, kinds, summary
        self.counts = dict.fromkeys(KINDS, 0)  # in this run
        self.last_number = self._last_offered = last_event_number(self._model)
        if checkpoint.unsent_event:  # readers must learn that their latest events are void
            self.last_number = checkpoint.unsent_event - 1
        self._offered: deque[Event] = deque()
        self._taken = deque(
            (event for event in self._model.events if event.number <= self.last_number), MAX_EVENTS
        )
        self._origins = Origins(checkpoint.origins)
        self.n_open_incidents = count_open_incidents(self._taken)
        # Without a half-life no event names records, and only an alert of drift needs their times.
        self._keeps_places = self._model.half_life is not None
        self._keeps_times = self._keeps_places or get_task(self._model.family).follows_drift

    def note_record(self, count: int, record: Record, source: Source) -> None:
        """Remember the origin of the record that has this count in the model."""
        if self._keeps_times:
            when = round(time(), 3) if source.is_pipe else record.time
            if self._keeps_places or when is not None:
                self._origins.by_count[count] = record.where, when

    def offer(self, events: tuple[Event, ...]) -> None:
        """Queue the new events of a log, which may drop them before the run next looks."""
        if events and events[-1].number > self._last_offered:
            self._offered.extend(event for event in events if event.number > self._last_offered)
            self._last_offered = events[-1].number

    def take(self) -> None:
        """Log and count the new events, and put them in the outbox."""
        engine = self._model._learner.engine
        n_flushed = engine.n_seen  # any event that is not taken now is later
        # The model has the events of any step that did not run in the thread, and any alerts
        # that the engine's log gets only at the next flush.
        logged = self._model.events
        offered = [self._offered.popleft() for _ in range(len(self._offered))]
        new = {e.number: e for e in (*offered, *logged) if e.number > self.last_number}
        events = [new[number] for number in sorted(new)]
        if self.delivery and events:
            messages = [self._compose(event) for event in events if event.kind in self._kinds]
            try:
                self.delivery.outbox.add(map(str, self.delivery.senders), messages)
            except OSError:  # a later checkpoint must not pass over them
                self._offered.extend(offered)
                raise
        self._checkpoint.unsent_event = 0
        for event in events:
            text = str(self._origins.locate(event))
            log.info("event %d: %s", event.number, text)
            if event.kind in KIND_GROUPS["alerts"] and event.kind != "ended":
                self._summary.alerts += 1
                self._summary.last_alert = text
            self.counts[event.kind] += 1
            self.last_number = event.number
        self.last_number = max(self.last_number, engine.log.n_events)  # some may be hidden
        if events:
            self._taken.extend(events)
            self.n_open_incidents = count_open_incidents(self._taken)
        self._origins.trim(n_flushed, self._taken)

    def store_origins(self) -> None:
        """Put in the checkpoint what its events, and the next run's first alerts, refer to."""
        horizon = HORIZON if getattr(self._model, "false_alarm_rate", 0) else 0
        self._checkpoint.origins = self._origins.pack(self._model.n_seen, self._taken, horizon)

    def release(self) -> None:
        """Send the events that have been taken, since no crash can undo them any more."""
        if self.delivery:
            self.delivery.outbox.release(self.last_number)

    def _compose(self, event: Event) -> Message:
        located = self._origins.locate(event)
        label, name = (text and text.translate(CHAT_MARKUP) for text in (event.label, event.name))
        for_chat = replace(located.event, label=label or "", name=name)
        return located.portable() | {
            "text": f"event {event.number}: {located._replace(event=for_chat)}",
            "positions": located.positions or [None] * len(event.examples),
            "key": event_key(event),
            "queued": iso_date(time()),
        }


def event_key(event: Event) -> str:
    """Name an event by its content, since two models, or two copies of one, share numbers."""
    content = (event.kind, event.id, event.label, event.share, event.n_seen, event.time)
    return f"{event.number}-{sha256(ascii(content).encode()).hexdigest()[:16]}"
