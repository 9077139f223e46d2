"""Share files with other processes on Windows, where an open file cannot be replaced or deleted.

Readers close a file as soon as they have its content, and whoever finds it in use tries again.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import monotonic, sleep
from typing import TypeVar

from streamspec.errors import FileInUse

T = TypeVar("T")

OPEN_FILES_BLOCK = os.name == "nt"
WAIT_SECONDS, RETRY_SECONDS = 5.0, 0.01


def when_free(path: Path, action: Callable[[], T]) -> T:
    """Do something to a file, and wait a few seconds if another process is in the way."""
    deadline = monotonic() + WAIT_SECONDS
    while True:
        try:
            return action()
        except PermissionError as error:  # Windows reports a file in use as it does a forbidden one
            if not OPEN_FILES_BLOCK:
                raise
            if monotonic() >= deadline:
                reason = "The file is open in another program, or access to it is denied"
                raise FileInUse(error.errno, reason, str(path)) from error
        sleep(RETRY_SECONDS)


def read_bytes(path: Path) -> bytes:
    """Read a file that another process may be replacing."""
    return when_free(path, path.read_bytes)


def delete_if_free(path: Path) -> None:
    """Delete a file that is no longer needed. One that is open is left for the next time."""
    with suppress(PermissionError if OPEN_FILES_BLOCK else FileNotFoundError):
        path.unlink(missing_ok=True)
