"""An estimator's record of change: the history of shares, and the events."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from streamspec.core.events import Event, Kind, surges
from streamspec.core.history import History, Mixtures
from streamspec.core.tracking import ComponentTracker
from streamspec.storage.codec import stored
from streamspec.types import Floats

MOST_EVENTS = 500
SHIFTED, BACK = 0.8, 0.9
"""Likeness to its origin below which a component has shifted, and above which it may again."""

Roll: TypeAlias = Callable[[], tuple[Mapping[int, str], Mapping[int, float]]]
"""Each id's label and weight. Worked out only when there is news."""


class Moment(NamedTuple):
    """Where the stream stands."""

    n_seen: int
    time: float | None
    latest: Floats  # the clock's time for each record of the last block


@stored("chronicle")
@dataclass(frozen=True)
class Chronicle:
    history: History = field(default_factory=History)
    events: tuple[Event, ...] = ()
    living: tuple[int, ...] = ()
    shifted: tuple[int, ...] = ()
    reviewed_at: int = 0  # `n_seen` at the last review
    reviewed_events: int = 0

    def starting_with(self, labels: Mapping[int, str]) -> "Chronicle":
        """For a model that already has these components."""
        return Chronicle(self.history.naming(labels, tuple(labels)), living=tuple(labels))

    @property
    def n_events(self) -> int:
        return self.events[-1].number if self.events else 0

    def since(self, number: int) -> tuple[Event, ...]:
        return tuple(event for event in self.events if event.number > number)

    def following(
        self, tracker: ComponentTracker, roll: Roll, now: Moment, measured: Mixtures | None
    ) -> "Chronicle":
        """Note the latest records, and which ids have come or gone."""
        born = sorted(set(tracker.ids) - set(self.living))
        retired = sorted(set(self.living) - set(tracker.ids))
        new = self._telling("retired", self._latest(retired), now)
        if born or retired:
            history = self.history.naming(roll()[0], tracker.ids)
            new = replace(new, history=history, living=tracker.ids)
        if measured:
            history = new.history.extended(tracker.ids, measured, now.latest, now.n_seen)
            new = replace(new, history=history)
        shares = new._latest(born)
        if born and not measured:
            shares = {i: weight for i, weight in sorted(roll()[1].items()) if i in born}
        return new._telling("born", shares, now)

    def reviewed(self, tracker: ComponentTracker, roll: Roll, now: Moment) -> "Chronicle":
        """After a refresh: note which components have shifted or surged since the last one."""
        likeness = dict(zip(tracker.ids, tracker.likeness, strict=False))
        away = [i for i, x in likeness.items() if x < (BACK if i in self.shifted else SHIFTED)]
        shifted = self._latest(sorted(set(away) - set(self.shifted)))
        surged = dict(surges(self.history, self.reviewed_at, self.events))
        new = self
        if shifted or surged:
            new = replace(new, history=self.history.naming(roll()[0], tracker.ids))
        new = new._telling("shifted", shifted, now)._telling("surged", surged, now)
        return replace(
            new, shifted=tuple(away), reviewed_at=now.n_seen, reviewed_events=new.n_events
        )

    def _latest(self, ids: Iterable[int]) -> dict[int, float]:
        """Their shares of the last few spans in which they were."""
        recent = {i: self.history.of(i)[-4:] for i in ids}
        return {i: float(each.sum() / max((each > 0).sum(), 1)) for i, each in recent.items()}

    def _telling(self, kind: Kind, shares: Mapping[int, float], now: Moment) -> "Chronicle":
        labels = dict(zip(self.history.ids, self.history.labels, strict=True))
        told = tuple(
            Event(number, kind, i, labels[i], round(share, 4), now.n_seen, now.time)
            for number, (i, share) in enumerate(shares.items(), self.n_events + 1)
        )
        return replace(self, events=(self.events + told)[-MOST_EVENTS:])
