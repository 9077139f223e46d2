"""Check rows before they can change anything."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from math import hypot
from typing import Any, TypeAlias

import numpy as np

from streamspec.core.batches import is_gap, parse_number
from streamspec.core.tokens import LONGEST_TOKEN, as_token, normalize_name
from streamspec.errors import BadRecord, excerpt
from streamspec.types import Token

LARGEST = 1e30
# A whole number of more than 15 digits would be rounded, so it is an identifier and stays text.
_NUMBER = re.compile(r"(?![-+]?\d{16,}$)[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")

Cells: TypeAlias = tuple[tuple[Token, ...], list[float]]
"""The tokens of the features that a row has, and their values. A category's is 1."""


def read_cells(x: Any, codes: Collection[Token] = ()) -> Cells:
    """Text that spells a number is that number, except in the columns of `codes`.

    >>> read_cells({"km": "8.4", "hour": 7, "city": "Lyon", "tip": " "}, ["hour"])
    ((('km',), ('hour', '7'), ('city', 'Lyon')), [8.4, 1.0, 1.0])
    """
    if not isinstance(x, (dict, Mapping)):
        raise BadRecord(f"a row is a dict of features, not {type(x).__name__}")
    values = list(x.values())
    try:
        if not codes and hypot(*values) <= LARGEST:  # all numbers, in one quick call
            return _numeric(tuple(x)), values
    except (TypeError, ValueError, ArithmeticError):
        pass
    token: Any
    tokens: list[Token] = []
    values = []
    for token, value in zip(_numeric(tuple(x)), x.values(), strict=True):
        if isinstance(value, str):
            if len(value) > LONGEST_TOKEN:
                raise BadRecord(f"{token[0]!r:.40} holds over {LONGEST_TOKEN:,} characters")
            if type(value) is str and value[:1].isalpha() and value != "nan":  # the usual case
                token, value = (*token, value), 1.0
            elif (tidy := normalize_name(value)) in ("", "nan"):  # NumPy writes a gap so
                continue
            elif token[0] not in codes and _spells_number(tidy):
                value = float(tidy)
            else:
                token, value = (*token, as_token(value)), 1.0
        else:
            if not (type(value) in (float, int) and abs(value) <= LARGEST):
                if is_gap(value):
                    continue
                value = read_number(value, f"{token[0]!r:.40}, unless it is text or None,")
            if codes and token[0] in codes:
                token, value = as_code(token, value), 1.0
        tokens.append(token)
        values.append(value)
    return tuple(tokens), values


def read_number(value: Any, noun: str = "the target") -> float:
    if type(value) is float and -LARGEST <= value <= LARGEST:
        return value
    with suppress(TypeError, ValueError, ArithmeticError):
        number = parse_number(value)
        if not isinstance(number, np.ndarray | str) and hypot(number) <= LARGEST:
            return float(number)
    raise BadRecord(f"{noun} must be a number within ±{LARGEST:g}, not {excerpt(value)}")


def rows_of(X: Any) -> Any:
    """A NumPy array as a list of dicts, by its fields' names or else by position."""
    if not isinstance(X, np.ndarray):
        return X
    if X.ndim == 1 and X.dtype.names:
        return [dict(zip(X.dtype.names, row, strict=True)) for row in X.tolist()]
    if X.ndim != 2 and X.dtype != object:
        raise BadRecord(f"an array of rows has two dimensions, not the shape {X.shape}")
    return [dict(enumerate(row)) for row in X.tolist()] if X.ndim == 2 else X.tolist()


def fold_case(token: Any) -> Token:
    """One token for the spellings of a category, in any letter case, Unicode form and spacing.

    >>> fold_case(("City", " NEW  York")), fold_case(("Age",))
    (('City', 'new york'), ('Age',))
    """
    if len(token) == 1:
        return (token[0],)
    return token[0], unicodedata.normalize("NFKC", normalize_name(token[1])).casefold()


def code_columns(features: Iterable[Any]) -> tuple[Token, ...]:
    """The columns that are not numeric, although some of their categories spell numbers."""
    known = dict.fromkeys(features)
    spelt = (each for each in known if len(each) > 1 and _spells_number(each[1].strip()))
    return tuple(dict.fromkeys(each[0] for each in spelt if each[:1] not in known))


def read_names(names: Any) -> tuple[Token, ...]:
    """The names of one column or of several, in an order that does not depend on the given one."""
    listed = [names] if isinstance(names, str) or not isinstance(names, Iterable) else names
    return tuple(sorted(set(map(_name, listed)), key=repr))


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


def _spells_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text)) and abs(float(text)) <= LARGEST


@lru_cache(64)
def _numeric(names: tuple[Any, ...]) -> tuple[tuple[Token], ...]:
    return tuple((_name(name),) for name in names)


def _name(name: Any) -> Token:
    with suppress(ValueError):
        if len(str(token := as_token(name))) <= LONGEST_TOKEN:
            return token
    raise BadRecord(
        f"features are named by integers, strings of up to {LONGEST_TOKEN:,} characters, or "
        f"tuples of them; not by {name!r:.40}"
    )
