"""What the runner needs of a source of records."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Protocol


class Record(NamedTuple):
    where: str
    """For people: a file and line, say."""
    value: Any
    """A text or a mapping of fields; with a problem, whatever could be read."""
    problem: str = ""
    stream: str = ""
    """The part of the source that can be resumed, or "" if it cannot be read twice."""
    position: Any = None
    """JSON data that says the stream has been read up to and including this record."""


class Source(Protocol):
    name: str
    skipped: int
    """How many records `read` has passed over, because the positions covered them."""

    def read(self, positions: Mapping[str, Any]) -> Iterator[Record]:
        """The records after the given position of each stream."""

    def progress(self) -> float | None:
        """The share that has been read, if the source has a known end."""
