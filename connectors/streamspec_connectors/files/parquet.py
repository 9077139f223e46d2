"""Parse Parquet files a batch at a time, converting the cells to what JSON would hold.

pyarrow is optional and slow to import, so the functions that need it import it themselves.
"""

import json
from collections.abc import Iterator
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO
from urllib.parse import unquote

import numpy as np

from streamspec.errors import BadSource
from streamspec.records.decoding import MAX_RECORD_LENGTH, TOO_LONG
from streamspec.records.source import Original
from streamspec_connectors.files.raw_records import (
    TRUNCATED_LENGTH,
    RawRecord,
    check_declared_size,
)
from streamspec_connectors.files.tables import TableHeader

if TYPE_CHECKING:
    import pyarrow

MAGIC = b"PAR1\x15"
"""The magic number and the first byte of a page header, so that no text starts like it."""
BATCH_ROWS = 256
BUFFER_BYTES = 1 << 20
NO_PYARROW = 'Parquet needs pyarrow: pip install "streamspec[parquet]"'
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def parse_parquet(file: BinaryIO, subfolder: Path, keeps_rows: bool = False) -> Iterator[RawRecord]:
    """Yield the rows of a file that lies in `subfolder` of the source.

    Hive partitions in that path, such as `year=2024`, become columns. With `keeps_rows` each row
    has its original cells.
    """
    try:
        import pyarrow.parquet
    except ImportError:
        raise BadSource(NO_PYARROW) from None
    pairs = (unquote(folder).split("=", 1) for folder in subfolder.parts if "=" in folder)
    partition = {name: None if cell == NULL_PARTITION else cell for name, cell in pairs}
    table = pyarrow.parquet.ParquetFile(
        file,
        buffer_size=BUFFER_BYTES,  # without a buffer, a whole row group is read at once
        pre_buffer=False,
        # In nanoseconds, Spark's INT96 timestamps wrap around outside the years 1677 to 2262.
        coerce_int96_timestamp_unit="us",
    )
    row_groups = map(table.metadata.row_group, range(table.num_row_groups))
    n_rows = max(table.metadata.num_rows, sum(group.num_rows for group in row_groups))
    check_declared_size(n_rows, "rows")

    header, number = TableHeader(table.schema_arrow.names), 0
    shared = tuple(partition), tuple(partition.values())
    for batch in table.iter_batches(BATCH_ROWS, use_threads=False):
        arrays = dict(zip(header.columns, batch.columns, strict=True))
        for offset, cells in enumerate(zip(*map(convert_column, batch.columns), strict=True)):
            number += 1
            text = json.dumps(cells, ensure_ascii=False, default=repr)
            original = Original(*shared, False, arrays, offset) if keeps_rows else None
            if len(text) > MAX_RECORD_LENGTH:
                yield RawRecord(number, text[:TRUNCATED_LENGTH], None, TOO_LONG, original)
            else:
                yield RawRecord(number, text, partition | header.name_cells(cells), "", original)


def read_typed_cells(column: "pyarrow.Array") -> list[Any]:
    """Convert an Arrow array to Python's own types, or to text where those would lose something."""
    import pyarrow as pa

    if column.type == pa.float32():  # so that 0.1 does not become 0.10000000149
        column = column.cast(pa.string()).cast(pa.float64())
    try:
        cells: list[Any] = column.cast(_limit_to_microseconds(column.type)).to_pylist()
    except (OverflowError, ValueError):  # nanoseconds, or a date outside Python's range
        is_time = pa.types.is_temporal(column.type) and not pa.types.is_duration(column.type)
        return column.cast(pa.string()).to_pylist() if is_time else convert_column(column)
    return convert_column(column) if pa.types.is_nested(column.type) else cells


def convert_column(column: "pyarrow.Array") -> list[Any]:
    """Convert an Arrow array to a list of the values that JSON would hold."""
    arrow_type = _limit_to_microseconds(column.type)
    if arrow_type != column.type:
        column = column.cast(arrow_type, safe=False)
    try:
        return list(map(_convert_value, column.to_pylist(maps_as_pydicts="lossy")))
    except (OverflowError, ValueError):  # some date is outside Python's range
        return list(map(_convert_scalar, column))


def _convert_scalar(scalar: "pyarrow.Scalar") -> object:
    """Convert a cell part by part, so that a part which Python cannot hold spoils no other."""
    import pyarrow as pa

    try:
        return _convert_value(scalar.as_py(maps_as_pydicts="lossy"))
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
            timestamp = f"{np.datetime64(scalar.value, scalar.type.unit)}"
            return f"{timestamp}Z" if scalar.type.tz else timestamp
        case pa.Date32Scalar():
            return str(np.datetime64(scalar.value, "D"))
    return None


def _limit_to_microseconds(arrow_type: "pyarrow.DataType") -> "pyarrow.DataType":
    """Replace nanoseconds, which Python's types cannot hold, throughout a nested type."""
    import pyarrow as pa

    if getattr(arrow_type, "unit", "") == "ns":
        if pa.types.is_timestamp(arrow_type):
            return pa.timestamp("us", arrow_type.tz)
        return pa.duration("us") if pa.types.is_duration(arrow_type) else pa.time64("us")
    if pa.types.is_struct(arrow_type):
        fields = [field.with_type(_limit_to_microseconds(field.type)) for field in arrow_type]
        return pa.struct(fields)
    if pa.types.is_list(arrow_type) or pa.types.is_large_list(arrow_type):
        item = arrow_type.value_field.with_type(_limit_to_microseconds(arrow_type.value_type))
        return pa.list_(item) if pa.types.is_list(arrow_type) else pa.large_list(item)
    return arrow_type


def _convert_value(value: object) -> object:
    match value:
        case float():
            return value if value == value else None  # NaN is a missing value
        case str() | int() | None:
            return value
        case list():
            return list(map(_convert_value, value))
        case dict():
            return {str(key): _convert_value(part) for key, part in value.items()}
        case Decimal():
            return int(value) if value == int(value) else float(value)
        case date() | time():
            return value.isoformat()
        case timedelta():
            return value.total_seconds()
        case bytes():  # old writers store strings as plain binary
            try:
                return value.decode()
            except UnicodeDecodeError:
                return value
    return str(value)
