"""What has happened to the components: births, retirements, shifts and surges."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from streamspec.core.history import History, Mixtures
from streamspec.core.tracking import ComponentTracker, Labels
from streamspec.storage.codec import stored
from streamspec.types import Floats

Kind: TypeAlias = Literal[
    "burst",
    "surged",
    "ended",
    "rose",
    "fell",
    "born",
    "split",
    "returned",
    "shifted",
    "joined",
    "retired",
    "curated",
    "restored",
]
DEPARTURES = ("joined", "retired")
Labeller: TypeAlias = Callable[[], Labels]
"""Labels are costly, so they are computed only when there is an event to describe."""

DEFAULT_FALSE_ALARM_RATE = 5e-5
MAX_FALSE_ALARM_RATE = 0.01
MAX_EVENTS = 500
SHIFTED_BELOW, RETURNED_ABOVE = 0.8, 0.9
"""Similarity to its origin at which a component has shifted, and at which it may do so again."""
SURGE_RATIO, SURGE_STANDARD_ERRORS = 2.0, 5.0
"""A surge exceeds the usual share by this factor, and by so many standard errors."""
MIN_SURGE_OBSERVATIONS = 100
BASELINE_RATIO, MIN_BASELINE_SPANS = 4, 4
"""The usual share is measured on this many times as many records as the recent share."""
RECENT_SPANS = 4
"""An event's share is the mean over so many of the latest spans."""


@stored("event")
@dataclass(frozen=True)
class Event:
    """An alert, or a change among a model's components.

    Attributes
    ----------
    number : int
        Counts the model's events from 1, so that a reader can tell which it has seen. A rollback
        leaves a gap.
    kind : str
        The alerts are "burst", for a group of words that is rising, and "surged", for a
        component's share. "ended" closes an alert's incident. An item of a leaderboard "rose" or
        "fell" when its score moved by more than its uncertainty. The level of a regression's
        target also "rose" or "fell", and an expert's share "surged" or "fell".

        A component is "born", or has "split" from another, or has "returned" under its old id.
        It has "shifted" once it is far from what it first stood for. It leaves when it has
        "joined" another, or else is "retired".

        A model has been "curated" when a user's edit, or a merge, has changed its names, joins,
        hidden topics, stop words or seeds. The label says how. It has been "restored" when it has
        gone back to an earlier checkpoint, which voids the events of the records after `n_seen`.
    id : int or None
        The component's id. For a burst and its end it is the nearest topic's, or None if no
        topic is near. For an item or a target it is None.
    label : str
        A few words on the component or the burst, or the item's or the target's name.
    share : float
        Its share of the latest records.
    n_seen : int
        The number of records that had been learnt.
    time : float or None
        Seconds since 1970, under a half-life in event time.
    related : int or None
        The id of the component that this one has split from, or has joined.
    incident : int or None
        The number of the alert that this event is, or ends, or gives a topic to.
    since, since_time : int or None, float or None
        For an alert and its end: the position of the incident's first record, counted from 1,
        and that record's time.
    observed, expected : int or None, float or None
        The number of the incident's records since then, and the number that was to be expected.
    examples : tuple of int
        The positions of a few of those records.
    item : str, int, tuple or None
        The item that rose or fell.
    score, previous_score : float or None
        That item's score on the leaderboard, and the one from which it has moved. For a target,
        its mean since the shift began, and the mean that was to be expected.
    name : str or None
        The name that a user has given to the component `id`. It is also the label, except that of
        an alert or a shift.

    Examples
    --------
    >>> import streamspec
    >>> model = streamspec.AnchorTopics(2)
    >>> for n in range(100):
    ...     model.learn_one({"goal": 1, "team": n} if n % 2 else {"orbit": 1, "rocket": n})
    >>> [(event.kind, event.id, event.n_seen) for event in model.events]
    [('born', 0, 64), ('born', 1, 64)]
    """

    number: int
    kind: Kind
    id: int | None
    label: str
    share: float
    n_seen: int
    time: float | None
    related: int | None = None
    incident: int | None = None
    since: int | None = None
    since_time: float | None = None
    observed: int | None = None
    expected: float | None = None
    examples: tuple[int, ...] = ()
    item: Any = None
    score: float | None = None
    previous_score: float | None = None
    name: str | None = None

    def __str__(self) -> str:
        when = _describe_position(self.n_seen, self.time)
        since = _describe_position(self.since or 0, self.since_time)
        if self.score is not None:
            change = _describe_change(self.previous_score or 0, self.score)
            line = f"{self.kind} at {when}: {self.label}; {change}"
            return line if self.since is None else f"{line}, on average since {since}"
        if self.kind == "curated":
            return f"curated at {when}: {self.label}"
        if self.kind == "restored":
            return f"restored at {when}: the model went back to an earlier checkpoint"
        called = f' "{self.name}"' if self.name and self.name != self.label else ""
        topic = "" if self.id is None else f"id {self.id}{called} "
        what = f"{topic}{self.kind}"
        if self.related is not None:
            what += f" {'from ' if self.kind == 'split' else ''}id {self.related}"
        is_about_words = self.kind in ("burst", "ended")
        if self.since is not None and is_about_words:
            what = "burst" if self.kind == "burst" else f"incident {self.incident or ''} ended"
        line = f"{what} at {when} ({self.share:.1%})"
        parts = [f"{line}: {self.label}" if self.label else line]
        if self.since is not None:
            parts.append(f"{self.observed:,} against {self.expected:,.1f} expected since {since}")
            if topic and is_about_words:
                parts.append(f"nearest to id {self.id}{called}")
            if self.examples:
                parts.append(f"such as records {', '.join(map(str, self.examples))}")
        elif self.incident is not None:
            parts.append(f"from incident {self.incident}")
        if self.name and self.kind in DEPARTURES:
            parts.append("the name is kept in case it returns")
        elif self.name and self.kind == "shifted":
            parts.append("check that the name still fits")
        return "; ".join(parts)


def _describe_change(old: float, new: float) -> str:
    """Write two numbers to three digits, or to as many as show two of their difference.

    >>> _describe_change(0.1234, 0.5), _describe_change(12_345.6, 12_391.2)
    ('from 0.123 to 0.5', 'from 12,346 to 12,391')
    """
    size, difference = (math.log10(each or 1) for each in (max(abs(old), abs(new)), abs(new - old)))
    digits = min(max(3, math.floor(size) - math.floor(difference) + 2), 15)
    old, new = (float(f"{each:.{digits}g}") for each in (old, new))
    return f"from {old:,.15g} to {new:,.15g}"


def _describe_position(n_seen: int, time: float | None) -> str:
    with suppress(OverflowError, OSError, ValueError):  # a number of seconds need not be a date
        if time is not None:
            return f"record {n_seen:,}, {datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M} UTC"
    return f"record {n_seen:,}"


class StreamPosition(NamedTuple):
    """Where the stream stands at the end of a buffer."""

    n_seen: int
    time: float | None  # under a half-life in event time
    record_times: Floats  # (records,): the clock's time for each record of the buffer


@stored(
    "chronicle",
    current_ids="living",
    shifted_ids="shifted",
    n_seen_at_review="reviewed_at",
    n_events_at_review="reviewed_events",
)
@dataclass(frozen=True)
class EventLog:
    """An estimator's record of change: the history of shares, and the latest events."""

    history: History = field(default_factory=History)
    events: tuple[Event, ...] = ()
    current_ids: tuple[int, ...] = ()
    shifted_ids: tuple[int, ...] = ()
    n_seen_at_review: int = 0
    n_events_at_review: int = 0

    @property
    def n_events(self) -> int:
        """The number of events that there have ever been."""
        return self.events[-1].number if self.events else 0

    def since(self, number: int) -> tuple[Event, ...]:
        """Return the events after the one of this number."""
        return tuple(event for event in self.events if event.number > number)

    def add(self, events: Iterable[Event], after: int = 0) -> "EventLog":
        """Append some events, and give them the next numbers that are above `after`."""
        first = max(self.n_events, after) + 1
        numbered = (replace(e, number=n) for n, e in enumerate(events, first))
        return replace(self, events=(*self.events, *numbered)[-MAX_EVENTS:])

    def start_with(self, labels: Mapping[int, str]) -> "EventLog":
        """Start the log of a model that already has these components."""
        ids = tuple(labels)
        return EventLog(self.history.with_labels(labels, ids), current_ids=ids)

    def extend(
        self,
        tracker: ComponentTracker,
        labeller: Labeller,
        position: StreamPosition,
        mixtures: Mixtures | None,
    ) -> "EventLog":
        """Add a buffer's mixtures to the history, and log the ids that have come, gone or shifted.

        A component is announced once it has a label, which takes words that enough records share.
        """
        arrived = sorted(set(tracker.ids) - set(self.current_ids))
        left = sorted(set(self.current_ids) - set(tracker.ids))
        shifted_ids = tuple(
            i
            for i, similarity in zip(tracker.ids, tracker.similarity, strict=False)
            if similarity < (RETURNED_ABOVE if i in self.shifted_ids else SHIFTED_BELOW)
        )
        shifted = sorted(set(shifted_ids) & set(self.current_ids) - set(self.shifted_ids))
        log, related = self, dict(tracker.relations)
        for i, share in self._recent_shares(left).items():
            log = log._append(
                "joined" if i in related else "retired", {i: share}, position, related
            )
        history = self.history
        unannounced = {i for i, label in zip(history.ids, history.labels, strict=True) if not label}
        unannounced |= set(tracker.pinned) - set(history.ids)  # ids that were reserved
        if arrived or left or shifted:
            history = history.with_labels(labeller().names, tracker.ids)
            arrived = [i for i in arrived if labeller().names[i]]
        if mixtures:
            history = history.extend(tracker.ids, mixtures, position.record_times, position.n_seen)
        current_ids = tuple(i for i in tracker.ids if i in arrived or i in self.current_ids)
        log = replace(log, history=history, current_ids=current_ids, shifted_ids=shifted_ids)
        for i, share in log._recent_shares(arrived).items():
            shares = {i: share if mixtures else labeller().weights[i]}
            if related.get(i) == i and i not in unannounced:
                log = log._append("returned", shares, position)
            elif related.get(i) in self.current_ids:
                log = log._append("split", shares, position, related)
            else:
                log = log._append("born", shares, position)
        return log._append("shifted", log._recent_shares(shifted), position)

    def review(
        self,
        tracker: ComponentTracker,
        labeller: Labeller,
        position: StreamPosition,
        finds_surges: bool = True,
    ) -> "EventLog":
        """After a refresh, log the components that have surged since the last one."""
        surges = find_surges(self.history, self.n_seen_at_review, self.events)
        surged = dict(surges) if finds_surges else {}
        log = self
        if surged:
            log = replace(log, history=self.history.with_labels(labeller().names, tracker.ids))
        log = log._append("surged", surged, position)
        return replace(log, n_seen_at_review=position.n_seen, n_events_at_review=log.n_events)

    def _recent_shares(self, ids: Iterable[int]) -> dict[int, float]:
        """Average each id's share over those of the latest spans in which it existed."""
        recent = {i: self.history.of(i)[-RECENT_SPANS:] for i in ids}
        return {i: float(each.sum() / max((each > 0).sum(), 1)) for i, each in recent.items()}

    def _append(
        self,
        kind: Kind,
        shares: Mapping[int, float],
        position: StreamPosition,
        related: Mapping[int, int] | None = None,
    ) -> "EventLog":
        labels = dict(zip(self.history.ids, self.history.labels, strict=True))
        n_seen, time, related = position.n_seen, position.time, related or {}
        return self.add(
            Event(0, kind, i, labels[i], round(share, 4), n_seen, time, related.get(i))
            for i, share in shares.items()
        )


def find_surges(
    history: History, since: int, earlier: tuple[Event, ...]
) -> Iterator[tuple[int, float]]:
    """Yield each id that has surged after record `since`, with its share there.

    This is a two-sample test of the share in the recent spans against that in a baseline just
    before them. A component that surged during the baseline must exceed that peak too.
    """
    evidence, sizes = history.evidence, history.sizes
    has_enough_after = np.cumsum(evidence[::-1])[::-1] >= MIN_SURGE_OBSERVATIONS
    first_new = int(np.searchsorted(history.ends, since, "right"))
    split = min(first_new, int(has_enough_after.sum()) - 1)
    if split < MIN_BASELINE_SPANS or split == len(history):
        return
    records_back = np.cumsum(sizes[:split][::-1])
    n_spans = int(np.searchsorted(records_back, BASELINE_RATIO * sizes[split:].sum())) + 1
    baseline = slice(max(split - max(n_spans, MIN_BASELINE_SPANS), 0), split)
    start = history.ends[baseline][0] - sizes[baseline][0]
    peaks = {e.id: e.share for e in earlier if e.kind == "surged" and e.n_seen > start}
    n_recent = evidence[split:].sum()
    for component, shares in zip(history.ids, history.shares.T, strict=True):
        existed = shares[baseline] > 0
        before, weights = shares[baseline][existed], evidence[baseline][existed]
        n_before = weights.sum()
        if not shares[-1] or existed.sum() < MIN_BASELINE_SPANS or n_before < n_recent:
            continue
        recent = evidence[split:] @ shares[split:] / n_recent
        usual = weights @ before / n_before
        pooled = (recent * n_recent + usual * n_before) / (n_recent + n_before)
        # Streams are overdispersed, so the baseline's own variance counts if it is larger.
        variance = weights @ (before - usual) ** 2 / (len(before) - 1)
        error = np.sqrt(max(pooled * (1 - pooled), variance) * (1 / n_recent + 1 / n_before))
        usual = max(usual, peaks.get(component, 0))
        if recent > SURGE_RATIO * usual and recent - usual > SURGE_STANDARD_ERRORS * error:
            yield component, float(recent)
