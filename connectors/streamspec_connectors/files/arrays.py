"""The records of a JSON document: the items of an array, at the top or under a key.

ijson parses the document as a stream of events, so only one record is in memory at a time.
"""

import json
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import ijson

from streamspec.errors import BadRecord, BadSource
from streamspec.records.decoding import (
    DEEPEST_RECORD,
    LONGEST_RECORD,
    TOO_DEEP,
    TOO_LONG,
    json_object,
)
from streamspec.records.fields import lookup
from streamspec.records.spelling import Spellings, folded
from streamspec_connectors.files.formats import Piece

TOP = "."
"""The value of --records that means the outermost values."""
SAMPLED_ITEMS = 20
"""How many of an array's first items are looked at to see what fields they have."""
SCRIPT = re.compile(
    r"(?:\s*(?://.*\n|/\*[\s\S]*?\*/))*+\s*"  # comments
    r"(?:(?:(?:export\s+)?(?:var|let|const)\s+)?[\w$.]+\s*=\s*|export\s+default\s+|[\w$.]+\()"
    r"""(?=[\[{]\s*(?:[{"]|$))"""
)
"""The start of a script that holds nothing but JSON, such as `window.tweets = [`."""

PARSED_AT_ONCE = 1 << 16
"""Characters. Their events are all in memory together."""
_STEPS = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}

Event: TypeAlias = tuple[str, Any]


class Wanted(NamedTuple):
    """What tells the records of a document from the rest of it."""

    columns: Collection[str]
    """The fields that will be looked for."""
    own_arrays: Collection[str] = ()
    """Keys whose arrays are part of a record, such as a user's history in a question."""
    path: str | None = None
    """The key or dotted path of the array, if the user has named it."""


def is_json_lines(first: str, read_second: Callable[[], str], wanted: Wanted) -> bool:
    """Tell JSON Lines from a document. The second line is read only if the first leaves doubt."""
    if not first:
        return True
    if wanted.path or SCRIPT.match(first) or re.match(r"\s*(\[\s*(\{|$)|\{\s*$)", first):
        return False
    with suppress(BadRecord):
        record = json_object(first)
        return not _find_arrays(record, wanted)[0] or bool(read_second())
    if len(first) > LONGEST_RECORD or first.rstrip().endswith(("[", ",")):
        return False
    try:  # the first line is damaged or no object, so the second decides
        json.loads(read_second())
    except (ValueError, RecursionError):
        return False
    return True


def records(
    read: Callable[[], Iterator[str]], wanted: Wanted, may_be_one_record: bool
) -> Iterator[Piece]:
    """Give each record, numbered from 1. `read` gives the text from its start, in any chunks."""
    number = 0
    try:
        path = _choose_path(read(), wanted, may_be_one_record)
        for number, (value, problem) in enumerate(_Parser(read()).items_at(path), 1):
            raw = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
            if len(raw) > LONGEST_RECORD:
                raw, problem = raw[:1000], TOO_LONG
            elif not problem and not isinstance(value, dict | list | str):
                problem = "not a JSON object"
            yield Piece(number, raw, value, problem)
    except (ijson.JSONError, UnicodeError) as error:
        where = f" after record {number:,}" if number else ""
        raise BadSource(f"it is not valid JSON{where}: {_explain(error)}") from None
    if wanted.path and not number:
        raise BadSource(f"it has no records under {wanted.path!r}; name their array with --records")


def _explain(error: Exception) -> str:
    text = str(error)
    if isinstance(error, UnicodeError):
        return "a string has an escape for half of a surrogate pair"
    if "UTF8" in text:
        return "not text in the expected encoding; name another with --encoding"
    if "premature EOF" in text or "Incomplete" in text:
        return "it is cut short"
    if "invalid char in json" in text and re.search("NaN|Infinity", text):
        return "JSON has no NaN or Infinity: write null"
    return text.partition("\n")[0]


def _choose_path(chunks: Iterator[str], wanted: Wanted, may_be_one_record: bool) -> str:
    """The dotted path of the array that holds the records, or "" for the outermost values."""
    if wanted.path:
        return "" if wanted.path == TOP else wanted.path
    parser = _Parser(chunks)
    first = next(parser.events, None)
    if not first or first[0] != "start_map":
        return ""
    outline, problem = parser.build(first, SAMPLED_ITEMS)
    if problem:
        raise BadSource(f"it is {problem}; if an array holds the records, name it with --records")
    better, as_good = _find_arrays(outline, wanted)
    if len(better) > 1:
        listed = ", ".join(f"{path!r:.40}" for path in better[:12])
        raise BadSource(f"the records could be under any of {listed}: choose one with --records")
    if not (better or (as_good and not may_be_one_record)) or next(parser.events, None):
        return ""
    if not better:
        raise BadSource(
            f"both the whole object and the items of {as_good[0]!r:.40} have the fields to read: "
            f"give --records {as_good[0]:.40}, or --records {TOP} if it is one record"
        )
    return better[0]


def _find_arrays(outline: dict[str, Any], wanted: Wanted) -> tuple[list[str], list[str]]:
    """The arrays whose items have most wanted fields: if more than `outline`, and if as many.

    When nothing has a wanted field, the arrays count as better, so that an error names the fields
    of their items.
    """
    own = set(map(folded, wanted.own_arrays))
    scores = {
        path: max(_count_fields(item, wanted.columns) for item in items)
        for path, items in _arrays_of_objects(outline, "")
        if folded(path) not in own
    }
    best, outer = max(scores.values(), default=0), _count_fields(outline, wanted.columns)
    paths = [path for path in scores if scores[path] == best]
    if best > outer or not outer:
        return paths, []
    return [], paths if best == outer else []


def _arrays_of_objects(value: dict[str, Any], prefix: str) -> Iterator[tuple[str, list[Any]]]:
    for key, inner in value.items():
        if isinstance(inner, dict):
            yield from _arrays_of_objects(inner, f"{prefix}{key}.")
        sample = inner[:SAMPLED_ITEMS] if isinstance(inner, list) else []
        if items := [item for item in sample if isinstance(item, dict)]:
            yield prefix + key, items


def _count_fields(value: dict[str, Any], columns: Collection[str]) -> int:
    record = dict(zip(Spellings(columns).of(tuple(value)), value.values(), strict=True))
    found = 0
    for column in set(columns):
        with suppress(BadRecord):
            lookup(record, column, "")
            found += 1
    return found


class _Parser:
    """Builds values from ijson's events, within the limits on a record."""

    def __init__(self, chunks: Iterator[str]) -> None:
        self.events = _parse(chunks)
        self._depth = self._room = 0

    def items_at(self, path: str) -> Iterator[tuple[Any, str]]:
        """The items of the array at `path` in each outermost value, each with its problem."""
        for event in self.events:
            yield from self._items(event, path)

    def build(self, event: Event, most_items: float = float("inf")) -> tuple[Any, str]:
        """The value that starts with `event`, with its arrays cut to `most_items`."""
        self._depth, self._room = 0, LONGEST_RECORD
        try:
            return self._value(*event, most_items), ""
        except BadRecord as error:
            self._skip(self._depth)
            return None, str(error)

    def _items(self, event: Event, path: str) -> Iterator[tuple[Any, str]]:
        kind = event[0]
        if path and kind == "start_map":
            for kind, key in self.events:
                if kind == "end_map":
                    break
                inner = next(self.events)
                if f"{path}.".startswith(f"{key}."):
                    yield from self._items(inner, path[len(key) + 1 :])
                else:
                    self._skip(_STEPS.get(inner[0], 0))
        elif path and kind == "start_array":  # pages of an API, gathered in an array
            while (inner := next(self.events))[0] != "end_array":
                if inner[0] == "start_map":
                    yield from self._items(inner, path)
                else:
                    self._skip(_STEPS.get(inner[0], 0))
        elif kind == "start_array":
            while (inner := next(self.events))[0] != "end_array":
                yield self.build(inner)
        elif not path:
            yield self.build(event)

    def _value(self, kind: str, value: Any, most_items: float) -> Any:
        if kind not in _STEPS:
            self._room -= len(value) + 2 if kind == "string" else 2
            if self._room < 0:
                raise BadRecord(TOO_LONG)
            return float(value) if type(value) is Decimal else value
        self._depth += 1
        self._room -= 2
        if self._depth > DEEPEST_RECORD or self._room < 0:
            raise BadRecord(TOO_LONG if self._room < 0 else TOO_DEEP)
        found: Any = {} if kind == "start_map" else []
        for kind, value in self.events:
            if kind == "map_key":
                self._room -= len(value)
                found[value] = self._value(*next(self.events), most_items)
            elif kind in ("end_map", "end_array"):
                break
            elif len(found) < most_items:
                found.append(self._value(kind, value, most_items))
            else:
                self._skip(1 + _STEPS.get(kind, 0))
                break
        self._depth -= 1
        return found

    def _skip(self, depth: int) -> None:
        """Read on until `depth` open arrays and objects have closed."""
        if depth:
            for kind, _ in self.events:
                if kind in _STEPS and not (depth := depth + _STEPS[kind]):
                    break


def _parse(chunks: Iterator[str]) -> Iterator[Event]:
    """Give the document's events. Of a script, only those of its first value are JSON."""
    first = next(chunks, "")
    script = SCRIPT.match(first)
    events = _events(chain([first[script.end() if script else 0 :]], chunks))
    return _first_value(events) if script else events


def _first_value(events: Iterator[Event]) -> Iterator[Event]:
    depth = 0
    for event in events:
        yield event
        if not (depth := depth + _STEPS.get(event[0], 0)):
            return


def _events(chunks: Iterator[str]) -> Iterator[Event]:
    """The events that come before a fault in the text are given before its error."""
    events, pending = ijson.sendable_list(), 0
    parser = ijson.basic_parse_coro(events, multiple_values=True, allow_comments=True)
    starts = ((chunk, start) for chunk in chunks for start in range(0, len(chunk), PARSED_AT_ONCE))
    try:
        for chunk, start in starts:
            part = chunk[start : start + PARSED_AT_ONCE]
            parser.send(part.encode(errors="surrogateescape"))
            pending = 0 if events else pending + len(part)
            if pending > 2 * LONGEST_RECORD:  # ijson holds a string until its end
                raise BadSource(f"it holds a string {TOO_LONG}")
            yield from events
            events.clear()
        parser.close()
    except (ijson.JSONError, UnicodeError):
        yield from events
        raise
    yield from events
