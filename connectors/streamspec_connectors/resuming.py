"""Find the records of a file that a model has not read yet."""

import logging
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from streamspec.errors import BadSource
from streamspec.runner.source import Mark, Record
from streamspec_connectors.formats import Piece

log = logging.getLogger("streamspec.files")


class Changed(BadSource):
    def __init__(self, label: str) -> None:
        super().__init__(
            f"{label} has changed since this model read it, or was read with another --format, "
            "--encoding or --vocabulary. Give just its new records on standard input, or use a "
            "new --state"
        )


class KnownFiles:
    def __init__(self, positions: Mapping[str, Any]) -> None:
        self._positions, self._changed, self.skipped = positions, list[str](), 0

    def check_unchanged(self) -> None:
        if self._changed:
            raise Changed(self._changed[0])

    def unread(
        self, path: Path | None, label: str, read: Callable[[], Iterator[Piece]]
    ) -> Iterator[Record | Mark]:
        stream = str(path.resolve()) if path and path.is_file() else ""
        position, pieces = self._positions.get(stream), read()
        known, count, checksum, first = position["records"] if position else 0, 0, 0, 0
        for count, piece in enumerate(pieces, 1):
            raw = piece.raw.encode(errors="surrogatepass")
            if count == known:  # it may have been half written, so only its start must agree
                if zlib.crc32(raw[: position["last_size"]] + b"\n", checksum) != position["crc"]:
                    return self._changed.append(label)
                if len(raw) > position["last_size"]:
                    log.warning("%s:%d was learnt when it was half written", label, piece.line)
                self.skipped += known
            checksum = zlib.crc32(raw + b"\n", checksum)
            first = first or checksum
            if count > known and (piece.problem or piece.value is not None):
                here = {"records": count, "crc": checksum, "last_size": len(raw), "first": first}
                value = piece.raw if piece.problem else piece.value
                yield Record(f"{label}:{piece.line}", value, piece.problem, stream, here)
        if count < known:
            return self._changed.append(label)
