"""Which batches of which Spark queries a state has learnt.

A query's id lives in Spark's checkpoint, and its batches are numbered from 0. Spark commits a batch
only after the state is saved, so the two are level, or the state is one batch ahead.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from streamspec.errors import BadSource

PREFIX = "spark:"


@dataclass
class Ledger:
    positions: dict[str, Any]  # a checkpoint's, which are updated in place
    query: str

    def admit(self, replaces: str | None) -> None:
        """Another query may well start with records that were learnt before."""
        current = [
            stream.removeprefix(PREFIX)
            for stream, position in self.positions.items()
            if stream.startswith(PREFIX) and not position.get("replaced")
        ]
        if self.query in current or not current:
            return
        if PREFIX + self.query in self.positions:
            raise BadSource(f"the query of this Spark checkpoint was replaced by {current[0]}")
        if replaces not in current:
            raise BadSource(
                "this state has followed another query, so Spark's checkpoint is new or was "
                "deleted, and records could count twice. Restore it, or use a new state. Or start "
                f"the stream after what has been learnt, and pass replaces={current[0]!r}"
            )
        old = f"{PREFIX}{replaces}"
        self.positions[old] = self.positions[old] | {"replaced": True}
        self.note(-1, 0)

    def replayed(self, batch: int, count: Callable[[], int]) -> int | None:
        """How many rows the batch has, if they have been learnt."""
        last = self.positions.get(PREFIX + self.query, {"batch": -1})
        if batch == last["batch"] + 1:
            return None
        if batch > last["batch"]:
            raise BadSource(
                f"Spark is at batch {batch} and the state needs batch {last['batch'] + 1}, so "
                "records would be lost. Restore the state, or start both it and the checkpoint anew"
            )
        if batch < last["batch"] or count() != last["rows"]:
            raise BadSource(
                f"Spark's batch {batch} is not the last one that was learnt, so its checkpoint is "
                "older than the state. Restore both from the same moment, or start both anew"
            )
        return int(last["rows"])

    def note(self, batch: int, rows: int) -> None:
        self.positions[PREFIX + self.query] = {"batch": batch, "rows": rows}
