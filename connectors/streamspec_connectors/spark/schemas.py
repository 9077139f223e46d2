"""Look up columns and their types in a frame's schema."""

from typing import Any

from pyspark.sql import Column, functions, types

from streamspec.errors import BadSource


def is_vector(data_type: types.DataType) -> bool:
    """Say whether a column holds the vectors of `pyspark.ml` or of `pyspark.mllib`."""
    return type(data_type).__name__ == "VectorUDT"


def locate_column(schema: types.StructType, path: str) -> tuple[Column, types.DataType]:
    """Find the column of that name, or else at the end of that dotted path, and its type."""
    root, *steps = [path] if path in schema.names else path.split(".")
    column, data_type = functions.col("`" + root.replace("`", "``") + "`"), schema[root].dataType
    for step in steps:
        if isinstance(data_type, types.StructType) and step in data_type.names:
            column, data_type = column[step], data_type[step].dataType
        elif isinstance(data_type, types.MapType):
            column, data_type = column[step], data_type.valueType
        elif isinstance(data_type, types.ArrayType) and step.isdecimal():
            column, data_type = functions.get(column, int(step)), data_type.elementType
        else:
            raise BadSource(
                f"no field {path!r}: there is no {step!r} in {data_type.simpleString()}"
            )
    return column, data_type


def placeholder_row(data_type: types.DataType) -> Any:
    """Make a row that has every field that a real one could."""
    if isinstance(data_type, types.StructType):
        return {each.name: placeholder_row(each.dataType) for each in data_type.fields}
    is_open = isinstance(data_type, types.ArrayType | types.MapType) or is_vector(data_type)
    return _AnyFields() if is_open else 1


class _AnyFields(dict[str, Any]):
    """Stands for an array, map or vector, whose keys no schema gives."""

    def __contains__(self, key: object) -> bool:
        return True

    def __missing__(self, key: str) -> "_AnyFields":
        return self
