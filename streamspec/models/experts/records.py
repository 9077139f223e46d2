"""Check rows before they can change anything."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from math import hypot
from typing import Any, TypeAlias

import numpy as np

from streamspec.errors import BadRecord
from streamspec.models.batches import is_gap
from streamspec.models.tokens import LONGEST_TOKEN, as_token
from streamspec.types import Token

LARGEST = 1e30

Cells: TypeAlias = tuple[tuple[Token, ...], list[float]]
"""The tokens of the features that a row has, and their values. A category's is 1."""


def read_cells(x: Any) -> Cells:
    if not isinstance(x, (dict, Mapping)):
        raise BadRecord(f"a row is a dict of features, not {type(x).__name__}")
    values = list(x.values())
    try:
        if hypot(*values) <= LARGEST:  # all numbers, in one quick call
            return _numeric(tuple(x)), values
    except (TypeError, ValueError, ArithmeticError):
        pass
    token: Any
    tokens: list[Token] = []
    values = []
    for token, value in zip(_numeric(tuple(x)), x.values(), strict=True):
        if isinstance(value, str) and value:
            if len(value) > LONGEST_TOKEN:
                raise BadRecord(f"{token[0]!r:.40} holds over {LONGEST_TOKEN:,} characters")
            token, value = (*token, as_token(value)), 1.0
        elif not (type(value) in (float, int) and abs(value) <= LARGEST):
            if is_gap(value):
                continue
            value = read_number(value, f"{token[0]!r:.40}, unless it is text or None,")
        tokens.append(token)
        values.append(value)
    return tuple(tokens), values


def read_number(value: Any, noun: str = "the target") -> float:
    if type(value) is float and -LARGEST <= value <= LARGEST:
        return value
    with suppress(TypeError, ValueError, ArithmeticError):
        if not isinstance(value, np.ndarray) and -LARGEST <= hypot(value) <= LARGEST:
            return float(value)
    raise BadRecord(f"{noun} must be a number within ±{LARGEST:g}, not {value!r:.40}")


def as_code(token: Any, value: float) -> Token:
    """A number in a column of categories is taken for the category that spells it.

    >>> as_code(("hour",), 7.0), as_code(("city", "Lyon"), 1)
    (('hour', '7'), ('city', 'Lyon'))
    """
    spelt = str(int(value) if value == int(value) else float(value))
    return (token[0], token[1] if len(token) > 1 else spelt)


def label(token: Any) -> Token:
    """
    >>> label(("age",)), label(("smoker", "yes"))
    ('age', 'smoker=yes')
    """
    name: Token = token[0]
    return name if len(token) == 1 else f"{name}={token[1]}"


@lru_cache(64)
def _numeric(names: tuple[Any, ...]) -> tuple[tuple[Token], ...]:
    return tuple((_name(name),) for name in names)


def _name(name: Any) -> Token:
    with suppress(ValueError):
        if len(str(token := as_token(name))) <= LONGEST_TOKEN:
            return token
    raise BadRecord(
        f"features are named by integers, strings of up to {LONGEST_TOKEN:,} characters, or "
        f"tuples of them; not by {name!r:.60}"
    )
