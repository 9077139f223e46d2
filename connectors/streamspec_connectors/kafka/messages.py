"""Turn a Kafka message into the value of a record."""

import logging
from collections import Counter
from typing import Any

from kafka.consumer.fetcher import ConsumerRecord

from streamspec.errors import BadRecord, BadSource
from streamspec.records.decoding import MAX_RECORD_LENGTH, TOMBSTONE, decode_message, quote_bytes
from streamspec.records.fields import Fields
from streamspec_connectors.kafka.message_fields import MessageFields
from streamspec_connectors.schemas.decoder import MAX_CACHED_SCHEMAS, SchemaDecoder, UnknownSchema
from streamspec_connectors.schemas.frames import Frame, find_frame
from streamspec_connectors.schemas.registry import (
    RegistryUnavailable,
    SchemaId,
    SchemaRegistry,
    UnusableSchema,
)
from streamspec_connectors.schemas.values import read_bytes

KEY_ID_HEADER, VALUE_ID_HEADER = "__key_schema_id", "__value_schema_id"
MAX_STRAYS = 100
"""More records than this with one unknown schema id come from a producer, and are not strays."""

log = logging.getLogger("streamspec.kafka")


class DecoderUnavailable(Exception):
    """A message cannot be decoded just now, through no fault of its own."""


class MessageDecoder:
    """Decodes the messages of a topic.

    Parameters
    ----------
    values
        "json" or "text": what a value is if it names no schema.
    fields
        The field options, which may name the key or headers.
    registry
        Where schemas are found.
    skip_lost
        Whether to set aside, rather than stop at, records whose schema is missing or unusable.
    """

    def __init__(
        self,
        values: str,
        fields: Fields | None = None,
        registry: SchemaRegistry | None = None,
        skip_lost: bool = False,
    ) -> None:
        self._as_json, self._skip_lost = values == "json", skip_lost
        self._has_registry = registry is not None
        paths = fields.columns() if fields else []
        self._fields = MessageFields(paths, getattr(fields, "text", None), self._read_key)
        self._schemas = SchemaDecoder(registry, {name for p in paths for name in p.split(".")})
        self._strays: Counter[SchemaId] = Counter()
        self._was_decoded = True  # the message before this one
        self._has_warned_of_keys = False

    def decode(self, message: ConsumerRecord) -> tuple[Any, str]:
        """Return a message's text or fields, and what is wrong with it, if anything.

        Raises `DecoderUnavailable` if the message should be tried again later, and `BadSource` if
        the run cannot read such messages as it is set up.
        """
        value, problem = self._decode_value(message)
        if self._fields.names and not problem:
            try:
                value = self._fields.add(value, message)
            except BadRecord as error:
                problem = f"its key is unreadable: {error}"
        if value is not None:
            self._was_decoded = not problem
        return value, problem

    def _decode_value(self, message: ConsumerRecord) -> tuple[Any, str]:
        raw, size = message.value, message.serialized_value_size
        frame = None
        if raw is not None and (message.headers or raw[:1] == b"\0") and size <= MAX_RECORD_LENGTH:
            frame = find_frame(raw, dict(message.headers).get(VALUE_ID_HEADER))
        if frame is None:
            return decode_message(raw, size, self._as_json)
        if not self._has_registry:  # with its id in a header, JSON needs none
            value, problem = decode_message(raw, size, as_json=True)
            if not problem:
                return value, ""
        try:
            value = self._decode_frame(frame, message)
        except BadRecord as error:
            return quote_bytes(raw), str(error)
        return value, TOMBSTONE if value is None else ""

    def _read_key(self, message: ConsumerRecord, needs_object: bool) -> Any:
        raw = message.key
        if raw is None:
            return None
        if frame := find_frame(raw, dict(message.headers).get(KEY_ID_HEADER)):
            try:
                return self._decode_frame(frame, message, counts_strays=needs_object)
            except BadRecord as error:
                if needs_object:
                    raise
                # A binary number or UUID may start as a frame does, and serves as an id anyway.
                if not self._has_warned_of_keys:
                    self._has_warned_of_keys = True
                    log.warning(
                        "taking the key of %s as bytes, as @raw_key does: %s",
                        _locate(message),
                        error,
                    )
        return read_bytes(raw)

    def _decode_frame(
        self, frame: Frame, message: ConsumerRecord, counts_strays: bool = True
    ) -> Any:
        try:
            return self._schemas.decode(frame, message.timestamp / 1000)
        except RegistryUnavailable as error:
            raise DecoderUnavailable(str(error)) from None
        except UnusableSchema as error:
            if self._skip_lost:
                raise BadRecord(str(error)) from None
            raise BadSource(
                f"{_locate(message)}: {error}. To set such records aside, run with --skip-lost"
            ) from None
        except UnknownSchema as error:
            if counts_strays:
                self._count_stray(frame.schema_id, f"{_locate(message)}: {error}")
            raise

    def _count_stray(self, schema_id: SchemaId, problem: str) -> None:
        """Warn of an unknown schema id, and stop the run if it keeps coming among good records.

        An unbroken run of rejections is left to the record loop, which goes back to its start.
        """
        if schema_id not in self._strays:
            if len(self._strays) >= MAX_CACHED_SCHEMAS:  # random bytes have ever new ids
                self._strays = Counter(dict(self._strays.most_common(MAX_CACHED_SCHEMAS // 2)))
            elif not self._strays:
                log.warning("%s", problem)
        self._strays[schema_id] += 1
        if self._strays[schema_id] > MAX_STRAYS and self._was_decoded and not self._skip_lost:
            raise BadSource(
                f"{problem}. {self._strays[schema_id] - 1:,} such records were set aside before "
                "it, which --replay reads again. To read on past them, run with --skip-lost"
            )


def _locate(message: ConsumerRecord) -> str:
    return f"{message.topic}/{message.partition}@{message.offset}"
