"""A Kafka topic as a source.

Partitions are assigned by hand and offsets live in the checkpoint, because a sketch cannot give a
partition's share back when a consumer group rebalances.
"""

import logging
import math
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from time import monotonic, sleep
from typing import Any

from kafka.errors import (
    CorruptRecordError,
    KafkaError,
    LogTruncationError,
    OffsetOutOfRangeError,
    RetriableError,
)

from streamspec.errors import BadSource
from streamspec.records.decoding import decoded
from streamspec.records.source import Mark, Record, Source
from streamspec_connectors.kafka import positions as places
from streamspec_connectors.kafka.address import Address
from streamspec_connectors.kafka.client import Connector
from streamspec_connectors.kafka.cursors import Cursor, Cursors, fetch_settings
from streamspec_connectors.kafka.scout import Layout, Scout
from streamspec_connectors.kafka.selection import Selection, format_partitions

BUSY_SURVEY, IDLE_SURVEY = 1.0, 5.0
"""Seconds between looks at the topic's id, partitions and ends."""

log = logging.getLogger("streamspec.kafka")


class _Moved(Exception):
    """The topic is not as it was. Starting again from the positions will say how."""


class KafkaSource(Source):
    def __init__(
        self,
        address: Address,
        connector: Connector,
        selection: Selection,
        *,
        as_json: bool = True,
        until_end: bool = False,
        longest_outage: float = math.inf,
        group: str | None = None,
        skip_lost: bool = False,
    ) -> None:
        self.name, self.log, self.endless = str(address), f"kafka:{address.topic}", not until_end
        self.patience = math.inf if skip_lost else self.patience
        self._connected, self._longest_outage = False, longest_outage
        self._address, self._connector, self._selection = address, connector, selection
        self._as_json, self._group, self._skip_lost = as_json, group, skip_lost
        self._scout: Scout | None = None
        self._topic_id: str | None = None
        self._cursors = Cursors(None, until_end)
        self._others: list[int] = []
        self._offline: list[int] = []
        self._backlog = 0
        self._open = ExitStack()

    def read(self, positions: Mapping[str, Any]) -> Iterator[Record | Mark]:
        return self._open.enter_context(closing(self._read(positions)))

    def _read(self, positions: Mapping[str, Any]) -> Generator[Record | Mark, None, None]:
        try:
            self._scout = Scout(self._address, self._connector, self._group)
            while True:
                try:
                    yield from self._follow(self._scout, positions)
                    return
                except LogTruncationError:
                    cause = f"{self.name} lost records that were read, in a change of leader"
                    places.lost(cause, "go on without what took their place", self._skip_lost)
                except CorruptRecordError:
                    yield from self._unreadable()
                except (_Moved, OffsetOutOfRangeError):
                    sleep(1)
        except KafkaError as error:  # after a codec or checksum error the consumer would hang
            raise BadSource(f"cannot read {self.name}: {error}") from error

    def progress(self) -> float | None:
        if self.endless or not self._backlog:
            return None
        return 1 - sum(self.lag().values()) / self._backlog

    def trouble(self) -> str:
        if not self._connected:
            return f"cannot read {self.name}"
        return f"partitions {self._offline} of {self.name} have no leader" if self._offline else ""

    def lag(self) -> dict[str, int]:
        cursors = list(self._cursors.values())
        return {"{}/{}".format(*c.partition): max(c.end - c.offset, 0) for c in cursors}

    def saved(self, positions: Mapping[str, Any]) -> None:
        if self._group and self._scout and self._connected:
            offsets = places.stored_offsets(self._address.topic, self._topic_id, positions)
            self._scout.commit({n: o for n, o in offsets.items() if n in self._selection})

    def close(self) -> None:
        self._open.close()
        if self._scout:
            self._scout.close()

    def _follow(self, scout: Scout, positions: Mapping[str, Any]) -> Iterator[Record | Mark]:
        layout = scout.layout()
        self._check(layout, positions)
        settings = fetch_settings(len(layout.online) or 1)
        with closing(self._connector.consumer(self._address, **settings)) as consumer:
            self._topic_id = layout.topic_id
            cursors = self._cursors = Cursors(consumer, bounded=not self.endless)
            yield from self._take_up(scout, layout, positions)
            self._connected, self._backlog, surveyed = True, sum(self.lag().values()), monotonic()
            while self.endless or any(cursor.offset < cursor.end for cursor in cursors.values()):
                wait = BUSY_SURVEY if cursors.fetch() else IDLE_SURVEY
                # After the fetch, so that no record of a namesake is taken for one of this topic.
                if monotonic() - surveyed > wait:
                    yield from self._survey(scout, positions)
                    surveyed = monotonic()
                yield from map(self._record, cursors.in_time_order())
                yield from map(self._mark, cursors.passed_gaps())
                yield Mark()

    def _check(self, layout: Layout, positions: Mapping[str, Any]) -> None:
        topic, partitions = self._address.topic, layout.online + layout.offline
        stored = places.stored_positions(topic, positions)
        current = places.stored_offsets(topic, layout.topic_id, positions)
        if stored and not current:
            cause = (
                f"{self.name} is not the topic that this model has read: it was deleted and made "
                "anew, or is on another cluster"
            )
            places.lost(cause, "learn it from its start", self._skip_lost)
        if dropped := sorted(n for n in current if n not in self._selection):
            raise BadSource(
                f"the stored model differs: it reads partitions {dropped} of {topic}, which "
                "--partitions leaves out. Partitions can be added, but not taken away"
            )
        if not any(partition in self._selection for partition in partitions):
            raise BadSource(f"--partitions names none of the {len(partitions)} of {self.name}")
        if not self.endless and any(partition in self._selection for partition in layout.offline):
            raise BadSource(f"partitions {layout.offline} of {self.name} have no leader")

    def _take_up(self, scout: Scout, layout: Layout, positions: Mapping[str, Any]) -> list[Mark]:
        """Start on the partitions that have no cursor yet."""
        topic = self._address.topic
        new = [n for n in layout.online if n in self._selection and n not in self._cursors]
        if (others := [n for n in layout.online if n not in self._selection]) != self._others:
            self._others = others
            log.info("leaving partitions %s of %s to others", format_partitions(others), topic)
        if (offline := [n for n in layout.offline if n in self._selection]) != self._offline:
            self._offline = offline
            log.warning("partitions of %s without a leader: %s", topic, offline or "none")
        if not new:
            return []
        firsts, ends = scout.offsets(new, ends=False), scout.offsets(new, ends=True)
        stored = firsts | places.stored_offsets(topic, layout.topic_id, positions)
        starts = {
            n: places.resumption(f"{topic}/{n}", stored[n], firsts[n], ends[n], self._skip_lost)
            for n in new
        }
        self._cursors.add(topic, starts, ends)
        waiting = f"{sum(ends[n] - starts[n] for n in new):,}"
        log.info(
            "reading %s, partitions %s, with %s waiting", self.name, format_partitions(new), waiting
        )
        return [self._mark(self._cursors[n]) for n in new]

    def _survey(self, scout: Scout, positions: Mapping[str, Any]) -> Iterator[Mark]:
        """Look at the topic again, waiting for as long as it cannot be seen."""
        since, marks = monotonic(), list[Mark]()
        while True:
            try:
                layout = scout.layout()
                if not places.is_same_topic(layout.topic_id, self._topic_id):
                    raise _Moved
                if self.endless:
                    online = [n for n in layout.online if n in self._cursors]
                    ends = scout.offsets(online, ends=True)
                    for number, cursor in self._cursors.items():
                        cursor.online, cursor.end = number in ends, ends.get(number, cursor.end)
                    marks = self._take_up(scout, layout, positions)
                break
            except RetriableError as error:
                if monotonic() - since > self._longest_outage:
                    raise
                if self._connected:
                    log.warning("cannot read %s, and waiting: %s", self.name, error)
                self._connected = False
            yield Mark()
            sleep(0.5)
        if not self._connected:
            log.warning("%s is back", self.name)
        self._connected = True
        yield from marks

    def _unreadable(self) -> Iterator[Record]:
        """Find the offset that cannot be unpacked, which kafka-python's error does not name."""
        for cursor in self._cursors.values():
            with closing(self._connector.consumer(self._address)) as probe:
                probe.assign([cursor.partition])
                probe.seek(cursor.partition, cursor.fetched)
                try:
                    probe.poll(5000 if cursor.is_behind else 100, 1)
                    continue
                except CorruptRecordError as error:
                    problem = f"its batch cannot be unpacked: {error}"
            yield from map(self._record, cursor.waiting)
            if not self.endless and cursor.fetched >= cursor.end:
                return
            topic, partition = cursor.partition
            where = _where(topic, partition, cursor.fetched)
            places.lost(f"{where}: {problem}", "set aside the rest of it", self._skip_lost)
            yield Record(where, None, problem, *self._place(topic, partition, cursor.fetched + 1))
            return
        log.warning("a fetch from %s was corrupt, and will be repeated", self.name)
        sleep(1)

    def _place(self, topic: str, partition: int, offset: int) -> tuple[str, Any]:
        """The stream and position that say this offset is the next to read."""
        return places.stream_of(topic, partition), {"offset": offset, "topic_id": self._topic_id}

    def _mark(self, cursor: Cursor) -> Mark:
        topic, partition = cursor.partition
        return Mark(*self._place(topic, partition, cursor.offset))

    def _record(self, message: Any) -> Record:
        topic, partition, offset = message.topic, message.partition, message.offset
        return Record(
            _where(topic, partition, offset),
            *decoded(message.value, message.serialized_value_size, self._as_json),
            *self._place(topic, partition, offset + 1),
            message.timestamp / 1000 if message.timestamp >= 0 else None,
            message.key,
        )


def _where(topic: str, partition: int, offset: int) -> str:
    return f"{topic}/{partition}@{offset}"
