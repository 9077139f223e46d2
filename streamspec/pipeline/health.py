"""A running loop's signs of life, for the log and for monitors."""

import logging
from collections import deque
from time import monotonic

from streamspec.pipeline.positions import LONG_RUN
from streamspec.pipeline.summary import Summary
from streamspec.records.source import Source

RATE_SECONDS, REPORT_SECONDS = 10, 60
SLOW_SECONDS, STUCK_SECONDS = 30, 600

log = logging.getLogger(__name__)


class HealthMonitor:
    def __init__(self, summary: Summary) -> None:
        self.summary, self.rate = summary, 0.0
        self.source: Source | None = None
        self._heard = monotonic()
        self._beats = deque([(monotonic(), 0)])
        self._reported, self._complained = (monotonic(), 0), (-float("inf"), 0)

    @property
    def ailment(self) -> str:
        """Why a restart might help, or ""."""
        return self._silence(STUCK_SECONDS)

    @property
    def hindrance(self) -> str:
        """Why records cannot be read now, or ""."""
        if not self.source:
            return "starting"
        if (rejected := self.summary.rejected_in_a_row) >= LONG_RUN:
            return f"the last {rejected:,} records were all unusable"
        return self.source.trouble() or self._silence(SLOW_SECONDS)

    def hear(self, source: Source) -> None:
        self.source, self._heard = source, monotonic()

    def beat(self) -> None:
        now, summary, beats = monotonic(), self.summary, self._beats
        beats.append((now, summary.learnt))
        while len(beats) > 2 and now - beats[1][0] > RATE_SECONDS:
            beats.popleft()
        self.rate = (summary.learnt - beats[0][1]) / (now - beats[0][0] + 1e-9)
        if _is_news(self._reported, now, summary.learnt):
            self._reported = now, summary.learnt
            lag = self.source and self.source.lag()
            waiting = f", {sum(lag.values()):,} waiting" if lag else ""
            log.info("learnt %s records in this run%s", f"{summary.learnt:,}", waiting)
        if _is_news(self._complained, now, summary.rejected):
            self._complained = now, summary.rejected
            log.info("set aside %s; the last: %s", f"{summary.rejected:,}", summary.last_rejection)

    def _silence(self, limit: float) -> str:
        """The timer beats while a source blocks. That is fine for a pipe, but not for a log."""
        beat = self._beats[-1][0]
        silence = monotonic() - (
            min(beat, self._heard) if self.source and self.source.log else beat
        )
        return f"one step has taken {silence:.0f} s" if silence > limit else ""


def _is_news(told: tuple[float, int], now: float, count: int) -> bool:
    return count != told[1] and now - told[0] >= REPORT_SECONDS
