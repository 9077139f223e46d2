"""Recursive least squares over the rows that wait in the block, so that the line never lags.

It runs only when someone asks for a prediction, and always row by row, so the answer does not
depend on when they asked before.
"""

from threading import Lock

import numpy as np

from streamspec.models.experts.block import Block
from streamspec.models.experts.publishing import line_doubts
from streamspec.models.experts.snapshot import ExpertSnapshot
from streamspec.models.experts.state import ExpertState

_LOCK = Lock()  # several threads may read one estimator


class Follower:
    def __init__(self, start: ExpertSnapshot, state: ExpertState, block: Block) -> None:
        self.start, self.block, self._latest = start, block, start
        self._doubts, self._is_the_expert = line_doubts(state.table), not state.mixture
        self._covariance = np.eye(len(self._doubts))
        self._rows = self._values = 0

    def caught_up(self) -> ExpertSnapshot:
        with _LOCK:
            if self._rows < len(self.block.targets):
                self._latest = self._advanced(self._latest)
            return self._latest

    def _advanced(self, snapshot: ExpertSnapshot) -> ExpertSnapshot:
        line, covariance = snapshot.common_line, self._covariance
        for tokens, values, target in self.block.since(self._rows, self._values):
            inputs, _ = snapshot.inputs(tokens, values)
            doubts = self._doubts @ inputs
            spread = covariance @ doubts
            gain = spread / (1 + abs(spread @ doubts))
            covariance -= gain[:, None] * spread
            line = line + (gain * (target - line @ inputs)) @ self._doubts
            self._rows, self._values = self._rows + 1, self._values + len(tokens)
        return snapshot.with_line(line, self._is_the_expert)
