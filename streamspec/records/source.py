"""A record, and the interface of a source of records."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

REPEATED_SUFFIX = " (repeated)"
"""Ends the name of a table's column if a later one has the same."""


class Counts(dict[Any, float]):
    """A document as its words and their counts. None of them is the name of a field."""


class JoinedCells(str):
    """The differing cells of two columns of one name, a line each. They can only be text."""


Column: TypeAlias = str | tuple[str, int]
"""A column's heading. If it is repeated, it comes with the number of the occurrence, from 2 on."""


class Original(NamedTuple):
    """A row as its file has it, before anything is converted for a model."""

    columns: tuple[Column, ...] = ()
    cells: Sequence[Any] = ()
    is_untyped: bool = False
    """Whether the format writes numbers as text, as CSV does."""
    arrays: "Mapping[Column, Any] | None" = None
    """Further columns, as the Arrow arrays that this row shares with its neighbours."""
    offset: int = 0
    """The row's place in those arrays."""


class Record(NamedTuple):
    """One item of a source, as it was decoded."""

    where: str
    """Its place, for messages: a file and line, say."""
    value: Any
    """A text or a mapping of fields; with a problem, whatever could be read, or None."""
    problem: str = ""
    """Why it could not be decoded."""
    stream: str = ""
    """The part of the source that can be resumed, or "" if it cannot be read twice."""
    position: Any = None
    """JSON data that says the stream has been read up to and including this record."""
    time: float | None = None
    """The source's own timestamp, in seconds since 1970."""
    key: bytes | None = None
    """Kafka's key, which the record's prediction or dead letter gets too."""
    target: Any = None
    """The y of an (x, y) pair."""
    original: Original | None = None
    """Its cells, if the source was asked to keep them. An empty row then has no value."""
    size: int = 0
    """Its length in characters, if it has an `original`."""
    is_replayed: bool = False
    """Whether an earlier run has read it and set it aside."""


class Mark(NamedTuple):
    """A position that was reached without a record.

    With no field it is only a heartbeat. With a stream and no position, it says to forget that
    stream.
    """

    stream: str = ""
    position: Any = None
    shard: Any = None
    """A `pipeline.shards.Shard` to merge, which has positions of its own."""


class Source(ABC):
    """Yields records, and can go on from the positions that a checkpoint has saved."""

    name: str
    skipped: int = 0
    """How many records `read` has passed over, because the positions covered them."""
    log: str = ""
    """A lasting name, if its records never change and so a bad one is not worth reading again.

    A log also yields a `Mark` every few seconds.
    """
    endless: bool = False
    is_pipe: bool = False
    """Whether its records arrive as they are written, so that the time of reading dates them."""
    max_unusable_records: float = 100_000
    """If it starts with this many unusable records, it is refused without reading further."""

    @abstractmethod
    def read(self, positions: Mapping[str, Any]) -> Iterator[Record | Mark]:
        """Yield what follows the position of each stream. The caller moves them as it reads."""

    def find_start(self, positions: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return any positions that must be saved before it is first read, such as its end."""
        return {}

    def update_position(self, stored: Any, position: Any, rejected: Record | None = None) -> Any:
        """Return what to store when a stream moves from `stored` to a position that `read` gave.

        `rejected` is the record there, if it was set aside. This is called in the process that
        saves the model, for each rejected record of a log, but perhaps not for each of the others.
        """
        return position

    def progress(self) -> float | None:
        """Return the share that has been read, if the source has a known end."""
        return None

    def trouble(self) -> str:
        """Say why some or all of it cannot be read just now, or return ""."""
        return ""

    def lag(self) -> Mapping[str, int]:
        """Count the records of each stream that are still to be read, where that is known."""
        return {}

    def saved(self, positions: Mapping[str, Any]) -> None:  # noqa: B027
        """Take note of the positions that are safely on disk. This is called repeatedly."""

    def commit(self, positions: Mapping[str, Any]) -> None:  # noqa: B027
        """Tell lag monitors of saved positions, even if other processes do the reading."""

    def close(self) -> None:  # noqa: B027
        """Close any connection."""


def find_shared_streams(positions: Mapping[str, Any], others: Mapping[str, Any]) -> list[str]:
    """List the streams other than files that two models have both read.

    A Kafka topic with the same name and another id is another stream.
    """
    return [
        stream
        for stream in sorted(positions.keys() & others.keys())
        if "first" not in positions[stream]  # only the position in a file has this key
        and positions[stream].get("topic_id") == others[stream].get("topic_id")
    ]
