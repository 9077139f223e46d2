"""Any iterable as a source: texts, dicts, or the (x, y) pairs of river's streams and data sets."""

import zlib
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

from streamspec.errors import BadSource
from streamspec.records.source import Mark, Record, Source

PREFIX = "iterable:"
HEAD = 16
"""An iterable is known by this many first records, if more than half of them differ."""
INTERRUPTED = f"{PREFIX}interrupted"
"""The position until then, which stays only if the run ends before the iterable does."""


class IterableSource(Source):
    """As with a file, a replay is resumed and a change is noticed. It is never read ahead."""

    name = "the iterable"

    def __init__(self, items: Iterable[Any]) -> None:
        if isinstance(items, Mapping | bytes) or hasattr(items, "columns"):
            raise TypeError(
                f"a {type(items).__name__} does not iterate over records: pass a list of them, a "
                "column of texts, or a table through river.stream"
            )
        self._items = iter(items)

    def read(self, positions: Mapping[str, Any]) -> Iterator[Record | Mark]:
        known = [position for stream, position in positions.items() if stream.startswith(PREFIX)]
        records, held = self._records(), list[Record]()
        for record in records:  # held back for as long as it may be a replay
            head = record.position["head"]
            known = [each for each in known if each["head"][: len(head)] == head]
            held.append(record)
            if not known:
                break
            if len(held) == HEAD or [len(held)] == [each["records"] for each in known]:
                self._skip(held.pop(), records, known[0])
                held.clear()
                break
        for record in chain(held, records):
            yield record
            if record.position["records"] == HEAD and INTERRUPTED in positions:
                yield Mark(INTERRUPTED)
        if INTERRUPTED in positions:
            yield Mark(INTERRUPTED)

    def _skip(self, record: Record | None, records: Iterator[Record], known: Any) -> None:
        while record and record.position["records"] < known["records"]:
            record = next(records, None)
        if not record or record.position["crc"] != known["crc"]:
            raise BadSource(
                "the iterable begins as one that this model has read, but then differs from it. "
                "Pass just its new records, or use a new state"
            )
        self.skipped += known["records"]

    def _records(self) -> Iterator[Record]:
        checksum, head, distinct, stream = 0, list[int](), set[bytes](), ""
        for count, item in enumerate(self._items, 1):
            spelt = repr(item).encode(errors="backslashreplace")
            checksum = zlib.crc32(spelt, checksum)
            if count <= HEAD:
                head.append(checksum)
                distinct.add(spelt)
                name = f"{PREFIX}{checksum:08x}" if len(distinct) > HEAD / 2 else ""
                stream = name if count == HEAD else INTERRUPTED
            x, y = item if isinstance(item, tuple) and len(item) == 2 else (item, None)
            position = {"records": count, "crc": checksum, "head": head}
            yield Record(f"item {count}", x, "", stream, position, target=y)
