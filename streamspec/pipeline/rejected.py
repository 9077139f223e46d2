"""The records that were set aside."""

import json
import reprlib
from collections import deque
from pathlib import Path
from typing import Any

from streamspec.records.decoding import EXCERPT
from streamspec.records.source import Record
from streamspec.storage.atomic import PRIVATE, write_atomically

REJECTED_BYTES = 10_000_000


def dead_letter(record: Record, reason: str) -> dict[str, Any]:
    try:
        value = record.value if isinstance(record.value, str) else json.dumps(record.value)
    except (TypeError, ValueError, RecursionError):  # an iterable may yield anything
        value = reprlib.repr(record.value)
    return {"position": record.where, "reason": reason[:EXCERPT], "record": value[:EXCERPT]}


class RejectedFile:
    """A sink that keeps the latest dead letters as JSON Lines, each once."""

    on_too_large: Any = None  # none is

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: deque[bytes] = deque()
        self._size = 0

    def write(self, message: dict[str, Any], key: bytes | None = None) -> None:
        self._lines.append(json.dumps(message).encode() + b"\n")
        self._size += len(self._lines[-1])
        while self._size > REJECTED_BYTES:
            self._size -= len(self._lines.popleft())

    def flush(self) -> None:
        if not self._lines:
            return
        listed = self.path.read_bytes().splitlines(keepends=True) if self.path.exists() else []
        content = b"".join(dict.fromkeys([*listed, *self._lines]))
        if len(content) > REJECTED_BYTES:
            content = content[content.index(b"\n", -REJECTED_BYTES - 1) + 1 :]
        write_atomically(self.path, content, PRIVATE)
        self._lines, self._size = deque(), 0
