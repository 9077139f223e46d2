"""Read rows as features and values, and refuse bad ones before they can change anything."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from datetime import date
from functools import lru_cache
from math import hypot
from typing import Any, TypeAlias

import numpy as np

from streamspec.core.batches import is_gap, parse_number
from streamspec.core.tokens import MAX_TOKEN_LENGTH, as_token, normalize_name
from streamspec.errors import BadRecord, excerpt
from streamspec.experts.dates import expand_date, read_date
from streamspec.sketches.encoding import Feature
from streamspec.types import Token

MAX_MAGNITUDE = 1e30
MAX_QUICK_MAGNITUDE = 1e15
"""Smaller numbers are checked all in one call. NumPy's dates would pass for larger ones."""
# A whole number of more than 15 digits would be rounded, so it is an identifier and stays text.
_NUMBER = re.compile(r"(?![-+]?\d{16,}$)[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")

RowCells: TypeAlias = tuple[tuple[Feature, ...], list[float]]
"""The features that a row has, and their values. The value of a category is 1."""


def read_cells(x: Any, categorical_columns: Collection[Token] = ()) -> RowCells:
    """Check a row, and return its cells that are not missing.

    Text that spells a number or a date is that, except in the categorical columns.

    >>> read_cells({"km": "8.4", "hour": 7, "city": "Lyon", "tip": " "}, ["hour"])
    ((('km',), ('hour', '7'), ('city', 'Lyon')), [8.4, 1.0, 1.0])
    """
    if not isinstance(x, (dict, Mapping)):  # the check for a dict is much faster
        raise BadRecord(f"a row is a dict of features, not {type(x).__name__}")
    values = list(x.values())
    try:
        if not categorical_columns and hypot(*values) <= MAX_QUICK_MAGNITUDE:
            return _numeric_features(tuple(x)), values
    except (TypeError, ValueError, ArithmeticError):
        pass

    feature: Feature
    features: list[Feature] = []
    values = []
    for feature, value in zip(_numeric_features(tuple(x)), x.values(), strict=True):
        name = feature[0]
        if isinstance(value, str):
            if len(value) > MAX_TOKEN_LENGTH:
                raise BadRecord(f"{name!r:.40} holds over {MAX_TOKEN_LENGTH:,} characters")
            if type(value) is str and value[:1].isalpha() and value != "nan":  # the usual case
                feature, value = (name, value), 1.0
            else:
                text = normalize_name(value)
                if text in ("", "nan"):  # NumPy writes a missing value as "nan"
                    continue
                if name not in categorical_columns and _spells_number(text):
                    value = float(text)
                elif name not in categorical_columns and (when := read_date(text)):
                    value = when
                else:
                    feature, value = (name, str(as_token(value))), 1.0
        else:
            if not (type(value) in (float, int) and abs(value) <= MAX_MAGNITUDE):
                if is_gap(value):
                    continue
                value = read_date(value) or read_number(
                    value, f"{name!r:.40}, unless it is text, a date or None,"
                )
            if categorical_columns and name in categorical_columns:
                feature, value = as_category(feature, value), 1.0
        if type(value) is not float and isinstance(value, date):
            of_date, date_values = expand_date(name, value)
            features += of_date
            values += date_values
            continue
        features.append(feature)
        values.append(value)
    return tuple(features), values


def read_number(value: Any, noun: str = "the target") -> float:
    """Check a number, or text that spells one. An error calls it by the noun."""
    if isinstance(value, (float, int)) and -MAX_MAGNITUDE <= value <= MAX_MAGNITUDE:
        return float(value)
    with suppress(TypeError, ValueError, ArithmeticError):
        number = parse_number(value)
        if not isinstance(number, np.ndarray | str) and hypot(number) <= MAX_MAGNITUDE:
            return float(number)
    raise BadRecord(f"{noun} must be a number within ±{MAX_MAGNITUDE:g}, not {excerpt(value)}")


def array_to_rows(X: Any) -> Any:
    """Turn a NumPy array into a list of dicts, by its fields' names or else by position.

    Any other batch is returned as it is.
    """
    if not isinstance(X, np.ndarray):
        return X
    if X.ndim == 1 and X.dtype.names:
        return [dict(zip(X.dtype.names, row, strict=True)) for row in X.tolist()]
    if X.ndim == 2:
        return [dict(enumerate(row)) for row in X.tolist()]
    if X.dtype != object:
        raise BadRecord(f"an array of rows has two dimensions, not the shape {X.shape}")
    return X.tolist()


def read_column_names(names: "Token | Iterable[Token]") -> tuple[Token, ...]:
    """Check the name of one column or of several, and sort them, since order must not matter."""
    listed = [names] if isinstance(names, str) or not isinstance(names, Iterable) else names
    return tuple(sorted(set(map(_read_name, listed)), key=repr))


def fold_case(feature: Feature) -> Feature:
    """Give one token to the spellings of a category, in any letter case, Unicode form and spacing.

    >>> fold_case(("City", " NEW  York")), fold_case(("Age",))
    (('City', 'new york'), ('Age',))
    """
    if len(feature) == 1:
        return feature
    return feature[0], unicodedata.normalize("NFKC", normalize_name(feature[1])).casefold()


def as_category(feature: Feature, value: float | date) -> Feature:
    """Turn a number or a date into the category that spells its value.

    >>> as_category(("hour",), 7.0), as_category(("city", "Lyon"), 1)
    (('hour', '7'), ('city', 'Lyon'))
    """
    if len(feature) > 1:
        return feature
    if isinstance(value, date):
        return feature[0], str(value).removesuffix(" 00:00:00")
    return feature[0], str(int(value) if value == int(value) else float(value))


def find_categorical_columns(features: tuple[Feature, ...]) -> tuple[Token, ...]:
    """Name the columns that have only categories, although some spell numbers or dates."""
    numeric = {feature[0] for feature in features if len(feature) == 1}
    names = (
        feature[0]
        for feature in features
        if len(feature) > 1 and feature[0] not in numeric
        if _spells_number(feature[1].strip()) or read_date(feature[1].strip())
    )
    return tuple(dict.fromkeys(names))


def format_feature(feature: Feature) -> Token:
    """Name a feature for the user.

    >>> format_feature(("age",)), format_feature(("smoker", "yes"))
    ('age', 'smoker=yes')
    """
    return feature[0] if len(feature) == 1 else f"{feature[0]}={feature[1]}"


def _spells_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text)) and abs(float(text)) <= MAX_MAGNITUDE


@lru_cache(64)
def _numeric_features(names: tuple[Any, ...]) -> tuple[Feature, ...]:
    return tuple((_read_name(name),) for name in names)


def _read_name(name: Any) -> Token:
    with suppress(ValueError):
        token = as_token(name)
        if len(str(token)) <= MAX_TOKEN_LENGTH:
            return token
    raise BadRecord(
        f"features are named by integers, strings of up to {MAX_TOKEN_LENGTH:,} characters, or "
        f"tuples of them; not by {name!r:.40}"
    )
