"""Check a frame of plain votes or ratings by its columns. See `core.columns`."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamspec.core.columns import map_distinct, read_numbers, split_columns
from streamspec.errors import BadRecord
from streamspec.preferences import records
from streamspec.types import Array, Floats

_FIELDS_OF_OTHER_VOTES = records.NAME_FIELDS | {"ranking"}


class PreferenceTable(NamedTuple):
    """Checked records that each have one entry, and a weight above zero."""

    users: Array  # (n,) of objects; None for an anonymous one
    items: Array  # (n, width) of objects
    values: Floats  # (n,)
    weights: Floats  # (n,)
    has_sides: bool


def read_votes(X: Any, y: Any, w: Any) -> PreferenceTable:
    """Check a frame in which every row is a pair, without display names."""
    columns = split_columns(X)
    has_sides = "loser" not in columns
    sides, others = records.PAIR_FIELDS[has_sides], records.PAIR_FIELDS[not has_sides]
    own_weights = [columns[name] for name in records.WEIGHT_FIELDS if name in columns]
    if columns.keys() & {*_FIELDS_OF_OTHER_VOTES, *others} or len(own_weights) > 1:
        raise BadRecord("the frame has more than pairs")
    items, n = _read_items(columns, sides), len(X)
    if (items[:, 0] == items[:, 1]).any():
        raise BadRecord("an item is compared with itself")
    given = np.full(n, np.nan) if y is None else read_numbers(y, n)
    outcomes = map_distinct(given, partial(records.as_outcome, has_sides=has_sides), float)
    weights = _read_weights(own_weights[0] if w is None and own_weights else w, n)
    return PreferenceTable(_read_users(columns, n), items, outcomes, weights, has_sides)


def read_ratings(X: Any, y: Any, w: Any) -> PreferenceTable:
    """Check a frame of users and items, without display names."""
    columns = split_columns(X)
    if "user" not in columns or "item_name" in columns:
        raise BadRecord("the frame has more or less than users and items")
    items, ratings = _read_items(columns, ("item",)), read_numbers(y, len(X))
    records.as_rating(float(np.abs(ratings).max()))  # which is NaN if any rating is
    users = _read_users(columns, len(X))
    return PreferenceTable(users, items, ratings, _read_weights(w, len(X)), has_sides=False)


def _read_users(columns: dict[Any, Array], n: int) -> Array:
    if "user" not in columns:
        return np.full(n, None)
    return map_distinct(columns["user"], records.as_user, object)


def _read_items(columns: dict[Any, Array], names: tuple[str, ...]) -> Array:
    if not columns.keys() >= set(names):
        raise BadRecord("the frame lacks the items")
    return np.column_stack([map_distinct(columns[name], records.as_name, object) for name in names])


def _read_weights(w: Any, n: int) -> Floats:
    if isinstance(w, str) or not np.iterable(w):
        weights = np.full(n, 1.0 if w is None else records.as_weight(w))
    else:
        weights = map_distinct(read_numbers(w, n), records.as_weight, float)
    if not weights.all():
        raise BadRecord("a record of weight zero has no entry")
    return weights
