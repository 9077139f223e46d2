"""Decode framed records with their writers' schemas, which are fetched once and cached."""

from collections.abc import Callable, Collection
from functools import lru_cache
from subprocess import TimeoutExpired
from time import time
from typing import Any, TypeAlias

from streamspec.errors import BadRecord, BadSource
from streamspec.records.decoding import parse_json
from streamspec_connectors.schemas.frames import Frame
from streamspec_connectors.schemas.registry import (
    RegistryUnavailable,
    Schema,
    SchemaId,
    SchemaRegistry,
    UnusableSchema,
)

MAX_CACHED_SCHEMAS = 1000
REPLICATION_SECONDS = 10
"""A registry's server may hear of a new schema so long after a record was written with it."""
FORMAT_NAMES = {"AVRO": "Avro", "PROTOBUF": "Protobuf", "JSON": "JSON"}

Reader: TypeAlias = Callable[[bytes, bytes], Any]
"""Takes a frame's payload and prefix."""


class UnknownSchema(BadRecord):
    """There is no registry, or it has no schema with a record's id."""


class _CacheEntry:
    """What is known of one schema id."""

    reader: Reader | None = None
    format_name = ""
    problem = ""  # why the schema is unusable
    missing_at = -float("inf")  # when the registry last said that it has no such id


class SchemaDecoder:
    """Turns frames into the values that JSON would hold.

    `wanted` has the names that the field options use, which an Avro field may have as an alias.
    """

    def __init__(self, registry: SchemaRegistry | None, wanted: Collection[str] = ()) -> None:
        self._registry, self._wanted = registry, wanted
        self._entry_of: Callable[[SchemaId], _CacheEntry]
        self._entry_of = lru_cache(MAX_CACHED_SCHEMAS)(lambda _: _CacheEntry())

    def decode(self, frame: Frame, written_at: float) -> Any:
        """Decode a frame that was written at a Unix time.

        Raises `BadRecord` for a fault of the record, of which `UnknownSchema` is one kind. Raises
        `RegistryUnavailable`, `UnusableSchema` or `BadSource` for a fault that lies elsewhere.
        """
        schema_id, payload, prefix = frame
        entry = self._entry_of(schema_id)
        reader = entry.reader or self._load(schema_id, entry, written_at)
        try:
            return reader(payload, prefix)
        except BadRecord as error:
            detail = str(error)
        except RecursionError:
            detail = "nested too deeply"
        except Exception:  # the libraries raise many kinds, whose texts may quote the record
            detail = "it is damaged, or was written with another registry's schema"
        raise BadRecord(f"not {entry.format_name} of schema {schema_id}: {detail}")

    def _load(self, schema_id: SchemaId, entry: _CacheEntry, written_at: float) -> Reader:
        registry = self._registry
        if registry is None:
            raise UnknownSchema(
                f"binary data of schema {schema_id}; for Avro, Protobuf or JSON Schema, give "
                "--schema-registry URL"
            )
        if not entry.problem and entry.missing_at < written_at + REPLICATION_SECONDS:
            asked_at = time()
            try:
                if schema := registry.fetch(schema_id):
                    entry.reader = self._make_reader(schema, schema_id)
                    entry.format_name = FORMAT_NAMES[schema.format]
                    return entry.reader
            except UnusableSchema as error:
                entry.problem = f"schema {schema_id} cannot be used: {error}"
            else:
                entry.missing_at = asked_at
                if abs(asked_at - written_at) < REPLICATION_SECONDS:
                    raise RegistryUnavailable(f"{registry} does not have schema {schema_id} yet")
        if entry.problem:
            raise UnusableSchema(entry.problem)
        raise UnknownSchema(f"{registry} has no schema {schema_id}; check --schema-registry")

    def _make_reader(self, schema: Schema, schema_id: SchemaId) -> Reader:
        try:
            match schema.format:
                case "JSON":
                    return _read_json
                case "AVRO":
                    from streamspec_connectors.schemas.avro import AvroReader

                    return AvroReader(schema, self._wanted)
                case "PROTOBUF":
                    from streamspec_connectors.schemas.protobuf.reader import ProtobufReader

                    return ProtobufReader(schema)
        except ImportError:
            extra = schema.format.lower()
            raise BadSource(
                f"schema {schema_id} is {FORMAT_NAMES[schema.format]}, which needs streamspec's "
                f"{extra} extra: pip install '.[{extra}]'"
            ) from None
        except (UnusableSchema, OSError, MemoryError, TimeoutExpired):
            raise  # the last three are faults of this machine, and not of the schema
        except Exception as error:
            raise UnusableSchema(f"{type(error).__name__}: {str(error)!r:.300}") from None
        raise UnusableSchema(f"its format is {schema.format!r:.40}")


def _read_json(payload: bytes, prefix: bytes) -> Any:
    return parse_json(payload.decode())
