"""A Kafka topic as a sink for JSON messages."""

import json
import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any

from kafka.errors import (
    KafkaError,
    KafkaTimeoutError,
    MessageSizeTooLargeError,
    RecordListTooLargeError,
    UnknownError,
)

from streamspec.errors import Undelivered
from streamspec.pipeline.sink import encode
from streamspec_connectors.kafka.address import Address
from streamspec_connectors.kafka.client import Connector
from streamspec_connectors.kafka.producer import BulkProducer, MessageBatch

MAX_IN_FLIGHT_BYTES = 1 << 23
"""The most that is written without waiting. kafka-python's buffer has no limit of its own."""
MAX_KEY_BYTES = 10_000
NO_TIMEOUT_MS = 2**31 - 1
WARN_AFTER_SECONDS = 5

log = logging.getLogger("streamspec.kafka")


class KafkaSink:
    """Delivers messages in order and at least once, by the time that `flush` returns.

    `max_outage_seconds` returns how long an outage may be waited out. It is a function, since
    that time shrinks once the run is asked to stop.
    """

    on_too_large: Callable[[dict[str, Any], bytes | None], None] | None = None
    """Receives each message, with its key, that is too large ever to be delivered."""

    def __init__(
        self, address: Address, connector: Connector, max_outage_seconds: Callable[[], float]
    ) -> None:
        self._address, self._max_outage_seconds = address, max_outage_seconds
        self._in_flight: deque[MessageBatch] = deque()
        self._n_bytes = 0  # since nothing was in flight
        self._producer = connector.open(
            BulkProducer,
            address,
            linger_ms=20,
            batch_size=1 << 18,
            max_block_ms=10_000,
            delivery_timeout_ms=NO_TIMEOUT_MS,  # `flush` decides when to give up
            metrics_enabled=False,
            # An idempotent producer fails for good after one message that is too large.
            enable_idempotence=False,
            acks="all",
            max_in_flight_requests_per_connection=1,  # so that a retry keeps the order
        )
        with self._close_on_error(", which may not exist"):
            self._producer.partitions_for(address.topic)

    def write(self, message: dict[str, Any], key: bytes | None = None) -> None:
        """Queue a message for delivery."""
        self.write_many([message], [key])

    def write_many(self, messages: Sequence[dict[str, Any]], keys: Sequence[bytes | None]) -> None:
        """Queue messages for delivery."""
        # Otherwise one record with a huge key could stop the run again at every restart.
        keys = [None if key and len(key) > MAX_KEY_BYTES else key for key in keys]
        values = list(map(encode, messages))
        with self._close_on_error():
            self._check_deliveries()
            self._in_flight += self._producer.send_many(self._address.topic, values, keys)
        self._n_bytes += sum(map(len, values)) + sum(map(len, filter(None, keys)))
        if self._n_bytes >= MAX_IN_FLIGHT_BYTES:
            self.flush()

    def flush(self) -> None:
        """Wait until every message is acknowledged, or raise `Undelivered`."""
        started, has_warned = monotonic(), False
        with self._close_on_error():
            self._check_deliveries()
            while self._in_flight:
                waited = monotonic() - started
                if waited > self._max_outage_seconds():
                    raise KafkaTimeoutError(f"no answer in {waited:.0f} s")
                if waited > WARN_AFTER_SECONDS and not has_warned:
                    log.warning("cannot write to %s, and waiting", self._address)
                    has_warned = True
                # kafka-python raises UnknownError when it splits a batch that is too large.
                with suppress(KafkaTimeoutError, UnknownError):
                    self._producer.flush(0.5)
                self._check_deliveries()

    def close(self) -> None:
        """Drop what is undelivered. No checkpoint covers it, so a restart writes it again."""
        # The producer flushes as it closes, which would raise and leave its thread running.
        self._producer.flush = lambda _: None
        self._producer.close(timeout=1)

    def _check_deliveries(self) -> None:
        """Forget the acknowledged messages, and raise any refusal, which the producer only logs."""
        while self._in_flight:
            batch = self._in_flight[0]
            futures = batch.futures  # read once, since the producer's thread may split the batch
            if not all(future.is_done for future in futures):
                return
            for future, (value, key) in zip(futures, batch.messages, strict=False):
                with self._skip_if_too_large(value, key):
                    future.get()
            self._in_flight.popleft()
        self._n_bytes = 0

    @contextmanager
    def _skip_if_too_large(self, value: bytes, key: bytes | None) -> Iterator[None]:
        """Go on without a message that is too large, since it would stop every restart too."""
        try:
            yield
        except (MessageSizeTooLargeError, RecordListTooLargeError):
            message = json.loads(value)
            if self.on_too_large:
                self.on_too_large(message, key)
            else:
                about = message.get("position", "a snapshot")
                log.warning("the message about %s is too large for %s", about, self._address)

    @contextmanager
    def _close_on_error(self, hint: str = "") -> Iterator[None]:
        """Turn a Kafka error into `Undelivered`, after closing the producer."""
        try:
            yield
        except KafkaError as error:
            self.close()
            raise Undelivered(f"cannot write to {self._address}{hint}: {error}") from error
