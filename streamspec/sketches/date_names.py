"""Recognise the features that come from dates, which are named such as `when@hour`."""

from collections.abc import Iterable

from streamspec.sketches.encoding import Feature
from streamspec.types import Token

PART_NAMES = ("year", "hour", "weekday", "month")
MAX_PART_FEATURES = 4 * (24 + 7 + 12)
"""The categories of dates have this room of their own, so that they displace no other feature."""


def split_name(name: Token) -> tuple[Token, str | None]:
    """Return the column that a feature comes from, and which part of a date it is, if any.

    >>> split_name("when@hour"), split_name("when@year"), split_name("age")
    (('when', 'hour'), ('when', 'year'), ('age', None))
    """
    column, _, part = name.rpartition("@") if isinstance(name, str) else ("", "", "")
    return (column, part) if column and part in PART_NAMES else (name, None)


def find_trends(features: Iterable[Feature]) -> set[Token]:
    """Name the numbers that are the trends of dates."""
    return {name for name, *category in features if not category and split_name(name)[1] == "year"}


def find_date_parts(features: Iterable[Feature]) -> tuple[Token, ...]:
    """Name the categorical columns that come from dates."""
    features = list(features)
    trends = find_trends(features)
    names = dict.fromkeys(name for name, *category in features if category) if trends else {}
    split = {name: split_name(name) for name in names}
    return tuple(name for name in split if split[name][1] and f"{split[name][0]}@year" in trends)
