"""A Kafka topic as a source.

Partitions are assigned by hand and offsets live in the checkpoint, because a sketch cannot give a
partition's share back when a consumer group rebalances.
"""

import logging
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from time import monotonic, sleep
from typing import Any

from kafka.errors import KafkaError, LogTruncationError, OffsetOutOfRangeError, RetriableError

from streamspec.errors import BadRecord, BadSource
from streamspec.runner.decoding import LONGEST_RECORD, json_object
from streamspec.runner.source import Mark, Record, Source
from streamspec_connectors.kafka import positions as places
from streamspec_connectors.kafka.address import Address
from streamspec_connectors.kafka.client import Connector
from streamspec_connectors.kafka.cursors import Cursor, Cursors
from streamspec_connectors.kafka.scout import Layout, Scout
from streamspec_connectors.kafka.selection import Selection

BUSY_SURVEY, IDLE_SURVEY = 1.0, 5.0
"""Seconds between looks at the topic's id, partitions and ends."""
LONGEST_OUTAGE = 120
"""Seconds, for a run with an end. An endless one waits for good."""

log = logging.getLogger("streamspec.kafka")


class _Moved(Exception):
    """The topic is not as it was. Starting again from the positions will say how."""


class KafkaSource(Source):
    is_log = True

    def __init__(
        self,
        address: Address,
        connector: Connector,
        selection: Selection,
        *,
        as_json: bool = True,
        until_end: bool = False,
        group: str | None = None,
        skip_lost: bool = False,
    ) -> None:
        self.name, self.endless, self.connected = str(address), not until_end, False
        self._address, self._connector, self._selection = address, connector, selection
        self._as_json, self._group, self._skip_lost = as_json, group, skip_lost
        self._scout: Scout | None = None
        self._topic_id: str | None = None
        self._cursors = Cursors(None, until_end)
        self._others: list[int] = []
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
                except (_Moved, OffsetOutOfRangeError):
                    sleep(1)
        except KafkaError as error:  # after a codec or checksum error the consumer would hang
            raise BadSource(f"cannot read {self.name}: {error}") from error

    def progress(self) -> float | None:
        if self.endless or not self._backlog:
            return None
        return 1 - sum(self.lag().values()) / self._backlog

    def lag(self) -> dict[str, int]:
        cursors = list(self._cursors.values())
        return {"{}/{}".format(*c.partition): max(c.end - c.offset, 0) for c in cursors}

    def saved(self, positions: Mapping[str, Any]) -> None:
        if self._group and self._scout and self.connected:
            offsets = places.stored_offsets(self._address.topic, self._topic_id, positions)
            self._scout.commit({n: o for n, o in offsets.items() if n in self._selection})

    def close(self) -> None:
        self._open.close()
        if self._scout:
            self._scout.close()

    def _follow(self, scout: Scout, positions: Mapping[str, Any]) -> Iterator[Record | Mark]:
        layout = scout.layout()
        self._check(layout, positions)
        with closing(self._connector.consumer(self._address)) as consumer:
            self._topic_id = layout.topic_id
            cursors = self._cursors = Cursors(consumer, bounded=not self.endless)
            yield from self._take_up(scout, layout, positions)
            self.connected, self._backlog, surveyed = True, sum(self.lag().values()), monotonic()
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
            log.info("leaving partitions %s of %s to others", others, topic)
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
        log.info("reading partitions %s of %s, with %s waiting", new, self.name, waiting)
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
                if not self.endless and monotonic() - since > LONGEST_OUTAGE:
                    raise
                if self.connected:
                    log.warning("cannot read %s, and waiting: %s", self.name, error)
                self.connected = False
            yield Mark()
            sleep(0.5)
        if not self.connected:
            log.warning("%s is back", self.name)
        self.connected = True
        yield from marks

    def _mark(self, cursor: Cursor) -> Mark:
        position = {"offset": cursor.offset, "topic_id": self._topic_id}
        return Mark(places.stream_of(*cursor.partition), position)

    def _record(self, message: Any) -> Record:
        topic, partition, offset = message.topic, message.partition, message.offset
        return Record(
            f"{topic}/{partition}@{offset}",
            *_decoded(message.value, self._as_json),
            places.stream_of(topic, partition),
            {"offset": offset + 1, "topic_id": self._topic_id},
            message.timestamp / 1000 if message.timestamp >= 0 else None,
            message.key,
        )


def _decoded(raw: bytes | None, as_json: bool) -> tuple[Any, str]:
    """The value, and what is wrong with it."""
    if raw is None:
        return "", "a tombstone: it has no value"
    try:
        if len(raw) > LONGEST_RECORD:
            raise BadRecord(f"longer than {LONGEST_RECORD:,} bytes")
        if b"\0" in raw:
            raise BadRecord("binary data, not UTF-8 text")
        text = raw.decode("utf-8").removeprefix("\ufeff")
        return json_object(text) if as_json else text, ""
    except UnicodeDecodeError:
        problem = "not UTF-8 text"
    except BadRecord as error:
        is_prose = str(error).startswith("not JSON") and not raw.lstrip().startswith(b"{")
        problem = str(error) + "; for plain text use --values text" * is_prose
    return raw[:2000].decode(errors="backslashreplace"), problem
