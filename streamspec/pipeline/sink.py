"""Where a run sends its messages: the protocol, and the files that can take them."""

import json
import os
import reprlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Protocol, TypeAlias

import orjson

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


class BatchSink(Sink, Protocol):
    """A place for predictions, of which there may be very many."""

    def write_many(self, messages: Sequence[Message], keys: Sequence[bytes | None]) -> None:
        """Take messages in order, and start to deliver them."""


def encode(message: Message) -> bytes:
    """Write a message as JSON in UTF-8, on one line."""
    try:
        return orjson.dumps(message, option=orjson.OPT_NON_STR_KEYS)
    except TypeError:  # a record's id or item may have a lone surrogate, or over 64 bits
        return json.dumps(message, separators=(",", ":"), default=str).encode()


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
    """A sink that adds JSON Lines to a file. It closes that at each flush, so it may be rotated.

    The lines of one call are added together, so several processes can share the file.
    """

    on_too_large: Callable[[Message, bytes | None], None] | None = None  # never called

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: BinaryIO | None = None
        if not path.is_fifo():  # which would wait for a reader
            path.open("ab").close()

    def write(self, message: Message, key: bytes | None = None) -> None:
        """Add a line."""
        self._append(json.dumps(message).encode() + b"\n")

    def write_many(self, messages: Sequence[Message], keys: Sequence[bytes | None]) -> None:
        """Add a line for each message."""
        self._append(b"\n".join([*map(encode, messages), b""]))

    def flush(self) -> None:
        """Force the lines to the disk. A pipe stays open, or its reader would take it to end."""
        if self._file and self._file.readable():
            with self._closing_on_error():
                os.fsync(self._file.fileno())
            self.close()

    def close(self) -> None:
        """Close the file, if it is open."""
        file, self._file = self._file, None
        if file:
            with suppress(OSError):  # only lines whose failure has been reported are still buffered
                file.close()

    def _append(self, lines: bytes) -> None:
        with self._closing_on_error():
            if not self._file:
                is_on_disk = self._path.is_file() or not self._path.exists()
                self._file = self._path.open("a+b") if is_on_disk else self._path.open("ab")
            file = self._file
            if file.readable() and file.seek(0, os.SEEK_END):
                file.seek(-1, os.SEEK_END)
                if file.read(1) != b"\n":  # a writer was killed in the middle of a line
                    lines = b"\n" + lines
            file.write(lines)
            file.flush()

    @contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.close()
            raise Undelivered(f"cannot write to {self._path}: {error.strerror or error}") from error
