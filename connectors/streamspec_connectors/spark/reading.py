"""Check a model and its options against a frame's schema, before Spark does any work."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self

from pyspark.sql import types

from streamspec.core.estimator import AnyEstimator, Estimator
from streamspec.core.options import options_of
from streamspec.core.registry import get_task
from streamspec.core.settings import check_choice
from streamspec.errors import BadRecord, BadSource
from streamspec.records.cells import split_names
from streamspec.records.fields import Fields, fields_class, fields_of, lookup
from streamspec.records.source import Record
from streamspec.types import Token
from streamspec_connectors.spark.schemas import is_vector, locate_column, placeholder_row

KAFKA_POSITION_COLUMNS = ("topic", "partition", "offset")
KAFKA_COLUMNS = {"key", "value", *KAFKA_POSITION_COLUMNS, "timestamp", "timestampType", "headers"}


@dataclass(frozen=True)
class FrameOptions:
    """How a row becomes a record. The workers get a copy."""

    options: dict[str, Any]  # as a checkpoint stores them
    fields: Fields
    values: str | None  # "json" or "text", if the record is packed in the column `value`
    document: str | None  # the column that is the whole record, if one is
    words: Sequence[Token] | None  # the name of each index of a vector

    @classmethod
    def of(cls, model: AnyEstimator, schema: types.StructType, **given: Any) -> Self:
        """Check the keywords of `fit` or `follow`: `values`, `words`, and the field options."""
        _check_model(model)
        values, words = _find_packing(schema, given.pop("values", None)), given.pop("words", None)
        implied = fields_class(model.family).implied_options(model)
        options = _check_options(model.family, implied | given) | {"values": values or "json"}
        fields, document = fields_of(model.family, options), None
        _check_time(model, fields, bool(values) and "timestamp" in schema.names)
        if values == "text" and (not fields.takes_plain_text or any(given.values())):
            raise ValueError("plain text has no fields: leave out values='text' to read JSON")
        if not values:
            _check_columns(model, schema, fields)
            document = _find_document(model, schema, fields)
        if words is not None and not document:
            raise ValueError("words names the places of a topic model's column of vectors")
        return cls(options, fields, values, document, None if words is None else list(words))


def _check_model(model: object) -> None:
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


def _check_time(model: AnyEstimator, fields: Fields, has_timestamps: bool) -> None:
    if fields.time and not model.half_life and not fields.learns_from_time:
        raise ValueError("time_field is for a model whose half_life is a timedelta")
    if model.half_life and not fields.time and not has_timestamps:
        raise ValueError("a half-life in time needs a time_field, except from Kafka")


def _find_packing(schema: types.StructType, values: str | None) -> str | None:
    """Say how records are packed in the column `value`. By default only Kafka's are, as JSON."""
    data_type = schema["value"].dataType if "value" in schema.names else None
    if values is None:
        is_kafka = isinstance(data_type, types.BinaryType) and set(schema.names) <= KAFKA_COLUMNS
        return "json" if is_kafka else None
    check_choice("values", values, ("json", "text"))
    if not isinstance(data_type, types.BinaryType | types.StringType):
        raise BadSource(f"values needs a column 'value' of bytes or text: {schema.simpleString()}")
    return values


def _check_options(family: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return every field option of a task, by the name that a checkpoint stores."""
    cls = get_task(family).field_options
    names = [option.name for option in options_of(cls).values()]
    for name in given:
        if name not in names:
            raise TypeError(f"a model of {family} has no option {name}, only {', '.join(names)}")
    options = {}
    for attribute, option in options_of(cls).items():
        value = given.get(option.name)
        if option.type == list[str] and isinstance(value, list | tuple | set):
            value = sorted(value)  # so that the stored options do not depend on the order
        options[attribute] = option.check(value) or getattr(cls, attribute)
    return options


def _check_columns(model: AnyEstimator, schema: types.StructType, fields: Fields) -> None:
    """Read a placeholder row, so that the task's fields say which column is missing."""
    row = placeholder_row(schema)
    try:
        for attribute, option in options_of(type(fields)).items():
            value = getattr(fields, attribute)
            # `_find_document` checks the document's field.
            if fields.names_a_field(attribute) and value != fields.document_field:
                for path in sorted(split_names(value)) if option.holds_many else [value]:
                    lookup(row, path, option.name)
        # Both are fresh copies, since a sample tells the model of its columns.
        fields_of(model.family, vars(fields)).sample(Record("", row), model.clone())
    except BadRecord as error:
        if "no field" in str(error):
            raise BadSource(str(error).replace("with --", "with ") + "=") from None


def _find_document(model: Any, schema: types.StructType, fields: Fields) -> str | None:
    """Return the column that holds a whole document, and check its type."""
    path = fields.document_field
    if path is None:
        return None
    if path == type(fields)().document_field and path not in schema.names:
        others = [column for column in schema.fields if column.name != fields.time]
        if others and all(isinstance(column.dataType, types.NumericType) for column in others):
            return None  # each column is a word
        raise BadSource(f"no field {path!r} in {schema.simpleString()}; name one with field=")
    data_type, problem = locate_column(schema, path)[1], ""
    if isinstance(data_type, types.StringType):
        if not (model.tokenizer or model.ordered):
            problem = "give the model tokenizer=streamspec.Tokenizer()"
    elif isinstance(data_type, types.ArrayType | types.MapType):
        token_type = (
            data_type.keyType if isinstance(data_type, types.MapType) else data_type.elementType
        )
        if not isinstance(token_type, types.StringType | types.NumericType):
            problem = "a token is a string or an integer"
    elif not is_vector(data_type):
        problem = "a document is a text, an array of tokens, a map of counts or a vector"
    if problem:
        raise BadSource(f"the column {path!r} holds {data_type.simpleString()}: {problem}")
    return path
