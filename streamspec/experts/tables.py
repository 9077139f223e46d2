"""Check a frame or a matrix of plain rows by its columns. See `core.columns`."""

from collections.abc import Collection
from itertools import chain
from typing import Any, NamedTuple, cast

import numpy as np

from streamspec.core.columns import read_distinct, read_numbers, split_columns
from streamspec.core.tokens import Numbering
from streamspec.experts import records
from streamspec.sketches.encoding import Feature
from streamspec.types import Array, Floats, Integers, Token


class RegressionTable(NamedTuple):
    """Checked rows, in the form that a `RegressionBuffer` has them."""

    layouts: list[tuple[Feature, ...]]
    row_layouts: Integers  # (n_rows,)
    values: Floats  # (n_rows, width); a row's values are those that are not NaN
    targets: Floats  # (n_rows,)


class _Column(NamedTuple):
    layouts: list[tuple[Feature, ...]]  # the features that a cell may give
    row_layouts: Integers
    values: Floats


def read_table(X: Any, y: Any, categorical_columns: Collection[Token]) -> RegressionTable:
    """Do `records.read_cells` for each row, and check the targets."""
    columns = [_read_column(*each, categorical_columns) for each in split_columns(X).items()]
    targets = read_numbers(y, len(X))
    records.read_number(np.abs(targets).max())  # which is NaN if any target is

    row_layouts, examples = np.zeros(len(X), np.intp), np.zeros(1, np.intp)
    for column in columns:
        if len(column.layouts) > 1:
            combined = row_layouts * len(column.layouts) + column.row_layouts
            _, examples, row_layouts = np.unique(combined, return_index=True, return_inverse=True)
    parts = (map(each.layouts.__getitem__, each.row_layouts[examples].tolist()) for each in columns)
    layouts = [tuple(chain.from_iterable(layout)) for layout in zip(*parts, strict=True)]
    values = np.hstack([column.values for column in columns])
    return RegressionTable(layouts, row_layouts, values, targets)


def _read_column(name: Any, cells: Array, categorical_columns: Collection[Token]) -> _Column:
    def read(cell: Any) -> records.RowCells:
        return records.read_cells({name: cell}, categorical_columns)

    if cells.dtype != object and name not in categorical_columns:
        values = cells.astype(np.float64)
        is_gap = np.isnan(values)
        features, _ = read(float(np.abs(values).max(initial=0, where=~is_gap)))
        layouts = [features, ()] if is_gap.any() else [features]
        return _Column(layouts, is_gap.view(np.uint8), values[:, None])

    distinct, positions = read_distinct(cells, read)
    numbers = Numbering()
    row_layouts = np.array([numbers[features] for features, _ in distinct])
    layouts = cast("list[tuple[Feature, ...]]", numbers.names)
    values = np.full((len(distinct), max(map(len, layouts))), np.nan)
    for row, (_, own) in zip(values, distinct, strict=True):
        row[: len(own)] = own
    return _Column(layouts, row_layouts[positions], values[positions])
