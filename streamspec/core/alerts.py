"""The seam between an estimator and its fast state, which sees every record as it comes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, TypeVar

from streamspec.core.events import Event, EventLog
from streamspec.types import Floats, Token

ARRIVALS = ("born", "split", "returned", "shifted")
"""The kinds of event by which a subject can get a component."""

BufferT_contra = TypeVar("BufferT_contra", contravariant=True)


class WordRoles(NamedTuple):
    """What a monitor is told of the model."""

    votes: Mapping[Token, tuple[int, float]]  # of top words: the main component's id and share
    background: Sequence[Token]  # words that say nothing of a subject
    passages: Mapping[Token, float]  # the share of the records that have a word in a footer


@dataclass(frozen=True, kw_only=True)
class Alert:
    """The start or end of an incident, before the model has named it. See `Event`."""

    has_ended: bool
    alerted_at: int  # `n_seen` at the incident's alert
    label: str  # of words that are safe to share
    component: int | None  # if it is that component as a whole which has risen
    share: float
    n_seen: int
    time: float | None
    since: int
    since_time: float | None
    observed: int
    expected: float
    examples: tuple[int, ...]


class Monitor(Protocol[BufferT_contra]):
    """A small mutable state that raises alerts between refreshes. It can be pickled."""

    def observe(self, buffer: BufferT_contra, times: Floats, n_seen: int) -> list[Alert]:
        """Take the buffer's latest records, one for each time, and return what they raise."""

    def set_topics(self, roles: WordRoles) -> None:
        """Follow the shares of a new model's components."""

    def finish(self, n_seen: int) -> list[Alert]:
        """End every open incident."""

    def to_saved(self) -> Any:
        """Return a `@stored` copy of all that has been learnt."""


def log_alert(
    log: EventLog, alert: Alert, current_ids: tuple[int, ...], nearest: int | None
) -> EventLog:
    """Add an alert to the log. A surge of a component that has just left is a burst."""
    number, has_surged = log.n_events + 1, alert.component in current_ids
    event = Event(
        number=number,
        kind="surged" if has_surged else "burst",
        id=alert.component if has_surged else nearest,
        label=alert.label,
        share=round(alert.share, 4),
        n_seen=alert.n_seen,
        time=alert.time,
        incident=number,
        since=alert.since,
        since_time=alert.since_time,
        observed=alert.observed,
        expected=round(alert.expected, 2),
        examples=alert.examples,
    )
    if alert.has_ended:
        starts = (e for e in log.events if e.incident == e.number and e.n_seen == alert.alerted_at)
        event = replace(event, kind="ended", incident=next((e.number for e in starts), None))
    return log.add([event])


def link_incidents(
    log: EventLog, earlier: EventLog, find_nearest: Callable[[str], int | None]
) -> EventLog:
    """Link each component that is new since the earlier log to an incident that it is nearest to.

    That incident is open, or has ended since the refresh before the last.
    """
    events = list(log.events)
    for i, event in enumerate(log.events):
        if event.number <= earlier.n_events or event.kind not in ARRIVALS:
            continue
        oldest = 2 * earlier.n_seen_at_review - event.n_seen
        latest = {old.incident: old for old in events[:i] if old.incident}
        for incident, old in latest.items():
            is_recent = old.kind != "ended" or old.n_seen >= oldest
            if old.since and is_recent and find_nearest(old.label) == event.id:
                events[i] = replace(event, incident=incident)
    return replace(log, events=tuple(events))
