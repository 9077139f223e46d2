"""The errors that callers may want to tell apart, and how their messages show a value."""

MAX_UNCUT_LENGTH, MAX_SHOWN_LENGTH = 6, 10


class BadRecord(ValueError):
    """A record was refused before it changed anything."""


class BadFile(ValueError):
    """A file is not a whole streamspec model in a format that this release reads."""


class DamagedFile(BadFile):
    """A model's file is not as any release wrote it."""

    def __init__(self, problem: str, remedy: str = "") -> None:
        super().__init__(f"{problem}. {remedy}" if remedy else problem)
        self.problem = problem


class FileInUse(PermissionError):
    """On Windows, another process has kept a file open for too long."""


class BadSource(ValueError):
    """A source of records cannot be used at all."""


class Unreachable(BadSource):
    """No connection to a cluster could be made."""


class Undelivered(OSError):
    """An output refused a message, or could not be reached."""


class Unsolvable(Exception):
    """The sketches yield no model yet. A refresh reports this; it never reaches the user."""


def excerpt(value: object) -> str:
    """Show only the start of a rejected value, which may be a secret, since messages get logged.

    >>> print(excerpt("n/a"), excerpt("swordfish"), excerpt([4111111111111111]))
    'n/a' 'swor…' [41111111…
    """
    text = value if isinstance(value, str) else repr(value)
    if len(text) > MAX_UNCUT_LENGTH:
        text = text[: min(len(text) // 2, MAX_SHOWN_LENGTH)] + "…"
    return repr(str(text)) if isinstance(value, str) else text
