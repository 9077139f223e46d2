"""Move a checkpoint's source positions, and move them back where records would be lost."""

from collections import deque
from typing import Any, TypeAlias, TypedDict

from streamspec.pipeline.folder import Checkpoint
from streamspec.records.source import Record, Source

Position: TypeAlias = Any
"""JSON data that only its source understands. None stands for a stream that has not been read."""


class RejectionRun(TypedDict):
    """A log's records since the last one that was learnt, as a checkpoint's options store them."""

    count: int
    positions: dict[str, Position]  # of each stream before the run


class Positions:
    """How far each stream has been read, which is ahead of the model in two ways.

    Texts wait in a batch, which an error may keep from being learnt. And a log's rejected records
    are passed, although a corrected option might read them. The start of the latest run of
    rejections is therefore saved too, since on a slow stream the run outlasts many checkpoints.
    """

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.current = checkpoint.positions
        self._options, self._model = checkpoint.options, checkpoint.estimator
        # For each move past a waiting text: its `n_seen`, its stream and the position before it.
        self._undos: deque[tuple[int, str, Position]] = deque()

    def move(
        self,
        source: Source,
        stream: str,
        position: Position,
        n_seen: int,
        rejected: Record | None = None,
    ) -> bool:
        """Set a position that is right once the model holds `n_seen` records. Say if it is new.

        `rejected` is the record at that position, if it was set aside.
        """
        previous, log = self.current.get(stream), source.log
        position = source.update_position(previous, position, rejected)
        if position == previous:
            return False
        if n_seen > self._model.n_seen:
            self._undos.append((n_seen, stream, previous))
        if log and log in self._runs:
            self._runs[log]["positions"].setdefault(stream, previous)
        self._set(stream, position)
        return True

    def forget_learnt(self) -> None:
        """Drop the means to undo the moves past records that have been learnt."""
        n_seen = self._model.n_seen
        while self._undos and self._undos[0][0] <= n_seen:
            self._undos.popleft()

    def rewind_unlearnt(self) -> None:
        """Go back to just after the last record that the model holds."""
        self.forget_learnt()
        while self._undos:
            _, stream, previous = self._undos.pop()
            self._set(stream, previous)

    def count_rejections(self, log: str) -> int:
        """Return the length of a log's run of rejections."""
        return self._runs[log]["count"] if log in self._runs else 0

    def add_rejections(self, log: str, n_rejected: int) -> None:
        """Start or lengthen a log's run of rejections."""
        runs = self._options.setdefault("rejections", {})
        runs.setdefault(log, RejectionRun(count=0, positions={}))["count"] += n_rejected

    def end_rejections(self, log: str) -> None:
        """Forget a log's run of rejections, since a record has been learnt."""
        self._runs.pop(log, None)

    def rewind_rejections(self, log: str) -> None:
        """Go back to the start of the run. None of it was learnt, so nothing will count twice."""
        run = self._runs.pop(log, None)
        if run:
            for stream, position in run["positions"].items():
                self._set(stream, position)
            self.add_rejections(log, 0)  # the run has not ended until a record is learnt

    @property
    def _runs(self) -> dict[str, RejectionRun]:
        runs: dict[str, RejectionRun] = self._options.get("rejections", {})
        return runs

    def _set(self, stream: str, position: Position) -> None:
        if position is None:
            self.current.pop(stream, None)
        else:
            self.current[stream] = position
