"""Parse a JSON document whose records are the items of an array, at the top or under a key.

ijson turns the document into a stream of events, so only one record is in memory at a time. A
first pass finds the array, and a second reads its items.
"""

import json
import math
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import ijson

from streamspec.errors import BadRecord, BadSource
from streamspec.records.decoding import (
    MAX_RECORD_DEPTH,
    MAX_RECORD_LENGTH,
    TOO_DEEP,
    TOO_LONG,
    parse_json_object,
)
from streamspec.records.fields import lookup
from streamspec.records.spelling import Spellings, fold_name
from streamspec_connectors.files.inputs import Rereadable
from streamspec_connectors.files.raw_records import TRUNCATED_LENGTH, WRONG_ENCODING, RawRecord

ROOT_PATH = "."
"""The value of --records that stands for the outermost values."""
SAMPLED_ITEMS = 20
"""How many of an array's first items are inspected for their fields."""
PARSE_CHUNK_LENGTH = 1 << 16
"""The characters given to ijson at once. All their events are in memory together."""
SCRIPT_PREFIX = re.compile(
    r"(?:\s*(?://.*\n|/\*[\s\S]*?\*/))*+\s*"  # comments
    r"(?:(?:(?:export\s+)?(?:var|let|const)\s+)?[\w$.]+\s*=\s*"  # an assignment,
    r"|export\s+default\s+|[\w$.]+\()"  # a default export, or a JSONP call
    r"""(?=[\[{]\s*(?:[{"]|$))"""  # the start of the JSON
)
"""What precedes the data in JavaScript that only wraps JSON, such as `window.tweets = `."""

_DOCUMENT_START = re.compile(r"\s*(\[\s*(\{|$)|\{\s*$)")  # `[{`, or a lone `[` or `{`
_DEPTH_CHANGE = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}

_Event: TypeAlias = tuple[str, Any]
"""An ijson event: its kind, such as "start_map" or "string", and its value."""


class RecordHints(NamedTuple):
    """What tells the records of a document from the rest of it."""

    columns: Collection[str]
    """The fields that the model reads."""
    own_arrays: Collection[str] = ()
    """Keys whose arrays are part of one record, such as a user's history in a query."""
    path: str | None = None
    """The key or dotted path of the array of records, if the user has given it."""


def is_json_lines(first_line: str, read_next_line: Callable[[], str], hints: RecordHints) -> bool:
    """Tell JSON Lines from a document, reading a second line only if the first leaves doubt."""
    if not first_line:
        return True
    if hints.path or SCRIPT_PREFIX.match(first_line) or _DOCUMENT_START.match(first_line):
        return False
    with suppress(BadRecord):
        # A lone object that holds an array of records is a document written on one line.
        better_paths, _ = _find_record_arrays(parse_json_object(first_line), hints)
        return not better_paths or bool(read_next_line())
    if len(first_line) > MAX_RECORD_LENGTH or first_line.rstrip().endswith(("[", ",")):
        return False
    try:  # The first line is damaged or is not an object, so the second decides.
        json.loads(read_next_line())
    except (ValueError, RecursionError):
        return False
    return True


def parse_document(
    read_chunks: Rereadable, hints: RecordHints, may_be_one_record: bool
) -> Iterator[RawRecord]:
    """Yield the records of a document, numbered from 1.

    An object may have as many of the wanted fields as the items of an array inside it. It is then
    one record if `may_be_one_record`, and is otherwise refused as ambiguous.
    """
    number = 0
    try:
        path = _choose_path(read_chunks(), hints, may_be_one_record)
        for number, (value, problem) in enumerate(_ValueBuilder(read_chunks()).items_at(path), 1):
            text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
            if len(text) > MAX_RECORD_LENGTH:
                text, problem = text[:TRUNCATED_LENGTH], TOO_LONG
            elif not problem and not isinstance(value, dict | list | str):
                problem = "not a JSON object"
            yield RawRecord(number, text, value, problem)
    except (ijson.JSONError, UnicodeError) as error:
        where = f" after record {number:,}" if number else ""
        raise BadSource(f"it is not valid JSON{where}: {_explain(error)}") from None
    if hints.path and not number:
        raise BadSource(f"it has no records under {hints.path!r}; name their array with --records")


def _explain(error: Exception) -> str:
    if isinstance(error, UnicodeError):
        return "a string has an escape for half of a surrogate pair"
    message = str(error)
    if "UTF8" in message:
        return WRONG_ENCODING
    if "premature EOF" in message or "Incomplete" in message:
        return "it is cut short"
    if "invalid char in json" in message and re.search("NaN|Infinity", message):
        return "JSON has no NaN or Infinity: write null"
    return message.partition("\n")[0]


def _choose_path(chunks: Iterator[str], hints: RecordHints, may_be_one_record: bool) -> str:
    """Return the dotted path of the array of records, or "" for the outermost values."""
    if hints.path:
        return "" if hints.path == ROOT_PATH else hints.path
    builder = _ValueBuilder(chunks)
    first_event = next(builder.events, None)
    if not first_event or first_event[0] != "start_map":
        return ""
    outer, problem = builder.build(first_event, max_items=SAMPLED_ITEMS)
    if problem:
        raise BadSource(f"it is {problem}; if an array holds the records, name it with --records")

    better_paths, tied_paths = _find_record_arrays(outer, hints)
    if len(better_paths) > 1:
        listed = ", ".join(f"{path!r:.40}" for path in better_paths[:12])
        raise BadSource(f"the records could be under any of {listed}: choose one with --records")
    if not better_paths and (may_be_one_record or not tied_paths):
        return ""
    if next(builder.events, None):  # more values follow the first, so each of them is a record
        return ""
    if better_paths:
        return better_paths[0]
    raise BadSource(
        f"both the whole object and the items of {tied_paths[0]!r:.40} have the fields to read: "
        f"give --records {tied_paths[0]:.40}, or --records {ROOT_PATH} if it is one record"
    )


def _find_record_arrays(outer: dict[str, Any], hints: RecordHints) -> tuple[list[str], list[str]]:
    """Find the arrays in `outer` whose items have the most wanted fields.

    Their paths are returned in the first list if they have more of those fields than `outer`
    itself, and in the second if they have as many. If nothing has a wanted field the arrays win,
    so that the error which follows names the fields of their items.
    """
    excluded = set(map(fold_name, hints.own_arrays))
    n_fields = {
        path: max(_count_fields(item, hints.columns) for item in items)
        for path, items in _sample_arrays(outer, "")
        if fold_name(path) not in excluded
    }
    n_best, n_outer = max(n_fields.values(), default=0), _count_fields(outer, hints.columns)
    best_paths = [path for path in n_fields if n_fields[path] == n_best]
    if n_best > n_outer or n_outer == 0:
        return best_paths, []
    if n_best == n_outer:
        return [], best_paths
    return [], []


def _sample_arrays(
    outer: dict[str, Any], prefix: str
) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    """Yield the path and the first objects of each array of objects, at any depth of keys."""
    for key, inner in outer.items():
        if isinstance(inner, dict):
            yield from _sample_arrays(inner, f"{prefix}{key}.")
        elif isinstance(inner, list):
            objects = [item for item in inner[:SAMPLED_ITEMS] if isinstance(item, dict)]
            if objects:
                yield prefix + key, objects


def _count_fields(value: dict[str, Any], columns: Collection[str]) -> int:
    record = dict(zip(Spellings(columns).of(tuple(value)), value.values(), strict=True))
    n_found = 0
    for column in set(columns):
        with suppress(BadRecord):
            lookup(record, column, "")
            n_found += 1
    return n_found


class _ValueBuilder:
    """Builds Python values from ijson's events, within the limits on a record's size and depth."""

    def __init__(self, chunks: Iterator[str]) -> None:
        self.events = _parse_json_or_script(chunks)
        self._depth = 0
        self._characters_left = 0  # an estimate, which counts 2 for any punctuation or number

    def items_at(self, path: str) -> Iterator[tuple[Any, str]]:
        """Yield what `build` returns for each item of the array at `path` in each outer value."""
        for event in self.events:
            yield from self._descend(event, path)

    def build(self, event: _Event, max_items: float = math.inf) -> tuple[Any, str]:
        """Return the value that starts with `event`, and its problem if it exceeds a limit.

        Arrays are cut to `max_items`. In any case the events of the whole value are consumed.
        """
        self._depth, self._characters_left = 0, MAX_RECORD_LENGTH
        try:
            return self._build_value(*event, max_items), ""
        except BadRecord as error:
            self._skip_to_close(self._depth)
            return None, str(error)

    def _descend(self, event: _Event, path: str) -> Iterator[tuple[Any, str]]:
        """Yield the items at `path` within the value that starts with `event`."""
        kind = event[0]
        if kind == "start_array":
            while (inner := next(self.events))[0] != "end_array":
                if not path:
                    yield self.build(inner)
                elif inner[0] == "start_map":  # the pages of an API, gathered in an array
                    yield from self._descend(inner, path)
                else:
                    self._skip_value(inner)
        elif not path:
            yield self.build(event)
        elif kind == "start_map":
            for kind, key in self.events:
                if kind == "end_map":
                    break
                inner = next(self.events)
                if f"{path}.".startswith(f"{key}."):  # a key may itself contain dots
                    yield from self._descend(inner, path[len(key) + 1 :])
                else:
                    self._skip_value(inner)

    def _build_value(self, kind: str, value: Any, max_items: float) -> Any:
        if kind not in _DEPTH_CHANGE:
            self._characters_left -= len(value) + 2 if kind == "string" else 2
            if self._characters_left < 0:
                raise BadRecord(TOO_LONG)
            return float(value) if type(value) is Decimal else value
        self._depth += 1
        self._characters_left -= 2
        if self._characters_left < 0:
            raise BadRecord(TOO_LONG)
        if self._depth > MAX_RECORD_DEPTH:
            raise BadRecord(TOO_DEEP)
        container: Any = {} if kind == "start_map" else []
        for kind, value in self.events:
            if kind == "map_key":
                self._characters_left -= len(value)
                container[value] = self._build_value(*next(self.events), max_items)
            elif kind in ("end_map", "end_array"):
                break
            elif len(container) < max_items:
                container.append(self._build_value(kind, value, max_items))
            else:
                self._skip_value((kind, value))
                self._skip_to_close(1)
                break
        self._depth -= 1
        return container

    def _skip_value(self, first_event: _Event) -> None:
        if first_event[0] in _DEPTH_CHANGE:
            self._skip_to_close(1)

    def _skip_to_close(self, depth: int) -> None:
        """Consume events until `depth` open arrays and objects have closed."""
        if depth == 0:
            return
        for kind, _ in self.events:
            if kind in _DEPTH_CHANGE:
                depth += _DEPTH_CHANGE[kind]
                if depth == 0:
                    return


def _parse_json_or_script(chunks: Iterator[str]) -> Iterator[_Event]:
    """Return the document's events. In a script, only the first value is JSON."""
    first_chunk = next(chunks, "")
    if prefix := SCRIPT_PREFIX.match(first_chunk):
        return _take_first_value(_parse_events(chain([first_chunk[prefix.end() :]], chunks)))
    return _parse_events(chain([first_chunk], chunks))


def _take_first_value(events: Iterator[_Event]) -> Iterator[_Event]:
    depth = 0
    for event in events:
        yield event
        depth += _DEPTH_CHANGE.get(event[0], 0)
        if depth == 0:
            return


def _parse_events(chunks: Iterator[str]) -> Iterator[_Event]:
    """Yield ijson's events. Those before a syntax error are yielded before it is raised."""
    events = ijson.sendable_list()
    parser = ijson.basic_parse_coro(events, multiple_values=True, allow_comments=True)
    length_since_event = 0
    try:
        for chunk in chunks:
            for start in range(0, len(chunk), PARSE_CHUNK_LENGTH):
                part = chunk[start : start + PARSE_CHUNK_LENGTH]
                parser.send(part.encode(errors="surrogateescape"))
                length_since_event = 0 if events else length_since_event + len(part)
                if length_since_event > 2 * MAX_RECORD_LENGTH:  # ijson buffers a whole string
                    raise BadSource(f"it holds a string {TOO_LONG}")
                yield from events
                events.clear()
        parser.close()
    except (ijson.JSONError, UnicodeError):
        yield from events
        raise
    yield from events
