"""Ask the cluster about a topic, and tell a consumer group how far it has been read."""

import logging
from collections.abc import Collection, Mapping
from time import monotonic
from typing import NamedTuple

from kafka import KafkaAdminClient, OffsetAndMetadata, TopicPartition
from kafka.errors import KafkaError, UnknownTopicOrPartitionError, for_code

from streamspec_connectors.kafka.address import Address
from streamspec_connectors.kafka.client import Connector

TIMEOUT_MS = 5000
RECOMMIT_SECONDS = 60
"""A commit is repeated, since it may have failed, and since brokers forget an idle group."""

log = logging.getLogger("streamspec.kafka")


class Layout(NamedTuple):
    topic_id: str | None  # brokers before 2.8 have none
    online: list[int]
    offline: list[int]


class Scout:
    """It has a consumer of its own, since one that is in a group waits for it at every poll."""

    def __init__(self, address: Address, connector: Connector, group: str | None) -> None:
        self._topic, self._group = address.topic, group
        self._admin = connector.open(KafkaAdminClient, address)
        self._consumer = connector.consumer(address, group_id=group)
        self._committed: Mapping[int, int] = {}
        self._committed_at = 0.0

    def layout(self) -> Layout:
        (topic,) = self._admin.describe_topics([self._topic])
        if topic["error_code"] == UnknownTopicOrPartitionError.errno:
            raise UnknownTopicOrPartitionError("there is no such topic")
        if topic["error_code"]:
            raise for_code(topic["error_code"])(self._topic)
        leaders = {each["partition_index"]: each["leader_id"] for each in topic["partitions"]}
        online = sorted(partition for partition, leader in leaders.items() if leader >= 0)
        return Layout(topic.get("topic_id"), online, sorted(leaders.keys() - set(online)))

    def offsets(self, partitions: Collection[int], ends: bool) -> dict[int, int]:
        """Where each partition starts, or where its committed records end."""
        ask = self._consumer.end_offsets if ends else self._consumer.beginning_offsets
        found = ask([TopicPartition(self._topic, each) for each in partitions], TIMEOUT_MS)
        return {partition.partition: offset for partition, offset in found.items()}

    def commit(self, offsets: Mapping[int, int]) -> None:
        """For lag monitors alone, so a failure stops nothing."""
        is_recent = monotonic() - self._committed_at < RECOMMIT_SECONDS
        if not self._group or (offsets == self._committed and is_recent):
            return
        self._committed, self._committed_at = offsets, monotonic()
        marks = {
            TopicPartition(self._topic, partition): OffsetAndMetadata(offset, "", -1)
            for partition, offset in offsets.items()
        }
        try:
            self._consumer.commit(marks, TIMEOUT_MS)
        except KafkaError as error:
            log.warning("could not commit to the group %s: %s", self._group, error)

    def close(self) -> None:
        self._consumer.close(autocommit=False, timeout_ms=0)
        self._admin.close()
