"""The fields that stand for a message's key, headers and whole value."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from streamspec.errors import BadRecord
from streamspec.records.decoding import parse_json
from streamspec.records.fields import lookup
from streamspec_connectors.schemas.values import read_bytes

KEY, HEADER, VALUE = "@key", "@header", "@value"


class MessageFields:
    """Adds to a value those of `@key`, `@key.PATH`, `@header.NAME` and `@value` that are named.

    No others are added, since a mixture of experts would take them for features. A value that is
    no object goes under `document_field`.
    """

    def __init__(self, paths: Iterable[str], document_field: str | None) -> None:
        named = sorted(set(paths))
        self._key_paths = [path for path in named if path.partition(".")[0] == KEY]
        self._headers = {
            path.partition(".")[2]: path for path in named if path.startswith(f"{HEADER}.")
        }
        self._names_value = VALUE in named
        is_elsewhere = document_field in (*self._key_paths, *self._headers.values())
        self._document_field = None if is_elsewhere else document_field

    def __bool__(self) -> bool:
        return bool(self._key_paths or self._headers or self._names_value)

    def add(
        self,
        value: Any,
        headers: Sequence[tuple[str, bytes | None]],
        read_key: Callable[[bool], Any],
    ) -> dict[str, Any]:
        """Return a value with the named fields. `read_key` is told whether it must give an object.

        A field of the value itself is kept, even if it has one of these names.
        """
        added: dict[str, Any] = {}
        for name, raw in headers:  # the last of a name counts, as in Kafka's own clients
            if name in self._headers:
                added[self._headers[name]] = None if raw is None else read_bytes(raw)
        if key_paths := self._key_paths:
            key = read_key(key_paths != [KEY])
            for path in key_paths:
                with suppress(BadRecord):  # whatever needs the field will say that it is missing
                    added[path] = _find_in_key(key, path)
        if isinstance(value, dict):
            return value | added if value.keys().isdisjoint(added) else added | value
        if self._names_value:
            added[VALUE] = value
        return added if self._document_field is None else {self._document_field: value} | added


def _find_in_key(key: Any, path: str) -> Any:
    if path == KEY or key is None:
        return key
    return lookup(parse_json(key) if isinstance(key, str) else key, path.partition(".")[2], "")
