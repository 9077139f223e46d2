"""Time, in records or in event time, and the decay that goes with it."""

import math
from array import array
from collections.abc import MutableSequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from streamspec.core.batches import parse_number
from streamspec.errors import BadRecord, excerpt
from streamspec.storage.codec import stored
from streamspec.types import Floats

HalfLife: TypeAlias = float | timedelta | None
Time: TypeAlias = date | np.datetime64 | float

WITNESSES = 101
"""Event time is the median of this many timestamps, so a few wrong ones do not move it."""
LEAP = 2.0
"""Half-lives. The clock moves further than this in one step only once `is_confirmed` agrees."""
SHARE_TO_CONFIRM, ENOUGH_TO_CONFIRM = 0.25, 1000
FAR_BEHIND = 10.0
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
            value = float(t) if isinstance(parse_number(t), Real) else math.nan
    except (ValueError, OverflowError):
        value = math.nan
    if not abs(value) < 1e30:
        raise BadRecord(f"t must be a datetime or a finite number of seconds, not {excerpt(t)}")
    return value


def limit_decay(decay: float, weight: float) -> float:
    """The decay, limited so that a past of this weight never fades to where sums underflow."""
    return min(max(decay, 0.5**OBLIVION / (weight + 1e-300)), 1)


def is_confirmed(new: float, old: float, half_lives: float = 0) -> bool:
    """Whether `new` records, which span `half_lives`, justify a leap that would erase `old` ones.

    A run of wrong dates looks just like a real gap until it ends, so the evidence that is asked
    for grows with what is at stake. A stream that resumes at a far lower rate would never supply
    that many records, and confirms the leap by lasting instead.
    """
    has_lasted = half_lives >= 1 and new >= ENOUGH_TO_CONFIRM
    return has_lasted or new >= min(old, SHARE_TO_CONFIRM * old + WITNESSES)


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
    weight: float = 0.0  # the number of records, decayed to `now`
    ahead: float = 0.0  # records in a row that speak for a leap which the clock has not made
    ahead_since: float = 0.0  # the time that the first of them proposed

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

    @property
    def apparent_time(self) -> float:
        """The time that the latest records show, which is past `now` while a leap is in doubt."""
        return self._median() if self.ahead else self.now

    def plausible_times(self) -> Floats:
        """The times of the buffered records, with any that is far in the future set to now."""
        times, now = np.array(self.unfolded), self.apparent_time
        return np.where(times > now + LEAP * (self.half_life or math.inf), now, times)

    def meet(self, other: "Clock") -> None:
        """Set both clocks to the later event time, unless that is an unconfirmed leap.

        Shards that count records are both current.
        """
        dated = sorted((clock for clock in (self, other) if clock.recent), key=lambda c: c.now)
        if not dated:
            return
        early, late = dated[0], dated[-1]
        ahead, since = self.ahead + other.ahead, (early if early.ahead else late).ahead_since
        leader, recent = late, late.recent
        if late.now - early.now > LEAP * (self.half_life or math.inf):
            ahead, since = early.ahead + late.weight, since if early.ahead else late.now
            if is_confirmed(ahead, early.weight - early.ahead):
                ahead = 0
            else:  # as if the later records had just been given to the earlier clock
                leader, recent = early, (early.recent + late.recent)[-WITNESSES:]
        now, backing = leader.now, leader.backing
        for clock in (self, other):
            clock._move_to(now)
        self.weight += other.weight
        self.recent, self.backing, self.ahead, self.ahead_since = [*recent], backing, ahead, since

    def _median(self) -> float:
        return sorted(self.recent)[(len(self.recent) - 1) // 2]

    def _witness(self, timestamp: float) -> None:
        if not self.recent:
            self.now = self.refreshed_at = timestamp
        settled, half_life = len(self.recent) == WITNESSES, self.half_life or math.inf
        self.recent.append(timestamp)
        del self.recent[:-WITNESSES]
        self.weight += 1
        median = self._median()
        lead = (median - self.now) / half_life
        if lead > LEAP:
            self.ahead, self.ahead_since = (
                self.ahead + 1,
                self.ahead_since if self.ahead else median,
            )
            span = (median - self.ahead_since) / half_life
            if is_confirmed(self.ahead, self.weight - self.ahead - 1, span):
                self._move_to(median)
                self.backing = 0
            return
        self.ahead = 0
        self.backing += 1 if lead > -FAR_BEHIND else -1
        if not settled or self.backing <= -WITNESSES:  # it may go back while young, or if outvoted
            self.now, self.backing = min(self.now, median), max(self.backing, 0)
            self.refreshed_at = min(self.refreshed_at, self.now)
        if lead > 0:
            self.now, self.weight = median, self.weight * 0.5**lead

    def _move_to(self, now: float) -> None:
        """End any doubt about a leap. A move backwards decays nothing."""
        half_life = self.half_life or math.inf
        lead = max(now - self.now, 0) / half_life
        if lead > LEAP:
            # Records that confirmed the leap may be in the sketches by now, where they cannot be
            # told from the past. The sketches then keep as much weight as those records have.
            buffered = len(self.unfolded)
            if (flushed := self.ahead - buffered) > 0:
                kept = flushed / (self.weight - buffered)
                self.folded_at = max(self.folded_at, now + half_life * math.log2(kept))
            self.weight = (self.weight - self.ahead) * 0.5**lead + self.ahead
            self.ahead = 0
        else:
            self.weight *= 0.5**lead
        self.now, self.refreshed_at = now, min(self.refreshed_at, now)
