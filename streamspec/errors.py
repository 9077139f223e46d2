"""The errors that callers may want to tell apart."""


class BadRecord(ValueError):
    """A record was refused before it changed anything."""


class BadFile(ValueError):
    """A file is not a whole streamspec model in a format that this release reads."""


class BadSource(ValueError):
    """A source of records cannot be used at all."""


class Undelivered(OSError):
    """An output refused a message, or could not be reached."""


class Unsolvable(Exception):
    """The sketches yield no model yet. A refresh reports this; it never reaches the user."""
