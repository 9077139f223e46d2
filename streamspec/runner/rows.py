"""Find features and a target in the rows of a table, or in JSON objects."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from streamspec.errors import BadRecord
from streamspec.runner import cells, measurements
from streamspec.runner.fields import Sample, lookup, time_of
from streamspec.runner.source import REPEATED, Record

LISTS = ("features", "ignore", "categorical")
NO_FEATURES = ("id", "", "unnamed: 0")
"""A record's own name, and the row numbers that pandas and R write."""

Path: TypeAlias = tuple[Any, ...]


class Reading(NamedTuple):
    features: list[tuple[Path, Any, bool]]  # each with its name, and whether it holds codes
    doubt: str


@dataclass(frozen=True)
class RowFields:
    """Each field is named after its option. The lists are written as a line of CSV."""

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
        row = {(name,): cell for name, cell in value.items()} if is_pair else dict(_leaves(value))
        x, (features, doubt) = {}, _reading(self, tuple(row), is_pair)
        for path, name, is_code in features:
            if is_code:
                x[name] = measurements.code(row[path])
            else:
                x[name] = row[path] if is_pair else measurements.learnable(name, row[path])
        return Sample((x, y, time_of(record, self.time, model)), {"x": x, "y": y}, doubt=doubt)

    def question(self, value: Any) -> dict[str, Any]:
        """Only the model knows which cells hold categories, so each is given both ways."""
        if not isinstance(value, Mapping):
            raise BadRecord("a question is a JSON object or a row of a table")
        both = {_name(path): (cell, measurements.parsed(cell)) for path, cell in _leaves(value)}
        return {"cells": both, "target": self.target or "target"}


def contradiction(*options: Mapping[str, Any]) -> str:
    """Rows that are read in two ways would show up as two regimes."""
    sides = [
        {"target": {side["target"] or "target"}} | {name: cells.names(side[name]) for name in LISTS}
        for side in options
    ]
    return "; ".join(
        f"--{option} is {','.join(sorted(names)) or 'not set'}, "
        f"not {','.join(sorted(sides[1][option])) or 'unset'}"
        for option, names in sides[0].items()
        if names != sides[1][option]
    )


@lru_cache(16)
def _reading(fields: RowFields, paths: tuple[Path, ...], is_pair: bool) -> Reading:
    """A name in a list also stands for all that is nested under it."""
    features, seen = [], set()
    named = {option: cells.names(getattr(fields, option)) for option in LISTS}
    reserved = fields.time, fields.target or (None if is_pair else "target")
    for path in paths:
        name = _name(path).removesuffix(REPEATED)
        seen |= (names := {name} | {_name(path[:end]) for end in range(1, len(path))})
        wanted, ignored, is_code = (bool(names & named[option]) for option in LISTS)
        is_usual = not fields.features and (is_pair or name.lower() not in NO_FEATURES)
        is_feature = (wanted or is_code or is_usual) and not ignored and name not in reserved
        if name != _name(path) and (is_feature or name in reserved):
            raise BadRecord(f"two columns are called {name!r:.40}")
        if is_feature:
            features.append((path, path[0] if is_pair else name, is_code))
    for option in LISTS:
        for name in sorted(named[option] - seen):
            found = ", ".join(f"{_name(path)!r:.40}" for path in paths[:12])
            return Reading(features, f"no field {name!r} for --{option} (the fields are {found})")
    is_void = fields.features and not features
    return Reading(features, "--features names only the target or ignored fields" * bool(is_void))


def _name(path: Path) -> str:
    return ".".join(map(str, path))


def _leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """
    >>> dict(_leaves({"car": {"age": 3}, "sensors": [0.5]}))
    {('car', 'age'): 3, ('sensors', 0): 0.5}
    """
    for key, cell in enumerate(value) if isinstance(value, list) else value.items():
        if isinstance(cell, dict | list):
            yield from _leaves(cell, (*path, key))
        else:
            yield (*path, key), cell
