"""Follow a stream of documents record by record, and report each incident's start and end."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from streamspec.core.alerts import Alert, WordRoles
from streamspec.core.tokens import format_token
from streamspec.kernels.bursts import MAX_GROUP_SIZE, MIN_SPAN, rise_score
from streamspec.storage.codec import stored
from streamspec.topics.alerts.incidents import (
    HOUR,
    Fit,
    IncidentState,
    choose_label,
    estimate_rhythm,
    fit_incident,
)
from streamspec.topics.alerts.window import MAX_ENTRIES, Alarm, SavedWindow, Window
from streamspec.topics.buffer import DocumentBuffer
from streamspec.topics.labels import LABEL_WORDS
from streamspec.types import Floats, Integers

NULL_EXCEEDANCES = 15.0
"""Among independent documents, a threshold x raises about this times e^-x alerts per record."""
CALIBRATION_INTERVAL, MIN_CALIBRATION_SCORES = 256, 200
CALIBRATION_QUANTILE, NULL_QUANTILE = 0.9, 4.0
"""The threshold rises by as much as this quantile of the scores exceeds that among independent
documents."""
MAX_OPEN_INCIDENTS, MAX_PAST_INCIDENTS = 24, 1024
REFIT_GROWTH, SILENT_REFIT_GROWTH = 1.5, 1.15
"""An incident is described again when it has grown by so much, after and before its alert."""
MIN_PRECISION, MAX_UNCLEAR_DOCUMENTS = 0.8, 40
"""An alert waits for a label that finds its documents this well, but only for so many more."""
MIN_OVERLAP = 0.2
"""An alarm belongs to an open incident with which it has this `_measure_overlap`."""
MIN_QUIET_HALF_LIVES, MIN_QUIET_DOCUMENTS = 1 / 32, 2000
"""Real stories come in waves, so a lull that is shorter than both is not the end."""
MAX_HALF_LIVES, MAX_GAP_HALF_LIVES = 2.0, 0.1
"""An incident that lasts so long has become usual. A gap in it counts for at most so much."""


@stored("burst_monitor")
@dataclass(frozen=True)
class SavedMonitor:
    """What a `BurstMonitor` has learnt, as a file holds it."""

    window: SavedWindow
    open: tuple[IncidentState, ...] = ()
    past: tuple[IncidentState, ...] = ()
    excess: float = 0.0  # of the scores over those of independent documents
    n_observed: int = 0
    start_time: float = 0.0  # from which on incidents could be found


class BurstMonitor:
    """Tests each document against the latest ones, and turns the alarms into incidents.

    The result does not depend on how the documents are cut into calls of `observe`.
    """

    def __init__(
        self,
        false_alarm_rate: float,
        half_life: float,
        is_dated: bool,
        saved: SavedMonitor | None = None,
    ) -> None:
        saved = saved or SavedMonitor(SavedWindow())
        self._rate, self._half_life, self._is_dated = false_alarm_rate, half_life, is_dated
        self._open = [replace(incident) for incident in saved.open]
        self._past, self._excess = saved.past, saved.excess
        self._n_observed, self._start_time = saved.n_observed, saved.start_time
        self._use_window(Window(saved.window, half_life))

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        return type(self), (self._rate, self._half_life, self._is_dated, self.to_saved())

    def to_saved(self) -> SavedMonitor:
        """Return a copy of all that has been learnt."""
        incidents = tuple(replace(incident) for incident in self._open)
        counters = self._excess, self._n_observed, self._start_time
        return SavedMonitor(self._window.to_saved(), incidents, self._past, *counters)

    def set_topics(self, roles: WordRoles) -> None:
        """Follow the shares of a new model's topics."""
        self._window.set_topics(roles)
        for incident in self._open:  # or a new footer would hide all the documents that have it
            incident.signature = self._window.keep_content(incident.signature)
        self._watch()

    def observe(self, buffer: DocumentBuffer, times: Floats, n_seen: int) -> list[Alert]:
        """Take the buffer's latest documents, one for each time, and return what they raise."""
        alerts: list[Alert] = []
        starts, columns, counts = buffer.latest_rows(len(times))
        position = n_seen - len(times)
        while position < n_seen:
            n_rows = CALIBRATION_INTERVAL - self._n_observed % CALIBRATION_INTERVAL
            if self._open:
                n_rows = min(n_rows, max(self._next_end - position, 1))
            rows = starts[: n_rows + 1], columns, counts, self._number_columns(buffer), times
            n = self._window.scan(rows, position + 1, self._threshold)
            starts, times, position = starts[n:], times[n:], position + n
            self._n_observed += n
            self._follow_up(position, alerts)
        return alerts

    def finish(self, n_seen: int) -> list[Alert]:
        """End every open incident."""
        alerts: list[Alert] = []
        for incident in list(self._open):
            self._close(incident, n_seen, alerts)
        return alerts

    def _follow_up(self, position: int, alerts: list[Alert]) -> None:
        """Act on what the latest document has shown."""
        window = self._window
        matches, has_alarm, is_full = window.outcome
        if matches:
            self._count_matches(matches, position, alerts)
        if has_alarm:
            self._open_incident(window.last_alarm(), position, alerts)
        if self._open and (matches or has_alarm or position >= self._next_end):
            self._close_incidents(position, alerts)
        if self._n_observed % CALIBRATION_INTERVAL == 0:
            self._calibrate()
        if is_full:
            self._use_window(window.compact())

    def _count_matches(self, matches: int, position: int, alerts: list[Alert]) -> None:
        time = self._window.time_of(len(self._window) - 1)
        for i, incident in enumerate(self._open):
            if matches >> i & 1:
                gap = max(time - incident.last_time, 0)
                incident.duration += min(gap, MAX_GAP_HALF_LIVES * self._half_life)
                incident.add(position, time)
                growth = REFIT_GROWTH if incident.alerted_at else SILENT_REFIT_GROWTH
                if incident.observed >= growth * incident.fitted_count:
                    self._refit(i, np.zeros(0, np.intp), position, alerts)

    def _open_incident(self, alarm: Alarm, position: int, alerts: list[Alert]) -> None:
        """Start an incident, unless the alarm is one more side of an open one."""
        fit = self._fit(*alarm)
        overlaps = [self._measure_overlap(fit, old) for old in self._open]
        if alarm.topic is None:
            self._window.explain(alarm.documents)
        if max(overlaps, default=0) >= MIN_OVERLAP:
            i = int(np.argmax(overlaps))
            if self._open[i].topic is None:
                self._window.explain(alarm.documents)
                self._refit(i, alarm.documents, position, alerts)
            return
        if len(self._open) == MAX_OPEN_INCIDENTS:
            self._close(min(self._open, key=lambda old: old.end), position, alerts)
        self._open.append(fit.incident)
        self._consider_alert(fit.incident, position, alerts)
        self._watch()

    def _refit(self, i: int, more: Integers, position: int, alerts: list[Alert]) -> None:
        """Describe an open incident again, from all its documents and some more."""
        old = self._open[i]
        group = np.union1d(self._find_members(old), more)
        old.fitted_count = old.observed
        if len(group) and group[0] >= len(self._window) / 2:  # or too little of the past is left
            new = self._fit(group, old.topic).incident
            new.first_count, new.duration = old.first_count, old.duration
            if old.alerted_at:
                new.alerted_at, new.label = old.alerted_at, old.label
                new.rhythm_share = old.rhythm_share
            if not old.alerted_at or new.continues(old):
                self._open[i] = new
                self._watch()
        if old.alerted_at is None:
            self._consider_alert(self._open[i], position, alerts)

    def _fit(self, group: Integers, topic: int | None) -> Fit:
        """Describe documents as an incident. Unless that is a surge, it explains its own."""
        fit = fit_incident(self._window, group, topic)
        if self._is_dated:
            rhythm = estimate_rhythm(self._window, fit, self._past, self._start_time)
            fit.incident.rhythm_share = rhythm
        if topic is None:
            self._window.explain(fit.members)
        return fit

    def _consider_alert(self, incident: IncidentState, position: int, alerts: list[Alert]) -> None:
        """Announce an incident if it is significant, and a label or its topic says what it is."""
        # An end finds its alert by that one's position, so no two may share it.
        is_taken = any(other.alerted_at == position for other in self._open)
        if is_taken or not incident.is_significant(self._threshold):
            return
        label, precision = choose_label(self._window, incident)
        has_waited = incident.observed >= incident.first_count + MAX_UNCLEAR_DOCUMENTS
        if precision >= MIN_PRECISION or has_waited or incident.topic is not None:
            incident.alerted_at, incident.label = position, label
            alerts.append(self._describe(incident, position, has_ended=False))

    def _close_incidents(self, position: int, alerts: list[Alert]) -> None:
        for incident in list(self._open):
            is_rhythm = not incident.alerted_at and incident.rhythm_share > incident.usual_share
            if incident.duration > MAX_HALF_LIVES * self._half_life:
                # The baseline is raised to the new level, or that would be an alert again.
                span = min(position - incident.since + 1, len(self._window))
                self._window.scale_baseline(self._find_members(incident), len(self._window) / span)
                self._close(incident, position, alerts)
            elif is_rhythm and incident.duration > HOUR:  # so that the next hour is tested afresh
                self._close(incident, position, alerts)
            elif position >= incident.end and self._is_in_lull(incident, position):
                incident.end = position + MIN_SPAN
            elif position >= incident.end:
                self._close(incident, position, alerts)
        self._set_next_end()

    def _is_in_lull(self, incident: IncidentState, position: int) -> bool:
        quiet = abs(self._window.time_of(len(self._window) - 1) - incident.peak_time)
        is_short = quiet < MIN_QUIET_HALF_LIVES * self._half_life
        return (
            bool(incident.alerted_at)
            and is_short
            and position < incident.peak + MIN_QUIET_DOCUMENTS
        )

    def _close(self, incident: IncidentState, position: int, alerts: list[Alert]) -> None:
        if incident.alerted_at is not None:
            incident.label = choose_label(self._window, incident)[0] or incident.label
            alerts.append(self._describe(incident, position, has_ended=True))
        self._open.remove(incident)
        if incident.topic is not None:
            self._window.explain(self._find_members(incident))
        if self._is_dated:
            self._past = (*self._past, incident)[-MAX_PAST_INCIDENTS:]
        self._watch()

    def _describe(self, incident: IncidentState, position: int, has_ended: bool) -> Alert:
        window = self._window
        return Alert(
            has_ended=has_ended,
            alerted_at=incident.alerted_at or position,
            label=" ".join(map(format_token, incident.label)),
            component=incident.topic,
            share=incident.share,
            n_seen=position,
            time=window.time_of(len(window) - 1) if self._is_dated else None,
            since=incident.since,
            since_time=incident.since_time if self._is_dated else None,
            observed=incident.observed,
            expected=incident.expected,
            examples=incident.examples,
        )

    def _measure_overlap(self, fit: Fit, old: IncidentState) -> float:
        """Return how much of one incident's signature the other's documents have, from 0 to 1."""
        if set(old.words).isdisjoint(fit.incident.words):
            return 0.0
        members, overlap = self._find_members(old), 0.0
        if old.topic is not None and self._rises_within_topic(fit, old):
            return 0.0
        pairs = [(fit.incident, fit.members, members), (old, members, fit.members)]
        for incident, own, others in pairs if len(members) else []:
            sums = self._window.sum_weights(incident.signature.tokens, incident.signature.weights)
            usual = sums[: min(own[0], others[0]) + 1].mean()
            overlap = max(
                overlap, (sums[others].mean() - usual) / max(sums[own].mean() - usual, 1e-9)
            )
        return float(overlap)

    def _rises_within_topic(self, fit: Fit, surge: IncidentState) -> bool:
        """Say whether a top word of an incident rises even among a surging topic's documents."""
        in_topic = np.flatnonzero(self._window.match(surge.signature))
        for word in fit.incident.words[:LABEL_WORDS]:
            ranks = np.flatnonzero(np.isin(in_topic, self._window.find_documents(word)))
            shares = 1 - ranks[::-1][:MAX_GROUP_SIZE] / len(in_topic)
            for n, share in enumerate(shares.tolist(), 1):
                if rise_score(n - 1.0, len(ranks) - 1.0, share) > self._threshold:
                    return True
        return False

    def _find_members(self, incident: IncidentState) -> Integers:
        is_since = self._window.documents["position"] >= incident.since
        return np.flatnonzero(self._window.match(incident.signature) & is_since)

    def _calibrate(self) -> None:
        """Measure the scores of the documents that no incident explains.

        Documents come in clumps in most streams, so high scores are more common than by chance.
        """
        documents = self._window.documents
        if self._n_observed == CALIBRATION_INTERVAL:
            self._start_time = self._window.time_of(len(documents) - 1)
        scores = documents["score"][(documents["score"] >= 0) & (documents["evidence"] > 0)]
        if len(scores) >= MIN_CALIBRATION_SCORES:
            quantile = float(np.quantile(scores, CALIBRATION_QUANTILE))
            self._excess = max(quantile - NULL_QUANTILE, 0.0)

    @property
    def _threshold(self) -> float:
        return math.log(NULL_EXCEEDANCES / self._rate) + self._excess

    def _watch(self) -> None:
        self._window.watch([incident.signature for incident in self._open])
        self._set_next_end()

    def _set_next_end(self) -> None:
        self._next_end = min((incident.end for incident in self._open), default=0)

    def _use_window(self, window: Window) -> None:
        self._window = window
        self._buffer: DocumentBuffer | None = None  # whose columns have been numbered
        self._watch()

    def _number_columns(self, buffer: DocumentBuffer) -> Integers:
        """Return the window's word for each of the buffer's columns."""
        if buffer is not self._buffer:
            if len(self._window.tokens) > MAX_ENTRIES:  # very long documents leave unused words
                self._use_window(self._window.compact())
            self._buffer, self._n_columns = buffer, 0
            self._word_of_column = np.empty(4096, np.int32)
        tokens: Sequence[Any] = buffer.tokens_from(self._n_columns)
        if tokens:
            end = self._n_columns + len(tokens)
            if end > len(self._word_of_column):
                self._word_of_column = np.resize(self._word_of_column, 2 * end)
            self._word_of_column[self._n_columns : end] = self._window.number(tokens)
            self._n_columns = end
        return self._word_of_column
