"""Which fields each family reads, from the options that a checkpoint stores."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from streamspec.records.fields import Fields, TextFields
from streamspec.records.ratings import RatingFields
from streamspec.records.rows import RowFields
from streamspec.records.votes import VoteFields

KINDS: dict[str, Any] = {
    "topics": TextFields,
    "rankings": VoteFields,
    "ratings": RatingFields,
    "experts": RowFields,
}


def names_of(family: str) -> list[str]:
    return [field.name for field in fields(KINDS[family])]


def fields_of(family: str, options: Mapping[str, Any]) -> Fields:
    given = {name: options[name] for name in names_of(family) if options.get(name)}
    found: Fields = KINDS[family](**given)
    return found


def columns_of(found: Fields, snapshot: Any = None) -> list[str]:
    """The names to look for in a file: to learn from it, or to ask a snapshot about it."""
    features = found.ask_of(snapshot) if snapshot and isinstance(found, RowFields) else []
    return [name for path in found.columns() + features for name in (path, path.partition(".")[0])]
