"""The model as of the latest row: that of the last flush, and a step for each row since.

It is a cache. It follows from the state and the buffers alone, and is brought up to date only when
it is read. The next flush takes the same steps, and raises the same alerts.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias, cast

import numpy as np

from streamspec.core.answering import Answerer
from streamspec.core.engine import Engine
from streamspec.core.events import Event
from streamspec.core.learner import Learner
from streamspec.experts.algorithm import ExpertAlgorithm
from streamspec.experts.answers import ExpertAnswer
from streamspec.experts.buffer import RegressionBuffer
from streamspec.experts.drift import place_alerts
from streamspec.experts.forecast import DEFAULT_LEVEL
from streamspec.experts.snapshot import ExpertSnapshot
from streamspec.experts.state import ExpertState
from streamspec.types import Floats

ExpertLearner: TypeAlias = Learner[ExpertState, RegressionBuffer, ExpertSnapshot]


class LiveExperts:
    """Feeds the follower of a learner's state with the rows that the learner has buffered."""

    def __init__(self, engine: Engine[ExpertState, RegressionBuffer, ExpertSnapshot]) -> None:
        self.state = engine.state
        self._algorithm = cast(ExpertAlgorithm, engine.algorithm)
        self.follower = self._algorithm.start_follower(self.state)
        self.predictor = self.follower.predictor
        self._buffer_index = self._n_rows = self._n_values = 0  # how far the buffers have been read

    def __deepcopy__(self, memo: object) -> None:
        """Give a copy of an estimator no cache."""

    def catch_up(self, learner: ExpertLearner) -> None:
        """Learn the rows that have come since the last call."""
        if learner.runner.pending:
            self._read_closed(learner.buffers)
        # A row that was predicted just before it was learnt is encoded already.
        buffer, (cells, row) = learner.buffer, self.predictor.latest
        if len(buffer.targets) == self._n_rows + 1 and cells == buffer.latest:
            row[0, -1] = buffer.targets[-1]
            self._n_rows, self._n_values = self._n_rows + 1, self._n_values + len(cells[1])
            self.follower.learn(row)
        else:
            self._read(buffer, len(buffer.targets))
        self.predictor.n_seen = learner.n_seen

    def read_until(self, buffers: Sequence[RegressionBuffer], n_rows: int, n_seen: int) -> None:
        """Learn up to this row of the last buffer, before which the stream had `n_seen` rows."""
        self._read_closed(buffers)
        self._read(buffers[-1], n_rows)
        self.predictor.n_seen = n_seen

    def answer_and_learn(
        self, questions: Sequence[Any], buffer: RegressionBuffer
    ) -> list[ExpertAnswer]:
        """Answer for the buffer's next rows, each just before it is learnt."""
        predictor, n = self.predictor, len(questions)
        row_layouts = buffer.row_layouts[self._n_rows : self._n_rows + n]
        learnt = self._encode(buffer, self._n_rows + n)
        # The model reads a row as the buffer has it, if it knows all of its features.
        layouts: Any = buffer.layouts.names
        gaps_by_layout = {
            i: predictor.encoder.find_missing_and_unknown(layouts[i], [1.0] * len(layouts[i]))
            for i in set(row_layouts)
            if all(map(predictor.encoder.index.__contains__, layouts[i]))
        }
        rows, gaps = learnt.copy(), []
        for i, layout in enumerate(row_layouts):
            if (own := gaps_by_layout.get(layout)) is None:
                rows[i : i + 1], _, _, own = predictor.encode_question(questions[i])
            gaps.append(own)
        assess = partial(self.follower.assess_and_learn, learnt)
        return predictor.answer_rows(rows, [True] * n, np.full(n, DEFAULT_LEVEL), gaps, assess)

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

    def _read_closed(self, buffers: Sequence[RegressionBuffer]) -> None:
        for buffer in buffers[self._buffer_index : -1]:
            self._read(buffer, len(buffer.targets))
            self._buffer_index += 1
            self._n_rows = self._n_values = 0

    def _read(self, buffer: RegressionBuffer, stop: int) -> None:
        if stop > self._n_rows:
            self.follower.learn(self._encode(buffer, stop))

    def _encode(self, buffer: RegressionBuffer, stop: int) -> Floats:
        """Encode the next rows up to `stop`, and count them as read."""
        layouts: Any = buffer.layouts.names
        rows, start = [], self._n_values
        for row in range(self._n_rows, stop):
            features = layouts[buffer.row_layouts[row]]
            values = buffer.values[start : (start := start + len(features))]
            rows.append(self.predictor.encode(features, values, buffer.targets[row]))
        self._n_rows, self._n_values = stop, start
        return rows[0] if len(rows) == 1 else np.concatenate(rows)


class ExpertAnswerer(Answerer):
    """Answers from a live model of its own, which no other reader can move past a row."""

    _live: LiveExperts | None = None

    def begin(self) -> None:
        """Also note where the run starts in the open buffer."""
        super().begin()
        self._start = len(self.buffers[-1].targets)

    def answer(self, questions: Sequence[Any], first: int) -> list[ExpertAnswer]:
        """Answer each question from all the rows before it."""
        live, self._live = self._live, None  # an error may leave it anywhere in the run
        if live is None or live.state is not self.engine.state:
            live = LiveExperts(self.engine)
        n_learnt = first if self.is_prequential else 0
        live.read_until(self.buffers, self._start + n_learnt, self.n_seen + n_learnt)
        if self.is_prequential:
            answers = live.answer_and_learn(questions, self.buffers[-1])
        else:
            answers = live.predictor.answer_many(questions)
        self._live = live
        return answers
