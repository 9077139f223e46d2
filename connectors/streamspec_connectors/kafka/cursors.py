"""Fetch from a topic's partitions, and merge them in the order of their timestamps.

Taken as they are fetched, a backlog's partitions would be hours apart in event time, and would
interleave differently in each run.
"""

import heapq
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from time import sleep
from typing import Any

from kafka import TopicPartition

from streamspec_connectors.kafka.values import Cutter

POLL_MS = 5
"""Short, since a fetch that waits at the broker holds up those of the other partitions."""
LONGEST_NAP = 0.5
POLL_RECORDS, POLL_BYTES = 1000, 8 << 20


def fetch_settings(n_partitions: int) -> dict[str, Any]:
    """Each partition holds up to one fetch, so with many of them the fetches are small."""
    return {
        "fetch_max_wait_ms": POLL_MS,
        "fetch_max_bytes": POLL_BYTES,
        "max_partition_fetch_bytes": min(max(POLL_BYTES // n_partitions, 1 << 15), 1 << 20),
        "value_deserializer": Cutter(),
    }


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
        self._most, self._nap = 1, 0.0

    def add(self, topic: str, starts: dict[int, int], ends: dict[int, int]) -> None:
        for number, start in starts.items():
            self[number] = Cursor(TopicPartition(topic, number), start, start, ends[number])
        self._consumer.assign([cursor.partition for cursor in self.values()])
        for cursor in self.values():
            self._consumer.seek(cursor.partition, cursor.fetched)

    def fetch(self) -> bool:
        """Poll once, for cursors that run low alone, to bound memory. Says if anything came."""
        low = (cursor for cursor in self.values() if len(cursor.waiting) <= self._most // 16)
        wanted = [cursor for cursor in low if cursor.is_behind or not self._bounded]
        consumer, partitions = self._consumer, {cursor.partition for cursor in wanted}
        consumer.pause(*consumer.assignment() - partitions)
        consumer.resume(*partitions)
        if self._nap > POLL_MS / 1000:
            sleep(self._nap)
        sizes = self._poll(POLL_MS, self._most)
        if 0 < len(sizes) < self._most:
            # A short poll may have met an error, which kafka-python keeps for the next. If the
            # partition were paused by then, it would drop the error and later spin for ever.
            self._poll(0, 1)
        for cursor in wanted:
            if cursor.is_behind and len(sizes) < self._most:
                # Markers, aborted records and compaction move the position without a record.
                cursor.fetched = consumer.position(cursor.partition, 0) or cursor.fetched
            if self._bounded:
                cursor.fetched = min(cursor.fetched, cursor.end)
        self._pace(sizes)
        return bool(sizes)

    def _poll(self, timeout_ms: int, most: int) -> list[int]:
        """Gives the size of each record that came."""
        batches = self._consumer.poll(timeout_ms, most)
        for partition, records in batches.items():
            cursor = self[partition.partition]
            cursor.fetched = records[-1].offset + 1
            cursor.waiting += [r for r in records if not self._bounded or r.offset < cursor.end]
        return [record.serialized_value_size for batch in batches.values() for record in batch]

    def _pace(self, sizes: list[int]) -> None:
        """Take fewer records at a time if they are large, and nap ever longer if there are none."""
        if sizes:
            self._most = min(4 * self._most, POLL_RECORDS, 1 + POLL_BYTES // max(*sizes, 1))
        self._nap = 0 if sizes else min(1.5 * self._nap + 0.001, LONGEST_NAP)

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
