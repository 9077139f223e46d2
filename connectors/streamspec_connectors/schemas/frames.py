"""Confluent's wire format: a schema's id comes before the payload, or in a Kafka header."""

from typing import NamedTuple
from uuid import UUID

from streamspec_connectors.schemas.registry import SchemaId

MAX_SCHEMA_ID = 2**31 - 1


class Frame(NamedTuple):
    """A key or a value, split into the id of its schema and the rest."""

    schema_id: SchemaId
    payload: bytes
    prefix: bytes = b""
    """What follows the id in a header: for Protobuf, the type of the message."""


def find_frame(raw: bytes, header: bytes | None = None) -> Frame | None:
    r"""Return the frame of a key or a value, or None if it names no schema.

    An id is a zero byte and four more. A header may instead have a one, and a GUID.

    >>> find_frame(b"\0\0\0\0\7data"), find_frame(b"data")
    (Frame(schema_id=7, payload=b'data', prefix=b''), None)
    """
    if header and header[0] == 1 and len(header) >= 17:
        return Frame(UUID(bytes=header[1:17]), raw, header[17:])
    if header and (schema_id := _read_id(header)):
        return Frame(schema_id, raw, header[5:])
    schema_id = _read_id(raw)
    return Frame(schema_id, raw[5:]) if schema_id else None


def _read_id(raw: bytes) -> int:
    """Return the id that starts these bytes, or 0, which no schema has."""
    number = int.from_bytes(raw[:5])
    return number if len(raw) >= 5 and number <= MAX_SCHEMA_ID else 0
