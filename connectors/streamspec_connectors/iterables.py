"""Any iterable as a source: texts, dicts, or the (x, y) pairs of river's streams and data sets.

Like a file, an iterable is recognised by its content, so that a replay is resumed and a change is
noticed. Its stream is named after the checksum of its first `N_HEAD_RECORDS` items. If half or
more of those are repeats they could start any stream, and the iterable gets no lasting position.
"""

import zlib
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any, TypedDict

from typing_extensions import override

from streamspec.errors import BadSource
from streamspec.records.source import Mark, Record, Source

STREAM_PREFIX = "iterable:"
N_HEAD_RECORDS = 16
PROVISIONAL_STREAM = f"{STREAM_PREFIX}interrupted"
"""The stream of the items before the name is known. It remains only if a run stops among them."""


class IterablePosition(TypedDict):
    """How far an iterable has been read, as a checkpoint stores it."""

    records: int
    """How many items were read."""
    crc: int
    """The running checksum of their reprs."""
    head: list[int]
    """The value of that checksum after each of the first items."""


class IterableSource(Source):
    """The items of an iterable. It is read ahead only while it may be a replay of a known one."""

    name = "the iterable"

    def __init__(self, items: Iterable[object]) -> None:
        if isinstance(items, Mapping | bytes) or hasattr(items, "columns"):
            raise TypeError(
                f"a {type(items).__name__} does not iterate over records: pass a list of them, a "
                "column of texts, or a table through river.stream"
            )
        self._items = iter(items)

    @override
    def read(self, positions: Mapping[str, Any]) -> Iterator[Record | Mark]:
        known = [positions[stream] for stream in positions if stream.startswith(STREAM_PREFIX)]
        records = self._make_records()
        for record in chain(self._skip_replay(records, known), records):
            yield record
            if record.position["records"] == N_HEAD_RECORDS and PROVISIONAL_STREAM in positions:
                yield Mark(PROVISIONAL_STREAM)  # a mark without a position forgets its stream
        if PROVISIONAL_STREAM in positions:
            yield Mark(PROVISIONAL_STREAM)

    def _skip_replay(
        self, records: Iterator[Record], candidates: list[IterablePosition]
    ) -> list[Record]:
        """Consume `records` until it is clear whether they replay one of the candidates.

        If they do, skip all that was read before. If not, return the records that were consumed.
        """
        consumed = []
        for record in records:
            consumed.append(record)
            head = record.position["head"]
            candidates = [known for known in candidates if known["head"][: len(head)] == head]
            if not candidates:
                break
            is_fully_replayed = len(candidates) == 1 and candidates[0]["records"] == len(consumed)
            if is_fully_replayed or len(consumed) == N_HEAD_RECORDS:
                self._skip_to(candidates[0], record, records)
                return []
        return consumed

    def _skip_to(
        self, known: IterablePosition, record: Record | None, later: Iterator[Record]
    ) -> None:
        while record and record.position["records"] < known["records"]:
            record = next(later, None)
        if record is None or record.position["crc"] != known["crc"]:
            raise BadSource(
                "the iterable begins as one that this model has read, but then differs from it. "
                "Pass just its new records, or use a new state"
            )
        self.skipped += known["records"]

    def _make_records(self) -> Iterator[Record]:
        checksum, stream = 0, PROVISIONAL_STREAM
        head: list[int] = []
        distinct: set[bytes] = set()
        for count, item in enumerate(self._items, 1):
            encoded = repr(item).encode(errors="backslashreplace")
            checksum = zlib.crc32(encoded, checksum)
            if count <= N_HEAD_RECORDS:
                head.append(checksum)
                distinct.add(encoded)
                if count == N_HEAD_RECORDS:
                    is_distinctive = len(distinct) > N_HEAD_RECORDS / 2
                    stream = f"{STREAM_PREFIX}{checksum:08x}" if is_distinctive else ""
            x, y = item if isinstance(item, tuple) and len(item) == 2 else (item, None)
            position: IterablePosition = {"records": count, "crc": checksum, "head": head}
            yield Record(f"item {count}", x, "", stream, position, target=y)
