"""Read Protobuf messages as dicts.

The library's `MessageToDict` is slower, writes 64-bit integers as text, and leaves out a field
that is not set. So a converter is built once for each type of message.
"""

from collections.abc import Callable, Sequence
from datetime import date
from typing import Any, TypeAlias

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message_factory import GetMessageClass

from streamspec.errors import BadRecord
from streamspec_connectors.schemas.protobuf.descriptors import build_message_types
from streamspec_connectors.schemas.registry import Schema
from streamspec_connectors.schemas.values import format_time, read_bytes, read_decimal

Converter: TypeAlias = Callable[[Any], Any]

WRAPPED = ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String")
WELL_KNOWN_TYPES: dict[str, Converter] = {
    "google.protobuf.Timestamp": lambda m: format_time(m.seconds * 10**6 + m.nanos // 1000),
    "google.protobuf.Duration": lambda m: m.seconds + m.nanos / 1e9,
    "google.protobuf.BytesValue": lambda m: read_bytes(m.value),
    **{f"google.protobuf.{name}Value": lambda m: m.value for name in WRAPPED},
    "google.protobuf.Struct": lambda m: _convert_struct(m),
    "google.protobuf.ListValue": lambda m: list(map(_convert_dynamic, m.values)),
    "google.protobuf.Value": lambda m: _convert_dynamic(m),
    "google.type.Date": lambda m: _convert_date(m),
    "google.type.Decimal": lambda m: float(m.value or 0),
    "confluent.type.Decimal": lambda m: read_decimal(m.value, m.scale),
}


class ProtobufReader:
    """Reads the messages of one schema, each of which says which of its types it has."""

    def __init__(self, schema: Schema) -> None:
        self._top_level = build_message_types(schema)
        self._converters = dict(WELL_KNOWN_TYPES)
        self._types: dict[tuple[int, ...], tuple[Any, Converter]] = {}

    def __call__(self, payload: bytes, prefix: bytes) -> Any:
        """Read a message. Its type is in `prefix`, from a header, or else starts the payload."""
        indexes, length = _read_indexes(prefix or payload)
        if indexes not in self._types:
            self._types[indexes] = self._find_type(indexes)
        message_class, convert = self._types[indexes]
        return convert(message_class.FromString(payload if prefix else payload[length:]))

    def _find_type(self, indexes: tuple[int, ...]) -> tuple[Any, Converter]:
        candidates: Sequence[Any] = self._top_level
        for index in indexes:
            if index >= len(candidates):
                raise BadRecord("it names a type of message that the schema lacks")
            descriptor = candidates[index]
            candidates = descriptor.nested_types
        return GetMessageClass(descriptor), self._make_message_converter(descriptor)

    def _make_message_converter(self, descriptor: Any) -> Converter:
        if descriptor.full_name in self._converters:
            return self._converters[descriptor.full_name]
        fields: list[tuple[str, Converter | None, bool, bool]] = []

        def convert_message(message: Any) -> dict[str, Any]:
            record = {}
            for name, convert, may_be_unset, is_alternative in fields:
                if not may_be_unset or message.HasField(name):
                    cell = getattr(message, name)
                    record[name] = convert(cell) if convert else cell
                elif not is_alternative:
                    record[name] = None
            return record

        # It is stored before its fields are listed, since a message may contain its own type.
        self._converters[descriptor.full_name] = convert_message
        for field in descriptor.fields:
            is_alternative = bool(field.containing_oneof) and len(field.containing_oneof.fields) > 1
            may_be_unset = field.has_presence and (is_alternative or not field.has_default_value)
            convert = self._make_field_converter(field)
            fields.append((field.name, convert, may_be_unset, is_alternative))
        return convert_message

    def _make_field_converter(self, field: Any) -> Converter | None:
        """Return what converts a field's value, or None if JSON has its type."""
        if field.message_type and field.message_type.GetOptions().map_entry:
            of_value = self._make_item_converter(field.message_type.fields_by_name["value"])
            convert = of_value or (lambda cell: cell)
            # The library's order differs between processes, and a replay must see the same record.
            return lambda cells: {str(key): convert(cells[key]) for key in sorted(cells)}
        of_item = self._make_item_converter(field)
        if not field.is_repeated:
            return of_item
        return (lambda cells: list(map(of_item, cells))) if of_item else list

    def _make_item_converter(self, field: Any) -> Converter | None:
        if field.message_type:
            return self._make_message_converter(field.message_type)
        if field.enum_type:
            names = {value.number: value.name for value in reversed(field.enum_type.values)}
            return lambda number: names.get(number, number)
        return read_bytes if field.type == FieldDescriptor.TYPE_BYTES else None


def _read_indexes(raw: bytes) -> tuple[tuple[int, ...], int]:
    r"""Read the path to a message's type, and return it with its length in bytes.

    It is a count and then the indexes, as zigzag varints. A count of 0 stands for the first type.

    >>> _read_indexes(b"\0rest"), _read_indexes(b"\4\2\x80\1rest")
    (((0,), 1), ((1, 64), 4))
    """
    if raw.startswith(b"\0"):
        return (0,), 1
    numbers: list[int] = []
    number = shift = 0
    for length, byte in enumerate(raw[:200], 1):
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            if number & 1:  # it is negative
                break
            numbers.append(number >> 1)
            number = shift = 0
            if len(numbers) > numbers[0]:
                return tuple(numbers[1:]) or (0,), length
    raise BadRecord("it does not say which type of message it is")


def _convert_date(message: Any) -> str | None:
    try:
        return date(message.year, message.month, message.day).isoformat()
    except ValueError:  # a part may be 0, as in a birthday without a year
        return None


def _convert_struct(message: Any) -> dict[str, Any]:
    return {key: _convert_dynamic(message.fields[key]) for key in sorted(message.fields)}


def _convert_dynamic(message: Any) -> Any:
    """Convert a google.protobuf.Value, which holds any JSON."""
    match message.WhichOneof("kind"):
        case None | "null_value":
            return None
        case "struct_value":
            return _convert_struct(message.struct_value)
        case "list_value":
            return list(map(_convert_dynamic, message.list_value.values))
        case kind:
            return getattr(message, kind)
