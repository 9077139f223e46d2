"""Parquet files, a batch at a time. Their cells become what JSON would hold."""

import json
from collections.abc import Iterator
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import unquote

import numpy as np

from streamspec.errors import BadSource
from streamspec.records.decoding import LONGEST_RECORD, TOO_LONG
from streamspec_connectors.files.formats import Piece, check_claim
from streamspec_connectors.files.tables import Header

MAGIC = b"PAR1\x15"
"""With the first byte of a page's header, so that no text starts like it."""
BATCH_ROWS, BUFFER_BYTES = 256, 1 << 20
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def rows(file: BinaryIO, folders: Path) -> Iterator[Piece]:
    """`folders` lead to a part file, and those named like year=2024 hold a column of it."""
    try:
        import pyarrow.parquet
    except ImportError:
        raise BadSource('Parquet needs pyarrow: pip install "streamspec[parquet]"') from None
    pairs = (unquote(folder).split("=", 1) for folder in folders.parts if "=" in folder)
    partition = {name: None if cell == NULL_PARTITION else cell for name, cell in pairs}
    # Unless it is buffered, a whole row group is read at once. In nanoseconds, Spark's INT96
    # timestamps would wrap around outside the years 1677 to 2262.
    table = pyarrow.parquet.ParquetFile(
        file, buffer_size=BUFFER_BYTES, pre_buffer=False, coerce_int96_timestamp_unit="us"
    )
    groups = map(table.metadata.row_group, range(table.num_row_groups))
    check_claim(max(table.metadata.num_rows, sum(group.num_rows for group in groups)), "rows")
    header, number = Header(table.schema_arrow.names), 0
    for batch in table.iter_batches(BATCH_ROWS, use_threads=False):
        for cells in zip(*map(cells_of, batch.columns), strict=True):
            number += 1
            if len(raw := json.dumps(cells, ensure_ascii=False, default=repr)) > LONGEST_RECORD:
                yield Piece(number, raw[:1000], problem=TOO_LONG)
            else:
                yield Piece(number, raw, partition | header.name_cells(cells))


def cells_of(column: Any) -> list[Any]:
    """An Arrow array as JSON would hold it."""
    if (kind := _in_microseconds(column.type)) != column.type:
        column = column.cast(kind, safe=False)
    try:
        return list(map(_plain, column.to_pylist(maps_as_pydicts="lossy")))
    except (OverflowError, ValueError):
        return list(map(_convert_scalar, column))


def _convert_scalar(scalar: Any) -> Any:
    """Convert a cell part by part, so that one that Python cannot hold costs no other."""
    import pyarrow as pa

    try:
        return _plain(scalar.as_py(maps_as_pydicts="lossy"))
    except (OverflowError, ValueError):
        pass
    match scalar:
        case pa.MapScalar():
            pairs = zip(*scalar.values.flatten(), strict=True)
            return {str(_convert_scalar(key)): _convert_scalar(part) for key, part in pairs}
        case pa.StructScalar():
            return {key: _convert_scalar(part) for key, part in scalar.items()}
        case pa.ListScalar():
            return list(map(_convert_scalar, scalar.values))
        case pa.TimestampScalar():
            return f"{np.datetime64(scalar.value, scalar.type.unit)}" + "Z" * bool(scalar.type.tz)
        case pa.Date32Scalar():
            return str(np.datetime64(scalar.value, "D"))
    return None


def _in_microseconds(kind: Any) -> Any:
    """Python's own types hold nothing finer."""
    import pyarrow as pa

    if getattr(kind, "unit", "") == "ns":
        if pa.types.is_timestamp(kind):
            return pa.timestamp("us", kind.tz)
        return pa.duration("us") if pa.types.is_duration(kind) else pa.time64("us")
    if pa.types.is_struct(kind):
        return pa.struct([part.with_type(_in_microseconds(part.type)) for part in kind])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        listing = pa.list_ if pa.types.is_list(kind) else pa.large_list
        return listing(kind.value_field.with_type(_in_microseconds(kind.value_type)))
    return kind


def _plain(cell: Any) -> Any:
    match cell:
        case float():
            return cell if cell == cell else None
        case str() | int() | None:
            return cell
        case list():
            return list(map(_plain, cell))
        case dict():
            return {str(key): _plain(part) for key, part in cell.items()}
        case Decimal():
            return int(cell) if cell == int(cell) else float(cell)
        case date() | time():
            return cell.isoformat()
        case timedelta():
            return cell.total_seconds()
        case bytes():  # old writers do not mark their strings
            try:
                return cell.decode()
            except UnicodeDecodeError:
                return cell
    return str(cell)
