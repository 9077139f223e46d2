"""Read a file or standard input as decompressed bytes or as text, once or several times."""

import io
import logging
import os
import shutil
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from time import sleep, time
from typing import BinaryIO, TextIO, TypeAlias, TypeGuard, cast

from xopen import xopen

from streamspec.errors import BadSource
from streamspec.records.decoding import MAX_RECORD_LENGTH

COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
READ_SIZE = 1 << 18
"""Reads are large because each one restarts the wait of any thread that wants the GIL."""
QUIET_SECONDS = 1.0
"""How long a file without a final newline must stay unchanged to count as finished."""

Rereadable: TypeAlias = Callable[[], Iterator[str]]
"""A function that returns the same text from its start at each call."""

log = logging.getLogger("streamspec.files")


class FileInput:
    """A file, or standard input if `path` is None. Whatever it opens is closed with `stack`.

    A parser that needs to seek or to make several passes gets the file itself if that is
    possible, and a temporary copy otherwise, so that memory stays bounded.
    """

    def __init__(self, path: Path | None, encoding: str, stack: ExitStack) -> None:
        self._path, self._encoding, self._stack = path, encoding, stack
        self._file: BinaryIO | None = None  # as last opened, and still compressed

    def open_binary(self) -> io.BufferedReader:
        """Open the input at its start, and decompress it if need be."""
        if self._path:
            self._file = self._stack.enter_context(self._path.open("rb"))
        else:
            self._file = sys.stdin.buffer
        binary = self._stack.enter_context(xopen(self._file, "rb", threads=0))
        return cast(io.BufferedReader, binary)

    def as_text(self, binary: BinaryIO) -> TextIO:
        """Decode what `open_binary` returned."""
        return self._stack.enter_context(_decode(binary, self._encoding))

    def as_seekable(self, binary: BinaryIO) -> BinaryIO:
        """Give random access to what `open_binary` returned."""
        if is_regular_file(self._path) and binary is self._file:
            return binary
        copy = self._open_temporary_file()
        shutil.copyfileobj(binary, copy)
        return copy

    def rereadable_lines(self, lines: Iterator[str]) -> Rereadable:
        """Allow any number of passes over the input's `lines`. A pipe is first read to its end."""
        if is_regular_file(self._path):
            return lambda: decode_lines(self.open_binary(), self._encoding)
        copy = io.TextIOWrapper(self._open_temporary_file(), "utf-8", "surrogateescape")
        copy.writelines(lines)

        def reread() -> Iterator[str]:
            copy.seek(0)
            return read_lines(copy)

        return reread

    def rereadable_chunks(self, consumed: str, rest: TextIO) -> Rereadable:
        """Allow two passes over the text, in chunks of bounded size however long its lines are.

        `consumed` is what has already been read of the text, and `rest` continues after it.
        """
        if is_regular_file(self._path):
            return lambda: _read_chunks(self.as_text(self.open_binary()))

        # A pipe is read by lines and only on demand, since its writer may be waiting for an answer.
        unread = chain([consumed], iter(partial(rest.readline, READ_SIZE), ""))
        copy = io.TextIOWrapper(self._open_temporary_file(), "utf-8", "surrogateescape", newline="")

        def first_pass() -> Iterator[str]:
            for chunk in unread:
                copy.write(chunk)
                yield chunk

        def second_pass() -> Iterator[str]:
            copy.seek(0)
            yield from _read_chunks(copy)
            yield from unread

        passes = iter([first_pass(), second_pass()])
        return lambda: next(passes)

    def bytes_read(self) -> int:
        """Return the offset in the file on disk, or 0 if it is closed or has none."""
        if self._file is None:
            return 0
        try:  # A progress display calls this from its own thread, so it must not use the buffer.
            return os.lseek(self._file.fileno(), 0, os.SEEK_CUR)
        except (AttributeError, OSError, ValueError):
            return 0

    def _open_temporary_file(self) -> BinaryIO:
        return self._stack.enter_context(TemporaryFile())


@contextmanager
def open_input(path: Path | None, encoding: str) -> Iterator[FileInput]:
    """Provide a `FileInput`, and turn any failure to read or parse it into `BadSource`."""
    try:
        with ExitStack() as stack:
            yield FileInput(path, encoding, stack)
    except BadSource:
        raise
    except Exception as error:  # every decompressor has exception classes of its own
        raise BadSource(str(error) or type(error).__name__) from error


def is_regular_file(path: Path | None) -> TypeGuard[Path]:
    """Tell a file that can be read again from standard input or a named pipe."""
    return path is not None and path.is_file()


def strip_compression_suffix(name: str) -> str:
    """Remove a suffix such as .gz from a file's name."""
    return name.rpartition(".")[0] if name.lower().endswith(COMPRESSION_SUFFIXES) else name


def decode_lines(binary: BinaryIO, encoding: str) -> Iterator[str]:
    """Yield the lines of a binary file as `read_lines` does, and then close it."""
    with _decode(binary, encoding) as text:
        yield from read_lines(text)


def read_lines(text: TextIO) -> Iterator[str]:
    """Yield each line. One that is too long is cut to a character more than the limit."""
    while line := text.readline(MAX_RECORD_LENGTH + 1):
        yield line  # before the rest is dropped, since the caller may go on with `text` itself
        while len(line) > MAX_RECORD_LENGTH and not line.endswith("\n"):
            line = text.readline(MAX_RECORD_LENGTH + 1)


def drop_unfinished_line(lines: Iterator[str], path: Path | None) -> Iterator[str]:
    """Yield the lines, except a last one that has no newline and is still being written."""
    if not is_regular_file(path):
        yield from lines
        return
    for line in lines:
        if line[-1] not in "\r\n" and len(line) <= MAX_RECORD_LENGTH:
            if _is_open_for_writing(path) or _is_still_growing(path, lines):
                _warn_of_unfinished_line(path, line)
            else:
                yield line
            return  # whatever came next would be the rest of this line
        yield line


def _decode(binary: BinaryIO, encoding: str) -> TextIO:
    """Keep undecodable bytes as lone surrogates, so that they spoil only their own record."""
    text = io.TextIOWrapper(binary, encoding, "surrogateescape", newline="")
    text._CHUNK_SIZE = READ_SIZE  # type: ignore[attr-defined]
    return text


def _read_chunks(text: TextIO) -> Iterator[str]:
    return iter(partial(text.read, READ_SIZE), "")


def _is_still_growing(path: Path, lines: Iterator[str]) -> bool:
    """Wait until `QUIET_SECONDS` after the file's last change, and see whether more has come."""
    wait = path.stat().st_mtime + QUIET_SECONDS - time()
    if 0 < wait <= QUIET_SECONDS:  # a longer wait would mean a modification time in the future
        sleep(wait)
    return next(lines, None) is not None


def _is_open_for_writing(path: Path) -> bool:
    """Ask for a read lease, which Linux refuses while any process may write to the file.

    Only the file's owner and root can take a lease. For other users this returns False.
    """
    if sys.platform != "linux":
        return False
    import fcntl

    with path.open("rb") as file:
        try:
            # If a writer opened the file during the lease, the default SIGIO would be fatal.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return False


@lru_cache(maxsize=1)  # one warning for a line, although a run may read its file several times
def _warn_of_unfinished_line(path: Path, _line: str) -> None:
    log.warning("the last line of %s is still being written, and is left for a later run", path)
