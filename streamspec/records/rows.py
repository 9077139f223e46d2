"""Find features and a target in the rows of a table, or in JSON objects."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from streamspec.core.snapshot import Snapshot
from streamspec.errors import BadRecord, excerpt
from streamspec.records import cells, measurements
from streamspec.records.cells import Path, dotted, leaves
from streamspec.records.fields import Sample, lookup, time_of
from streamspec.records.notation import Row, number_in
from streamspec.records.source import REPEATED, Record
from streamspec.records.spelling import Spellings

LISTS = ("features", "ignore", "categorical")
NO_FEATURES = ("id", "", "unnamed: 0", "__index_level_0__")
"""A record's own name, and the row numbers that pandas and R write."""
MOST_NOTICES = 100

log = logging.getLogger(__name__)


@dataclass
class Memory:
    """What a run knows of the columns."""

    dated: set[str] = field(default_factory=set)
    numeric: tuple[str, ...] = ()
    """The features that the model takes as numbers. Only their notation matters to a question."""
    spellings: Spellings | None = None


class Reading(NamedTuple):
    features: list[tuple[Path, Any, bool]]  # each with its name, and whether it holds codes
    numeric: set[str]  # the target, and the features that may hold numbers
    doubt: str
    named: list[tuple[int, bool]]  # the places of those that were asked for, and which hold codes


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
        target = self.target or "target"
        if not is_pair and cells.is_gap(y := lookup(value, target, "--target")):
            raise BadRecord("the target is missing")
        if not isinstance(value, Mapping):
            raise BadRecord(f"a row is a dict of features, not {type(value).__name__}")
        row = {(name,): cell for name, cell in value.items()} if is_pair else dict(leaves(value))
        x, (features, numeric, doubt, named) = {}, _reading(self, tuple(row), is_pair)
        if not is_pair:
            y = cells.number(number_in(value, target, y, numeric), "target")
        for path, name, is_code in features:
            if is_code:
                x[name] = measurements.code(row[path])
            elif is_pair:
                x[name] = row[path]
            else:
                cell = number_in(value, name, row[path], numeric)
                x[name] = cell = measurements.learnable(name, cell)
                if isinstance(cell, str) and measurements.is_date(cell):
                    x[name], complaint = None, self._leave_out_date(name, cell, record.where)
                    doubt = doubt or complaint
        if isinstance(value, Row):
            x = dict(zip(self._spellings(model).of(tuple(x)), x.values(), strict=True))
        if named and not isinstance(model, Snapshot):
            names = list(x)
            codes = [names[place] for place, is_code in named if is_code]
            model._declare([names[place] for place, _ in named], codes)
        return Sample((x, y, time_of(record, self.time, model)), {"x": x, "y": y}, doubt=doubt)

    def question(self, value: Any) -> dict[str, Any]:
        """Only the model knows which cells hold categories, so each is given both ways."""
        if not isinstance(value, Mapping):
            raise BadRecord("a question is a JSON object or a row of a table")
        both, numeric = {}, {self.target or "target", "interval_level", *self._memory.numeric}
        for path, cell in leaves(value):
            name = dotted(path)
            is_number = name in numeric
            number = number_in(value, name, cell, numeric) if is_number else cell
            both[name] = cell, measurements.parsed(number)
        return {"cells": both, "target": self.target or "target"}

    def columns(self) -> list[str]:
        listed = sorted(name for option in LISTS for name in cells.names(getattr(self, option)))
        return [self.target or "target", *filter(None, [self.time]), *listed, "interval_level"]

    def ask_of(self, snapshot: Any) -> list[str]:
        """Prepare for questions to this snapshot, and give the columns that it looks for."""
        takes_numbers = {str(name): numeric for name, numeric in snapshot.columns.items()}
        self._memory.numeric = tuple(filter(takes_numbers.get, takes_numbers))
        self._memory.spellings = Spellings(takes_numbers)
        return list(takes_numbers)

    @cached_property
    def _memory(self) -> Memory:
        return Memory()

    def _spellings(self, model: Any) -> Spellings:
        """A feature keeps the spelling that the model has for it, or else the first file's."""
        if not self._memory.spellings:
            known = [name for name in model._columns if isinstance(name, str)]
            self._memory.spellings = Spellings(known, learns=True)
        return self._memory.spellings

    def _leave_out_date(self, name: str, cell: str, where: str) -> str:
        """As a category it would never come again. Gives a doubt if it was asked for by name."""
        complaint = (
            f"{name!r:.40} holds the date {excerpt(cell)}, and dates are not features. Name it "
            "with --ignore, --categorical or --time-field, or turn it into a number"
        )
        if name not in (dated := self._memory.dated) and len(dated) < MOST_NOTICES:
            dated.add(name)
            log.warning("%s: %s. Its dates are left out", where, complaint)
        return complaint if self.features and name in cells.names(self.features) else ""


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
    features, seen, asked = [], set(), {}
    named = {option: cells.names(getattr(fields, option)) for option in LISTS}
    reserved = fields.time, fields.target or (None if is_pair else "target")
    for path in paths:
        name = dotted(path).removesuffix(REPEATED)
        seen |= (names := {name} | {dotted(path[:end]) for end in range(1, len(path))})
        wanted, ignored, is_code = (bool(names & named[option]) for option in LISTS)
        is_usual = not fields.features and (is_pair or name.lower() not in NO_FEATURES)
        is_feature = (wanted or is_code or is_usual) and not ignored and name not in reserved
        if name != dotted(path) and (is_feature or name in reserved):
            raise BadRecord(f"two columns are called {name!r:.40}")
        if is_feature:
            features.append((path, path[0] if is_pair else name, is_code))
            asked[features[-1][1]] = wanted or is_code, is_code
    places = [
        (place, is_code) for place, (is_named, is_code) in enumerate(asked.values()) if is_named
    ]
    numeric = {fields.target or "target", *(name for _, name, is_code in features if not is_code)}
    for option in LISTS:
        for name in sorted(named[option] - seen):
            found = ", ".join(f"{dotted(path)!r:.40}" for path in paths[:12])
            doubt = f"no field {name!r} for --{option} (the fields are {found})"
            return Reading(features, numeric, doubt, places)
    is_void = fields.features and not features
    doubt = "--features names only the target or ignored fields" * bool(is_void)
    return Reading(features, numeric, doubt, places)
