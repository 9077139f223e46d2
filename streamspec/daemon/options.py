"""How a run reads, saves and publishes. The names are those of the command line's options."""

import csv
import os
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from dataclasses import field as attribute
from numbers import Real
from pathlib import Path
from typing import Any

from streamspec.core.settings import check_integer
from streamspec.records import cells, dates, numerals
from streamspec.records.fields import TextFields
from streamspec.records.reading import KINDS, names_of
from streamspec.records.rows import LISTS, contradiction
from streamspec.records.votes import FORM_OPTIONS
from streamspec_connectors.files.reader import FORMATS
from streamspec_connectors.kafka.selection import Selection


@dataclass
class Options:
    """For those that a checkpoint stores, None means the stored value, or else the default."""

    state: Path | None = None
    checkpoint_every: int | None = None
    checkpoint_seconds: float | None = None
    field: str | None = None
    user: str | None = None
    winner: str | None = None
    loser: str | None = None
    left: str | None = None
    right: str | None = None
    outcome: str | None = None
    ranking: str | None = None
    ranks: str | None = None
    weight: str | None = None
    item: str | None = None
    rating: str | None = None
    target: str | None = None
    features: Any = None  # as on the command line, or a list
    ignore: Any = None
    categorical: Any = None
    time_field: str | None = None
    format: str | None = None
    encoding: str = "utf-8"
    columns: Any = None  # as on the command line, or a list
    separator: str | None = None
    sheet: str | None = None
    records: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    vocabulary: str | os.PathLike[str] | None = None
    values: str | None = None
    partitions: Any = None  # as on the command line, or numbers
    until_end: bool = False
    group: str | None = None
    skip_lost: bool = False
    kafka_config: str | os.PathLike[str] | Mapping[str, Any] | None = attribute(
        default=None, repr=False
    )
    export: Path | None = None
    export_seconds: float | None = None
    export_users: bool = False
    replace_export: bool = False
    keep: int = 10
    announce: str | None = None
    predictions: str | None = None
    dead_letters: str | None = None
    listen: str | int | None = None
    stop: threading.Event | None = None

    def __post_init__(self) -> None:
        self.state = None if self.state is None else Path(self.state)
        self.export = None if self.export is None else Path(self.export)
        check_integer("keep", self.keep, 1)
        if self.checkpoint_every is not None:
            check_integer("checkpoint_every", self.checkpoint_every, 1)
        for name in ("checkpoint_seconds", "export_seconds"):
            seconds: Any = getattr(self, name)
            if seconds is not None and not (isinstance(seconds, Real) and float(seconds) > 0):
                raise ValueError(f"{flag(name)} must be a positive number, not {seconds!r}")
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in (None, *choices):
                raise ValueError(f"{flag(name)} must be one of {', '.join(map(repr, choices))}")
        if self.partitions is not None:
            numbers = (
                self.partitions if isinstance(self.partitions, Iterable) else [self.partitions]
            )
            self.partitions = numbers if isinstance(numbers, str) else ",".join(map(str, numbers))
            Selection.parse(self.partitions)
        if not isinstance(self.target, str | None):
            raise TypeError(f"target is the name of a field, as a string, not {self.target!r}")
        for name in LISTS:
            if not isinstance(names := getattr(self, name), str | None):
                setattr(self, name, _listed(names))
        self._check_structure()
        for name, needed in _NEEDS.items():
            if getattr(self, name) and not getattr(self, needed):
                raise ValueError(f"{flag(name)} needs {flag(needed)}")
        if self.state and self.export and self.state.resolve() == self.export.resolve():
            raise ValueError("--export needs a folder of its own, since the state holds records")

    def _check_structure(self) -> None:
        for name in ("separator", "sheet", "records"):
            if not isinstance(value := getattr(self, name), str | None):
                raise TypeError(f"{name} must be a string, not {value!r}")
        if isinstance(self.columns, str):
            self.columns = next(csv.reader([self.columns], skipinitialspace=True))
        if self.columns is not None:
            self.columns = tuple(map(str, self.columns))
            if not any(map(str.strip, self.columns)):
                raise ValueError("--columns needs the columns' names, such as user,item,rating")
        if self.separator is not None:
            self.separator = _SEPARATOR_NAMES.get(self.separator, self.separator)
            if not self.separator or set(self.separator) & set('"\r\n'):
                raise ValueError("--separator cannot be empty, or hold a quote or a line break")

    def check_for(self, family: str) -> None:
        own = {*names_of(family), *["export_users"] * (family in ("rankings", "ratings"))}
        for name in {"export_users"}.union(*map(names_of, KINDS)) - own:
            if getattr(self, option := _OPTIONS.get(name, name)):
                raise ValueError(f"{flag(option)} does not apply to a model of {family}")

    def needs_fields(self, family: str) -> bool:
        """Whether a record cannot be plain text."""
        return bool(self.field) or family != "topics"

    def reading(self, family: str, stored: Mapping[str, Any]) -> dict[str, Any]:
        """How to read records, given the checkpoint's options."""
        if self.values and "proven" in stored and stored["values"] != self.values:
            raise _differs(f"values is {stored['values']}, not {self.values}")
        given = {name: getattr(self, _OPTIONS.get(name, name)) for name in names_of(family)}
        if any(given.get(name) for name in FORM_OPTIONS):  # they describe one form together
            stored = {name: value for name, value in stored.items() if name not in FORM_OPTIONS}
        reading = {n: v or stored.get(n) for n, v in (given | {"values": self.values}).items()}
        defaults = {"text": TextFields.text} if family == "topics" else dict.fromkeys(given)
        found = defaults | {"values": "json"} | {n: v for n, v in reading.items() if v}
        return (
            self._continuing(stored, found) if family == "experts" and "target" in stored else found
        )

    def _continuing(self, stored: Mapping[str, Any], reading: dict[str, Any]) -> dict[str, Any]:
        """A table may gain a column to leave out. None may come back, and nothing else change.

        The exception is a topic whose latest records were rejected, as when a field is renamed.
        """
        if self.ignore:
            ignored = cells.names(f"{stored['ignore'] or ''},{self.ignore}")
            reading = reading | {"ignore": _listed(sorted(ignored))}
        differences = contradiction({**stored, "ignore": reading["ignore"]}, reading)
        if differences and not stored.get("rejections"):
            raise _differs(differences)
        return reading


_OPTIONS = {"text": "field", "time": "time_field"}
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_CHOICES = {
    "format": FORMATS,
    "decimal": numerals.MARKS,
    "date_order": dates.ORDERS,
    "values": ("json", "text"),
}
_NEEDS = {
    "announce": "export",
    "export_seconds": "export",
    "export_users": "export",
    "replace_export": "export",
    "group": "state",
}


def _differs(how: str) -> ValueError:
    return ValueError(
        f"the stored model differs: {how}. Leave that option out, or use another --state"
    )


def _listed(names: Iterable[Any]) -> str:
    return ",".join('"' + str(name).replace('"', '""') + '"' for name in names)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
