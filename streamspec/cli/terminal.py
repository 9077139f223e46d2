"""Write to a terminal that no user's text can control."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime


def printable(text: str) -> str:
    """The text, with control characters spelt out. The zero-width non-joiner is part of words."""
    return "".join(c if c.isprintable() or c == "\u200c" else ascii(c)[1:-1] for c in text)


def say(message: str) -> None:
    """A line for the person, apart from the command's output."""
    print(printable(message), file=sys.stderr)


@contextmanager
def logging_at(level: int) -> Iterator[None]:
    """Say streamspec's own log, and not that of its libraries, which retry loudly."""
    logger, handler = logging.getLogger("streamspec"), _Log()
    before = logger.level
    logger.setLevel(level)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(before)


class _Log(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        when = datetime.fromtimestamp(record.created).astimezone().isoformat(timespec="seconds")
        with suppress(OSError):  # a closed or full log must not stop the work
            say(f"{when} {record.levelname.lower()}: {record.getMessage()}")
