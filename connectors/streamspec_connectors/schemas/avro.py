"""Read Avro with fastavro.

The schema is rewritten to use logical types of our own, so that fastavro yields JSON's types
directly and no second pass over a record is needed.
"""

import json
from collections.abc import Callable, Collection
from io import BytesIO
from typing import Any
from uuid import UUID

import fastavro
from fastavro.read import LOGICAL_READERS

from streamspec.errors import BadRecord
from streamspec_connectors.schemas.registry import Schema
from streamspec_connectors.schemas.values import format_time, read_bytes, read_decimal

MICROSECONDS_PER_DAY = 86_400_000_000
PREFIX = "streamspec-"
CONVERSIONS: dict[str, Callable[..., Any]] = {
    "int-date": lambda n, *_: (format_time(n * MICROSECONDS_PER_DAY) or "")[:10] or None,
    "int-time-millis": lambda n, *_: _format_time_of_day(n * 1000),
    "long-time-micros": lambda n, *_: _format_time_of_day(n),
    "long-timestamp-millis": lambda n, *_: format_time(n * 1000),
    "long-timestamp-micros": lambda n, *_: format_time(n),
    "long-timestamp-nanos": lambda n, *_: format_time(n // 1000),
    "long-local-timestamp-millis": lambda n, *_: format_time(n * 1000, is_utc=False),
    "long-local-timestamp-micros": lambda n, *_: format_time(n, is_utc=False),
    "long-local-timestamp-nanos": lambda n, *_: format_time(n // 1000, is_utc=False),
    "bytes-decimal": lambda raw, schema, _: read_decimal(raw, schema["scale"]),
    "fixed-decimal": lambda raw, schema, _: read_decimal(raw, schema["scale"]),
    "fixed-uuid": lambda raw, *_: str(UUID(bytes=raw)),
    "bytes-plain": lambda raw, *_: read_bytes(raw),
    "fixed-plain": lambda raw, *_: read_bytes(raw),
}
"""By type and logical type. Each takes a value, the writer's schema and the reader's."""

LOGICAL_READERS.update(
    {name.replace("-", f"-{PREFIX}", 1): convert for name, convert in CONVERSIONS.items()}
)


class AvroReader:
    """Reads the records of one schema.

    A field is given under one of its aliases if `wanted` has that and not its name.
    """

    def __init__(self, schema: Schema, wanted: Collection[str] = ()) -> None:
        rewriter, named = _SchemaRewriter(wanted), dict[str, Any]()
        for text in [*schema.references.values(), schema.text]:
            # fastavro remembers that it has parsed a record, but not a union or a primitive.
            field = {"name": "value", "type": rewriter.rewrite(json.loads(text))}
            wrapper = {"type": "record", "name": "streamspec.Wrapper", "fields": [field]}
            self._schema = fastavro.parse_schema(wrapper, named)
        self._is_raw = json.loads(schema.text) in ("bytes", {"type": "bytes"})

    def __call__(self, payload: bytes, prefix: bytes) -> Any:
        """Read a record. Only Protobuf needs what follows the id in a header, the `prefix`."""
        if self._is_raw:  # Confluent's serializers write no length before these
            return read_bytes(payload)
        stream = BytesIO(payload)
        wrapper: Any = fastavro.schemaless_reader(stream, self._schema, None)
        if stream.tell() < len(payload):  # the usual sign that this is not the writer's schema
            raise BadRecord("bytes are left over")
        return wrapper["value"]


class _SchemaRewriter:
    """Keeps of a schema what a reader needs, and marks the values that must be converted."""

    def __init__(self, wanted: Collection[str]) -> None:
        self._wanted = wanted
        self._empty = {"null"}  # the types whose values take no bytes

    def rewrite(self, schema: Any, namespace: str = "") -> Any:
        if isinstance(schema, list):
            return [self.rewrite(branch, namespace) for branch in schema]
        if isinstance(schema, str):
            schema = {"type": schema}
        kind = schema["type"]
        if not isinstance(kind, str):
            return self.rewrite(kind, namespace)
        match kind:
            case "record" | "error":
                return self._rewrite_record(schema, _full_name(schema, namespace))
            case "array":
                items = self.rewrite(schema["items"], namespace)
                if self._is_empty(items):  # or a few damaged bytes could declare 2**60 of them
                    name = f"streamspec.Nothing{len(self._empty)}"
                    self._empty.add(name)
                    items = {"type": "enum", "name": name, "symbols": []}
                return {"type": kind, "items": items}
            case "map":
                return {"type": kind, "values": self.rewrite(schema["values"], namespace)}
            case "enum":
                name = _full_name(schema, namespace)
                return {"type": kind, "name": name, "symbols": schema["symbols"]}
            case "fixed":
                name = _full_name(schema, namespace)
                if not schema["size"]:
                    self._empty.add(name)
                return _mark_conversion(schema) | {"name": name, "size": schema["size"]}
            case "bytes" | "int" | "long":
                return _mark_conversion(schema) or kind
            case "null" | "boolean" | "float" | "double" | "string":
                return kind
        return _full_name({"name": kind}, namespace)

    def _rewrite_record(self, schema: dict[str, Any], name: str) -> dict[str, Any]:
        own_names, fields = {field["name"] for field in schema["fields"]}, []
        for field in schema["fields"]:
            names = [field["name"], *(a for a in field.get("aliases", ()) if a not in own_names)]
            chosen = next((each for each in names if each in self._wanted), field["name"])
            kind = self.rewrite(field["type"], name.rpartition(".")[0])
            fields.append({"name": chosen, "type": kind})
        if all(self._is_empty(field["type"]) for field in fields):
            self._empty.add(name)
        return {"type": "record", "name": name, "namespace": "", "fields": fields}

    def _is_empty(self, rewritten: Any) -> bool:
        name = rewritten.get("name") if isinstance(rewritten, dict) else rewritten
        return isinstance(name, str) and name in self._empty


def _mark_conversion(schema: dict[str, Any]) -> dict[str, Any]:
    """Return a type with our logical type for it, or nothing if it needs no conversion."""
    kind = schema["type"]
    for logical in (schema.get("logicalType"), "plain"):
        if f"{kind}-{logical}" in CONVERSIONS:
            scale = int(schema.get("scale") or 0)
            return {"type": kind, "logicalType": f"{PREFIX}{logical}", "scale": scale}
    return {}


def _full_name(schema: dict[str, Any], namespace: str) -> str:
    name: str = schema["name"]
    namespace = schema.get("namespace", namespace)
    return f"{namespace}.{name}" if namespace and "." not in name else name


def _format_time_of_day(microseconds: int) -> str:
    return str(format_time(microseconds % MICROSECONDS_PER_DAY, is_utc=False)).partition("T")[2]
