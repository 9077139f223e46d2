"""Where a run sends its messages: the protocol, and the files for dead letters and events."""

import json
import os
import reprlib
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from streamspec.errors import Undelivered
from streamspec.records.decoding import MAX_REJECTED_LENGTH
from streamspec.records.source import Record
from streamspec.storage.atomic import PRIVATE, write_atomically

MAX_REJECTED_BYTES = 10_000_000

Message: TypeAlias = dict[str, Any]
"""A JSON object."""


class Refused(Undelivered):
    """A sink will not take one message, although it may take others."""


class Sink(Protocol):
    """A place for predictions, dead letters, events or announcements of snapshots."""

    on_too_large: Callable[[Message, bytes | None], None] | None
    """Is called with each message that is too large ever to be delivered, and with its key."""

    def write(self, message: Message, key: bytes | None = None) -> None:
        """Take a message, perhaps only into a buffer."""

    def flush(self) -> None:
        """Return once every message is durable, or raise `OSError`."""


def dead_letter(record: Record, reason: str) -> dict[str, str]:
    """Describe a rejected record by its position, the reason, and an excerpt."""
    try:
        value = record.value if isinstance(record.value, str) else json.dumps(record.value)
    except (TypeError, ValueError, RecursionError):  # an iterable may yield anything
        value = reprlib.repr(record.value)
    return {
        "position": record.where,
        "reason": reason[:MAX_REJECTED_LENGTH],
        "record": value[:MAX_REJECTED_LENGTH],
    }


class RejectedFile:
    """A sink that keeps the latest dead letters as JSON Lines.

    A line that is there already is not added, since a resumed run may reject a record again.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.on_too_large: Callable[[Message, bytes | None], None] | None = None  # never called
        self._lines: deque[bytes] = deque()
        self._n_bytes = 0

    def write(self, message: Message, key: bytes | None = None) -> None:
        """Buffer a line, and drop the oldest ones that the file could not hold."""
        line = json.dumps(message).encode() + b"\n"
        self._lines.append(line)
        self._n_bytes += len(line)
        while self._n_bytes > MAX_REJECTED_BYTES:
            self._n_bytes -= len(self._lines.popleft())

    def flush(self) -> None:
        """Replace the file atomically with its own lines and the buffered ones."""
        if not self._lines:
            return
        old_lines = self.path.read_bytes().splitlines(keepends=True) if self.path.exists() else []
        content = b"".join(dict.fromkeys([*old_lines, *self._lines]))
        if len(content) > MAX_REJECTED_BYTES:
            first_whole_line = content.index(b"\n", -MAX_REJECTED_BYTES - 1) + 1
            content = content[first_whole_line:]
        write_atomically(self.path, content, PRIVATE)
        self._lines, self._n_bytes = deque(), 0


class AppendedFile:
    """A sink that adds JSON Lines to a file. It opens that each time, so it may be rotated."""

    on_too_large: Callable[[Message, bytes | None], None] | None = None  # never called

    def __init__(self, path: Path) -> None:
        self._path = path
        if not path.is_fifo():  # which would wait for a reader
            path.open("ab").close()

    def write(self, message: Message, key: bytes | None = None) -> None:
        """Add a line, and force it to the disk."""
        with self._path.open("ab") as file:
            is_on_disk = self._path.is_file()
            is_cut_short = is_on_disk and file.tell() > 0 and self._read_last_byte() != b"\n"
            file.write((b"\n" if is_cut_short else b"") + json.dumps(message).encode() + b"\n")
            file.flush()
            if is_on_disk:
                os.fsync(file.fileno())

    def flush(self) -> None:
        """Do nothing, since each line is durable once it is written."""

    def close(self) -> None:
        """Do nothing, since the file is not kept open."""

    def _read_last_byte(self) -> bytes:
        with self._path.open("rb") as file:
            file.seek(-1, os.SEEK_END)
            return file.read()
