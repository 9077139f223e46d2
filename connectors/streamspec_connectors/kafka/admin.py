"""Query a topic's metadata and offsets, and commit offsets for a consumer group."""

import logging
from collections.abc import Callable, Collection, Mapping
from time import monotonic
from typing import NamedTuple

from kafka import KafkaAdminClient, OffsetAndMetadata, TopicPartition
from kafka.errors import KafkaError, UnknownTopicOrPartitionError, for_code

from streamspec_connectors.kafka.address import Address
from streamspec_connectors.kafka.client import Connector

REQUEST_TIMEOUT_MS = 5000
RECOMMIT_SECONDS = 60
"""A commit is repeated, since it may have failed, and since brokers forget an idle group."""

log = logging.getLogger("streamspec.kafka")


class TopicMetadata(NamedTuple):
    """A topic's id, and the numbers of its partitions with and without a leader."""

    topic_id: str | None
    online: list[int]
    offline: list[int]


class TopicAdmin:
    """Makes every request about a topic other than fetching its records.

    It has a consumer of its own, since a consumer that is in a group waits for the group's
    coordinator at every poll.
    """

    def __init__(self, address: Address, connector: Connector, group: str | None) -> None:
        self._topic, self._group = address.topic, group
        self._admin_client = connector.open(KafkaAdminClient, address)
        self._consumer = connector.open_consumer(address, group_id=group)
        self._committed: Mapping[int, int] = {}
        self._committed_at = 0.0

    def describe(self) -> TopicMetadata:
        """Fetch the topic's metadata from the cluster."""
        (topic,) = self._admin_client.describe_topics([self._topic])
        if topic["error_code"] == UnknownTopicOrPartitionError.errno:
            raise UnknownTopicOrPartitionError("there is no such topic")
        if topic["error_code"]:
            raise for_code(topic["error_code"])(self._topic)
        leaders = {each["partition_index"]: each["leader_id"] for each in topic["partitions"]}
        online = sorted(partition for partition, leader in leaders.items() if leader >= 0)
        return TopicMetadata(topic.get("topic_id"), online, sorted(leaders.keys() - set(online)))

    def beginning_offsets(self, partitions: Collection[int]) -> dict[int, int]:
        """Return the oldest offset that each partition still has."""
        return self._list_offsets(self._consumer.beginning_offsets, partitions)

    def end_offsets(self, partitions: Collection[int]) -> dict[int, int]:
        """Return each partition's last stable offset, where its committed records end."""
        return self._list_offsets(self._consumer.end_offsets, partitions)

    def commit(self, offsets: Mapping[int, int]) -> None:
        """Commit offsets for the group. Only lag monitors read them, so a failure just warns."""
        is_recent = monotonic() - self._committed_at < RECOMMIT_SECONDS
        if not self._group or not offsets or (offsets == self._committed and is_recent):
            return
        self._committed, self._committed_at = offsets, monotonic()
        request = {
            TopicPartition(self._topic, partition): OffsetAndMetadata(offset, "", -1)
            for partition, offset in offsets.items()
        }
        try:
            self._consumer.commit(request, REQUEST_TIMEOUT_MS)
        except KafkaError as error:
            log.warning("could not commit to the group %s: %s", self._group, error)

    def close(self) -> None:
        """Close the clients."""
        self._consumer.close(autocommit=False, timeout_ms=0)
        self._admin_client.close()

    def _list_offsets(
        self,
        request: Callable[[list[TopicPartition], int], Mapping[TopicPartition, int]],
        partitions: Collection[int],
    ) -> dict[int, int]:
        offsets = request([TopicPartition(self._topic, n) for n in partitions], REQUEST_TIMEOUT_MS)
        return {each.partition: offset for each, offset in offsets.items()}
