"""Query a topic's metadata and offsets, and commit offsets for a consumer group."""

import logging
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple

from kafka import KafkaAdminClient, OffsetAndMetadata, TopicPartition
from kafka.errors import (
    KafkaConnectionError,
    KafkaError,
    LeaderNotAvailableError,
    UnknownTopicOrPartitionError,
    for_code,
)
from kafka.protocol.consumer import OffsetForLeaderEpochRequest

from streamspec_connectors.kafka.address import Address
from streamspec_connectors.kafka.client import Connector
from streamspec_connectors.kafka.offsets import NO_EPOCH

REQUEST_TIMEOUT_MS = 5000
MAX_BROKERS_TRIED = 3
RECOMMIT_SECONDS = 60
"""A commit is repeated, since it may have failed, and since brokers forget an idle group."""

log = logging.getLogger("streamspec.kafka")


class Leader(NamedTuple):
    """The broker that leads a partition. Each election raises the epoch."""

    broker: int
    epoch: int


class TopicMetadata(NamedTuple):
    """A topic's id, and the numbers of its partitions with and without a leader."""

    topic_id: str | None
    online: list[int]
    offline: list[int]
    leaders: dict[int, Leader]


class TopicAdmin:
    """Makes every request about a topic other than fetching its records.

    It has a consumer of its own, since a consumer that is in a group waits for the group's
    coordinator at every poll.
    """

    def __init__(self, address: Address, connector: Connector, group: str | None) -> None:
        self.topic, self._group = address.topic, group
        self._admin_client = connector.open(KafkaAdminClient, address)
        self._consumer = connector.open_consumer(address, group_id=group)
        self._committed: Mapping[int, int] = {}
        self._committed_at = 0.0

    def describe(self) -> TopicMetadata:
        """Fetch the topic's metadata from the cluster."""
        (topic,) = _ask_any_broker(lambda: self._admin_client.describe_topics([self.topic]))
        if topic["error_code"] == UnknownTopicOrPartitionError.errno:
            raise UnknownTopicOrPartitionError("there is no such topic")
        if topic["error_code"]:
            raise for_code(topic["error_code"])(self.topic)
        leaders = {
            each["partition_index"]: Leader(each["leader_id"], each.get("leader_epoch", NO_EPOCH))
            for each in topic["partitions"]
        }
        online = sorted(partition for partition, leader in leaders.items() if leader.broker >= 0)
        offline = sorted(leaders.keys() - set(online))
        return TopicMetadata(topic.get("topic_id"), online, offline, leaders)

    def locate(self) -> Address:
        """Return the topic's address with the brokers that are up, which the user's may not be."""
        servers = [
            ("[{host}]:{port}" if ":" in broker["host"] else "{host}:{port}").format(**broker)
            for broker in _ask_any_broker(self._admin_client.describe_cluster)["brokers"]
        ]
        return Address(",".join(servers), self.topic)

    def beginning_offsets(self, partitions: Collection[int]) -> dict[int, int]:
        """Return the oldest offset that each partition still has."""
        return self._list_offsets(self._consumer.beginning_offsets, partitions)

    def end_offsets(self, partitions: Collection[int]) -> dict[int, int]:
        """Return each partition's last stable offset, where its committed records end."""
        return self._list_offsets(self._consumer.end_offsets, partitions)

    def offsets_at(self, partitions: Collection[int], time: float) -> dict[int, int]:
        """Return the first offset that is dated at or after a Unix time, where there is one."""
        milliseconds = max(round(1000 * time), 0)  # a negative one has another meaning
        found: dict[TopicPartition, Any] = {}
        for n in partitions:  # among others, one whose leader is unknown would seem to have none
            request = {TopicPartition(self.topic, n): milliseconds}
            found |= self._consumer.offsets_for_times(request, REQUEST_TIMEOUT_MS)
        return {each.partition: first.offset for each, first in found.items() if first}

    def epoch_end(self, partition: int, epoch: int, leader: Leader) -> int:
        """Return the offset at which an epoch ends in a leader's log, or -1 if it is unknown there.

        kafka-python makes this request too (KIP-320), but it forgets a position's epoch at `seek`
        and after each empty fetch, and has no public method for it.
        """
        topic_type = OffsetForLeaderEpochRequest.OffsetForLeaderTopic
        query = topic_type.OffsetForLeaderPartition(
            partition=partition, current_leader_epoch=leader.epoch, leader_epoch=epoch
        )
        request = OffsetForLeaderEpochRequest(replica_id=-1, topics=[(self.topic, [query])])
        manager = self._consumer._manager

        async def send() -> Any:
            return await manager.wait_for(manager.send(request, leader.broker), REQUEST_TIMEOUT_MS)

        (answer,) = manager.run(send).topics[0].partitions
        if answer.error_code:
            raise for_code(answer.error_code)(f"{self.topic}/{partition}")
        return int(answer.end_offset)

    def commit(self, offsets: Mapping[int, int]) -> None:
        """Commit offsets for the group. Only lag monitors read them, so a failure just warns."""
        is_recent = monotonic() - self._committed_at < RECOMMIT_SECONDS
        if not self._group or not offsets or (offsets == self._committed and is_recent):
            return
        self._committed, self._committed_at = offsets, monotonic()
        request = {
            TopicPartition(self.topic, partition): OffsetAndMetadata(offset, "", -1)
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
        wanted = [TopicPartition(self.topic, n) for n in partitions]
        try:
            offsets = request(wanted, REQUEST_TIMEOUT_MS)
        except KeyError as partition:  # the client knows no leader for it, and has asked for one
            raise LeaderNotAvailableError(str(partition)) from None
        return {each.partition: offset for each, offset in offsets.items()}


def _ask_any_broker(request: Callable[[], Any]) -> Any:
    """Repeat a request that went to a dead broker, which a cluster lists for some seconds more."""
    for _ in range(MAX_BROKERS_TRIED - 1):
        with suppress(KafkaConnectionError):  # the client then chooses another
            return request()
    return request()
