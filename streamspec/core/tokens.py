"""What may name a word, an item or a user."""

import re
import unicodedata
from collections.abc import Iterable
from numbers import Integral
from typing import Any

from streamspec.errors import BadRecord, excerpt
from streamspec.types import Token

MAX_TOKEN_LENGTH = 1000
"""In characters. Without such a limit, memory could not be bounded."""
MIN_SHARED_SUPPORT = 5
"""A token in fewer records than this may be someone's card number."""
_NUMBER = re.compile("0|-?[1-9][0-9]{0,39}")
# Soft hyphen, zero-width space, word joiner, invisible operators, marks of writing
# direction and byte order mark. U+200C and U+200D are left out: they change the spelling.
_INVISIBLE = re.compile(
    r"[\u00ad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufeff]"
)


class Numbering(dict[Token, int]):
    """A dict that gives each new name the next number."""

    def __init__(self, names: Iterable[Token] = ()) -> None:
        self.names = list(names)
        super().__init__(zip(self.names, range(len(self.names)), strict=True))

    def __missing__(self, name: Token) -> int:
        number = self[name] = len(self)
        self.names.append(name)
        return number


def normalize_name(text: str) -> str:
    r"""Give one spelling to names that differ only in Unicode form or in spacing.

    The result is in NFC, has no invisible characters but the joiners that scripts and
    emoji need, and has one plain space between words and none around them.

    >>> normalize_name("\ufeff Cafe\u0301\u00a0 noir\u200b") == "Caf\u00e9 noir"
    True
    """
    if not text.isascii():
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text))
    return " ".join(text.split())


def swap_number_and_digits(name: object) -> Any:
    """Turn a whole number into its digits, and the reverse. Anything else stays as it is.

    >>> [swap_number_and_digits(name) for name in (21, "21", "021", "a")]
    ['21', 21, '021', 'a']
    """
    if type(name) is int:
        return str(name)
    return int(name) if type(name) is str and _NUMBER.fullmatch(name) else name


def format_token(token: Token) -> str:
    """Write a token as text, with underscores between the words of an n-gram.

    >>> format_token(("new", "york")), format_token(7)
    ('new_york', '7')
    """
    return "_".join(map(format_token, token)) if isinstance(token, tuple) else str(token)


def as_token(token: object) -> Token:
    """Convert a token to plain Python types, which are those that a saved model gives back."""
    if type(token) is str or type(token) is int:
        return token
    if isinstance(token, str):
        return str.__str__(token)
    if isinstance(token, tuple):
        return tuple(map(as_token, token))
    if isinstance(token, Integral) and not isinstance(token, bool):
        return int(token)
    raise BadRecord(f"tokens must be strings, integers or tuples of them, not {excerpt(token)}")
