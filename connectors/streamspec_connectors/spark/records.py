"""Turn the Arrow batches that Spark hands to a worker into records, and learn them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import repeat
from typing import Any, TypeAlias

import pyarrow as pa

from streamspec.core.clock import seconds
from streamspec.core.estimator import AnyEstimator
from streamspec.errors import BadRecord
from streamspec.pipeline.ingest import Ingester
from streamspec.records.decoding import decode_message
from streamspec.records.documents import TextFields
from streamspec.records.fields import Fields
from streamspec.records.source import Counts, Record
from streamspec.types import Token
from streamspec_connectors.files.parquet import convert_column
from streamspec_connectors.spark.reading import KAFKA_POSITION_COLUMNS, FrameOptions
from streamspec_connectors.spark.summary import SparkSummary

# The columns of a batch. The last two are there only if the model has a half-life.
CELLS = "cells"  # a struct of the frame's own columns, so that their names cannot clash
ROW_ID = "row_id"  # Spark's monotonically increasing id
TIME = "time"  # in Unix time, or null
TIME_PROBLEM = "time_problem"  # why the time is null

ROW_NUMBER_BITS = 33
"""The low bits of a row's id are its number in its partition, and the rest are the partition's."""
MAX_BATCH_ROWS = 2048
"""So many rows are converted at once. Python objects take many times the memory of Arrow."""

RowValue: TypeAlias = tuple[Any, str]
"""A row's value as a `Record` holds it, and what is wrong with it, or ""."""


def learn_rows(
    model: AnyEstimator, rows: pa.Table, reading: FrameOptions, summary: SparkSummary
) -> None:
    """Give a table's rows to a model, and count in the summary what becomes of them."""
    ingester = Ingester(model, _fields_for(model, reading), summary)
    is_ordered = getattr(model, "ordered", False)
    for batch in rows.to_batches(MAX_BATCH_ROWS):
        for record in _read_records(batch, reading, is_ordered):
            summary.observe(record, ingester.ingest(record))
        ingester.catch_up()


def read_time_records(batch: pa.RecordBatch, reading: FrameOptions) -> list[Record]:
    """Read just enough of each row for its record to tell its time."""
    cells = pa.RecordBatch.from_struct_array(batch[CELLS])
    path = reading.options["time"]
    if not path:
        timestamps = cells["timestamp"].to_pylist()
        return [Record("", None, time=None if at is None else seconds(at)) for at in timestamps]
    if reading.values:
        values = _decode_messages(cells, reading)
    else:
        column = path if path in cells.column_names else path.partition(".")[0]
        values = _convert_rows(_to_dicts, cells.select([column]))
    return [Record("", value, problem) for value, problem in values]


def _fields_for(model: AnyEstimator, reading: FrameOptions) -> Fields:
    """Return the fields of the records of `_read_records`, which carry their own times."""
    if reading.document:
        return TextFields()  # the value is the document itself
    if isinstance(reading.fields, TextFields) and getattr(model, "tokenizer", None):
        return replace(reading.fields, time=None)  # so that no time is parsed twice
    return reading.fields


def _read_records(
    batch: pa.RecordBatch, reading: FrameOptions, is_ordered: bool
) -> Iterator[Record]:
    cells = pa.RecordBatch.from_struct_array(batch[CELLS])
    if reading.values:
        values = _decode_messages(cells, reading)
    elif reading.document:
        to_documents = partial(_to_documents, words=reading.words, is_ordered=is_ordered)
        values = _convert_rows(to_documents, cells[reading.document])
    else:
        values = _convert_rows(_to_dicts, cells)
    if TIME in batch.column_names:
        times, time_problems = batch[TIME].to_pylist(), batch[TIME_PROBLEM].to_pylist()
    else:
        times = time_problems = repeat(None)
    positions = _describe_positions(cells, batch[ROW_ID])
    rows = zip(positions, values, times, time_problems, strict=False)
    for where, (value, problem), time, time_problem in rows:
        yield Record(where, value, problem or time_problem or "", time=time)


def _describe_positions(cells: pa.RecordBatch, row_ids: pa.Array) -> Iterator[str]:
    if {"value", *KAFKA_POSITION_COLUMNS} <= set(cells.column_names):
        places = zip(*(cells[name].to_pylist() for name in KAFKA_POSITION_COLUMNS), strict=True)
        return (f"{topic}/{partition}@{offset}" for topic, partition, offset in places)
    rows = (divmod(row_id, 1 << ROW_NUMBER_BITS) for row_id in row_ids.to_pylist())
    return (f"partition {partition}, row {row + 1}" for partition, row in rows)


def _decode_messages(cells: pa.RecordBatch, reading: FrameOptions) -> list[RowValue]:
    as_json = reading.values == "json"
    return [decode_message(raw, len(raw or b""), as_json) for raw in cells["value"].to_pylist()]


def _convert_rows(
    convert: Callable[[Any], list[Any]], rows: pa.RecordBatch | pa.Array
) -> list[RowValue]:
    """Convert rows all at once, and find by bisection any that cannot be converted.

    Spark holds what Python cannot, such as a string that is not UTF-8, or the year 10000.
    """
    try:
        return [(value, "it is null" if value is None else "") for value in convert(rows)]
    except (ValueError, OverflowError) as error:
        if len(rows) == 1:
            return [(None, f"it cannot be read: {error}")]
    half = len(rows) // 2
    return _convert_rows(convert, rows[:half]) + _convert_rows(convert, rows[half:])


def _to_dicts(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    names, rows = batch.column_names, zip(*map(convert_column, batch.columns), strict=True)
    return [dict(zip(names, cells, strict=True)) for cells in rows]


def _to_documents(column: pa.Array, words: Sequence[Token] | None, is_ordered: bool) -> list[Any]:
    """Convert a column to counts. Texts stay as they are, and so do tokens whose order counts."""
    data_type, cells = column.type, list(column.to_pylist())
    convert: Callable[[Any], Counts]
    if pa.types.is_map(data_type):
        convert = Counts
    elif pa.types.is_struct(data_type):
        convert = partial(_count_vector, words=words)
    elif is_ordered or not hasattr(data_type, "value_type"):
        return cells
    elif pa.types.is_floating(data_type.value_type):
        convert = partial(_count_floats, words=words)
    else:
        convert = _count_tokens
    return [None if cell is None else convert(cell) for cell in cells]


def _count_tokens(tokens: list[Token]) -> Counts:
    return Counts(Counter(tokens))


def _count_floats(values: list[float], words: Sequence[Token] | None) -> Counts:
    return _count_vector({"values": values}, words)


def _count_vector(vector: dict[str, Any], words: Sequence[Token] | None) -> Counts:
    """Read a vector as Spark ML stores it, where a dense one has no size and no indices."""
    values = vector["values"]
    indices = vector.get("indices") or range(len(values))
    size = vector.get("size") or len(values)
    if words is not None and size != len(words):
        raise BadRecord(f"its vector has {size:,} places, and there are {len(words):,} words")
    tokens = map(words.__getitem__, indices) if words else indices
    return Counts(zip(tokens, values, strict=True))
