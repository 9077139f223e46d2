"""Find features and a target in the rows of a table, or in JSON objects."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from streamspec.errors import BadRecord
from streamspec.runner import cells
from streamspec.runner.fields import Sample, lookup, time_of
from streamspec.runner.source import Record

LISTS = ("features", "ignore", "categorical")
NO_FEATURES = ("id", "")
"""A record's own name, and the row numbers that pandas and R write."""
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf(inity)?)", re.IGNORECASE)
_DRESSED_NUMBER = re.compile(r"[-+(]?[$€£]? ?-?\d[\d,.'\u00a0\u202f]{0,40} ?[%$€£]?\)?")
_DATE = re.compile(r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3(\d\d){1,2})([ T]\d\d?:.*)?")
_DRESS = re.compile("[,'%$€£(\u00a0\u202f]")


@dataclass(frozen=True)
class RowFields:
    """Each field is named after its option. The lists are names with commas between them."""

    time: str | None = None
    target: str | None = None
    features: str | None = None
    ignore: str | None = None
    categorical: str | None = None

    def sample(self, record: Record, model: Any) -> Sample:
        """The x of a pair from Python keeps its types."""
        value, y, is_pair = record.value, record.target, record.target is not None
        if not is_pair:
            if cells.is_gap(y := lookup(value, self.target or "target", "--target")):
                raise BadRecord("the target is missing")
            y = cells.number(y, "target")
        if not isinstance(value, Mapping):
            raise BadRecord(f"a row is a dict of features, not {type(value).__name__}")
        row = value if is_pair else dict(_flattened(value))
        x, (codes, lack) = {}, _reading(self, tuple(row), is_pair)
        for name, is_code in codes.items():
            cell = row[name]
            x[name] = _spelling(cell) if is_code else cell if is_pair else _learnable(name, cell)
        arguments = (x, y, time_of(record, self.time, model))
        return Sample(arguments, {"x": x, "y": y}, lack)

    def question(self, value: Any) -> dict[str, Any]:
        if not isinstance(value, Mapping):
            raise BadRecord("a question is a JSON object or a row of a table")
        row = dict(_flattened(value))
        y, level = (row.get(name) for name in (self.target or "target", "interval_level"))
        y = None if cells.is_gap(y) else cells.number(y, "target")
        level = None if cells.is_gap(level) else cells.number(level, "interval_level")
        if level is not None and not 0 < level <= 0.999999:
            raise BadRecord(f"interval_level is between 0 and 1, such as 0.95, not {level}")
        both = {name: (_spelling(cell), _parsed(cell)) for name, cell in row.items()}
        return {"cells": both, "y": y, "level": level}

    @cached_property
    def _named(self) -> dict[str, list[str]]:
        return {
            option: [name.strip() for name in (getattr(self, option) or "").split(",") if name]
            for option in LISTS
        }

    def role(self, name: Any, is_pair: bool) -> tuple[bool, bool]:
        """Whether it is a feature, and whether its numbers are just codes."""
        wanted, ignored, is_category = (_is_among(name, self._named[option]) for option in LISTS)
        if ignored or name == self.time or (name == (self.target or "target") and not is_pair):
            return False, False
        is_usual = not self.features and (is_pair or name not in NO_FEATURES)
        return wanted or is_category or is_usual, is_category

    def lack(self, row: tuple[Any, ...]) -> str:
        """A source is trusted only once a record has shown that no name is mistyped."""
        for option, names in self._named.items():
            for name in names:
                if not any(_is_among(key, [name]) for key in row):
                    found = ", ".join(f"{key!r:.40}" for key in row[:12])
                    return f"no field {name!r} for --{option} (the fields are {found})"
        return ""


@lru_cache(16)
def _reading(
    fields: RowFields, names: tuple[Any, ...], is_pair: bool
) -> tuple[dict[Any, bool], str]:
    """The features among these names, each with whether it holds codes; and what they lack."""
    roles = {name: fields.role(name, is_pair) for name in names}
    return {name: is_code for name, (used, is_code) in roles.items() if used}, fields.lack(names)


def _is_among(name: Any, names: list[str]) -> bool:
    """A name also stands for all that is nested under it."""
    return bool(names) and any(f"{name}.".startswith(f"{each}.") for each in names)


def _flattened(value: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """
    >>> dict(_flattened({"car": {"age": 3}, "sensors": [0.5, 7]}))
    {'car.age': 3, 'sensors.0': 0.5, 'sensors.1': 7}
    """
    for key, cell in enumerate(value) if isinstance(value, list) else value.items():
        if isinstance(cell, dict | list):
            yield from _flattened(cell, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", cell


def _spelling(cell: Any) -> str | None:
    """One for a category, whether it comes as a JSON number or as text."""
    return None if cells.is_empty(cell) or cell != cell else str(cells.name(str(cell)))


def _parsed(cell: Any) -> Any:
    """A number, None for a gap, or else the text."""
    if not isinstance(cell, str):
        return cell
    text = cell.strip()
    if len(text) < 400 and _NUMBER.fullmatch(text):
        return float(text)
    return None if cells.is_gap(text) else text


def _learnable(name: str, cell: Any) -> Any:
    parsed = _parsed(cell)
    if not isinstance(parsed, str):
        return parsed
    if _DATE.fullmatch(parsed):  # as a category, it would never come again
        return None
    if _DRESSED_NUMBER.fullmatch(parsed) and _DRESS.search(parsed):
        raise BadRecord(
            f"{name!r:.40} holds {parsed!r:.40}: write a number plainly, as 1234.5, or else "
            "name the field with --categorical or --ignore"
        )
    return parsed
