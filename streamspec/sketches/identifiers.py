"""Recognise identifiers and secrets, which counts alone cannot tell from categories."""

import re
from functools import lru_cache

from streamspec.types import Token

_EMAIL = r"\w@[\w-]+\.[a-z]"
_ADDRESS = re.compile(
    rf"{_EMAIL}"
    r"|^\d{1,3}(\.\d{1,3}){3}(:\d+)?$"  # IPv4
    r"|^[\da-f]{0,4}(:[\da-f]{0,4}){3,7}$"  # IPv6 or MAC
    r"|^\+\d[\d ().-]{7,}$|\b\d{3}\)?[ .-]\d{2,3}[ .-]\d{4}\b"  # telephone or social security
    r"|\d{4}[ -]\d{4}[ -]\d{4}"  # card or bank account
    r"|\d{9}"
    r"|[\da-f]{8}(-[\da-f]{4}){3}-"  # UUID
)
_LONG_RUN = re.compile(r"[a-z\d]{12,}")
_MIXED = re.compile(r"\d[a-z]+\d|^(?=.*\d).{20}|.{32}")

_PERSON = "user|customer|cust|client|buyer|account|patient|member|employee|student|person|session"
_RECORD = "row|record|ticket|order|invoice|booking|transaction|message|request"
_ID_NAME = re.compile(
    rf"\b(({_PERSON}|{_RECORD}) ?(id|uuid)|(account|card|phone|ticket|order|invoice) ?(number|no)"
    r"|ssn|iban)$|^id$"
)
_TEXT_NAME = re.compile(
    rf"(\b({_PERSON}|first|last|full|sur) ?name|\b({_PERSON}) ?(number|no|key)"
    r"|\b(api|access|auth|secret|private) ?(key|token)|password|passwd)$"
)
_LIKELY_NAME = re.compile(rf"\b({_PERSON}|e ?mail|phone|token|secret)$|^name$")


@lru_cache(4096)
def is_identifier(value: str) -> bool:
    """Whether text in lower case has the form of an address, an account's number or a key.

    >>> [is_identifier(v) for v in ("ann@example.com", "sk_9f8e7d6c5b4a", "+44 20 7946 0000")]
    [True, True, True]
    >>> [is_identifier(v) for v in ("windows10enterprise", "100000-200000", "m5.2xlarge")]
    [False, False, False]
    """
    return bool(_ADDRESS.search(value)) or any(map(_MIXED.search, _LONG_RUN.findall(value)))


@lru_cache(4096)
def mask_identifier(column: Token) -> Token:
    """A column's name, with a star for any key that is itself an address or the like.

    >>> [mask_identifier(name) for name in ("seen.ann@example.com", "bob@example.com", "a.b")]
    ['seen.*', '*', 'a.b']
    """
    outer, _, key = str(column).partition(".")
    if is_identifier(key.lower()) and "@" not in outer:
        return f"{outer}.*"
    return "*" if re.search(_EMAIL, str(column).lower()) else column


@lru_cache(4096)
def names_identifiers(column: Token, is_text: bool, has_many_values: bool = False) -> bool:
    """Whether a column's name says that it holds people or secrets.

    Some names are evidence only for text, since "has_password" may hold 0 and 1, and others only
    if there are many values, since "client" may hold "ios" and "web".

    >>> [names_identifiers(name, True) for name in ("order.customerId", "client", "store_id")]
    [True, False, False]
    """
    if mask_identifier(column) != column:
        return True
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", str(column)).strip().lower()
    rules = (_ID_NAME, True), (_TEXT_NAME, is_text), (_LIKELY_NAME, has_many_values)
    return any(applies and pattern.search(words) for pattern, applies in rules)
