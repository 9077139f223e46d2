"""From the Arrow batches that Spark hands over to the runner's records."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import repeat
from typing import Any

import pyarrow as pa

from streamspec.core.clock import seconds
from streamspec.errors import BadRecord
from streamspec.records.decoding import decoded
from streamspec.records.source import Counts, Record
from streamspec_connectors.files.parquet import cells_of
from streamspec_connectors.spark.reading import KAFKA_PLACE, Reading

CELLS, PLACE, TIME, PROBLEM = "cells", "place", "time", "problem"
"""A batch's columns. The frame's own are inside the first, where any name will do."""
ROW_BITS = 33
"""Of Spark's increasing id. The others hold the partition."""

Values = list[tuple[Any, str]]
"""Each row's value, and what is wrong with it."""


def records(batch: Any, reading: Reading, ordered: bool) -> Iterator[Record]:
    cells = pa.RecordBatch.from_struct_array(batch[CELLS])
    if reading.values:
        values = _unpacked(cells, reading)
    elif reading.document:
        documents = partial(_documents, reading=reading, ordered=ordered)
        values = _salvaged(documents, cells[reading.document])
    else:
        values = _salvaged(_rows, cells)
    dated = TIME in batch.column_names
    times, problems = (batch[n].to_pylist() if dated else repeat(None) for n in (TIME, PROBLEM))
    rows = zip(_places(cells, batch[PLACE]), values, times, problems, strict=False)
    for where, (value, problem), time, undated in rows:
        yield Record(where, value, problem or undated or "", time=time)


def stamped(batch: Any, reading: Reading) -> list[Record]:
    """Just enough of each record to tell its time."""
    cells = pa.RecordBatch.from_struct_array(batch[CELLS])
    if not (path := reading.options["time"]):
        return [Record("", None, time=at and seconds(at)) for at in cells["timestamp"].to_pylist()]
    if reading.values:
        return [Record("", *each) for each in _unpacked(cells, reading)]
    column = path if path in cells.column_names else path.partition(".")[0]
    return [Record("", *each) for each in _salvaged(_rows, cells.select([column]))]


def _places(cells: Any, ids: Any) -> Iterator[str]:
    if {"value", *KAFKA_PLACE} <= set(cells.column_names):
        return map("{}/{}@{}".format, *(cells[name].to_pylist() for name in KAFKA_PLACE))
    places = (divmod(each, 1 << ROW_BITS) for each in ids.to_pylist())
    return (f"partition {partition}, row {row + 1}" for partition, row in places)


def _unpacked(cells: Any, reading: Reading) -> Values:
    as_json = reading.values == "json"
    return [decoded(raw, len(raw or b""), as_json) for raw in cells["value"].to_pylist()]


def _salvaged(convert: Callable[[Any], list[Any]], rows: Any) -> Values:
    """Spark holds what Python cannot, such as a string that is not UTF-8 or the year 10000."""
    try:
        return [(value, "it is null" * (value is None)) for value in convert(rows)]
    except (ValueError, OverflowError) as error:
        if len(rows) == 1:
            return [(None, f"it cannot be read: {error}")]
    half = len(rows) // 2
    return _salvaged(convert, rows[:half]) + _salvaged(convert, rows[half:])


def _rows(batch: Any) -> list[dict[str, Any]]:
    names, rows = batch.column_names, zip(*map(cells_of, batch.columns), strict=True)
    return [dict(zip(names, cells, strict=True)) for cells in rows]


def _documents(column: Any, reading: Reading, ordered: bool) -> list[Any]:
    kind, cells = column.type, column.to_pylist()
    convert: Callable[[Any], Any]
    if pa.types.is_map(kind):
        convert = Counts
    elif pa.types.is_struct(kind):
        convert = partial(_vector, reading)
    elif not hasattr(kind, "value_type") or ordered:
        return list(cells)
    elif pa.types.is_floating(kind.value_type):
        convert = lambda values: _vector(reading, {"values": values})  # noqa: E731
    else:
        convert = lambda tokens: Counts(Counter(tokens))  # noqa: E731
    return [None if cell is None else convert(cell) for cell in cells]


def _vector(reading: Reading, vector: dict[str, Any]) -> Counts:
    """As Spark stores one: a dense vector has no size and no indices."""
    values, words = vector["values"], reading.words
    places, size = vector.get("indices") or range(len(values)), vector.get("size") or len(values)
    if words is not None and size != len(words):
        raise BadRecord(f"its vector has {size:,} places, and there are {len(words):,} words")
    return Counts(zip(map(words.__getitem__, places) if words else places, values, strict=True))
