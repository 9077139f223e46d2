"""Time, in records or in event time, and the decay that goes with it."""

import math
from array import array
from collections.abc import MutableSequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from streamspec.errors import BadRecord
from streamspec.storage.codec import stored
from streamspec.types import Floats

HalfLife: TypeAlias = float | timedelta | None
Time: TypeAlias = date | np.datetime64 | float

WITNESSES = 101
"""Event time is the median of this many timestamps, so a few wrong ones do not move it."""
QUORUM = 11
"""A shard with fewer timestamps than this does not set the time of one that has more."""
LEAP = 10.0
"""Half-lives. Records this far behind the clock are evidence that it has gone wrong."""
FEWEST_RECORDS = 32
"""Time alone never folds a smaller block."""
OBLIVION = 60.0
"""Half-lives after which nothing fades further, so that no sum underflows."""


def seconds(t: Any) -> float:
    """A timestamp in seconds since 1970. A datetime without a zone is read as UTC."""
    if t is None:
        raise BadRecord("a half-life in event time needs a timestamp: pass t= with every record")
    try:
        if isinstance(t, np.datetime64):
            value = float((t - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
        elif isinstance(t, date):
            moment = t if isinstance(t, datetime) else datetime.combine(t, time())
            value = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        else:
            value = float(t) if isinstance(t, Real) else math.nan
    except (ValueError, OverflowError):
        value = math.nan
    if not abs(value) < 1e30:
        raise BadRecord(f"t must be a datetime or a finite number of seconds, not {t!r:.60}")
    return value


def short_of_oblivion(decay: float, weight: float) -> float:
    """The decay, limited so that a past of this weight never fades to where sums underflow."""
    return min(max(decay, 0.5**OBLIVION / (weight + 1e-300)), 1)


@stored("clock")
@dataclass
class Clock:
    half_life: float | None  # in the clock's unit: seconds or records
    now: float = 0.0
    folded_at: float = 0.0  # the time to which the sketches are decayed
    refreshed_at: float = 0.0
    backing: int = 0  # since the last leap, records that bore the clock out less those that did not
    recent: list[float] = field(default_factory=list)  # the latest timestamps
    unfolded: MutableSequence[float] = field(default_factory=lambda: array("d"))  # of the block

    @classmethod
    def for_half_life(cls, half_life: HalfLife) -> "Clock":
        length = half_life.total_seconds() if isinstance(half_life, timedelta) else half_life
        is_number = isinstance(length, Real) and not isinstance(length, bool | np.timedelta64)
        if length is not None and not (is_number and 0 < length < math.inf):
            raise ValueError(
                f"half_life must be a positive number of records or timedelta, not {half_life!r}"
            )
        return cls(None if length is None else float(length))

    def tick(self, timestamp: float | None) -> None:
        """Note one record; without a timestamp it is one unit of time."""
        if timestamp is None:
            self.now = timestamp = self.now + 1
        else:
            self._witness(timestamp)
        self.unfolded.append(timestamp)

    def has_run(self, half_lives: float, since: float, records: int) -> bool:
        """Whether so much time has passed, with enough records to be worth a fold."""
        return records >= FEWEST_RECORDS and self.now - since >= half_lives * (
            self.half_life or math.inf
        )

    def calls_for_a_fold(self) -> bool:
        return self.has_run(0.25, self.folded_at, len(self.unfolded))

    def fading(self) -> tuple[float, Floats]:
        """The factor for the sketches, and the weight of each record in the block."""
        ages = (self.now - np.append(self.folded_at, self.unfolded)) / (self.half_life or math.inf)
        factors = 0.5 ** np.clip(ages, 0, OBLIVION)  # a record from the future counts as new
        return float(factors[0]), factors[1:]

    def mark_folded(self) -> None:
        self.folded_at, self.unfolded = self.now, array("d")

    def meet(self, other: "Clock") -> None:
        """Set both clocks to the later event time. Shards that count records are both current."""
        later = max((self, other), key=lambda clock: (min(len(clock.recent), QUORUM), clock.now))
        if later.recent:
            self.now = other.now = later.now
            self.recent, self.backing = list(later.recent), later.backing

    def _witness(self, timestamp: float) -> None:
        settled = len(self.recent) == WITNESSES
        self.recent.append(timestamp)
        del self.recent[:-WITNESSES]
        median = sorted(self.recent)[(len(self.recent) - 1) // 2]
        lead = (median - self.now) / (self.half_life or math.inf)
        self.backing = 0 if lead > LEAP else self.backing + (1 if lead > -LEAP else -1)
        if settled and self.backing > -WITNESSES:
            self.now = max(self.now, median)
        else:  # the clock may go back while it is young, or once it is outvoted
            self.now, self.backing = median, max(self.backing, 0)
        self.refreshed_at = min(self.refreshed_at, self.now) if len(self.recent) > 1 else self.now
