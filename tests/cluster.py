"""Topics on the real broker that tests/broker.sh runs."""

import json
import os
import subprocess
import uuid
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from running import eventually

from streamspec_connectors.kafka.address import Address
from streamspec_connectors.kafka.admin import TopicAdmin
from streamspec_connectors.kafka.client import Connector

SCRIPT = Path(__file__).parent / "broker.sh"
RUN = SCRIPT.parent.parent / ".broker/run"


def fact(name):
    """Read the broker's "address", "secure-address" or "password"."""
    return (RUN / name).read_text().strip()


def broker(command, node=1):
    """Run a command of broker.sh, and return whether it succeeded."""
    arguments, environment = [SCRIPT, command, str(node)], os.environ | {"BROKER_RUN": str(RUN)}
    return (
        os.name == "posix"
        and subprocess.run(arguments, env=environment, stdout=subprocess.DEVNULL).returncode == 0
    )


def admin():
    return KafkaAdminClient(bootstrap_servers=fact("address"))


class Topic:
    """A new topic. In the names of `configs`, an underscore stands for a dot.

    `replicas` lists the nodes that hold each partition, the first leader first.
    """

    def __init__(self, partitions=3, replicas=(1,), **configs):
        self._replicas = list(replicas)
        self.name, self.partitions = f"test-{uuid.uuid4().hex[:12]}", partitions
        self.url = f"kafka://{fact('address')}/{self.name}"
        self._configs = {name.replace("_", "."): value for name, value in configs.items()}
        self.create()

    def create(self):
        settings = {"assignments": dict.fromkeys(range(self.partitions), self._replicas)}
        with admin() as client:
            topics = {self.name: settings | {"configs": self._configs}}
            client.create_topics(topics, wait_for_metadata=True)

    def delete(self):
        with admin() as client:
            client.delete_topics([self.name])
            eventually(lambda: self.name not in client.list_topics())

    def leaders(self):
        """Return the nodes that lead a partition, with -1 for a partition that has no leader."""
        with closing(TopicAdmin(Address.parse(self.url), Connector(), group=None)) as client:
            return {leader.broker for leader in client.describe().leaders.values()}

    def expire(self, before):
        """Delete the records of partition 0 below an offset."""
        with admin() as client:
            client.delete_records({self.topic_partition(0): before})

    def producer(self, **settings):
        return closing(KafkaProducer(bootstrap_servers=fact("address"), linger_ms=20, **settings))

    def send(self, values, producer=None, keys=None, times=None, partition=None, **settings):
        """Send to the partitions in turn. A string is sent as {"text": ...}."""
        if producer is None:
            with self.producer(**settings) as producer:
                return self.send(values, producer, keys, times, partition)
        sent = [
            producer.send(
                self.name,
                _encode(value),
                keys[i] if keys else b"key-%d" % i,
                partition=i % self.partitions if partition is None else partition,
                timestamp_ms=times and int(1000 * times[i]),
            )
            for i, value in enumerate(values)
        ]
        producer.flush()
        return [each.get(60) for each in sent]

    def records(self):
        with KafkaConsumer(bootstrap_servers=fact("address"), fetch_max_wait_ms=10) as consumer:
            ends = consumer.end_offsets([self.topic_partition(n) for n in range(self.partitions)])
            consumer.assign(list(ends))
            consumer.seek_to_beginning()
            found = []
            while any(consumer.position(part) < end for part, end in ends.items()):
                found += [record for batch in consumer.poll(20).values() for record in batch]
        return found

    def messages(self):
        return [json.loads(record.value) for record in self.records()]

    def topic_partition(self, number):
        return TopicPartition(self.name, number)

    def committed(self, group):
        """Return the sum of a group's committed offsets."""
        with KafkaConsumer(bootstrap_servers=fact("address"), group_id=group) as consumer:
            return sum(
                consumer.committed(self.topic_partition(n)) or 0 for n in range(self.partitions)
            )


def message(value, key=None, headers=(), timestamp=0):
    """A message as a consumer gets it, for a decoder."""
    return SimpleNamespace(
        topic="t",
        partition=0,
        offset=0,
        timestamp=timestamp,
        key=key,
        value=value,
        headers=list(headers),
        serialized_value_size=len(value or b""),
    )


def _encode(value):
    if value is None or isinstance(value, bytes):
        return value
    return json.dumps({"text": value} if isinstance(value, str) else value).encode()
