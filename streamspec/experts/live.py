"""The model as of the latest row: that of the last flush, and a step for each row since.

It is a cache. It follows from the state and the buffers alone, and is brought up to date only when
it is read. The next flush takes the same steps, and raises the same alerts.
"""

from dataclasses import replace
from typing import Any, TypeAlias, cast

import numpy as np

from streamspec.core.events import Event
from streamspec.core.learner import Learner
from streamspec.experts.algorithm import ExpertAlgorithm
from streamspec.experts.buffer import RegressionBuffer
from streamspec.experts.drift import place_alerts
from streamspec.experts.snapshot import ExpertSnapshot
from streamspec.experts.state import ExpertState

ExpertLearner: TypeAlias = Learner[ExpertState, RegressionBuffer, ExpertSnapshot]


class LiveExperts:
    """Feeds the follower of a learner's state with the rows that the learner has buffered."""

    def __init__(self, learner: ExpertLearner) -> None:
        self.state = learner.engine.state
        self._algorithm = cast(ExpertAlgorithm, learner.engine.algorithm)
        self.follower = self._algorithm.start_follower(self.state)
        self.predictor = self.follower.predictor
        self._buffer_index = self._n_rows = self._n_values = 0  # how far the buffers have been read

    def __deepcopy__(self, memo: object) -> None:
        """Give a copy of an estimator no cache."""

    def catch_up(self, learner: ExpertLearner) -> None:
        """Learn the rows that have come since the last call."""
        if learner.runner.pending:
            for buffer in learner.buffers[self._buffer_index : -1]:
                self._read(buffer)
                self._buffer_index += 1
                self._n_rows = self._n_values = 0
        # A row that was predicted just before it was learnt is encoded already.
        buffer, (cells, row) = learner.buffer, self.predictor.latest
        if len(buffer.targets) == self._n_rows + 1 and cells == buffer.latest:
            row[0, -1] = buffer.targets[-1]
            self._n_rows, self._n_values = self._n_rows + 1, self._n_values + len(cells[1])
            self.follower.learn(row)
        else:
            self._read(buffer)
        self.predictor.n_seen = learner.n_seen

    def list_events(self, learner: ExpertLearner) -> tuple[Event, ...]:
        """Return the events of the log, and the alerts that the next step will add to it."""
        log = learner.engine.log
        if not self.follower.alerts:
            return log.events
        position = (learner.runner.pending or [learner.batch()])[0].position
        n_rows = len(position.record_times)
        alerts = tuple(alert for alert in self.follower.alerts if alert.n_seen <= n_rows)
        return log.add(place_alerts(alerts, position)).events

    def take_snapshot(self, learner: ExpertLearner) -> ExpertSnapshot:
        """Return the engine's snapshot, with all that the buffered rows add."""
        snapshot = self.follower.correct(learner.engine.snapshot)
        target = self._algorithm.name_target(self.state, learner.buffer)
        events = self.list_events(learner)
        return replace(snapshot, n_seen=learner.n_seen, events=events, target=target)

    def _read(self, buffer: RegressionBuffer) -> None:
        layouts: Any = buffer.layouts.names
        rows, start = [], self._n_values
        for row in range(self._n_rows, len(buffer.targets)):
            features = layouts[buffer.row_layouts[row]]
            values = buffer.values[start : (start := start + len(features))]
            rows.append(self.predictor.encode(features, values, buffer.targets[row]))
        if rows:
            self._n_rows, self._n_values = row + 1, start
            self.follower.learn(rows[0] if len(rows) == 1 else np.concatenate(rows))
