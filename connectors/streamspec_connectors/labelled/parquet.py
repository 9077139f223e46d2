"""Write a table as Parquet, in which each column has one type.

A column from Parquet keeps its type. Any other gets the type that holds all of its cells exactly,
or else is text. pyarrow is optional, so the functions that need it import it themselves.
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamspec_connectors.labelled.cells import to_text, to_unicode
from streamspec_connectors.labelled.spool import ABSENT, Cells, Spool, list_cells

if TYPE_CHECKING:
    import pyarrow

ROW_GROUP_BYTES = 1 << 24
MAX_TYPE_LENGTH = 10_000
"""Objects whose type takes more characters to write use their keys as data, and stay JSON."""
_CONVERSION_ERRORS = (ValueError, TypeError, OverflowError, NotImplementedError)


def write_parquet(path: Path, table: Spool) -> None:
    """Write the table in row groups of bounded size."""
    import pyarrow as pa
    import pyarrow.parquet

    types = _choose_types(table)
    names = map(to_unicode, table.unique_names())
    schema = pa.schema(
        [
            (name, pa.string() if kind is None else kind)
            for name, kind in zip(names, types, strict=True)
        ]
    )
    batches, n_bytes = [], 0
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        for columns in table.read_columns():
            batches.append(pa.record_batch(list(map(_convert, columns, types)), schema=schema))
            n_bytes += batches[-1].get_total_buffer_size()
            if n_bytes >= ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(batches))
                batches, n_bytes = [], 0
        if batches:
            writer.write_table(pa.Table.from_batches(batches))


def _choose_types(table: Spool) -> list["pyarrow.DataType | None"]:
    """Return each column's type, or None if its cells must be written as text."""
    import pyarrow as pa

    types: list[Any] = [pa.null()] * len(table.headings())
    widened = defaultdict[int, bool](bool)
    for i, cells in _read_parts(table):
        if types[i] is not None and (found := _infer_type(cells)) != types[i]:
            widened[i] |= types[i] != pa.null() and found != pa.null()
            types[i] = None if found is None else _unify(types[i], found)
    for i, cells in _read_parts(table) if any(widened.values()) else ():
        try:  # a wider type may yet be inexact, as a float is for a long integer
            if widened[i]:
                _convert(cells, types[i])
        except _CONVERSION_ERRORS:
            types[i] = None
    return [None if "struct<>" in str(kind) else kind for kind in types]  # Parquet lacks that


def _read_parts(table: Spool) -> Iterator[tuple[int, Cells]]:
    return (part for columns in table.read_columns() for part in enumerate(columns))


def _infer_type(cells: Cells) -> "pyarrow.DataType | None":
    import pyarrow as pa

    if not isinstance(cells, list):
        return cells.type
    kinds = set(map(type, cells)) - {type(None), type(ABSENT)}
    if kinds == {str}:
        return pa.string()
    if len(kinds) > 1 and kinds != {int, float}:
        return None
    try:
        return pa.array([None if cell is ABSENT else cell for cell in cells]).type
    except _CONVERSION_ERRORS:
        return None


def _unify(first: "pyarrow.DataType", second: "pyarrow.DataType") -> "pyarrow.DataType | None":
    import pyarrow as pa

    try:
        schemas = [pa.schema({"": first}), pa.schema({"": second})]
        wider = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except _CONVERSION_ERRORS:
        return None
    return wider if wider == second or len(str(wider)) <= MAX_TYPE_LENGTH else None


def _convert(cells: Cells, kind: "pyarrow.DataType | None") -> "pyarrow.Array":
    import pyarrow as pa

    if kind is not None and not isinstance(cells, list):
        return cells if cells.type == kind else cells.cast(kind)
    values = [None if cell is ABSENT else cell for cell in list_cells(cells)]
    if kind is None or pa.types.is_string(kind):
        texts = [None if cell is None else to_unicode(to_text(cell)) for cell in values]
        return pa.array(texts, pa.string())
    return pa.array(values, kind)
