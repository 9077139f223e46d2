"""Recognise identifiers and secrets, which counts alone cannot tell from categories."""

import re
from functools import lru_cache

from streamspec.types import Token

_EMAIL = r"\w@[\w-]+\.[a-z]"
_KNOWN_FORMAT = re.compile(
    rf"{_EMAIL}"
    r"|^\d{1,3}(\.\d{1,3}){3}(:\d+)?$"  # IPv4
    r"|^[\da-f]{0,4}(:[\da-f]{0,4}){3,7}$"  # IPv6 or MAC
    r"|^\+\d[\d ().-]{7,}$|\b\d{3}\)?[ .-]\d{2,3}[ .-]\d{4}\b"  # telephone or social security
    r"|\d{4}[ -]\d{4}[ -]\d{4}"  # card or bank account
    r"|\d{9}"  # any other long number
    r"|[\da-f]{8}(-[\da-f]{4}){3}-"  # UUID
)
_LONG_RUN = re.compile(r"[a-z\d]{12,}")
# A long run is a key if it has letters between digits, 20 characters with a digit, or any 32.
_RANDOM_KEY = re.compile(r"\d[a-z]+\d|^(?=.*\d).{20}|.{32}")

_PERSON = "user|customer|cust|client|buyer|account|patient|member|employee|student|person|session"
_RECORD = "row|record|ticket|order|invoice|booking|transaction|message|request"
_ID_NAME = re.compile(
    rf"\b(({_PERSON}|{_RECORD}) ?(id|uuid)|(account|card|phone|ticket|order|invoice) ?(number|no)"
    r"|ssn|iban)$|^id$"
)
_TEXT_ID_NAME = re.compile(
    rf"(\b({_PERSON}|first|last|full|sur) ?name|\b({_PERSON}) ?(number|no|key)"
    r"|\b(api|access|auth|secret|private) ?(key|token)|password|passwd)$"
)
_AMBIGUOUS_ID_NAME = re.compile(rf"\b({_PERSON}|e ?mail|phone|token|secret)$|^name$")


@lru_cache(4096)
def is_identifier(value: str) -> bool:
    """Say whether text in lower case has the form of an address, an account's number or a key.

    >>> [is_identifier(v) for v in ("ann@example.com", "sk_9f8e7d6c5b4a", "+44 20 7946 0000")]
    [True, True, True]
    >>> [is_identifier(v) for v in ("windows10enterprise", "100000-200000", "m5.2xlarge")]
    [False, False, False]
    """
    if _KNOWN_FORMAT.search(value):
        return True
    return any(_RANDOM_KEY.search(run) for run in _LONG_RUN.findall(value))


@lru_cache(4096)
def mask_identifier(column: Token) -> Token:
    """Return a column's name, with a star in place of any part that is itself an identifier.

    >>> [mask_identifier(name) for name in ("seen.ann@example.com", "bob@example.com", "a.b")]
    ['seen.*', '*', 'a.b']
    """
    outer, _, key = str(column).partition(".")
    if is_identifier(key.lower()) and "@" not in outer:
        return f"{outer}.*"
    return "*" if re.search(_EMAIL, str(column).lower()) else column


@lru_cache(4096)
def is_identifier_column(column: Token, is_text: bool, has_many_values: bool = False) -> bool:
    """Say whether a column's name says that it holds people or secrets.

    Some names are evidence only for text, since "has_password" may hold 0 and 1, and others only
    if there are many values, since "client" may hold "ios" and "web".

    >>> [is_identifier_column(name, True) for name in ("order.customerId", "client", "store_id")]
    [True, False, False]
    """
    if mask_identifier(column) != column:
        return True
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", str(column)).strip().lower()
    return bool(
        _ID_NAME.search(words)
        or (is_text and _TEXT_ID_NAME.search(words))
        or (has_many_values and _AMBIGUOUS_ID_NAME.search(words))
    )
