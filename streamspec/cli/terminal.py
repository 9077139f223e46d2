"""Write to a terminal that no user's text can control."""

import sys


def printable(text: str) -> str:
    """The text, with control characters spelt out. The zero-width non-joiner is part of words."""
    return "".join(c if c.isprintable() or c == "\u200c" else ascii(c)[1:-1] for c in text)


def say(message: str) -> None:
    """A line for the person, apart from the command's output."""
    print(printable(message), file=sys.stderr)
