"""Find one's way in a frame's schema."""

from typing import Any

from pyspark.sql import Column, functions, types

from streamspec.errors import BadSource


def is_vector(kind: types.DataType) -> bool:
    return type(kind).__name__ == "VectorUDT"  # of either of Spark's two libraries


def located(schema: types.StructType, path: str) -> tuple[Column, types.DataType]:
    """The column of that name, or else what is at the end of that dotted path; and its type."""
    root, *steps = [path] if path in schema.names else path.split(".")
    column, kind = functions.col("`" + root.replace("`", "``") + "`"), schema[root].dataType
    for step in steps:
        if isinstance(kind, types.StructType) and step in kind.names:
            column, kind = column[step], kind[step].dataType
        elif isinstance(kind, types.MapType):
            column, kind = column[step], kind.valueType
        elif isinstance(kind, types.ArrayType) and step.isdecimal():
            column, kind = functions.get(column, int(step)), kind.elementType
        else:
            raise BadSource(f"no field {path!r}: there is no {step!r} in {kind.simpleString()}")
    return column, kind


def made_up(kind: types.DataType) -> Any:
    """A row that has every field that a real one could."""
    if isinstance(kind, types.StructType):
        return {each.name: made_up(each.dataType) for each in kind.fields}
    is_open = isinstance(kind, types.ArrayType | types.MapType) or is_vector(kind)
    return _Anything() if is_open else 1


class _Anything(dict[str, Any]):
    def __contains__(self, key: object) -> bool:
        return True

    def __missing__(self, key: str) -> "_Anything":
        return self
