"""How far an estimator has come, and what its last refresh did."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamspec.core.chronicle import Moment
from streamspec.core.clock import Clock
from streamspec.core.events import Event
from streamspec.storage.codec import stored
from streamspec.types import Floats

MOST_LINEAGES = 64


@stored("progress")
@dataclass
class Progress:
    entropy: int
    clock: Clock
    n_seen: int = 0
    n_solved: int = 0  # `n_seen` at the last refresh
    provisional: bool = False  # whether the current model came from such a refresh
    reason: str = "no refresh has run yet"
    lineages: tuple[str, ...] = ()  # random names under which it or its ancestors have exported

    def inherit(self, other: "Progress") -> None:
        """Count a merged estimator among the ancestors."""
        self.lineages = tuple(dict.fromkeys(self.lineages + other.lineages))[:MOST_LINEAGES]

    def half_life_has_passed(self) -> bool:
        """Since the last refresh."""
        return self.clock.has_run(1, self.clock.refreshed_at, self.n_seen - self.n_solved)

    def advance(self, times: Sequence[float | None], half_life_refreshes: bool) -> int:
        """Count records until the clock calls for a fold or a refresh, and say how many."""
        clock, before = self.clock, self.n_seen
        for timestamp in times:
            self.n_seen += 1
            clock.tick(timestamp)
            if clock.half_life and (
                clock.calls_for_a_fold() or (half_life_refreshes and self.half_life_has_passed())
            ):
                break
        return self.n_seen - before


class Fold(NamedTuple):
    """A block, and how it is to enter the state."""

    block: Any
    decay: float
    weights: Floats
    rng: np.random.Generator
    moment: Moment


class _Outcome(NamedTuple):
    adopted: bool
    reason: str
    residuals: dict[str, float]
    seconds: float


class Refresh(_Outcome):
    """What a refresh did, and why. It unpacks into those four."""

    events: tuple[Event, ...] = ()
    """What has happened since the refresh before."""
