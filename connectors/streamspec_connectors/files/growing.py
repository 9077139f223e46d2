"""Hold back a last line that is still being written."""

import logging
import signal
import sys
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from time import sleep, time

from streamspec.records.decoding import LONGEST_RECORD

QUIET_SECONDS = 1.0
"""How long a file without a final newline must have been left alone to count as finished."""

log = logging.getLogger("streamspec.files")


def finished_lines(lines: Iterator[str], path: Path | None) -> Iterator[str]:
    """Yield the lines, without a last one that has no newline in a file that has a writer."""
    if not (path and path.is_file()):
        yield from lines
        return
    for line in lines:
        if line[-1] not in "\r\n" and len(line) <= LONGEST_RECORD:
            if _is_open_for_writing(path) or _grows(path, lines):
                _warn_once(path, line)
            else:
                yield line
            return  # whatever came next would be the rest of this line
        yield line


def _grows(path: Path, lines: Iterator[str]) -> bool:
    if 0 < (wait := path.stat().st_mtime + QUIET_SECONDS - time()) <= QUIET_SECONDS:
        sleep(wait)
    return next(lines, None) is not None


def _is_open_for_writing(path: Path) -> bool:
    """Linux refuses a read lease on such a file. It tells only the file's owner and root."""
    if sys.platform != "linux":
        return False
    import fcntl

    with path.open("rb") as file:
        try:
            # A writer that opens the file during the lease would otherwise end us with SIGIO.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return False


@lru_cache(maxsize=1)
def _warn_once(path: Path, _line: str) -> None:
    """A file may be read more than once in a run."""
    log.warning("the last line of %s is still being written, and is left for a later run", path)
