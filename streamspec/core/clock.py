"""Time, in records or in event time, and the decay that goes with it."""

import math
from array import array
from collections.abc import MutableSequence
from dataclasses import dataclass, field, replace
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

MEDIAN_WINDOW = 101
"""Event time is the median of this many timestamps, so that a few wrong ones do not move it."""
MAX_STEP = 2.0
"""Half-lives. A larger step forward is a jump, which the clock makes only once it is confirmed."""
SHARE_TO_CONFIRM, RECORDS_TO_CONFIRM = 0.25, 1000
MAX_LAG = 10.0
"""Half-lives. Records further behind the clock than this are evidence that it is wrong."""
MAX_AGE = 60.0
"""Half-lives after which nothing decays further, so that no sum underflows."""


def seconds(t: Any) -> float:
    """Convert a timestamp to seconds since 1970. A datetime without a zone is read as UTC."""
    if t is None:
        raise BadRecord("a half-life in event time needs a timestamp: pass t= with every record")
    try:
        if isinstance(t, np.datetime64):
            value = float((t - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
        elif isinstance(t, date):
            instant = t if isinstance(t, datetime) else datetime.combine(t, time())
            value = (instant if instant.tzinfo else instant.replace(tzinfo=UTC)).timestamp()
        else:
            value = float(t) if isinstance(parse_number(t), Real) else math.nan
    except (ValueError, OverflowError):
        value = math.nan
    if not abs(value) < 1e30:
        raise BadRecord(f"t must be a datetime or a finite number of seconds, not {excerpt(t)}")
    return value


def limit_decay(decay: float, weight: float) -> float:
    """Limit a decay factor, so that sums of this total weight never underflow."""
    return min(max(decay, 0.5**MAX_AGE / (weight + 1e-300)), 1)


def is_jump_confirmed(n_after: float, n_before: float, half_lives: float = 0) -> bool:
    """Say whether the records after a gap in time justify forgetting those before it.

    A run of wrong dates looks just like a real gap until it ends, so the evidence that is needed
    grows with what would be lost. A stream that resumes at a far lower rate would never supply
    that many records. It confirms the jump by lasting, for `half_lives`, instead.
    """
    has_lasted = half_lives >= 1 and n_after >= RECORDS_TO_CONFIRM
    return has_lasted or n_after >= min(n_before, SHARE_TO_CONFIRM * n_before + MEDIAN_WINDOW)


@stored(
    "clock",
    flushed_at="folded_at",
    agreement="backing",
    buffered_times="unfolded",
    n_ahead="ahead",
)
@dataclass
class Clock:
    """An estimator's time, which is robust to wrong timestamps.

    Its unit is the second under a half-life in event time, and otherwise the record.
    """

    half_life: float | None
    now: float = 0.0
    flushed_at: float = 0.0  # the time to which the sketches are decayed
    refreshed_at: float = 0.0
    agreement: int = 0  # since the last jump: records within `MAX_LAG`, less those beyond it
    recent: list[float] = field(default_factory=list)  # the latest timestamps
    buffered_times: MutableSequence[float] = field(default_factory=lambda: array("d"))
    weight: float = 0.0  # the number of records, decayed to `now`
    n_ahead: float = 0.0  # consecutive records that show a jump which is not confirmed yet
    ahead_since: float = 0.0  # the time that the first of them showed

    @classmethod
    def for_half_life(cls, half_life: HalfLife) -> "Clock":
        """Check the setting, and start a clock for it."""
        length = half_life.total_seconds() if isinstance(half_life, timedelta) else half_life
        is_number = isinstance(length, Real) and not isinstance(length, bool | np.timedelta64)
        if length is not None and not (is_number and 0 < length < math.inf):
            raise ValueError(
                f"half_life must be a positive number of records or timedelta, not {half_life!r}"
            )
        return cls(None if length is None else float(length))

    @property
    def needs_flush(self) -> bool:
        """Whether records or time have passed that the sketches do not reflect."""
        return bool(self.buffered_times) or self.now != self.flushed_at

    @property
    def apparent_time(self) -> float:
        """The time that the latest records show. It is past `now` while a jump is unconfirmed."""
        return self._median() if self.n_ahead else self.now

    def tick(self, timestamp: float | None) -> None:
        """Count one record. Without a timestamp, it is one unit of time."""
        if timestamp is None:
            self.now = timestamp = self.now + 1
        else:
            self._observe(timestamp)
        self.buffered_times.append(timestamp)

    def tick_many(self, n: int) -> None:
        """Count n records that have no timestamps."""
        self.buffered_times.extend(array("d", (self.now + np.arange(1.0, n + 1)).tobytes()))
        self.now += n

    def has_passed(self, half_lives: float, since: float) -> bool:
        """Say whether so many half-lives have passed since an earlier time."""
        return self.now - since >= half_lives * (self.half_life or math.inf)

    def decay_factors(self) -> tuple[float, Floats]:
        """Return the factor for the sketches, and the weight of each buffered record."""
        times = np.append(self.flushed_at, self.buffered_times)
        ages = (self.now - times) / (self.half_life or math.inf)
        factors = 0.5 ** np.clip(ages, 0, MAX_AGE)  # a record from the future counts as new
        return float(factors[0]), factors[1:]

    def plausible_times(self) -> Floats:
        """Return the buffered records' times, with any that is far in the future set to now."""
        times, now = np.array(self.buffered_times), self.apparent_time
        return np.where(times > now + MAX_STEP * (self.half_life or math.inf), now, times)

    def after_flush(self) -> "Clock":
        """Return the clock as it is once the buffer has been flushed."""
        return replace(self, flushed_at=self.now, buffered_times=array("d"))

    def synchronize(self, other: "Clock") -> None:
        """Before a merge, set both clocks to the later time, unless that is an unconfirmed jump.

        Clocks that count records are left alone, since both shards are taken to be current.
        """
        dated = sorted((clock for clock in (self, other) if clock.recent), key=lambda c: c.now)
        if not dated:
            return
        early, late = dated[0], dated[-1]
        n_ahead = self.n_ahead + other.n_ahead
        ahead_since = (early if early.n_ahead else late).ahead_since
        leader, recent = late, late.recent
        if late.now - early.now > MAX_STEP * (self.half_life or math.inf):
            n_ahead = early.n_ahead + late.weight
            ahead_since = ahead_since if early.n_ahead else late.now
            if is_jump_confirmed(n_ahead, early.weight - early.n_ahead):
                n_ahead = 0
            else:  # as if the later records had just been given to the earlier clock
                leader, recent = early, (early.recent + late.recent)[-MEDIAN_WINDOW:]
        now, agreement = leader.now, leader.agreement
        for clock in (self, other):
            clock._move_to(now)
        self.weight += other.weight
        self.recent, self.agreement = list(recent), agreement
        self.n_ahead, self.ahead_since = n_ahead, ahead_since

    def align(self, shard: "Clock", n_records: int, present: float) -> None:
        """Prepare to merge a shard of n records from the same stream, ahead of this clock or not.

        Each record is evidence for a jump, however little weight it has left in the shard. A shard
        that is behind is merely late, unless this clock is past the `present`, and so is wrong.
        """
        if not self.recent:
            self.now += n_records if self.half_life and not shard.recent else 0
        elif shard.now <= self.now <= present:
            shard._move_to(self.now)
        elif shard.now > self.now and is_jump_confirmed(
            self.n_ahead + n_records, self.weight - self.n_ahead
        ):
            self._move_to(shard.now)

    def _median(self) -> float:
        return sorted(self.recent)[(len(self.recent) - 1) // 2]

    def _observe(self, timestamp: float) -> None:
        if not self.recent:
            self.now = self.refreshed_at = timestamp
        is_window_full = len(self.recent) == MEDIAN_WINDOW
        half_life = self.half_life or math.inf
        self.recent.append(timestamp)
        del self.recent[:-MEDIAN_WINDOW]
        self.weight += 1
        median = self._median()
        step = (median - self.now) / half_life
        if step > MAX_STEP:
            if not self.n_ahead:
                self.ahead_since = median
            self.n_ahead += 1
            duration = (median - self.ahead_since) / half_life
            if is_jump_confirmed(self.n_ahead, self.weight - self.n_ahead - 1, duration):
                self._move_to(median)
                self.agreement = 0
            return
        self.n_ahead = 0
        self.agreement += 1 if step > -MAX_LAG else -1
        # The clock goes back only while it is new, or once most records say that it is wrong.
        if not is_window_full or self.agreement <= -MEDIAN_WINDOW:
            self.now, self.agreement = min(self.now, median), max(self.agreement, 0)
            self.refreshed_at = min(self.refreshed_at, self.now)
        if step > 0:
            self.now, self.weight = median, self.weight * 0.5**step

    def _move_to(self, now: float) -> None:
        """Set the time, which confirms any jump. A move backwards decays nothing."""
        half_life = self.half_life or math.inf
        step = max(now - self.now, 0) / half_life
        if step > MAX_STEP:
            # Records that confirmed the jump may be in the sketches by now, where they cannot be
            # told from the past. The sketches then keep as much weight as those records have.
            n_buffered = len(self.buffered_times)
            n_flushed = self.n_ahead - n_buffered
            if n_flushed > 0:
                kept = n_flushed / (self.weight - n_buffered)
                self.flushed_at = max(self.flushed_at, now + half_life * math.log2(kept))
            self.weight = (self.weight - self.n_ahead) * 0.5**step + self.n_ahead
            self.n_ahead = 0
        else:
            self.weight *= 0.5**step
        self.now, self.refreshed_at = now, min(self.refreshed_at, now)
