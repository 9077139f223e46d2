"""A topic to write JSON to."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from kafka import KafkaProducer
from kafka.errors import KafkaError

from streamspec.errors import Undelivered
from streamspec_connectors.kafka.address import Address
from streamspec_connectors.kafka.client import Connector

MOST_IN_FLIGHT = 10_000
"""kafka-python's buffer has no limit of its own."""
LONGEST_KEY = 10_000
DELIVERY_SECONDS = 120


class KafkaSink:
    def __init__(self, address: Address, connector: Connector) -> None:
        self._address = address
        self._sent: list[Any] = []
        self._producer = connector.open(
            KafkaProducer,
            address,
            linger_ms=20,
            batch_size=1 << 18,
            max_block_ms=10_000,
            delivery_timeout_ms=DELIVERY_SECONDS * 1000,
            metrics_enabled=False,
        )
        with self._delivering(", which may not exist"):
            self._producer.partitions_for(address.topic)

    def write(self, message: dict[str, Any], key: bytes | None = None) -> None:
        """A key too long to pass on is dropped, since one record must not stop every restart."""
        key = key if key is None or len(key) <= LONGEST_KEY else None
        with self._delivering():
            value = json.dumps(message).encode()
            self._sent.append(self._producer.send(self._address.topic, value, key))
        if len(self._sent) >= MOST_IN_FLIGHT:
            self.flush()

    def flush(self) -> None:
        with self._delivering():
            self._producer.flush(DELIVERY_SECONDS)
            for sent in self._sent:  # `flush` only logs a refusal
                sent.get(DELIVERY_SECONDS)
        self._sent.clear()

    def close(self) -> None:
        with suppress(KafkaError):  # no checkpoint has passed what is undelivered
            self._producer.close(timeout=1)

    @contextmanager
    def _delivering(self, hint: str = "") -> Iterator[None]:
        try:
            yield
        except KafkaError as error:
            self.close()
            raise Undelivered(f"cannot write to {self._address}{hint}: {error}") from error
