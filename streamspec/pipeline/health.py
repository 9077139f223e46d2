"""Whether a run is alive and ready, and how fast it goes, for the log and for monitors."""

import logging
import math
from collections import deque
from time import monotonic
from typing import NamedTuple

from streamspec.pipeline.field_validation import FieldValidation
from streamspec.pipeline.summary import Summary
from streamspec.records.source import Source

RATE_WINDOW_SECONDS = 10
LOG_INTERVAL_SECONDS = 60
SLOW_SECONDS = 30
"""A run in which one step takes longer than this is not ready."""
STUCK_SECONDS = 600
"""A run in which one step takes longer than this is not healthy."""

log = logging.getLogger(__name__)


class _TimedCount(NamedTuple):
    time: float  # on the monotonic clock
    n_records: int

    def is_worth_logging(self, last_logged: "_TimedCount") -> bool:
        has_changed = self.n_records != last_logged.n_records
        return has_changed and self.time - last_logged.time >= LOG_INTERVAL_SECONDS


class HealthMonitor:
    """Follows a run's progress. The run's thread updates it, and a server's threads read it."""

    def __init__(self, summary: Summary) -> None:
        now = monotonic()
        self.rate = 0.0  # records learnt a second
        self.source: Source | None = None
        self._summary = summary
        self._validation: FieldValidation | None = None
        self._source_active_at = now
        self._ticks = deque([_TimedCount(now, 0)])  # the records learnt, within the rate's window
        self._logged_learnt = _TimedCount(now, 0)
        self._logged_rejected = _TimedCount(-math.inf, 0)  # so the first is logged at once

    @property
    def liveness_problem(self) -> str:
        """Why a restart might help, or ""."""
        return self._describe_stall(STUCK_SECONDS)

    @property
    def readiness_problem(self) -> str:
        """Why records cannot be read just now, or ""."""
        source, validation = self.source, self._validation
        if not source or not validation:
            return "starting"
        if validation.has_long_rejection_run:
            return f"the last {validation.rejected_in_a_row:,} records were all unusable"
        return source.trouble() or self._describe_stall(SLOW_SECONDS)

    def watch(self, source: Source, validation: FieldValidation) -> None:
        """Turn to the source that the run is about to read."""
        self.note_source_activity()
        self.source, self._validation = source, validation

    def note_source_activity(self) -> None:
        """Note that the source has shown a sign of life."""
        self._source_active_at = monotonic()

    def tick(self) -> None:
        """Update the rate, and now and then log the counts."""
        now, ticks = monotonic(), self._ticks
        learnt = _TimedCount(now, self._summary.learnt)
        ticks.append(learnt)
        while len(ticks) > 2 and now - ticks[1].time > RATE_WINDOW_SECONDS:
            ticks.popleft()
        self.rate = (learnt.n_records - ticks[0].n_records) / (now - ticks[0].time + 1e-9)
        self._log_counts(learnt, _TimedCount(now, self._summary.rejected))

    def _log_counts(self, learnt: _TimedCount, rejected: _TimedCount) -> None:
        if learnt.is_worth_logging(self._logged_learnt):
            self._logged_learnt = learnt
            lag = self.source.lag() if self.source else {}
            waiting = f", {sum(lag.values()):,} waiting" if lag else ""
            log.info("learnt %s records in this run%s", f"{learnt.n_records:,}", waiting)
        if rejected.is_worth_logging(self._logged_rejected):
            self._logged_rejected = rejected
            last_rejection = self._summary.last_rejection
            log.info("set aside %s; the last: %s", f"{rejected.n_records:,}", last_rejection)

    def _describe_stall(self, limit_seconds: float) -> str:
        active_at = self._ticks[-1].time
        # Ticks go on while a source blocks. A pipe may do that for long, but a log may not.
        if self.source and self.source.log:
            active_at = min(active_at, self._source_active_at)
        seconds = monotonic() - active_at
        return f"one step has taken {seconds:.0f} s" if seconds > limit_seconds else ""
