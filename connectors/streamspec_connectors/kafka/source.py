"""A Kafka topic as a source of records.

Partitions are assigned manually and offsets are stored in the checkpoint, because a sketch cannot
give a partition's share back when a consumer group rebalances.
"""

import logging
import math
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from functools import partial
from time import monotonic, sleep
from typing import Any

from kafka import KafkaConsumer
from kafka.consumer.fetcher import ConsumerRecord
from kafka.errors import (
    CorruptRecordError,
    KafkaConnectionError,
    KafkaError,
    LeaderNotAvailableError,
    LogTruncationError,
    OffsetOutOfRangeError,
    RetriableError,
)
from typing_extensions import override

from streamspec.errors import BadSource, Unreachable
from streamspec.records.source import Mark, Record, Source
from streamspec_connectors.kafka.address import Address
from streamspec_connectors.kafka.admin import Leader, TopicAdmin, TopicMetadata
from streamspec_connectors.kafka.client import Connector
from streamspec_connectors.kafka.cursor import Cursor
from streamspec_connectors.kafka.fetcher import Fetcher, PartitionState, fetch_settings, probe
from streamspec_connectors.kafka.messages import DecoderUnavailable, MessageDecoder
from streamspec_connectors.kafka.offsets import (
    NO_EPOCH,
    PartitionPosition,
    is_same_topic,
    report_loss,
    stored_positions,
)
from streamspec_connectors.kafka.outage import OutageWaiter
from streamspec_connectors.kafka.rejections import CORRUPT, update_rejections
from streamspec_connectors.kafka.selection import PartitionSelection, format_partitions
from streamspec_connectors.kafka.start import find_start_positions

BUSY_METADATA_SECONDS, IDLE_METADATA_SECONDS = 1.0, 5.0
"""How often the topic's id, partitions and end offsets are checked, with and without records."""

log = logging.getLogger("streamspec.kafka")


class _Restart(Exception):
    """The topic's id or a leader has changed, so the positions must be checked again."""


class KafkaSource(Source):
    """The selected partitions of a topic, merged in the order of their timestamps.

    Parameters
    ----------
    address, connector, selection
        The topic, the means to connect to it, and the partitions to read.
    decoder
        What turns a message into a record's value.
    start
        Where a model begins that has no position in the topic: "oldest", "end", a time or an age.
    replay
        Whether to read again, before the new records, those that were set aside.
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
        self._stored: dict[int, PartitionPosition] = {}  # as they were when reading started
        self._cursors: dict[int, Cursor] = {}
        self._ends: dict[int, int] = {}  # which outlast a restart, if it stops at them
        self._assigned: dict[int, PartitionState] = {}  # those of the current fetcher
        self._unselected: list[int] = []
        self._offline: list[int] = []
        self._initial_lag = 0
        self._generators = ExitStack()

    @override
    def read(self, positions: Mapping[str, Any]) -> Iterator[Record | Mark]:
        return self._generators.enter_context(closing(self._read_with_restarts(positions)))

    @override
    def find_start(self, positions: Mapping[str, Any]) -> Mapping[str, Any]:
        topic = self._address.topic
        if self._start is None or self._start == "oldest":
            return {}
        if stored_positions(topic, positions):
            log.warning("ignoring --start, since the state has its own offsets in %s", topic)
            return {}
        try:
            with closing(TopicAdmin(self._address, self._connector, group=None)) as admin:
                return find_start_positions(admin, self._selection, self._start)
        except KafkaError as error:
            raise BadSource(f"cannot read {self.name}: {error}") from error

    @override
    def update_position(self, stored: Any, position: Any, rejected: Record | None = None) -> Any:
        return update_rejections(stored, position, rejected)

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
        return {state.cursor.name: state.lag for state in assigned.values()}

    @override
    def saved(self, positions: Mapping[str, Any]) -> None:
        if self._is_connected and not self._waiter.trouble:
            self.commit(positions)

    @override
    def commit(self, positions: Mapping[str, Any]) -> None:
        if not self._group:
            return
        saved = stored_positions(self._address.topic, positions, self._topic_id)
        with suppress(Unreachable):  # the workers report that, and the commit is repeated
            self._admin = self._admin or TopicAdmin(self._address, self._connector, self._group)
            self._admin.commit({n: saved[n]["offset"] for n in saved if n in self._own})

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
            metadata = self._admin.describe()
            self._check_topic(metadata, positions)
            consumer = self._open_consumer(self._address, metadata)
            while True:
                try:
                    with closing(consumer):
                        yield from self._consume(self._admin, consumer)
                    return
                except CorruptRecordError:
                    yield from self._skip_corrupt_record(self._admin)
                except (LogTruncationError, OffsetOutOfRangeError):
                    sleep(1)  # the restart checks the positions, and reports what was lost
                except _Restart:
                    pass
                reconnect = partial(self._reconnect, self._admin)
                consumer = yield from self._waiter.retry(reconnect, RetriableError)
        except KafkaError as error:  # after a codec or checksum error the consumer would hang
            raise BadSource(f"cannot read {self.name}: {error}") from error

    def _open_consumer(self, address: Address, metadata: TopicMetadata) -> KafkaConsumer:
        return self._connector.open_consumer(address, **fetch_settings(len(metadata.online) or 1))

    def _reconnect(self, admin: TopicAdmin) -> KafkaConsumer:
        """Open a new consumer, since the last may still hold records from an old leader."""
        metadata = admin.describe()
        if not is_same_topic(metadata.topic_id, self._topic_id):
            self._report_new_topic()
            self._topic_id, self._stored, self._cursors, self._ends = metadata.topic_id, {}, {}, {}
        try:
            return self._open_consumer(admin.locate(), metadata)
        except BadSource as error:
            raise KafkaConnectionError(error) from error

    def _consume(self, admin: TopicAdmin, consumer: KafkaConsumer) -> Iterator[Record | Mark]:
        fetcher = Fetcher(consumer, until_end=not self.endless)
        yield from self._refresh_metadata(admin, fetcher)
        self._assigned, self._is_connected = fetcher.partitions, True
        self._initial_lag = self._initial_lag or sum(self.lag().values())
        metadata_time = monotonic()
        while self.endless or any(state.has_unread for state in self._assigned.values()):
            has_records = fetcher.fetch()
            max_age = BUSY_METADATA_SECONDS if has_records else IDLE_METADATA_SECONDS
            # Checking after the fetch keeps out the records of a recreated topic.
            if monotonic() - metadata_time > max_age:
                yield from self._refresh_metadata(admin, fetcher)
                metadata_time = monotonic()
            yield from self._decode(fetcher.drain_in_time_order())
            for state in fetcher.skip_gaps():
                state.cursor.skip_to(state.offset)
                yield Mark(state.cursor.stream, state.cursor.position())
            yield Mark()  # a heartbeat, so that the caller can act while the topic is idle

    def _check_topic(self, metadata: TopicMetadata, positions: Mapping[str, Any]) -> None:
        """Check that the topic, the selection and the stored positions fit together."""
        topic, self._topic_id = self._address.topic, metadata.topic_id
        self._stored = stored_positions(topic, positions, self._topic_id)
        if stored_positions(topic, positions) and not self._stored:
            self._report_new_topic()
        if dropped := sorted(n for n in self._stored if n not in self._selection):
            raise BadSource(
                f"the stored model differs: it reads partitions {dropped} of {topic}, which "
                "--partitions leaves out. Partitions can be added, but not taken away"
            )
        if not any(n in self._selection for n in metadata.leaders):
            raise BadSource(
                f"--partitions names none of the {len(metadata.leaders)} of {self.name}"
            )
        if not self.endless and any(n in self._own for n in metadata.offline):
            raise BadSource(f"partitions {metadata.offline} of {self.name} have no leader")

    def _report_new_topic(self) -> None:
        cause = (
            f"{self.name} is not the topic that this model has read: it was deleted and made "
            "anew, or is on another cluster"
        )
        report_loss(cause, "learn it from its start", self._skip_lost)

    def _assign_new_partitions(
        self, admin: TopicAdmin, fetcher: Fetcher, metadata: TopicMetadata
    ) -> list[Mark]:
        """Start to fetch the selected partitions that are not assigned, and mark their offsets."""
        self._note_unread_partitions(metadata)
        new = [n for n in metadata.online if n in self._own and n not in fetcher.partitions]
        if not new:
            return []
        beginnings, ends = admin.beginning_offsets(new), admin.end_offsets(new)
        cursors = {n: self._cursors.get(n) or self._new_cursor(n, beginnings[n]) for n in new}
        self._cursors |= cursors
        for n, cursor in cursors.items():
            broker, epoch = metadata.leaders[n]
            # This metadata may be older than the record that showed a new leader.
            cursor.leader_epoch = max(cursor.leader_epoch, epoch)
            epoch_end = None
            if NO_EPOCH not in (epoch, cursor.epoch) and cursor.epoch != cursor.leader_epoch:
                epoch_end = admin.epoch_end(n, cursor.epoch, Leader(broker, cursor.leader_epoch))
            cursor.reconcile(beginnings[n], ends[n], epoch_end, self._skip_lost)
            if not self.endless:
                ends[n] = self._ends[n] = min(ends[n], self._ends.get(n, ends[n]))
        fetcher.assign(self._address.topic, cursors, ends)
        waiting = f"{sum(fetcher.partitions[n].lag for n in new):,} waiting"
        if self._replay:
            waiting += (
                f", {sum(c.count_unreplayed() for c in cursors.values()):,} of them to replay"
            )
        log.info("reading %s, partitions %s, with %s", self.name, format_partitions(new), waiting)
        return [Mark(cursor.stream, cursor.position()) for cursor in cursors.values()]

    def _new_cursor(self, partition: int, beginning: int) -> Cursor:
        position = self._stored.get(partition) or {"offset": beginning, "topic_id": None}
        position = position | {"topic_id": self._topic_id}
        return Cursor(self._address.topic, partition, position, self._replay)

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

    def _refresh_metadata(self, admin: TopicAdmin, fetcher: Fetcher) -> Iterator[Mark]:
        """Bring the partitions up to date, waiting out an outage with a heartbeat."""
        update = partial(self._update_partitions, admin, fetcher)
        marks = yield from self._waiter.retry(update, RetriableError)
        yield from marks

    def _update_partitions(self, admin: TopicAdmin, fetcher: Fetcher) -> list[Mark]:
        metadata = admin.describe()
        if not is_same_topic(metadata.topic_id, self._topic_id):
            raise _Restart
        assigned = {n: fetcher.partitions[n] for n in metadata.online if n in fetcher.partitions}
        if any(metadata.leaders[n].epoch > assigned[n].cursor.leader_epoch for n in assigned):
            raise _Restart
        if self.endless:
            ends = admin.end_offsets(assigned)
            for number, state in fetcher.partitions.items():
                state.has_leader = number in ends
                state.end_offset = ends.get(number, state.end_offset)
        elif offline := [n for n in metadata.offline if n in self._own]:
            raise LeaderNotAvailableError(f"partitions {offline} have no leader")
        elif fetcher.partitions:  # it keeps the partitions and end offsets that it started with
            return []
        return self._assign_new_partitions(admin, fetcher, metadata)

    def _skip_corrupt_record(self, admin: TopicAdmin) -> Iterator[Record | Mark]:
        """Find the offset that cannot be unpacked, which kafka-python's error does not name.

        The good records before it are yielded, and then a rejected record that moves past it.
        """
        for state in self._assigned.values():
            with closing(self._connector.open_consumer(admin.locate())) as consumer:
                error = probe(consumer, state)
            if not error:
                continue
            with suppress(_Restart):  # and the error will come again after the restart
                yield from self._decode(state.buffer)
                cursor, offset = state.cursor, state.fetch_offset
                where, problem = f"{cursor.name}@{offset}", f"{CORRUPT}: {error}"
                if offset < cursor.offset:  # a replay has come upon one that was skipped before
                    cursor.skip_to(offset + 1)
                elif self.endless or offset < state.end_offset:
                    report_loss(f"{where}: {problem}", "set aside the rest of it", self._skip_lost)
                    cursor.advance(offset, NO_EPOCH)
                    yield Record(where, None, problem, cursor.stream, cursor.position())
            return
        log.warning("a fetch from %s was corrupt, and will be repeated", self.name)
        sleep(1)

    def _decode(self, messages: Iterable[ConsumerRecord]) -> Iterator[Record | Mark]:
        """Yield each message as a record. While the decoder is unavailable, yield heartbeats."""
        for message in messages:
            cursor, offset = self._cursors[message.partition], message.offset
            epoch = message.leader_epoch
            if epoch != cursor.epoch and cursor.has_new_leader(offset, epoch, self._skip_lost):
                raise _Restart
            try:
                value, problem = self._decoder.decode(message)
            except DecoderUnavailable:
                attempt = partial(self._decoder.decode, message)
                value, problem = yield from self._waiter.retry(
                    attempt, DecoderUnavailable, "decode"
                )
            is_replayed = cursor.advance(offset, epoch)
            time = message.timestamp / 1000 if message.timestamp >= 0 else None
            where, position = f"{cursor.name}@{offset}", cursor.position()
            yield Record(
                where,
                value,
                problem,
                cursor.stream,
                position,
                time,
                message.key,
                is_replayed=is_replayed,
            )
