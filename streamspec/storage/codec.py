"""Trees of dataclasses to JSON plus named arrays, and back. Only marked classes are ever built."""

from array import array
from collections.abc import Callable
from dataclasses import fields
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np
from scipy.sparse import csr_array

T = TypeVar("T")

_CLASSES: dict[str, type] = {}
_TAGS: dict[type, str] = {}


def stored(tag: str) -> Callable[[type[T]], type[T]]:
    """Mark a dataclass as storable. Its tag and field names are part of the file format."""

    def mark(cls: type[T]) -> type[T]:
        _CLASSES[tag], _TAGS[cls] = cls, tag
        return cls

    return mark


class ByFields:
    """A dataclass that is pickled and copied without its caches, so reading never changes it."""

    def __reduce__(self: Any) -> tuple[Any, ...]:
        return _built, (type(self), {f.name: getattr(self, f.name) for f in fields(self)})


def _built(cls: type[T], parts: dict[str, Any]) -> T:
    return cls(**parts)


def encode(value: Any, arrays: dict[str, Any], path: str) -> Any:
    """Return `value` as JSON data, moving each array into `arrays` under its dotted path."""

    def tagged(tag: str, **parts: Any) -> dict[str, Any]:
        return {"@": tag} | {k: encode(v, arrays, f"{path}.{k}") for k, v in parts.items()}

    match value:
        case None | str() | int() | float():
            return value
        case np.generic():
            return value.item()
        case tuple() | dict():  # a dict stands for its keys, in order
            return [encode(item, arrays, f"{path}.{i}") for i, item in enumerate(value)]
        case list():
            return tagged("list", items=tuple(value))
        case timedelta():
            return tagged("timedelta", seconds=value.total_seconds())
        case np.ndarray():
            arrays[path] = np.ascontiguousarray(value)  # safetensors misreads strides, silently
            return tagged("array", name=path)
        case array():
            return tagged("buffer", typecode=value.typecode, items=np.array(value))
        case csr_array():
            parts = ("data", "indices", "indptr", "shape")
            return tagged("csr", **{name: getattr(value, name) for name in parts})
    return tagged(_TAGS[type(value)], **{f.name: getattr(value, f.name) for f in fields(value)})


def decode(data: Any, arrays: dict[str, Any]) -> Any:
    """Undo `encode`."""
    if isinstance(data, list):
        return tuple(decode(item, arrays) for item in data)
    if not isinstance(data, dict):
        return data
    parts = {name: decode(part, arrays) for name, part in data.items() if name != "@"}
    match data["@"]:
        case "list":
            return list(parts["items"])
        case "timedelta":
            return timedelta(**parts)
        case "array":
            return arrays[parts["name"]]
        case "buffer":
            return array(parts["typecode"], parts["items"].tobytes())
        case "csr":
            return csr_array((parts["data"], parts["indices"], parts["indptr"]), parts["shape"])
    return _CLASSES[data["@"]](**parts)
