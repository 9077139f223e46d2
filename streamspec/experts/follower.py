"""Recursive least squares over the rows that wait in the block, so that the line never lags.

It runs only when someone asks for a prediction, and always row by row, so the answer does not
depend on when they asked before.
"""

from threading import Lock

import numpy as np

from streamspec.experts.block import Block
from streamspec.experts.fits import LARGEST_ERROR
from streamspec.experts.snapshot import ExpertSnapshot
from streamspec.experts.state import ExpertState

_LOCK = Lock()  # several threads may read one estimator


class Follower:
    def __init__(self, start: ExpertSnapshot, state: ExpertState, block: Block) -> None:
        self.start, self.block, self._latest = start, block, start
        gram = state.table.gram  # whose rows may have faded, while those of the block have not
        self._doubts = start.doubts * np.sqrt(max(gram.count, 1) / max(gram.weight, 1e-6))
        self._is_the_expert = not state.has_mixture
        self._wild = LARGEST_ERROR * state.table.frame.scales[-1] if state.mixture else np.inf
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
            error, leverage = target - line @ inputs, abs(spread @ doubts)
            if abs(error) < self._wild * (1 + leverage):  # else the next fold tests its harm first
                gain = spread / (1 + leverage)
                covariance -= gain[:, None] * spread
                line = line + (gain * error) @ self._doubts
            self._rows, self._values = self._rows + 1, self._values + len(tokens)
        return snapshot.with_line(line, self._is_the_expert)
