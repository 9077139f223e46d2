"""Ids, numbers and lists, whether they come as JSON or as the text of a table's cell."""

import csv
import json
import re
from collections.abc import Iterator
from math import isfinite
from typing import Any, TypeAlias

from streamspec.core.tokens import normalize_name, swap_number_and_digits
from streamspec.errors import BadRecord, excerpt

LARGEST_NUMBER = 10**15
"""A larger id is kept as text, since JSON readers would round it."""
GAPS = ("", "na", "n/a", "nan", "null")
_WITH_POINT = re.compile(r"-?\d+\.0")  # as pandas writes ids, in a column that has a gap

Path: TypeAlias = tuple[Any, ...]


def name(value: Any) -> Any:
    """One spelling for an id.

    >>> [name(value) for value in ("21", 21, "21.0", " 021 ", 10**18)]
    [21, 21, 21, '021', '1000000000000000000']
    """
    if isinstance(value, str):
        value = normalize_name(value)
        value = swap_number_and_digits(value[:-2] if _WITH_POINT.fullmatch(value) else value)
    elif isinstance(value, float) and value.is_integer() and abs(value) < LARGEST_NUMBER:
        value = int(value)
    return str(value) if type(value) is int and abs(value) >= LARGEST_NUMBER else value


def is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not normalize_name(value))


def is_gap(value: Any) -> bool:
    """Empty, or a word for it. Not for items, of which one may well be called NA."""
    return value is None or (isinstance(value, str) and value.strip().lower() in GAPS)


def number(value: Any, noun: str) -> float:
    try:
        if isfinite(found := float(value)) and "_" not in str(value):
            return found
    except (TypeError, ValueError, OverflowError):
        pass
    raise BadRecord(f"the {noun} {excerpt(value)} is not a number")


def names(listed: str | None) -> set[str]:
    """
    >>> sorted(names('age, "a,b",'))
    ['a,b', 'age']
    """
    return {name.strip() for name in next(csv.reader([listed or ""], skipinitialspace=True))} - {""}


def is_plain_text(value: Any) -> bool:
    return isinstance(value, str) and not value.lstrip().startswith("[")


def sequence(value: Any, noun: str) -> list[Any]:
    """In a table's cell, a list is written as JSON."""
    try:
        found = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        found = None
    if not isinstance(found, list | tuple):
        raise BadRecord(f"{noun} must be a list, not {excerpt(value)}")
    return list(found)


def tiers(ranking: Any) -> list[list[Any]]:
    """
    >>> tiers("a > b = c -> 4 >"), tiers(["a", ["b", "c"]])
    ([['a'], ['b', 'c'], [4], []], [['a'], ['b', 'c']])
    """
    if is_plain_text(ranking):
        if not re.search("[>=]", ranking) and re.search("[,;|<]", ranking):
            raise BadRecord(
                f"a ranking is written as a > b = c or in JSON, not as {excerpt(ranking)}"
            )
        ranking = [tier.split("=") for tier in re.split("-?>", ranking)]
    found = (tier if isinstance(tier, list) else [tier] for tier in sequence(ranking, "a ranking"))
    return [[name(item) for item in tier if not is_empty(item)] for tier in found]


def dotted(path: Path) -> str:
    return ".".join(map(str, path))


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """
    >>> dict(leaves({"car": {"age": 3}, "sensors": [0.5]}))
    {('car', 'age'): 3, ('sensors', 0): 0.5}
    """
    for key, cell in enumerate(value) if isinstance(value, list) else value.items():
        if isinstance(cell, dict | list):
            yield from leaves(cell, (*path, key))
        else:
            yield (*path, key), cell
