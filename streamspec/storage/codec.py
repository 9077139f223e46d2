"""Trees of dataclasses to JSON plus named arrays, and back. Only marked classes are ever built."""

from array import array
from collections import ChainMap
from collections.abc import Callable
from dataclasses import fields
from datetime import timedelta
from types import MappingProxyType
from typing import Any, TypeVar

import numpy as np
from scipy.sparse import csr_array

T = TypeVar("T")

NOT_STORED = MappingProxyType({"is_stored": False})
"""The metadata of a field that files leave out, and that so has its default after loading."""

_CLASSES: dict[str, type] = {}
_TAGS: dict[type, str] = {}
_STORED_NAMES: dict[type, dict[str, str]] = {}


def stored(tag: str, /, **stored_names: str) -> Callable[[type[T]], type[T]]:
    """Mark a dataclass as storable. Its tag and its fields' stored names are the file format.

    A field is stored under its own name, unless `stored_names` or a base class gives another.
    """

    def mark(cls: type[T]) -> type[T]:
        inherited = (_STORED_NAMES.get(base, {}) for base in cls.__mro__)
        _CLASSES[tag], _TAGS[cls] = cls, tag
        _STORED_NAMES[cls] = dict(ChainMap(stored_names, *inherited))
        return cls

    return mark


class ByFields:
    """A dataclass that is pickled and copied without its caches, so reading never changes it."""

    def __reduce__(self: Any) -> tuple[Any, ...]:
        return _from_fields, (type(self), {f.name: getattr(self, f.name) for f in fields(self)})


def _from_fields(cls: type[T], parts: dict[str, Any]) -> T:
    return cls(**parts)


def encode(value: Any, arrays: dict[str, Any], path: str) -> Any:
    """Return `value` as JSON data, moving each array into `arrays` under its dotted path."""

    def tagged(tag: str, /, **parts: Any) -> dict[str, Any]:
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
    names = _STORED_NAMES[type(value)]
    kept = (f.name for f in fields(value) if f.metadata != NOT_STORED)
    members = {names.get(name, name): getattr(value, name) for name in kept}
    return tagged(_TAGS[type(value)], **members)


def decode(data: object, arrays: dict[str, Any]) -> Any:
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
    cls = _CLASSES[data["@"]]
    names = {stored_name: name for name, stored_name in _STORED_NAMES[cls].items()}
    return cls(**{names.get(name, name): part for name, part in parts.items()})
