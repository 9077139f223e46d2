"""How far an estimator has come, and what its last refresh did."""

from dataclasses import dataclass
from typing import NamedTuple

from streamspec.models.clock import Clock
from streamspec.models.events import Event
from streamspec.storage.codec import stored


@stored("progress")
@dataclass
class Progress:
    entropy: int
    clock: Clock
    n_seen: int = 0
    n_solved: int = 0  # `n_seen` at the last refresh
    provisional: bool = False  # whether the current model came from such a refresh
    reason: str = "no refresh has run yet"


class _Outcome(NamedTuple):
    adopted: bool
    reason: str
    residuals: dict[str, float]
    seconds: float


class Refresh(_Outcome):
    """What a refresh did, and why. It unpacks into those four."""

    events: tuple[Event, ...] = ()
    """What has happened since the refresh before."""
