"""Words, codes and junk tokens, told apart by their spelling."""

import regex

from streamspec.kernels.text import LONGEST_WORD
from streamspec.types import Token

_LETTERS = r"\p{L}[\p{L}\p{M}\u200c]*"
_WORD = regex.compile(rf"{_LETTERS}(?:[-' ]{_LETTERS})*")
_CODE = regex.compile(r"\p{L}{2}[\p{L}\p{M}_-]*\d*")
_TERM = regex.compile(
    r"""
      \.net | \p{L}[\p{L}-]*\+\+ | [a-z]\#  # .NET, C++, F#
    | \p{L}+-?[0-9]{1,2} | [a-z]2[a-z]  # mp3, covid-19, S3, B2B
    | [1-9][0-9]{0,3}  # 5G, 2FA, 401k, 3D-printed; but not 2nd, 3pm or 1990s
      (?!(?:st|nd|rd|th|am|pm|s)\b) [a-z]{1,3} (?:-\p{L}+)*
    """,
    regex.IGNORECASE | regex.VERBOSE,
)


def is_term(token: str) -> bool:
    """Say whether a token is a name with a symbol or a few digits. An id has more digits.

    >>> [is_term(token) for token in ("c++", "5g", "mp3", "2nd", "user4711", "47110a")]
    [True, True, True, False, False, False]
    """
    return _TERM.fullmatch(token) is not None


def is_word(token: Token) -> bool:
    """Say whether a token is all letters or a term, and so fit to show.

    >>> [is_word(token) for token in ("orbit", "e-mail", ("new", "york"), "c#", "rfc822", "x")]
    [True, True, True, True, False, False]
    """
    if isinstance(token, tuple):
        return all(map(is_word, token))
    if not isinstance(token, str) or len(token) > LONGEST_WORD:
        return False
    if len(token) == 1:  # a word only in scripts without letter case, such as Chinese
        return token.isalpha() and token.lower() == token.upper()
    return token.isalpha() or _WORD.fullmatch(token) is not None or is_term(token)


def is_junk(token: Token) -> bool:
    """Say whether a string is neither a word nor a name with a number at its end.

    >>> [is_junk(token) for token in ("1993", "g9v", "___", "rfc822", "5g", 7)]
    [True, True, True, False, False, False]
    """
    if isinstance(token, tuple):
        return any(map(is_junk, token))
    if not isinstance(token, str) or is_word(token):
        return False
    return len(token) > LONGEST_WORD or _CODE.fullmatch(token) is None
