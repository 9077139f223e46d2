"""Count records by their group, such as a product or a source, and by their main topic."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from streamspec.core.batches import is_gap
from streamspec.types import Integers

MAX_GROUPS_SHOWN = 50
MAX_GROUPS_COUNTED = 4000
MAX_NAME_CHARACTERS = 200
MISSING_NAME, POOLED_NAME = "(missing)", "(others)"


class BreakdownTable(NamedTuple):
    """The number of records for each group and topic."""

    groups: list[str]
    """The largest first, and then `POOLED_NAME` and `MISSING_NAME` if they have any records."""
    ids: list[int | None]
    """The topics, and then None if any record has no topic."""
    counts: Integers  # (groups, ids)
    max_undercount: int
    """So many of a named group's records may be counted in the pool. With 0 all is exact."""

    def columns(self, labels: Mapping[int, str], noun: str = "topic") -> dict[str, list[Any]]:
        """Return a row for each group and topic, as the cells of each column by its name."""
        counts = self.counts
        of_group = counts / counts.sum(axis=1, keepdims=True).clip(1)
        of_topic = counts / counts.sum(axis=0).clip(1)
        ids = self.ids * len(self.groups)
        return {
            "group": [group for group in self.groups for _ in self.ids],
            noun: ids,
            f"{noun}_label": [None if i is None else labels[i] for i in ids],
            "records": counts.ravel().tolist(),
            "share_of_group": of_group.round(4).ravel().tolist(),
            f"share_of_{noun}": of_topic.round(4).ravel().tolist(),
        }


class Breakdown:
    """Counts records by group and topic, in memory that does not grow with the number of groups.

    The counts are exact for up to `capacity` groups. Past that the rarer half go to a pool, as in
    the lossy counting of Manku and Motwani, "Approximate Frequency Counts over Data Streams". A
    group that comes back starts afresh, so only the topics' totals stay exact.

    >>> breakdown = Breakdown()
    >>> for group, topic in [("app", 7), ("app", 7), ("web", 3), ("app", None), ("", 3)]:
    ...     breakdown.add(group, topic)
    >>> table = breakdown.table([3, 7])
    >>> table.groups, table.ids, table.counts.tolist()
    (['app', 'web', '(missing)'], [3, 7, None], [[0, 2, 1], [1, 0, 0], [1, 0, 0]])
    """

    def __init__(self, capacity: int = MAX_GROUPS_COUNTED) -> None:
        self._capacity = capacity
        self._named: defaultdict[str, Counter[int | None]] = defaultdict(Counter)
        self._missing, self._pooled = Counter[int | None](), Counter[int | None]()
        self._undercounts: dict[str, int] = {}  # the most records that each group had in the pool
        self._max_pooled = 0  # the same, for a group that is not being counted

    @property
    def has_groups(self) -> bool:
        """Whether any record had a group."""
        return bool(self._named)

    def add(self, group: object, topic: int | None) -> None:
        """Count a record. Its group is any cell of a table, and its topic is an id or None."""
        name = name_group(group)
        if name is None:
            self._missing[topic] += 1
            return
        if name not in self._named:
            if len(self._named) >= self._capacity:
                self._pool_rarer_half()
            self._undercounts[name] = self._max_pooled
        self._named[name][topic] += 1

    def table(self, ids: Sequence[int], max_groups: int = MAX_GROUPS_SHOWN) -> BreakdownTable:
        """Tabulate the largest groups against these ids, which include every one that was added."""
        names = sorted(self._named, key=lambda name: (-self._named[name].total(), name))
        shown, pooled = names[:max_groups], self._pooled.copy()
        for name in names[max_groups:]:
            pooled.update(self._named[name])
        rows = [(name, self._named[name]) for name in shown]
        rows += [row for row in [(POOLED_NAME, pooled), (MISSING_NAME, self._missing)] if row[1]]
        columns: list[int | None] = list(ids)
        if any(None in counts for _, counts in rows):
            columns.append(None)
        cells = np.array([[counts[i] for i in columns] for _, counts in rows], int)
        return BreakdownTable(
            [name for name, _ in rows],
            columns,
            cells.reshape(len(rows), len(columns)),
            max((self._undercounts[name] for name in shown), default=0),
        )

    def _pool_rarer_half(self) -> None:
        most = {name: self._named[name].total() + n for name, n in self._undercounts.items()}
        for name in sorted(most, key=most.__getitem__)[: (len(most) + 1) // 2]:
            self._pooled.update(self._named.pop(name))
            self._max_pooled = max(self._max_pooled, most[name])
            del self._undercounts[name]


def name_group(cell: object) -> str | None:
    """Write a cell as its group's name, or return None if it is missing or blank.

    >>> [name_group(cell) for cell in (" web ", 3.0, float("nan"), " ")]
    ['web', '3', None, None]
    """
    if is_gap(cell):
        return None
    is_whole = isinstance(cell, float) and cell.is_integer()  # as pandas reads ids with gaps
    name = (f"{cell:.0f}" if is_whole else str(cell)).strip()
    if len(name) > MAX_NAME_CHARACTERS:  # the checksum keeps long names apart
        checksum = crc32(name.encode(errors="surrogatepass"))
        return f"{name[: MAX_NAME_CHARACTERS - 10]}… {checksum:08x}"
    return name or None
