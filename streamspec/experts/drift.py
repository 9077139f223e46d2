"""The fast state, which corrects the experts' predictions row by row and tests for shifts.

A state keeps its latest rows, and the record of how its predictions have fared. The trackers of
`kernels.drift` refer to one model, so after each flush or refresh they are fitted to those rows
anew. So a drift is what the present model cannot explain, and nothing is counted twice.
"""

import copy
from dataclasses import dataclass, field, replace
from math import log
from typing import Any, NamedTuple, Self

import numpy as np

from streamspec.core.events import Event, Kind, StreamPosition
from streamspec.experts.em import MAX_ERROR
from streamspec.experts.forecast import Corrections, no_calibration
from streamspec.experts.sketch import RegressionSketch
from streamspec.experts.snapshot import ExpertSnapshot
from streamspec.kernels import answers, calibration, drift, shifts
from streamspec.sketches.encoding import Feature, RowEncoder, align_cells, is_category
from streamspec.sketches.token_stats import Hashes, no_hashes
from streamspec.storage.codec import stored
from streamspec.types import Floats

WINDOW_ROWS = 512
MAX_TILTS = 24
"""The lines can be tilted along so many features: those that have lately moved them most."""


class Filter(NamedTuple):
    """A Kalman filter. Each row adds these variances, over that of the noise, to its effects."""

    persistence: float
    level: float
    lines: float = 0.0  # to each line's level and stretch
    tilt: float = 0.0  # along all the features together


FILTERS = (
    Filter(1.0, 1e-3),
    Filter(0.7, 0.3, 1.0, 1.0),  # for errors that come in short runs
    Filter(1.0, 1e-5, 1e-5, 1e-4),
    Filter(1.0, 1e-3, 1e-3, 1e-2),
    Filter(1.0, 10.0, 10.0, 1.0),  # for a target that mostly stays where it was
)
INITIAL_ROWS = 1000
"""A filter starts with the variance that it would gain in so many rows."""


class DriftSettings(NamedTuple):
    """The estimator's settings of the same names."""

    follow_drift: bool
    false_alarm_rate: float


def _initial_totals() -> Floats:
    totals = np.zeros(calibration.N_TOTALS)
    totals[calibration.SPREAD_WEIGHT], totals[calibration.SPREAD_SCALE] = (
        calibration.MIN_GAUSSIAN_WEIGHT,
        1,
    )
    return totals


def _initial_test_totals() -> Floats:
    totals = np.zeros(shifts.N_TOTALS)
    totals[[shifts.RISE_MEAN, shifts.FALL_MEAN]] = 1
    return totals


@stored("recent_rows")
@dataclass(frozen=True)
class RecentRows:
    """The latest rows, and the arrays of `calibration.Record` and of `shifts.ShiftTests`."""

    features: tuple[Feature, ...] = ()
    rows: Floats = field(default_factory=lambda: np.zeros((0, 1)))  # raw, the oldest first
    hashes: Hashes = field(default_factory=no_hashes)  # as in `RowSample`
    totals: Floats = field(default_factory=_initial_totals)
    calibration: Floats = field(default_factory=no_calibration)
    ids: tuple[int, ...] = ()  # of the experts that are tested
    sums: Floats = field(default_factory=lambda: np.zeros((1, 2, shifts.N_SUM_FIELDS)))
    clumps: Floats = field(default_factory=lambda: np.array([[0.0, 1.0]]))
    test_totals: Floats = field(default_factory=_initial_test_totals)
    alerts: tuple[Event, ...] = ()  # of the last buffer, with positions that count from its start

    def append(self, sketch: RegressionSketch, rows: Floats, hashes: Hashes) -> Self:
        """Add raw rows, which the sketch has just had. Its features replace the earlier ones."""
        features = sketch.encoder.features
        earlier = align_cells(self.rows, self.features, features, np.nan)
        earlier = sketch.enter_categories(earlier, self.hashes, self.features)
        return replace(
            self,
            features=features,
            rows=np.concatenate([earlier, rows])[-WINDOW_ROWS:].copy(),
            hashes=np.concatenate([self.hashes, hashes])[-WINDOW_ROWS:].copy(),
        )

    def start_tests(self, ids: tuple[int, ...]) -> shifts.ShiftTests:
        """Return a copy of the tests. Those of the shares start again if the experts differ."""
        if ids == self.ids:
            return shifts.ShiftTests(self.sums.copy(), self.clumps.copy(), self.test_totals.copy())
        sums = np.pad(self.sums[-1:], ((len(ids), 0), (0, 0), (0, 0)))
        # Shares that have come in clumps are likely to go on doing so.
        clumps = np.tile([0, self.clumps[:, 1].max()], (len(ids), 1))
        return shifts.ShiftTests(sums, np.r_[clumps, self.clumps[-1:]], self.test_totals.copy())


class Follower:
    """A long-run model with its trackers. `predictor` is up to date with the rows it has learnt."""

    def __init__(
        self,
        snapshot: ExpertSnapshot,
        sketch: RegressionSketch,
        recent: RecentRows,
        line_is_expert: bool,
        has_mixture: bool,
        settings: DriftSettings,
    ) -> None:
        self.snapshot, self.recent = snapshot, recent
        self.alerts: list[Event] = []
        self.n_rows = 0  # since the start of the buffer
        self._mixture = snapshot.to_mixture()
        self.predictor = snapshot.to_predictor(self._mixture)
        window = self._encode_raw(recent.features, recent.rows)
        self._tilts = _choose_tilts(snapshot, sketch.encoder, window)
        self._trackers = _start_trackers(snapshot, len(self._tilts.values))
        self._record = calibration.Record(recent.totals, recent.calibration)
        self._tests = recent.start_tests(snapshot.ids)
        gram, scale = sketch.gram, float(sketch.encoder.scales[-1])
        n, rate = max(gram.effective_size, 1), settings.false_alarm_rate
        self._scales = drift.Scales(
            target_centre=float(_find_medians(window[:, -1:])[0]),
            target_scale=scale,
            noise=scale * min(sketch.line.noise_variance, 1) ** 0.5,
            # The sketch's rows may have decayed, while those of the buffer have a weight of 1.
            to_unit_covariance=(n / max(gram.weight, 1e-6)) ** 0.5,
            max_line_error=MAX_ERROR * scale if has_mixture else 1e100,
            line_is_expert=line_is_expert and snapshot.ready,
            follows_drift=settings.follow_drift,
            alarm_threshold=log(self._tests.sums[..., 0].size / rate) if rate else 1e100,
        )
        self._copy_arrays()
        self._follow = drift.specialize_follow(self._handle)
        self._follow(self._handle, window, True, self._alarms)

    @classmethod
    def start(cls, snapshot: ExpertSnapshot, *arguments: Any) -> Self:
        """Fit the trackers. Under a drift, gated experts may beat the line that they lose to."""
        follower = cls(snapshot, *arguments)
        is_drifting = follower.predictor.mixture.functions[:, len(snapshot.ids) + 1].any()
        if not (is_drifting and snapshot.is_gated and snapshot.predicts_as_line):
            return follower
        other = cls(replace(snapshot, predicts_as_line=False), *arguments)
        return min(follower, other, key=lambda each: each._trackers.losses.min())

    def copy(self) -> Self:
        """Return a follower that goes on by itself."""
        other = copy.copy(self)
        other._copy_arrays()
        return other

    def learn(self, rows: Floats) -> None:
        """Learn rows that the predictor has encoded."""
        alarms = self._alarms if len(rows) == 1 else _room_for_alarms(len(rows))
        for i in range(self._follow(self._handle, rows, False, alarms)):
            self.alerts.append(self._describe(alarms[i]))
        self.n_rows += len(rows)

    def assess_and_learn(self, rows: Floats, *arguments: Any) -> None:
        """Call `answers.assess_rows`, and learn each of these rows in turn. No alert is kept."""
        answers.assess_and_follow(self._handle, rows, self._alarms, *arguments)
        self.n_rows += len(rows)

    def learn_raw(self, features: tuple[Feature, ...], rows: Floats) -> RecentRows:
        """Learn raw rows, and return the record and the alerts for the next state."""
        self.learn(self._encode_raw(features, rows))
        record, tests = self._record, self._tests
        return replace(
            self.recent,
            **record._asdict(),
            ids=self.snapshot.ids,
            sums=tests.sums,
            clumps=tests.clumps,
            test_totals=tests.totals,
            alerts=tuple(self.alerts),
        )

    def correct(self, snapshot: ExpertSnapshot) -> ExpertSnapshot:
        """Give a snapshot of the same state the latest least-squares line, and the corrections."""
        mixture, k = self.predictor.mixture, len(snapshot.ids)
        functions = mixture.functions[: len(snapshot.common_line), : 2 * k + 2].T.copy()
        lines, drifts = np.split(functions, 2)
        corrections = Corrections(
            drifts,
            mixture.share_shifts.copy(),
            float(self._trackers.levels[drift.MEAN_CORRECTION]) if drifts.any() else 0.0,
            mixture.gaussian.copy(),
            self._record.calibration.copy(),
            shares=self._trackers.mean_gate.copy() if mixture.share_shifts.any() else None,
            drift_limits=mixture.drift_limits * drifts.any(),
            uses_gate=snapshot.predicts_as_line and not mixture.predicts_as_line,
        )
        return replace(snapshot, lines=lines[:k], common_line=lines[k], corrections=corrections)

    def _copy_arrays(self) -> None:
        """Replace every array that the kernel writes to by a copy."""
        self._trackers = drift.Trackers._make(map(np.copy, self._trackers))
        self._record = calibration.Record(*map(np.copy, self._record))
        self._tests = shifts.ShiftTests(*map(np.copy, self._tests))
        self._mixture = mixture = self._mixture._replace(
            share_shifts=self._mixture.share_shifts.copy(),
            drift_limits=self._mixture.drift_limits.copy(),
            gaussian=self._mixture.gaussian.copy(),
        )
        corrected = mixture._replace(functions=self.predictor.mixture.functions.copy())
        factors = self._record.calibration
        self.predictor = replace(self.predictor, mixture=corrected, calibration=factors)
        self.alerts = list(self.alerts)
        self._handle = drift.bind(
            mixture,
            self._trackers,
            self._record,
            self._tests,
            self._tilts,
            self._scales,
            corrected.functions,
        )
        self._alarms = _room_for_alarms(1)

    def _encode_raw(self, features: tuple[Feature, ...], rows: Floats) -> Floats:
        cells = self.predictor.encoder.select_cells(features, rows)
        return self.predictor.encode_many(cells, rows[:, -1])

    def _describe(self, alarm: Floats) -> Event:
        snapshot, series, has_fallen = (
            self.snapshot,
            int(alarm[shifts.SERIES]),
            alarm[shifts.DIRECTION],
        )
        length, observed, expected = alarm[
            [shifts.LENGTH, shifts.OBSERVED, shifts.EXPECTED]
        ].tolist()
        position = self.n_rows + int(alarm[shifts.ROW]) + 1
        kind: Kind = "fell" if has_fallen else "rose"
        event = Event(0, kind, None, snapshot.target, 1.0, position, None)
        event = replace(event, since=position - int(length) + 1)
        if series == len(snapshot.ids):
            n = float(alarm[shifts.N_COUNTED])
            return replace(event, score=observed / n, previous_score=expected / n)
        return replace(
            event,
            kind="fell" if has_fallen else "surged",
            id=snapshot.ids[series],
            label=snapshot.labels()[snapshot.ids[series]],
            share=round(observed / length, 4),
            observed=round(observed),
            expected=round(expected, 2),
        )


def place_alerts(alerts: tuple[Event, ...], position: StreamPosition) -> list[Event]:
    """Give a buffer's alerts their positions in the stream, and their times."""
    times, before = position.record_times, position.n_seen - len(position.record_times)
    return [
        replace(
            alert,
            n_seen=before + alert.n_seen,
            since=before + (alert.since or 0),
            time=None if position.time is None else float(times[alert.n_seen - 1]),
        )
        for alert in (alerts if len(times) else ())
    ]


def _room_for_alarms(n_rows: int) -> Floats:
    return np.empty((n_rows // shifts.SETTLING_ROWS + 2, shifts.N_ALARM_FIELDS))


def _find_medians(columns: Floats) -> Floats:
    """Return the median of each column, or 0 if there are no rows. A few rows are enough."""
    some = np.sort(columns[:: -(len(columns) // 64 + 1)], axis=0)
    medians: Floats = some[len(some) // 2] if len(some) else np.zeros(columns.shape[1])
    return medians


def _choose_tilts(snapshot: ExpertSnapshot, encoder: RowEncoder, window: Floats) -> drift.Tilts:
    """Centre the features on the recent rows, so that one which has not varied gets no tilt."""
    n, is_number = len(snapshot.tokens), ~is_category(snapshot.tokens)
    statistics = np.array([encoder.centres, encoder.scales])
    means, scales = snapshot.encoder.select_cells(encoder.features, statistics)
    defaults = np.where(is_number, means, 0)
    values = window[:, 1 : 1 + n] + window[:, 1 + n : 1 + 2 * n] * defaults
    centres = _find_medians(values)
    chosen = np.flatnonzero(snapshot.leverage_factors[:, 1 : 1 + n].any(axis=0))
    if len(chosen) > MAX_TILTS:
        slopes = np.abs([*snapshot.coefficients, snapshot.common_line[1 : 1 + n]]).max(axis=0)
        effects = slopes * np.abs(values - centres).sum(axis=0)
        chosen = chosen[np.argsort(-effects[chosen], kind="stable")[:MAX_TILTS]]
    return drift.Tilts(
        1 + chosen, 1 + n + chosen, centres[chosen], defaults[chosen], scales[chosen]
    )


def _start_trackers(snapshot: ExpertSnapshot, n_tilts: int) -> drift.Trackers:
    k, width = len(snapshot.ids), len(snapshot.leverage_factors)
    persistence, *variances = np.array(FILTERS).T
    variances[-1] /= max(n_tilts, 1)
    process_noise = np.repeat(np.transpose(variances), [1, 2 * k + 2, n_tilts], axis=1)
    n_inputs = process_noise.shape[1]
    memory = 1 / (1 - persistence**2 + 1 / INITIAL_ROWS)
    return drift.Trackers(
        means=np.zeros((len(FILTERS) + 1, n_inputs)),
        covariances=(memory[:, None] * process_noise)[:, None] * np.eye(n_inputs),
        process_noise=np.ascontiguousarray(process_noise),
        persistence=persistence.copy(),
        sizes=np.count_nonzero(process_noise, axis=1),
        losses=np.zeros(len(FILTERS) + 1),
        shares=snapshot.weights.copy(),
        mean_gate=snapshot.weights.copy(),
        references=np.append(snapshot.weights, [0, 0]),
        line=np.eye(width + 1, width) if snapshot.predicts_as_line else np.zeros((1, 0)),
        levels=np.zeros(drift.N_LEVELS),
    )
