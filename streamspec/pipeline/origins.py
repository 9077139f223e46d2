"""Where and when the records came from that events refer to.

A model knows a record only by its count. People need its file and line, or partition and offset.
"""

import json
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from streamspec.core.events import Event
from streamspec.core.incidents import portable_event

HORIZON = 10_000
"""An event can name the origins of so many records before it."""

Origin: TypeAlias = tuple[str, float | None]
"""A record's place in its source, and the time that the source gave it."""


class LocatedEvent(NamedTuple):
    """An event with what the run knew of its records."""

    event: Event
    positions: tuple[str | None, ...] = ()  # one for each example, if any of them is known

    def __str__(self) -> str:
        if not self.positions:
            return str(self.event)
        pairs = zip(self.positions, self.event.examples, strict=True)
        examples = ", ".join(where or f"record {count:,}" for where, count in pairs)
        return f"{replace(self.event, examples=())}; such as {examples}"

    def portable(self) -> dict[str, Any]:
        """Return it as JSON data."""
        positions = {"positions": self.positions} if self.positions else {}
        return portable_event(self.event) | positions | {"text": str(self)}


class Origins:
    """The origins of the latest records, and of the older ones that events name, by count."""

    def __init__(self, packed: str = "") -> None:
        rows = json.loads(zlib.decompress(b64decode(packed))) if packed else []
        self.by_count: dict[int, Origin] = {count: (where, time) for count, where, time in rows}
        self._trimmed_at = 0

    def locate(self, event: Event) -> LocatedEvent:
        """Find an event's examples. If the model has no event time, its records date it."""

        def find(count: int | None) -> tuple[str | None, float | None]:
            return self.by_count.get(count or 0, (None, None))

        if event.time is None:
            event = replace(event, time=find(event.n_seen)[1], since_time=find(event.since)[1])
        positions = tuple(find(count)[0] for count in event.examples)
        return LocatedEvent(event, positions if any(positions) else ())

    def trim(self, n_seen: int, events: Iterable[Event]) -> None:
        """Now and then, forget what neither these events nor any after `n_seen` can need."""
        if n_seen - self._trimmed_at >= HORIZON:
            self.by_count, self._trimmed_at = self._select(n_seen - HORIZON, events), n_seen

    def pack(self, n_seen: int, events: Iterable[Event], horizon: int) -> str:
        """Write the origins of these events and of the latest records, for a checkpoint."""
        selected = self._select(n_seen - horizon, events)
        rows = [(count, *origin) for count, origin in selected.items() if count <= n_seen]
        return b64encode(zlib.compress(json.dumps(rows).encode(), 1)).decode() if rows else ""

    def _select(self, after: int, events: Iterable[Event]) -> dict[int, Origin]:
        named = {count for e in events for count in (e.n_seen, e.since, *e.examples)}
        return {n: origin for n, origin in self.by_count.items() if n > after or n in named}
