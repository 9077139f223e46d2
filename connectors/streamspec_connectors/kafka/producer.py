"""A producer that takes many messages at once.

kafka-python's `send` takes longer over a message than a model does to learn a vote. This module
fills the same record batches in bulk, through the library's internals, and leaves their delivery,
retries and splitting to the library.
"""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

import numpy as np
from kafka import KafkaProducer, TopicPartition
from kafka.producer.future import FutureRecordMetadata
from kafka.producer.producer_batch import ProducerBatch
from kafka.record.memory_records import MemoryRecordsBuilder
from kafka.record.util import encode_varint

from streamspec.kernels.murmur import hash_keys

MESSAGE_VERSION = 2


class MessageBatch(ProducerBatch):  # type: ignore[misc]
    """Messages for one partition. They share one future, unless the broker has them split."""

    def __init__(self, partition: TopicPartition, max_bytes: int) -> None:
        self.messages: list[tuple[bytes, bytes | None]] = []  # their values and keys
        self._max_bytes = max_bytes
        super().__init__(partition, MemoryRecordsBuilder(MESSAGE_VERSION, 0, max_bytes))
        builder = self.records._builder
        builder._first_timestamp = builder._max_timestamp = int(time.time() * 1000)
        self.futures = [self._new_future(0)]
        """One for the whole batch, or else one for each message."""

    @property
    def _record_futures(self) -> list[FutureRecordMetadata]:
        """The library reads this only to split the batch, and then binds each future to a part."""
        if len(self.futures) < len(self.messages):
            self.futures = list(map(self._new_future, range(len(self.messages))))
        return self.futures

    @_record_futures.setter
    def _record_futures(self, futures: object) -> None:
        pass

    def fill(self, messages: Sequence[tuple[bytes, bytes | None]], start: int) -> int:
        """Add the messages from `start` on while there is room, and return the next position."""
        if self.records.is_full():
            return start
        builder, n = self.records._builder, len(self.messages)
        room, parts = self._max_bytes - builder.size(), []
        for i in range(start, len(messages)):
            value, key = messages[i]
            # No attributes, the batch's own time, the offset, the key, the value, and no headers.
            body = b"\0\0%b%b%b%b\0" % (
                _varint(n),
                _varint(-1) if key is None else _varint(len(key)) + key,
                _varint(len(value)),
                value,
            )
            record = _varint(len(body)) + body
            room -= len(record)
            if room < 0 and n:
                break
            parts.append(record)
            n += 1
        self.messages += messages[start : start + len(parts)]
        builder._buffer += b"".join(parts)
        builder._num_records = self.records._next_offset = n
        builder._last_offset = n - 1
        return start + len(parts)

    def _new_future(self, index: int) -> FutureRecordMetadata:
        return FutureRecordMetadata(self.produce_future, index, None, None, -1, -1, -1)


class BulkProducer(KafkaProducer):  # type: ignore[misc]
    """A producer without compression or idempotence, all of whose messages go to `send_many`."""

    def send_many(
        self, topic: str, values: Sequence[bytes], keys: Sequence[bytes | None]
    ) -> Iterator[MessageBatch]:
        """Queue messages in order, and yield the batches that had to be started for them."""
        accumulator = self._accumulator
        for number, messages in self._group_by_partition(topic, values, keys).items():
            partition, started = TopicPartition(topic, number), []
            with accumulator._tp_lock(partition):
                queue, n_taken = accumulator._batches[partition], 0
                if queue and isinstance(queue[-1], MessageBatch):
                    n_taken = queue[-1].fill(messages, 0)
                while n_taken < len(messages):
                    started.append(batch := MessageBatch(partition, self.config["batch_size"]))
                    n_taken = batch.fill(messages, n_taken)
                    queue.append(batch)
                    accumulator._incomplete.add(batch)
            if started:
                self._sender.wakeup()
            yield from started

    def _group_by_partition(
        self, topic: str, values: Sequence[bytes], keys: Sequence[bytes | None]
    ) -> Mapping[int, list[tuple[bytes, bytes | None]]]:
        """Place keys as every Kafka client does. Messages without one all go to one partition."""
        partitions = sorted(self.partitions_for(topic))
        any_partition = self._partition(topic, None, None, None, None, None)
        given = [key for key in keys if key is not None]
        if not given:
            return {any_partition: list(zip(values, keys, strict=True))}
        data, ends = np.frombuffer(b"".join(given), np.uint8), np.cumsum(list(map(len, given)))
        places = iter(((hash_keys(data, ends) & 0x7FFFFFFF) % len(partitions)).tolist())
        groups = defaultdict(list)
        for message in zip(values, keys, strict=True):
            groups[any_partition if message[1] is None else partitions[next(places)]].append(
                message
            )
        return groups


@lru_cache(1 << 14)
def _varint(number: int) -> bytes:
    encoded = bytearray()
    encode_varint(number, encoded.append)
    return bytes(encoded)
