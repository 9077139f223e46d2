"""How a run reads, saves and publishes.

`streamspec --help` reads these declarations, so nothing here may import NumPy.
"""

# ruff: noqa: RUF009  (`declare` returns a dataclass field)

import csv
import os
import threading
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from datetime import date, timedelta
from numbers import Real
from pathlib import Path
from typing import Any, Literal, Self

from streamspec.core.options import RECORDS_PANEL, Option, declare, flag, options_of
from streamspec.core.registry import all_tasks, get_task
from streamspec.core.times import parse_time

CHECKPOINTS_PANEL, KAFKA_PANEL, OUTPUTS_PANEL = "Checkpoints", "Kafka", "Outputs"
READING_COMMANDS = ("predict", "evaluate", "report")
KINDS_HELP = (
    "burst, surged, ended, rose and fell, which together are alerts; born, split, returned, "
    "shifted, joined, retired, curated or restored. Repeatable."
)
SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}

FileFormat = Literal[
    "jsonl",
    "json",
    "csv",
    "tsv",
    "workbook",
    "parquet",
    "preflib",
    "uci",
    "ldac",
    "mm",
    "mm-transposed",
    "lines",
    "paragraphs",
    "whole",
]


def _as_path(name: str, value: str | os.PathLike[str]) -> Path:
    return Path(value)


def _as_seconds(name: str, value: Any) -> Any:
    if not (isinstance(value, Real) and float(value) > 0):
        raise ValueError(f"{flag(name)} must be a positive number, not {value!r}")
    return value


def _as_text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, not {value!r}")
    return value


def _as_separator(name: str, value: object) -> str:
    text = _as_text(name, value)
    separator = SEPARATOR_NAMES.get(text, text)
    if not separator or set(separator) & set('"\r\n'):
        raise ValueError("--separator cannot be empty, or hold a quote or a line break")
    return separator


def _as_column_names(name: str, value: str | Iterable[object]) -> tuple[str, ...]:
    if isinstance(value, str):
        value = next(csv.reader([value], skipinitialspace=True))
    names = tuple(map(str, value))
    if not any(map(str.strip, names)):
        raise ValueError("--columns needs the columns' names, such as user,item,rating")
    return names


def _as_partitions(name: str, value: str | int | Iterable[int]) -> str:
    if isinstance(value, str) or not isinstance(value, Iterable):
        return str(value)
    return ",".join(map(str, value))


def _as_start(name: str, value: object) -> str:
    if isinstance(value, timedelta):
        value = f"{value / timedelta(hours=1):.9f}h"
    text = value.isoformat() if isinstance(value, date) else str(value)
    if text not in ("oldest", "end"):
        start_time = parse_time(text)
        if start_time is None:
            raise ValueError(
                "--start takes oldest, end, a time such as 2026-03-01T09:00Z, or an age such as "
                f"2d; not {text!r}"
            )
        if start_time > time.time():
            raise ValueError(f"--start {text} is in the future. A time without a zone is in UTC")
    return text


def _as_destinations(name: str, value: Any) -> tuple[str, ...]:
    is_one = isinstance(value, str | os.PathLike) or not isinstance(value, Iterable)
    return tuple(map(os.fspath, [value] if is_one else value))


def _as_kinds(name: str, value: str | Iterable[str]) -> tuple[str, ...]:
    from streamspec.core.incidents import parse_kinds  # which imports NumPy

    return parse_kinds(flag(name), value)


def _file_option(help: str, default: Any = None, **details: Any) -> Any:
    details = {"source": "files", "commands": READING_COMMANDS} | details
    return declare(help, RECORDS_PANEL, default, **details)


def _kafka_option(help: str, default: Any = None, **details: Any) -> Any:
    return declare(help, KAFKA_PANEL, default, source="kafka", **details)


def _output_topic(help: str, **details: Any) -> Any:
    help = f"{help} A name on the source's cluster, or a URL."
    return declare(help, OUTPUTS_PANEL, metavar="TOPIC", **details)


@dataclass
class RunOptions:
    """The options of a run, apart from the model's settings."""

    state: Path | None = declare(
        "Keep the model here, and go on from it if it is.", None, metavar="DIR", convert=_as_path
    )

    workers: int = declare(
        "Split the files or partitions among this many processes.", None, 1, minimum=1, metavar="N"
    )

    format: FileFormat | None = _file_option(
        "jsonl, json, csv, tsv, workbook, parquet or preflib; counts as uci, ldac, mm or "
        "mm-transposed; or plain text as lines, paragraphs or whole files.",
        default_text="by the file's name",
        metavar="FORMAT",
        source=None,
    )
    encoding: str = _file_option("The files' encoding.", "utf-8", source=None)
    columns: tuple[str, ...] | None = _file_option(
        "Name the columns of a table that has no header, such as user,item,rating.",
        type=str,
        metavar="NAMES",
        convert=_as_column_names,
    )
    separator: str | None = _file_option(
        "What is between a table's cells, such as ::, tab or space.",
        default_text="as the file shows",
        metavar="TEXT",
        convert=_as_separator,
    )
    sheet: str | None = _file_option(
        "A workbook's sheet, or * for each.",
        default_text="the one with the fields",
        metavar="NAME",
        convert=_as_text,
    )
    records: str | None = _file_option(
        "The JSON array that holds the records, such as data.items.",
        default_text="the one with the fields",
        metavar="KEY",
        convert=_as_text,
    )
    decimal: Literal[".", ","] | None = _file_option(
        "The decimal mark.", default_text="as the file shows"
    )
    date_order: Literal["dmy", "mdy", "ymd"] | None = _file_option(
        "How to read a date such as 01/02/24.", default_text="as the file shows"
    )
    vocabulary: str | None = _file_option(
        "The words of a file of counts, or none for column numbers.",
        default_text="the one beside it",
        metavar="FILE",
        convert=lambda _, path: os.fspath(path),
    )

    checkpoint_every: int | None = declare(
        "Save this often, besides by time.", CHECKPOINTS_PANEL, minimum=1, metavar="RECORDS"
    )
    checkpoint_seconds: float | None = declare(
        "Save this often.",
        CHECKPOINTS_PANEL,
        default_text="about 60",
        metavar="SECONDS",
        convert=_as_seconds,
    )
    keep_checkpoints: int = declare(
        "How many to keep for a rollback. They thin out with age.", CHECKPOINTS_PANEL, 8, minimum=1
    )

    values: Literal["json", "text"] | None = _kafka_option(
        "What a record's value is.", default_text="json"
    )
    schema_registry: str | None = _kafka_option(
        "Read Avro, Protobuf and JSON Schema with this registry.", metavar="URL", convert=_as_text
    )
    partitions: str | None = _kafka_option(
        "Such as 0,2 or 0-3; 0/2 and 1/2 are the halves.",
        default_text="all",
        convert=_as_partitions,
    )
    start: str | None = _kafka_option(
        "Where a new state begins: oldest, end, a time such as 2026-03-01T09:00Z, or an age such "
        "as 2d.",
        default_text="oldest",
        metavar="WHERE",
        convert=_as_start,
    )
    replay: bool = _kafka_option(
        "First read again the records that were set aside.", False, needs="state"
    )
    until_end: bool = declare("Stop where the topic ends now.", KAFKA_PANEL, False)
    group: str | None = _kafka_option(
        "Commit offsets to this group, for lag monitors.", needs="state"
    )
    skip_lost: bool = _kafka_option("Read on past lost, corrupt or unusable records.", False)
    kafka_config: str | os.PathLike[str] | Mapping[str, Any] | None = declare(
        "TLS and login settings, in TOML.", KAFKA_PANEL, type=Path, metavar="FILE"
    )

    export: Path | None = declare(
        "Publish snapshots here.", OUTPUTS_PANEL, metavar="DIR", convert=_as_path
    )
    export_seconds: float | None = declare(
        "Publish this often.",
        OUTPUTS_PANEL,
        default_text="at timed checkpoints",
        metavar="SECONDS",
        needs="export",
        convert=_as_seconds,
    )
    export_users: bool = declare(
        "Publish the users' ids and tastes too.", OUTPUTS_PANEL, False, needs="export"
    )
    replace_export: bool = declare(
        "Take over a folder that holds another model's snapshots.",
        OUTPUTS_PANEL,
        False,
        needs="export",
    )
    keep: int = declare("How many snapshots to keep.", OUTPUTS_PANEL, 10, minimum=1)
    announce: str | None = _output_topic("Tell of each snapshot here.", needs="export")
    predictions: str | None = declare(
        "Write each record's prediction to FILE.jsonl, or to a topic: a name on the source's "
        "cluster, or a URL.",
        OUTPUTS_PANEL,
        metavar="TARGET",
        convert=lambda _, target: os.fspath(target),
    )
    dead_letters: str | None = _output_topic("List bad records here, and not in the state folder.")
    events: tuple[str, ...] | None = declare(
        "Send events to a file, kafka://HOST:PORT/TOPIC or an http(s) webhook. Repeatable.",
        OUTPUTS_PANEL,
        type=list[str] | None,
        metavar="TARGET",
        convert=_as_destinations,
    )
    event_kind: tuple[str, ...] | None = declare(
        f"Send only these. {KINDS_HELP}",
        OUTPUTS_PANEL,
        type=list[str] | None,
        default_text="all",
        metavar="KIND",
        needs="events",
        convert=_as_kinds,
    )
    listen: str | int | None = declare(
        "Answer /healthz, /readyz and /metrics here.",
        OUTPUTS_PANEL,
        type=str,
        metavar="[HOST:]PORT",
    )

    stop: threading.Event | None = None
    """Setting it ends the run."""
    named_fields: dict[str, str] = field(default_factory=dict)
    """The `FieldOptions` that were given, by the names that users know."""

    @classmethod
    def from_keywords(cls, **keywords: Any) -> Self:
        """Check the keywords of `streamspec.learn`, or the values of the command line."""
        own = {attribute.name for attribute in fields(cls)} - {"named_fields"}
        field_options, named_fields = all_field_options(), {}
        for name in [name for name in keywords if name not in own]:
            if name not in field_options:
                raise TypeError(f"there is no option {name!r}")
            if value := field_options[name].check(keywords.pop(name)):
                named_fields[name] = value
        return cls(named_fields=named_fields, **keywords)

    def __post_init__(self) -> None:
        options = options_of(RunOptions)
        for name, option in options.items():
            setattr(self, name, option.check(getattr(self, name)))
        for name, option in options.items():
            if option.needs and getattr(self, name) and not getattr(self, option.needs):
                raise ValueError(f"{option.flag} needs {flag(option.needs)}")
        if self.state and self.export and self.state.resolve() == self.export.resolve():
            raise ValueError("--export needs a folder of its own, since the state holds records")

    def __repr__(self) -> str:
        return "<RunOptions>"  # `kafka_config` and `events` may hold secrets

    def check_for(self, family: str) -> None:
        """Refuse an option that belongs to another task."""
        task = get_task(family)
        own = {option.name for option in options_of(task.field_options).values()}
        foreign = [name for name in self.named_fields if name not in own]
        if self.export_users and not task.has_users:
            foreign.append("export_users")
        if foreign:
            raise ValueError(f"{flag(foreign[0])} does not apply to a model of {family}")

    def given_fields(self, family: str) -> dict[str, str]:
        """Return the `FieldOptions` that were given, by the names that a checkpoint stores."""
        return {
            attribute: self.named_fields[option.name]
            for attribute, option in options_of(get_task(family).field_options).items()
            if option.name in self.named_fields
        }


def all_field_options() -> dict[str, Option]:
    """Return the `FieldOptions` of every task, by the names that users know."""
    found: dict[str, Option] = {}
    for task in all_tasks().values():
        for option in options_of(task.field_options).values():
            found.setdefault(option.name, option)
    return found
