"""The model as of the latest row: that of the last flush, and a step for each row since.

It is a cache. It follows from the state and the buffers alone, and is brought up to date only when
it is read. The next flush takes the same steps, and raises the same alerts.
"""

from collections.abc import Sequence

import numpy as np

from streamspec.core.events import Event
from streamspec.experts.buffer import RegressionBuffer
from streamspec.experts.drift import Follower
from streamspec.experts.state import ExpertState


class LiveExperts:
    """Feeds a state's follower with the rows of the buffers that come after that state."""

    def __init__(self, state: ExpertState, follower: Follower) -> None:
        self.state, self.follower = state, follower
        self._buffer_index = self._n_rows = self._n_values = 0  # how far they have been read

    def __deepcopy__(self, memo: object) -> None:
        """Give a copy of an estimator no cache."""

    def catch_up(self, buffers: Sequence[RegressionBuffer]) -> None:
        """Learn the rows that have come since the last call."""
        while self._buffer_index < len(buffers) - 1:
            self._read(buffers[self._buffer_index])
            self._buffer_index += 1
            self._n_rows = self._n_values = 0
        self._read(buffers[-1])

    def find_alerts(self, n_rows: int) -> tuple[Event, ...]:
        """Return the alerts that the first so many rows have raised."""
        return tuple(alert for alert in self.follower.alerts if alert.n_seen <= n_rows)

    def _read(self, buffer: RegressionBuffer) -> None:
        encode, rows = self.follower.predictor.encode, []
        for row in range(self._n_rows, len(buffer.targets)):
            tokens, values = buffer.read_row(row, self._n_values)
            rows.append(encode((tokens, values), buffer.targets[row]))
            self._n_values += len(tokens)
        if rows:
            self._n_rows += len(rows)
            self.follower.learn(rows[0][None] if len(rows) == 1 else np.array(rows))
