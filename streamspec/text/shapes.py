"""Words, codes and debris, told apart by their spelling."""

import regex

from streamspec.types import Token

_LETTERS = r"\p{L}[\p{L}\p{M}\u200c]*"
_WORD = regex.compile(rf"{_LETTERS}(?:[-' ]{_LETTERS})*")
_CODE = regex.compile(r"\p{L}{2}[\p{L}\p{M}_-]*\d*")
LONGEST_WORD = 40
SYMBOLS = "0123456789@#$%^&*<>=+\\"
ENCODED_LENGTH, ENCODED_SYMBOLS = 30, 3
"""ASCII text this long without a space, and with this many symbols, is encoded data."""


def is_word(token: Token) -> bool:
    """Letters only, and fit to show.

    >>> [is_word(token) for token in ("orbit", "e-mail", ("new", "york"), "win32", "x")]
    [True, True, True, False, False]
    """
    if isinstance(token, tuple):
        return all(map(is_word, token))
    if not isinstance(token, str) or len(token) > LONGEST_WORD:
        return False
    if len(token) == 1:  # a word only in scripts without letter case, such as Chinese
        return token.isalpha() and token.lower() == token.upper()
    return token.isalpha() or _WORD.fullmatch(token) is not None


def is_debris(token: Token) -> bool:
    """Neither a word nor a name with a number at its end. An integer is a deliberate token.

    >>> [is_debris(token) for token in ("1993", "g9v", "___", "win32", "covid-19", 7)]
    [True, True, True, False, False, False]
    """
    if isinstance(token, tuple):
        return any(map(is_debris, token))
    if not isinstance(token, str) or is_word(token):
        return False
    return len(token) > LONGEST_WORD or _CODE.fullmatch(token) is None
