"""A topic to write JSON to."""

import json
import logging
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any

from kafka import KafkaProducer
from kafka.errors import (
    KafkaError,
    KafkaTimeoutError,
    MessageSizeTooLargeError,
    RecordListTooLargeError,
)

from streamspec.errors import Undelivered
from streamspec_connectors.kafka.address import Address
from streamspec_connectors.kafka.client import Connector

MOST_IN_FLIGHT = 10_000
"""kafka-python's buffer has no limit of its own."""
LONGEST_KEY = 10_000
FOR_EVER_MS = 2**31 - 1
SLOW_SECONDS = 5
TOO_LARGE = (MessageSizeTooLargeError, RecordListTooLargeError)

log = logging.getLogger("streamspec.kafka")


class KafkaSink:
    on_too_large: Callable[[dict[str, Any], bytes | None], None] | None = None

    def __init__(
        self, address: Address, connector: Connector, patience: Callable[[], float]
    ) -> None:
        """`patience` says for how many seconds an outage is worth waiting out, as things stand."""
        self._address, self._patience = address, patience
        self._sent: deque[tuple[Any, bytes, bytes | None]] = deque()
        self._producer = connector.open(
            KafkaProducer,
            address,
            linger_ms=20,
            batch_size=1 << 18,
            max_block_ms=10_000,
            delivery_timeout_ms=FOR_EVER_MS,
            metrics_enabled=False,
        )
        with self._delivering(", which may not exist"):
            self._producer.partitions_for(address.topic)

    def write(self, message: dict[str, Any], key: bytes | None = None) -> None:
        """A key too long to pass on is dropped, since one record must not stop every restart."""
        key = key if key is None or len(key) <= LONGEST_KEY else None
        with self._delivering():
            value = json.dumps(message).encode()
            with self._sparing(value, key):
                self._sent.append(
                    (self._producer.send(self._address.topic, value, key), value, key)
                )
            self._confirm()
        if len(self._sent) >= MOST_IN_FLIGHT:
            self.flush()

    def flush(self) -> None:
        started, told = monotonic(), False
        with self._delivering():
            while not self._confirm():
                if (waited := monotonic() - started) > self._patience():
                    raise KafkaTimeoutError(f"no answer in {waited:.0f} s")
                if waited > SLOW_SECONDS and not told:
                    log.warning("cannot write to %s, and waiting", self._address)
                    told = True
                with suppress(KafkaTimeoutError):
                    self._producer.flush(0.5)

    def close(self) -> None:
        """No checkpoint has passed what is undelivered, so it is dropped."""
        self._producer.flush = lambda _: None  # which would raise, and leave the producer running
        self._producer.close(timeout=1)

    def _confirm(self) -> bool:
        """Raise any refusal, which the producer only logs. Says whether all has been answered."""
        while self._sent and self._sent[0][0].is_done:
            delivery, value, key = self._sent[0]
            with self._sparing(value, key):
                delivery.get()
            self._sent.popleft()
        return not self._sent

    @contextmanager
    def _sparing(self, value: bytes, key: bytes | None) -> Iterator[None]:
        """Go on without a message that is too large, since it would stop every restart too."""
        try:
            yield
        except TOO_LARGE:
            message = json.loads(value)
            if self.on_too_large:
                self.on_too_large(message, key)
            else:
                about = message.get("position", "a snapshot")
                log.warning("the message about %s is too large for %s", about, self._address)

    @contextmanager
    def _delivering(self, hint: str = "") -> Iterator[None]:
        try:
            yield
        except KafkaError as error:
            self.close()
            raise Undelivered(f"cannot write to {self._address}{hint}: {error}") from error
