"""Check a model and its options against a frame's schema, before Spark does any work."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from pyspark.sql import types

from streamspec.core.estimator import Estimator
from streamspec.core.settings import check_choice
from streamspec.errors import BadRecord, BadSource
from streamspec.records import cells
from streamspec.records.fields import Fields, TextFields, lookup
from streamspec.records.reading import fields_of, names_of
from streamspec.records.rows import LISTS
from streamspec.records.source import Record
from streamspec_connectors.spark.schemas import is_vector, located, made_up

KAFKA_PLACE = ("topic", "partition", "offset")
KAFKA_COLUMNS = {"key", "value", *KAFKA_PLACE, "timestamp", "timestampType", "headers"}
OPTIONS = {"text": "field", "time": "time_field"}


@dataclass(frozen=True)
class Reading:
    """How a row becomes a record. The workers get a copy."""

    options: dict[str, Any]  # as a checkpoint stores them
    fields: Fields
    values: str | None  # "json" or "text", if the record is packed in the column `value`
    document: str | None  # the column that is the whole record, if one is
    words: Sequence[Any] | None  # of a vector's places

    @classmethod
    def of(cls, model: Any, schema: types.StructType, **given: Any) -> "Reading":
        _check_model(model)
        values, words = _packing(schema, given.pop("values", None)), given.pop("words", None)
        options = _options(model.family, given) | {"values": values or "json"}
        fields, document = fields_of(model.family, options), None
        _check_time(model, options["time"], bool(values) and "timestamp" in schema.names)
        if values == "text" and (model.family != "topics" or any(given.values())):
            raise ValueError("plain text has no fields: leave out values='text' to read JSON")
        if not values:
            _check_columns(model, schema, options)
            document = _document(model, schema, fields)
        if words is not None and not document:
            raise ValueError("words names the places of a topic model's column of vectors")
        return cls(options, fields, values, document, None if words is None else list(words))


def _check_model(model: Any) -> None:
    if not isinstance(model, Estimator):
        raise TypeError(
            f"a {type(model).__name__} cannot be merged: pass a streamspec estimator, "
            "with tokenizer=streamspec.Tokenizer() if it is to read text"
        )
    if model.half_life is not None and not isinstance(model.half_life, timedelta):
        raise ValueError(
            "a half-life in records needs their order, and partitions have none: "
            "give a timedelta, and name a time_field"
        )


def _check_time(model: Any, name: str | None, has_timestamps: bool) -> None:
    if name and not model.half_life:
        raise ValueError("time_field is for a model whose half_life is a timedelta")
    if model.half_life and not name and not has_timestamps:
        raise ValueError("a half-life in time needs a time_field, except from Kafka")


def _packing(schema: types.StructType, values: str | None) -> str | None:
    kind = schema["value"].dataType if "value" in schema.names else None
    if values is None:
        is_kafka = isinstance(kind, types.BinaryType) and set(schema.names) <= KAFKA_COLUMNS
        return "json" if is_kafka else None
    check_choice("values", values, ("json", "text"))
    if not isinstance(kind, types.BinaryType | types.StringType):
        raise BadSource(f"values needs a column 'value' of bytes or text: {schema.simpleString()}")
    return values


def _options(family: str, given: Mapping[str, Any]) -> dict[str, Any]:
    names = {OPTIONS.get(name, name): name for name in names_of(family)}
    options: dict[str, Any] = dict.fromkeys(names.values())
    for option, value in given.items():
        if option not in names:
            raise TypeError(f"a model of {family} has no option {option}, only {', '.join(names)}")
        if option in LISTS and isinstance(value, list | tuple | set):
            value = ",".join('"' + name.replace('"', '""') + '"' for name in sorted(value))
        if not isinstance(value, str | None):
            raise TypeError(f"{option} is the name of a column, as a string, not {value!r}")
        options[names[option]] = value
    return options | {"text": options["text"] or TextFields.text} if "text" in options else options


def _check_columns(model: Any, schema: types.StructType, options: Mapping[str, Any]) -> None:
    """Read a made-up row, so that the runner's fields say which name is missing."""
    row = made_up(schema)
    try:
        for name in names_of(model.family):
            is_list = name in (*LISTS, "ranking", "ranks")
            paths = cells.names(options[name]) if is_list else {options[name]}
            for path in sorted(paths - {None} if name != "text" else ()):
                lookup(row, path, OPTIONS.get(name, name))
        fields_of(model.family, options).sample(Record("", row), model)
    except BadRecord as error:
        if "no field" in str(error):
            raise BadSource(str(error).replace("with --", "with ") + "=") from None


def _document(model: Any, schema: types.StructType, fields: Fields) -> str | None:
    if not isinstance(fields, TextFields):
        return None
    if fields.text == TextFields.text and fields.text not in schema.names:
        others = [each for each in schema.fields if each.name != fields.time]
        if others and all(isinstance(each.dataType, types.NumericType) for each in others):
            return None  # each column is a word
        raise BadSource(f"no field 'text' in {schema.simpleString()}; name one with field=")
    kind, problem = located(schema, fields.text)[1], ""
    if isinstance(kind, types.StringType):
        if not (model.tokenizer or model.ordered):
            problem = "give the model tokenizer=streamspec.Tokenizer()"
    elif isinstance(kind, types.ArrayType | types.MapType):
        token = kind.keyType if isinstance(kind, types.MapType) else kind.elementType
        if not isinstance(token, types.StringType | types.NumericType):
            problem = "a token is a string or an integer"
    elif not is_vector(kind):
        problem = "a document is a text, an array of tokens, a map of counts or a vector"
    if problem:
        raise BadSource(f"the column {fields.text!r} holds {kind.simpleString()}: {problem}")
    return fields.text
