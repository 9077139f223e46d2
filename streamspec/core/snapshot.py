"""What every family's snapshot has."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from streamspec.core.events import Event
from streamspec.core.history import History
from streamspec.storage import files
from streamspec.storage.atomic import SHARED
from streamspec.storage.codec import ByFields
from streamspec.types import Floats


@dataclass(frozen=True, eq=False, repr=False)
class Snapshot(ByFields):
    """A model at one moment: immutable, free of records, and able to predict by itself."""

    family: ClassVar[str]

    ids: tuple[int, ...]
    weights: Floats
    """Each component's share of the stream, in the order of `ids`."""
    n_seen: int
    reason: str
    """Why the model is not ready, or else what the data supports."""
    history: History = field(default_factory=History, kw_only=True)
    events: tuple[Event, ...] = field(default=(), kw_only=True)
    """The latest 500, oldest first."""

    def __post_init__(self) -> None:
        for each in fields(self):
            if isinstance(value := getattr(self, each.name), np.ndarray):
                value.flags.writeable = False

    def __repr__(self) -> str:
        return f"<{type(self).__name__} after {self.n_seen:,} records: {self.reason}>"

    def _repr_html_(self) -> str:
        """The report, for a notebook."""
        from streamspec.report.page import notebook

        return notebook(self)

    @property
    def ready(self) -> bool:
        return bool(self.ids)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that is safe to share, for `streamspec.load` to read."""
        files.write(Path(path), {"snapshot": self.shareable()}, {}, SHARED)

    def shareable(self) -> Self:
        """This snapshot without anything that might give a record away."""
        raise NotImplementedError

    def labels(self) -> dict[int, str]:
        """A few words on each component, by id, which are safe to share."""
        raise NotImplementedError

    def warm_up(self) -> None:
        """Answer once, so that no later question waits for the tables, or for the compiler."""
        self.answer({})

    # Each family's JSON

    def answer(self, x: Any) -> Mapping[str, Any]:
        """The prediction for a record."""
        raise NotImplementedError

    def describe(self, n: int = 10) -> Mapping[str, Any]:
        """A summary, with about n details of each component."""
        return {"n_seen": self.n_seen, "ready": self.ready, "reason": self.reason}

    def portable(self) -> dict[str, Any]:
        """The summary, and all that a program without streamspec needs to predict."""
        raise NotImplementedError

    def changes(self) -> dict[str, Any]:
        return {"events": list(map(asdict, self.events)), "history": self.history.portable()}

    def _ranked(self, values: Iterable[float]) -> list[tuple[int, float]]:
        """Each id with its value, the largest first."""
        return sorted(zip(self.ids, values, strict=True), key=lambda pair: -pair[1])

    def _shares(self, mix: Iterable[float]) -> dict[int, float]:
        """A mix as an answer gives it."""
        return {i: round(share, 4) for i, share in self._ranked(mix)}
