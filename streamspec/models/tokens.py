"""What may name a word, an item or a user."""

import re
from collections.abc import Iterable
from numbers import Integral
from typing import Any

from streamspec.errors import BadRecord
from streamspec.types import Token

LONGEST_TOKEN = 1000
"""Characters. Memory could not be bounded otherwise."""
MIN_SHARED_SUPPORT = 5
"""A token in fewer records than this may be someone's card number."""
_NUMBER = re.compile("0|-?[1-9][0-9]{0,39}")


class Numbering(dict[Token, int]):
    """Numbers names as they come."""

    def __init__(self, names: Iterable[Token] = ()) -> None:
        self.names = list(names)
        super().__init__(zip(self.names, range(len(self.names)), strict=True))

    def __missing__(self, name: Token) -> int:
        number = self[name] = len(self)
        self.names.append(name)
        return number


def respelt(name: Any) -> Any:
    """A whole number as its digits, and the reverse. Anything else stays as it is.

    >>> [respelt(name) for name in (21, "21", "021", "a")]
    ['21', 21, '021', 'a']
    """
    if type(name) is int:
        return str(name)
    return int(name) if type(name) is str and _NUMBER.fullmatch(name) else name


def spelt(token: Token) -> str:
    """
    >>> spelt(("new", "york")), spelt(7)
    ('new_york', '7')
    """
    return "_".join(map(spelt, token)) if isinstance(token, tuple) else str(token)


def as_token(token: Any) -> Token:
    """The token in plain Python types, which are those that a saved model gives back."""
    if type(token) is str or type(token) is int:
        return token
    if isinstance(token, str):
        return str.__str__(token)
    if isinstance(token, tuple):
        return tuple(map(as_token, token))
    if isinstance(token, Integral) and not isinstance(token, bool):
        return int(token)
    raise BadRecord(f"tokens must be strings, integers or tuples of them, not {token!r:.60}")
