"""Find in a record what a model learns from, or is asked about."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass
from datetime import date, datetime, timedelta
from typing import Any, ClassVar, NamedTuple

import narwhals.stable.v2 as nw

from streamspec.core.clock import seconds
from streamspec.core.options import FieldOptions, options_of
from streamspec.core.registry import get_task, resolve
from streamspec.core.snapshot import Snapshot
from streamspec.core.tokens import normalize_name
from streamspec.errors import BadRecord, excerpt
from streamspec.records import dates
from streamspec.records.notation import (
    UNKNOWN_ORDER,
    Row,
    date_in,
    is_compact_date_in,
    refuse_repeated,
)
from streamspec.records.source import Counts, JoinedCells, Record
from streamspec.sketches.identifiers import is_identifier
from streamspec.types import Token

TEXT_FLAG = "--field"
MAX_ID_LENGTH = 1000
MAX_FIELDS_IN_MESSAGE = 24
_SPREADSHEET_SERIAL_DATE = re.compile(r"[2-5]\d{4}([.,]\d+)?")


class Sample(NamedTuple):
    """What a record gives a model."""

    arguments: tuple[Any, ...]
    """For the estimator's `learn_one`."""
    question: Any
    """For the snapshot's `answer`."""
    problem: str = ""
    """Why the model can learn nothing from it, although it is valid."""
    warning: str = ""
    """Why the options may be mistyped, unless they have worked before."""


@dataclass(frozen=True, kw_only=True)
class Fields(FieldOptions, ABC):
    """Reads the fields that a task's options name. A bad record raises `BadRecord`.

    A subclass needs only `sample` and `question`.
    """

    takes_plain_text: ClassVar[bool] = False
    """Whether a record may be a bare text, which has no fields."""
    learns_from_time: ClassVar[bool] = False
    """Whether the time field is a feature, and so is of use without a half-life in time."""

    @abstractmethod
    def sample(self, record: Record, model: object) -> Sample:
        """Read a record for an estimator to learn, or for a snapshot to score."""

    @abstractmethod
    def question(self, value: object) -> Any:
        """Read what a record asks, as the snapshot's `answer` takes it."""

    # What a source needs to know

    def columns(self) -> list[str]:
        """Return the names or paths to look for, by which a table's header is recognised."""
        return [path for path in astuple(self) if path]

    @property
    def own_arrays(self) -> tuple[str, ...]:
        """The keys under which a JSON array is part of one record, and not a list of records."""
        return ()

    @property
    def reads_every_column(self) -> bool:
        """Whether it may read a column that `columns` does not list."""
        return True

    @property
    def document_field(self) -> str | None:
        """The field that is the whole record apart from its time, if there is one."""
        return None

    def names_a_field(self, attribute: str) -> bool:
        """Say whether an option has been set to the name of a field, which must then exist."""
        return bool(getattr(self, attribute))

    @property
    def user_field(self) -> str | None:
        """The field of the user, all of whose records must reach the same shard."""
        return None

    def note_columns(self, values: Iterable[object], model: object) -> None:
        """See the first record of each file in order, before copies of this read them apart."""

    # For records that are put to a snapshot

    def prepare_for(self, snapshot: Any) -> list[str]:
        """Prepare for questions to a snapshot, and return any further columns that it reads."""
        return []

    def question_for(self, value: Any, snapshot: Any) -> Any:
        """Read a question from a file, with any check that needs the snapshot."""
        return self.question(value)

    def read_request(self, body: Mapping[str, Any], snapshot: Any) -> Any:
        """Read a question from the JSON object that the server was sent, less its nulls."""
        return self.question(body)

    def read_pair(self, record: Record, snapshot: object) -> tuple[Any, Any]:
        """Read a record as the x and y that evaluation scores."""
        x, y, *_ = self.sample(record, snapshot).arguments
        return x, y

    def read_example(self, record: Record, snapshot: Any) -> tuple[Any, Any]:
        """Read a record as the x and y that a report shows."""
        return self.read_pair(record, snapshot)

    @classmethod
    def split_batch(cls, X: Any, words: Sequence[Token] | None, snapshot: Any) -> Iterable[Any]:
        """Return the x of each record in a batch, which is as `learn_many` takes it."""
        if nw.dependencies.is_into_dataframe(X):
            X = nw.from_native(X, eager_only=True).iter_rows(named=True)
        records: Iterable[Any] = X
        return records

    # The options, as a checkpoint stores them

    @classmethod
    def default_options(cls) -> dict[str, Any]:
        """Return what is stored when no option has been given."""
        return asdict(cls())

    @classmethod
    def implied_options(cls, model: Any) -> dict[str, str]:
        """Return the options that an estimator's own settings give, unless a run has others."""
        return {}

    @classmethod
    def combine_options(cls, given: Mapping[str, str], stored: Mapping[str, Any]) -> dict[str, str]:
        """Return the options that are set: those of this run, and else the stored ones."""
        options = {name: given.get(name) or stored.get(name) for name in options_of(cls)}
        return {name: value for name, value in options.items() if value}

    @classmethod
    def find_conflicts(
        cls, stored: Mapping[str, Any], other: Mapping[str, Any], is_resuming: bool = False
    ) -> str:
        """Say why one model cannot learn from records read in these two ways, or return ""."""
        return ""


def fields_class(family: str) -> type[Fields]:
    """Return a task's subclass of `Fields`."""
    cls: type[Fields] = resolve(get_task(family).fields)
    return cls


def fields_of(family: str, options: Mapping[str, Any]) -> Fields:
    """Return a task's `Fields`, from the options as a checkpoint stores them."""
    cls = fields_class(family)
    return cls(**{name: options[name] for name in options_of(cls) if options.get(name)})


def columns_of(fields: Fields, snapshot: Snapshot | None = None) -> list[str]:
    """Return the names to look for in a file: to learn from it, or to ask a snapshot about it."""
    paths = fields.columns() + (fields.prepare_for(snapshot) if snapshot else [])
    return [name for path in paths for name in (path, path.partition(".")[0])]


def label(value: object) -> dict[str, Any]:
    """Return the record's own id, if it has one, to go beside its prediction."""
    if not isinstance(value, dict) or isinstance(value, Counts):
        return {}
    given = value["id"] if "id" in value else value["ID"] if "ID" in value else value.get("Id")
    if given is None:
        return {}
    is_plain = isinstance(given, str | int) or (isinstance(given, float) and math.isfinite(given))
    return {"id": given} if is_plain and len(str(given)) <= MAX_ID_LENGTH else {}


def time_of(record: Record, name: str | None, model: object) -> float | None:
    """Return the record's time if the model has a half-life in time, which no snapshot has."""
    in_event_time = isinstance(getattr(model, "half_life", None), timedelta)
    return timestamp(record, name) if in_event_time else None


def timestamp(record: Record, name: str | None) -> float:
    """Read seconds since 1970 from the field of this name, or without one from the source."""
    if name is None:
        if record.time is None:
            raise BadRecord("it has no timestamp; name a field that has one with --time-field")
        return record.time
    return seconds(read_time(record.value, name, lookup(record.value, name, "--time-field")))


def read_time(row: object, name: str, cell: object) -> date | float:
    """Read a cell that must hold a time: as a date in its own zone, or else as Unix seconds."""
    if isinstance(cell, date):
        return cell
    text = str(cell).strip()
    if is_compact_date_in(row, name, text):
        if when := dates.parse_compact(text):
            return when
        raise BadRecord(
            f"the field {name!r} holds {excerpt(cell)}, not a time that starts as YYYYMMDDHH"
        )
    try:
        is_number = isinstance(cell, float) or text.replace(".", "", 1).isdecimal()
        unix_time = dates.unix_seconds(float(text)) if is_number else None
        return unix_time or datetime.fromisoformat(text)
    except ValueError:
        if when := date_in(row, name, text):
            return when
        if not isinstance(row, Row) and dates.parse_by_order(text):
            raise BadRecord(f"the field {name!r} holds {excerpt(cell)}, {UNKNOWN_ORDER}") from None
        if _SPREADSHEET_SERIAL_DATE.fullmatch(text):
            raise BadRecord(
                f"the field {name!r} holds {text:.20}, not a date. If that is a spreadsheet's "
                "serial number, format the column as dates and save it again"
            ) from None
        raise BadRecord(
            f"the field {name!r} holds {excerpt(cell)}, not a date with its day, month and year, "
            "such as 2024-01-31 or 31 Jan 2024 09:30 +0100 (write a time zone as an offset), or "
            "a Unix time"
        ) from None


def lookup(value: object, path: str, flag: str) -> Any:
    """Return the field of that name, or else the one at the end of that dotted path.

    `flag` is the option that names the field, which an error suggests.

    >>> lookup({"post": {"parts": [{"a.b": "found"}]}}, "post.parts.0.a.b", "--field")
    'found'
    """
    if not isinstance(value, (dict, Mapping)):  # the check for a dict is much faster
        if isinstance(value, str):
            raise BadRecord(
                f"plain text has no field {path!r}; for a table, give --format csv, or --columns "
                "if it has no header"
            )
        raise BadRecord(f"a value of type {type(value).__name__} has no field {path!r}")
    record, rest = value, path
    while rest not in value:
        step, _, deeper = rest.partition(".")
        inner = value.get(step)
        if deeper and isinstance(inner, Mapping):
            value, rest = inner, deeper
        elif deeper and isinstance(inner, list):
            value, rest = {str(i): item for i, item in enumerate(inner)}, deeper
        else:
            spellings = {normalize_name(key): key for key in value if isinstance(key, str)}
            if normalize_name(rest) not in spellings:
                found = _list_fields(value, path.removesuffix(rest))
                hint = record.notation.hint if isinstance(record, Row) else ""
                raise BadRecord(
                    f"no field {path!r} (the fields are {found}); name one with {flag}{hint}"
                )
            rest = spellings[normalize_name(rest)]
    cell = value[rest]
    if type(cell) is JoinedCells:
        return str(cell) if flag == TEXT_FLAG else refuse_repeated(record, path)
    return cell


def _list_fields(value: Mapping[Any, Any], prefix: str) -> str:
    """Name the fields. Those inside a lone wrapper, such as {"tweet": ...}, are given as paths."""
    if len(value) == 1:
        [(key, inner)] = value.items()
        if inner and isinstance(inner, Mapping):
            value, prefix = inner, f"{prefix}{key}."
    names = [prefix + str(key) for key in list(value)[:MAX_FIELDS_IN_MESSAGE]]
    is_data = any(is_identifier(name.lower()) for name in names)  # a table without a header
    return ", ".join(excerpt(name) if is_data else f"{name!r:.40}" for name in names) or "none"
