"""Fetch from a topic's partitions, and merge their records in the order of their timestamps.

In the order of fetching, the partitions of a backlog would be hours apart in event time, and would
interleave differently in each run.
"""

import heapq
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from time import sleep

from kafka import Deserializer, KafkaConsumer, TopicPartition
from kafka.consumer.fetcher import ConsumerRecord
from kafka.errors import CorruptRecordError

from streamspec.records.decoding import MAX_RECORD_LENGTH, MAX_REJECTED_LENGTH
from streamspec_connectors.kafka.cursor import Cursor

POLL_TIMEOUT_MS = 5
"""This is short, since a fetch that waits at the broker holds up those of the other partitions."""
MAX_POLL_RECORDS = 1000
MAX_POLL_BYTES = 8 << 20
MIN_PARTITION_FETCH_BYTES, MAX_PARTITION_FETCH_BYTES = 1 << 15, 1 << 20
MAX_BACKOFF_SECONDS = 0.5


class _TruncatingDeserializer(Deserializer):  # type: ignore[misc]
    """Cuts oversized values as they are unpacked, since thousands can compress into a fetch."""

    def deserialize(self, topic: str, headers: object, data: bytes | None) -> bytes | None:
        return data[:MAX_REJECTED_LENGTH] if data and len(data) > MAX_RECORD_LENGTH else data


def fetch_settings(n_partitions: int) -> dict[str, object]:
    """Return the settings for a `Fetcher`'s consumer.

    Each partition buffers up to one fetch, so with many partitions the fetches are small.
    """
    share = max(MAX_POLL_BYTES // n_partitions, MIN_PARTITION_FETCH_BYTES)
    return {
        "fetch_max_wait_ms": POLL_TIMEOUT_MS,
        "fetch_max_bytes": MAX_POLL_BYTES,
        "max_partition_fetch_bytes": min(share, MAX_PARTITION_FETCH_BYTES),
        "value_deserializer": _TruncatingDeserializer(),
    }


@dataclass
class PartitionState:
    """The offsets of an assigned partition, and the records between the first two of them."""

    topic_partition: TopicPartition
    offset: int
    """The next offset to yield."""
    fetch_offset: int
    """The next offset to fetch."""
    end_offset: int
    """The last stable offset at the latest check: the high-water mark, less open transactions."""
    cursor: Cursor
    """Says which offsets are wanted. Those before its own are read only for a replay."""
    has_leader: bool = True
    buffer: deque[ConsumerRecord] = field(default_factory=deque)

    @property
    def has_unfetched(self) -> bool:
        """Whether the broker has records that have not been fetched."""
        return self.has_leader and self.fetch_offset < self.end_offset

    @property
    def has_unread(self) -> bool:
        """Whether the partition has offsets beyond those that were handed on."""
        return self.offset < self.end_offset

    @property
    def lag(self) -> int:
        """How many offsets are still to be handed on, with those that are to be replayed."""
        return max(self.end_offset - self.cursor.offset, 0) + self.cursor.count_unreplayed()


def probe(consumer: KafkaConsumer, state: PartitionState) -> CorruptRecordError | None:
    """Fetch a partition's next record with a new consumer, and return any error in unpacking it."""
    consumer.assign([state.topic_partition])
    consumer.seek(state.topic_partition, state.fetch_offset)
    try:
        consumer.poll(5000 if state.has_unfetched else 100, 1)
    except CorruptRecordError as error:
        return error
    return None


class Fetcher:
    """Buffers the records of each assigned partition, and merges the buffers by timestamp.

    With `until_end`, nothing at or beyond a partition's end offset is yielded.
    """

    def __init__(self, consumer: KafkaConsumer, until_end: bool) -> None:
        self.partitions: dict[int, PartitionState] = {}
        self._consumer, self._until_end = consumer, until_end
        self._max_records = 1  # for the next poll; it grows once the records' size is known
        self._backoff_seconds = 0.0

    def assign(self, topic: str, cursors: Mapping[int, Cursor], ends: Mapping[int, int]) -> None:
        """Add partitions, given their cursors and end offsets by partition number."""
        for number, cursor in cursors.items():
            start = cursor.next_wanted()
            self.partitions[number] = PartitionState(
                TopicPartition(topic, number), start, start, ends[number], cursor
            )
        self._consumer.assign([state.topic_partition for state in self.partitions.values()])
        for state in self.partitions.values():
            self._consumer.seek(state.topic_partition, state.fetch_offset)

    def fetch(self) -> bool:
        """Poll once, and return whether any record came."""
        polled = self._resume_low_partitions()
        if self._backoff_seconds > POLL_TIMEOUT_MS / 1000:
            sleep(self._backoff_seconds)
        sizes = self._poll(POLL_TIMEOUT_MS, self._max_records)
        is_short = len(sizes) < self._max_records
        if sizes and is_short:
            # A short poll may have met an error, which kafka-python keeps for the next. If the
            # partition were paused by then, it would drop the error and later spin for ever.
            self._poll(0, 1)
        for state in polled:
            if state.has_unfetched and is_short:
                # Transaction markers, aborted records and compaction leave gaps in the offsets.
                position = self._consumer.position(state.topic_partition, 0)
                state.fetch_offset = position or state.fetch_offset
            wanted = state.cursor.next_wanted(state.fetch_offset)
            if wanted - state.fetch_offset > MAX_POLL_RECORDS:  # nearer ones may be in this fetch
                self._consumer.seek(state.topic_partition, wanted)
                state.fetch_offset = wanted
            if self._until_end:
                state.fetch_offset = min(state.fetch_offset, state.end_offset)
        self._adapt_polling(sizes)
        return bool(sizes)

    def drain_in_time_order(self) -> Iterator[ConsumerRecord]:
        """Yield buffered records, stopping where an unfetched one might be the next in time."""
        partitions = self.partitions
        if any(state.has_unfetched and not state.buffer for state in partitions.values()):
            return
        heap = [(state.buffer[0].timestamp, n) for n, state in partitions.items() if state.buffer]
        heapq.heapify(heap)
        while heap:
            _, number = heap[0]
            state = partitions[number]
            record = state.buffer.popleft()
            state.offset = record.offset + 1
            yield record
            if state.buffer:
                heapq.heapreplace(heap, (state.buffer[0].timestamp, number))
            elif state.has_unfetched:
                return
            else:
                heapq.heappop(heap)

    def skip_gaps(self) -> Iterator[PartitionState]:
        """Advance each drained partition over offsets that held no record, and yield it."""
        for state in self.partitions.values():
            if not state.buffer and state.offset < state.fetch_offset:
                state.offset = state.fetch_offset
                yield state

    def _resume_low_partitions(self) -> list[PartitionState]:
        """Resume and return those with nearly empty buffers. Pause the rest, to bound memory."""
        low = [
            state
            for state in self.partitions.values()
            if len(state.buffer) <= self._max_records // 16
            and (state.has_unfetched or not self._until_end)
        ]
        resumed = {state.topic_partition for state in low}
        self._consumer.pause(*self._consumer.assignment() - resumed)
        self._consumer.resume(*resumed)
        return low

    def _poll(self, timeout_ms: int, max_records: int) -> list[int]:
        """Poll into the buffers, and return the size in bytes of each record that came."""
        batches = self._consumer.poll(timeout_ms, max_records)
        for topic_partition, records in batches.items():
            state = self.partitions[topic_partition.partition]
            state.fetch_offset = records[-1].offset + 1
            if records[0].offset < state.cursor.offset:
                next_wanted = state.cursor.next_wanted
                records = [each for each in records if next_wanted(each.offset) == each.offset]
            if self._until_end:
                records = [each for each in records if each.offset < state.end_offset]
            state.buffer += records
        return [record.serialized_value_size for batch in batches.values() for record in batch]

    def _adapt_polling(self, sizes: list[int]) -> None:
        """Poll for fewer records if they are large, and back off exponentially while idle."""
        if sizes:
            n_that_fit = 1 + MAX_POLL_BYTES // max(*sizes, 1)
            self._max_records = min(4 * self._max_records, MAX_POLL_RECORDS, n_that_fit)
            self._backoff_seconds = 0.0
        else:
            self._backoff_seconds = min(1.5 * self._backoff_seconds + 0.001, MAX_BACKOFF_SECONDS)
