"""Find features and a target in the rows of a table, or in JSON objects."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from typing_extensions import TypedDict, override

from streamspec.core.options import join_names
from streamspec.core.snapshot import Snapshot
from streamspec.errors import BadRecord
from streamspec.experts.snapshot import ExpertSnapshot
from streamspec.experts.task import RowOptions
from streamspec.records import cells
from streamspec.records.cells import FieldPath, flatten, join_path, split_names
from streamspec.records.date_features import DateFinder, require_date
from streamspec.records.dates import parse_iso
from streamspec.records.fields import Fields, Sample, lookup, time_of
from streamspec.records.keys import ID_KEY, find_slips, refuse_unknown_keys
from streamspec.records.notation import Row, number_in, refuse_repeated
from streamspec.records.source import REPEATED_SUFFIX, JoinedCells, Record
from streamspec.records.spelling import Spellings

LIST_OPTIONS = ("features", "ignore", "categorical")
ID_COLUMNS = ("id", "", "unnamed: 0", "__index_level_0__")
"""A record's own name, and the row numbers that pandas and R write. They are not features."""


class ExpertQuestion(TypedDict, total=False):
    """A row's features, each under its own name. A date is text, or a Unix time."""

    target: float
    """The row's y, if it is known. It may also go under the model's own name for it."""
    interval_level: float
    """The probability that y is in the interval: by default 0.95."""


class FeatureColumn(NamedTuple):
    """A column that is a feature."""

    path: FieldPath
    name: Any
    is_categorical: bool
    is_declared: bool  # whether an option names it


class ColumnRoles(NamedTuple):
    """What the options make of a row's columns."""

    features: list[FeatureColumn]
    numeric: set[str]  # the target, and the features that may hold numbers
    declared: list[tuple[int, bool]]  # of each that an option names: its index, is_categorical
    warning: str  # as in `Sample`


@dataclass
class _ColumnState:
    """What a run has found out about the columns."""

    dates: DateFinder = field(default_factory=DateFinder)
    numeric: tuple[str, ...] = ()  # for the snapshot, so only their notation matters to a question
    spellings: Spellings | None = None


@dataclass(frozen=True, kw_only=True)
class RowFields(RowOptions, Fields):
    """Reads a row's features and its target."""

    learns_from_time = True

    def sample(self, record: Record, model: Any) -> Sample:
        """Read a row. The x of a pair from Python keeps its types."""
        value, y = record.value, record.target
        is_pair, is_learning = y is not None, not isinstance(model, Snapshot)
        target = self.target or ("target" if is_learning else _find_target(value, model))
        if not is_pair:
            y = lookup(value, target, "--target")
            if cells.is_gap(y):
                raise BadRecord("the target is missing")
        if not isinstance(value, Mapping):
            raise BadRecord(f"a row is a dict of features, not {type(value).__name__}")
        row = {(name,): cell for name, cell in value.items()} if is_pair else dict(flatten(value))
        roles = _assign_roles(self, tuple(row), self.target if is_pair else target, is_pair)
        if not is_pair:
            y = cells.read_number(number_in(value, target, y, roles.numeric), "target")

        # What is learnt must not depend on the model, which may lag behind in another thread.
        date_columns = (self.time,) if is_learning else model.date_columns
        x: dict[Any, Any] = {}
        warning = roles.warning
        for path, name, is_categorical, is_declared in roles.features:
            cell = row[path]
            if is_categorical:
                cell = cells.read_category(cell)
            elif name in date_columns:
                try:
                    cell = require_date(value, name, cell)
                except BadRecord as error:
                    if isinstance(value, Row) and value.notation.ambiguity:
                        raise
                    cell, warning = None, warning or str(error)
            elif isinstance(cell, str) and not is_pair:
                cell = parse_iso(cell) or cells.read_feature(
                    name, number_in(value, name, cell, roles.numeric)
                )
                if isinstance(cell, str) and is_learning:
                    cell = self._state.dates.read(value, name, cell, record.where, is_declared)
            x[name] = cell
        if isinstance(value, Row):
            x = dict(zip(self._spellings(model).of(tuple(x)), x.values(), strict=True))

        if is_learning:
            self._describe_columns(model, list(x), roles, is_pair)
        return Sample((x, y, time_of(record, self.time, model)), {"x": x, "y": y}, warning=warning)

    def question(self, value: object, date_columns: Collection[Any] = ()) -> dict[str, Any]:
        """Read each cell as written and as parsed: only the model knows which are categories."""
        if not isinstance(value, Mapping):
            raise BadRecord("a question is a JSON object or a row of a table")
        target = self.target or "target"
        numeric = {target, "interval_level", *self._state.numeric}
        dated = set(map(str, date_columns))
        both_ways = {}
        for path, cell in flatten(value):
            name = join_path(path)
            if name in dated:
                parsed = require_date(value, name, cell)
            elif name in numeric:
                parsed = cells.parse_feature(number_in(value, name, cell, numeric))
            else:
                parsed = cells.parse_feature(cell)
            both_ways[name] = cell, parsed
        return {"cells": both_ways, "target": target}

    @override
    def question_for(self, value: Any, snapshot: ExpertSnapshot) -> dict[str, Any]:
        if isinstance(value, Row):
            for column in snapshot.columns:
                if isinstance(column, str) and type(value.get(column)) is JoinedCells:
                    refuse_repeated(value, column)
        question = self.question(value, snapshot.date_columns)
        for key, meant in find_slips(tuple(value), ("interval_level",)):
            if key not in snapshot.columns:
                refuse_unknown_keys([key], [meant])
        return question

    @override
    def read_request(self, body: Mapping[str, Any], snapshot: ExpertSnapshot) -> dict[str, Any]:
        known = dict.fromkeys(
            [*map(str, snapshot.columns), snapshot.target, *ExpertQuestion.__annotations__, ID_KEY]
        )
        keys = (join_path(path) for path, cell in flatten(body) if cell is not None)
        refuse_unknown_keys(keys, known)
        return self.question(body, snapshot.date_columns)

    @override
    def columns(self) -> list[str]:
        listed = [name for option in LIST_OPTIONS for name in split_names(getattr(self, option))]
        time = [self.time] if self.time else []
        return [self.target or "target", *time, *sorted(listed), "interval_level"]

    @property
    @override
    def reads_every_column(self) -> bool:
        return not self.features

    @override
    def note_columns(self, values: Iterable[object], model: object) -> None:
        """Settle the spellings, or a column that two files spell apart would be two features."""
        spellings = self._spellings(model)
        for value in values:
            if isinstance(value, Row):
                with suppress(BadRecord):
                    spellings.of(tuple(join_path(path) for path, _ in flatten(value)))

    @override
    def prepare_for(self, snapshot: ExpertSnapshot) -> list[str]:
        is_numeric = {str(name): numeric for name, numeric in snapshot.columns.items()}
        self._state.numeric = (snapshot.target, *filter(is_numeric.get, is_numeric))
        self._state.spellings = Spellings(is_numeric)
        return [*is_numeric, snapshot.target]

    @classmethod
    @override
    def implied_options(cls, model: Any) -> dict[str, str]:
        return {"target": model.target} if model.target else {}

    @classmethod
    @override
    def combine_options(cls, given: Mapping[str, str], stored: Mapping[str, Any]) -> dict[str, str]:
        options = super().combine_options(given, stored)
        if "ignore" in given and "target" in stored:  # a column that was left out stays out
            ignored = split_names(f"{stored['ignore'] or ''},{given['ignore']}")
            options["ignore"] = join_names(sorted(ignored))
        return options

    @classmethod
    def find_conflicts(
        cls, stored: Mapping[str, Any], other: Mapping[str, Any], is_resuming: bool = False
    ) -> str:
        """Compare the options, since rows that are read in two ways would look like two regimes."""
        if "target" not in stored or "target" not in other:
            return ""
        conflicts = []
        for option in ("target", *LIST_OPTIONS):
            if option == "ignore" and is_resuming:  # a table may gain a column to leave out
                continue
            before, after = _names_in(stored, option), _names_in(other, option)
            if before != after:
                was, wanted = ",".join(sorted(before)), ",".join(sorted(after))
                conflicts.append(f"--{option} is {was or 'not set'}, not {wanted or 'unset'}")
        return "; ".join(conflicts)

    @cached_property
    def _state(self) -> _ColumnState:
        return _ColumnState()

    def _spellings(self, model: Any) -> Spellings:
        """Return the features' spellings, which are the model's, or else the first file's."""
        if not self._state.spellings:
            known = [name for name in model._columns if isinstance(name, str)]
            self._state.spellings = Spellings(known, learns=True)
        return self._state.spellings

    def _describe_columns(
        self, model: Any, names: list[Any], roles: ColumnRoles, is_pair: bool
    ) -> None:
        """Tell an estimator what the options say of its features, and what its target is called."""
        if declared := roles.declared:
            categorical = [names[index] for index, is_categorical in declared if is_categorical]
            model._declare([names[index] for index, _ in declared], categorical)
        if model.target is None and (self.target or not is_pair):
            model._name_target(self.target or "target")


def _find_target(value: object, snapshot: ExpertSnapshot) -> str:
    """Return the field of a row's target, which may have the model's own name for it."""
    has_target = isinstance(value, Mapping) and "target" in value
    if (has_target and "target" not in snapshot.columns) or snapshot.target in snapshot.columns:
        return "target"
    return snapshot.target


def _names_in(options: Mapping[str, Any], option: str) -> set[str]:
    return {options["target"] or "target"} if option == "target" else split_names(options[option])


@lru_cache(16)
def _assign_roles(
    fields: RowFields, paths: tuple[FieldPath, ...], target: str | None, is_pair: bool
) -> ColumnRoles:
    """Decide which columns are features. A name in an option covers all that is nested under it."""
    listed = {option: split_names(getattr(fields, option)) for option in LIST_OPTIONS}
    features: list[FeatureColumn] = []
    present: set[str] = set()
    roles: dict[Any, tuple[bool, bool]] = {}  # by the keys of x: is_declared, is_categorical
    for path in paths:
        name = join_path(path).removesuffix(REPEATED_SUFFIX)
        names = {name} | {join_path(path[:end]) for end in range(1, len(path))}
        present |= names
        is_categorical = bool(names & listed["categorical"])
        is_declared = is_categorical or bool(names & listed["features"])
        is_default = not fields.features and (is_pair or name.lower() not in ID_COLUMNS)
        is_excluded = bool(names & listed["ignore"]) or name == target
        is_feature = (is_declared or is_default) and not is_excluded
        if name != join_path(path) and (is_feature or name in (target, fields.time)):
            raise BadRecord(f"two columns are called {name!r:.40}")
        if is_feature:
            key = path[0] if is_pair else name
            features.append(FeatureColumn(path, key, is_categorical, is_declared))
            roles[key] = is_declared, is_categorical

    declared = [
        (index, is_categorical)
        for index, (is_declared, is_categorical) in enumerate(roles.values())
        if is_declared
    ]
    numeric = {each.name for each in features if not each.is_categorical}
    numeric.add(target or "target")
    absent = [(option, name) for option in listed for name in sorted(listed[option] - present)]
    if fields.time and fields.time not in present:
        absent.append(("time-field", fields.time))
    warning = ""
    if absent:
        option, name = absent[0]
        found = ", ".join(f"{join_path(path)!r:.40}" for path in paths[:12])
        warning = f"no field {name!r} for --{option} (the fields are {found})"
    elif fields.features and not features:
        warning = "--features names only the target or ignored fields"
    return ColumnRoles(features, numeric, declared, warning)
