"""From a Kafka record's bytes to a text or a JSON object."""

from typing import Any

from kafka.serializer import Deserializer

from streamspec.errors import BadRecord
from streamspec.runner.decoding import LONGEST_RECORD, json_object
from streamspec.runner.rejected import EXCERPT


class Cutter(Deserializer):  # type: ignore[misc]
    """Drops most of an oversized value as it is unpacked, since thousands compress into a fetch."""

    def deserialize(self, topic: str, headers: Any, data: bytes | None) -> bytes | None:
        return data[:EXCERPT] if data and len(data) > LONGEST_RECORD else data


def decoded(message: Any, as_json: bool) -> tuple[Any, str]:
    """The value, and what is wrong with it."""
    if (raw := message.value) is None:
        return None, "a tombstone: it has no value"
    try:
        if message.serialized_value_size > LONGEST_RECORD:
            raise BadRecord(f"longer than {LONGEST_RECORD:,} bytes")
        if b"\0" in raw:
            raise BadRecord("binary data, not UTF-8 text")
        text = raw.decode("utf-8").removeprefix("\ufeff")
        return json_object(text) if as_json else text, ""
    except UnicodeDecodeError:
        problem = "not UTF-8 text"
    except BadRecord as error:
        is_prose = str(error).startswith("not JSON") and not raw.lstrip().startswith(b"{")
        problem = str(error) + "; for plain text use --values text" * is_prose
    return raw[:EXCERPT].decode(errors="backslashreplace"), problem
