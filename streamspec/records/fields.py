"""Find in a record what a model learns from. This is all that the runner knows of a family."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Any, NamedTuple, Protocol

from streamspec.core.clock import seconds
from streamspec.core.tokens import normalize_name
from streamspec.errors import BadRecord, excerpt
from streamspec.records import dates
from streamspec.records.notation import Row, is_compact_in, moment_in, refuse_repeated
from streamspec.records.source import Counts, JoinedCells, Record
from streamspec.sketches.identifiers import is_identifier

TEXT_OPTION = "--field"
LONGEST_ID = 1000
MOST_LISTED = 24
"""How many of a record's fields a message names."""
_SERIAL_DATE = re.compile(r"[2-5]\d{4}([.,]\d+)?")


class Sample(NamedTuple):
    arguments: tuple[Any, ...]
    """For `learn_one`."""
    question: Any
    """For `answer`."""
    lack: str = ""
    """Why it teaches nothing, although it is valid."""
    doubt: str = ""
    """Why the options may be mistyped, unless they have worked before."""


class Fields(Protocol):
    def sample(self, record: Record, model: Any) -> Sample:
        """Raises `BadRecord`."""

    def question(self, value: Any) -> Any:
        """What a record that is only to be predicted asks. Raises `BadRecord`."""

    def columns(self) -> list[str]:
        """The names or paths that it looks for."""


@dataclass(frozen=True)
class TextFields:
    text: str = "text"
    time: str | None = None

    def sample(self, record: Record, model: Any) -> Sample:
        value, tokenize = record.value, model.tokenizer
        words = self.question(value) if tokenize or model.ordered else self._counts(value)
        if isinstance(words, Counts) and tokenize and tokenize.stop_words:
            dropped = set(tokenize.stop_words)
            words = {word: n for word, n in words.items() if str(word).lower() not in dropped}
        words = tokenize(words) if tokenize and isinstance(words, str) else words
        t = time_of(record, self.time, model)
        return Sample((words, t), words, "" if words else "there are no words in it")

    def question(self, value: Any) -> str | list[Any] | Counts:
        """A text, counts, or a list of tokens, which only a model of ordered tokens will take."""
        if isinstance(value, Counts):
            return value
        text = value if isinstance(value, str | list) else lookup(value, self.text, TEXT_OPTION)
        if not isinstance(text, str | list):
            raise BadRecord(f"the field {self.text!r} holds {excerpt(text)}, not text")
        return text

    def columns(self) -> list[str]:
        return [name for name in (self.text, self.time) if name]

    def _counts(self, value: Any) -> Any:
        """Without a tokenizer the field holds the counts, or else the record is the counts."""
        if isinstance(value, str | Counts):
            return value  # the model refuses text, and says to pass a tokenizer
        is_unnamed = isinstance(value, Mapping) and self.text == TextFields.text
        if is_unnamed and not isinstance(value.get(self.text), str | Mapping):
            return {token: count for token, count in value.items() if token != self.time}
        return lookup(value, self.text, TEXT_OPTION)


def label(value: Any) -> dict[str, Any]:
    """The record's own id, to go beside its prediction."""
    fields = value if isinstance(value, dict) and not isinstance(value, Counts) else {}
    given = next((fields[name] for name in ("id", "ID", "Id") if name in fields), None)
    is_plain = isinstance(given, str | int) or (isinstance(given, float) and math.isfinite(given))
    return {"id": given} if is_plain and len(str(given)) <= LONGEST_ID else {}


def time_of(record: Record, name: str | None, model: Any) -> float | None:
    """A snapshot has no half-life, and needs no time."""
    in_event_time = isinstance(getattr(model, "half_life", None), timedelta)
    return timestamp(record, name) if in_event_time else None


def timestamp(record: Record, name: str | None) -> float:
    """From a field with a date or Unix time, or without one from the source."""
    if name is None:
        if record.time is None:
            raise BadRecord("it has no timestamp; name a field that has one with --time-field")
        return record.time
    stamp = lookup(record.value, name, "--time-field")
    if isinstance(stamp, date):
        return seconds(stamp)
    spelt = str(stamp).strip()
    if is_compact_in(record.value, name, spelt):
        if moment := dates.compact(spelt):
            return seconds(moment)
        raise BadRecord(
            f"the field {name!r} holds {excerpt(stamp)}, not a time that starts as YYYYMMDDHH"
        )
    try:
        is_number = isinstance(stamp, float) or spelt.replace(".", "", 1).isdecimal()
        if is_number and (unix := dates.unix_seconds(float(spelt))):
            return unix
        return seconds(datetime.fromisoformat(spelt))
    except ValueError:
        if moment := moment_in(record.value, name, spelt):
            return seconds(moment)
        if _SERIAL_DATE.fullmatch(spelt):
            raise BadRecord(
                f"the field {name!r} holds {spelt:.20}, not a date. If that is a spreadsheet's "
                "serial number, format the column as dates and save it again"
            ) from None
        raise BadRecord(
            f"the field {name!r} holds {excerpt(stamp)}, not a date with its day, month and year, "
            "such as 2024-01-31 or 31 Jan 2024 09:30 +0100 (write a time zone as an offset), or "
            "a Unix time"
        ) from None


def lookup(value: Any, path: str, option: str) -> Any:
    """The field of that name, or else the one at the end of that dotted path.

    >>> lookup({"post": {"parts": [{"a.b": "found"}]}}, "post.parts.0.a.b", "--field")
    'found'
    """
    if not isinstance(value, Mapping):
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
        if not deeper or not isinstance(inner, Mapping | list):
            keys = {normalize_name(key): key for key in value if isinstance(key, str)}
            if (key := keys.get(normalize_name(rest))) is not None:
                rest = key
                break
            found = _list_fields(value, path.removesuffix(rest))
            hint = record.notation.hint if isinstance(record, Row) else ""
            raise BadRecord(
                f"no field {path!r} (the fields are {found}); name one with {option}{hint}"
            )
        items = {str(i): x for i, x in enumerate(inner)} if isinstance(inner, list) else inner
        value, rest = items, deeper
    if type(cell := value[rest]) is JoinedCells:
        return str(cell) if option == TEXT_OPTION else refuse_repeated(record, path)
    return cell


def _list_fields(value: Mapping[Any, Any], prefix: str) -> str:
    """Name the fields. Those inside a lone wrapper, such as {"tweet": ...}, are given as paths."""
    if len(value) == 1:
        [(key, inner)] = value.items()
        if inner and isinstance(inner, Mapping):
            value, prefix = inner, f"{prefix}{key}."
    names = [prefix + str(key) for key in list(value)[:MOST_LISTED]]
    is_data = any(is_identifier(name.lower()) for name in names)  # a table without a header
    return ", ".join(excerpt(name) if is_data else f"{name!r:.40}" for name in names) or "none"
