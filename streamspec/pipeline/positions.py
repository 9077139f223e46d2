"""Move a checkpoint's source positions, and move them back where records would be lost."""

from collections import deque
from typing import Any

from streamspec.pipeline.folder import Checkpoint

LONG_RUN, STOPPING_RUN = 100, 1000
"""Rejections in a row at which a run is not ready, and at which it stops reading a log."""


class Positions:
    """The positions follow the reading, which is ahead of the model in two ways.

    Texts wait in a batch, which an error may keep from being learnt. And a log's rejected records
    are passed, although a corrected option might read them. The start of the latest run of
    rejections is therefore saved too, since on a slow stream the run outlasts many checkpoints.
    """

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.current, self._options = checkpoint.positions, checkpoint.options
        self._model = checkpoint.estimator
        self._unlearnt: deque[tuple[int, str, Any]] = deque()

    def move(self, stream: str, position: Any, n_seen: int, log: str = "") -> None:
        """Set a position that is right once the model holds `n_seen` records."""
        previous = self.current.get(stream)
        if n_seen > self._model.n_seen:
            self._unlearnt.append((n_seen, stream, previous))
        if log and (run := self._runs.get(log)):
            run["positions"].setdefault(stream, previous)
        self._set(stream, position)

    def forget_learnt(self) -> None:
        """Drop what `rewind_unlearnt` can no longer need."""
        n_seen = self._model.n_seen
        while self._unlearnt and self._unlearnt[0][0] <= n_seen:
            self._unlearnt.popleft()

    def rewind_unlearnt(self) -> None:
        """Go back to just after the last record that the model holds."""
        self.forget_learnt()
        while self._unlearnt:
            self._set(*self._unlearnt.pop()[1:])

    def count_rejections(self, log: str, n: int = 1) -> None:
        runs = self._options.setdefault("rejections", {})
        runs.setdefault(log, {"count": 0, "positions": {}})["count"] += n

    def n_rejections(self, log: str) -> int:
        return int(self._runs[log]["count"]) if log in self._runs else 0

    def end_rejections(self, log: str) -> None:
        self._runs.pop(log, None)

    def rewind_rejections(self, log: str) -> None:
        """Go back to the start of the run. None of it was learnt, so nothing will count twice."""
        if run := self._runs.pop(log, None):
            for stream, position in run["positions"].items():
                self._set(stream, position)
            self.count_rejections(log, 0)  # the run has not ended until a record is learnt

    @property
    def _runs(self) -> dict[str, Any]:
        runs: dict[str, Any] = self._options.get("rejections", {})
        return runs

    def _set(self, stream: str, position: Any) -> None:
        if position is None:
            self.current.pop(stream, None)
        else:
            self.current[stream] = position
