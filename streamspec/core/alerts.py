"""The seam between an estimator and its fast state, which sees every record as it comes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, TypeVar

from streamspec.core.events import MAX_EVENTS, Event, EventLog
from streamspec.core.tokens import format_token
from streamspec.types import Floats, Token

MIN_SHARED_WORDS = 2
"""An incident has become the new component whose label has so many of its label's words."""

BufferT_contra = TypeVar("BufferT_contra", contravariant=True)


class WordRoles(NamedTuple):
    """What a monitor is told of the model."""

    votes: Mapping[Token, tuple[int, float]]  # of top words: the main component's id and share
    background: Sequence[Token]  # words that say nothing of a subject


@dataclass(frozen=True, kw_only=True)
class Alert:
    """The start or end of an incident, before the model has named it. See `Event`."""

    has_ended: bool
    alerted_at: int  # `n_seen` at the incident's alert
    words: tuple[Token, ...]  # that are safe to share, the most distinctive first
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
        label=" ".join(map(format_token, alert.words)),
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
    return replace(log, events=(*log.events, event)[-MAX_EVENTS:])


def link_incidents(log: EventLog, earlier: EventLog) -> EventLog:
    """Link each component that has appeared since the earlier log to the incident that it was.

    That incident is open, or has ended since the refresh before the last.
    """
    events = list(log.events)
    for i, event in enumerate(log.events):
        if event.number <= earlier.n_events or event.kind not in (
            "born",
            "split",
            "returned",
            "shifted",
        ):
            continue
        oldest = 2 * earlier.n_seen_at_review - event.n_seen
        words: dict[int | None, set[str]] = {}
        for old in events[:i]:
            if old.since is not None and not (old.kind == "ended" and old.n_seen < oldest):
                words.setdefault(old.incident, set()).update(old.label.split())
            else:  # long over, or a component's already
                words.pop(old.incident, None)
        shared = {n: len(each & set(event.label.split())) for n, each in words.items() if n}
        if max(shared.values(), default=0) >= MIN_SHARED_WORDS:
            events[i] = replace(event, incident=max(reversed(shared), key=shared.__getitem__))
    return replace(log, events=tuple(events))
