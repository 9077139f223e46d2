"""What has happened to the components, and how a surge is told from chance."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from streamspec.core.history import History
from streamspec.storage.codec import stored

Kind: TypeAlias = Literal["born", "retired", "shifted", "surged"]

SURGE, STANDARD_ERRORS = 2.0, 5.0
"""A surge is this multiple of the usual share, and so far beyond its usual scatter."""
FEWEST_OBSERVATIONS = 100
PAST, FEWEST_SPANS = 4, 4
"""The usual share is that of so many times more records than the recent one."""


@stored("event")
@dataclass(frozen=True)
class Event:
    number: int
    """Counts a model's events from 1, so that a reader can tell which it has seen."""
    kind: Kind
    id: int
    label: str
    share: float
    """Of the latest records."""
    n_seen: int
    time: float | None
    """Seconds since 1970, under a half-life in event time."""

    def __str__(self) -> str:
        return (
            f"id {self.id} {self.kind} at record {self.n_seen:,} ({self.share:.1%}): {self.label}"
        )


def surges(history: History, since: int, earlier: tuple[Event, ...]) -> Iterator[tuple[int, float]]:
    """Each id that has surged after record `since`, and its share there."""
    evidence, sizes = history.evidence, history.sizes
    enough = np.cumsum(evidence[::-1])[::-1] >= FEWEST_OBSERVATIONS
    recent = min(int(np.searchsorted(history.ends, since, "right")), int(enough.sum()) - 1)
    if recent < FEWEST_SPANS or recent == len(history):
        return
    reach = np.searchsorted(np.cumsum(sizes[:recent][::-1]), PAST * sizes[recent:].sum())
    past = slice(max(recent - max(int(reach) + 1, FEWEST_SPANS), 0), recent)
    start = history.ends[past][0] - sizes[past][0]
    peaks = {e.id: e.share for e in earlier if e.kind == "surged" and e.n_seen > start}
    for component, shares in zip(history.ids, history.shares.T, strict=True):
        known = shares[past] > 0
        before, weights, n = shares[past][known], evidence[past][known], evidence[recent:].sum()
        if not shares[-1] or known.sum() < FEWEST_SPANS or weights.sum() < n:
            continue
        now, usual = evidence[recent:] @ shares[recent:] / n, weights @ before / weights.sum()
        pooled = (now * n + usual * weights.sum()) / (n + weights.sum())
        # Streams are clumpier than independent draws, so the past's own scatter counts too.
        scatter = weights @ (before - usual) ** 2 / (len(before) - 1)
        error = np.sqrt(max(pooled * (1 - pooled), scatter) * (1 / n + 1 / weights.sum()))
        usual = max(usual, peaks.get(component, 0))
        if now > SURGE * usual and now - usual > STANDARD_ERRORS * error:
            yield component, float(now)
