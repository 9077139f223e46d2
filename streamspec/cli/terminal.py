"""Write to a terminal that no user's text can control."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime


def printable(text: str) -> str:
    """Spell out control characters, except the joiners, which are part of words and emoji."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in "\u200c\u200d" else ascii(c)[1:-1] for c in text)


def say(message: str) -> None:
    """Print a line for the user on standard error, apart from the command's output."""
    print(printable(message), file=sys.stderr)


def count_of(n: int, noun: str) -> str:
    """Write a number with its noun.

    >>> count_of(1, "record"), count_of(2000, "record")
    ('1 record', '2,000 records')
    """
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


@contextmanager
def logging_at(level: int) -> Iterator[None]:
    """Print streamspec's own log, and not that of its libraries, which log every retry."""
    logger, handler = logging.getLogger("streamspec"), _TerminalHandler()
    level_before = logger.level
    logger.setLevel(level)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level_before)


class _TerminalHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        when = datetime.fromtimestamp(record.created).astimezone().isoformat(timespec="seconds")
        with suppress(OSError):  # a closed or full log must not stop the work
            say(f"{when} {record.levelname.lower()}: {record.getMessage()}")
