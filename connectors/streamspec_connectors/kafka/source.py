"""A Kafka topic as a source of records.

Partitions are assigned manually and offsets are stored in the checkpoint, because a sketch cannot
give a partition's share back when a consumer group rebalances.
"""

import logging
import math
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from functools import partial
from time import monotonic, sleep
from typing import Any

from kafka.consumer.fetcher import ConsumerRecord
from kafka.errors import (
    CorruptRecordError,
    KafkaError,
    LogTruncationError,
    OffsetOutOfRangeError,
    RetriableError,
)
from typing_extensions import override

from streamspec.errors import BadSource
from streamspec.records.source import Mark, Record, Source
from streamspec_connectors.kafka.address import Address
from streamspec_connectors.kafka.admin import TopicAdmin, TopicMetadata
from streamspec_connectors.kafka.client import Connector
from streamspec_connectors.kafka.fetcher import Fetcher, PartitionState, fetch_settings
from streamspec_connectors.kafka.messages import DecoderUnavailable, MessageDecoder
from streamspec_connectors.kafka.offsets import (
    PartitionPosition,
    clamp_offset,
    is_same_topic,
    report_loss,
    stored_offsets,
    stored_positions,
    stream_name,
)
from streamspec_connectors.kafka.outage import OutageWaiter
from streamspec_connectors.kafka.selection import PartitionSelection, format_partitions

BUSY_METADATA_SECONDS, IDLE_METADATA_SECONDS = 1.0, 5.0
"""How often the topic's id, partitions and end offsets are checked, with and without records."""

log = logging.getLogger("streamspec.kafka")


class _TopicRecreated(Exception):
    """The topic's id has changed while it was being read."""


class KafkaSource(Source):
    """The selected partitions of a topic, merged in the order of their timestamps.

    Parameters
    ----------
    address, connector, selection
        The topic, the means to connect to it, and the partitions to read.
    decoder
        What turns a message into a record's value.
    until_end
        Whether to stop at the end offsets that the partitions have when reading starts.
    max_outage_seconds
        How long an unreachable cluster or an unavailable decoder is waited for.
    group
        A consumer group to which checkpointed offsets are committed, for lag monitors.
    skip_lost
        Whether to warn and go on, rather than stop, when records are lost or unreadable.
    share
        (i, n), to read only the ith of n shares of the selection. It may be set until `read`.
    """

    def __init__(
        self,
        address: Address,
        connector: Connector,
        selection: PartitionSelection,
        decoder: MessageDecoder,
        *,
        start: str | None = None,
        replay: bool = False,
        until_end: bool = False,
        max_outage_seconds: float = math.inf,
        group: str | None = None,
        skip_lost: bool = False,
        share: tuple[int, int] = (0, 1),
    ) -> None:
        self.name = str(address)
        self.log = f"kafka:{address.topic}"
        self.endless = not until_end
        self.share = share
        if skip_lost:
            self.max_unusable_records = math.inf
        self._address, self._connector, self._selection = address, connector, selection
        self._decoder, self._group, self._skip_lost = decoder, group, skip_lost
        self._start, self._replay = start, replay
        self._waiter = OutageWaiter(self.name, max_outage_seconds)

        self._admin: TopicAdmin | None = None
        self._is_connected = False
        self._topic_id: str | None = None
        self._assigned: dict[int, PartitionState] = {}  # those of the current fetcher
        self._unselected: list[int] = []
        self._offline: list[int] = []
        self._initial_lag = 0
        self._generators = ExitStack()

    @override
    def read(self, positions: Mapping[str, Any]) -> Iterator[Record | Mark]:
        return self._generators.enter_context(closing(self._read_with_restarts(positions)))

    @override
    def progress(self) -> float | None:
        if self.endless or not self._initial_lag:
            return None
        return 1 - sum(self.lag().values()) / self._initial_lag

    @override
    def trouble(self) -> str:
        if not self._is_connected:
            return f"cannot read {self.name}"
        if self._waiter.trouble:
            return self._waiter.trouble
        return f"partitions {self._offline} of {self.name} have no leader" if self._offline else ""

    @override
    def lag(self) -> dict[str, int]:
        assigned = self._assigned.copy()  # another thread may be adding a partition
        return {f"{self._address.topic}/{n}": state.lag for n, state in assigned.items()}

    @override
    def saved(self, positions: Mapping[str, Any]) -> None:
        if self._group and self._admin and self._is_connected and not self._waiter.trouble:
            offsets = stored_offsets(self._address.topic, self._topic_id, positions)
            self._admin.commit({n: offsets[n] for n in offsets if n in self._own})

    @override
    def close(self) -> None:
        self._generators.close()
        if self._admin:
            self._admin.close()

    @property
    def _own(self) -> PartitionSelection:
        """The partitions that this source reads."""
        return self._selection.share(*self.share)

    def _read_with_restarts(
        self, positions: Mapping[str, Any]
    ) -> Generator[Record | Mark, None, None]:
        """Consume the topic, with a new consumer after each error that can be recovered from."""
        try:
            self._admin = TopicAdmin(self._address, self._connector, self._group)
            while True:
                try:
                    yield from self._consume(self._admin, positions)
                    return
                except LogTruncationError:
                    cause = f"{self.name} lost records that were read, in a change of leader"
                    report_loss(cause, "go on without what took their place", self._skip_lost)
                except CorruptRecordError:
                    yield from self._skip_corrupt_record()
                except (_TopicRecreated, OffsetOutOfRangeError):
                    sleep(1)  # the restart checks the positions, and reports what was lost
        except KafkaError as error:  # after a codec or checksum error the consumer would hang
            raise BadSource(f"cannot read {self.name}: {error}") from error

    def _consume(self, admin: TopicAdmin, positions: Mapping[str, Any]) -> Iterator[Record | Mark]:
        metadata = admin.describe()
        self._check_topic(metadata, positions)
        settings = fetch_settings(len(metadata.online) or 1)
        with closing(self._connector.open_consumer(self._address, **settings)) as consumer:
            fetcher = Fetcher(consumer, until_end=not self.endless)
            self._topic_id, self._assigned = metadata.topic_id, fetcher.partitions
            yield from self._assign_new_partitions(admin, fetcher, metadata, positions)
            self._is_connected = True
            self._initial_lag = sum(self.lag().values())
            metadata_time = monotonic()
            while self.endless or any(state.lag for state in self._assigned.values()):
                has_records = fetcher.fetch()
                max_age = BUSY_METADATA_SECONDS if has_records else IDLE_METADATA_SECONDS
                # Checking after the fetch keeps out the records of a recreated topic.
                if monotonic() - metadata_time > max_age:
                    yield from self._refresh_metadata(admin, fetcher, positions)
                    metadata_time = monotonic()
                yield from self._decode(fetcher.drain_in_time_order())
                yield from map(self._make_mark, fetcher.skip_gaps())
                yield Mark()  # a heartbeat, so that the caller can act while the topic is idle

    def _check_topic(self, metadata: TopicMetadata, positions: Mapping[str, Any]) -> None:
        """Check that the topic, the selection and the stored positions fit together."""
        topic, partitions = self._address.topic, metadata.online + metadata.offline
        offsets = stored_offsets(topic, metadata.topic_id, positions)
        if stored_positions(topic, positions) and not offsets:
            cause = (
                f"{self.name} is not the topic that this model has read: it was deleted and made "
                "anew, or is on another cluster"
            )
            report_loss(cause, "learn it from its start", self._skip_lost)
        if dropped := sorted(n for n in offsets if n not in self._selection):
            raise BadSource(
                f"the stored model differs: it reads partitions {dropped} of {topic}, which "
                "--partitions leaves out. Partitions can be added, but not taken away"
            )
        if not any(n in self._selection for n in partitions):
            raise BadSource(f"--partitions names none of the {len(partitions)} of {self.name}")
        if not self.endless and any(n in self._own for n in metadata.offline):
            raise BadSource(f"partitions {metadata.offline} of {self.name} have no leader")

    def _assign_new_partitions(
        self,
        admin: TopicAdmin,
        fetcher: Fetcher,
        metadata: TopicMetadata,
        positions: Mapping[str, Any],
    ) -> list[Mark]:
        """Start to fetch the selected partitions that are not assigned, and mark their offsets."""
        self._note_unread_partitions(metadata)
        topic = self._address.topic
        new = [n for n in metadata.online if n in self._own and n not in fetcher.partitions]
        if not new:
            return []
        beginnings, ends = admin.beginning_offsets(new), admin.end_offsets(new)
        offsets = beginnings | stored_offsets(topic, metadata.topic_id, positions)
        starts = {
            n: clamp_offset(f"{topic}/{n}", offsets[n], beginnings[n], ends[n], self._skip_lost)
            for n in new
        }
        fetcher.assign(topic, starts, ends)
        lag = f"{sum(ends[n] - starts[n] for n in new):,}"
        listed = format_partitions(new)
        log.info("reading %s, partitions %s, with %s waiting", self.name, listed, lag)
        return [self._make_mark(fetcher.partitions[n]) for n in new]

    def _note_unread_partitions(self, metadata: TopicMetadata) -> None:
        """Record which partitions are unselected or have no leader, and log any change."""
        topic = self._address.topic
        unselected = [n for n in metadata.online if n not in self._selection]
        if unselected != self._unselected and self.share[0] == 0:  # one share speaks for all
            self._unselected = unselected
            log.info("leaving partitions %s of %s to others", format_partitions(unselected), topic)
        offline = [n for n in metadata.offline if n in self._own]
        if offline != self._offline:
            self._offline = offline
            log.warning("partitions of %s without a leader: %s", topic, offline or "none")

    def _refresh_metadata(
        self, admin: TopicAdmin, fetcher: Fetcher, positions: Mapping[str, Any]
    ) -> Iterator[Mark]:
        """Bring the partitions up to date, waiting out an outage with a heartbeat."""
        update = partial(self._update_partitions, admin, fetcher, positions)
        marks = yield from self._waiter.retry(update, RetriableError)
        yield from marks

    def _update_partitions(
        self, admin: TopicAdmin, fetcher: Fetcher, positions: Mapping[str, Any]
    ) -> list[Mark]:
        metadata = admin.describe()
        if not is_same_topic(metadata.topic_id, self._topic_id):
            raise _TopicRecreated
        if not self.endless:  # it keeps the partitions and end offsets that it started with
            return []
        ends = admin.end_offsets([n for n in metadata.online if n in fetcher.partitions])
        for number, state in fetcher.partitions.items():
            state.has_leader = number in ends
            state.end_offset = ends.get(number, state.end_offset)
        return self._assign_new_partitions(admin, fetcher, metadata, positions)

    def _skip_corrupt_record(self) -> Iterator[Record | Mark]:
        """Find the offset that cannot be unpacked, which kafka-python's error does not name.

        The good records before it are yielded, and then a rejected record that moves past it.
        """
        for state in self._assigned.values():
            problem = self._probe_for_corruption(state)
            if not problem:
                continue
            yield from self._decode(state.buffer)
            if self.endless or state.fetch_offset < state.end_offset:
                topic, partition = state.topic_partition
                where = _format_location(topic, partition, state.fetch_offset)
                report_loss(f"{where}: {problem}", "set aside the rest of it", self._skip_lost)
                stream, position = self._make_position(topic, partition, state.fetch_offset + 1)
                yield Record(where, None, problem, stream, position)
            return
        log.warning("a fetch from %s was corrupt, and will be repeated", self.name)
        sleep(1)

    def _probe_for_corruption(self, state: PartitionState) -> str:
        """Fetch a partition's next record with a new consumer, and return any problem with it."""
        with closing(self._connector.open_consumer(self._address)) as consumer:
            consumer.assign([state.topic_partition])
            consumer.seek(state.topic_partition, state.fetch_offset)
            timeout_ms = 5000 if state.has_unfetched else 100
            try:
                consumer.poll(timeout_ms, 1)
            except CorruptRecordError as error:
                return f"its batch cannot be unpacked: {error}"
        return ""

    def _make_position(
        self, topic: str, partition: int, next_offset: int
    ) -> tuple[str, PartitionPosition]:
        """Return a partition's stream, and its position with this offset to be read next."""
        return stream_name(topic, partition), {"offset": next_offset, "topic_id": self._topic_id}

    def _make_mark(self, state: PartitionState) -> Mark:
        topic, partition = state.topic_partition
        return Mark(*self._make_position(topic, partition, state.offset))

    def _decode(self, messages: Iterable[ConsumerRecord]) -> Iterator[Record | Mark]:
        """Yield each message as a record. While the decoder is unavailable, yield heartbeats."""
        for message in messages:
            try:
                record = self._make_record(message)
            except DecoderUnavailable:
                attempt = partial(self._make_record, message)
                record = yield from self._waiter.retry(attempt, DecoderUnavailable, "decode")
            yield record

    def _make_record(self, message: ConsumerRecord) -> Record:
        topic, partition, offset = message.topic, message.partition, message.offset
        where = _format_location(topic, partition, offset)
        value, problem = self._decoder.decode(message)
        stream, position = self._make_position(topic, partition, offset + 1)
        time = message.timestamp / 1000 if message.timestamp >= 0 else None
        return Record(where, value, problem, stream, position, time, message.key)


def _format_location(topic: str, partition: int, offset: int) -> str:
    return f"{topic}/{partition}@{offset}"
