"""Keep a Kafka record's bytes within the limit on a record."""

from typing import Any

from kafka.serializer import Deserializer

from streamspec.records.decoding import EXCERPT, LONGEST_RECORD


class Cutter(Deserializer):  # type: ignore[misc]
    """Drops most of an oversized value as it is unpacked, since thousands compress into a fetch."""

    def deserialize(self, topic: str, headers: Any, data: bytes | None) -> bytes | None:
        return data[:EXCERPT] if data and len(data) > LONGEST_RECORD else data
