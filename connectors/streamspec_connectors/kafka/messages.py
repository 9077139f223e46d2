"""Turn a Kafka message into the value of a record."""

from typing import Any

from kafka.consumer.fetcher import ConsumerRecord

from streamspec.records.decoding import decode_message


class DecoderUnavailable(Exception):
    """A message cannot be decoded just now, through no fault of its own."""


class MessageDecoder:
    """Decodes the messages of a topic, whose values are as `--values` says."""

    def __init__(self, values: str) -> None:
        self._as_json = values == "json"

    def decode(self, message: ConsumerRecord) -> tuple[Any, str]:
        """Return a message's text or fields, and what is wrong with it, if anything.

        Raises `DecoderUnavailable` if the message should be tried again later.
        """
        return decode_message(message.value, message.serialized_value_size, self._as_json)
