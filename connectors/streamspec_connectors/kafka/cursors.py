"""Fetch from a topic's partitions, and merge them in the order of their timestamps.

Taken as they are fetched, a backlog's partitions would be hours apart in event time, and would
interleave differently in each run.
"""

import heapq
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from kafka import TopicPartition

POLL_RECORDS = 1000
IDLE_MS, BEHIND_MS = 500, 5
"""A poll that just misses a fetch's answer sleeps out its time, so a backlog needs a short one."""


@dataclass
class Cursor:
    partition: TopicPartition
    offset: int  # the next to hand on
    fetched: int  # the next to fetch
    end: int  # as last heard
    online: bool = True
    waiting: deque[Any] = field(default_factory=deque)

    @property
    def is_behind(self) -> bool:
        return self.online and self.fetched < self.end


class Cursors(dict[int, Cursor]):
    """By partition number. If `bounded`, nothing at or past a cursor's end is handed on."""

    def __init__(self, consumer: Any, bounded: bool) -> None:
        super().__init__()
        self._consumer, self._bounded = consumer, bounded

    def add(self, topic: str, starts: dict[int, int], ends: dict[int, int]) -> None:
        for number, start in starts.items():
            self[number] = Cursor(TopicPartition(topic, number), start, start, ends[number])
        self._consumer.assign([cursor.partition for cursor in self.values()])
        for cursor in self.values():
            self._consumer.seek(cursor.partition, cursor.fetched)

    def fetch(self) -> bool:
        """Poll once, for empty cursors alone, which bounds memory. Says whether anything came."""
        empty = [cursor for cursor in self.values() if not cursor.waiting]
        # Asking just for partitions that are up to date would hold the connection for a while.
        behind = [cursor for cursor in empty if cursor.is_behind]
        wanted = behind or [cursor for cursor in empty if not self._bounded or not cursor.online]
        consumer, partitions = self._consumer, {cursor.partition for cursor in wanted}
        consumer.pause(*consumer.assignment() - partitions)
        consumer.resume(*partitions)
        busy = behind or len(empty) < len(self)
        batches = consumer.poll(BEHIND_MS if busy else IDLE_MS, POLL_RECORDS)
        for cursor in wanted:
            if records := batches.get(cursor.partition):
                cursor.fetched = records[-1].offset + 1
                cursor.waiting += [r for r in records if not self._bounded or r.offset < cursor.end]
            if cursor.is_behind and sum(map(len, batches.values())) < POLL_RECORDS:
                # Markers, aborted records and compaction move the position without a record.
                cursor.fetched = consumer.position(cursor.partition, 0) or cursor.fetched
            if self._bounded:
                cursor.fetched = min(cursor.fetched, cursor.end)
        return bool(batches)

    def in_time_order(self) -> Iterator[Any]:
        """The waiting records, up to where a partition's unfetched ones might come first."""
        if any(cursor.is_behind and not cursor.waiting for cursor in self.values()):
            return
        heads = sorted((c.waiting[0].timestamp, n) for n, c in self.items() if c.waiting)
        while heads:
            cursor = self[number := heads[0][1]]
            record = cursor.waiting.popleft()
            cursor.offset = record.offset + 1
            yield record
            if cursor.waiting:
                heapq.heapreplace(heads, (cursor.waiting[0].timestamp, number))
            elif cursor.is_behind:
                return
            else:
                heapq.heappop(heads)

    def passed_gaps(self) -> Iterator[Cursor]:
        """Move each empty cursor over the offsets that held no record."""
        for cursor in self.values():
            if not cursor.waiting and cursor.offset < cursor.fetched:
                cursor.offset = cursor.fetched
                yield cursor
