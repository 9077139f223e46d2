"""Read a list of events: as incidents, by kind, or as JSON."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from datetime import datetime, timedelta
from typing import Any, get_args

from streamspec.core.events import Event, Kind

KINDS: tuple[str, ...] = get_args(Kind)
OPENING_KINDS = ("burst", "surged")
KIND_GROUPS = {"alerts": (*OPENING_KINDS, "ended", "rose", "fell")}
MIN_DATE_SECONDS, MAX_DATE_SECONDS = -6e10, 2.5e11
"""Times between these fall in the years that a calendar can show."""


@dataclass(frozen=True)
class Incident:
    """An alert, with the later events that name it."""

    alert: Event
    end: Event | None = None
    birth: Event | None = None  # of the topic that it became

    @property
    def is_open(self) -> bool:
        """Whether it has yet to end."""
        return self.end is None

    @property
    def latest(self) -> Event:
        """The event that has its latest counts."""
        return self.end or self.alert


def list_incidents(events: Iterable[Event]) -> list[Incident]:
    """List the incidents whose alerts are among the events: the open ones first, then by recency.

    >>> alert = Event(1, "burst", None, "charged twice", 0.1, 900, None, incident=1)
    >>> end = replace(alert, number=2, kind="ended")
    >>> [incident.is_open for incident in list_incidents([alert]) + list_incidents([alert, end])]
    [True, False]
    """
    found: dict[int | None, Incident] = {}
    for event in events:
        if event.incident == event.number:
            found[event.number] = Incident(event)
        elif incident := found.get(event.incident):
            if event.kind == "ended":
                found[event.incident] = replace(incident, end=event)
            else:
                found[event.incident] = replace(incident, birth=event)
    return sorted(found.values(), key=lambda each: (each.is_open, each.latest.number), reverse=True)


def count_open_incidents(events: Iterable[Event]) -> int:
    """Count the alerts that have no end among the events."""
    return sum(incident.is_open for incident in list_incidents(events))


def parse_kinds(option: str, names: str | Iterable[str]) -> tuple[str, ...]:
    """Read the kinds that an option selects, or raise `ValueError`.

    >>> parse_kinds("--kind", ["alerts", "born, split"])
    ('burst', 'surged', 'ended', 'rose', 'fell', 'born', 'split')
    """
    kinds: list[str] = []
    for name in map(str.strip, (names if isinstance(names, str) else ",".join(names)).split(",")):
        if name not in (*KINDS, *KIND_GROUPS):
            raise ValueError(
                f"{option} takes {', '.join(KINDS)}, or alerts for the first five; not {name!r}"
            )
        kinds += KIND_GROUPS.get(name, [name])
    return tuple(kinds)


def is_date(seconds: float | None) -> bool:
    """Say whether a time can be shown as a date."""
    return seconds is not None and MIN_DATE_SECONDS < seconds < MAX_DATE_SECONDS


def iso_date(seconds: float | None) -> str | None:
    """Write a time as ISO 8601 does, or return None if it is no date.

    >>> iso_date(1.7e9), iso_date(1e30)
    ('2023-11-14T22:13:20Z', None)
    """
    if seconds is None or not is_date(seconds):
        return None
    return (datetime(1970, 1, 1) + timedelta(seconds=seconds)).isoformat(timespec="seconds") + "Z"


def portable_event(event: Event) -> dict[str, Any]:
    """Return an event's fields as JSON data, with its times as dates and its line of text."""
    dates = {"date": iso_date(event.time), "since_date": iso_date(event.since_time)}
    return asdict(event) | dates | {"text": str(event)}
