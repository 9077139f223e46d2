"""Read ids, numbers, lists and features, whether they come as JSON or as a table's text."""

import csv
import json
import re
from collections.abc import Iterator
from functools import lru_cache
from math import isfinite
from typing import Any, TypeAlias
from unicodedata import normalize

from streamspec.core import batches
from streamspec.core.tokens import normalize_name, swap_number_and_digits
from streamspec.errors import BadRecord, excerpt

FieldPath: TypeAlias = tuple[Any, ...]
"""The keys and indices that lead to a value in nested JSON."""

MAX_NUMERIC_ID = 10**15
"""A larger id is kept as text, since JSON readers would round it."""
GAP_WORDS = ("", "na", "n/a", "nan", "null")
_SPREADSHEET_GAPS = ("?", "-", "#n/a", "#div/0!", "#value!", "#num!", "#ref!")
_FEATURE_WORDS = dict.fromkeys(GAP_WORDS + _SPREADSHEET_GAPS) | {"true": 1.0, "false": 0.0}
BOOLEAN_CODES = {"true": "1", "false": "0"}

_MAX_CACHED_LENGTH = 100
_INTEGER_WITH_POINT = re.compile(r"-?\d+\.0")  # as pandas writes ids, in a column that has a gap
_PLAIN_NUMBER = re.compile(r"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|inf(inity)?)", re.IGNORECASE)
_FORMATTED_NUMBER = re.compile(r"[-+(]?[$€£]? ?-?\d[\d,.'\u00a0\u202f]{0,40} ?[%$€£]?\)?")
_FORMATTING = re.compile("[,'%$€£(\u00a0\u202f]")


def is_empty(value: object) -> bool:
    """Say whether a cell holds nothing but white space."""
    return value is None or (isinstance(value, str) and read_id(value) == "")


def is_gap(value: object) -> bool:
    """Say whether a cell is empty, or has a word for that. An item may well be called NA."""
    return value is None or (isinstance(value, str) and value.strip().lower() in GAP_WORDS)


def read_id(value: object) -> Any:
    """Give an id one spelling.

    >>> [read_id(value) for value in ("21", 21, "21.0", " 021 ", 10**18)]
    [21, 21, 21, '021', '1000000000000000000']
    """
    if isinstance(value, str):
        is_short = type(value) is str and len(value) <= _MAX_CACHED_LENGTH
        value = _parse_short_id(value) if is_short else _parse_id(value)
    elif isinstance(value, float) and value.is_integer() and abs(value) < MAX_NUMERIC_ID:
        value = int(value)
    return str(value) if type(value) is int and abs(value) >= MAX_NUMERIC_ID else value


def _parse_id(cell: str) -> Any:
    text = normalize_name(cell)
    return swap_number_and_digits(text[:-2] if _INTEGER_WITH_POINT.fullmatch(text) else text)


_parse_short_id = lru_cache(1 << 14)(_parse_id)  # the same items and users come again and again


def read_number(value: Any, noun: str) -> float:
    """Read a finite number. `noun` names it in the error."""
    try:
        number = float(value)
        if isfinite(number) and "_" not in str(value):  # `float` allows 1_000
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise BadRecord(f"the {noun} {excerpt(value)} is not a number")


def split_names(line: str | None) -> set[str]:
    """Read the names in a line of CSV.

    >>> sorted(split_names('age, "a,b",'))
    ['a,b', 'age']
    """
    return {name.strip() for name in next(csv.reader([line or ""], skipinitialspace=True))} - {""}


def is_plain_text(value: object) -> bool:
    """Say whether a cell is text, and not a list that is written as JSON."""
    return isinstance(value, str) and not value.lstrip().startswith("[")


def read_list(value: object, noun: str) -> list[Any]:
    """Read a list, which a table's cell holds as JSON."""
    try:
        parsed = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        parsed = None
    if not isinstance(parsed, list | tuple):
        raise BadRecord(f"{noun} must be a list, not {excerpt(value)}")
    return list(parsed)


def read_ranking(ranking: Any) -> list[list[Any]]:
    """Read a ranking as its tiers of tied items, the best first.

    >>> read_ranking("a > b = c -> 4 >"), read_ranking(["a", ["b", "c"]])
    ([['a'], ['b', 'c'], [4], []], [['a'], ['b', 'c']])
    """
    if is_plain_text(ranking):
        if not re.search("[>=]", ranking) and re.search("[,;|<]", ranking):
            raise BadRecord(
                f"a ranking is written as a > b = c or in JSON, not as {excerpt(ranking)}"
            )
        ranking = [tier.split("=") for tier in re.split("-?>", ranking)]
    tiers = (tier if isinstance(tier, list) else [tier] for tier in read_list(ranking, "a ranking"))
    return [[read_id(item) for item in tier if not is_empty(item)] for tier in tiers]


def parse_feature(cell: object) -> Any:
    """Return a feature's number, None for a gap, or else its text.

    >>> [parse_feature(cell) for cell in (" 2.5", "TRUE", "#N/A", "Lyon ")]
    [2.5, 1.0, None, 'Lyon']
    """
    if not isinstance(cell, str):
        return cell
    text = cell.strip()
    if _PLAIN_NUMBER.fullmatch(text):
        return float(text)
    return _FEATURE_WORDS.get(text.lower(), normalize("NFC", text))


def is_missing(cell: object) -> bool:
    """Say whether a feature's cell is a gap, or has a marker for one."""
    return batches.is_gap(cell) or parse_feature(cell) is None


def read_feature(name: str, cell: object) -> Any:
    """Parse a feature for learning. A number such as $1,200 must not become a category."""
    value = parse_feature(cell)
    if isinstance(value, str) and _FORMATTED_NUMBER.fullmatch(value) and _FORMATTING.search(value):
        raise BadRecord(
            f"{name!r:.40} holds {excerpt(value)}: write a number plainly, as the column's others "
            "are, or else name the field with --categorical or --ignore"
        )
    return value


def read_category(cell: object) -> str | None:
    """Give a category one spelling, even if it looks like a number or a gap.

    >>> [read_category(cell) for cell in (7.0, "7", "07", "NA", True, "true", " ")]
    ['7', '7', '07', 'NA', '1', '1', None]
    """
    if batches.is_gap(cell) or is_empty(cell):
        return None
    text = normalize("NFC", str(read_id(str(cell))))
    return BOOLEAN_CODES.get(text.lower(), text)


def join_path(path: FieldPath) -> str:
    """Write a path with dots."""
    return ".".join(map(str, path))


def flatten(value: Any, path: FieldPath = ()) -> Iterator[tuple[FieldPath, Any]]:
    """Yield each scalar in nested JSON, with its path.

    >>> dict(flatten({"car": {"age": 3}, "sensors": [0.5]}))
    {('car', 'age'): 3, ('sensors', 0): 0.5}
    """
    for key, cell in enumerate(value) if isinstance(value, list) else value.items():
        if isinstance(cell, (dict, list)):
            yield from flatten(cell, (*path, key))
        else:
            yield (*path, key), cell
