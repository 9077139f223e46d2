"""Any iterable as a source: texts, dicts, or the (x, y) pairs of river's streams and data sets."""

import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from streamspec.errors import BadSource
from streamspec.runner.source import Record, Source

HEAD = 16
"""An iterable that begins with this many of the records of an earlier one is a replay of it."""


class IterableSource(Source):
    """Known by its first records. As with a file, a replay is resumed and a change is noticed."""

    name = "the iterable"

    def __init__(self, items: Iterable[Any]) -> None:
        if isinstance(items, Mapping | bytes) or hasattr(items, "columns"):
            raise TypeError(
                f"a {type(items).__name__} does not iterate over records: pass a list of them, a "
                "column of texts, or a table through river.stream"
            )
        self._items = iter(items)

    def read(self, positions: Mapping[str, Any]) -> Iterator[Record]:
        records = self._records()
        held: list[Record] = []
        known = None
        for record in records:
            known = known if held else positions.get(record.stream)
            held.append(record)
            if not known or record.position["crc"] != known["head"][len(held) - 1]:
                break
            if len(held) == len(known["head"]):
                self._skip(record, records, known)
                held = []
                break
        yield from held
        yield from records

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
        checksum, head = 0, list[int]()
        for count, item in enumerate(self._items, 1):
            checksum = zlib.crc32(repr(item).encode(errors="backslashreplace"), checksum)
            head = [*head, checksum] if count <= HEAD else head
            position = {"records": count, "crc": checksum, "head": head, "first": head[-1]}
            x = item[0] if isinstance(item, tuple) and len(item) == 2 else item
            yield Record(f"item {count}", x, "", f"iterable:{head[0]:08x}", position)
