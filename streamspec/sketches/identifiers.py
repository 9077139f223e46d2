"""Recognise identifiers and secrets, which counts alone cannot tell from categories."""

import re
from functools import lru_cache

from streamspec.types import Token

_ADDRESS = re.compile(
    r"\w@[\w-]+\.[a-z]"  # e-mail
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
_SURE_NAME = re.compile(
    rf"(\b({_PERSON}) ?(id|uuid|name|number|no|key)|\b(first|last|full|sur) ?name"
    r"|\b(api|access|auth|secret|private) ?(key|token)|password|passwd|\bssn|\biban)$"
)
_LIKELY_NAME = re.compile(rf"\b({_PERSON}|e ?mail|phone|token|secret)$|^(id|name)$")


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
def names_identifiers(column: Token, has_many_values: bool) -> bool:
    """Whether a column's name says that it holds people or secrets.

    A name such as "client" is only evidence if there are many values: it may hold "ios" and "web".

    >>> [names_identifiers(name, False) for name in ("order.customerId", "client", "store_id")]
    [True, False, False]
    """
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", str(column)).strip().lower()
    return bool(_SURE_NAME.search(words) or (has_many_values and _LIKELY_NAME.search(words)))
