"""What the runner needs of a source of records."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

REPEATED = " (repeated)"
"""Ends the name of a table's column if a later one has the same."""


class Counts(dict[Any, float]):
    """A document as its words and their counts. None of them is the name of a field."""


class JoinedCells(str):
    """The differing cells of a table's columns of one name, a line each. Only text can be so."""


class Record(NamedTuple):
    where: str
    """For people: a file and line, say."""
    value: Any
    """A text or a mapping of fields; with a problem, whatever could be read, or None."""
    problem: str = ""
    stream: str = ""
    """The part of the source that can be resumed, or "" if it cannot be read twice."""
    position: Any = None
    """JSON data that says the stream has been read up to and including this record."""
    time: float | None = None
    """The source's own timestamp, in seconds since 1970."""
    key: bytes | None = None
    target: Any = None
    """The y of an (x, y) pair."""


class Mark(NamedTuple):
    """No record: a position that was reached without one, or just a sign of life.

    A stream without a position is to be forgotten.
    """

    stream: str = ""
    position: Any = None


class Source(ABC):
    name: str
    skipped: int = 0
    """How many records `read` has passed over, because the positions covered them."""
    log: str = ""
    """A lasting name, if its records never change and so a bad one is not worth reading again.

    A log also yields a `Mark` every few seconds.
    """
    endless: bool = False
    patience: float = 100_000
    """If it starts with this many unusable records, it is refused without reading further."""

    @abstractmethod
    def read(self, positions: Mapping[str, Any]) -> Iterator[Record | Mark]:
        """What follows the given position of each stream. The runner moves them as it reads."""

    def progress(self) -> float | None:
        """The share that has been read, if the source has a known end."""
        return None

    def trouble(self) -> str:
        """Why some or all of it cannot be read just now, or ""."""
        return ""

    def lag(self) -> Mapping[str, int]:
        """How many records of each stream are still to be read, where that is known."""
        return {}

    def saved(self, positions: Mapping[str, Any]) -> None:  # noqa: B027
        """Hear, again and again, which positions are safely on disk."""

    def close(self) -> None:  # noqa: B027
        """Let go of any connection."""


def overlaps(positions: Mapping[str, Any], others: Mapping[str, Any]) -> list[str]:
    """The streams other than files that both have read. A namesake topic does not count."""
    return [
        stream
        for stream in sorted(positions.keys() & others.keys())
        if "first" not in positions[stream]
        and positions[stream].get("topic_id") == others[stream].get("topic_id")
    ]
